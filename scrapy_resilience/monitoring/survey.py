"""One timer that looks over a crawl's scopes for every extension that reports on them.

A survey costs the same however many hosts there are. It follows the busiest scopes, and goes
through the others in turn, a few each time.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import Core
from scrapy_resilience.monitoring.forecast import Forecast, Pace, forecast

logger = logging.getLogger(__name__)

#: Seconds between surveys: a hundredth of the crawl's age, within these.
SHORTEST_PERIOD, LONGEST_PERIOD = 0.5, 5.0
#: The period also grows by this for each forecast, which takes a thousandth of it.
REST = 0.1
#: The scopes that are followed. A survey adds as many again, from among ``MAX_SCANNED``.
MAX_SCOPES, MAX_SCANNED = 50, 500


class ScopeStatus(NamedTuple):
    name: str
    waiting: int
    #: For how long its requests have been held, if that is more than pacing.
    paused: float | None
    cause: str
    conclusion: str
    forecast: Forecast


class Overview(NamedTuple):
    time: float
    #: Those of the limited or failing scopes that were looked at, the busiest first.
    scopes: list[ScopeStatus]
    #: Of all such scopes: those with waiting requests, and those requests.
    busy: int = 0
    waiting: int = 0
    #: They are too many, so these two are scaled up from a sample.
    sampled: bool = False
    #: Seconds that scopes have waited, with the waits that were seen to be going on.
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
        self.listeners: list[Callable[[Overview], object]] = []
        self._longest = crawler.settings.getfloat("LOGSTATS_INTERVAL") or math.inf
        self.period = min(SHORTEST_PERIOD, self._longest)
        self._pace, self._began = pace_of(crawler.settings), clock.now()
        self._alarm = clock.Alarm(self._ring)
        self._followed: list[str] = []
        #: The names that the present round has yet to come to, and how many it began with.
        self._round: Iterator[str] = iter(())
        self._size = self._left = 0
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._closed, scrapy_signals.spider_closed)

    def _opened(self) -> None:
        self._alarm.set(clock.now() + self.period)

    def _closed(self) -> None:
        self._alarm.cancel()

    def _ring(self) -> None:
        try:
            overview = self.look()
            for listener in self.listeners:
                listener(overview)
        except Exception:
            logger.warning("Monitoring has stopped. The crawl goes on.", exc_info=True)
            return
        by_age = min(max(SHORTEST_PERIOD, (overview.time - self._began) / 100), LONGEST_PERIOD)
        self.period = max(min(by_age, self._longest), REST * len(overview.scopes))
        self._alarm.set(overview.time + self.period)

    def look(self) -> Overview:
        now, stats = clock.now(), self.core.crawler.stats
        followed = [status for name in self._followed if (status := self.status_of(name, now))]
        others, share = self._next_in_turn(now)
        scopes = sorted(followed + others, key=lambda s: (-s.waiting, -s.forecast.last_sent))
        self._followed = [status.name for status in scopes[:MAX_SCOPES]]
        sampled = share < 1 and len(scopes) > MAX_SCOPES

        def total(value: Callable[[ScopeStatus], int]) -> int:
            # One that is busy enough to be followed is no sample of the unseen.
            typical = (min(value(s), value(scopes[MAX_SCOPES])) for s in others if sampled)
            return sum(map(value, scopes)) + round(sum(typical) * (1 / (share or 1) - 1))

        waited = stats.get_value("resilience/wait_seconds", 0) if stats else 0
        waited += sum(status.paused or 0 for status in scopes)
        busy, waiting = total(lambda s: s.waiting > 0), total(lambda s: s.waiting)
        return Overview(now, scopes, busy, waiting, sampled, waited, self.core.stopped)

    def _next_in_turn(self, now: float) -> tuple[list[ScopeStatus], float]:
        """More scopes than the followed ones, and the share of all that it took to find them."""
        if not self._left:
            names = self.core.scope_names()
            # In strides, since the hosts that a crawl found together are alike.
            stride = len(names) // MAX_SCOPES + 1
            self._round = chain.from_iterable(names[first::stride] for first in range(stride))
            self._size = self._left = len(names)
        followed, found, left = set(self._followed), [], self._left
        for name in islice(self._round, MAX_SCANNED):
            self._left -= 1
            if name not in followed and (status := self.status_of(name, now)):
                found.append(status)
                if len(found) == MAX_SCOPES:
                    break
        return found, (left - self._left) / (self._size or 1)

    def status_of(self, name: str, now: float) -> ScopeStatus | None:
        """None unless it is limited or failing."""
        if (scope := self.core.view(name, now)) is None:
            return None
        return ScopeStatus(
            name=name,
            waiting=scope.queued,
            paused=None if scope.waiting_since is None else now - scope.waiting_since,
            cause=scope.cause,
            conclusion=scope.conclusion,
            forecast=forecast(scope.snapshot, now, self._pace),
        )
