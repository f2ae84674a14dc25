"""The way into the policy: one budget's worth of requests.

``ready_at`` says when a request may leave, ``admit`` lets it, and ``record`` learns from its
answer. What the crawl should do about that is collected in ``effects``. Time and
chance are arguments.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy import giving_up
from scrapy_resilience.policy.blame import Blaming
from scrapy_resilience.policy.breaker import (
    FIRST_PAUSE,
    Canary,
    Closure,
    State,
    Turn,
    Verdict,
)
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.concurrency import Concurrency
from scrapy_resilience.policy.decisions import Decision, Effect, Rejoined
from scrapy_resilience.policy.exchange import ON_ITS_WAY, Answer, Fault, Look, Permit, Purpose
from scrapy_resilience.policy.judge import Judge
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, Ration
from scrapy_resilience.policy.retry import Blame
from scrapy_resilience.policy.routes import MAX_ROUTES
from scrapy_resilience.policy.rules import GivenUp, ScopeRules
from scrapy_resilience.policy.snapshot import Snapshot, demands
from scrapy_resilience.policy.stated import Stated, spending
from scrapy_resilience.policy.stated.members import Members, credential_in
from scrapy_resilience.policy.symptoms import SAMPLES
from scrapy_resilience.policy.tree import Tree
from scrapy_resilience.policy.window import Lesson

#: Refusals against its own count, after which a part is taken to share the whole's budget.
SURPRISES = 2
GATEWAY_ERRORS = ("502", "503", "504")


class Scope:
    __slots__ = (
        *("cause", "concurrency", "effects", "flying", "judge", "left", "members", "name"),
        *("blaming", "rules", "stated", "tree"),
    )

    def __init__(
        self,
        name: str,
        rules: ScopeRules,
        shared: tuple[Circuit, ...] = (),
        given: tuple[Ration, ...] = (),
    ) -> None:
        """``shared`` are the circuits of the network and of its domain."""
        self.name, self.rules = name, rules
        self.effects: list[Effect] = []
        self.stated = Stated(rules.max_wait, rules.reserve, rules.even, given)
        self.members = Members()
        self.concurrency = Concurrency(self.stated.flying)
        self.tree = Tree(shared)
        self.judge = Judge(rules, self.tree, self.concurrency, self.effects)
        self.blaming = Blaming(self.judge, self.tree)
        #: This worker's requests in flight, and those that were queued as the latest left.
        self.flying = self.left = 0
        #: The latest refusal that a count explained.
        self.cause: Diagnosis | None = None

    # When a request may leave

    def has_room(self, route: str | None, ahead: int) -> bool:
        """The quick answer for a healthy crawl: nothing is amiss, and no limit is near."""
        budgets, concurrency = self.stated.budgets, self.concurrency
        return (
            self.stated.headroom > ahead
            and concurrency.width >= self.flying + ahead + 1 <= concurrency.limit
            and not concurrency.before
            and self.tree.is_calm
            and (not budgets.counters or route in budgets.routes.known or not budgets.may_differ)
        )

    def ready_at(
        self,
        now: float,
        route: str | None,
        identity: str | None,
        ahead: Sequence[str] = (),
        *,
        recalled: bool = False,
    ) -> float:
        """When a page may leave, behind those on the routes ``ahead`` that are about to.

        None stands for whichever route or identity could leave first. Infinity means "after
        something has happened". A page is ``recalled`` if a closure has asked for it as a probe.
        """
        stated, before = self.stated, len(ahead)
        if self.has_room(route, before):
            return 0.0
        learnt, probing = self._learnt_at(route, identity, ahead, recalled=recalled)
        expects_limit = self.rules.expects_limits or bool(credential_in(identity or ""))
        ready = (
            self.concurrency.probe_at(self.flying)
            if probing
            else self.concurrency.ready_at(now, self.flying + before, expects_limit=expects_limit)
        )
        if ready == math.inf:
            return ready
        counted = spending.ready_at(
            stated, now, route, ahead, 0 if self.tree.whole.has_limit else self.left
        )
        idle = counted > now + CHEAP_WAIT and not (ahead or stated.flying)
        if idle and spending.has_scouts(stated, self.members, now, route, identity):
            counted = stated.own_ready_at(now, 0)
        return max(ready, learnt, spending.or_write_off(stated, counted))

    def _learnt_at(
        self, route: str | None, identity: str | None, ahead: Sequence[str], *, recalled: bool
    ) -> tuple[float, bool]:
        """By its circuits, and whether it would be a probe."""
        tree, ready = self.tree, 0.0
        if tree.is_calm:
            return ready, False
        circuits = tree.in_force(route and self.route_name(route), identity)
        for circuit in circuits:
            by_route = circuit.tier is Tier.ROUTE
            own = [r for r in ahead if not by_route or self.route_name(r) == circuit.name]
            if closure := circuit.breaker.closure:
                # A host that has not failed goes first, since only it can show the closure narrow.
                failed = closure.turn is Turn.SKIP and bool(tree.whole.breaker.run)
                turns_behind = failed + (self.name in closure.probers and not recalled)
                ready = closure.ready_at(len(own), recalled=recalled)
                return ready + FIRST_PAUSE * turns_behind * circuit.is_shared, True
            ready = max(ready, circuit.limit_at(len(own)))
        for _, closure in tree.closures():
            # It may yet turn out to hold for this request too, so only one at a time finds out.
            last = tree.whole.window.log[-1:]
            if not closure.narrow and ahead:
                return math.inf, False
            if not closure.narrow and last and not last[0].answered:
                ready = max(ready, last[0].sent + ON_ITS_WAY)
        return ready, False

    def depth(self, route: str | None, identity: str | None) -> int:
        """How many queued requests such a page should be taken from behind."""
        circuits = self.tree.in_force(route and self.route_name(route), identity)
        return next((c.breaker.closure.depth for c in circuits if c.breaker.closure), 0)

    def sorts_requests(self, now: float) -> bool:
        """Whether one of its requests might leave, or be spared, while another is not."""
        by_route = any(circuit.tier is Tier.ROUTE for circuit in self.tree.active)
        return by_route or self.stated.budgets.may_differ or self.sorts_identities(now)

    def sorts_identities(self, now: float) -> bool:
        if any(circuit.tier is Tier.IDENTITY for circuit in self.tree.active):
            return True
        stated = self.stated
        return not stated.headroom and spending.has_scouts(stated, self.members, now, None, None)

    def side_ready_at(self, now: float, route: str) -> float:
        """When robots.txt may leave, which pages may be waiting for."""
        ready = spending.ready_at(self.stated, now, route, (), self.left)
        told = (c.next_probe for _, c in self.tree.closures() if c.fault.told and not c.narrow)
        return max(spending.or_write_off(self.stated, ready), self.tree.whole.limit_at(0), *told)

    def barred(self, now: float, route: str | None, identity: str | None) -> GivenUp | None:
        """Why such a request will not be sent at all, if so."""
        if not self.tree.is_calm:
            for circuit in self.tree.in_force(route and self.route_name(route), identity):
                if circuit.breaker.given_up:
                    return circuit.breaker.given_up
        stated = self.stated
        if stated.headroom or not (stated.given or stated.budgets.counters):
            return None
        spent = spending.spent(stated, self.rules, self.cause, now, route)
        return (
            None
            if spent and spending.has_scouts(stated, self.members, now, route, identity)
            else spent
        )

    def open_at(self, now: float) -> float:
        """When its present wait ends."""
        budgets = self.stated.budgets
        route = None if budgets.split else budgets.routes.any_name()
        moments = [spending.ready_at(self.stated, now, route, (), self.left)]
        moments += (circuit.limit_at(0) for circuit in self.tree.in_force(None, None))
        moments += (closure.next_probe for _, closure in self.tree.closures() if not closure.narrow)
        return max(moment if moment < math.inf else now for moment in moments)

    def probe_at(self) -> float:
        """When its closures' next probes are due. Infinity if it has none."""
        return max((closure.next_probe for _, closure in self.tree.closures()), default=math.inf)

    @property
    def is_refusing(self) -> bool:
        """Its closures look like the site's choice, and not like a fault."""
        return all(
            c.fault.may_be_limit or c.fault.look is Look.DENIAL for _, c in self.tree.closures()
        )

    def is_waiting(self, now: float) -> bool:
        return self._may_wait(now) and (self.is_shut or self.open_at(now) > now)

    def _may_wait(self, now: float) -> bool:
        return not self.tree.is_calm or self.stated.pause.until > now or self.stated.knows_limit

    def awaits_answers(self, wait: float, *, reserved: int) -> bool:
        """Answers that are due may change a wait, unless they belong to other routes."""
        if closures := self.tree.closures():
            return any(closure.probe for _, closure in closures)
        stated = self.stated
        busy = bool(stated.flying or reserved)
        return busy and (wait <= stated.patience or not (stated.budgets.split or self.tree.active))

    def share_budget(self, route: str | None, other: str) -> bool:
        apart = self.stated.budgets.split or any(c.tier is Tier.ROUTE for c in self.tree.active)
        return not apart or route is None or self.route_name(route) == other

    def route_name(self, route: str) -> str:
        return self.stated.budgets.routes.name(route)

    @property
    def shared_names(self) -> list[str]:
        return [circuit.name for circuit in self.tree.shared]

    def knows(self, identity: str) -> bool:
        """It has seen this identity, of which it remembers a bounded number."""
        return identity in self.tree.identities

    # Its state

    @property
    def is_shut(self) -> bool:
        return not self.tree.is_calm and bool(self.tree.closures())

    @property
    def shut_since(self) -> float:
        """Infinity while it is open."""
        return min((closure.since for _, closure in self.tree.closures()), default=math.inf)

    @property
    def knows_limit(self) -> bool:
        return self.stated.knows_limit or any(circuit.has_limit for circuit in self.tree.active)

    @property
    def given_up(self) -> GivenUp | None:
        """Why it has been given up, for all that it has been seen to send."""
        return next((c.breaker.given_up for c, closure in self._wide_closures()), None)

    def _wide_closures(self) -> list[tuple[Circuit, Closure]]:
        return [(circuit, c) for circuit, c in self.tree.closures() if not c.narrow]

    @property
    def condition(self) -> State:
        """The breaker's state as users are told it. A pause for a rate limit is no failure."""
        for circuit, closure in self._wide_closures():
            if circuit.breaker.given_up:
                return State.GIVEN_UP
            if closure.is_failing:
                return State.HALF_OPEN if closure.probe else State.OPEN
        return State.CLOSED

    def has_passed_since(self, moment: float) -> bool:
        return self.tree.whole.breaker.served_at > moment

    def is_notable(self, now: float) -> bool:
        """Whether it is limited or failing. This is asked of every scope, so it is quick."""
        return bool(self.judge.symptoms.known) or self._may_wait(now)

    def snapshot(self, backlog: Mapping[str | None, int], now: float) -> Snapshot:
        stated = self.stated
        paused = (closure.next_probe for _, closure in self._wide_closures())
        return Snapshot(
            condition=self.condition,
            paused_until=max([stated.pause.until, *paused]),
            demands=demands(stated, self.tree.in_force(None, None), backlog, now),
            latency=stated.usual,
            concurrency=self.concurrency.limit,
            even=stated.even,
            max_wait=stated.max_wait,
            last_sent=stated.rate.last_sent,
        )

    # Routes

    def asked(self, route: str, read: int | None) -> None:
        """The spider has asked for a page. ``read`` tells it from the route's others."""
        branches = self.tree.branches
        if route not in branches and len(branches) >= MAX_ROUTES:
            route = "/".join(route.split("/", 2)[:2])  # as endless paths come to be known
        record = self.tree.branch(route).record
        if not record.independent:
            record.asked(read)

    def expects_yield(self, route: str) -> bool:
        """Whether a page of the route that gives nothing counts as barren."""
        record = self.tree.branch(route).record
        return record.independent and record.is_reliable

    def is_own_answer(self, route: str, symptom: str) -> bool:
        """No gateway's or connection's error surely is, since cached pages hide an outage."""
        from_origin = symptom.isdigit() and symptom not in GATEWAY_ERRORS
        return from_origin and self.judge.is_own(self.route_name(route), symptom)

    def part_for(self, route: str | None, identity: str | None) -> str | None:
        """The route, key or proxy that has proved to hold such a request back alone."""
        for circuit in self.tree.in_force(route and self.route_name(route), identity):
            closure = circuit.breaker.closure
            if circuit.tier in (Tier.ROUTE, Tier.IDENTITY) and (not closure or closure.narrow):
                return circuit.name
        return None

    def count_page(self, route: str, *, fruitful: bool) -> None:
        """A page has had its last attempt."""
        record = self.tree.branch(route).record
        record.fruitful, record.empty = record.fruitful + fruitful, record.empty + (not fruitful)

    def deadline(self, permit: Permit, timeouts: int) -> float:
        """Seconds of silence after which a harmless request is broken off."""
        branch = self.tree.branch(permit.route)
        probe = any(closure.probe is permit for _, closure in self.tree.closures())
        return branch.deadline.of(timeouts, independent=branch.record.independent, probe=probe)

    def usual_deadline(self, permit: Permit) -> float:
        return self.tree.branch(permit.route).deadline.usual

    def broken_off(self, permit: Permit, now: float) -> None:
        deadline = self.tree.branch(permit.route).deadline
        deadline.broken_off()
        permit.broken_off = True
        measured = f"{now - permit.sent:.0f} s of silence, against {deadline.slowest:.1f} s at most"
        self.effects.append(Decision("break off", "a stall", measured, f"{deadline.usual:.0f} s"))

    # The life of a request

    def advance(self, now: float) -> None:
        """Let time pass: requests that hang no longer hold up the limits."""
        self.stated.write_off(now)
        if self.tree.active:
            self.tree.absorb()

    def admit(
        self, now: float, route: str, identity: str, purpose: Purpose, chance: float, backlog: int
    ) -> Permit:
        stated, tree, route = self.stated, self.tree, self.route_name(route)
        permit = Permit(route, now, identity, purpose, self.flying + 1, self.name)
        if purpose is Purpose.PAGE and not stated.headroom:
            permit.scout = spending.has_scouts(stated, self.members, now, route, identity)
        self.flying, self.left = self.flying + (purpose is not Purpose.PEER), backlog
        # robots.txt is often served past the limiter, and a count that is too high costs a ban.
        for circuit in tree.path(route, identity)[1:] if purpose is not Purpose.ASIDE else ():
            circuit.window.sent(permit)
        if purpose is not Purpose.ASIDE and not tree.is_calm:
            self._admit_to_circuits(permit)
        if purpose is Purpose.PAGE:
            self.concurrency.take(permit, max(backlog, tree.whole.pages))
        stated.take(permit, chance)
        return permit

    def _admit_to_circuits(self, permit: Permit) -> None:
        record = self.tree.branch(permit.route).record
        for circuit in self.tree.path(permit.route, permit.identity):
            # Where the queue does not show what is left, as much again is expected.
            shown = record.independent and not circuit.is_shared
            circuit.left = self.left if shown else max(self.left, circuit.pages)
            closure = circuit.breaker.closure
            if closure and permit.sent >= closure.opened:
                closure.probe, closure.recalled = permit, False
                return

    def departed(self, permit: Permit, now: float) -> None:
        """It may have sat out DOWNLOAD_DELAY since it was admitted."""
        self.concurrency.left(permit, now)
        permit.sent = now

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
        else:
            self.stated.cancel(permit)
            self._uncount(permit)
        self.judge.inconclusive(permit)

    def _uncount(self, permit: Permit) -> None:
        for circuit in self.tree.path(permit.route, permit.identity)[1:]:
            circuit.window.uncount(permit)

    def record(self, permit: Permit, now: float, answer: Answer) -> None:
        self.landed(permit, now)
        self._count(permit, answer)
        if permit.limited:
            self._limited(permit, answer.diagnosis)
        elif permit.purpose is Purpose.ASIDE or answer.excused:
            self.concurrency.answered(permit)
            self.judge.inconclusive(permit)
        elif answer.fault:
            self.hold_against(permit, answer, now)
        else:
            self._passed(permit, answer)

    def _count(self, permit: Permit, answer: Answer) -> None:
        """Show it to the stated limits."""
        stated, members, diagnosis = self.stated, self.members, answer.diagnosis
        if diagnosis.kind in REFUSALS:
            had_room = all(c.reading.remaining >= 2 for c in stated.budgets.of(permit.route))
            permit.limited = stated.refused(permit, diagnosis)
            members.surprises += permit.limited and had_room and stated.answers > 0
            if members.surprises >= SURPRISES:
                members.surprises = 0
                self.effects.append(Rejoined())
        elif diagnosis.kind is Kind.OK or diagnosis.kind is Kind.PERMANENT:
            stated.passed(permit, diagnosis, answer.latency)
            if stated.answers == 1 and stated.budgets.counters:
                self.judge.counted = True
        else:
            stated.failed(permit, diagnosis)

    def _limited(self, permit: Permit, diagnosis: Diagnosis) -> None:
        """The count says when to go on, so the host is up and no closure is called for."""
        self.cause = diagnosis
        if permit.scout:
            self.members.refused_scouts.append(permit.identity)
        for circuit, closure in self.tree.closures():
            if closure.probe is permit:
                self.judge.end(circuit, closure, Verdict.EXPLAINED, permit.answered)

    def _passed(self, permit: Permit, answer: Answer) -> None:
        branch = self.tree.branch(permit.route)
        if branch.record.waiting and not branch.record.independent:
            branch.record.waiting.clear()
        if answer.diagnosis.cached:  # so it says nothing of the origin
            self._uncount(permit)
            self.concurrency.answered(permit)
            self.judge.inconclusive(permit)
            return
        if permit.purpose is Purpose.PAGE:
            concurrency, limit = self.concurrency, self.concurrency.limit
            concurrency.passed(permit)
            self.members.passed(permit)
            took = permit.answered - permit.sent
            branch.deadline.arrived(
                took, after_timeout=answer.stalled or answer.earlier == "timeout"
            )
            if limit != concurrency.limit < math.inf and not concurrency.before:
                self.judge.capped(f"pages take {concurrency.latency:.2f} s", "no gain from more")
        if not answer.pending:
            self.judge.served(permit, answer)

    def yielded(self, permit: Permit, answer: Answer) -> None:
        """A page that was pending is not barren."""
        self.judge.served(permit, answer)

    def followed(self, permit: Permit) -> bool:
        """A pending answer is a redirect. True if what it leads to is the next probe."""
        return self.judge.inconclusive(permit, followed=True)

    def set_aside(self, permit: Permit) -> None:
        """A pending answer will show nothing."""
        self.judge.inconclusive(permit)

    def hold_against(self, permit: Permit, answer: Answer, now: float) -> None:
        """Take a failure for the site's or the page's, and not for someone else's to mend."""
        assert answer.fault is not None
        permit.is_retry = (
            bool(answer.earlier) and self.judge.witnessed(permit.route) > answer.earlier_at
        )
        if answer.earlier:
            permit.earlier_at = answer.earlier_at
            permit.earlier = answer.earlier if answer.tries else ""  # else it was given back
        self.tree.whole.bans.has_account |= answer.has_account
        self.judge.failed(permit, answer, answer.fault, now)

    # Closures

    def review(self, now: float, queued: Mapping[str | None, int]) -> float:
        """End the closures whose time is up, and say when to look again. ``queued`` is by route."""
        self.advance(now)
        moments = [math.inf]
        for circuit, closure in self.tree.closures() if self.rules.guarded else ():
            by_route = circuit.tier is Tier.ROUTE
            theirs = (
                n
                for r, n in queued.items()
                if not (by_route and r and self.route_name(r) != circuit.name)
            )
            count = max(0, sum(theirs) - closure.recalled) + circuit.is_shared
            moments.append(giving_up.review(self.judge, circuit, closure, now, count))
        return min(moments)

    def may_send_canary(self, now: float) -> bool:
        return self.stated.own_ready_at(now, 0) <= now

    def canary_answered(
        self, now: float, fault: Fault | None, *, conclusive: bool, anywhere: bool = False
    ) -> None:
        if conclusive and not fault:
            self.tree.whole.window.count_in(1, now, now)
        if anywhere and fault and fault.look is not Look.SILENCE:
            fault = None  # any answer shows that the network is up
        # A front page is often missing, and a site that needs a key or a login may deny a visitor.
        denied = fault and fault.look is Look.DENIAL and self.tree.whole.bans.has_account
        conclusive &= not (denied or (fault and fault.look is Look.MISSING))
        for circuit, closure in self.tree.closures():
            if closure.canary is Canary.ASKED and anywhere == (circuit.tier is Tier.NETWORK):
                closure.note_canary(fault, conclusive=conclusive)

    def hurry(self, deadline: float) -> bool:
        """Nothing else is left of the crawl, so wait until ``deadline`` at most. True if news."""
        closures = [c for circuit, c in self.tree.closures() if not circuit.is_shared]
        told = any(c.fault.look is Look.REFUSAL and c.fault.told for c in closures)
        news = [closure for closure in closures if closure.deadline != deadline and not told]
        for closure in news:
            closure.deadline = deadline
        return bool(news)

    def asked_again(self, now: float) -> None:
        for circuit, closure in self.tree.closures():
            giving_up.ask_again(circuit, closure, now)

    def explain_closures(self, now: float) -> None:
        """The spider has a new credential, so what shut the old one out was no limit to learn."""
        for circuit, closure in self.tree.closures():
            if closure.fault.look is Look.DENIAL and not circuit.is_shared:
                self.judge.end(circuit, closure, Verdict.EXPLAINED, now)

    # Keys and proxies with counts of their own

    def fork(self, *, own_limits: bool = False) -> Scope:
        """A scope for some of this one's requests, which knows the site but none of its limits.

        It draws on the user's limits together with this one, or has them as its ``own_limits``.
        """
        given = self.stated.given
        given = tuple(Ration(ration.windows) for ration in given) if own_limits else given
        part = Scope(self.name, self.rules, self.tree.shared, given)
        part.judge.worked = self.judge.worked
        return part

    def take_over(self, permit: Permit, other: Scope) -> Permit:
        """Move here a request whose answer the ``other`` scope has not recorded."""
        other.withdraw(permit, permit.answered, counted=False)
        moved = self.admit(permit.sent, permit.route, permit.identity, permit.purpose, 0.5, 0)
        moved.scout = False
        self.landed(moved, permit.answered)
        return moved

    def agrees(self, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Whether an answer from outside shows the next step of this scope's own count."""
        return self.members.continues(self.stated.budgets, permit, diagnosis)

    def disowns(self, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Weigh an answer's counts against other identities'. True if its budget is its own."""
        stated = self.stated
        return self.members.is_stranger(stated.budgets, permit, diagnosis, len(stated.flying))

    # What comes from outside

    def wait_until(self, until: float) -> None:
        self.stated.pause.extend(until)
        self.stated.headroom = 0.0

    def recall_success(self) -> None:
        """It had pages before it was last forgotten."""
        self.judge.worked = True

    def recall(self, name: str, lesson: Lesson) -> bool:
        """Take on what an earlier run, or another worker, has learnt of a circuit."""
        named = {circuit.name: circuit for circuit in (*self.tree.shared, self.tree.whole)}
        circuit = named.get(name) or self.tree.branch(name).circuit
        if circuit.is_active:
            return False
        circuit.window.recall(lesson)
        self.tree.refresh(circuit)
        self.judge.worked = True
        return True

    def recall_own_answer(self, route: str, symptom: str) -> None:
        entry = self.judge.symptoms.entry(route, symptom)
        entry.stayed, entry.outlasted = SAMPLES, True

    def lesson_of(self, name: str) -> Lesson | None:
        """Of the circuit that a decision names, if it costs more than seconds to find again."""
        circuits = (*self.tree.shared, *self.tree.active)
        lesson = next((c.window.lesson for c in circuits if c.name == name), None)
        return lesson if lesson and max(lesson.safe, lesson.penalty) > 2 * BRIEF else None

    def passed_elsewhere(self, count: int, first: float, last: float) -> None:
        """So many of other workers' requests got through between these moments."""
        self.tree.whole.window.count_in(count, first, last)
        self.judge.worked = True

    def shut_elsewhere(self, permit: Permit, answer: Answer, now: float) -> None:
        """This failure of another worker's has opened a breaker there."""
        if permit.fault and self.blaming.blame(permit, permit.fault, now) is Blame.UNKNOWN:
            own = self.tree.own_path(permit.route, permit.identity)
            circuit = self.tree.narrowest(own, [permit], permit.fault)
            self.judge.open(circuit, permit, answer, now, "as another worker found")

    def keep_to(self, rations: tuple[Ration, ...]) -> None:
        """Set the limits that the user gave."""
        self.stated.given, self.stated.headroom = rations, 0.0
