"""The owner of a crawl's scopes and attempts. Nothing else tells the policy what has happened.

An attempt is ``reserve``d by the queue, ``admit``ted by the gate, ``land``ed by its download,
``record``ed once its answer can be read, and ``finish``ed as it leaves the downloader.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from scrapy import Request, signals
from scrapy.http import Response

from scrapy_resilience import settings
from scrapy_resilience.crawl import clock, jobdir, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.canary import Canaries
from scrapy_resilience.crawl.denials import Denials
from scrapy_resilience.crawl.directory import Directory
from scrapy_resilience.crawl.examiner import Examiner
from scrapy_resilience.crawl.excuses import Excuses
from scrapy_resilience.crawl.grouping import Grouping
from scrapy_resilience.crawl.heirs import Heirs
from scrapy_resilience.crawl.key import Key
from scrapy_resilience.crawl.keys import KeyPool
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.memory import Memory
from scrapy_resilience.crawl.peers import News, Peers
from scrapy_resilience.crawl.places import Place, place_of
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.crawl.slots import Slots
from scrapy_resilience.crawl.visitor import Visitor
from scrapy_resilience.crawl.vitals import Vitals
from scrapy_resilience.crawl.wording import describe, name_of
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.decisions import Decision, Effect, OwnAnswer, SendCanary, Spread
from scrapy_resilience.policy.exchange import Answer, Fault, Permit, Purpose
from scrapy_resilience.policy.limits import BRIEF
from scrapy_resilience.policy.retry import LAST_RETRY
from scrapy_resilience.policy.routes import ROBOTS_TXT
from scrapy_resilience.policy.rules import GivenUp
from scrapy_resilience.policy.stated.members import proxy_in

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: The share of the wait that a page asks for, below which it is not waited at all.
WORTHWHILE = 0.25


@dataclass(frozen=True, slots=True, kw_only=True)
class Caution:
    """Stricter values than the settings, for as long as a crawl is in doubt."""

    concurrency: int | None = None
    backoff: Backoff | None = None
    retries: int | None = None


class Controller:
    """One for each crawler, made by whichever component is built first."""

    @classmethod
    def of(cls, crawler: Crawler) -> Controller:
        return scrapy_api.shared(crawler, cls)

    def __init__(self, crawler: Crawler) -> None:
        self.crawler, values = crawler, crawler.settings
        #: In ``scrapy shell`` and its kin nothing is held back.
        self.interactive = scrapy_api.is_interactive(crawler)
        #: False without the rate-limit middleware. Then no request has a scope.
        self.gated = False
        #: A request that goes back to the scheduler will be there for the next run.
        self.scheduler_persists = bool(jobdir.lasting(crawler)) or values.getbool(
            "SCHEDULER_PERSIST"
        )
        #: Whatever is queued at the end is recorded, however long that takes.
        self.records_all = False
        self.reporter = Reporter(crawler)
        self.examiner = Examiner(crawler)
        self.scopes = Directory(settings.scope_rules(values), settings.LIMITS.read(values))
        self.scopes.on_new = self._introduce
        self.keys = KeyPool(settings.KEYS.read(values), self.reporter)
        self._excuses = Excuses(
            self.examiner, self.keys, Denials(crawler, self.reporter, self._renewed), self.reporter
        )
        #: False without the spider middleware. Then no page counts as barren.
        self.sees_yields = False
        self.heirs = Heirs()
        self.attempts: dict[Request, Attempt] = {}
        self.shutdown = clock.Shutdown(partial(scrapy_api.is_closing, crawler))
        self.caution = Caution()
        self.peers: Peers | None = None
        self.slots = Slots(self._reservation_lapsed)
        self.vitals = Vitals(self.scopes.rules, self.reporter, self.all_changed)
        self.grouping = Grouping(self.scopes, self.changed)
        self._canaries = Canaries(crawler, self.slots, self.reporter)
        #: The latest attempt that got a page.
        self.latest: Attempt | None = None
        remembers = settings.MEMORY.read(values) and not self.interactive
        self._memory = Memory(settings.journal_folder(values) if remembers else None, self.reporter)
        self._waits = jobdir.load_waits(crawler)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    async def _opened(self) -> None:
        await self._memory.load()
        for scope in self.scopes:
            self._recall(scope)

    async def _closed(self) -> None:
        self.slots.close()
        self._canaries.close()
        for scope in self.scopes:
            if scope.alarm:
                scope.alarm.cancel()
        jobdir.save_waits(self.crawler, self._pending_waits)
        await self._memory.close()

    def _pending_waits(self) -> dict[str, float]:
        now, longest = clock.now(), self.scopes.rules.max_wait
        waits = self._waits | {scope.name: scope.policy.open_at(now) for scope in self.scopes}
        return {name: until for name, until in waits.items() if now + 1 < until <= now + longest}

    def _introduce(self, scope: LiveScope) -> None:
        if self._waits and scope.name in self._waits:
            scope.policy.wait_until(self._waits.pop(scope.name))
        if self.peers:
            scope.policy.wait_until(self.peers.wait_of(scope.name))
        if scope.name in self.vitals.health.worked:
            scope.policy.recall_success()
        self._recall(scope)

    def _recall(self, scope: LiveScope) -> None:
        policy, memory = scope.policy, self._memory
        if memory.is_empty:
            return
        lessons = memory.lessons(scope.name)
        for name in policy.shared_names:
            if lesson := memory.lessons(name).get(""):
                lessons[name] = lesson
        for name, lesson in lessons.items():
            if policy.recall(name, lesson) and lesson.confirmed:
                self.reporter.recalled(scope, name_of(scope.name, name), lesson, memory.path)
        for route, symptom in memory.own_answers(scope.name):
            policy.recall_own_answer(route, symptom)

    # Questions, which change nothing

    def has_room(self, scope: LiveScope, route: str | None, ahead: int) -> bool:
        """The quick answer for a healthy crawl. If it is no, the two below give the full one."""
        vitals = self.vitals
        if vitals.stopped or vitals.given_up or scope.choices or scope.partings:
            return False
        return scope.policy.has_room(route, ahead)

    def barred(
        self, scope: LiveScope, now: float, route: str | None, identity: str | None
    ) -> GivenUp | None:
        """Why such a request will not be sent at all, if so. None stands for any."""
        return self.vitals.given_up or scope.policy.barred(now, route, identity)

    def ready_at(
        self,
        scope: LiveScope,
        now: float,
        route: str | None,
        identity: str | None,
        ahead: Sequence[str] = (),
        *,
        recalled: bool = False,
    ) -> float:
        """When such a page may leave, behind those on the routes ``ahead`` that are about to."""
        return (
            math.inf
            if self.vitals.stopped
            else scope.policy.ready_at(now, route, identity, ahead, recalled=recalled)
        )

    def outlook(self, place: Place, now: float) -> tuple[bool, float]:
        """Whether a page for this place is barred, and when it may leave. Lower is better."""
        scope = self.scopes.resolve(place)
        wanted = scope, now, place.route, place.identity
        return self.barred(*wanted) is not None, max(now, self.ready_at(*wanted))

    def tells_apart(self, place: Place, now: float) -> bool:
        """Whether a page for this home may fare differently by its key or proxy."""
        home = self.scopes.find(place.home)
        sorts = home is not None and (home.partings > 0 or home.policy.sorts_identities(now))
        return self.scopes.per_address or sorts

    def rest_of(self, key: Key, now: float) -> float:
        """For how long a pool's key is spent."""
        opens = self.scopes.resolve(key.place).policy.open_at(now) if key.place else now
        return max(now, opens, key.rests_until) - now

    def outlook_with(self, key: Key, carried: Place, now: float) -> tuple[bool, float]:
        barred, ready = self.outlook(key.on(carried), now)
        return barred, max(ready, key.rests_until)

    def visitor_of(self, attempt: Attempt) -> Visitor | None:
        """None where a request of ours would be billed, or would go around a browser."""
        if not self.examiner.is_free(attempt.request):
            return None
        return attempt.visitor or Visitor.of(attempt.request)

    def shortened_wait(self, request: Request, until: float, deadline: float) -> float:
        """When a page's own wait ends, if nothing else is waited for after ``deadline``. 0: now."""
        noted, place = state.of(request), self.place_of(request)
        failed_at = noted["failed_at"]
        passed_at = self.vitals.pages_passed and self.vitals.passed_at
        scope = place and self.scopes.find(place.home)  # one that is forgotten knows nothing
        own = place and scope and scope.policy.is_own_answer(place.route, noted["symptom"])
        if own and passed_at:
            return 0.0
        if until <= max(deadline, passed_at + LAST_RETRY + BRIEF / 2) or not passed_at:
            return until
        if until > failed_at + LAST_RETRY + BRIEF and failed_at > passed_at + BRIEF:
            return until  # nothing shows that the wait is for this page alone
        # Waiting as long as we can is of use only if that is a good part of the wait.
        return deadline if deadline - failed_at >= WORTHWHILE * (until - failed_at) else 0.0

    def is_shared(self, scope: LiveScope) -> bool:
        """Its permits have to be claimed from the fleet first."""
        peers = self.peers
        return bool(peers and peers.is_up and (scope.policy.knows_limit or scope.policy.is_shut))

    def place_of(self, request: Request) -> Place | None:
        return place_of(request) if self.gated else None

    # The life of an attempt

    def reserve(self, request: Request, place: Place, scope: LiveScope, slot: str) -> Attempt:
        attempt = self.attempts[request] = Attempt(request, place, scope, slot, scope, place)
        self.slots.reserve(attempt, scope, place.route)
        return attempt

    def _reservation_lapsed(self, attempt: Attempt) -> None:
        if attempt.queued_in:
            self.changed(attempt.queued_in)
        if not attempt.begun and attempt.request not in self.slots.downloader.active:
            self.finish(attempt)  # another scheduler has taken it from our queue and kept it

    def begin(self, request: Request) -> Attempt:
        attempt = self.attempts.get(request)
        if attempt is None or attempt.begun:
            # Attempts are known by their request, so one that is in flight already is copied.
            attempt = self._unqueued(request.copy() if attempt else request)
        attempt.begun, attempt.recalled = True, "recalled" in state.of(attempt.request)
        return attempt

    def _unqueued(self, request: Request) -> Attempt:
        state.drop_inherited(request)
        attempt = self.attempts[request] = Attempt(request, self.place_of(request))
        attempt.direct = not state.take(request, "scheduled") and attempt.place is not None
        # Its host's pages, and a canary, wait for robots.txt wherever that redirects to.
        if attempt.direct and urlsplit(state.first_url(request)).path == ROBOTS_TXT:
            attempt.purpose = Purpose.ASIDE
        attempt.scope = attempt.place and self.scopes.resolve(attempt.place)
        return attempt

    def admit(self, attempt: Attempt, scope: LiveScope, place: Place, now: float) -> Permit:
        queued_in = attempt.queued_in or scope
        self.slots.send(attempt)
        scope.busy, scope.sent_since_wait = scope.busy + 1, scope.sent_since_wait + 1
        identity, backlog = place.identity, queued_in.backlog
        permit = attempt.permit = scope.policy.admit(
            now, place.route, identity, attempt.purpose, random.random(), backlog
        )
        if attempt.key:
            self.keys.sent(attempt.key, place)
        if scope.condition is not State.CLOSED:
            self.vitals.review(scope)
        if queued_in.awaits_gate:
            queued_in.awaits_gate = False
            self.changed(queued_in)
        return permit

    def broken_off(self, attempt: Attempt) -> None:
        if attempt.scope and attempt.permit:
            attempt.stalled = True
            state.note(attempt.request, stalls=state.of(attempt.request).get("stalls", 0) + 1)
            self.reporter.count("stalls/broken_off")
            attempt.scope.policy.broken_off(attempt.permit, clock.now())

    def land(self, attempt: Attempt, result: Response | Exception) -> None:
        """Its place is free at once: a middleware may download a login before passing it on."""
        attempt.result = result
        if attempt.permit and attempt.scope:
            attempt.scope.policy.landed(attempt.permit, clock.now())
            self.slots.free(attempt.slot)

    def examine(self, attempt: Attempt, result: Response | Exception) -> Diagnosis:
        """Diagnose what the middlewares have made of the answer, and learn from it, once each."""
        unread = attempt.permit and not attempt.answer
        if unread and result is not attempt.result and _is_stand_in(result, attempt.result):
            self.record_unread(attempt)
        diagnosis = attempt.diagnosis
        if diagnosis is None or attempt.diagnosed is not result:
            diagnosis = self.examiner.diagnose(attempt, result, hook=True)
        attempt.request.meta[state.DIAGNOSIS] = diagnosis
        if attempt.permit and not attempt.answer:
            try:
                self.record(attempt)
            except Exception as error:  # it must not cost the page
                self.reporter.fault(error)
        return diagnosis

    def record_unread(self, attempt: Attempt) -> None:
        """Learn from an answer that another middleware has dealt with before ours saw it."""
        if attempt.permit and not attempt.answer and attempt.result is not None:
            self.examiner.diagnose(attempt, attempt.result, hook=False)
            self.record(attempt, intercepted=True)

    def record(self, attempt: Attempt, *, intercepted: bool = False) -> None:
        """Learn from a diagnosed attempt."""
        scope, permit = self.grouping.settle(attempt)
        answer = attempt.answer = self.examiner.answer(attempt)
        now = permit.answered
        if answer.fault:
            answer.excused = self._excuses.excuses(attempt, scope, answer, intercepted=intercepted)
            if answer.diagnosis.status or not answer.excused:  # else its proxy may be dead
                self._note_failure(attempt, scope, describe(answer.diagnosis, attempt.request))
        elif not (attempt.aside or answer.diagnosis.cached):
            self.latest = attempt
            answer.pending = self._may_be_barren(attempt, scope, permit)
            scope.pending += answer.pending
        if attempt.key and (not answer.fault or answer.diagnosis.kind is Kind.PERMANENT):
            self.keys.passed(attempt.key, attempt.request, now)
        scope.policy.record(permit, now, answer)
        self.vitals.answered(scope, permit, answer)
        self.reporter.diagnosed(attempt, scope, permit, answer)
        if self.peers:
            policy = scope.policy
            news = News(scope.name, policy.is_shut, policy.knows_limit, policy.lesson_of(""))
            self.peers.answered(attempt, news)
        self.apply(scope)

    def _note_failure(self, attempt: Attempt, scope: LiveScope, cause: str) -> None:
        if not attempt.aside:
            proxy = proxy_in(attempt.place.identity) if attempt.place else ""
            scope.cause = f"{cause} via {proxy}" if proxy else cause
            scope.visitor = self.visitor_of(attempt)

    def _may_be_barren(self, attempt: Attempt, scope: LiveScope, permit: Permit) -> bool:
        if not self.sees_yields or attempt.direct or attempt.request.method != "GET":
            return False
        if first := attempt.first:
            return first.answer is not None and first.answer.pending
        return attempt.leads_to is not None or scope.policy.expects_yield(permit.route)

    def follow(self, attempt: Attempt) -> bool:
        """Its redirect is followed. True if that is to be a closure's next probe."""
        scope, permit, answer = attempt.scope, attempt.permit, attempt.answer
        if not (scope and permit and answer and answer.pending):
            return False
        scope.pending -= 1  # the redirect may never be sent
        attempt.is_followed = True
        return scope.policy.followed(permit)

    def _end_pending(self, attempt: Attempt) -> tuple[LiveScope, Permit, Answer] | None:
        scope, permit, answer = attempt.scope, attempt.permit, attempt.answer
        if not (scope and permit and answer and answer.pending):
            return None
        answer.pending, scope.pending = False, scope.pending - (not attempt.is_followed)
        return scope, permit, answer

    def settle_page(self, attempt: Attempt, *, fruitful: bool) -> None:
        """A page that was answered with 2xx or 3xx is not sent again."""
        if attempt.scope and attempt.permit:
            attempt.scope.policy.count_page(
                attempt.permit.route, fruitful=fruitful and not attempt.leads_to
            )
        self.settle_hop(attempt, fruitful=True)

    def settle_hop(self, attempt: Attempt, *, fruitful: bool) -> None:
        """A pending answer counts as served, or as nothing."""
        if pending := self._end_pending(attempt):
            scope, permit, answer = pending
            scope.policy.yielded(permit, answer) if fruitful else scope.policy.set_aside(permit)
            self.apply(scope)
            self.scopes.release(scope)

    def take_for_failure(self, attempt: Attempt, fault: Fault) -> None:
        """A page that was answered with 2xx or 3xx has turned out to be barren, or refused."""
        self._end_pending(attempt)
        if attempt.scope and attempt.answer:
            self.examiner.add_fault(attempt, attempt.answer, fault)
            self._note_failure(attempt, attempt.scope, fault.symptom)
            self.hold_against(attempt)

    def hold_against(self, attempt: Attempt) -> None:
        """Show the policy a failure that has turned up late, or that was excused at first."""
        if attempt.scope and attempt.permit and attempt.answer:
            attempt.answer.excused = False
            attempt.scope.policy.hold_against(attempt.permit, attempt.answer, clock.now())
            self.apply(attempt.scope)

    def suspect(self, attempt: Attempt) -> None:
        """A failure is being held, and no page is about to show that its site was open."""
        if attempt.scope and attempt.permit and attempt.answer:
            attempt.scope.policy.blaming.suspect(attempt.permit, attempt.answer, clock.now())
            self.apply(attempt.scope)

    def accept(self, attempt: Attempt) -> None:
        """A failure is not sent again."""
        if attempt.scope and attempt.permit:
            attempt.scope.policy.blaming.accept(attempt.permit)

    def finish(self, attempt: Attempt) -> None:
        del self.attempts[attempt.request]
        scope, permit, queued_in = attempt.scope, attempt.permit, attempt.queued_in
        if scope and permit:
            if attempt.result is None:  # it was cancelled
                self.slots.free(attempt.slot)
            if not attempt.answer:
                self.record_unread(attempt)
                scope = attempt.scope or scope
            if not attempt.answer:
                scope.policy.withdraw(permit, clock.now(), counted=True)
                self.changed(scope)
                if self.peers:
                    self.peers.withdrawn(attempt)
            elif attempt.answer.pending and not attempt.handed_on:
                self.settle_hop(attempt, fruitful=True)  # a middleware has taken it away
            scope.busy -= 1
        elif attempt.reserved and queued_in:
            self.slots.unreserve(attempt)
            self.changed(queued_in)
        if isinstance(attempt.result, Exception):
            # Its traceback keeps the attempt until the collector has run, but needn't keep a scope.
            attempt.scope = attempt.queued_in = None
        # Exceptions keep their frames alive, and a live response counts toward Scrapy's limit.
        attempt.result = attempt.diagnosed = None
        if scope and not scope.watchers:
            self.scopes.release(scope)
        if queued_in and queued_in is not scope:
            self.scopes.release(queued_in)
        if not self.attempts:
            self.vitals.on_quiet()

    # Effects

    def apply(self, scope: LiveScope) -> None:
        """Carry out what the scope has decided."""
        policy = scope.policy
        shut = policy.is_shut
        if shut and not scope.is_idle:
            scope.alarm = scope.alarm or clock.Alarm(partial(self.apply, scope))
            at_stake = scope.queued()
            at_stake[None] += scope.pending  # their callbacks may yet show them barren
            scope.alarm.set(policy.review(clock.now(), at_stake))
        if shut or policy.effects or scope in self.vitals.troubled:
            while policy.effects:
                self._carry_out(scope, policy.effects.pop(0))
            self.vitals.review(scope)
        self.changed(scope)

    def _carry_out(self, scope: LiveScope, effect: Effect) -> None:
        if isinstance(effect, Decision):
            self.reporter.decided(scope, effect)
            self._keep_lesson(scope, effect)
        elif isinstance(effect, SendCanary):
            latest = self.visitor_of(self.latest) if self.latest else None
            answered = partial(self._canary_answered, scope, effect.anywhere)
            self._canaries.send(scope, latest if effect.anywhere else scope.visitor, answered)
        elif isinstance(effect, OwnAnswer):
            self._memory.note_own_answer(scope.name, effect.route, effect.symptom)
        elif isinstance(effect, Spread):
            for other in self.scopes.sharing_circuit(effect.circuit):
                other.policy.advance(clock.now())
                other.cause = other.cause or scope.cause
                self.vitals.review(other)
                self.changed(other)
        else:
            self.grouping.rejoin(scope)

    def _keep_lesson(self, scope: LiveScope, decision: Decision) -> None:
        circuit = decision.circuit
        if decision.action == "limit" and not (scope.whole or "|" in circuit):
            name, route = (
                (circuit, "") if circuit in scope.policy.shared_names else (scope.name, circuit)
            )
            self._memory.note(name, route, scope.policy.lesson_of(circuit))

    def _canary_answered(
        self, scope: LiveScope, anywhere: bool, fault: Fault | None, conclusive: bool
    ) -> None:
        scope.policy.canary_answered(clock.now(), fault, conclusive=conclusive, anywhere=anywhere)
        self.apply(scope)

    def changed(self, scope: LiveScope) -> None:
        """Let whatever holds the scope's requests look again."""
        for watcher in scope.watchers:
            watcher.scope_changed()
        for feeder in filter(None, map(self.scopes.find, scope.feeders)) if scope.feeders else ():
            for watcher in feeder.watchers:
                watcher.scope_changed()

    def all_changed(self) -> None:
        for scope in self.scopes:
            self.changed(scope)

    # What comes from outside

    def turned_away(self, scope: LiveScope, given_up: GivenUp, route: str | None) -> None:
        """A request is not sent, nor could it be with another key or proxy that is given up."""
        home, now = self.scopes.find(scope.whole or scope.name), clock.now()
        if home and home.choices and given_up.part not in (scope.reported or ()):
            for name, identity in home.choices.seen:
                other = self.scopes.resolve(Place(name, home.choices.origin, identity, route or ""))
                if why := other.policy.barred(now, route, identity):
                    self.vitals.health.update(other.name, failing=True, given_up=why)
        self.vitals.turned_away(scope, given_up)

    def scheduled_again(self, request: Request) -> None:
        """The spider may be retrying by itself, from an errback."""
        self.heirs.scheduled(request)

    def asked(self, request: Request, scope: LiveScope, place: Place) -> None:
        """The spider has made a new request."""
        scope.policy.asked(place.route, hash(request.url) if request.method == "GET" else None)
        if scope.reported:
            self.asked_again(scope)

    def asked_again(self, scope: LiveScope) -> None:
        """A new request has come for a scope that was given up."""
        scope.policy.asked_again(clock.now())
        if not scope.policy.given_up:
            self.apply(scope)

    def _renewed(self, scope: LiveScope) -> None:
        scope.policy.explain_closures(clock.now())
        self.apply(scope)

    def hurry(self, scope: LiveScope, deadline: float) -> None:
        if scope.policy.hurry(deadline):
            self.apply(scope)

    def count_probe(
        self, request: Request, diagnosis: Diagnosis, latency: float, proxy: str = ""
    ) -> None:
        """The host has just answered a request that went around the gate."""
        if place := self.place_of(request):
            place = place.via(proxy) if proxy else place
            scope, now = self.scopes.resolve(place), clock.now()
            identity = place.identity
            permit = scope.policy.admit(now - latency, place.route, identity, Purpose.ASIDE, 0.5, 0)
            scope.policy.record(permit, now, Answer(diagnosis, latency))
            self.apply(scope)
            self.scopes.release(scope)

    def be_cautious(self, caution: Caution) -> None:
        self.caution, self.slots.caution = caution, caution.concurrency
        self.slots.wake_all()


def _is_stand_in(result: Response | Exception, downloaded: Response | Exception | None) -> bool:
    """The cache has stepped in after a 304 or a failure, or a middleware has raised."""
    if isinstance(result, Response) and isinstance(downloaded, Response):
        return "cached" in result.flags
    return True
