"""A download handler that asks a model in place of the network, and fails as Scrapy's own does."""

from __future__ import annotations

import math
import time
from email.message import Message
from email.utils import formatdate
from pathlib import Path
from typing import Any

import scrapy.http
from scrapy import Request, exceptions, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes
from scrapy.settings import default_settings
from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet import defer, error
from twisted.python.failure import Failure
from twisted.web.client import ResponseFailed, ResponseNeverReceived

from worlds.messages import DROP, HANG, REFUSE, UNRESOLVED, Hit, Reply

ROUND_TRIP = 0.04
#: A body that takes time arrives in this many pieces.
PIECES = 10
LAG_MONITOR = "scrapy.extensions.event_loop_lag.EventLoopLagMonitor"


def _error(name: str, cause: Exception) -> Exception:
    """Scrapy's exception of this name around Twisted's. Scrapy 2.14 lets Twisted's through."""
    if not hasattr(exceptions, name):
        return cause
    wrapped: Exception = getattr(exceptions, name)(str(cause))
    wrapped.__cause__ = cause
    return wrapped


def _lost(kind: Any) -> Exception:
    cause: Exception = kind([Failure(error.ConnectionLost())])  # type: ignore[no-untyped-call]
    return cause


def _connection_error(status: int | str) -> Exception:
    if status == REFUSE.status:
        return _error("DownloadConnectionRefusedError", error.ConnectionRefusedError(111))  # type: ignore[no-untyped-call]
    if status == UNRESOLVED.status:
        return _error("CannotResolveHostError", error.DNSLookupError("no results"))
    return _error("DownloadFailedError", _lost(ResponseNeverReceived))


async def sleep(seconds: float) -> None:
    """Sleep on any reactor, or on none."""
    done: defer.Deferred[None] = defer.Deferred(lambda _: timer.cancel())
    timer = call_later(seconds, done.callback, None)
    await maybe_deferred_to_future(done)


class ModelHandler:
    """A subclass supplies ``answer``, and ``install`` makes it the default for HTTP and HTTPS."""

    lazy = False

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> ModelHandler:
        return cls(crawler)

    @classmethod
    def install(cls) -> None:
        path = f"{cls.__module__}.{cls.__name__}"
        default_settings.DOWNLOAD_HANDLERS_BASE.update(http=path, https=path)
        # It would put a real handler back.
        Crawler._apply_reactorless_default_settings = lambda self: None  # type: ignore[method-assign]
        # These watch the real machine, and would only wake a crawl that waits for hours.
        default_settings.MEMUSAGE_ENABLED = False
        default_settings.EXTENSIONS_BASE.pop(LAG_MONITOR, None)

    async def answer(self, hit: Hit, patience: float) -> Reply:
        """The site's reply. One that would take more than ``patience`` seconds may be HANG."""
        raise NotImplementedError

    def hung_up(self, hit: Hit) -> None:
        """The client has left before the reply was complete."""

    def one_way(self) -> float:
        return ROUND_TRIP / 2

    async def close(self) -> None:
        pass

    async def download_request(self, request: Request) -> Response:
        download, hit = Download(self.crawler, request), None
        try:
            await download.wait(self.one_way())
            hit = _hit_of(request)
            reply = await self.answer(hit, download.patience)
            return await download.receive(reply, self.one_way())
        finally:
            if hit and not download.complete:
                hit.cancelled = time.time()
                self.hung_up(hit)


def _hit_of(request: Request) -> Hit:
    url, headers = urlparse_cached(request), Message()
    host = url.netloc.rpartition("@")[2]
    if b"Host" not in request.headers:
        headers["Host"] = host
    for name in request.headers:
        for value in request.headers.getlist(name):
            headers[name.decode()] = value.decode("latin-1")
    path = url._replace(scheme="", netloc="", fragment="").geturl() or "/"
    origin, proxy = f"{url.scheme}://{host}", request.meta.get("proxy")
    return Hit(request.method, path, headers, request.body, time.time(), origin, proxy)


class Download:
    """The client's side of one exchange: its time limit, its size limit and its signals."""

    def __init__(self, crawler: Crawler, request: Request) -> None:
        self.crawler, self.request = crawler, request
        self.began = time.monotonic()
        self.timeout = float(self.option("download_timeout") or 180)
        #: The server has said all that it had to say.
        self.complete = False

    def option(self, name: str) -> Any:
        return self.request.meta.get(name, self.crawler.settings[name.upper()])

    @property
    def patience(self) -> float:
        return max(0.0, self.began + self.timeout - time.monotonic())

    async def wait(self, seconds: float) -> None:
        patience = self.patience
        try:
            await sleep(min(seconds, patience))
        except defer.CancelledError as cancellation:
            # Twisted reports a request that is cancelled on the wire as a broken connection.
            raise _connection_error(DROP.status) from cancellation
        if seconds > patience:
            text = f"Getting {self.request.url} took longer than {self.timeout} seconds."
            raise getattr(exceptions, "DownloadTimeoutError", error.TimeoutError)(text)

    async def receive(self, reply: Reply, way_back: float) -> Response:
        date = formatdate(time.time() + reply.delay, usegmt=True)
        await self.wait(math.inf if reply.status == HANG.status else reply.delay + way_back)
        if isinstance(reply.status, str):
            self.complete = True
            raise _connection_error(reply.status)
        self.request.meta["download_latency"] = time.monotonic() - self.began
        fields, body = reply.encoded()
        headers = Headers({"Date": date, **fields})
        length = int(fields["Content-Length"])
        if self.request.method == "HEAD":
            body, length = b"", 0
        if stop := self.announce(signals.headers_received, headers=headers, body_length=length):
            return self.response(reply.status, headers, b"", stop)
        if 0 < int(self.option("download_maxsize")) < length:
            text = f"Expected to receive {length} bytes which is larger than download max size."
            raise _error("DownloadCancelledError", defer.CancelledError(text))
        size = max(1, math.ceil(len(body) / (PIECES if reply.transfer else 1)))
        for start in range(0, len(body), size):
            piece = body[start : start + size]
            if reply.transfer:
                await self.wait(reply.transfer * len(piece) / len(body))
            if stop := self.announce(signals.bytes_received, data=piece):
                return self.response(reply.status, headers, body[: start + size], stop)
        self.complete = True
        if len(body) < length and self.option("download_fail_on_dataloss"):
            raise _error("ResponseDataLossError", _lost(ResponseFailed))
        response = self.response(reply.status, headers, body)
        response.flags += ["dataloss"] * (len(body) < length)
        return response

    def announce(self, signal: object, **details: Any) -> StopDownload | None:
        results = self.crawler.signals.send_catch_log(
            signal, request=self.request, spider=self.crawler.spider, **details
        )
        errors = (result.value for _, result in results if isinstance(result, Failure))
        return next((stop for stop in errors if isinstance(stop, StopDownload)), None)

    def response(
        self,
        status: int,
        headers: Headers,
        body: bytes,
        stop: StopDownload | None = None,
    ) -> Response:
        url, file = self.request.url.partition("#")[0], self.request.meta.get("body_file")
        response: Response
        if file and hasattr(scrapy.http, "BodyFileResponse"):
            Path(file).write_bytes(body)
            response = scrapy.http.BodyFileResponse(
                url=url, status=status, headers=headers, body_file=file
            )
        else:
            kind = responsetypes.from_args(headers=headers, url=url, body=body)
            response = kind(url, status=status, headers=headers, body=body, protocol="HTTP/1.1")
        if stop:
            response.flags.append("download_stopped")
            if stop.fail:
                stop.response = response
                raise stop
        return response
