"""The pool's two downloader middlewares, one on either side of Scrapy's decompression."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import asdict
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.exceptions import NotConfigured, NotSupported
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import clock, internals, meta
from scrapy_resilience.crawl.control import BROWSER_META, HANDLER, is_billed
from scrapy_resilience.crawl.leftovers import diagnosis_of
from scrapy_resilience.diagnosis import Repeats
from scrapy_resilience.exceptions import NotSent
from scrapy_resilience.proxies.addresses import Addresses
from scrapy_resilience.proxies.blame import Blame, Finding, judge_error, judge_response
from scrapy_resilience.proxies.config import fit_handlers
from scrapy_resilience.proxies.keeper import Flight, Keeper
from scrapy_resilience.proxies.pool import Journey
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: Tells the spider which proxy carried its request.
CARRIER = "resilience_proxy"
#: Their handlers would ignore the proxy.
UNPROXIED_SCHEMES, UNPROXIED_META = ("ftp", "ftps", "sftp"), BROWSER_META | {"splash"}


def _keeper_of(crawler: Crawler) -> Keeper:
    keeper = Keeper.of(crawler)
    if keeper is None:
        raise NotConfigured
    return keeper


class ProxyMiddleware:
    """Puts a proxy on the request last of all, and takes it off before anything can copy it."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> ProxyMiddleware:
        return cls(crawler)

    def __init__(self, crawler: Crawler) -> None:
        self._keeper = _keeper_of(crawler)
        self._traffic = self._keeper.traffic
        self._handlers = fit_handlers(crawler.settings, self._keeper.config.proxies)
        # Ahead of any process_response(), whose exception would pass for the download's.
        crawler.signals.connect(self._land, signals.response_downloaded)

    def process_request(self, request: Request) -> Request | Awaitable[Request | None] | None:
        self._keeper.flights.pop(request, None)
        request.meta.pop(CARRIER, None)
        if not self._is_ours(request):
            return None
        return self._assign(request) if self._keeper.pool.up else self._wait_for_proxy(request)

    def _is_ours(self, request: Request) -> bool:
        scheme = urlparse_cached(request).scheme
        if scheme in ("file", "data") or internals.has_own_proxy(request):
            return False
        if scheme in UNPROXIED_SCHEMES or any(map(request.meta.get, UNPROXIED_META)):
            raise NotSupported(
                "FTP and browser requests cannot use RESILIENCE_PROXIES, and would go out directly."
                ' To send this one without the pool, give it meta={"proxy": None}.'
            )
        if is_billed(request) or "probe" in meta.state_of(request):
            return False
        if (handler := request.meta.get(HANDLER)) and handler not in self._handlers:
            raise NotSupported(
                f"The download handler {handler!r} is not known to use RESILIENCE_PROXIES."
                " If it obeys meta['proxy'], give its class supports_proxies = True."
                ' To send this request without the pool, give it meta={"proxy": None}.'
            )
        return True

    def _assign(self, request: Request) -> Request | None:
        keeper = self._keeper
        if keeper.config.per_address and meta.VIA in request.meta:
            member = keeper.pool.up.get(request.meta[meta.VIA])
        else:
            member = keeper.pool.choose(meta.state_of(request).get("journey", {}).get("tried", ()))
        if member is None:  # benched since, and its permit is for that address alone
            return meta.for_rescheduling(request)
        member.flying += 1
        keeper.flights[request] = Flight(member, clock.now())
        keeper.proxies[member.name].attach(request)
        request.meta[CARRIER] = member.name
        return None

    async def _wait_for_proxy(self, request: Request) -> Request | None:
        """For what no hold keeps back: robots.txt and control requests."""
        traffic = self._traffic
        if traffic.interactive:
            raise ConnectionRefusedError("No proxy in RESILIENCE_PROXIES works")
        while not (traffic.given_up or internals.is_closing(traffic.crawler)):
            await internals.sleep(0.05)
            if self._keeper.pool.up:
                return self._assign(request)
        exchange = traffic.exchange_of(request)
        if not traffic.given_up and not (exchange.direct or exchange.aside):
            return meta.for_rescheduling(request)
        if not exchange.aside:
            cause = request.meta[meta.DIAGNOSIS] = diagnosis_of(traffic.given_up)
            traffic.reporter.lost(request, exchange.scope_name, cause, Outcome.UNSENT)
        raise NotSent("no proxy works")

    def process_response(self, request: Request, response: Response) -> Response:
        self._land(request)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if flight := self._land(request):
            flight.finding = judge_error(exception, self._keeper.proxies[flight.member.name])

    def _land(self, request: Request) -> Flight | None:
        flight = self._keeper.flights.get(request)
        if flight is None or flight.landed:
            return None
        flight.landed = True
        flight.member.flying -= 1
        internals.clear_proxy(request)
        return flight


class FailoverMiddleware:
    """Moves a request to another proxy before its failure is laid to the host or to itself."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> FailoverMiddleware:
        return cls(crawler)

    def __init__(self, crawler: Crawler) -> None:
        self._keeper = keeper = _keeper_of(crawler)
        self._traffic, self._pool = keeper.traffic, keeper.pool
        self._addresses = Addresses(keeper) if keeper.config.per_address else None
        self._may_retry = crawler.settings.getbool("RETRY_ENABLED")

    def process_request(self, request: Request) -> Request | None:
        if self._addresses is None or "probe" in meta.state_of(request):
            return None
        if self._addresses.rebind(request) and (exchange := self._traffic.exchanges.get(request)):
            self._traffic.finish(exchange)
            return meta.for_rescheduling(request)
        return None

    def process_response(self, request: Request, response: Response) -> Request | Response:
        flight = self._keeper.flights.pop(request, None)
        if flight is None or (flight.finding and flight.finding.blame is Blame.UNKNOWN):
            return response
        if flight.finding:  # the download failed, and the cache has stepped in
            self._blame(request, flight, flight.finding)
            return response
        exchange = self._traffic.exchange_of(request)
        diagnosis = exchange.diagnosis
        if diagnosis is None or exchange.diagnosed is not response:
            diagnosis = self._traffic.examiner.examine(exchange, response, hook=True)
        finding = judge_response(response, diagnosis, has_worked=bool(flight.member.passed_at))
        if finding.blame is Blame.CLEAR:
            self._keeper.witness(exchange.scope)
            self._passed(request, flight)
            return response
        return self._failed(request, flight, finding) or response

    def process_exception(self, request: Request, exception: Exception) -> Request | None:
        flight = self._keeper.flights.pop(request, None)
        if flight is None or flight.finding is None or flight.finding.blame is Blame.UNKNOWN:
            return None
        return self._failed(request, flight, flight.finding)

    def _passed(self, request: Request, flight: Flight) -> None:
        self._pool.passed(flight.member, urlparse_cached(request).netloc, clock.now())
        if journey := meta.take(request, "journey"):
            for member, cause in self._pool.convicted(Journey(**journey), flight.member):
                self._keeper.bench(member, cause)

    def _blame(self, request: Request, flight: Flight, finding: Finding) -> None:
        member = flight.member
        if member.benched or flight.sent < member.back_at:
            return  # old news
        self._keeper.failed(member, finding, request)
        host = urlparse_cached(request).netloc
        if finding.blame is Blame.DEAD or self._pool.strike(member, host, clock.now()):
            self._keeper.bench(member, finding.cause)

    def _failed(self, request: Request, flight: Flight, finding: Finding) -> Request | None:
        self._blame(request, flight, finding)
        member, host = flight.member, urlparse_cached(request).netloc
        journey = Journey.load(meta.state_of(request).get("journey"))
        if member.name not in journey.tried:
            journey.tried.append(member.name)
        if finding.blame is Blame.DEAD:
            goes_on = bool(self._pool.up) or not self._traffic.interactive
            moves = goes_on and self._pool.leaves_dead_end(journey)
        else:
            moves = self._may_repeat(request, finding) and self._pool.moves_on(
                journey, member, host, clock.now(), finding.cause, finding.is_challenge
            )
        meta.note(request, journey=asdict(journey))
        return self._move(request, finding) if moves else None

    def _may_repeat(self, request: Request, finding: Finding) -> bool:
        """``dont_retry`` holds for any request that may have reached the host."""
        diagnosis, state = finding.diagnosis, meta.state_of(request)
        if finding.blame is Blame.HINT:
            return "control" in state  # any other is retried as the host's failure
        retryable = self._may_retry and not request.meta.get("dont_retry")
        if not (retryable or diagnosis.never_sent or "control" in state):
            return False
        return Repeats(self._traffic.config.idempotent_methods).is_safe(request, diagnosis)

    def _move(self, request: Request, finding: Finding) -> Request:
        exchange, reporter = self._traffic.exchange_of(request), self._traffic.reporter
        reporter.count("proxies/moves")
        if not exchange.aside:
            meta.save_attempts(request, meta.attempts_of(request))
            if exchange.direct:
                meta.note(request, direct=True)
            reporter.attempt_failed(request, exchange.scope_name, finding.diagnosis)
        moved = meta.for_rescheduling(request)
        moved.priority += 1  # a suspect stays in use until this request has shown who is at fault
        if self._addresses and (exchange.direct or exchange.aside):
            self._addresses.bind(moved)
        return moved
