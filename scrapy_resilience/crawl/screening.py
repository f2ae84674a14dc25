"""A first look at a download, before the cache and the redirect middleware act on it."""

from __future__ import annotations

from scrapy.http import Response

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.diagnosis import Kind

#: A body that is larger when decoded is judged for the cache by its status and headers.
MAX_DECODED = 2_000_000


class Screen:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._examiner = controller, controller.examiner
        self.caching = controller.crawler.settings.getbool("HTTPCACHE_ENABLED")

    def redirect(self, attempt: Attempt, response: Response) -> None:
        """A redirect that is a failure is not followed, or its target would pass for the page."""
        request, location = attempt.request, response.headers.get("Location")
        if not location:
            return
        kind = self._examiner.diagnose(attempt, response, hook=True).kind
        failed = kind is Kind.BLOCKED or (attempt.overruled and kind is not Kind.OK)
        if failed and not attempt.handled and not self._controller.interactive:
            response.headers.pop("Location")
            if self.caching and not request.meta.get("dont_cache"):
                scrapy_api.skip_cache_store(request)

    def for_cache(self, attempt: Attempt, response: Response) -> None:
        """The default policy stores everything, so a retry would get the same refusal for ever."""
        request = attempt.request
        if request.meta.get("dont_cache"):
            return
        decoded = scrapy_api.decompressed(response, MAX_DECODED)
        readable = decoded is not response or b"Content-Encoding" not in response.headers
        diagnosis = self._examiner.diagnose(attempt, decoded, hook=readable)
        # The RFC 2616 policy may answer a server error with its stale copy.
        falls_back = response.status >= 500 and scrapy_api.has_stale_copy(request)
        if diagnosis.kind not in (Kind.OK, Kind.PERMANENT) and not falls_back:
            scrapy_api.skip_cache_store(request)
