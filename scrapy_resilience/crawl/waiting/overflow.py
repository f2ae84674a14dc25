"""Giving requests back to a scheduler that cannot skip a waiting scope, such as scrapy-redis.

Keeping them all at the gate would take the work from the other workers and lose it in a crash.
Keeping none would leave them in front of other hosts. So a few wait, and the rest go to the back.
"""

from __future__ import annotations

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.utils.misc import load_object

from scrapy_resilience.crawl import clock, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.waiting.line import Line

#: Below any priority that a spider gives, while keeping the order among deferred requests.
DEFERRAL = 1_000_000
#: Seeing a request again this soon, or this many in a row, shows that there is nothing else.
CYCLE, LONGEST_RUN = 2.0, 200
#: How long the scheduler is then left alone.
REST = 0.2


class Overflow:
    def __init__(self, controller: Controller) -> None:
        self._controller, crawler = controller, controller.crawler
        # What Scrapy's own scheduler holds in memory is better off at the gate, which records it.
        in_memory = issubclass(load_object(crawler.settings["SCHEDULER"]), Scheduler)
        self._enabled = controller.scheduler_persists or not in_memory
        #: The unbroken run of deferrals: its length and its homes.
        self._run = 0
        self._held: set[str] = set()
        self._rests_until = 0.0
        self._alarm = clock.Alarm(lambda: scrapy_api.wake_engine(crawler))

    @property
    def rests(self) -> bool:
        return clock.now() < self._rests_until

    def scheduled(self, request: Request) -> None:
        # If one more for a waiting scope ended the rest, each would cost a round of deferrals.
        place = self._rests_until and self._controller.place_of(request)
        if not place or place.home not in self._held:
            self._rests_until = 0.0

    def defers(self, attempt: Attempt, line: Line) -> bool:
        """Whether a request from the scheduler should go back rather than join ``line``."""
        request, now = attempt.request, clock.now()
        deferred_at = state.take(request, "deferred_at")
        if deferred_at:
            request.priority += DEFERRAL
        enough = line.size >= self._controller.slots.ceiling(attempt.slot)
        if not (self._enabled and enough and attempt.place and line.is_held(attempt, now)):
            self._run = 0
            self._held.clear()
            return False
        self._run += 1
        self._held.add(attempt.place.home)
        if self._run % LONGEST_RUN == 0 or (deferred_at or 0) > now - CYCLE:
            self._rests_until = now + REST
            self._alarm.cancel()
            self._alarm.set(now + REST + 0.005)
        return True

    @staticmethod
    def deferred(copy: Request) -> Request:
        copy.priority -= DEFERRAL
        state.note(copy, deferred_at=clock.now())
        return copy
