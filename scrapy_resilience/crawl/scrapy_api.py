"""Everything that relies on a part of Scrapy that is not public, or differs between versions.

That includes a patch: ``DownloaderView.patch`` wraps three calls on the crawl's own
downloader. No middleware could do that work, since none sees how a request leaves the chain, and
none can break a download off.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
import logging
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Set
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import scrapy
from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import Request, exceptions
from scrapy.commands import shell
from scrapy.core import downloader as downloading
from scrapy.core.downloader.handlers import DownloadHandlers
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.core.scraper import Scraper
from scrapy.downloadermiddlewares.httpcompression import HttpCompressionMiddleware
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.extensions import closespider
from scrapy.http import Response
from scrapy.pqueues import _path_safe as queue_folder
from scrapy.responsetypes import responsetypes
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.error import TimeoutError as UserTimeoutError
from twisted.internet.threads import deferToThread

if TYPE_CHECKING:
    from scrapy.core.downloader import Downloader
    from scrapy.core.engine import ExecutionEngine
    from scrapy.crawler import Crawler, CrawlerProcessBase
    from scrapy.spiders import Rule

__all__ = ["queue_folder"]  # For mypy, which would not let others import it from here.

logger = logging.getLogger(__name__)

T = TypeVar("T")
Download = Callable[[Request], Coroutine[Any, Any, Response]]
Chain = Callable[[Download, Request], Coroutine[Any, Any, Response | Request]]

#: A crawl can end with an exit code of 1.
HAS_ERROR_FLAG = scrapy.version_info >= (2, 20)
#: Download slots are stamped with the monotonic clock, not with the time of day.
SLOTS_ARE_MONOTONIC = hasattr(downloading, "monotonic")

#: What the add-on relies on, beyond Scrapy's documented interface.
ENGINE_PARTS = ("_slot", "_start", "downloader")
DOWNLOADER_PARTS = (
    *("active", "get_slot_key", "handlers.download_request_async", "middleware.download_async"),
    *("middleware.middlewares", "needs_backout", "per_slot_settings", "slots"),
    *("domain_concurrency", "ip_concurrency", "total_concurrency"),
)
SCRAPER_PARTS = ("close_spider_async", "handle_spider_output_async", "start_itemproc_async")
SLOT_PARTS = ("concurrency", "delay", "lastseen", "queue", "transferring")

#: Where Scrapy notes the download slot that it chose.
SLOT_STAMP = "_download_slot_stamp"
#: What Scrapy notes of one attempt. Other keys with an underscore may be the spider's, and one of
#: Scrapy's keeps ``http_pass`` from the host that a redirect led to.
ATTEMPT_NOTES = frozenset(
    {SLOT_STAMP, "_auth_proxy", "_scheme_proxy", "_dont_cache", "_httpcache_downloading"}
    | {"_delay_deadline"}
)
#: A request's own delay, before and after Scrapy has begun to count it down.
DELAY_META = ("delay", "_delay_deadline")
#: A server could otherwise have a body decoded thousands of times over.
MAX_ENCODINGS = 3


def _errors(*names: str) -> tuple[type[Exception], ...]:
    return tuple(getattr(exceptions, name) for name in names if hasattr(exceptions, name))


#: Scrapy's own download errors. Scrapy 2.14 has none, and lets Twisted's through.
CANCELLED_ERRORS = _errors("DownloadCancelledError")
TIMEOUT_ERRORS = _errors("DownloadTimeoutError")
UNRESOLVED_ERRORS = _errors("CannotResolveHostError")
REFUSED_ERRORS = (*_errors("DownloadConnectionRefusedError"), TunnelError)
BROKEN_ERRORS = _errors("DownloadFailedError", "ResponseDataLossError")
#: Since 2.20, Scrapy's middlewares reject a damaged body with these, and it retries them.
DAMAGED_ERRORS = (
    (*_errors("DecompressionError"), json.JSONDecodeError) if _errors("DecompressionError") else ()
)


class UnsupportedScrapy(RuntimeError):
    """This version of Scrapy lacks something that the add-on relies on."""


class Hooks(Protocol):
    """What the patch calls. Each is handed Scrapy's own function, or that function's answer."""

    def needs_backout(self, full: bool) -> bool: ...

    async def handle(
        self, chain: Chain, download: Download, request: Request
    ) -> Response | Request:
        """Around all the downloader middlewares. ``download`` is what follows the last of them."""

    def transfer(self, send: Download, request: Request) -> Awaitable[Response]:
        """Around the download handler."""


def is_interactive(crawler: Crawler) -> bool:
    """Someone is waiting at a terminal for one page, as each such command's own traces show."""
    # fetch, view, parse and check replace the spider's start().
    if getattr(crawler.spidercls.start, "__module__", "").startswith("scrapy.commands."):
        return True
    priorities = [
        crawler.settings.getpriority(name) or 0 for name in shell.Command.default_settings
    ]
    return min(priorities) == SETTINGS_PRIORITIES["command"]


def spider_arguments(crawler: Crawler) -> dict[str, object]:
    """Scrapy does not keep them, but builds the components within the call that has them."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name in ("crawl", "crawl_async"):
            _, args, kwargs, given = inspect.getargvalues(frame)
            if args and kwargs and given.get("self") is crawler:
                by_place = {str(n): value for n, value in enumerate(given[args])}
                return {**by_place, **given[kwargs]}
    if crawler.spider:  # A test may build the components without one.
        logger.warning(
            "The spider's arguments cannot be found on Scrapy %s, so this run will fill no gap"
            " of another. Upgrade scrapy-resilience.",
            scrapy.__version__,
        )
    return {"unknown": time.time_ns()}


def shared(crawler: Crawler, make: Callable[[Crawler], T]) -> T:
    """The crawler's one object of this kind, which several components use."""
    made: dict[object, Any] = vars(crawler).setdefault("_resilience", {})
    if make not in made:
        made[make] = make(crawler)
    found: T = made[make]
    return found


def engine_of(crawler: Crawler) -> ExecutionEngine:
    assert crawler.engine is not None
    return crawler.engine


def has_receivers(crawler: Crawler, signal: object) -> bool:
    return bool(dispatcher.getReceivers(crawler.signals.sender, signal))


def wake_engine(crawler: Crawler) -> None:
    """Make the engine ask the scheduler again now, not at its next 5-second heartbeat."""
    slot = engine_of(crawler)._slot
    if slot is not None and slot.closing is None:
        slot.nextcall.schedule()


def is_closing(crawler: Crawler) -> bool:
    """No signal says so until the requests in flight are done."""
    slot = engine_of(crawler)._slot
    return slot is None or slot.closing is not None


def failed_to_start(process: CrawlerProcessBase, crawler: Crawler) -> bool:
    """Scrapy 2.14 notices only a spider that could not be made."""
    return process.bootstrap_failed or not (crawler.stats and crawler.stats.get_value("start_time"))


def keep_busy(crawler: Crawler) -> Callable[[], None]:
    """Keep the crawl from being idle, or closed, as a download would. Returns what ends that."""
    engine, token = engine_of(crawler), Request("data:,")
    slot = engine._slot
    assert slot is not None
    engine.downloader.active.add(token)
    slot.add_request(token)

    def release() -> None:
        engine.downloader.active.discard(token)
        slot.remove_request(token)
        wake_engine(crawler)

    return release


async def robots_allow(crawler: Crawler, request: Request) -> bool:
    """Whether Scrapy's own middleware, if the project has it on, would let the request go."""
    robots = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    parser = robots and await robots.robot_parser(request)
    agent = crawler.settings["ROBOTSTXT_USER_AGENT"] or request.headers.get(b"User-Agent")
    return not parser or bool(parser.allowed(request.url, agent or crawler.settings["USER_AGENT"]))


def count_as_item(crawler: Crawler) -> None:
    """Start the period of ``CLOSESPIDER_TIMEOUT_NO_ITEM`` anew."""
    if closer := crawler.get_extension(closespider.CloseSpider):
        closer.items_in_period = 1


def has_unread_start(crawler: Crawler) -> bool:
    return engine_of(crawler)._start is not None


def watch_start(crawler: Crawler, raised: Callable[[Exception], None]) -> None:
    """Older Scrapy sends no ``spider_error`` for what ``start()`` raises."""

    async def watched(start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for output in start:
                yield output
        except Exception as error:
            if not isinstance(error, CloseSpider):
                raised(error)
            raise

    engine = engine_of(crawler)
    if scrapy.version_info < (2, 20) and engine._start:
        engine._start = watched(engine._start)


def scheduler_of(crawler: Crawler) -> object:
    """``engine.scheduler`` is new in Scrapy 2.19."""
    engine: Any = engine_of(crawler)
    return engine.scheduler if hasattr(engine, "scheduler") else engine._slot.scheduler


def syncs_jobdir(settings: BaseSettings) -> bool:
    """The scheduler writes the state of its queue as it goes, and not only as it closes."""
    return scrapy.version_info >= (2, 20) and settings.getint("JOBDIR_SYNC_EVERY") > 0


def pipelines(crawler: Crawler) -> Collection[object]:
    return getattr(engine_of(crawler).scraper.itemproc, "middlewares", ())


def callback_of(request: Request, spider: scrapy.Spider) -> Callable[..., Any]:
    """A CrawlSpider applies its rules to a start page in a private default callback."""
    return request.callback or spider._parse


def rule_name(rule: Rule) -> str | None:
    """A CrawlSpider's rules can have names from Scrapy 2.20."""
    return getattr(rule, "name", None)


def rule_meta(rule: Rule, index: int) -> dict[str, object]:
    """How a request says which rule made it. ``from_rules`` goes by the name."""
    return {"rule": index} | ({"rule_name": rule.name} if hasattr(rule, "name") else {})


def closing(reason: str) -> CloseSpider:
    """The exception that ends an idle spider as a failure."""
    return CloseSpider(reason, error=True) if HAS_ERROR_FLAG else CloseSpider(reason)


def close_spider(crawler: Crawler, reason: str) -> None:
    """Start closing, as a failure. Awaiting that from a middleware would deadlock."""
    if not is_closing(crawler):
        flag: dict[str, Any] = {"error": True} if HAS_ERROR_FLAG else {}
        deferred_from_coro(engine_of(crawler).close_spider_async(reason=reason, **flag))


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    if is_asyncio_available():
        return await asyncio.to_thread(work, *arguments)
    return await maybe_deferred_to_future(deferToThread(work, *arguments))


def _lacking(owner: object, paths: tuple[str, ...]) -> list[str]:
    def has(part: object, path: str) -> bool:
        name, _, rest = path.partition(".")
        return hasattr(part, name) and (not rest or has(getattr(part, name), rest))

    return [f"{type(owner).__name__}.{path}" for path in paths if not has(owner, path)]


def check_scrapy(engine: ExecutionEngine | None = None) -> None:
    """Without an engine, what can be told early enough for the start to end with one error."""
    try:
        lacking = _lacking(downloading.Slot(1, 0.0, 0), SLOT_PARTS)
    except (AttributeError, TypeError):
        lacking = ["Slot"]
    lacking += [f"Scraper.{name}" for name in SCRAPER_PARTS if not hasattr(Scraper, name)]
    if engine:
        lacking += _lacking(engine, ENGINE_PARTS) or _lacking(engine.downloader, DOWNLOADER_PARTS)
    if lacking:
        raise UnsupportedScrapy(
            f"scrapy-resilience cannot run on Scrapy {scrapy.__version__}, which lacks"
            f" {', '.join(lacking)}. Upgrade scrapy-resilience, or install Scrapy 2.14 to 2.20."
        )


class DownloaderView:
    """What the downloader holds and can take."""

    def __init__(self, crawler: Crawler) -> None:
        check_scrapy(engine_of(crawler))
        self._downloader: Downloader = engine_of(crawler).downloader
        #: Requests anywhere between the first downloader middleware and the last.
        self.active: Set[Request] = self._downloader.active
        self.slot_of: Callable[[Request], str] = self._downloader.get_slot_key
        #: Unless its meta names one, a request's slot follows from its host alone.
        self.slots_are_hosts = (
            type(self._downloader) is downloading.Downloader and not self._downloader.ip_concurrency
        )

    def patch(self, hooks: Hooks) -> None:
        downloader: Any = self._downloader
        manager, handlers, full = (
            downloader.middleware,
            downloader.handlers,
            downloader.needs_backout,
        )
        downloader.needs_backout = lambda: hooks.needs_backout(full())
        manager.download_async = partial(hooks.handle, manager.download_async)
        handlers.download_request_async = partial(hooks.transfer, handlers.download_request_async)

    def has_own_response_middleware(self) -> bool:
        """The project, or a package that it uses, looks at responses too."""
        return any(
            hasattr(middleware, "process_response")
            and type(middleware).__module__.partition(".")[0] not in ("scrapy", "scrapy_resilience")
            for middleware in self._downloader.middleware.middlewares
        )

    def concurrency(self, key: str) -> int:
        downloader = self._downloader
        if slot := downloader.slots.get(key):
            return slot.concurrency
        usual = downloader.ip_concurrency or downloader.domain_concurrency
        return int(downloader.per_slot_settings.get(key, {}).get("concurrency", usual))

    def delay_left(self, key: str, reserved: bool) -> float:
        """How long to keep the next request back, so that it won't sit out DOWNLOAD_DELAY."""
        slot = self._downloader.slots.get(key)
        if slot is None or not slot.delay:
            return 0.0
        if slot.queue or reserved:
            return slot.delay / 4
        shortest = slot.delay * min(0.9, 1 - getattr(slot, "jitter", 0.5))
        return max(0.0, slot.lastseen + shortest - _slot_time())

    def is_backed_up(self, key: str, sending: int) -> bool:
        """One of the ``sending`` requests is still sitting out DOWNLOAD_DELAY."""
        slot = self._downloader.slots.get(key)
        return bool(slot and slot.delay and slot.queue and sending > len(slot.transferring))

    def take_turn(self, key: str) -> float:
        """Count a download that goes around the slot, or say how long its delay forbids that."""
        slot = self._downloader.slots.get(key)
        if slot is None or not slot.delay:
            return 0.0
        left = slot.lastseen + slot.delay - _slot_time()
        if left <= 0:
            slot.lastseen = _slot_time()
        return max(0.0, left)

    def has_room(self, downloads: int) -> bool:
        return not 0 < self._downloader.total_concurrency <= downloads

    def is_full_without(self, waiting: int, held: int, held_bytes: int) -> bool:
        """Leaving out requests that have yet to be sent, and responses that are being held."""
        if not self.has_room(len(self.active) - waiting - held):
            return True
        # Scrapy 2.20 also bounds the size of responses, with a guess for those not yet received.
        manager = self._downloader.middleware
        if not (limit := getattr(manager, "_max_active_size", 0)):
            return False
        unused = waiting * manager._response_rough_size + held_bytes
        return bool(manager._total_active_size - unused >= limit)


def _slot_time() -> float:
    return time.monotonic() if SLOTS_ARE_MONOTONIC else time.time()


def delay_left(request: Request) -> float:
    """What remains of ``meta["delay"]``, which Scrapy 2.20 would sit out past the gate."""
    if "delay" in request.meta and hasattr(downloading, "_start_delay_countdown"):
        downloading._start_delay_countdown(request)
    if countdown := request.meta.get("_delay_deadline"):
        return float(min(countdown[0], countdown[1] - time.time()))
    return 0.0


async def through_middlewares(
    crawler: Crawler, request: Request, download: Download
) -> Response | Request:
    """Run the downloader middlewares around ``download``, past the patch and the slots."""
    manager = engine_of(crawler).downloader.middleware
    return await type(manager).download_async(manager, download, request)


def download_handlers(crawler: Crawler, connections: int) -> DownloadHandlers:
    """Handlers for probes: new ones without a reactor, where they cap their connections."""
    if crawler.settings.getbool("TWISTED_REACTOR_ENABLED", True):
        return engine_of(crawler).downloader.handlers
    roomy = copy.copy(crawler)
    roomy.settings = crawler.settings.copy()
    roomy.settings.frozen = False
    for name in ("CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS_PER_DOMAIN"):
        roomy.settings.set(name, connections, priority=1000)
    # Idle probe connections would use up the open files that the crawl needs.
    roomy.settings.set("CONNECTION_KEEPALIVE_TIMEOUT", 0, priority=1000)
    return DownloadHandlers(roomy)


def unpatched(handlers: DownloadHandlers) -> Download:
    return partial(type(handlers).download_request_async, handlers)


def proxy_schemes(handler: type, known: Collection[str]) -> Collection[str] | None:
    """Which of the ``known`` kinds of proxy a download handler can use, or None if it does not say.

    By name, since importing a handler may need a library or install a reactor.
    """
    names = {cls.__name__ for cls in getattr(handler, "__mro__", ())}
    # The httpx handler of Scrapy 2.15 ignores the proxy, and has no such attribute.
    supported = getattr(handler, "supports_proxies", "HttpxDownloadHandler" not in names)
    if not supported or "H2DownloadHandler" in names:
        return ()
    if "HTTP11DownloadHandler" in names:
        return ("http", "https") if scrapy.version_info >= (2, 20) else ("http",)
    if "AiohttpDownloadHandler" in names:
        return ("http", "https")
    return known if hasattr(handler, "supports_proxies") else None


def has_own_proxy(request: Request) -> bool:
    """The user chose a proxy, or none, as opposed to Scrapy taking one from the environment."""
    return "proxy" in request.meta and "_scheme_proxy" not in request.meta


def clear_proxy(request: Request) -> None:
    for key in ("proxy", "_auth_proxy", "_scheme_proxy"):
        request.meta.pop(key, None)
    request.headers.pop(b"Proxy-Authorization", None)


def skip_cache_store(request: Request) -> None:
    """The cache middleware removes this key again, which it would not do for ``dont_cache``."""
    request.meta["_dont_cache"] = True
    request.meta.pop("cached_response", None)


def ends_redirects(error: Exception) -> bool:
    """Scrapy gives up on a chain of redirects with the exception that means "on purpose"."""
    return isinstance(error, IgnoreRequest) and str(error) == "max redirections reached"


def timeout_error(message: str) -> Exception:
    """What a download that takes too long ends with."""
    kinds: tuple[type[Exception], ...] = (*TIMEOUT_ERRORS, UserTimeoutError)
    return kinds[0](message)


def size_in_memory(result: object) -> int:
    """Of a response's body, which Scrapy 2.20 may have written to a file instead."""
    return len(getattr(result, "body", b""))


def has_stale_copy(request: Request) -> bool:
    return "cached_response" in request.meta


def decompressed(response: Response, max_size: int) -> Response:
    """A decoded copy for diagnosis, or the response itself if it is too large or broken."""
    encodings = response.headers.getlist("Content-Encoding")
    if not encodings:
        return response
    try:
        body = response.body
        for encoding in HttpCompressionMiddleware._split_encodings(encodings)[0][:MAX_ENCODINGS]:
            body = HttpCompressionMiddleware._decode(body, encoding, max_size)
    except Exception:  # each codec has its own; the compression middleware will report it
        return response
    cls = responsetypes.from_args(headers=response.headers, url=response.url, body=body)
    return cls(response.url, response.status, response.headers, body, response.flags)
