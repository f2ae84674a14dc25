"""Breaking off downloads that hang. ``policy/deadline.py`` says which, and when."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.defer import Deferred

from scrapy_resilience.crawl import clock, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.scrapy_api import Download
from scrapy_resilience.policy.deadline import SHORTEST

#: How often the downloads are looked at, once one of them is old enough.
PERIOD = 0.5


@dataclass(slots=True, eq=False)
class Transfer:
    attempt: Attempt
    since: float
    cancel: Callable[[], object]
    #: What it ends with, once it has been broken off.
    error: Exception | None = None


class Stalls:
    def __init__(self, controller: Controller, may_resend: Callable[[Attempt], bool]) -> None:
        self._controller, self._may_resend = controller, may_resend
        #: The oldest first.
        self._transfers: dict[Request, Transfer] = {}
        self._alarm = clock.Alarm(self._look)
        self._on_asyncio = is_asyncio_available()
        timeout = controller.crawler.settings.getfloat("CLOSESPIDER_TIMEOUT")
        self._time_is_up = clock.now() + timeout if timeout else math.inf

    async def send(self, attempt: Attempt, send: Download, request: Request) -> Response:
        request.meta.pop("download_latency", None)  # it shows that the headers have come
        now, download = clock.now(), send(request)
        # A task of its own for each download would cost as much as the rest of the add-on.
        running = asyncio.current_task() if self._on_asyncio else Deferred.fromCoroutine(download)
        assert running is not None
        transfer = self._transfers[request] = Transfer(attempt, now, running.cancel)
        self._alarm.set(now + SHORTEST)
        try:
            return await (running if isinstance(running, Deferred) else download)
        except (Exception, asyncio.CancelledError):
            if transfer.error is None:
                raise
        finally:
            del self._transfers[request]
        if hasattr(running, "uncancel"):
            running.uncancel()
        raise transfer.error

    def close(self) -> None:
        self._alarm.cancel()

    def _look(self) -> None:
        now = clock.now()
        for request, transfer in list(self._transfers.items()):
            self._alarm.set(max(transfer.since + SHORTEST, now + PERIOD))
            age = now - transfer.since
            if age < SHORTEST:
                break
            if "download_latency" not in request.meta and self._has_stalled(transfer, age, now):
                self._controller.broken_off(transfer.attempt)
                transfer.error = scrapy_api.timeout_error(f"No answer came for {age:.0f} seconds")
                transfer.cancel()

    def _has_stalled(self, transfer: Transfer, age: float, now: float) -> bool:
        attempt = transfer.attempt
        scope, permit = attempt.scope, attempt.permit
        if attempt.stalled or not (scope and permit):
            return False
        over = now > self._time_is_up and scrapy_api.is_closing(self._controller.crawler)
        if over or (scope.policy.given_up and self._may_resend(attempt)):
            return age >= scope.policy.usual_deadline(permit)
        timeouts = state.of(attempt.request).get("stalls", 0)
        return age >= scope.policy.deadline(permit, timeouts) and self._may_resend(attempt)
