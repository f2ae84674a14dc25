"""One probe: through the project's middlewares and handlers, but past its download slots."""

from __future__ import annotations

import math
import sys
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import MAX_PAGE_SIZE, Core, Sender, state
from scrapy_resilience.diagnosis import Diagnosis, Kind, diagnose, diagnose_exception
from scrapy_resilience.origins import origin_of
from scrapy_resilience.preflight.probes import Probe
from scrapy_resilience.preflight.walls import behind_wall
from scrapy_resilience.proxies.blame import Finding, Involvement, judge_error, judge_response
from scrapy_resilience.proxies.proxy import Proxy, send_through
from scrapy_resilience.settings import LIMITS

MAX_REDIRECTS = 5
#: A probe's diagnosis, finding, latency and last request.
Reading = tuple[Diagnosis, Finding | None, float | None, Request]


def max_connections() -> int:
    """Few enough for ``select()`` and for the process's limit on open files."""
    if sys.platform == "win32":
        return 400
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 400 if files == resource.RLIM_INFINITY else max(8, min(400, files // 2))


class Prober:
    def __init__(self, crawler: Crawler, timeout: float, *, per_address: bool) -> None:
        self._crawler, self._timeout, self.per_address = crawler, timeout, per_address
        self._core, self._limits = Core.of(crawler), LIMITS.read(crawler.settings)
        self._sender = Sender(crawler, max_connections())
        self.connections = self._sender.connections

    def is_closing(self) -> bool:
        return scrapy_api.is_closing(self._crawler)

    def known_limit(self, target: str) -> float:
        """The smallest of the host's ``RESILIENCE_LIMITS``."""
        url = urlsplit(target)
        entries = self._limits.all(origin_of(url.scheme, url.netloc) or "")
        return min((window.limit for entry in entries for window in entry), default=math.inf)

    async def ask(self, probe: Probe, like: Request | None) -> Reading:
        """Send the probe, and follow its redirects."""
        skipped = dict.fromkeys(("dont_cache", "dont_retry", "dont_obey_robotstxt"), True)
        like = like or Request(probe.target)
        meta = like.meta | skipped | {state.STATE: {"probe": True}}
        request = like.replace(callback=NO_CALLBACK, errback=None, meta=meta, dont_filter=True)
        trip = Trip(self._core, self._sender, probe.proxy, self._timeout)
        try:
            response = await self._follow(request, trip)
        except Exception as error:
            finding = trip.finding()
            own = finding.diagnosis if finding and trip.failed_with(error) else None
            return own or diagnose_exception(error), finding, None, request
        request = trip.request or request
        diagnosis = behind_wall(probe.target, response, self._core.diagnose(request, response))
        finding = judge_response(response, diagnosis, has_worked=False) if probe.proxy else None
        from_proxy = finding and finding.blame in (Involvement.DEAD, Involvement.SUSPECT)
        latency = None if from_proxy and diagnosis.kind is not Kind.BLOCKED else trip.spent
        return diagnosis, finding, latency, request

    async def _follow(self, request: Request, trip: Trip) -> Response:
        # A middleware may also replace a request unsent, as Scrapy does for a URL's credentials.
        for _ in range(4 * MAX_REDIRECTS):
            result = await scrapy_api.through_middlewares(self._crawler, request, trip.download)
            if isinstance(result, Response):
                return result
            if trip.request is request and result.url == request.url and not trip.redirected:
                return trip.result()  # a middleware of the user's would retry it
            if trip.downloads > MAX_REDIRECTS:
                break
            request = result
        raise TooManyRedirects


class TooManyRedirects(Exception):
    pass


class Trip:
    """A probe's downloads, which share its proxy and its timeout."""

    def __init__(self, core: Core, sender: Sender, proxy: Proxy | None, timeout: float) -> None:
        self._core, self._sender, self._proxy, self._timeout = core, sender, proxy, timeout
        self.request: Request | None = None
        self.spent = 0.0
        self.downloads = 0
        self._result: Response | Exception = TooManyRedirects()

    @property
    def redirected(self) -> bool:
        return isinstance(self._result, Response) and 300 <= self._result.status < 400

    def result(self) -> Response:
        if isinstance(self._result, Exception):
            raise self._result
        return scrapy_api.decompressed(self._result, MAX_PAGE_SIZE)

    def failed_with(self, error: Exception) -> bool:
        return error is self._result

    def finding(self) -> Finding | None:
        """What the last download says of the proxy. A middleware's own error says nothing."""
        if self._proxy is None or not self.downloads:
            return None
        if isinstance(self._result, Exception):
            return judge_error(self._result, self._proxy)
        response = self.result()
        return judge_response(response, diagnose(response), has_worked=False)

    async def download(self, request: Request) -> Response:
        self.request, began = request, clock.now()
        self.downloads += 1
        request.meta["download_timeout"] = max(self._timeout - self.spent, 0.001)
        try:
            response = self._result = await send_through(
                self._proxy, self._sender, request, self._core.key_for(request)
            )
        except Exception as error:
            self._result = error
            raise
        finally:
            self.spent += clock.now() - began
        if self.redirected and diagnose(response).kind is Kind.BLOCKED:
            request.meta["dont_redirect"] = True
        return response
