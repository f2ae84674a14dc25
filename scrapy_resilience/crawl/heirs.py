"""Requests that an errback builds anew in the place of a lost one.

A copy of the lost request carries its failure ID in ``meta``. A new one is given it here, so that
the loss is taken back if the new one gets the page.
"""

from __future__ import annotations

from typing import NamedTuple

from scrapy import Request

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock, state

#: An errback runs within this time. A later request for the URL may be for another item.
ERRBACK_TIME = 1.0
MAX_LOSSES = 256


class Loss(NamedTuple):
    time: float
    callback: object
    failure_id: str


class Heirs:
    def __init__(self) -> None:
        self._losses: dict[tuple[str, str, bytes], Loss] = {}

    def lost(self, request: Request) -> None:
        if request.errback:
            loss = Loss(clock.now(), request.callback, state.failure_id_of(request))
            self._losses[_page_of(request)] = loss
            trim(self._losses, MAX_LOSSES)

    def scheduled(self, request: Request) -> None:
        loss = self._losses.pop(_page_of(request), None) if self._losses else None
        if loss and loss.callback == request.callback and clock.now() < loss.time + ERRBACK_TIME:
            state.note(request, **{"failure_id": loss.failure_id, **state.of(request)})


def _page_of(request: Request) -> tuple[str, str, bytes]:
    return request.method, request.url, request.body
