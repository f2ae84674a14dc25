"""The spider middleware that sees what each page yields. It changes nothing."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.utils.misc import load_object

from scrapy_resilience.bounded import trim
from scrapy_resilience.component import Component
from scrapy_resilience.crawl.extension import state
from scrapy_resilience.crawl.scrapy_api import in_thread
from scrapy_resilience.history import past
from scrapy_resilience.history.audits import CrawlAudit, ReplayAudit
from scrapy_resilience.history.census import Census
from scrapy_resilience.history.starts import Starts
from scrapy_resilience.journal import Journal
from scrapy_resilience.journal.followed import MAX_LINKS, Links
from scrapy_resilience.journal.logins import Trail
from scrapy_resilience.journal.records import Noted
from scrapy_resilience.journal.routes import route_name
from scrapy_resilience.sqlite import StorageError

logger = logging.getLogger(__name__)

#: Pages that yielded nothing are remembered, since one that is fetched again counts once.
MAX_BARREN_KEYS = 20_000


@dataclass(slots=True)
class _Scrape:
    request: Request
    census: Census
    route: str
    callback: str
    #: The steps that led to it, while the way to a login is watched for.
    path: Any
    links: Links
    items: int = 0
    requests: int = 0
    retried: int = 0


class HistoryMiddleware(Component):
    _audit: CrawlAudit | ReplayAudit

    def __init__(self, crawler: Crawler) -> None:
        journal = crawler.get_extension(Journal)
        if journal is None:
            raise NotConfigured
        self._crawler, self._journal = crawler, journal
        self._starts, self._trail = Starts(crawler), Trail()
        self._barren: dict[int, None] = {}
        self._counts = False
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    async def _opened(self) -> None:
        crawler, journal = self._crawler, self._journal
        depth = crawler.settings.getint("DEPTH_LIMIT")
        series = journal.arguments + (f" to depth {depth}" if depth else "")
        try:
            if journal.replaying:
                crawls = await in_thread(past.before_a_replay, journal.path)
                self._audit = ReplayAudit(crawler, journal, crawls)
            else:
                run = series, crawler.settings["JOBDIR"], journal.started
                known = await in_thread(past.before_a_crawl, journal.path, *run)
                self._audit = CrawlAudit(crawler, journal, known, self._starts)
            self._counts = True
        except StorageError as error:
            # The journal says so itself if it cannot be written either.
            logger.info("%s This run is not compared with earlier ones.", error)

    def _closed(self, reason: str) -> None:
        if self._counts:
            # Workers that share a queue each get any part of the crawl.
            whole = issubclass(load_object(self._crawler.settings["SCHEDULER"]), Scheduler)
            self._audit.close(str(reason), whole=whole)
        if self._journal.identities.saw_login and not self._journal.replaying:
            self._journal.add(Noted("logins", self._trail.ways))

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for entry in start:
            if isinstance(entry, Request):
                self._starts.started(entry)
                if self._trail.watching and self._trail.watches_start:
                    self._follow(entry, ())
            yield entry

    def process_spider_output(
        self, response: Response | None, result: Iterable[Any]
    ) -> Iterator[Any]:
        page = self._begin(response)
        for entry in result:
            if page:
                self._see(page, entry)
            yield entry
        if page and response:
            self._end(page, response)

    async def process_spider_output_async(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        page = self._begin(response)
        async for entry in result:
            if page:
                self._see(page, entry)
            yield entry
        if page and response:
            self._end(page, response)

    def _begin(self, response: Response | None) -> _Scrape | None:
        """None for what an errback yields."""
        if not (self._counts and response and (request := response.request)):
            return None
        try:
            if self._starts.watching:
                self._starts.answered(request)
            path = self._trail.path_to(request) if self._trail.watching else None
            if response.status >= 300 or self._journal.is_lost(request):
                return None
            meta, census = request.meta, self._audit.census(request)
            url = "redirect_urls" in meta and state.wanted_url(request)
            callback = getattr(request.callback, "__name__", "parse")
            if callback == "_callback" and "rule" in meta:
                callback = f"rule {meta['rule']}"
            route = census.name(route_name(url or request.url))
            return _Scrape(request, census, route, callback, path, [])
        except Exception:
            self._fault()
            return None

    def _see(self, page: _Scrape, entry: Any) -> None:
        try:
            if isinstance(entry, Request):
                page.requests += 1
                page.retried += entry.dont_filter and entry.url == page.request.url
                if not page.items and page.requests <= MAX_LINKS:
                    page.links.append((entry.method, entry.url))
                if page.path:
                    self._follow(entry, page.path)
            elif entry is not None:
                page.items += 1
                page.census.item(entry, page.callback)
                if page.items == 1:
                    page.census.first_item(page.route, page.request.url, entry)
        except Exception:  # It is no item, or one of its fields raises.
            logger.debug("An item's fields could not be counted", exc_info=True)

    def _follow(self, request: Request, path: Any) -> None:
        if not self._journal.replaying and self._trail.yielded(request, path):
            self._journal.note_arguments(request)
            self._journal.add(Noted("logins", list(self._trail.ways)))

    def _end(self, page: _Scrape, response: Response) -> None:
        request, items, requests = page.request, page.items, page.requests
        if not items and 0 < page.retried == requests:
            return  # The callback has asked for the page again, and that answer will count.
        try:
            key = hash((request.url, request.body))
            again = self._audit.was_barren(request, key) | (key in self._barren)
            page.census.page(page.route, items, requests, again=again)
            if again:
                self._barren.pop(key, None)
            if not items:
                if not requests:
                    self._barren[key] = None
                    trim(self._barren, MAX_BARREN_KEYS)
                self._audit.itemless(response, page.route, key, page.links)
        except Exception:
            self._fault()

    def _fault(self) -> None:
        self._counts = False
        logger.exception("Pages could not be counted. The crawl goes on; please report this.")
