"""Limits that the server shows only by closing.

How long it stayed shut tells a window or a ban (far longer than one request is worth) from a
bucket. A window is then kept by our own count, and a bucket's rate is approached from below. Both
are tested again, so that a passing spell of refusals doesn't slow what follows.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass, field

from scrapy_resilience.policy.approach import Approach
from scrapy_resilience.policy.bracket import Bracket, Lesson
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.effects import Concluded, Insight
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MARGIN, MINUTE, History, Rate, Window

#: Long enough for a fast bucket to let a few through, too short for a small one to overflow.
FIRST_PAUSE = 0.35
#: After a burst of this many, the first try waits for the end of a one-second window instead.
LARGE_BURST = 20
MAX_HISTORY, MAX_DOUBTFUL = 5000, 256
#: The last requests before the first closure, which show how small a bucket is.
FIRST_SENDS = 32
#: A steady rate is put to the test if it leaves this many round trips between requests.
DEAR = 2.5
#: That test is so many requests at most, within half of the rate's gap.
DARES = 7
#: The share of a proven rate down to which refusals are still taken for that limit.
PROOF_HOLDS = 0.3
#: Bans in one run after which no other is risked.
MAX_BANS = 3
#: A queue that has never been longer than this may be fed as the crawl goes.
SHORT_QUEUE = 200


@dataclass(slots=True)
class Inferred:
    #: When the requests that got through were counted, and when they left.
    history: History = field(default_factory=History)
    sends: History = field(default_factory=History)
    #: Failures that are among them, unless they turn out to be a closure.
    doubtful: list[Permit] = field(default_factory=list)
    total: int = 0
    #: The requests since the last closure, and the failures among them.
    run: int = 0
    run_failures: int = 0
    #: What the server let through before it first closed: the most that its bucket can hold.
    burst: int = 0
    #: The time from the first of those until it opened again.
    first_span: float = 0.0
    brackets: list[Bracket] = field(default_factory=list)
    approach: Approach = field(default_factory=Approach)
    rate: Rate = field(default_factory=Rate)
    #: A new window may yet prove a bucket, so up to this total its requests are spread out.
    spread_until: int = 0
    #: A request got through beyond a learnt window, so short closures mean a bucket.
    seen_leak: bool = False
    #: The run before the latest outage. One that comes again after as many is a ban.
    outage_run: int = 0
    #: The lengths of this run's bans.
    bans: list[float] = field(default_factory=list)
    #: A ban would fall on an account, not on an address.
    has_account: bool = False
    #: So many requests ignore a steady rate, until then. A real bucket must refuse them all.
    dares: int = 0
    dares_until: float = 0.0
    dared: bool = False
    #: Such requests that have got through.
    dares_won: int = 0
    #: A steady rate that was given up once, to no gain.
    proven: float = 0.0
    crawl_delay: float = 0.0
    backlog: int = 0
    longest_backlog: int = 0

    @property
    def knows_limit(self) -> bool:
        return bool(self.brackets or self.rate.gap)

    def ready_at(self, flying: int, ahead: int) -> float:
        busy = flying + ahead
        ready = 0.0 if self.dares and not busy else self.rate.ready_at(ahead)
        for bracket in self.brackets:
            opens = Window(bracket.limit, bracket.safe).ready_at(self.history, busy)
            # A bet's first request goes alone.
            if bracket.length < bracket.safe and (bracket.passed or not flying + ahead):
                opens = min(opens, self._bet_at(bracket, busy, opens))
            ready = max(ready, opens)
        return ready

    def _bet_at(self, bracket: Bracket, busy: int, safe_at: float) -> float:
        if bracket.length:
            return Window(bracket.limit, bracket.length).ready_at(self.history, busy)
        if bracket.is_ban and bracket.passed:
            return 0.0
        # By then a bucket of the same average rate would have room for one more.
        gap = min(1.2 * bracket.safe / bracket.limit, 0.5)
        earliest = self.rate.last_sent + gap
        if bracket.told and earliest + 1 < safe_at < math.inf:
            # Retry-After is rounded up, so a refusal costs least just past a whole second before.
            return earliest + (safe_at - earliest) % 1
        return earliest if safe_at > earliest + gap / 2 else math.inf

    def take(self, permit: Permit, flying: int, backlog: int) -> None:
        self.rate.last_sent, self.backlog = permit.sent, backlog
        if backlog > self.longest_backlog:
            self.longest_backlog = backlog
        if self.dares:
            permit.bet = permit.sent < self.dares_until
            self.dares = (self.dares - 1) * permit.bet
        elif self.brackets:
            permit.bet = any(self._exceeds(b, permit, flying) for b in self.brackets)

    def _exceeds(self, bracket: Bracket, permit: Permit, flying: int) -> bool:
        window = Window(bracket.limit, bracket.safe)
        return bracket.length < bracket.safe and window.ready_at(self.history, flying) > permit.sent

    def passed(self, permit: Permit) -> bool:
        """True if a window has changed."""
        if self.doubtful:
            self.settle(permit.sent)
        if permit.bet and self.approach.current and not self.brackets:
            self._win_dare()
        if not permit.tallied:
            self._count(permit)
        return bool(self.brackets) and sum(self._advance(b, permit) for b in self.brackets[:]) > 0

    def _win_dare(self) -> None:
        self.dares, self.dares_won = 0, self.dares_won + 1
        self.drop_rate()

    def failed(self, permit: Permit) -> None:
        """It was no refusal, for all we know, so the limiter has counted it."""
        if permit.tallied:
            return
        self.doubtful = [*self.doubtful[-MAX_DOUBTFUL:], permit]
        self.run_failures += 1
        self._count(permit)
        for bracket in self.brackets:
            bracket.passed += bracket.passed > 0

    def _count(self, permit: Permit) -> None:
        permit.tallied = True
        self.history.add(permit.counted, MAX_HISTORY)
        self.total, self.run = self.total + 1, self.run + 1
        self.sends.add(permit.sent, MAX_HISTORY if self.burst else FIRST_SENDS)
        if self.burst or self.approach.current:
            if self.approach.current:
                self.approach.succeeded()
            self._set_rate()

    def settle(self, open_at: float = math.inf) -> None:
        """The failures that were answered by then were no closure."""
        self.doubtful = [
            p for p in self.doubtful if min(p.answered or math.inf, p.sent + 2) > open_at
        ]

    def shut(self, since: float) -> list[Permit]:
        """A closure has begun. These failures belong to it, and were not counted after all."""
        self.settle(since)
        doubtful, self.doubtful = self.doubtful, []
        for permit in doubtful:
            self.history.discard(permit.counted)
            self.sends.discard(permit.sent)
        self.total, self.run = self.total - len(doubtful), max(0, self.run - len(doubtful))
        self.run_failures = max(0, self.run_failures - len(doubtful))
        return doubtful

    def _advance(self, bracket: Bracket, permit: Permit) -> bool:
        bracket.passed += permit.bet or bracket.length > 0
        if not bracket.length:
            if bracket.is_outrun:
                self.brackets.remove(bracket)
                self.run, self.seen_leak = min(self.run, bracket.limit), True
            return bracket.is_outrun
        if bracket.passed < bracket.limit:
            return False
        took = permit.counted - (self.history.back(bracket.limit + 1) or permit.counted)
        if bracket.length < bracket.safe and took > 1.25 * bracket.length + BRIEF:
            bracket.passed = 1  # something else set the pace, so the bet is yet to be tried
            return False
        before = bracket.safe
        bracket.next_batch(self._work_left, may_risk=self._may_risk_a_ban)
        return bracket.safe != before

    @property
    def _work_left(self) -> int:
        return self.backlog if self.longest_backlog > SHORT_QUEUE else max(self.backlog, self.total)

    @property
    def _may_risk_a_ban(self) -> bool:
        bans = self.bans
        growing = len(bans) > 1 and bans[-1] > 1.5 * bans[-2]
        return not growing and len(bans) < (1 if self.has_account else MAX_BANS)

    def search(self, rate: float) -> None:
        """Space requests out at this rate, and raise it until one is refused."""
        self.approach.search(rate)
        self._set_rate()

    def hold(self, rate: float) -> None:
        self.search(rate)
        self.approach.growth = 0.0

    def drop_rate(self) -> None:
        self.approach.stop()
        self._set_rate()

    def at_least(self, rate: float) -> None:
        """More than this has been seen to get through between refusals."""
        if 0 < self.approach.current < rate:
            self.approach.current = self.approach.measured = rate
            self._set_rate()

    def _set_rate(self) -> None:
        if self.approach.current:
            self.rate.gap = 1 / self.approach.current
        elif self.total < self.spread_until and self.brackets:
            self.rate.gap = self.brackets[-1].safe / self.brackets[-1].limit / 2
        else:
            self.rate.gap = self.brackets[-1].gap if self.brackets else 0.0

    def began(self, default: float) -> float:
        """When the present run began."""
        return self.history.back(min(self.run, len(self.history.times))) or default

    def first_knock(self, closure: Closure, now: float) -> float:
        """When to probe a site that has just refused without saying for how long."""
        if self.approach.current:
            return now + min(self.rate.gap, 60.0)
        large = self.run >= LARGE_BURST and closure.refusals > 1
        return max(now + FIRST_PAUSE, closure.began + 1 + MARGIN if large else 0.0)

    def hints(self, closure: Closure) -> list[float]:
        """When a closure would end if it is the window, or the ban, that we know."""
        if closure.bet and not self.brackets:
            step = max(0.0, self.dares_until - closure.since) / (self.dares + 2)
            return [closure.since + step * (n + 1) for n in range(self.dares)]
        bracket = self._betting if closure.bet else self._overrated(closure)
        if bracket is None:
            return []
        moments = [closure.noticed + bracket.penalty] if bracket.is_ban else []
        if not (closure.bet or bracket.batches or bracket.lost):
            moments.append(closure.noticed + FIRST_PAUSE)  # it may be no window after all
        if opened := self.history.back(
            bracket.limit if closure.bet else self._within(bracket, closure)
        ):
            moments.append(opened + bracket.safe + MARGIN)
        return moments

    def _within(self, bracket: Bracket, closure: Closure) -> int:
        """The requests that got through in the window that the closure ended."""
        times = self.history.times
        return len(times) - bisect_right(
            times, closure.since - bracket.safe + min(bracket.safe / 10, 2)
        )

    def _overrated(self, closure: Closure) -> Bracket | None:
        """The window that may be too short, or whose limit was all but reached."""
        for bracket in reversed(self.brackets):
            near = 0.8 * bracket.limit <= self._within(bracket, closure) <= bracket.limit
            if (bracket.is_ban or bracket.safe > BRIEF) and (near or bracket.may_be_luck):
                return bracket
        return None

    @property
    def _betting(self) -> Bracket | None:
        return next((b for b in reversed(self.brackets) if b.length < b.safe), None)

    def reopened(self, closure: Closure, probe: Permit, *, capped: bool, counted: bool) -> None:
        """Learn from a closure that a probe has found ended, and that a cap may explain."""
        opened = probe.sent
        if closure.bet and not self.brackets:
            self.dares, self.dared = 0, True
            return
        bracket, closed_for = self._betting if closure.bet else None, opened - closure.noticed
        if bracket:
            began = self.history.back(bracket.limit) or closure.since
            bracket.lose(
                shut_for=closure.shut_until - began,
                open_after=opened - began,
                closed_for=closed_for,
            )
            self.bans += [closed_for] * bracket.is_ban
            return
        bracket = self._overrated(closure)
        if bracket and BRIEF < closed_for < 1.2 * max(bracket.safe, bracket.penalty):
            within = self._within(bracket, closure)
            if bracket.may_be_luck and not 0.9 * bracket.limit <= within < bracket.limit:
                bracket.step_back()
            else:
                bracket.limit, bracket.passed = max(1, min(within, bracket.limit - 1)), 0
                bracket.recurred = True
            self.bans += [closed_for] * bracket.is_ban
            return
        count = min(closure.limit or self.run, len(self.history.times))
        failures, self.run, self.run_failures = self.run_failures, 0, 0
        # A bare 503 is nginx's refusal, unless the server has counters to refuse by.
        if closure.outage and (
            counted or closure.length > (BRIEF if closure.cause.status == 503 else CHEAP_WAIT)
        ):
            before, self.outage_run = self.outage_run, count
            if abs(count - before) > count / 10:
                return
            # Of those that had no answer, it is not known which was the first to meet it.
            count, failures = min(count, before), failures + (closure.cause.status is None)
            self.bans += [closed_for] * (not self.bans)
        if capped:
            self._mark(closure, count)
        elif count:
            surprised = self.approach.current and (closure.probes or self.approach.surprises)
            surprised = surprised and not self.is_proven
            self._learn(closure, opened, count, failures)
            self._set_rate()
            dear = self.rate.gap > max(FIRST_PAUSE, DEAR * (probe.answered - opened))
            drained = opened - closure.shut_until < 2 * self.rate.gap
            tested = self.brackets or closure.told or (self.dared and not surprised)
            self.dares = DARES * (dear and drained and not tested)
            self.dares_until = opened + self.rate.gap / 2

    def _mark(self, closure: Closure, count: int) -> None:
        if not self.burst:
            sends = [sent for sent in self.sends.times[-FIRST_SENDS:] if sent <= closure.since]
            self.burst, self.approach.first_run = count, sends
        self.approach.mark(closure.since, closure.shut_until, self.total)

    def _learn(self, closure: Closure, opened: float, count: int, failures: int) -> None:
        approach, began = self.approach, self.history.back(count) or opened
        self._mark(closure, count)
        span, shut = opened - began, closure.length
        # The length of a paced run is of our own making, unless the pause is a good part of it.
        shut_long = shut >= 1.5 * span / count and (not approach.current or shut >= span / 10)
        # A pause of about a second fits both. Take it for a window until it proves otherwise.
        fits = (closure.told or count >= LARGE_BURST) and span < 2.5
        fits = fits and not self.seen_leak and not approach.current and count >= 0.75 * self.burst
        # A few more after a short while: room comes back by degrees, and knocks may use it up.
        self.first_span = self.first_span or span
        seeps = count < 0.75 * self.burst and span < min(0.7 * self.first_span, MINUTE)
        seeps |= count < self.burst / 10
        if span >= 0.95 and (closure.limit or (shut_long and not seeps) or fits):
            penalty = opened - closure.noticed
            if penalty > BRIEF and count != closure.limit:
                # The limiter may or may not have counted the failures.
                count = max(1, count - math.ceil(2 * math.sqrt(failures)))
                self.bans.append(penalty)
            unsafe = max(closure.since - began, 0.05)
            bracket = Bracket(count, math.floor(span + 0.05), unsafe, penalty, told=closure.told)
            bracket.named, bracket.suggested = count == closure.limit, count * self.crawl_delay
            bracket.penalty *= not bracket.named
            self.spread_until = 0 if closure.limit or shut_long else self.total + count
            self._stack(bracket)
        elif len(approach.marks) > 1:
            self.brackets = self._sure_bans
            approach.measure(self.sends.times[-count:], self.burst, opened - closure.since)

    def _stack(self, new: Bracket) -> None:
        # A limit met only after several rounds of a shorter window is stacked on top of it.
        shorter = [b for b in self.brackets if b.limit * 1.5 < new.limit and b.safe < new.safe]
        longer = [b for b in self._sure_bans if b.safe > new.safe and not new.is_ban]
        self.brackets = [*shorter[:2], new, *longer]
        self.approach.current = 0.0

    @property
    def _sure_bans(self) -> list[Bracket]:
        """Those that are too dear to forget for a few brief refusals."""
        return [b for b in self.brackets if b.is_ban and (b.lost or b.penalty > MINUTE)]

    @property
    def is_proven(self) -> bool:
        return self.approach.measured > PROOF_HOLDS * self.proven > 0

    def resume(self, rate: float) -> None:
        """Going faster than this has brought only more refusals."""
        self.approach.current = self.approach.measured = self.proven = rate
        self._set_rate()

    @property
    def is_futile(self) -> bool:
        return self.approach.futile or self.dares_won > 1

    @property
    def conclusion(self) -> Concluded:
        # A short window is only a guess until it has shown twice.
        if sure := [b for b in self.brackets if b.safe > BRIEF or b.is_ban or b.lost or b.named]:
            return sure[-1].lesson.conclusion
        rate = self.approach.measured if self.approach.current else 0.0
        return Concluded(Insight.RATE, rate) if rate else Concluded(Insight.NO_LIMIT)

    @property
    def lesson(self) -> Lesson | None:
        """The window that would cost more than a few seconds to find again."""
        lasting = (b.lesson for b in reversed(self.brackets) if b.safe > 2 * BRIEF and not b.named)
        return next(lasting, None)

    def inherit(self, whole: Inferred, count: int) -> None:
        """Take ``count`` of the requests in another's run for our own."""
        if whole.run and (times := whole.history.times[-whole.run :]):
            self.count_in(count, times[0], times[-1])

    def count_in(self, count: int, first: float, last: float) -> None:
        """So many more requests got through between these moments."""
        count = min(count, MAX_HISTORY)
        for index in range(count):
            self.history.add(first + (last - first) * index / max(1, count - 1), MAX_HISTORY)
        self.run, self.total = self.run + count, self.total + count

    def recall(self, lesson: Lesson) -> None:
        self._stack(Bracket.of(lesson))
        self._set_rate()

    def forget(self) -> None:
        """The refusals were not a limit. A window that has shown twice stays."""
        self.brackets = [b for b in self.brackets if b.lost or b.named or b in self._sure_bans]
        self.dares_won, self.proven = 0, 0.0
        self.drop_rate()
