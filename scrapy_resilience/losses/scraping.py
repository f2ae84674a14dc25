"""Exceptions from ``start()``, callbacks, spider middlewares and item pipelines."""

from __future__ import annotations

from logging import LogRecord
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.http import Response
from twisted.python.failure import Failure

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.losses.ledger import Ledger, raised
from scrapy_resilience.losses.logs import LogTap, argument, exception_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class ScrapingWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)
        self._taps = [
            LogTap("scrapy.core.engine", "Error while reading start items", self._start_logged),
            LogTap("scrapy.core.engine", "Scraper close failure", self._close_logged),
            LogTap("scrapy.core.scraper", "Scraper bug processing", self._output_logged),
        ]

    def close(self) -> None:
        for tap in self._taps:
            tap.close()

    def _spider_error(self, failure: Failure, response: Response | Failure | None) -> None:
        assert failure.value is not None
        if response is None:
            self._start_raised(failure.value)
        else:
            who = "The callback" if isinstance(response, Response) else "The errback"
            self._page_raised(who, failure.value, response)

    def _item_error(self, failure: Failure, response: Response | Failure | None) -> None:
        assert failure.value is not None
        if response is None:
            text = f"A pipeline raised {type(failure.value).__name__} on an item from start()."
            self._ledger.gap(GapKind.PIPELINE, text, failure.value)
        else:
            self._page_raised("A pipeline", failure.value, response)

    def _page_raised(self, who: str, error: BaseException, result: Response | Failure) -> None:
        request: Request = result.request  # type: ignore[union-attr, assignment]
        self._ledger.unscraped(request, raised(who, error), answered=isinstance(result, Response))

    def _start_raised(self, error: BaseException) -> None:
        self._ledger.gap(GapKind.START, f"start() raised {type(error).__name__}.", error)

    def _start_logged(self, record: LogRecord) -> None:
        """Older Scrapy sends no signal for this."""
        if scrapy_api.was_caught_by_engine(self._crawler, record):
            self._start_raised(exception_of(record))

    def _close_logged(self, record: LogRecord) -> None:
        if getattr(record, "spider", None) is self._crawler.spider:
            error = exception_of(record)
            text = f"A pipeline raised {type(error).__name__} as it closed."
            self._ledger.gap(GapKind.PIPELINE, text, error)

    def _output_logged(self, record: LogRecord) -> None:
        """As when the scheduler cannot take a request that the callback has yielded."""
        if getattr(record, "spider", None) is self._crawler.spider:
            diagnosis = raised("Handling the callback's output", exception_of(record))
            self._ledger.unscraped(argument(record, "request"), diagnosis)
