"""A 3xx that Scrapy neither follows nor hands to the callback, as one without a ``Location``."""

from __future__ import annotations

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.spidermiddlewares.httperror import HttpError, HttpErrorMiddleware

from scrapy_resilience.component import Component
from scrapy_resilience.crawl.scrapy_api import is_interactive
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses.watcher import watch

#: The answer to a conditional request, which the spider sent in order to skip the page.
NOT_MODIFIED = 304


class UnfollowedRedirects(Component):
    def __init__(self, crawler: Crawler) -> None:
        if is_interactive(crawler):
            raise NotConfigured
        self._crawler, self._ledger = crawler, watch(crawler)

    def process_spider_input(self, response: Response) -> None:
        status = response.status
        if 300 <= status < 400 and status != NOT_MODIFIED and self._is_dropped(response):
            assert response.request is not None
            why = "Scrapy did not follow it" if "Location" in response.headers else "No Location"
            found = Diagnosis(kind=Kind.PERMANENT, status=status, code="Unfollowed", detail=why)
            self._ledger.unscraped(response.request, found)

    def _is_dropped(self, response: Response) -> bool:
        try:
            if middleware := self._crawler.get_spider_middleware(HttpErrorMiddleware):
                middleware.process_spider_input(response)
        except HttpError:
            return True
        return False
