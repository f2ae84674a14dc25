"""The only way into the policy: one budget's, and one breaker's, worth of requests.

``ready_at`` says when a request may leave, ``admit`` lets it, and ``record`` learns from its answer
and returns what the crawl should do about that. Queries change nothing. Time and chance are
arguments.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.blame import is_plain
from scrapy_resilience.policy.bracket import Lesson
from scrapy_resilience.policy.breaker import State, Trigger
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.concurrency import RAMP_TO, Concurrency
from scrapy_resilience.policy.effects import Concluded, Effect, Insight, Parted, Rejoined
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.guard import Guard
from scrapy_resilience.policy.inferred import Inferred
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, Ration
from scrapy_resilience.policy.looks import REDIRECT, Looks, is_soft
from scrapy_resilience.policy.members import Members, credential_in
from scrapy_resilience.policy.retry import Standing
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp, ScopeRules
from scrapy_resilience.policy.snapshot import ClosureSnapshot, Snapshot, demands
from scrapy_resilience.policy.stalls import Stalls
from scrapy_resilience.policy.stated import Stated

#: Bursts of refusals by a spent count that giving up takes, besides the time.
FEW_REFUSALS = 4
#: Refusals against its own count, after which a part is taken to share the whole's budget.
SURPRISES = 2
#: How long a control request may wait for a learnt limit, if no page is waiting too.
CONTROL_WAIT = 20.0
_SHARED_OF_CLOSURE = [f.name for f in fields(ClosureSnapshot) if f.name not in ("until", "worked")]
NO_EFFECTS: Sequence[Effect] = ()


class Scope:
    __slots__ = (
        "_effects", "cause", "concurrency", "flying", "guard", "inferred", "looks", "members",
        "rules", "served_at", "stalls", "stated",
    )  # fmt: skip

    def __init__(self, rules: ScopeRules, given: tuple[Ration, ...] = ()) -> None:
        self.rules = rules
        self._effects: list[Effect] = []
        self.stated = Stated(rules.max_wait, rules.reserve, rules.even, given)
        self.inferred = Inferred()
        self.concurrency = Concurrency()
        self.guard = Guard(rules, self.inferred, self.concurrency, self._effects)
        self.members = Members()
        self.looks = Looks()
        self.stalls = Stalls()
        #: This worker's requests in flight.
        self.flying = 0
        #: When the latest request left that got a page.
        self.served_at = 0.0
        #: The latest refusal that a count explained.
        self.cause: Diagnosis | None = None

    # Sending

    def has_room(self, route: str | None, ahead: int) -> bool:
        """The quick answer for a healthy crawl: nothing is amiss, and no limit is near."""
        stated, concurrency, busy = self.stated, self.concurrency, self.flying + ahead + 1
        budgets = stated.budgets
        return (
            stated.headroom > ahead
            and concurrency.width >= busy <= concurrency.limit
            and self.guard.breaker.state is State.CLOSED
            and not (self.inferred.brackets or self.inferred.rate.gap)
            and (not budgets.counters or route in budgets.routes.known or not budgets.may_differ)
        )

    def ready_at(
        self, now: float, route: str | None, identity: str | None, ahead: Sequence[str] = ()
    ) -> float:
        """When a page may leave, behind those on the routes ``ahead`` that are about to.

        None stands for whichever route or identity could leave first. Infinity means "after
        something has happened".
        """
        stated, guard, waiting = self.stated, self.guard, len(ahead)
        if self.has_room(route, waiting):
            return 0.0
        ready = self.concurrency.ready_at(now, self.flying + waiting)
        if ready == math.inf:
            return ready
        limits = self._limits_ready_at(now, route, ahead)
        shut = guard.breaker.ready_at(waiting)
        if max(limits, shut) > now + CHEAP_WAIT and self._may_scout(now, route, identity, waiting):
            return max(ready, stated.own_ready_at(now, waiting))
        return max(ready, shut, self._or_write_off(limits))

    def _limits_ready_at(self, now: float, route: str | None, ahead: Sequence[str]) -> float:
        stated, inferred = self.stated, self.inferred
        budgets = stated.budgets
        if route is not None or not budgets.may_differ:
            route = budgets.routes.any_name() if route is None else budgets.routes.name(route)
            if not inferred.brackets and stated.is_wary(now, route, ahead, inferred.backlog):
                return math.inf
        learnt = inferred.ready_at(len(stated.flying), len(ahead))
        return max(learnt, stated.ready_at(now, route, ahead))

    def _or_write_off(self, ready: float) -> float:
        flying = self.stated.flying
        return flying[0].sent + self.stated.patience if flying and ready == math.inf else ready

    def _may_scout(self, now: float, route: str | None, identity: str | None, ahead: int) -> bool:
        if ahead or self.stated.flying:
            return False
        return self._has_scouts(now, route, identity)

    def _has_scouts(self, now: float, route: str | None, identity: str | None) -> bool:
        """Whether a wait is yet to be shown to hold for this route and identity."""
        stated, guard = self.stated, self.guard
        name = None if route is None else stated.budgets.routes.name(route)
        if guard.closure:
            waits = guard.breaker.state in (State.OPEN, State.GIVEN_UP)
            return waits and self.members.may_scout_closure(guard.closure, name, identity)
        name = stated.budgets.routes.any_name() if name is None else name
        if guard.inquiry or stated.counted_ready_at(name, ()) <= now + CHEAP_WAIT:
            return False
        return self.members.may_scout_count(stated.budgets.of(name), identity)

    def sorts_requests(self, now: float) -> bool:
        """Whether one of its requests might leave, or be spared, while another is not."""
        return self.stated.budgets.may_differ or self.sorts_identities(now)

    def sorts_identities(self, now: float) -> bool:
        troubled = self.guard.closure or not self.stated.headroom
        return bool(troubled) and self._has_scouts(now, None, None)

    def side_ready_at(self, now: float, route: str, purpose: Purpose) -> float:
        """When a control request may leave, or robots.txt, which pages may be waiting for."""
        ready, inquiry = self._limits_ready_at(now, route, ()), self.guard.inquiry
        if purpose is Purpose.CONTROL and inquiry:
            ready = math.inf if inquiry.alone and self.stated.flying else ready
            ready = max(ready, inquiry.not_before)
        elif self.guard.closure and self.guard.closure.told:
            ready = max(ready, self.guard.breaker.until)
        return self._or_write_off(ready)

    def can_ask(self, now: float, route: str, backlog: int) -> bool:
        """Whether a control request is worth the wait for it."""
        if self.guard.closure:
            return backlog > 0
        name = self.route_name(route)
        if now + BRIEF < self.stated.ready_at(now, name, ()) < math.inf:
            return False
        return backlog > 0 or not now + CONTROL_WAIT < self.inferred.ready_at(0, 0) < math.inf

    def open_at(self, now: float) -> float:
        """When its present wait ends."""
        budgets = self.stated.budgets
        ready = self._limits_ready_at(now, None if budgets.split else budgets.routes.any_name(), ())
        paused = self.guard.breaker.until if self.guard.closure else 0.0
        return max(paused, ready if ready < math.inf else now)

    def is_waiting(self, now: float) -> bool:
        return self.guard.closure is not None or self.open_at(now) > now

    def awaits_answers(self, wait: float, *, reserved: int) -> bool:
        """Answers that are due may change a wait, unless they belong to other routes."""
        if self.guard.breaker.state is State.HALF_OPEN:
            return True
        stated = self.stated
        busy = bool(stated.flying or reserved) and not self.guard.closure
        return busy and (wait <= stated.patience or not stated.budgets.split)

    def share_budget(self, route: str | None, other: str) -> bool:
        return not self.stated.budgets.split or route is None or self.route_name(route) == other

    def route_name(self, route: str) -> str:
        return self.stated.budgets.routes.name(route)

    def knows(self, identity: str) -> bool:
        """It has seen this identity, of which it remembers a bounded number."""
        closure, members = self.guard.closure, self.members
        refused = identity in members.refused_scouts or (closure and identity in closure.identities)
        return identity in members.identities or bool(refused)

    def looks_odd(self, route: str, size: int, digest: int) -> str:
        return self.looks.of_page(route, size, digest)

    def has_passed_since(self, moment: float) -> bool:
        return self.served_at > moment

    @property
    def question(self) -> object:
        """Stands for what a control request would now be answering. None if nothing."""
        return self.guard.inquiry

    @property
    def is_shut(self) -> bool:
        return self.guard.closure is not None

    @property
    def hangs(self) -> bool:
        """It is shut by leaving requests unanswered."""
        return self.guard.closure is not None and self.guard.closure.cause.timed_out

    @property
    def shuts_out_old_failures(self) -> bool:
        """Its closure has met only pages that had failed before."""
        closure = self.guard.closure
        return closure is not None and not closure.pages and closure.probes > 1

    def is_detour(self, answer: Answer) -> bool:
        """A spider that starts at a page which redirects to a login form may mean to log in."""
        return answer.leads_to != "login" or self.guard.worked or answer.digest in self.looks.shared

    @property
    def knows_limit(self) -> bool:
        return self.stated.knows_limit or self.inferred.knows_limit

    @property
    def is_capped(self) -> bool:
        return self.concurrency.limit < math.inf

    @property
    def given_up(self) -> GivenUp | None:
        return self.guard.given_up

    @property
    def lesson(self) -> Lesson | None:
        return self.inferred.lesson

    @property
    def condition(self) -> State:
        """The breaker's state as users are told it. A pause for a rate limit is no failure."""
        closure, state = self.guard.closure, self.guard.breaker.state
        if closure is None or state is State.GIVEN_UP:
            return State.CLOSED if closure is None else state
        if not (closure.revivals or (closure.checked and closure.cause.kind not in REFUSALS)):
            return State.CLOSED
        return State.HALF_OPEN if state is State.HALF_OPEN else State.OPEN

    def barred(self, now: float, route: str | None, identity: str | None) -> GivenUp | None:
        """Why such a request will not be sent at all, if so."""
        stated, given_up = self.stated, self.guard.given_up
        if not given_up and (stated.headroom or not (stated.given or stated.budgets.counters)):
            return None
        given_up = given_up or self._spent(now, route)
        return None if given_up and self._has_scouts(now, route, identity) else given_up

    def _spent(self, now: float, route: str | None) -> GivenUp | None:
        stated, rules = self.stated, self.rules
        budgets, latest = stated.budgets, now + rules.max_wait
        if latest < (until := stated.own_ready_at(now, 0)) < math.inf:
            return GivenUp(QUOTA_EXHAUSTED, None, until=until)
        if route is None and budgets.may_differ:
            return None
        name = budgets.routes.any_name() if route is None else budgets.routes.name(route)
        part = name if budgets.split else None
        if latest < (until := stated.counted_ready_at(name, ())) < math.inf:
            return GivenUp(QUOTA_EXHAUSTED, self.cause, part, until)
        for counter in budgets.of(name) if rules.guarded else ():
            # A window of unstated length may last an hour.
            patience = rules.outage_patience if counter.reading.reset_at else rules.max_wait
            lasted = counter.refused_at - counter.refused_since
            if counter.refusals >= FEW_REFUSALS and lasted >= max(patience, rules.outage_patience):
                return GivenUp(CIRCUIT_OPEN, self.cause, part)
        return None

    def advance(self, now: float) -> None:
        """Let time pass: requests that hang no longer hold up the limits."""
        for permit in self.stated.write_off(now):
            self._count_unanswered(permit)

    def _count_unanswered(self, permit: Permit) -> None:
        if not self.guard.closure_at(permit.sent):
            self.inferred.failed(permit)

    def admit(
        self, now: float, route: str, identity: str, purpose: Purpose, chance: float, backlog: int
    ) -> Permit:
        stated, guard = self.stated, self.guard
        permit = Permit(stated.budgets.routes.name(route), now, identity, purpose, self.flying + 1)
        if purpose is Purpose.PAGE and (guard.closure or not stated.headroom):
            permit.scout = self._is_scout(now, permit)
        if guard.closure and purpose in (Purpose.PAGE, Purpose.PEER):
            guard.closure.scouted |= permit.scout
            if not permit.scout and now >= guard.breaker.until - BRIEF * (purpose is Purpose.PEER):
                guard.breaker.fire(Trigger.PROBED, now)
        self.flying += purpose is not Purpose.PEER
        self.inferred.take(permit, len(stated.flying), backlog)
        if purpose is Purpose.PAGE:
            self.concurrency.take(permit)
        stated.take(permit, chance)
        return permit

    def _is_scout(self, now: float, permit: Permit) -> bool:
        guard = self.guard
        early = not guard.closure or guard.given_up is not None or now < guard.breaker.until
        return early and self._has_scouts(now, permit.route, permit.identity)

    def departed(self, permit: Permit, now: float) -> None:
        """It may have sat out DOWNLOAD_DELAY since it was admitted."""
        permit.sent = now

    def take_over(self, permit: Permit, other: Scope, identity: str) -> Permit:
        """Move here a request whose answer the ``other`` scope has not recorded."""
        other.withdraw(permit, permit.answered, counted=False)
        moved = self.admit(permit.sent, permit.route, identity, permit.purpose, 0.5, 0)
        moved.scout = False
        self.landed(moved, permit.answered)
        return moved

    # Answers

    def agrees(self, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Whether an answer from outside shows the next step of this scope's own count."""
        return self.members.continues(self.stated.budgets, permit, diagnosis)

    def disowns(self, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Weigh an answer's counts against other identities'. True if its budget is its own."""
        return self.members.is_stranger(
            self.stated.budgets, permit, diagnosis, len(self.stated.flying)
        )

    def landed(self, permit: Permit, now: float) -> None:
        """Its connection is free, though its answer may take a while to be read."""
        if not permit.answered:
            self.flying -= permit.purpose is not Purpose.PEER
            self.stated.stamp(permit, now)

    def withdraw(self, permit: Permit, now: float, *, counted: bool) -> None:
        """Nothing can be learnt from the request, though the limiter may have ``counted`` it."""
        self.landed(permit, now)
        if counted:
            self.stated.unanswered(permit, now)
            self._count_unanswered(permit)
        else:
            self.stated.cancel(permit)
        if self.guard.closure and permit.sent >= self.guard.breaker.entered:
            self.guard.breaker.fire(Trigger.INCONCLUSIVE, now)

    def record(self, permit: Permit, now: float, answer: Answer, chance: float) -> Sequence[Effect]:
        if not permit.answered:
            self.landed(permit, now)
        if not answer.symptom or (answer.size and not self.guard.closure):
            self.served_at = permit.sent
        if answer.symptom:
            self._failed(permit, answer, chance)
        else:
            self._passed(permit, answer)
        return self._take_effects() if self._effects else NO_EFFECTS

    def _take_effects(self) -> Sequence[Effect]:
        effects = self._effects[:]
        self._effects.clear()
        return effects

    def _passed(self, permit: Permit, answer: Answer) -> None:
        guard, purpose = self.guard, permit.purpose
        self.stated.passed(permit, answer.diagnosis, answer.latency)
        if self.stated.answers == 1 and self.stated.budgets.counters:
            guard.is_counted = True
            self.concurrency.widen(RAMP_TO)  # a server that counts is built for clients like us
        if closure := guard.closure:
            self._passed_closure(closure, permit)
        if purpose is Purpose.ASIDE:
            guard.robots_status = guard.robots_status or answer.diagnosis.status
            self.concurrency.answered(permit)
        else:
            guard.passed(permit, answer)
            if purpose is Purpose.CONTROL and not answer.weak:
                self.members.strikes.pop(permit.identity, None)
            if closure and not guard.closure:
                self.members.closed(closure)
        # robots.txt is often served past the limiter, and a count that is too high costs a ban.
        if purpose is not Purpose.ASIDE and not answer.weak and self.inferred.passed(permit):
            self._effects.append(self.inferred.conclusion)
            if not self.inferred.knows_limit:
                self.concurrency.reopen(1)
        if purpose is Purpose.PAGE:
            self._page_passed(permit, answer)

    def _page_passed(self, permit: Permit, answer: Answer) -> None:
        concurrency, limit = self.concurrency, self.concurrency.limit
        concurrency.passed(permit)
        self.members.passed(permit)
        self.stalls.passed(permit.answered - permit.sent)
        if answer.size:
            self.looks.passed(permit.route, answer.size, answer.digest)
        if limit != concurrency.limit < math.inf and not concurrency.before:
            self._effects.append(Concluded(Insight.CAP, concurrency.limit))
        if answer.earlier:
            self._healed(answer.earlier)

    def _healed(self, name: str) -> None:
        blame = self.guard.blame
        self.stalls.seen |= name == "timeout"
        symptom = blame.symptoms.get(name)
        capped = self.concurrency.limit < math.inf  # which may be why they heal
        if symptom and not (symptom.refusal or capped) and symptom.healed > symptom.announce_at:
            symptom.announce_at += 10
            self._effects.append(Concluded(Insight.CHANCE, blame.chance_of(symptom)))

    def _passed_closure(self, closure: Closure, permit: Permit) -> None:
        """If it passed while others were shut out, the closure is theirs alone."""
        beside = closure.since < permit.sent < closure.step_at and closure.verified
        if not permit.scout and not beside:
            return
        if permit.identity not in closure.identities:
            for identity in sorted(closure.identities):
                part = self._part(
                    closure, self.members.identities.get(identity, 0), permit.answered
                )
                self._effects.append(Parted(part, identity=identity))
        elif permit.route not in closure.routes and len(closure.routes) == 1:
            (route,) = closure.routes
            part = self._part(closure, self.members.routes.get(route, 0), permit.answered)
            self._effects.append(Parted(part, route=route))
        else:
            return
        self.guard.abandon(permit.answered)

    def _part(self, closure: Closure, passed: int, now: float) -> Scope:
        part = self.fork()
        part.inferred.inherit(self.inferred, passed)
        part.members.routes_share = True
        part.guard.adopt(copy.deepcopy(closure), self.guard.breaker.until, now)
        if self.guard.given_up:
            part.guard.given_up = self.guard.given_up
            part.guard.breaker.fire(Trigger.HOPELESS, now)
        return part

    def fork(self, *, own_limits: bool = False) -> Scope:
        """A scope for some of this one's requests, which knows the site but none of its limits.

        It draws on the user's limits together with this one, or has them as its ``own_limits``.
        """
        given = self.stated.given
        part = Scope(self.rules, tuple(Ration(r.windows) for r in given) if own_limits else given)
        part.looks, part.stalls = self.looks, self.stalls
        part.guard.worked, part.guard.pages_last = self.guard.worked, self.guard.pages_last
        part.inferred.has_account = self.inferred.has_account
        part.inferred.crawl_delay = self.inferred.crawl_delay
        return part

    def _failed(self, permit: Permit, answer: Answer, chance: float) -> None:
        stated, guard, diagnosis = self.stated, self.guard, answer.diagnosis
        if diagnosis.kind in REFUSALS:
            had_room = all(c.reading.remaining >= 2 for c in stated.budgets.of(permit.route))
            permit.limited = stated.refused(permit, diagnosis)
            self.members.surprises += permit.limited and had_room and stated.answers > 0
            if self.members.surprises >= SURPRISES:
                self.members.surprises = 0
                self._effects.append(Rejoined())
        elif diagnosis.kind in (Kind.OK, Kind.PERMANENT):
            stated.passed(permit, diagnosis, answer.latency)
        else:
            stated.failed(permit, diagnosis)
        if permit.limited:
            self._limited(permit, diagnosis)
        elif permit.purpose is Purpose.ASIDE:
            guard.robots_status = guard.robots_status or diagnosis.status
            self.concurrency.answered(permit)
        elif answer.excused or (permit.purpose is Purpose.PEER and not guard.closure):
            self.concurrency.answered(permit)
            if permit.sent >= guard.breaker.entered:
                guard.breaker.fire(Trigger.INCONCLUSIVE, permit.answered)
        else:
            self._suspect(permit, answer, chance)

    def _limited(self, permit: Permit, diagnosis: Diagnosis) -> None:
        """The count says when to go on, so the host is up and no closure is called for."""
        self.cause, guard = diagnosis, self.guard
        if permit.scout:
            self.members.refused_scouts.append(permit.identity)
        if guard.inquiry and permit.purpose is Purpose.CONTROL:
            guard.without_control(permit.answered, 0.5)
        elif guard.closure and permit.sent >= guard.closure.step_at:
            guard.abandon(permit.answered)

    def _suspect(self, permit: Permit, answer: Answer, chance: float) -> None:
        guard, page = self.guard, permit.purpose is Purpose.PAGE
        self.inferred.has_account |= bool(credential_in(permit.identity))
        if page and is_soft(answer.symptom) and not answer.earlier:
            if self._is_singular(answer) and not guard.closure:
                # A site that sends each page its own way is open.
                guard.blame.vouch("", permit.sent)
                guard.blame.released_at = permit.sent
                self.inferred.settle()
            self.looks.suspected(answer.digest)
        guard.failed(permit, answer, chance)
        if page and permit.identity and not answer.earlier and not guard.closure:
            symptom, blame = guard.blame.symptom(answer), guard.blame
            telling = not (
                symptom.plain or is_soft(answer.symptom) or blame.chance_of(symptom) > 0.1
            )
            if telling and self.members.strike(permit, blame.passed_at.get("", 0.0)):
                self._effects.append(
                    Parted(self._struck_out(permit, answer), identity=permit.identity)
                )

    def hold_against(self, permit: Permit, answer: Answer, chance: float) -> Sequence[Effect]:
        """A failure that was excused has turned out to be nobody else's to mend."""
        answer.excused = False
        self._suspect(permit, answer, chance)
        return self._take_effects()

    def _struck_out(self, permit: Permit, answer: Answer) -> Scope:
        """A scope for an identity that keeps failing while others pass, and so is shut out."""
        _, since = self.members.strikes.pop(permit.identity)
        part = self.fork()
        part.inferred.inherit(self.inferred, self.members.identities.get(permit.identity, 0))
        part.guard.shut_out(permit, answer, since)
        return part

    def _is_singular(self, answer: Answer) -> bool:
        redirect = answer.symptom.startswith(REDIRECT) and not answer.leads_to
        return redirect and not self.looks.is_repeat(answer.digest)

    def standing(self, permit: Permit, answer: Answer, now: float) -> Standing:
        guard, blame = self.guard, self.guard.blame
        if permit.limited:
            return Standing(closure=permit.answered)
        met = guard.closure_at(permit.sent) or guard.closure_at(permit.answered)
        earlier = guard.closure_at(answer.earlier_at) if answer.earlier else None
        symptom = blame.symptoms.get(answer.symptom)
        if met and is_plain(answer.diagnosis) and met.status != answer.diagnosis.status:
            return Standing()
        if met or symptom is None or answer.excused:
            return Standing(
                closure=met.since if met else None,
                outage=bool(met and met.outage),
                earlier_closure=earlier.since if earlier else None,
            )
        known = symptom.plain or symptom.own or symptom.healed or symptom.conceded
        untested = not known and blame.successes > 0 and self._is_worth_testing(permit, answer)
        checking = guard.breaker.state is State.CHECKING and not guard.closure
        # A key or proxy that has worked may have been shut out alone.
        struck = (
            permit.identity in self.members.strikes and permit.identity in self.members.identities
        )
        vouched = blame.vouches_for(permit, answer, symptom, by_others=not struck)
        if guard.closure and not vouched:  # it may have been the first to meet it
            return Standing(closure=guard.closure.since, outage=guard.closure.outage)
        return Standing(
            earlier_closure=earlier.since if earlier else None,
            in_doubt=self.rules.guarded and (checking or not vouched),
            repeated=answer.earlier == answer.symptom,
            chance=blame.chance_of(symptom) and blame.chance,
            untested=untested,
            tested_until=symptom.tested_until if now < symptom.tested_until else 0.0,
        )

    def _is_worth_testing(self, permit: Permit, answer: Answer) -> bool:
        if not is_soft(answer.symptom) or answer.leads_to or answer.digest in self.looks.shared:
            return True
        # A route's first page may be short only beside those of other routes.
        comparable = permit.route in self.looks.sizes and not answer.symptom.startswith(REDIRECT)
        return comparable and self.guard.blame.is_curious

    def accept(self, permit: Permit, answer: Answer) -> None:
        """An odd answer goes on as the page's own. If none shares it, it is a page like any."""
        symptom = self.guard.blame.symptom(answer)
        first_of_route = permit.route not in self.looks.sizes
        if (
            answer.size
            and answer.digest not in self.looks.shared
            and (symptom.own or first_of_route)
        ):
            self.looks.accepted(permit.route, answer.size)

    def testing(self, answer: Answer, until: float) -> None:
        """A retry will show by then whether such failures heal."""
        self.guard.blame.symptom(answer).tested_until = until + self.stalls.late
        self.guard.blame.spent += is_soft(answer.symptom)

    def wonder(self, permit: Permit, answer: Answer, now: float) -> Sequence[Effect]:
        """An answer is being held, and no success is about to vouch for it."""
        self.guard.wonder(permit, answer, now)
        return self._take_effects()

    def without_control(self, now: float, chance: float) -> Sequence[Effect]:
        self.guard.without_control(now, chance)
        return self._take_effects()

    # Snapshots

    def is_notable(self, now: float) -> bool:
        """Whether it is limited or failing. This is asked of every scope, so it is quick."""
        failing = self.guard.blame.recent or self.guard.closure
        return bool(failing or self.stated.pause.until > now or self.knows_limit)

    def snapshot(self, backlog: Mapping[str | None, int], now: float) -> Snapshot:
        stated, guard = self.stated, self.guard
        return Snapshot(
            condition=self.condition,
            paused_until=max(stated.pause.until, guard.breaker.until if guard.closure else 0.0),
            demands=demands(stated, self.inferred, backlog, now),
            latency=stated.usual,
            concurrency=self.concurrency.limit,
            even=stated.even,
            max_wait=stated.max_wait,
            last_sent=stated.rate.last_sent,
        )

    def closure_snapshot(self) -> ClosureSnapshot | None:
        guard = self.guard
        if guard.closure is None:
            return None
        own = {name: getattr(guard.closure, name) for name in _SHARED_OF_CLOSURE}
        return ClosureSnapshot(**own, until=guard.breaker.until, worked=guard.worked)

    # What comes from outside

    def shut_elsewhere(self, news: ClosureSnapshot, route: str, identity: str, now: float) -> None:
        """Another worker has met a closure."""
        guard = self.guard
        if guard.closure_at(news.noticed) or self.has_passed_since(news.noticed + CHEAP_WAIT):
            return
        first = Permit(
            self.route_name(route), news.since, identity, Purpose.PEER, answered=news.noticed
        )
        theirs = {name: getattr(news, name) for name in _SHARED_OF_CLOSURE}
        began = self.inferred.began(news.since)
        closure = Closure(**theirs, step_at=now, shut_until=news.since, began=began, first=first)
        closure.met(first, first=True)
        closure.checked, closure.hints = news.verified, self.inferred.hints(closure)
        guard.worked |= news.worked
        guard.adopt(closure, news.until, now)

    def open_elsewhere(self, now: float) -> None:
        """Another worker has found that its closure was none, or is over."""
        self.guard.abandon(now)

    def passed_elsewhere(self, count: int, first: float, last: float) -> None:
        self.inferred.count_in(count, first, last)

    def wait_until(self, until: float) -> None:
        self.stated.pause.extend(until)
        self.stated.headroom = 0.0

    def keep_to(self, rations: tuple[Ration, ...], crawl_delay: float) -> None:
        """Set the limits that the user gave, and the Crawl-delay that is tried after a ban."""
        self.stated.given, self.stated.headroom = rations, 0.0
        self.inferred.crawl_delay = crawl_delay

    def distrust_partings(self) -> None:
        """A part has come back."""
        self.members.loyal = True

    def assume_working(self) -> None:
        """It has worked before it was forgotten."""
        self.guard.worked = True

    def widen(self) -> None:
        self.concurrency.widen(math.inf)

    def hurry(self, deadline: float) -> bool:
        return self.guard.hurry(deadline)

    def asked_again(self, now: float) -> None:
        self.guard.asked_again(now)

    def absorb(self, other: Scope, now: float) -> None:
        """Take over what another host of the same domain has got through."""
        self.inferred.inherit(other.inferred, other.inferred.run)
        self.guard.worked |= other.guard.worked
        self.guard.blame.successes += other.guard.blame.successes
        self.concurrency.widen(math.inf)
        self.looks, self.stalls = other.looks, other.stalls
        other.guard.abandon(now)

    def recall(self, lesson: Lesson) -> None:
        self.inferred.recall(lesson)
        self.guard.worked = True
