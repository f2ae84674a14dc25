"""Feeds that were not stored whole. Scrapy counts only some of the ways in which that happens."""

from __future__ import annotations

from logging import LogRecord
from typing import TYPE_CHECKING
from weakref import WeakSet

from scrapy import signals
from scrapy.extensions.feedexport import FeedExporter, FeedSlot

from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.losses.ledger import Ledger
from scrapy_resilience.losses.logs import LogTap, argument, exception_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

FAILURE_STATS = ("feedexport/failed_count/", "feedexport/conflicts/")
NOT_STORED = "A feed was not stored."


class FeedWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        self._exporter = crawler.get_extension(FeedExporter)
        self._closed: WeakSet[FeedSlot] = WeakSet()
        self._tap = LogTap("scrapy.utils.signal", "Error caught on signal handler", self._logged)
        crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)
        crawler.signals.connect(self._exporter_closed, signals.feed_exporter_closed)
        settings = crawler.settings
        replaced = any("FeedExporter" in str(name) for name in settings.getdict("EXTENSIONS"))
        if settings.getdict("FEEDS") and not self._exporter and not replaced:
            ledger.gap(GapKind.FEED, "No feed was stored: Scrapy did not accept FEEDS.")

    def close(self) -> None:
        self._tap.close()

    def _logged(self, record: LogRecord) -> None:
        owner = getattr(argument(record, "receiver"), "__self__", None)
        if self._exporter and owner is self._exporter:
            error = exception_of(record)
            self._ledger.gap(GapKind.FEED, f"Writing a feed raised {type(error).__name__}.", error)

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
