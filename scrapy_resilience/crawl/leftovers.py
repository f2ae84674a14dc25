"""Accounting for requests that the add-on holds back for good."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from typing import NamedTuple

from scrapy import Request

from scrapy_resilience.crawl import clock, state
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp
from scrapy_resilience.signals import Outcome

SHUTDOWN = "shutdown"
#: Reasons for closing that cut a crawl short, as opposed to a spider deciding that it is done.
INTERRUPTIONS = (SHUTDOWN, "closespider_", "memusage_exceeded", CIRCUIT_OPEN, QUOTA_EXHAUSTED)
#: How long a stop may take to record requests.
RECORDING_TIME = 1.0
#: Requests that are recorded before the event loop gets a turn, as for a second Ctrl-C.
BATCH = 250


class Leftover(NamedTuple):
    scope: LiveScope | None
    size: int
    requests: Iterable[Request]


async def record(controller: Controller, leftovers: list[Leftover], reason: str) -> None:
    """Record what is still in memory at close.

    What the add-on held back is lost, and only Ctrl-C cuts its recording short. The rest would be
    dropped by plain Scrapy too, but is recorded for as long as that is quick, for a replay.
    """
    reporter, vitals = controller.reporter, controller.vitals
    everything = controller.records_all or vitals.given_up or vitals.stopped
    held: list[Leftover] = []
    free: list[Leftover] = []
    for lot in leftovers:
        (held if everything or (lot.scope and lot.scope.was_held) else free).append(lot)
    hurried = reason == SHUTDOWN and not controller.records_all
    deadline = clock.now() + RECORDING_TIME
    missed = await _record(controller, held, deadline if hurried else math.inf, held=True)
    if reason.startswith(INTERRUPTIONS) and (left := sum(lot.size for lot in free)):
        reporter.count("left", left)
        if reporter.see_failures:
            deadline = deadline if hurried else clock.now() + RECORDING_TIME
            missed += await _record(controller, free, deadline, held=False)
    if missed:
        reporter.count("unrecorded", missed)
        message = "%d queued requests were not recorded, to stop quickly. JOBDIR keeps all."
        reporter.log(logging.WARNING, message, missed)


async def _record(
    controller: Controller, lots: list[Leftover], deadline: float, *, held: bool
) -> int:
    """The number for which there was no time."""
    reporter, left = controller.reporter, sum(lot.size for lot in lots)
    for scope, _, requests in lots:
        given_up = controller.vitals.given_up or (scope.policy.given_up if scope else None)
        name, cause = scope.name if scope else None, diagnosis_of(given_up) if given_up else None
        for request in requests:
            if state.of(request).get("failure_id"):
                reporter.lost(request, name, None, Outcome.CANCELLED)
            elif held:
                reporter.lost(request, name, cause, Outcome.UNSENT)
            else:
                reporter.left(request, name)
            left -= 1
            if left % BATCH == 0:
                if clock.now() > deadline:
                    return left
                await clock.sleep(0)
    return 0


def diagnosis_of(given_up: GivenUp | None) -> Diagnosis:
    """What the errback of a request that was not sent finds in its ``meta``."""
    if given_up and given_up.cause and given_up.cause.kind is not Kind.OK:
        return given_up.cause
    spent = given_up and given_up.reason == QUOTA_EXHAUSTED
    return Diagnosis(kind=Kind.QUOTA if spent else Kind.TRANSIENT, code="NotSent", never_sent=True)


def turn_away(controller: Controller, scope: LiveScope, request: Request, why: GivenUp) -> None:
    """Record a request of a scope that has been given up."""
    outcome = Outcome.FAILED if state.of(request).get("failed_at") else Outcome.UNSENT
    controller.reporter.lost(request, scope.name, diagnosis_of(why), outcome)
    state.note(request, turned_away=True)
    scope.rejected = scope.rejected or set()
    scope.rejected.add(_fingerprint(controller, request))


def was_turned_away(
    controller: Controller, scope: LiveScope, request: Request, why: GivenUp
) -> bool:
    """True if the request must not reach its errback, which would only yield it again."""
    if state.of(request).get("turned_away"):
        return True
    again = _fingerprint(controller, request) in (scope.rejected or ())
    if again:
        turn_away(controller, scope, request, why)
    return again


def _fingerprint(controller: Controller, request: Request) -> bytes:
    assert controller.crawler.request_fingerprinter is not None
    return controller.crawler.request_fingerprinter.fingerprint(request)
