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

from scrapy import Request, signals
from scrapy.http import Response

from scrapy_resilience import settings
from scrapy_resilience.crawl import clock, excuses, jobdir, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controls import Controls
from scrapy_resilience.crawl.denials import Denials
from scrapy_resilience.crawl.directory import Directory, identity_in
from scrapy_resilience.crawl.examiner import Examiner
from scrapy_resilience.crawl.grouping import Grouping
from scrapy_resilience.crawl.heirs import Heirs
from scrapy_resilience.crawl.keys import Key, KeyPool
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.memory import Memory
from scrapy_resilience.crawl.places import Place, place_of
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.crawl.slots import Slots
from scrapy_resilience.crawl.vitals import Vitals
from scrapy_resilience.crawl.wording import describe
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.bracket import Lesson
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.effects import AskControl, Concluded, Effect, Shut
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.routes import ROBOTS_TXT
from scrapy_resilience.policy.rules import GivenUp

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

    from scrapy_resilience.crawl.peers import Peers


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
        self.scheduler_persists = bool(values.get("JOBDIR")) or values.getbool("SCHEDULER_PERSIST")
        #: Whatever is queued at the end is recorded, however long that takes.
        self.records_all = False
        self.reporter = Reporter(crawler)
        self.examiner = Examiner(crawler)
        self.scopes = Directory(settings.scope_rules(values), settings.LIMITS.read(values))
        self.scopes.on_new = self._introduce
        self.keys = KeyPool(settings.KEYS.read(values), self.reporter)
        self.denials = Denials(crawler, self._renewed)
        self.heirs = Heirs()
        self.attempts: dict[Request, Attempt] = {}
        self.shutdown = clock.Shutdown(partial(scrapy_api.is_closing, crawler))
        self.caution = Caution()
        self.peers: Peers | None = None
        self.slots = Slots(self._reservation_lapsed)
        self.controls = Controls(
            crawler, self.reporter, self.examiner.revisits, self._without_control
        )
        self.vitals = Vitals(self.scopes.rules, self.reporter, self.controls, self.all_changed)
        self.grouping = Grouping(self.scopes, self.reporter, self.changed)
        remembers = settings.MEMORY.read(values) and not self.interactive
        self._memory = Memory(settings.journal_folder(values) if remembers else None, self.reporter)
        self._waits = jobdir.load_waits(crawler)
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    async def _opened(self) -> None:
        await self._memory.load()
        for scope in self.scopes:
            self._recall(scope)
        self.grouping.restore([*self._memory.scopes, *self._waits])

    async def _closed(self) -> None:
        self.slots.close()
        self.vitals.close()
        jobdir.save_waits(self.crawler, self._pending_waits)
        await self._memory.close()

    def _pending_waits(self) -> dict[str, float]:
        now, longest = clock.now(), self.scopes.rules.max_wait
        waits = self._waits | {scope.name: scope.policy.open_at(now) for scope in self.scopes}
        return {name: until for name, until in waits.items() if now + 1 < until <= now + longest}

    def _introduce(self, scope: LiveScope) -> None:
        if self._waits and scope.name in self._waits:
            scope.policy.wait_until(self._waits.pop(scope.name))
        if scope.name in self.vitals.health.worked:
            scope.policy.assume_working()
        self._recall(scope)

    def _recall(self, scope: LiveScope) -> None:
        if lesson := self._memory.recall(scope.name):
            scope.policy.recall(lesson)
            self.reporter.recalled(scope, lesson, self._memory.path)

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
    ) -> float:
        """When such a page may leave, behind those on the routes ``ahead`` that are about to."""
        return (
            math.inf if self.vitals.stopped else scope.policy.ready_at(now, route, identity, ahead)
        )

    def outlook(self, place: Place, now: float) -> tuple[bool, float]:
        """Whether a page for this place is barred, and when it may leave. Lower is better."""
        scope = self.scopes.resolve(place)
        wanted = scope, now, place.route, identity_in(scope, place)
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
        attempt.begun = True
        return attempt

    def _unqueued(self, request: Request) -> Attempt:
        state.drop_inherited(request)
        attempt = self.attempts[request] = Attempt(request, self.place_of(request))
        attempt.direct = not state.take(request, "scheduled") and attempt.place is not None
        if "control" in state.of(request):
            attempt.control = self.controls.find(state.of(request)["control"])
            attempt.purpose = Purpose.CONTROL if attempt.control else Purpose.ASIDE
            attempt.place = attempt.place if attempt.control else None
        elif attempt.direct and attempt.place and attempt.place.route == ROBOTS_TXT:
            attempt.purpose = Purpose.ASIDE
        attempt.scope = attempt.place and self.scopes.resolve(attempt.place)
        return attempt

    def admit(self, attempt: Attempt, scope: LiveScope, place: Place, now: float) -> Permit:
        queued_in = attempt.queued_in or scope
        self.slots.send(attempt)
        scope.busy, scope.sent_since_wait = scope.busy + 1, scope.sent_since_wait + 1
        identity, backlog = identity_in(scope, place), queued_in.backlog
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

    def admit_copy(self, attempt: Attempt, scope: LiveScope, first: Permit) -> Permit:
        """A permit for a second copy of a request that hangs."""
        self.slots.occupy(attempt.slot)
        self.slots.copies += 1
        return scope.policy.admit(clock.now(), first.route, first.identity, Purpose.ASIDE, 0.5, 0)

    def end_copy(self, attempt: Attempt, scope: LiveScope, permit: Permit, *, won: bool) -> None:
        if won and attempt.permit:
            permit.purpose = attempt.permit.purpose
            attempt.permit, permit = permit, attempt.permit
        scope.policy.withdraw(permit, clock.now(), counted=True)
        self.slots.free(attempt.slot)
        self.slots.copies -= 1
        self.changed(scope)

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
        elif not attempt.permit and attempt.scope and not diagnosis.cached:
            attempt.scope.policy.widen()  # a middleware has fetched it by itself
        return diagnosis

    def record_unread(self, attempt: Attempt) -> None:
        """Learn from an answer that another middleware has dealt with before ours saw it."""
        if attempt.permit and not attempt.answer and attempt.result is not None:
            self.examiner.diagnose(attempt, attempt.result, hook=False)
            self.record(attempt, intercepted=True)

    def record(
        self, attempt: Attempt, target: str | None = None, *, intercepted: bool = False
    ) -> None:
        """Learn from a diagnosed attempt. ``target`` is where it redirects to."""
        scope, permit = self.grouping.settle(attempt)
        answer = attempt.answer = self.examiner.answer(attempt, scope.policy, target)
        now = permit.answered
        if attempt.control:
            self.controls.answered(attempt.control, permit)
        if not answer.symptom:
            self.controls.passed(attempt, scope, answer, now)
            self.grouping.passed(scope, permit)
        else:
            excuses.excuse(self, attempt, scope, answer, intercepted=intercepted)
            scope, permit = self.grouping.failed(attempt, answer)
            self.controls.failed(attempt, scope)
        if attempt.key and (not answer.symptom or answer.diagnosis.kind is Kind.PERMANENT):
            self.keys.passed(attempt.key, attempt.request, now)
        effects = scope.policy.record(permit, now, answer, random.random())
        if answer.symptom and not attempt.aside:
            scope.cause = describe(answer, attempt.request)
        self.vitals.answered(scope, permit, answer)
        self.reporter.diagnosed(attempt, scope, permit, answer)
        if self.peers:
            self.peers.answered(attempt, scope, permit, answer)
        self.apply(scope, effects)

    def hold_against(self, attempt: Attempt) -> None:
        """New credentials were to mend this failure, and there are none."""
        scope, permit, answer = attempt.scope, attempt.permit, attempt.answer
        if scope and permit and answer and answer.excused:
            self.apply(scope, scope.policy.hold_against(permit, answer, random.random()))

    def wonder(self, scope: LiveScope, permit: Permit, answer: Answer) -> None:
        """An answer is being held, and no success is about to vouch for it."""
        self.apply(scope, scope.policy.wonder(permit, answer, clock.now()))

    def accept(self, attempt: Attempt, scope: LiveScope, permit: Permit, answer: Answer) -> None:
        """An odd answer goes on as the page's own."""
        scope.policy.accept(permit, answer)
        self.controls.let_through(attempt, answer)

    def _without_control(self, scope: LiveScope) -> None:
        self.apply(scope, scope.policy.without_control(clock.now(), random.random()))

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
            scope.busy -= 1
        elif attempt.reserved and queued_in:
            self.slots.unreserve(attempt)
            self.changed(queued_in)
        # Exceptions keep their frames alive, and a live response counts toward Scrapy's limit.
        attempt.result = attempt.diagnosed = None
        if scope and not scope.watchers:
            self.scopes.release(scope)
        if queued_in and queued_in is not scope:
            self.scopes.release(queued_in)

    # Effects

    def apply(self, scope: LiveScope, effects: Sequence[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, AskControl):
                self.controls.ask(scope, effect)
            elif isinstance(effect, Concluded):
                self.reporter.concluded(scope, effect)
                self._keep_lesson(scope, scope.policy.lesson)
            elif isinstance(effect, Shut):
                self.controls.resend(scope, effect.digest)
            else:
                for other in self.grouping.apply(scope, effect):
                    self.vitals.review(other)
        if effects or scope.policy.is_shut or scope in self.vitals.troubled:
            self.vitals.review(scope)
        self.changed(scope)

    def _keep_lesson(self, scope: LiveScope, lesson: Lesson | None) -> None:
        if not scope.whole:
            self._memory.note(scope.name, lesson)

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
        if home and home.choices and given_up.route not in (scope.reported or ()):
            for name, identity in home.choices.seen:
                other = self.scopes.resolve(Place(name, home.choices.origin, identity, route or ""))
                if why := other.policy.barred(now, route, identity):
                    self.vitals.health.update(other.name, other.hosts, failing=True, given_up=why)
        self.vitals.turned_away(scope, given_up)

    def scheduled_again(self, request: Request) -> None:
        """The spider may be retrying by itself, after a site's notice or from an errback."""
        self.controls.settle(request.url)
        self.heirs.scheduled(request)

    def asked_again(self, scope: LiveScope) -> None:
        """A new request has come for a scope that was given up."""
        scope.policy.asked_again(clock.now())
        if not scope.policy.given_up:
            self.apply(scope, ())

    def _renewed(self, place: Place) -> None:
        """The spider has a new credential, so what shut the old one out was no limit to learn."""
        scope = self.scopes.resolve(place)
        scope.policy.open_elsewhere(clock.now())
        self.apply(scope, ())

    def hurry(self, scope: LiveScope, deadline: float) -> None:
        if scope.policy.hurry(deadline):
            self.changed(scope)

    def wait_until(self, name: str, until: float) -> None:
        """Another worker is in this wait."""
        if scope := self.scopes.find(name):
            scope.policy.wait_until(until)
        else:
            self._waits[name] = until

    def count_probe(
        self, request: Request, diagnosis: Diagnosis, latency: float, proxy: str = ""
    ) -> None:
        """The host has just answered a request that went around the gate."""
        if place := self.place_of(request):
            place = place.via(proxy) if proxy else place
            scope, now = self.scopes.resolve(place), clock.now()
            identity = identity_in(scope, place)
            permit = scope.policy.admit(now - latency, place.route, identity, Purpose.ASIDE, 0.5, 0)
            self.apply(scope, scope.policy.record(permit, now, Answer(diagnosis, latency), 0.5))
            self.scopes.release(scope)

    def be_cautious(self, caution: Caution) -> None:
        self.caution, self.slots.caution = caution, caution.concurrency
        self.slots.wake_all()


def _is_stand_in(result: Response | Exception, downloaded: Response | Exception | None) -> bool:
    """The cache has stepped in after a 304 or a failure, or a middleware has raised."""
    if isinstance(result, Response) and isinstance(downloaded, Response):
        return "cached" in result.flags
    return True
