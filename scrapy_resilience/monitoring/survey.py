"""One timer that looks over a crawl's scopes for every extension that reports on them."""

from __future__ import annotations

import heapq
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from scrapy import signals as scrapy_signals
from scrapy.settings import BaseSettings

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import Core, ScopeView
from scrapy_resilience.monitoring.forecast import Forecast, Pace, forecast

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

PERIOD = 0.5
#: Seconds of work before the event loop gets a turn.
SLICE = 0.003
#: Among very many scopes, the period grows to keep the survey to this share of the time.
MAX_LOAD = 0.01
MAX_SCOPES = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class ScopeStatus:
    name: str
    waiting: int
    #: Its requests are held for longer than pacing takes.
    paused: bool
    cause: str
    conclusion: str
    forecast: Forecast


@dataclass(slots=True)
class Overview:
    time: float
    #: The busiest of the scopes that are limited or failing, the busiest first.
    scopes: list[ScopeStatus] = field(default_factory=list)
    #: Of all such scopes: those with waiting requests, those requests, and the latest finish.
    busy: int = 0
    waiting: int = 0
    finish_at: float | None = None
    #: Seconds that scopes have waited, with the waits that are still going on.
    waited: float = 0.0
    #: The whole crawl is held.
    stopped: bool = False


def pace_of(settings: BaseSettings) -> Pace:
    names = ["CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS_PER_DOMAIN"]
    if settings.getbool("AUTOTHROTTLE_ENABLED"):
        names.append("AUTOTHROTTLE_TARGET_CONCURRENCY")
    concurrency = min(settings.getfloat(name) or math.inf for name in names)
    return Pace(concurrency, settings.getfloat("DOWNLOAD_DELAY"))


class Survey:
    @classmethod
    def of(cls, crawler: Crawler) -> Survey:
        return scrapy_api.shared(crawler, cls)

    def __init__(self, crawler: Crawler) -> None:
        self.core = Core.of(crawler)
        self.period = PERIOD
        self.listeners: list[Callable[[Overview], object]] = []
        #: Called for each scope whose queue does not fit its quota, however small the queue.
        self.on_shortfall: Callable[[ScopeStatus], object] = lambda status: None
        self._pace = pace_of(crawler.settings)
        self._alarm = clock.Alarm(self._step)
        self._latest = Overview(0.0)
        self._work = self._surveys()
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._closed, scrapy_signals.spider_closed)

    def _opened(self) -> None:
        self._alarm.set(clock.now() + self.period)

    def _closed(self) -> None:
        self._alarm.cancel()

    def _step(self) -> None:
        try:
            pause = next(self._work)
        except Exception:
            logger.warning("Monitoring has stopped. The crawl goes on.", exc_info=True)
        else:
            self._alarm.set(clock.now() + pause)

    def _surveys(self) -> Iterator[float]:
        """Survey for ever, yielding the seconds for which to leave the event loop alone."""
        earlier_work = 0.0
        while True:
            overview = self._blank()
            work, began = 0.0, time.thread_time()
            now = overview.time
            for index, name in enumerate(self.core.scope_names(), 1):
                if scope := self.core.view(name, now, if_notable=True):
                    self._add(overview, scope, now)
                if index % 32 == 0 and (spent := time.thread_time() - began) > SLICE:
                    work += spent
                    yield 0.0
                    now, began = clock.now(), time.thread_time()
            overview.scopes = _busiest(overview.scopes)
            work += time.thread_time() - began
            self._latest = overview
            for listener in self.listeners:
                listener(overview)
            # One slow survey may only have met the garbage collector.
            rest, earlier_work = min(work, earlier_work) / MAX_LOAD, work
            yield max(self.period - (clock.now() - overview.time), rest)

    def _blank(self) -> Overview:
        stats = self.core.crawler.stats
        waited = stats.get_value("resilience/wait_seconds", 0) if stats else 0
        return Overview(clock.now(), waited=waited, stopped=self.core.stopped)

    def last_look(self) -> Overview:
        """For a closing crawl, which has no time for all scopes: the busiest, and the first few."""
        overview = self._blank()
        names = [
            *(status.name for status in self._latest.scopes),
            *self.core.scope_names()[:MAX_SCOPES],
        ]
        views = (self.core.view(name, overview.time) for name in dict.fromkeys(names))
        overview.scopes = [self.status_of(view, overview.time) for view in views if view]
        return overview

    def _add(self, overview: Overview, scope: ScopeView, now: float) -> None:
        status = self.status_of(scope, now)
        overview.scopes.append(status)
        if len(overview.scopes) > 4 * MAX_SCOPES:
            overview.scopes = _busiest(overview.scopes)
        overview.busy += status.waiting > 0
        overview.waiting += status.waiting
        overview.waited += now - (scope.waiting_since or now)
        if finish_at := status.forecast.finish_at:
            overview.finish_at = max(overview.finish_at or 0.0, finish_at)
        if status.forecast.shortfall:
            self.on_shortfall(status)

    def status_of(self, scope: ScopeView, now: float) -> ScopeStatus:
        return ScopeStatus(
            name=scope.name,
            waiting=scope.queued,
            paused=scope.waiting_since is not None,
            cause=scope.cause,
            conclusion=scope.conclusion,
            forecast=forecast(scope.snapshot, now, self._pace),
        )


def _busiest(scopes: list[ScopeStatus]) -> list[ScopeStatus]:
    return heapq.nlargest(MAX_SCOPES, scopes, key=lambda s: (s.waiting, s.forecast.last_sent))
