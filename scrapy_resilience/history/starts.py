"""Whether every start URL redirects off the site, as when it has moved or its domain is parked."""

from __future__ import annotations

from urllib.parse import urlsplit

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.url import url_is_from_any_domain

from scrapy_resilience.origins import domain_of

#: A longer list of start URLs is a list of links, which may lead anywhere.
MAX_STARTS = 1000


def _site(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return domain_of(f"http://{host}") or host


class Starts:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        #: Each start URL, and the other site that it has last been sent to.
        self._targets: dict[str, str | None] = {}
        self.watching, self.count = True, 0
        crawler.signals.connect(self._scheduled, signals.request_scheduled)

    @property
    def _allowed(self) -> list[str]:
        return [
            name for name in getattr(self._crawler.spider, "allowed_domains", None) or () if name
        ]

    def started(self, request: Request) -> None:
        self.count += 1
        if self.watching:
            self._targets[request.url] = None
            if len(self._targets) > MAX_STARTS:
                self._stop()

    def answered(self, request: Request) -> None:
        first = request.meta.get("redirect_urls", [request.url])[0]
        if not self._targets or (first in self._targets and not self._targets[first]):
            self._stop()

    def moved(self, pages: int, items: int) -> bool:
        targets = set(self._targets.values())
        if not self.watching or not targets or None in targets:
            return False
        # With no domains named, the crawl may have gone on there, or they may be short links.
        went_on = items and (pages > len(self._targets) or len(targets) > 1)
        return bool(self._allowed) or not went_on

    def _scheduled(self, request: Request) -> None:
        urls = request.meta.get("redirect_urls")
        if urls and urls[0] in self._targets and not request.meta.get("depth"):
            if self._allowed:
                host = urlparse_cached(request).hostname  # allowed_domains have no ports
                stays = url_is_from_any_domain(f"//{host}", self._allowed)
            else:
                stays = _site(request.url) == _site(urls[0])
            self._targets[urls[0]] = None if stays else _site(request.url)

    def _stop(self) -> None:
        """So that a healthy crawl does not pay for the signal."""
        self.watching = False
        self._targets.clear()
        self._crawler.signals.disconnect(self._scheduled, signals.request_scheduled)
