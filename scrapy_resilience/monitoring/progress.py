"""The log lines that say what a limited or failing crawl waits for, and when it will be done."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_resilience import settings, signals
from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.extension import Budget, Key, spoken
from scrapy_resilience.masking import printable
from scrapy_resilience.monitoring.forecast import GIVEN_UP, Shortfall
from scrapy_resilience.monitoring.survey import Overview, ScopeStatus, Survey

MAX_LINES = 5
MAX_WARNINGS = 20
#: A small quota may be gone before the first survey, so a crawl's first answers are each checked.
FIRST_ANSWERS = 50
#: DOWNLOAD_DELAY is worth a word if a budget allows this many times more, and so many wait.
FAR_BELOW, MIN_BACKLOG = 3, 20
#: Past this, a moment is too far off to have a date on every platform.
CENTURY = 100 * 365 * 86400


class Progress(Component):
    def __init__(self, crawler: Crawler) -> None:
        if not settings.PROGRESS.read(crawler.settings):
            raise NotConfigured
        self._crawler = crawler
        self._survey = survey = Survey.of(crawler)
        self._core = survey.core
        self._interval = crawler.settings.getfloat("LOGSTATS_INTERVAL")
        self._due = self._last = 0.0
        self._answers = 0
        self._warned: set[str] = set()
        self._delay = crawler.settings.getfloat("DOWNLOAD_DELAY")
        survey.listeners.append(self._surveyed)
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._answered, signals.attempt_diagnosed)

    def _opened(self) -> None:
        self._due = clock.now() + self._interval

    def _answered(self, scope: str | None) -> None:
        self._answers += 1
        if self._answers == FIRST_ANSWERS:
            self._crawler.signals.disconnect(self._answered, signals.attempt_diagnosed)
        if scope and (status := self._survey.status_of(scope, clock.now())):
            self._warn(status)

    def _surveyed(self, overview: Overview) -> None:
        for status in overview.scopes:
            self._warn(status)
            self._hint_at_delay(status)
        if self._interval > 0 and overview.time >= self._due - self._survey.period / 2:
            self._log(overview)

    def _warn(self, status: ScopeStatus) -> None:
        shortfall = status.forecast.shortfall
        if shortfall and status.name not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(status.name)
            text = warning(shortfall, clock.now(), kept=self._core.scheduler_persists)
            self._core.reporter.log(logging.WARNING, "%s: %s", printable(status.name), text)

    def _log(self, overview: Overview) -> None:
        self._due = max(self._due + self._interval, overview.time)
        # Another scheduler's backlog is out of sight.
        for line in lines(overview, self._last, whole_queue=self._core.has_own_queue):
            self._core.reporter.log(logging.INFO, "Progress: %s", printable(line))
        if keys := self._core.keys:
            self._core.reporter.log(logging.INFO, "Progress: %s", self._keys(keys))
        self._last = overview.time

    def _keys(self, keys: list[Key]) -> str:
        now, texts = clock.now(), []
        for key in keys:
            rests = self._core.rest_of(key, now)
            doing = (
                "benched"
                if key.retry_at > now
                else f"rests for {spoken(rests)}"
                if rests
                else "in use"
            )
            texts.append(f"{key.name} {doing}, {key.sent:,} sent")
        return "; ".join(texts)

    def _hint_at_delay(self, status: ScopeStatus) -> None:
        budget = status.forecast.budget
        if not budget or status.conclusion or status.waiting < MIN_BACKLOG:
            return
        allowed = budget.rate or (budget.allowance or 0) / (budget.length or math.inf)
        if allowed * self._delay >= FAR_BELOW:
            message = (
                "%s allows %s, but DOWNLOAD_DELAY holds the crawl to %s. The add-on keeps to"
                " the limit by itself, so you can set DOWNLOAD_DELAY = 0."
            )
            rates, self._delay = (_rate(allowed), _rate(1 / self._delay)), 0.0
            self._core.reporter.log(logging.INFO, message, printable(status.name), *rates)


def lines(overview: Overview, since: float, *, whole_queue: bool = True) -> Iterator[str]:
    """A line for each of the busiest scopes. One that has been idle ``since`` then gets none."""
    now = overview.time
    if overview.stopped:
        yield "the spider's breaker is open, so every request waits"
    busy = [
        status
        for status in overview.scopes
        if status.waiting
        or (status.forecast.last_sent > since and status.forecast.breaker != GIVEN_UP)
    ]
    shown = busy[:MAX_LINES]
    for status in shown:
        yield f"{status.name}: {'; '.join(_parts(status, now, whole_queue, overview.stopped))}"
    if (more := overview.busy - len(shown)) > 0:
        waiting = overview.waiting - sum(status.waiting for status in shown)
        text = f"{more:,} more limited or failing, with {waiting:,} waiting"
        finish_at = max(status.forecast.finish_at or 0.0 for status in overview.scopes)
        if finish_at and whole_queue and not overview.stopped:
            text += f"; the last done {in_and_at(finish_at, now)}"
        yield f"about {text}" if overview.sampled else text


def _parts(status: ScopeStatus, now: float, whole_queue: bool, stopped: bool) -> Iterator[str]:
    forecast = status.forecast
    if status.conclusion:
        yield status.conclusion
    if forecast.budget or not status.conclusion:
        yield _budget(forecast.budget, now) if forecast.budget else "no known limit"
    breaker = forecast.breaker.replace("_", "-")
    state = "given up" if forecast.breaker == GIVEN_UP else f"breaker {breaker}"
    if status.cause and (forecast.breaker != "closed" or not forecast.budget):
        state += f" (last failure: {status.cause})"
    if forecast.probe_at:
        state += f", next try in {spoken(max(0.0, forecast.probe_at - now))}"
    yield state
    yield f"{status.waiting:,} waiting" + ("" if whole_queue else " in this process")
    if shortfall := forecast.shortfall:
        yield f"{shortfall.needed - shortfall.fitting:,} over the quota"
    if forecast.finish_at and whole_queue and not stopped:
        yield f"done {in_and_at(forecast.finish_at, now)}"


def _budget(budget: Budget, now: float) -> str:
    parts = []
    if budget.remaining is not None:
        of_limit = f" of {budget.limit:,.0f}" if budget.limit else ""
        parts.append(f"{budget.remaining:,.0f}{of_limit} left")
    if budget.rate:
        parts.append(f"refills at {_rate(budget.rate)}")
    if budget.reset_at:
        parts.append(f"resets in {spoken(max(0.0, budget.reset_at - now))}")
    return ", ".join(parts)


def _rate(per_second: float) -> str:
    for seconds, unit in ((60, "min"), (3600, "h")):
        if per_second * seconds >= 10:
            return f"{per_second * seconds:,.0f}/{unit}"
    return f"{per_second * 86400:.3g}/day"


def in_and_at(moment: float, now: float) -> str:
    left = max(0.0, moment - now)
    if left > CENTURY:
        return "in over 100 years"
    layout = "%H:%M:%S" if left < 12 * 3600 else "%Y-%m-%d %H:%M"
    return f"in {spoken(left)}, at {time.strftime(layout, time.localtime(moment))}"


def warning(shortfall: Shortfall, now: float, *, kept: bool) -> str:
    reset = f" {in_and_at(shortfall.reset_at, now)}" if shortfall.reset_at else ""
    text = (
        f"the queue does not fit in the quota. {shortfall.needed:,} requests wait, and only"
        f" {shortfall.fitting:,} can go before it resets{reset}."
    )
    if not shortfall.stops:
        return f"{text} The rest will wait for that."
    fate = "stay queued for the next run" if kept else "not be sent in this run"
    return f"{text} That is beyond RESILIENCE_MAX_WAIT, so the rest will {fate}."
