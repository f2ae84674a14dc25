"""Runs the watchers for as long as a crawl can lose data, and then has it summed up."""

from __future__ import annotations

from scrapy import signals
from scrapy.crawler import Crawler

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.losses import events
from scrapy_resilience.losses.ending import judge_ending
from scrapy_resilience.losses.feeds import FeedWatcher
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.losses.ledger import Ledger
from scrapy_resilience.losses.media import MediaWatcher
from scrapy_resilience.losses.retrying import RetryWatcher
from scrapy_resilience.losses.scraping import ScrapingWatcher


def watch(crawler: Crawler) -> Ledger:
    # Signals hold their handlers weakly, and the component that calls this may not last.
    return scrapy_api.shared(crawler, LossWatcher).ledger


class LossWatcher:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self.ledger = crawler, Ledger(crawler)
        self._watchers: list[object] = []
        self._engine_runs = False
        self._reason: str | None = None
        self.ledger.reporter.summary_waits = True
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._started, signals.engine_started)
        crawler.signals.connect(self._closed, signals.spider_closed)
        crawler.signals.connect(self._stopped, signals.engine_stopped)

    def _opened(self) -> None:
        for kind in (ScrapingWatcher, RetryWatcher, FeedWatcher, MediaWatcher):
            self._watchers.append(kind(self._crawler, self.ledger))

    def _started(self) -> None:
        self._engine_runs = True

    async def _closed(self, reason: str, error: bool = False) -> None:
        self._reason = reason = str(reason)
        if self._watchers:
            judge_ending(self._crawler, self.ledger, reason, error=error)
        else:
            self.ledger.gap(GapKind.START, "The spider could not be opened.")
        if not self._engine_runs:  # No later signal will come.
            await clock.sleep(0)  # The other handlers of this one may report losses.
            await self._end(reason)

    async def _stopped(self) -> None:
        """Feeds are stored while ``spider_closed`` is being sent, so only now is all known."""
        engine_ran, self._engine_runs = self._engine_runs, False
        if engine_ran and self._reason is not None:
            await self._end(self._reason)

    async def _end(self, reason: str) -> None:
        ledger = self.ledger
        ledger.unrecorded(ledger.stat("resilience/unrecorded"), "the crawl had to stop quickly")
        for watcher in self._watchers:
            if isinstance(watcher, RetryWatcher | MediaWatcher):
                watcher.close()
        ledger.reporter.summarize(
            [gap.text for kind, gap in ledger.gaps.items() if kind is not GapKind.PAUSED]
        )
        await self._crawler.signals.send_catch_log_async(
            events.crawl_ended, reason=reason, gaps=ledger.gaps, spider=self._crawler.spider
        )
