"""The state that the add-on's components share: each request from the queue to its answer."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import clock, internals, jobdir, lessons, meta
from scrapy_resilience.crawl.examiner import Examiner
from scrapy_resilience.crawl.exchange import Exchange, count_down
from scrapy_resilience.crawl.reporter import Reporter
from scrapy_resilience.crawl.reservations import Reservations
from scrapy_resilience.crawl.roles import Fleet, Guard, Queue
from scrapy_resilience.crawl.scopes import LiveScope, Scopes, scope_name
from scrapy_resilience.diagnosis import Diagnosis, Kind, Repeats
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.breaker import Breaker, State
from scrapy_resilience.policy.routes import route_of
from scrapy_resilience.policy.scope import Context, GivenUp
from scrapy_resilience.settings import Config
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


@dataclass(frozen=True, slots=True, kw_only=True)
class Caution:
    """Stricter values than the settings, for as long as a crawl is in doubt."""

    concurrency: int | None = None
    backoff: Backoff | None = None
    retries: int | None = None


class Traffic:
    """One for each crawler, made by whichever component is built first."""

    @classmethod
    def of(cls, crawler: Crawler) -> Traffic:
        found: Traffic | None = getattr(crawler, "_resilience_traffic", None)
        if found is None:
            found = crawler._resilience_traffic = cls(crawler)  # type: ignore[attr-defined]
        return found

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.config = Config.from_settings(crawler.settings)
        #: In ``scrapy shell`` and its kin nothing is held back.
        self.interactive = internals.is_interactive(crawler)
        self.scopes = Scopes(self.config)
        self.reporter = Reporter(crawler)
        self.examiner = Examiner(crawler, self.config.rules)
        self.exchanges: dict[Request, Exchange] = {}
        self._reservations = Reservations(self.exchanges.values(), self.changed)
        self.queues: list[Queue] = []
        self.guard: Guard | None = None
        self.fleet: Fleet | None = None
        #: The spider's breaker, which opens when no host can be reached.
        self.network = Breaker(self.config.breaker)
        self.given_up: GivenUp | None = None
        #: Other components' reasons for keeping every request back.
        self.holds: dict[str, bool] = {}
        self.caution = Caution()
        #: Requests that wait at the gate, or behind one that does, and so use no connection.
        self.parked: Callable[[], int] = lambda: 0
        #: False without the rate-limit middleware; then the queue holds back only retries.
        self.gated = False
        self.downloader: internals.DownloaderView
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)
        self.scopes.resumed_waits = jobdir.load_waits(crawler)

    def attach(self) -> None:
        """Start watching the downloader, which is built after the extensions are."""
        if not hasattr(self, "downloader"):
            self.downloader = internals.DownloaderView(self.crawler)
            self.downloader.decide_backout(self._needs_backout)

    def _opened(self) -> None:
        self.attach()
        if not self.queues:
            self.crawler.signals.connect(self._scheduled_elsewhere, signals.request_scheduled)

    def _scheduled_elsewhere(self, request: Request) -> None:
        meta.drop_inherited(request)
        meta.note(request, scheduled=True)

    def _closed(self, reason: str) -> None:
        self.sweep()
        self._reservations.close()
        for queue in self.queues:
            queue.abandon(reason)
        jobdir.save_waits(self.crawler, self.scopes)
        self.reporter.close(self.scopes, quiet=self.interactive)

    def _needs_backout(self, full: bool) -> bool:
        self.sweep()
        if full:
            parked = self.parked()
            if not parked or self.downloader.is_full_without(parked):
                return True
        # A lazy start() asks this to know when to stop yielding.
        plenty = False
        for queue in self.queues:
            if queue.has_ready():
                return False
            plenty = plenty or queue.has_plenty()
        return plenty

    @property
    def scheduler_persists(self) -> bool:
        """A request that goes back to the scheduler will be there for the next run."""
        settings = self.crawler.settings
        return bool(settings.get("JOBDIR")) or settings.getbool("SCHEDULER_PERSIST")

    @property
    def stopped(self) -> bool:
        """The whole crawl waits, so failures are no fault of a scope or a request."""
        return bool(self.holds) or self.network.is_open

    def hold(self, reason: str, *, outage: bool = True) -> None:
        """Keep all but control requests back. For an ``outage`` the spider's breaker shows open."""
        self.holds[reason] = outage
        self.all_changed()

    def release(self, reason: str) -> None:
        self.holds.pop(reason, None)
        self.all_changed()

    def give_up(self, given_up: GivenUp, why: str) -> None:
        """Send nothing more: the rest is recorded or stays in JOBDIR, and the spider closes."""
        if not self.given_up:
            self.given_up = given_up
            self.reporter.given_up(None, given_up, why)
            self.all_changed()

    def concurrency(self, slot: str) -> int:
        usual = self.downloader.concurrency(slot)
        return min(usual, self.caution.concurrency or usual)

    def scope_of(self, request: Request) -> LiveScope | None:
        name = scope_name(request) if self.gated else None
        return None if name is None else self.scopes.get(name, urlparse_cached(request).netloc)

    def refusal_of(self, scope: LiveScope, now: float, route: str | None) -> GivenUp | None:
        """Why the scope's requests on this route will not be sent at all, if so."""
        given_up = self.given_up or scope.policy.refusal_of(now, route)
        if given_up and not scope.reported and not self.given_up:
            scope.reported = True
            self.reporter.given_up(scope, given_up)
            if self.guard:
                self.guard.review(scope)
        return given_up

    def ready_at(
        self, scope: LiveScope, now: float, route: str | None, ahead: Sequence[str]
    ) -> float:
        """When a request may leave, behind those on the routes ``ahead`` that are about to."""
        if self.holds:
            return math.inf
        ready = scope.policy.ready_at(now, route, ahead)
        if self.network.state is not State.CLOSED and self.network.is_open:
            queued = ahead is scope.reserved
            reserved = queued and any(other.reserved for other in self.exchanges.values())
            ready = max(ready, self.network.ready_at(reserved))
        return ready if ready <= now else self.noting_wait(scope, route, now, ready)

    def noting_wait(self, scope: LiveScope, route: str | None, now: float, ready: float) -> float:
        scope.awaits_gate |= bool(scope.reserved)
        if now < ready < math.inf and not self.network.is_open:
            self.reporter.held(scope, route, now, ready)
        return ready

    def reserve(self, request: Request, scope: LiveScope, route: str, slot: str) -> None:
        if stale := self.exchanges.get(request):
            self._abandon(stale)
        exchange = self.exchanges[request] = Exchange(request, scope, route, slot, queued=True)
        self._reservations.make(exchange, scope)

    def exchange_of(self, request: Request) -> Exchange:
        exchange = self.exchanges.get(request)
        if exchange is None:
            meta.drop_inherited(request)
            route = route_of(urlparse_cached(request).path)
            # Probes that hang in dead proxies must not count as in flight to the host.
            scope = None if "probe" in meta.state_of(request) else self.scope_of(request)
            exchange = self.exchanges[request] = Exchange(request, scope, route)
            exchange.direct = not meta.take(request, "scheduled") and scope is not None
            exchange.control = "control" in meta.state_of(request)
            exchange.aside = exchange.control or (exchange.direct and route == "/robots.txt")
        return exchange

    def permit(self, exchange: Exchange, scope: LiveScope, now: float) -> None:
        """Let the request through the gate."""
        exchange.unreserve()
        slot, expected = self.downloader.slot_of(exchange.request), exchange.slot
        exchange.slot = slot
        scope.sending_in[slot] = scope.sending_in.get(slot, 0) + 1
        scope.sent_since_wait += 1
        policy = scope.policy
        if exchange.aside:
            exchange.permit = policy.pacer.take(now, exchange.route)
        else:
            exchange.permit = policy.take(now, exchange.route, random.random())
            if policy.breaker.state is not State.CLOSED or self.network.state is not State.CLOSED:
                self.network.sending(now)
                if self.guard:
                    self.guard.review(scope)
        if scope.awaits_gate or (exchange.queued and slot != expected):
            scope.awaits_gate = False
            self.changed(scope)

    def learn(self, request: Request, diagnosis: Diagnosis, latency: float) -> None:
        """Count a probe that the host has just answered against its budget."""
        if scope := self.scope_of(request):
            now, route = clock.now(), route_of(urlparse_cached(request).path)
            permit = scope.policy.pacer.take(now - latency, route)
            scope.policy.passed(permit, now, diagnosis, Context(aside=True), latency)
            self.changed(scope)

    def answered(self, exchange: Exchange, result: Response | Exception) -> None:
        """Note what came back. It is read once the middlewares have decoded it."""
        if exchange.permit and exchange.scope and exchange.result is None:
            # Its place is free at once: a middleware may download a login before passing it on.
            count_down(exchange.scope.sending_in, exchange.slot)
            exchange.result = result
            exchange.permit.answered = clock.now()

    def examine(self, exchange: Exchange, result: Response | Exception) -> Diagnosis:
        """Diagnose the result, unless that has been done, and let the scope learn from it."""
        diagnosis = exchange.diagnosis
        if diagnosis is None or exchange.diagnosed is not result:
            diagnosis = self.examiner.examine(exchange, result, hook=True)
        exchange.request.meta[meta.DIAGNOSIS] = diagnosis
        if exchange.permit:
            self.answered(exchange, result)
            if diagnosis.cached and isinstance(result, Response) and "cached" in result.flags:
                # The cache stepped in after the server had answered 304, or had failed.
                self._settle_intercepted(exchange)
            else:
                self._settle(exchange, diagnosis, result)
        elif exchange.scope and not exchange.sent and not diagnosis.cached:
            exchange.scope.policy.pacer.answers += 1  # a middleware fetched it, so skip the ramp
        return diagnosis

    def _settle(
        self,
        exchange: Exchange,
        diagnosis: Diagnosis,
        result: Response | Exception,
        *,
        intercepted: bool = False,
    ) -> None:
        permit, scope = exchange.permit, exchange.scope
        if permit is None or scope is None:
            return
        exchange.permit = exchange.result = None
        exchange.sent, exchange.latency = permit.sent, permit.answered - permit.sent
        if isinstance(result, Response) and diagnosis.kind in lessons.GOOD:
            lessons.learn_from_answer(exchange, scope, permit, diagnosis, result)
            if scope.wait and not exchange.aside:
                self.reporter.resumed(scope, exchange.route, permit.sent)
        elif intercepted and lessons.bans_one_proxy(exchange, scope, diagnosis):
            lessons.learn_nothing(exchange, scope, permit)
        else:
            # Another middleware deals with what it intercepts, and may know it for a proxy's fault.
            excused = intercepted and diagnosis.kind is not Kind.RATE_LIMITED
            excused |= self.stopped and diagnosis.status is None
            renewable = not intercepted and self.renews_credentials(diagnosis)
            lessons.learn_from_failure(
                exchange, scope, permit, diagnosis, excused=excused, renewable=renewable
            )
            self.refusal_of(scope, permit.answered, exchange.route)
        self.reporter.diagnosed(exchange, diagnosis)
        if self.fleet:
            self.fleet.settled(exchange, scope, permit, diagnosis)
        if self.guard:
            self.guard.settled(exchange, scope, diagnosis)
        self.changed(scope)

    def renews_credentials(self, diagnosis: Diagnosis) -> bool:
        """If so, the failure counts toward the breaker only if renewing comes to nothing."""
        if diagnosis.kind is not Kind.AUTH or (diagnosis.status == 403 and not diagnosis.explicit):
            return False
        return hasattr(self.crawler.spider, "resilience_authorize")

    def finish(self, exchange: Exchange) -> None:
        """The request has left the add-on's middlewares."""
        if self.exchanges.get(exchange.request) is exchange:
            del self.exchanges[exchange.request]
        if exchange.reserved and (scope := exchange.scope):
            exchange.unreserve()
            self.changed(scope)
        elif exchange.direct and exchange.scope:
            self.scopes.release(exchange.scope)

    def sweep(self) -> None:
        """Settle requests that another middleware answered with a request: redirects, say."""
        active = self.downloader.active
        if not self.exchanges.keys() <= active:
            for request in [request for request in self.exchanges if request not in active]:
                if exchange := self.exchanges.get(request):
                    self._abandon(exchange)

    def _abandon(self, exchange: Exchange) -> None:
        unanswered = exchange.permit and exchange.result is None and not exchange.aside
        if unanswered and internals.drops_downloads(self.crawler):
            self._record_dropped(exchange)
        self.answered(exchange, IgnoreRequest())
        self._settle_intercepted(exchange)
        self.finish(exchange)

    def _record_dropped(self, exchange: Exchange) -> None:
        request, methods = exchange.request, self.config.idempotent_methods
        safe = Repeats(methods).is_safe(request, Diagnosis(kind=Kind.TRANSIENT))
        outcome = Outcome.CANCELLED if safe else Outcome.UNKNOWN
        self.reporter.lost(request, exchange.scope_name, None, outcome)

    def _settle_intercepted(self, exchange: Exchange) -> None:
        if (result := exchange.result) is not None:
            diagnosis = self.examiner.examine(Exchange(exchange.request), result, hook=False)
            self._settle(exchange, diagnosis, result, intercepted=True)

    def all_changed(self) -> None:
        for scope in self.scopes:
            self.changed(scope)
            calm = scope.policy.breaker.state is State.CLOSED and not scope.policy.checking_refusal
            if self.guard and not calm:
                self.guard.review(scope)
        if self.guard:
            self.guard.review_spider()

    def changed(self, scope: LiveScope) -> None:
        """Let whatever holds the scope's requests look again."""
        for watcher in tuple(scope.watchers):
            watcher.scope_changed()
        self.scopes.release(scope)
