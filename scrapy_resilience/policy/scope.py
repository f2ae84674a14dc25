"""The only way into the policy: one budget's, and one breaker's, worth of requests.

``ready_at`` says when a request may leave, ``admit`` lets it, and ``record`` learns from its answer
and returns what the crawl should do about that. Queries change nothing. Time and chance are
arguments.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis
from scrapy_resilience.policy import inquiries, readiness, recording, standings, weighing
from scrapy_resilience.policy.bracket import Lesson
from scrapy_resilience.policy.breaker import State, Trigger
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.concurrency import Concurrency
from scrapy_resilience.policy.effects import Effect
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.guard import Guard
from scrapy_resilience.policy.inferred import Inferred
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, Ration
from scrapy_resilience.policy.looks import Looks, is_soft
from scrapy_resilience.policy.members import Members
from scrapy_resilience.policy.retry import Standing
from scrapy_resilience.policy.rules import GivenUp, ScopeRules
from scrapy_resilience.policy.snapshot import ClosureSnapshot, Snapshot, demands
from scrapy_resilience.policy.stalls import Stalls
from scrapy_resilience.policy.stated import Stated

#: How long a control request may wait for a learnt limit, if no page is waiting too.
CONTROL_WAIT = 20.0
#: Late requests that call for a control request: if they fill our own limit, and in any case.
FEW_LATE, MANY_LATE = 3, 8
_SHARED_OF_CLOSURE = [f.name for f in fields(ClosureSnapshot) if f.name not in ("until", "worked")]
NO_EFFECTS: Sequence[Effect] = ()


class Scope:
    __slots__ = (
        "cause",
        "concurrency",
        "effects",
        "first",
        "flying",
        "guard",
        "inferred",
        "looks",
        "members",
        "rules",
        "served_at",
        "stalls",
        "stated",
    )

    def __init__(self, rules: ScopeRules, given: tuple[Ration, ...] = ()) -> None:
        self.rules = rules
        self.effects: list[Effect] = []
        self.stated = Stated(rules.max_wait, rules.reserve, rules.even, given)
        self.inferred = Inferred()
        self.concurrency = Concurrency(self.stated.flying)
        self.guard = Guard(rules, self.inferred, self.concurrency, self.effects)
        self.members = Members()
        self.looks = Looks()
        self.stalls = Stalls()
        #: This worker's requests in flight.
        self.flying = 0
        self.first: Permit | None = None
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
        limits = readiness.limits_ready_at(self, now, route, ahead)
        shut = guard.breaker.ready_at(waiting)
        if max(limits, shut) > now + CHEAP_WAIT and readiness.may_scout(
            self, now, route, identity, waiting
        ):
            return max(ready, stated.own_ready_at(now, waiting))
        return max(ready, shut, readiness.or_write_off(self, limits))

    def sorts_requests(self, now: float) -> bool:
        """Whether one of its requests might leave, or be spared, while another is not."""
        return self.stated.budgets.may_differ or self.sorts_identities(now)

    def sorts_identities(self, now: float) -> bool:
        troubled = self.guard.closure or not self.stated.headroom
        return bool(troubled) and readiness.has_scouts(self, now, None, None)

    def side_ready_at(self, now: float, route: str, purpose: Purpose) -> float:
        """When a control request may leave, or robots.txt, which pages may be waiting for."""
        ready, inquiry = readiness.limits_ready_at(self, now, route, ()), self.guard.inquiry
        if purpose is Purpose.CONTROL and inquiry:
            ready = math.inf if inquiry.alone and self.stated.flying else ready
            ready = max(ready, inquiry.not_before)
        elif self.guard.closure and self.guard.closure.told:
            ready = max(ready, self.guard.breaker.until)
        return readiness.or_write_off(self, ready)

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
        ready = readiness.limits_ready_at(
            self, now, None if budgets.split else budgets.routes.any_name(), ()
        )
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
        return self.looks.of_page(route, size, digest, overtaking=self.is_overtaking)

    @property
    def is_overtaking(self) -> bool:
        """The first page is still out. Notices come at once, so what overtakes it may be one."""
        return self.first is not None and not self.first.answered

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
    def shut_since(self) -> float:
        """Infinity while it is open."""
        return self.guard.closure.since if self.guard.closure else math.inf

    @property
    def has_worked(self) -> bool:
        return self.guard.worked

    def has_served(self, identity: str) -> bool:
        return identity in self.members.identities

    def is_shared(self, digest: int) -> bool:
        """Different URLs have had this body."""
        return digest in self.looks.shared

    @property
    def hangs(self) -> bool:
        """It is shut by leaving requests unanswered."""
        return self.guard.closure is not None and self.guard.closure.cause.timed_out

    @property
    def shuts_out_old_failures(self) -> bool:
        """Its closure has met only pages that had failed before, and not as the whole site does."""
        closure = self.guard.closure
        if closure is None or closure.pages or closure.probes < 2:
            return False
        symptom = self.guard.blame.symptoms.get(closure.symptom)
        if symptom is None or symptom.own or not self.inferred.knows_limit:
            return True
        return not (symptom.closes or (symptom.refusal and self.inferred.lesson))

    def is_detour(self, answer: Answer) -> bool:
        """A spider that starts at a page which redirects to a login form may mean to log in."""
        return answer.leads_to != "login" or self.guard.worked or answer.digest in self.looks.shared

    @property
    def knows_limit(self) -> bool:
        return self.stated.knows_limit or self.inferred.knows_limit

    @property
    def keeps_count(self) -> bool:
        return bool(self.stated.budgets.counters)

    @property
    def has_stated_limit(self) -> bool:
        return self.stated.knows_limit

    @property
    def is_capped(self) -> bool:
        return self.concurrency.limit < math.inf

    def may_have_stopped(self, late: int, since: float) -> bool:
        """So many requests are ``late``, with no page ``since``, that the whole site may hang."""
        many = max(FEW_LATE, min(MANY_LATE, self.concurrency.limit))
        return late >= many and not self.has_passed_since(since)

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
        given_up = given_up or readiness.spent(self, now, route)
        return None if given_up and readiness.has_scouts(self, now, route, identity) else given_up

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
            permit.scout = readiness.is_scout(self, now, permit)
        if guard.closure and purpose in (Purpose.PAGE, Purpose.PEER):
            guard.closure.scouted |= permit.scout
            # A peer's clock may be ahead, and news of a request from before the closure late.
            due = guard.breaker.until - BRIEF * (purpose is Purpose.PEER)
            if not permit.scout and now >= max(due, guard.closure.step_at):
                guard.breaker.fire(Trigger.PROBED, now)
        self.flying += purpose is not Purpose.PEER
        self.inferred.take(permit, len(stated.flying), backlog)
        if purpose is Purpose.PAGE:
            self.first = self.first or permit
            self.concurrency.take(permit)
        stated.take(permit, chance)
        return permit

    def departed(self, permit: Permit, now: float) -> None:
        """It may have sat out DOWNLOAD_DELAY since it was admitted."""
        self.concurrency.left(permit, now)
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
            recording.failed(self, permit, answer, chance)
        else:
            recording.passed(self, permit, answer)
        return self._take_effects() if self.effects else NO_EFFECTS

    def _take_effects(self) -> Sequence[Effect]:
        effects = self.effects[:]
        self.effects.clear()
        return effects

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

    def hold_against(self, permit: Permit, answer: Answer, chance: float) -> Sequence[Effect]:
        """A failure that was excused has turned out to be nobody else's to mend."""
        answer.excused = False
        recording.suspect(self, permit, answer, chance)
        return self._take_effects()

    def standing(
        self, permit: Permit, answer: Answer, now: float, *, capped: bool = False
    ) -> Standing:
        return standings.standing(self, permit, answer, now, capped=capped)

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
        weighing.wonder(self.guard, permit, answer, now)
        return self._take_effects()

    def without_control(self, now: float, chance: float) -> Sequence[Effect]:
        inquiries.without_control(self.guard, now, chance)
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
        """Its closure has ended without a probe: for another worker, or with a new credential."""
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
        """End the slow start, for a scope whose answers are not seen."""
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
