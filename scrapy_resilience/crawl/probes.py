"""Requests of the add-on's own: good pages that are asked for again, and how they are sent."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import neighbours, scrapy_api, state
from scrapy_resilience.diagnosis.repeat import is_harmless, is_lasting
from scrapy_resilience.policy.routes import ROBOTS_TXT

if TYPE_CHECKING:
    from scrapy.core.downloader.handlers import DownloadHandlers
    from scrapy.crawler import Crawler

    from scrapy_resilience.crawl.keys import KeyPool

KEPT_META = frozenset({*scrapy_api.CONNECTION_META, state.SCOPE})
MAX_PAGE_SIZE = 2_000_000
#: The least that a probe's timeout is.
TIMEOUT = 10.0
#: On a fast crawl, a page this old is as good as the latest.
PAGE_AGE = 1.0
#: The routes whose pages are kept, and how many of each.
MAX_ROUTES, KEPT = 8, 3


@dataclass(frozen=True, slots=True)
class Page:
    """Enough of a request to send its like, without keeping its callback's data alive."""

    url: str
    headers: Headers
    meta: dict[str, Any]
    route: str
    #: Of the body that it had, and how long that took.
    digest: int = 0
    latency: float = 0.0
    #: The spider's code awaited it, so it may be a login, and speaks only for its own route.
    awaited: bool = False

    @classmethod
    def of(cls, request: Request, route: str, digest: int = 0, latency: float = 0.0) -> Page:
        # The user's middlewares may need the spider's own values.
        kept = {
            key: value
            for key, value in request.meta.items()
            if key in KEPT_META
            or (isinstance(value, str | int | float) and not _is_attempts_own(key))
        }
        return cls(request.url, request.headers, kept, route, digest, latency)

    @classmethod
    def robots_txt(cls, request: Request) -> Page:
        """For a scope where no page has worked yet."""
        url = urlparse_cached(request)
        wanted = (b"User-Agent", b"Proxy-Authorization")
        headers = {name: request.headers[name] for name in wanted if name in request.headers}
        robots = f"{url.scheme}://{url.netloc}{ROBOTS_TXT}"
        return cls(robots, Headers(headers), cls.of(request, "").meta, ROBOTS_TXT)

    @property
    def is_harmless(self) -> bool:
        """It can be asked for again at any time."""
        return is_lasting(self.url) and is_harmless(Request(self.url, headers=self.headers))

    def request(self, timeout: float, control: int = 0) -> Request:
        """Without the number of a ``control``, it belongs to no scope."""
        skipped = ("dont_cache", "dont_retry", "dont_redirect", "dont_obey_robotstxt")
        meta = {**self.meta, **dict.fromkeys(skipped, True), state.STATE: {"control": control}}
        meta["download_timeout"] = timeout
        return Request(self.url, NO_CALLBACK, headers=self.headers, meta=meta, dont_filter=True)


def _is_slow(page: Page) -> bool:
    return page.latency > TIMEOUT / 4


def _is_attempts_own(key: object) -> bool:
    prefixes = (
        "_",
        "resilience_",
        "retry_",
        "redirect_",
        "download_latency",
        *neighbours.BROWSER_META,
    )
    special = (*neighbours.BILLED_META, neighbours.HANDLER, "body_file", "is_start_request")
    return not isinstance(key, str) or key.startswith(prefixes) or key in special


def may_be_good_page(request: Request, response: Response) -> bool:
    """Free and small. Whether it is harmless too takes longer to tell, and is asked at need."""
    return (
        request.method == "GET"
        and response.status == 200
        and request.meta.get("resilience_idempotent", True)
        and neighbours.is_ordinary(request, response)
        and len(response.body) <= MAX_PAGE_SIZE
    )


@dataclass(slots=True)
class Pages:
    """A scope's good pages: the latest few of each of its latest routes."""

    by_route: dict[str, list[Page]] = field(default_factory=dict)
    looked_at: dict[str, float] = field(default_factory=dict)
    robots_txt: Page | None = None

    def wants(self, route: str, now: float) -> bool:
        return now >= self.looked_at.get(route, 0.0) + PAGE_AGE

    def add(self, page: Page, now: float) -> None:
        kept = self.by_route.pop(page.route, [])
        self.by_route[page.route] = [page, *kept[: KEPT - 1]]
        self.looked_at[page.route] = now if kept else 0.0
        if len(self.by_route) > MAX_ROUTES:
            oldest = next(iter(self.by_route))
            del self.by_route[oldest], self.looked_at[oldest]

    def choose(self, route: str = "", *, any_route: bool = True) -> Page | None:
        others = reversed(self.by_route.values()) if any_route else ()
        groups = (self.by_route.get(route, []), *others)
        ranked = (page for pages in groups for page in sorted(pages, key=_is_slow))
        fitting = (page for page in ranked if page.route == route or not page.awaited)
        return next((page for page in fitting if page.is_harmless), None)

    def forget(self, url: str) -> None:
        for pages in self.by_route.values():
            pages[:] = [page for page in pages if page.url != url]

    def drop(self, digest: int) -> None:
        """This body has turned out to be a notice."""
        for pages in self.by_route.values():
            pages[:] = [page for page in pages if page.digest != digest]


class Sender:
    """Sends a request as it stands with the project's download handlers, taking no slot."""

    def __init__(self, crawler: Crawler, connections: int, keys: KeyPool) -> None:
        self._crawler, self._keys = crawler, keys
        # Past this limit a probe would time out in the handler's queue, and its proxy be blamed.
        allowed = int(crawler.settings.get("CONCURRENT_CONNECTIONS_PER_HANDLER") or connections)
        #: How many requests may be sent at a time.
        self.connections = min(connections, allowed)
        self._handlers: DownloadHandlers | None = None

    async def send(self, request: Request) -> Response:
        if self._handlers is None:
            self._handlers = scrapy_api.download_handlers(self._crawler, self.connections)
        send = scrapy_api.unpatched(self._handlers)
        key = self._keys.any_for(request)
        return await (key.send(send, request) if key else send(request))
