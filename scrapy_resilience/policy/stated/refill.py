"""Finding out from its counts whether a budget refills gradually, and how fast."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.policy.exchange import Permit

#: What we leave unused piles up in the bucket and shows in the next count, so it isn't lost.
SAFE_SHARE = 0.85
#: Refills to measure over, before starting afresh to follow a rate that changes.
SPAN = 40
MAX_DOUBTS = 2
#: Separate refills that must be seen before several requests at once rely on the rate.
SMOOTH = 4


@dataclass(slots=True)
class Reading:
    remaining: float
    sent: float
    counted: float
    answered: float
    #: 0 and None where the server states no reset.
    reset_in: float
    reset_at: float | None
    on_clock: bool
    route: str
    identity: str

    @classmethod
    def of(cls, permit: Permit, window: RateLimit) -> Reading:
        reset_in = window.reset_in
        return cls(
            window.remaining or 0.0,
            permit.sent,
            permit.counted,
            permit.answered,
            reset_in or 0.0,
            None if reset_in is None else permit.answered + reset_in,
            window.reset_on_clock,
            permit.route,
            permit.identity,
        )

    @property
    def exact(self) -> bool:
        """The reset was given to a fraction of a second."""
        return not self.on_clock and self.reset_in % 1 > 0

    @property
    def by_date(self) -> bool:
        """The reset was counted from the Date header, which is rounded too."""
        return self.on_clock and self.reset_in % 1 == 0


@dataclass(slots=True)
class Refill:
    #: Per second, and on the low side. 0 unless the budget was seen to refill gradually.
    rate: float = 0.0
    #: The reading that we measure from, and whether the budget was full before it.
    base: Reading | None = None
    from_full: bool = False
    #: The base stands for the first of all requests, so those beside it were counted later.
    is_first: bool = False
    #: What the requests that were sent after the base have cost.
    later: float = 0.0
    gradual: bool = False
    #: The server has said how fast.
    stated: bool = False
    #: Much of the budget was seen to come back at once.
    stepwise: bool = False
    #: It refills gradually, but only once a second.
    ticks: bool = False
    #: The most seen to have come back since the base, and how often that has risen.
    refilled: float = 0.0
    rises: int = 0
    tested: bool = False
    trickles: int = 0
    quick_refills: int = 0
    doubts: int = 0

    def begin(self, first: Reading, limit: float | None, others: int) -> None:
        """The first answer may have overtaken those of ``others``, which explain its count."""
        self._start_from(first, full=False)
        if limit and 0 < limit - first.remaining <= others + 1:
            self.base = replace(first, remaining=limit - 1)
            self.from_full = self.is_first = True

    def read(self, new: Reading, latest: Reading, limit: float | None, cost: float) -> None:
        base = self.base
        full = limit is not None and new.remaining == limit - cost
        beside_first = base is not None and self.is_first and new.sent < base.answered
        if base is None or (full and not beside_first):
            if base and new.sent >= base.answered and (limit or 0) > cost:
                self._full_again(base, new, cost)
            self._start_from(new, full)
            self.trickles = 0
            return
        self.later += cost * (beside_first or new.sent >= base.answered)
        self.tested |= new.remaining < 1 and not beside_first
        fallen = base.remaining - latest.remaining
        refilled = self.later - fallen
        if refilled > self.refilled:
            self.refilled, self.rises = refilled, self.rises + 1
        if not self.gradual and self.doubts < MAX_DOUBTS:
            self.gradual = self._shows_gradual(base, latest, refilled, limit or base.remaining)
        if self.gradual:
            self._measure(base, latest, refilled, limit)
        elif refilled > 2:
            self.stepwise = True
        if refilled >= (SPAN if self.gradual else 1) and new.answered > base.sent + 1:
            self._start_from(latest, full=False)

    def _full_again(self, base: Reading, new: Reading, cost: float) -> None:
        # A window on the clock may turn over just after we start, but not twice in a second.
        elapsed = new.answered - base.sent
        self.quick_refills = self.quick_refills + 1 if elapsed < 0.8 else 0
        if (self.gradual or self.quick_refills >= 2) and self.doubts < MAX_DOUBTS:
            self.gradual, self.rises = True, self.rises + 1
            self.rate = max(self.rate, SAFE_SHARE * (self.later + cost) / max(elapsed, 0.001))

    def _start_from(self, reading: Reading, full: bool) -> None:
        self.base, self.from_full, self.is_first = reading, full, False
        self.later = self.refilled = 0.0

    def _shows_gradual(self, base: Reading, latest: Reading, refilled: float, limit: float) -> bool:
        if latest.remaining > limit / 2:
            return False  # as likely a window that has just turned over
        if (self.from_full or not self.rises) and self._reset_means_full(base, latest, limit):
            return True
        # No window is shorter than a second, and none ends before its reset.
        no_turnover_for = max(base.reset_in - 1, 1.0 if self.from_full else 0.0)
        if latest.reset_at is None and not self.stepwise:
            no_turnover_for = max(no_turnover_for, 2.0)
        return refilled >= 1 and latest.answered < base.sent + no_turnover_for

    def note_wait(self, before: Reading, after: Reading, limit: float) -> None:
        """Short waits that each bring back a small part are a sliding-window counter's."""
        if before.remaining < 1 and after.sent > before.answered + 0.5:
            small = 1 <= after.remaining <= limit / 2 and max(before.reset_in, after.reset_in) < 1.1
            self.trickles = self.trickles + 1 if small else 0
            self.gradual |= self.trickles >= 2 and self.doubts < MAX_DOUBTS

    @staticmethod
    def _reset_means_full(base: Reading, latest: Reading, limit: float) -> bool:
        """A reset that grows with use is the time until a bucket is full."""
        grown = latest.reset_in - base.reset_in
        more_used = limit - latest.remaining >= 2 * (limit - base.remaining)
        return more_used and grown > (base.reset_in / 2 if latest.exact else 1.01)

    def _measure(
        self, base: Reading, latest: Reading, refilled: float, limit: float | None
    ) -> None:
        # Counts are whole numbers, so all but a full bucket may have held most of one more.
        surely = refilled if self.from_full else refilled - 1
        rate = surely / max(latest.answered - base.sent, 0.001)
        if limit and latest.reset_in and self._reset_means_full(base, latest, limit):
            rate = max(rate, (limit - latest.remaining - 1) / latest.reset_in)
        rate *= SAFE_SHARE
        self.rate = rate if refilled >= SPAN else max(self.rate, rate)

    def state(self, rate: float) -> None:
        """The server has said how fast it refills."""
        self.rate, self.gradual, self.rises = SAFE_SHARE * rate, True, SMOOTH
        self.stated = True

    def doubt(self) -> None:
        """A request sent at the measured rate was refused."""
        self.doubts += 1
        self.ticks, self.trickles = True, 0
        if self.doubts >= MAX_DOUBTS:
            self.rate, self.gradual, self.base = 0.0, False, None

    def refilled_at(self, reading: Reading, missing: float, flying: int) -> float:
        """When ``missing`` will have come back, for a budget that refills gradually."""
        if flying and (self.ticks or self.rises < SMOOTH):
            return math.inf
        moment = reading.counted + missing / self.rate
        if self.base and not self.rises and reading.sent > self.base.answered + 1.1 / self.rate:
            self.ticks = True  # one should have come back by now
        return max(moment, reading.answered + 1) if self.ticks else moment

    def last_request_at(self, reading: Reading, limit: float | None) -> float:
        """When to spend the last of the first budget, so that its answer can show a refill.

        A small, fast bucket would overflow while we wait for its reset, yet looks like a window
        unless the burst lasts long enough for one request to come back.
        """
        if self.tested or self.rises or not (self.base and self.from_full and limit):
            return 0.0
        if self.rate:
            return self.base.answered + 1.2 / self.rate if self.rate > 1 else 0.0
        span = reading.reset_in or 1.0
        return self.base.answered + 1.1 * span / limit if span <= 2 else 0.0

    def next_step_at(self, reading: Reading, gap: float) -> float:
        """A window not yet seen to come back in steps may be letting one through per ``gap``."""
        return 0.0 if self.stepwise else reading.counted + gap
