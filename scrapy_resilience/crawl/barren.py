"""Pages of which nothing came: the callback yielded nothing, or the redirect was a duplicate.

Fetching such a page again can't double an item. So on an independent route whose pages nearly
always yield, one counts as served only once it has, and is otherwise a failure like any other.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from scrapy import Request, signals
from scrapy.http import Response

from scrapy_resilience.bounded import trim
from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.retrier import Retrier
from scrapy_resilience.diagnosis.redirects import NOTICES

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: Pages on their way to a callback, and redirects that are being followed.
MAX_OPEN = 4096


class Yields:
    @classmethod
    def of(cls, crawler: Crawler) -> Yields:
        return scrapy_api.shared(crawler, cls)

    def __init__(self, crawler: Crawler) -> None:
        self._controller, self._retrier = Controller.of(crawler), Retrier.of(crawler)
        self._pages: dict[Request, Attempt] = {}
        #: By the two ends of a redirect, the attempt that began its chain.
        self._redirects: dict[tuple[str, str], Attempt] = {}
        #: By the address of a notice: the redirect that is on its way there, and the attempts whose
        #: own were dropped as its duplicates. Its answer shows whether they were refused.
        self._notices: dict[str, tuple[Request, list[Attempt]]] = {}
        self._tasks = clock.Tasks()
        crawler.signals.connect(self._dropped, signals.request_dropped)

    def delivered(self, attempt: Attempt) -> None:
        """Its response goes on to the spider."""
        if attempt.first:
            self._retrier.refused_targets.pop(attempt.request.url, None)
        if self._controller.sees_yields and not attempt.direct:
            attempt.handed_on, self._pages[attempt.request] = True, attempt
            earlier, page = state.of(attempt.request).get("barren"), attempt.diagnosed
            if earlier and isinstance(page, Response) and earlier == _checksum(page):
                _skip_callback(attempt.request)
            if len(self._pages) > MAX_OPEN:
                self.judged(next(iter(self._pages)), fruitful=True)
        else:
            self._controller.settle_page(attempt, fruitful=True)

    def redirected(self, attempt: Attempt, successor: Request) -> None:
        self._redirects[attempt.request.url, successor.url] = attempt.first or attempt
        trim(self._redirects, MAX_OPEN)
        if attempt.leads_to in NOTICES and successor.url not in self._retrier.refused_targets:
            self._notices.setdefault(successor.url, (successor, []))
            trim(self._notices, MAX_OPEN)
        attempt.handed_on = True
        if self._controller.follow(attempt):
            state.note(successor, recalled=True)

    def has_moved(self, attempt: Attempt, first: Attempt) -> None:
        """The redirects so far were ordinary, so this request is the page that was asked for."""
        request, attempt.first = attempt.request, None
        self._redirects.pop((request.meta["redirect_urls"][-1], request.url), None)
        self._controller.settle_page(first, fruitful=True)

    def first_of(self, request: Request) -> Attempt | None:
        """The attempt whose redirects have led to this request."""
        hops = request.meta.get("redirect_urls")
        return self._redirects.get((hops[-1], request.url)) if hops else None

    def judged(self, request: Any, *, fruitful: bool, page: Response | None = None) -> None:
        attempt = self._pages.pop(request, None)
        if attempt is None:
            return
        if attempt.first:
            self._redirects.pop((request.meta["redirect_urls"][-1], request.url), None)
            self._controller.settle_hop(attempt, fruitful=fruitful)
        self._settle(attempt.first or attempt, fruitful=fruitful, page=page)

    def _dropped(self, request: Request) -> None:
        hops = request.meta.get("redirect_urls")
        if hops and (first := self._redirects.pop((hops[-1], request.url), None)):
            followed, waiting = self._notices.get(request.url, (None, []))
            if followed is None:
                self._settle(first, fruitful=False, dropped=request.url)
                return
            waiting.append(first)
            if followed is request:
                self.answered(request.url)

    def answered(self, url: str) -> None:
        """No more is about to become known of this address."""
        for first in self._notices.pop(url, (None, []))[1]:
            self._settle(first, fruitful=False, dropped=url)

    def _settle(
        self, attempt: Attempt, *, fruitful: bool, dropped: str = "", page: Response | None = None
    ) -> None:
        if fruitful or not self._retrier.may_refetch(attempt, dropped):
            self._controller.settle_page(attempt, fruitful=fruitful)
            return
        if page is not None:
            state.note(attempt.request, barren=_checksum(page))
        self._controller.take_for_failure(attempt, attempt.stand_in_fault())
        release = scrapy_api.keep_busy(self._controller.crawler)
        self._tasks.start(self._refetch(attempt, release, delivered=not dropped))

    async def _refetch(self, attempt: Attempt, release: Any, *, delivered: bool) -> None:
        reporter = self._controller.reporter
        try:
            retry = await self._retrier.refetched(attempt, None)
            counted = delivered and not reporter.is_lost(attempt.request)
            if retry:
                if counted:
                    reporter.count("delivered", -1)
                scrapy_api.engine_of(self._controller.crawler).crawl(retry)
            elif counted:
                reporter.count("barren")
        finally:
            release()


def _checksum(page: Response) -> str:
    return blake2b(page.body, digest_size=8).hexdigest()


def _skip_callback(request: Request) -> None:
    """The callback has seen this very page, and may count the pages that it yields nothing for."""
    callback = request.callback

    def skipped(response: Response, **arguments: Any) -> None:
        request.callback = callback

    request.callback = skipped


class YieldMiddleware(Component):
    """A spider middleware, next to the spider, that sees whether a callback yields anything."""

    def __init__(self, crawler: Crawler) -> None:
        self._judged = Yields.of(crawler).judged
        Controller.of(crawler).sees_yields = True

    def process_spider_output(self, response: Response, result: Iterable[Any]) -> Iterator[Any]:
        request, fruitful = getattr(response, "request", None), False
        for output in result:
            if not fruitful and output is not None:
                fruitful = True
                self._judged(request, fruitful=True)
            yield output
        self._judged(request, fruitful=False, page=response)

    async def process_spider_output_async(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        request, fruitful = getattr(response, "request", None), False
        try:
            async for output in result:
                if not fruitful and output is not None:
                    fruitful = True
                    self._judged(request, fruitful=True)
                yield output
        except Exception:
            self._judged(request, fruitful=True)
            raise
        self._judged(request, fruitful=False, page=response)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        """A callback that raises is recorded as that, and would only raise again."""
        self._judged(getattr(response, "request", None), fruitful=True)
