"""Breaking off downloads that hang. ``policy/deadline.py`` says which, and when."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available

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
    running: clock.Interruptible[Response]
    since: float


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
        now = clock.now()
        running: clock.Interruptible[Response] = clock.Interruptible(on_asyncio=self._on_asyncio)
        self._transfers[request] = Transfer(attempt, running, now)
        request.meta.pop("download_latency", None)  # it shows that the headers have come
        self._alarm.set(now + SHORTEST)
        try:
            return await running.run(send(request))
        finally:
            del self._transfers[request]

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
                message = f"No answer came for {age:.0f} seconds"
                transfer.running.interrupt(scrapy_api.timeout_error(message))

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
