"""The extension that records a run's timeline and decisions, for ``scrapy report``."""

from __future__ import annotations

import time
from collections import Counter
from functools import lru_cache, partial

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_resilience import settings, signals
from scrapy_resilience.component import Component
from scrapy_resilience.crawl.extension import RESPONSE_STATS, Decision
from scrapy_resilience.crawl.scrapy_api import is_interactive
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.journal import Journal
from scrapy_resilience.journal.records import Decided, Sampled
from scrapy_resilience.monitoring.forecast import BREAKER_STATES
from scrapy_resilience.monitoring.series import Point, ScopePoint, Series, most_telling
from scrapy_resilience.monitoring.survey import Overview, ScopeStatus, Survey
from scrapy_resilience.settings import journal_folder

#: Decisions that a run keeps of each action, so that many pauses do not crowd out a giving-up.
MAX_DECISIONS = 50


class Timeline(Component):
    def __init__(self, crawler: Crawler) -> None:
        wanted = settings.TIMELINE.read(crawler.settings)
        if not wanted or is_interactive(crawler) or journal_folder(crawler.settings) is None:
            raise NotConfigured
        self._crawler, self._survey = crawler, Survey.of(crawler)
        self._series = Series()
        self._decisions: Counter[str] = Counter()
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)

    def _opened(self) -> None:
        if journal := self._crawler.get_extension(Journal):
            self._journal = journal
            # Masking is dear, and the same few names come with every survey.
            self._shown = lru_cache(maxsize=256)(partial(journal.shown, is_id=True))
            self._survey.listeners.append(self._record)
            self._crawler.signals.connect(self._decided, signals.decision_made)
            self._crawler.signals.connect(self._closed, scrapy_signals.spider_closed)

    def _decided(self, scope: str | None, decision: Decision) -> None:
        self._decisions[decision.action] += 1
        if self._decisions[decision.action] <= MAX_DECISIONS:
            name, measured = map(self._journal.shown, (scope, decision.measured))
            grounds = decision.rule, measured or "", decision.threshold
            self._journal.add(Decided(time.time(), name, decision.action, *grounds))

    def _closed(self) -> None:
        self._record(self._survey.look(), last=True)

    def _record(self, overview: Overview, *, last: bool = False) -> None:
        assert self._crawler.stats is not None
        stat = self._crawler.stats.get_value
        counts = {kind: stat(name, 0) for kind, name in RESPONSE_STATS.items()}
        refused = sum(counts[kind] for kind in REFUSALS)
        telling = most_telling({status.name: _point(status) for status in overview.scopes})
        scopes = {(self._shown(name) or "")[:200]: point for name, point in telling.items()}
        sample = Point(
            time=round(time.time(), 3),
            ok=counts[Kind.OK],
            refused=refused,
            failed=sum(counts.values()) - counts[Kind.OK] - refused,
            items=stat("item_scraped_count", 0),
            retries=stat("resilience/retries", 0),
            waited=round(overview.waited, 1),
            waiting=overview.waiting,
            stopped=overview.stopped,
            scopes=scopes,
        )
        if (stale := self._series.add(sample, last=last)) is not None:
            points = [point.to_json() for point in self._series.points[stale:]]
            self._journal.add(Sampled(stale, points))


def _point(status: ScopeStatus) -> ScopePoint:
    budget, share = status.forecast.budget, None
    if budget and budget.limit and budget.remaining is not None:
        share = round(min(1.0, budget.remaining / budget.limit), 3)
    paused, breaker = int(status.paused is not None), BREAKER_STATES.index(status.forecast.breaker)
    return ScopePoint(share, share, budget.limit if budget else None, paused, breaker)
