"""Feeds that were not stored whole. Scrapy counts only some of the ways in which that happens."""

from __future__ import annotations

from types import MethodType
from typing import Any
from weakref import WeakSet

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot

from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.losses.ledger import Ledger

FAILURE_STATS = ("feedexport/failed_count/", "feedexport/conflicts/")
NOT_STORED = "A feed was not stored."


class FeedWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        self._exporter = crawler.get_extension(FeedExporter)
        self._closed: WeakSet[FeedSlot] = WeakSet()
        if self._exporter:
            self._wrap(crawler.signals)
        crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)
        crawler.signals.connect(self._exporter_closed, signals.feed_exporter_closed)
        settings = crawler.settings
        replaced = any("FeedExporter" in str(name) for name in settings.getdict("EXTENSIONS"))
        if settings.getdict("FEEDS") and not self._exporter and not replaced:
            ledger.gap(GapKind.FEED, "No feed was stored: Scrapy did not accept FEEDS.")

    def _wrap(self, manager: Any) -> None:
        """The exporter works in signal handlers, whose errors only the sender gets to see."""
        send = manager.send_catch_log_async

        async def send_catch_log_async(*args: Any, **kwargs: Any) -> Any:
            results = await send(*args, **kwargs)
            for result in results:
                match result:  # One that was cancelled is no pair.
                    case (MethodType(__self__=self._exporter), Exception() as error):
                        text = f"Writing a feed raised {type(error).__name__}."
                        self._ledger.gap(GapKind.FEED, text, error)
            return results

        manager.send_catch_log_async = send_catch_log_async

    def _slot_closed(self, slot: FeedSlot) -> None:
        self._closed.add(slot)

    def _exporter_closed(self) -> None:
        assert self._crawler.stats is not None
        if any(name.startswith(FAILURE_STATS) for name in self._crawler.stats.get_stats()):
            self._ledger.gap(GapKind.FEED, NOT_STORED)
        if exporter := self._exporter:
            never_opened = len(exporter.slots) < len(exporter.feeds)
            unfinished = any(slot.itemcount and slot not in self._closed for slot in exporter.slots)
            if never_opened or unfinished:
                self._ledger.gap(GapKind.FEED, NOT_STORED)
