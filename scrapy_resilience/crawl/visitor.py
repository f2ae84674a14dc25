"""Asking a site as a new visitor, around the middlewares: no cookie, no credential."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.crawl.key import Key

if TYPE_CHECKING:
    from scrapy.core.downloader.handlers import DownloadHandlers
    from scrapy.crawler import Crawler

MAX_PAGE_SIZE = 2_000_000
TIMEOUT = 10.0
_HEADERS = (b"User-Agent", b"Accept", b"Accept-Language", b"Proxy-Authorization")
_META = ("proxy", "bindaddress", "impersonate")


@dataclass(frozen=True, slots=True)
class Visitor:
    """What a site sees of a request's sender, less who is logged in."""

    origin: str
    headers: dict[bytes, Any]
    meta: dict[str, Any]

    @classmethod
    def of(cls, request: Request) -> Visitor:
        url, headers, meta = urlparse_cached(request), request.headers, request.meta
        return cls(
            f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
            {name: headers[name] for name in _HEADERS if name in headers},
            {name: meta[name] for name in _META if name in meta},
        )

    def request(self, path: str) -> Request:
        meta = {**self.meta, "download_timeout": TIMEOUT, "download_maxsize": MAX_PAGE_SIZE}
        headers = {**self.headers, b"Cache-Control": "no-cache"}
        return Request(self.origin + path, NO_CALLBACK, headers=headers, meta=meta)

    async def front_page(self, crawler: Crawler) -> Request | None:
        """With a query that no cache has seen. None if robots.txt forbids it."""
        request = self.request(f"/?_={uuid.uuid4().hex[:8]}")
        for each in (self.request("/"), request):
            if not await scrapy_api.robots_allow(crawler, each):
                return None
        return request


class Sender:
    """Sends a request as it stands with the project's download handlers, taking no slot."""

    def __init__(self, crawler: Crawler, connections: int) -> None:
        self._crawler = crawler
        # Past this limit a probe would time out in the handler's queue, and its proxy be blamed.
        allowed = int(crawler.settings.get("CONCURRENT_CONNECTIONS_PER_HANDLER") or connections)
        #: How many requests may be sent at a time.
        self.connections = min(connections, allowed)
        self._handlers: DownloadHandlers | None = None

    async def send(self, request: Request, key: Key | None = None) -> Response:
        if self._handlers is None:
            self._handlers = scrapy_api.download_handlers(self._crawler, self.connections)
        send = scrapy_api.unpatched(self._handlers)
        return await (key.send(send, request) if key else send(request))
