"""How many requests in how long?

A closure shows that so many requests passed, and how long after the first of them the site let us
in again. That length is safe. The true window may be much shorter, with a ban making up the rest,
so shorter lengths are tried while the time to be saved outweighs another ban.

    no lesson --closure--> keeping to `safe` <--closure: the length was unsafe-- trying `length`
        ^                        |    ^                                             |     |
        |                        +----|----------- it is worth a try -------------->+     |
        |                             +----------- a whole batch passes: it is safe ------+
        +----------------------------------------- "no limit at all" has passed ----------+
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from scrapy_resilience.policy.exchange import ON_ITS_WAY, Look, Permit
from scrapy_resilience.policy.limits import BRIEF, MARGIN, MINUTE

#: The window lengths that operators choose, with rough weights.
PRIOR = {
    1: 3,
    2: 1,
    3: 1,
    4: 0.3,
    5: 2,
    8: 0.2,
    10: 3,
    15: 1,
    20: 2,
    25: 0.2,
    30: 4,
    40: 0.3,
    45: 0.5,
}
PRIOR |= {60: 6, 90: 0.5, 120: 2, 180: 0.5, 300: 3, 600: 3, 900: 2, 1800: 1, 3600: 4}
#: The weight of "none of those", and of "it was a passing spell": for a refusal, and for silence.
NOT_ROUND, SPELL, SILENT_SPELL = 1.0, 3.0, 12.0
#: A ban is seldom more than this many times as long as its window.
LONGEST_BAN = 10
#: A length is safe once this many batches have passed at it, and "no limit" once so many have.
PROOF, OUTRUN = 1.25, 4
#: Lengths and counts within this share of each other are the same.
NEARLY = 0.9
#: Where a burst may bring a ban, requests are spaced evenly, and this share of them is left out.
SPARE = 0.02
#: An experiment is at most this many times shorter: above a minute, and below.
LONG_STEP, STEP = 6, 2.1
#: "No limit at all" is tried in one step only at these odds.
LIKELY = 0.6
#: A firewall that acts late lets more through than its limit. This share of them is kept to.
LATE = 0.6
#: A ban that is met at the safe length makes it this many times longer.
SLOWER = 2
#: A window that costs nothing to meet is tested after its first batch, and then this rarely.
RETEST = 16
#: Counts that differ by less than this share are the same limit.
SAME_COUNT = 0.25
#: The longest run that a window of one second can let through, with some latency.
SECOND_WINDOW = 2.5
#: A run of fewer requests than this between closures may be chance.
TELLING = 12
MAX_LOG = 5000

#: Prices an experiment, from its gain, its odds and its penalty.
Pricing = Callable[[float, float, float], float]


@dataclass(frozen=True, slots=True)
class Lesson:
    """What is worth keeping, for the next run or for other workers."""

    #: So many requests pass in ``safe`` seconds, and not in ``unsafe``.
    limit: int
    safe: float
    unsafe: float
    #: How long the site stays shut. 0 if it opens by the clock anyway.
    penalty: float
    #: How often it has been met again, which a passing spell would not be.
    confirmed: int = 0


@dataclass(frozen=True, slots=True)
class Downtime:
    """A closure: when its first and last refused requests left, and the one that passed."""

    since: float
    noticed: float
    shut_until: float
    reopened: float
    #: No status is more often an outage than a ban, and a denial more often a ban than a window.
    look: Look = Look.REFUSAL

    @property
    def penalty(self) -> float:
        closed = self.reopened - self.noticed
        return closed if closed > BRIEF else 0.0


@dataclass(slots=True)
class LearntWindow:
    #: The requests that the limiter has counted, in the order in which they left.
    log: list[Permit] = field(default_factory=list)
    lesson: Lesson | None = None
    #: The length in use. Below ``safe`` it is an experiment, and 0 tries "no limit at all".
    length: float = 0.0
    spread: bool = False
    spell: float = SPELL
    #: When the latest closure ended, the pages since the length was chosen, and such batches.
    reopened: float = 0.0
    passed: int = 0
    batches: int = 0

    @property
    def is_trying(self) -> bool:
        return self.lesson is not None and self.length < self.lesson.safe

    def sent(self, permit: Permit) -> None:
        self.log.append(permit)
        if len(self.log) > 1.25 * MAX_LOG:
            del self.log[:-MAX_LOG]

    def uncount(self, permit: Permit) -> None:
        """A cache has answered, or the request never left."""
        for index in range(len(self.log) - 1, -1, -1):
            if self.log[index] is permit:
                del self.log[index]
                return

    def count_in(self, count: int, first: float, last: float) -> None:
        step = (last - first) / max(1, count - 1)
        moments = (first + step * index for index in range(min(count, MAX_LOG)))
        self.log += (Permit("", at, answered=at, counted=at) for at in moments)
        self.log.sort(key=lambda permit: permit.sent)

    def since(self, moment: float) -> list[Permit]:
        return self.log[bisect_left(self.log, moment, key=lambda permit: permit.sent) :]

    def ready_at(self, ahead: int, left: int) -> float:
        """Infinity means "after one of those ``ahead`` has left"."""
        lesson, log = self.lesson, self.log
        if lesson is None or not log or (lesson.penalty and not self.length):
            return 0.0
        back = lesson.limit - ahead
        if back <= 0:
            return math.inf
        opens = (
            log[-back].arrived + (self.length or lesson.safe) + MARGIN if back <= len(log) else 0
        )
        if not self.length:
            # By then a bucket of the same rate would have room for one more.
            early = log[-1].sent + lesson.safe / lesson.limit
            if ahead or not log[-1].answered or early >= opens:
                return opens
            # Retry-After is rounded up, so a refusal costs least whole seconds before the end.
            return early + (opens - early) % 1 * (opens - early > 1)
        if self.spread and (self.batches or self.passed + left > lesson.limit):
            spaced = (
                math.inf
                if ahead
                else log[-1].sent + self.length / max(lesson.limit * (1 - SPARE), 1)
            )
            return max(opens, spaced)
        return opens

    def expected_end(self, noticed: float) -> list[float]:
        """When a closure would end, if it is this window's: by the clock, or as the last did."""
        lesson = self.lesson
        # A wait that is never cut short would confirm a lesson that chance has taught.
        if lesson is None or (lesson.limit < TELLING and not self.is_trying):
            return []
        batch = self._last_batch(lesson, noticed)
        if len(batch) < lesson.limit / 2:
            return []
        moments = [batch[0].arrived + lesson.safe]
        moments += [noticed + lesson.penalty] * (lesson.penalty > 0 and lesson.confirmed > 0)
        return [moment + MARGIN for moment in moments]

    def _last_batch(self, lesson: Lesson, until: float) -> list[Permit]:
        """The requests in the window that was full by then."""
        run = [p for p in self.since(self.reopened) if p.sent < until and not p.fault]
        recent = [p for p in run[-lesson.limit :] if p.sent > until - NEARLY * lesson.safe]
        return run[-lesson.limit :] if self.is_trying or not recent else recent

    def served(self, permit: Permit, left: int, price: Pricing) -> bool:
        """True if the lesson has changed."""
        lesson, log = self.lesson, self.log
        if lesson is None or permit.sent < self.reopened:
            return False
        self.passed += 1
        span = permit.sent - log[-lesson.limit - 1].sent if len(log) > lesson.limit else math.inf
        if not self.length:
            beyond = self.passed > OUTRUN * lesson.limit if lesson.penalty else permit is log[-1]
            if beyond and span < NEARLY * lesson.safe:
                self.lesson = None
            return self.lesson is None
        if self.passed < (PROOF * lesson.limit + 1 if self.is_trying else lesson.limit):
            return False
        # If something else has set the pace, the length is yet to be tried.
        won = self.is_trying and span < PROOF * self.length + BRIEF / 2
        if won:
            self.lesson = replace(lesson, safe=self.length, unsafe=min(lesson.unsafe, self.length))
        self.batches += 1
        self.choose(left, price)
        return won

    def choose(self, left: int, price: Pricing) -> None:
        """Choose the next batch's length."""
        lesson, self.passed = self.lesson, 0
        assert lesson is not None
        safe, penalty = lesson.safe, lesson.penalty
        due = self.batches % RETEST == (0 if lesson.confirmed else 1)
        if due and self.batches and not penalty:
            self.length = 0.0
            return
        weights = {
            float(length): weight * min(1.0, LONGEST_BAN * length / (penalty or length))
            for length, weight in PRIOR.items()
            if lesson.unsafe < length <= safe + MARGIN
        }
        if penalty and not lesson.confirmed:
            weights = {0.0: self.spell, **weights}
        total, below, batches = sum(weights.values()) + NOT_ROUND, 0.0, left / lesson.limit - 1
        worth = {safe: 0.0}
        # A lost step keeps what the earlier ones have won, so steps are taken while they are quick.
        may_leap = not SECOND_WINDOW < safe < penalty / LONGEST_BAN
        for length, weight in weights.items():
            below += weight
            near = length >= min(safe / STEP, max(MINUTE, safe / LONG_STEP)) or not penalty
            if length < safe - MARGIN and (near or (may_leap and below / total > LIKELY)):
                worth[length] = price((safe - length) * batches, below / total, penalty)
        self.length = max(worth, key=worth.__getitem__)

    def discard(self, span: Downtime) -> list[Permit]:
        """Take out the requests that a closure has turned away. Returns the run before it."""
        # The first few may have been overtaken by pages, and so be left out of its run.
        during = self.since(span.since - ON_ITS_WAY)
        del self.log[len(self.log) - len(during) :]
        self.log += [permit for permit in during if not permit.fault]
        return [permit for permit in self.since(self.reopened) if permit.sent < span.reopened]

    def learn(self, span: Downtime, run: list[Permit]) -> str:
        """Learn from a closure and the run before it. Returns the rule that was applied."""
        old, penalty = self.lesson, span.penalty
        whole = [permit for permit in self.log if permit.sent < span.reopened]
        uneven = len(whole) > len(run)
        if old and old.penalty and penalty:
            run = whole  # a brief closure just before a ban starts no new count
        if old is None or (not old.penalty and penalty > SLOWER * old.safe):
            # A limit on top of a shorter one counts through all the rounds of that.
            self._first(span, whole if penalty else run)
            rule = "so many passed, and after so long the site let us in again"
        elif self.spread and penalty and self.length and len(run) < NEARLY * old.limit:
            limit = max(1, int(LATE * len(run)))
            self.lesson = replace(old, limit=limit, penalty=penalty, confirmed=old.confirmed + 1)
            rule = "a ban came after fewer requests than before, so the firewall acts late"
        elif len(run) < old.limit / 2 or (
            old.penalty and not self.length and self.passed > (1 + SAME_COUNT) * old.limit
        ):
            self._first(span, run)
            rule = "the site closed after another number of requests than before"
        elif self.is_trying:
            self._lost(old, span, run[-old.limit :])
            rule = "a shorter window was tried, and the site closed"
        elif old.penalty and penalty:
            self.lesson = Lesson(old.limit, SLOWER * old.safe, old.safe, penalty, old.confirmed + 1)
            self.spread, rule = True, "a ban came although the limit was kept"
        else:
            batch = self._last_batch(old, span.reopened) or run
            cycle, shut = span.reopened - batch[0].sent, span.shut_until - batch[0].sent
            self.lesson = Lesson(len(batch), cycle, max(shut, MARGIN), 0.0, old.confirmed + 1)
            rule = "the site closed although the limit was kept"
        assert self.lesson is not None
        if self.lesson.penalty:
            self.log = self.since(span.reopened)
        # A count that was reached with pauses says nothing of a burst, so all of it is spaced.
        self.batches = int(uneven and penalty > 0)
        return rule

    def _first(self, span: Downtime, run: list[Permit]) -> None:
        began, closed = run[0].sent, span.reopened - span.noticed
        cycle = span.reopened - began
        # Waits are rounded up, and probes are a little late.
        safe = float(math.floor(cycle + 10 * MARGIN)) or cycle
        unsafe = (span.since if span.penalty else span.shut_until) - began
        self.lesson = Lesson(len(run), safe, min(max(unsafe, MARGIN), safe), span.penalty)
        by_clock = safe in PRIOR and math.floor(closed + 10 * MARGIN) not in PRIOR
        self.spread = span.penalty > 0 and not (by_clock and cycle - closed > SECOND_WINDOW)
        self.spell = SILENT_SPELL if span.look is Look.SILENCE else SPELL

    def _lost(self, old: Lesson, span: Downtime, batch: list[Permit]) -> None:
        began = batch[0].sent
        shorter = not old.penalty or span.penalty < NEARLY * old.penalty
        # No probe may have gone before the clock's end, so a long ban could pass for a window.
        is_ban = span.look is Look.DENIAL and span.penalty > MINUTE
        by_clock = span.reopened - began < old.safe + 1 and shorter and not is_ban
        unsafe = (span.shut_until if by_clock else span.since) - began
        unsafe = min(max(old.unsafe, self.length, unsafe), old.safe)
        penalty = 0.0 if by_clock else span.penalty
        self.lesson = Lesson(len(batch), old.safe, unsafe, penalty, old.confirmed + 1)
        self.spread = penalty > 0

    def recall(self, lesson: Lesson) -> None:
        """A lesson from elsewhere slows nothing until it has been confirmed."""
        self.lesson, self.spread, self.passed = lesson, lesson.penalty > 0, 0
        self.length = lesson.safe if lesson.confirmed else 0.0
