"""The pool's two downloader middlewares, one on either side of Scrapy's decompression."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import asdict

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured, NotSupported
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import BROWSER_META, HANDLER, diagnosis_of, is_billed, state
from scrapy_resilience.exceptions import NotSent
from scrapy_resilience.proxies.blame import Finding, Involvement, judge_error, judge_response
from scrapy_resilience.proxies.config import fit_handlers
from scrapy_resilience.proxies.flight import Flight
from scrapy_resilience.proxies.keeper import Keeper
from scrapy_resilience.proxies.pool import Journey, Member
from scrapy_resilience.signals import Outcome

#: Their handlers would ignore the proxy.
UNPROXIED_SCHEMES, UNPROXIED_META = ("ftp", "ftps", "sftp"), BROWSER_META | {"splash"}


class _PoolMiddleware(Component):
    def __init__(self, crawler: Crawler) -> None:
        if (keeper := Keeper.of(crawler)) is None:
            raise NotConfigured
        self._keeper, self._core, self._pool = keeper, keeper.core, keeper.pool


class ProxyMiddleware(_PoolMiddleware):
    """Puts a proxy on the request last of all, and takes it off before anything can copy it."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._handlers = fit_handlers(crawler.settings, self._keeper.config.proxies)
        # Ahead of any process_response(), whose exception would pass for the download's.
        crawler.signals.connect(self._land, signals.response_downloaded)

    def process_request(self, request: Request) -> Request | Awaitable[Request | None] | None:
        self._keeper.flights.pop(request, None)
        request.meta.pop(state.PROXY, None)
        if not self._is_ours(request):
            return None
        if not self._pool.up:
            return self._wait_for_proxy(request)
        self._assign(request)
        return None

    def _is_ours(self, request: Request) -> bool:
        scheme = urlparse_cached(request).scheme
        if scheme in ("file", "data") or scrapy_api.has_own_proxy(request):
            return False
        if scheme in UNPROXIED_SCHEMES or any(map(request.meta.get, UNPROXIED_META)):
            raise NotSupported(
                "FTP and browser requests cannot use RESILIENCE_PROXIES, and would go out directly."
                ' To send this one without the pool, give it meta={"proxy": None}.'
            )
        if is_billed(request) or "probe" in state.of(request):
            return False
        if (handler := request.meta.get(HANDLER)) and handler not in self._handlers:
            raise NotSupported(
                f"The download handler {handler!r} is not known to use RESILIENCE_PROXIES."
                " If it obeys meta['proxy'], give its class supports_proxies = True."
                ' To send this request without the pool, give it meta={"proxy": None}.'
            )
        return True

    def _assign(self, request: Request) -> None:
        keeper, attempt = self._keeper, self._core.attempt_of(request)
        tried = state.of(request).get("journey", {}).get("tried", ())
        member = keeper.pool.choose(tried, self._with_room(request))
        assert member is not None
        flight = keeper.flights[request] = Flight(request, member, keeper.proxies[member.name])
        if attempt:
            attempt.carrier = flight

    def _with_room(self, request: Request) -> list[Member]:
        """The proxies whose budgets have room soonest. Empty if they share one."""
        up = self._pool.up
        outlooks = self._core.outlooks(request, iter(up), clock.now())
        best = min(outlooks.values(), default=None)
        return [up[name] for name, outlook in outlooks.items() if outlook == best]

    async def _wait_for_proxy(self, request: Request) -> Request | None:
        """For what did not come from the queue, or left it as the last proxy failed."""
        core, keeper = self._core, self._keeper
        if core.interactive:
            raise ConnectionRefusedError("No proxy in RESILIENCE_PROXIES works")
        while not (core.given_up or scrapy_api.is_closing(core.crawler)):
            core.shutdown.call_on(keeper.news.fire)
            await keeper.news.wait()
            core.shutdown.forget(keeper.news.fire)
            if keeper.pool.up:
                self._assign(request)
                return None
        attempt, given_up = core.attempt_of(request), core.given_up
        assert attempt is not None
        if not given_up and not (attempt.direct or attempt.aside):
            return state.for_rescheduling(request)
        if not attempt.aside:
            cause = request.meta[state.DIAGNOSIS] = diagnosis_of(given_up)
            core.reporter.lost(request, attempt.scope_name, cause, Outcome.UNSENT)
        raise NotSent("no proxy works")

    def process_response(self, request: Request, response: Response) -> Response:
        self._land(request)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if flight := self._land(request):
            flight.finding = judge_error(exception, flight.proxy)

    def _land(self, request: Request) -> Flight | None:
        flight = self._keeper.flights.get(request)
        return flight if flight and flight.land() else None


class FailoverMiddleware(_PoolMiddleware):
    """Moves a request to another proxy before its failure is laid to the host or to itself."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._may_retry = crawler.settings.getbool("RETRY_ENABLED")

    def process_response(self, request: Request, response: Response) -> Request | Response:
        flight = self._keeper.flights.pop(request, None)
        if flight is None or (flight.finding and flight.finding.blame is Involvement.UNKNOWN):
            return response
        if flight.finding:  # the download failed, and the cache has stepped in
            self._blame(request, flight, flight.finding)
            return response
        diagnosis = self._core.diagnose(request, response)
        finding = judge_response(response, diagnosis, has_worked=bool(flight.member.passed_at))
        if finding.blame is Involvement.CLEAR:
            self._passed(request, flight)
            return response
        return self._failed(request, flight, finding) or response

    def process_exception(self, request: Request, exception: Exception) -> Request | None:
        flight = self._keeper.flights.pop(request, None)
        if flight is None or flight.finding is None or flight.finding.blame is Involvement.UNKNOWN:
            return None
        return self._failed(request, flight, flight.finding)

    def _passed(self, request: Request, flight: Flight) -> None:
        self._pool.passed(flight.member, urlparse_cached(request).netloc, clock.now())
        if journey := state.take(request, "journey"):
            for member, cause in self._pool.convicted(Journey(**journey), flight.member):
                self._keeper.eject(member, cause)

    def _blame(self, request: Request, flight: Flight, finding: Finding) -> None:
        member = flight.member
        if member.ejected or flight.sent < member.back_at:
            return  # old news
        self._keeper.failed(member, finding, request)
        host = urlparse_cached(request).netloc
        if finding.blame is Involvement.DEAD or self._pool.strike(member, host, clock.now()):
            self._keeper.eject(member, finding.cause)

    def _failed(self, request: Request, flight: Flight, finding: Finding) -> Request | None:
        self._blame(request, flight, finding)
        member, host = flight.member, urlparse_cached(request).netloc
        journey = Journey.load(state.of(request).get("journey"))
        if member.name not in journey.tried:
            journey.tried.append(member.name)
        if finding.blame is Involvement.DEAD:
            goes_on = bool(self._pool.up) or not self._core.interactive
            moves = goes_on and self._pool.leaves_dead_end(journey)
        else:
            moves = self._may_repeat(request, finding) and self._pool.moves_on(
                journey, member, host, clock.now(), finding.cause, finding.is_challenge
            )
        state.note(request, journey=asdict(journey))
        return self._move(request, finding) if moves else None

    def _may_repeat(self, request: Request, finding: Finding) -> bool:
        """``dont_retry`` holds for any request that may have reached the host."""
        diagnosis = finding.diagnosis
        if finding.blame is Involvement.HINT:
            return False  # it is retried as the host's failure
        retryable = self._may_retry and not request.meta.get("dont_retry")
        if not (retryable or diagnosis.never_sent):
            return False
        return self._core.is_repeatable(request, diagnosis)

    def _move(self, request: Request, finding: Finding) -> Request:
        attempt, reporter = self._core.attempt_of(request), self._core.reporter
        assert attempt is not None
        reporter.count("proxies/moves")
        if not attempt.aside:
            state.save_attempts(request, state.attempts_of(request))
            if attempt.direct:
                state.note(request, direct=True)
            reporter.attempt_failed(request, attempt.scope_name, finding.diagnosis)
        moved = attempt.copy_for_queue()
        moved.priority += 1  # a suspect stays in use until this request has shown who is at fault
        return moved
