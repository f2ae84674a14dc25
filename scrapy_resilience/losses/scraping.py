"""Exceptions from ``start()``, callbacks, spider middlewares, item pipelines and the scheduler.

For some of them Scrapy only writes to its log, so the calls that raise them are wrapped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.python.failure import Failure

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.losses.ledger import Ledger, raised
from scrapy_resilience.signals import Outcome


class ScrapingWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        crawler.signals.connect(self._spider_error, signals.spider_error)
        crawler.signals.connect(self._item_error, signals.item_error)
        scrapy_api.watch_start(crawler, self._start_raised)
        scraper = scrapy_api.engine_of(crawler).scraper
        _on_error(scraper, "handle_spider_output_async", self._output_raised)
        _on_error(scraper, "start_itemproc_async", self._handling_raised)
        _on_error(scraper, "close_spider_async", self._close_raised)
        self._wrap_scheduler(scrapy_api.scheduler_of(crawler))

    def _wrap_scheduler(self, scheduler: Any) -> None:
        enqueue = scheduler.enqueue_request

        def enqueue_request(request: Request) -> Any:
            try:
                return enqueue(request)
            except Exception as error:
                self._unscheduled(request, error)
                raise

        scheduler.enqueue_request = enqueue_request

    def _unscheduled(self, request: Request, error: Exception) -> None:
        assert self._crawler.request_fingerprinter is not None
        try:
            self._crawler.request_fingerprinter.fingerprint(request)
        except Exception:  # The journal could not tell it from others.
            text = f"Requests are missing: their fingerprinter raised {type(error).__name__}."
            self._ledger.gap(GapKind.UNRECORDED, text, error)
        else:
            diagnosis = raised("The scheduler", error)
            self._ledger.reporter.lost(request, None, diagnosis, Outcome.UNSENT)

    def _spider_error(self, failure: Failure, response: Response | Failure | None) -> None:
        assert failure.value is not None
        if response is None:
            self._start_raised(failure.value)
        else:
            who = "The callback" if isinstance(response, Response) else "The errback"
            self._page_raised(who, failure.value, response)

    def _item_error(self, failure: Failure, response: Response | Failure | None) -> None:
        assert failure.value is not None
        self._item_raised("A pipeline", failure.value, response)

    def _item_raised(
        self, who: str, error: BaseException, result: Response | Failure | None
    ) -> None:
        if result is None:
            text = f"{who} raised {type(error).__name__} on an item from start()."
            self._ledger.gap(GapKind.PIPELINE, text, error)
        else:
            self._page_raised(who, error, result)

    def _page_raised(self, who: str, error: BaseException, result: Response | Failure) -> None:
        request: Request = result.request  # type: ignore[union-attr, assignment]
        self._ledger.unscraped(request, raised(who, error), answered=isinstance(result, Response))

    def _start_raised(self, error: BaseException) -> None:
        self._ledger.gap(GapKind.START, f"start() raised {type(error).__name__}.", error)

    def _output_raised(self, error: Exception, output: object, request: Request, *_: Any) -> None:
        diagnosis = raised("Handling the callback's output", error)
        self._ledger.unscraped(request, diagnosis)

    def _handling_raised(self, error: Exception, item: object, *, response: Any) -> None:
        """As when a ``LOG_FORMATTER`` raises, which is before the feeds get the item."""
        self._item_raised("Handling an item", error, response)

    def _close_raised(self, error: Exception) -> None:
        text = f"A pipeline raised {type(error).__name__} as it closed."
        self._ledger.gap(GapKind.PIPELINE, text, error)


def _on_error(owner: object, name: str, listener: Callable[..., None]) -> None:
    """Have a coroutine method tell ``listener`` what it raises, and with which arguments."""
    method = getattr(owner, name)

    async def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return await method(*args, **kwargs)
        except Exception as error:
            listener(error, *args, **kwargs)
            raise

    setattr(owner, name, watched)
