"""One window of a budget that the server counts for us in its responses.

Requests go while the count covers them. Once it is spent, one request goes when the budget
should have refilled, and its answer says how much came back. A count that has never moved may be
a constant, and a spent one may not be enforced, so one request tests a wait that would cost dear.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.policy.backoff import ROUND_LENGTHS, next_guess
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import CHEAP_WAIT, MARGIN, History, Window
from scrapy_resilience.policy.stated.costs import Costs
from scrapy_resilience.policy.stated.refill import SAFE_SHARE, Reading, Refill

#: Servers round their reset to a second, some up and some down.
ROUNDING = 1.0
#: Past this, a second of rounding is too small a share of the window to risk a refusal for.
SHORT_WINDOW = 10
#: The longest pause between tries at a budget whose reset is not stated.
LONGEST_GUESS = 300.0
#: Tries in a row that pass at such a budget, after which it is taken not to be enforced.
LUCKY_GUESSES = 3
MAX_HISTORY = 10_000
#: Seconds over which a burst may be spread when we would only wait after it.
SPREAD_OVER = 0.75

# How far to trust an inferred window. Each try that comes slightly too early moves one on.
RESET_ROUNDED_UP, RESET_EXACT, RESET_ROUNDED_DOWN, CLOCK_BEHIND = range(4)


@dataclass(slots=True)
class Counter:
    limit: float | None
    #: Answers that may have been the last one counted, since none was sent after they came.
    recent: list[Reading] = field(default_factory=list)
    #: The one of them that tells what is left. A counter is read as soon as it is made.
    reading: Reading = field(init=False)
    history: History = field(default_factory=History)
    refill: Refill = field(default_factory=Refill)
    costs: Costs = field(default_factory=Costs)
    last_sent: float = 0.0
    #: Requests since the last reading that may have been counted but did not show the count.
    unreported: int = 0
    stated_length: float | None = None
    #: The reset shown by the first request of a window: its length, give or take rounding.
    opening_reset: float | None = None
    #: The length found by trying, where the server states no reset.
    found_length: float | None = None
    rounding: int = RESET_ROUNDED_UP
    spent_at: float | None = None
    #: It has been seen to move, so it is no constant.
    moves: bool = False
    #: It has been seen to refill gradually while some of it was left.
    refills: bool = False
    #: Requests in a row, each sent after the last was answered, that left it as it was.
    repeats: int = 0
    #: Requests pass whatever it says, so it is not heeded until it moves or the server refuses.
    idle: bool = False
    #: The unbroken run of refusals: its bursts, its start, and when the latest burst came.
    refusals: int = 0
    refused_since: float = 0.0
    refused_at: float = 0.0
    told_until: float = 0.0
    #: The whole budget was seen to come back at once.
    fixed: bool = False
    #: How often a wait has ended with only part of the budget back.
    waves: int = 0
    #: A count has not agreed with our own record of a moving window.
    contradicted: bool = False

    def read(self, permit: Permit, window: RateLimit, flying: Sequence[Permit]) -> None:
        """Take in a success. The ``flying`` requests may have been counted before it."""
        reading = Reading.of(permit, window)
        self.history.add(permit.counted, min(self.limit or 1, MAX_HISTORY))
        before = self.reading if self.recent else None
        if (
            before is None
            or self.costs.known
            or self.costs.pending
            or before.remaining - reading.remaining > permit.crowd + len(flying) + self.unreported
        ):
            settled = flying[0].sent if flying else math.inf
            self.costs.read(before, reading, window, self.refill.rate / SAFE_SHARE, settled)
        cost = self.costs.of(permit.route) if self.costs.known else 1.0
        if before:
            self._check_belief(before, reading, cost)
        self._compare(reading)
        self._keep(reading, permit, window)
        if before is None and flying:
            self.refill.begin(reading, self.limit, len(flying))
        else:
            self.refill.read(reading, self.reading, self.limit, cost if self.costs.sure else 1.0)
        if window.refill_rate:
            self.refill.state(window.refill_rate)
        self.refusals = 0
        self.spent_at = permit.answered if self.reading.remaining < cost else None
        if self.spent_at:
            self.contradicted |= self._belies_length()

    def _check_belief(self, before: Reading, reading: Reading, cost: float) -> None:
        self.refills |= self.refill.gradual and reading.remaining >= cost
        if reading.remaining != before.remaining:
            self.moves, self.repeats = True, 0
            self.idle = self.idle and reading.remaining < cost
        elif reading.sent >= before.answered:
            self.repeats += 1
            self.idle |= self.repeats >= 2 and not self.moves and self.limit != 1
        if before.remaining < cost and reading.remaining < cost and not self.refusals:
            self.idle |= before.answered <= reading.sent < self._due(cost) - CHEAP_WAIT
            # With no reset to go by, each guess that passes looks like a refill of one.
            guessed = reading.reset_at is None and not (self.refused_at or self.refills)
            self.idle |= guessed and self.repeats >= LUCKY_GUESSES and self.limit != 1

    def _keep(self, reading: Reading, permit: Permit, window: RateLimit) -> None:
        self.stated_length = window.window
        self.last_sent = max(self.last_sent, permit.sent)
        if not self.recent or permit.sent >= self.reading.answered:
            self.unreported = 0
        # Answers overtake each other; of those that overlap, the lowest count is the latest.
        recent, self.recent, self.reading = self.recent, [reading], reading
        for other in recent:
            if other.answered > self.last_sent:
                self.recent.append(other)
                if other.remaining < self.reading.remaining:
                    self.reading = other

    def refused(self, permit: Permit, window: RateLimit, told: float | None) -> None:
        """The server refused, and shows this count as spent."""
        if permit.sent >= self.refused_at:  # one step for each burst
            self.refused_since = self.refused_since if self.refusals else permit.sent
            self.refusals, self.refused_at = self.refusals + 1, permit.answered
            too_early = self.spent_at is not None and self.spent_at <= permit.sent
            if self.refill.rate:
                self.refill.doubt()
            elif too_early and window.reset_in is not None and window.reset_in <= ROUNDING:
                self.rounding = min(self.rounding + 1, CLOCK_BEHIND)
        reading = Reading.of(permit, window)
        self.costs.refused(reading, window)
        self._keep(reading, permit, window)
        self.idle, self.spent_at = False, self.spent_at or permit.answered
        self.contradicted |= bool(self.found_length or reading.reset_at)
        if told is not None:
            self.told_until = permit.answered + told

    def _compare(self, reading: Reading) -> None:
        """See what a success shows about the window, against the reading before it."""
        if not self.limit:
            return
        if self.spent_at and reading.reset_at is None:
            self._find_length(reading, self.limit)
        if reading.remaining == self.limit - 1:
            self._opened(reading)
        elif self.spent_at:
            self._partly_refilled(reading, self.limit)

    def _opened(self, reading: Reading) -> None:
        if self.spent_at is not None and not self.refill.gradual and (self.limit or 0) > 4:
            # A moving window would still have held the last request.
            self.fixed = reading.answered < self.reading.sent + (self.length or 0)
        if reading.reset_at is not None:
            start = reading.sent if reading.on_clock else reading.answered
            seen, before = round(reading.reset_at - start, 3), self.opening_reset or 0.0
            seen -= ROUNDING if reading.by_date else 0.0
            # Of two lengths that were rounded up, the shorter is nearer the truth.
            if not (self.rounding == RESET_ROUNDED_UP and 1 <= before < seen < before + ROUNDING):
                self.opening_reset = seen

    def _find_length(self, reading: Reading, limit: float) -> None:
        """With no reset stated, the first success after a wait shows how long the window is."""
        opened, found = self.history.back(limit + 1), self.found_length
        # Only a refusal shows that the window is longer than we thought.
        if opened and (found is None or self.refusals):
            self.found_length = max(math.floor(reading.sent - opened), found or 0) or None

    def _partly_refilled(self, reading: Reading, limit: float) -> None:
        length, newest_gone = self._length(), self.history.back(limit - reading.remaining + 1)
        self.waves += reading.sent > self.reading.answered + (self.length or math.inf) / 4
        if length and newest_gone and reading.sent >= self.reading.answered:
            # More has come back than a moving window would have let go of.
            round_trip = reading.answered - reading.sent
            self.contradicted |= newest_gone + length > reading.answered + round_trip
        if not reading.exact and (self.contradicted or not length):
            self.refill.note_wait(self.reading, reading, limit)

    def spare(self, route: str, busy: Sequence[str], reserve: float) -> float:
        """How many more requests on ``route`` the last count covers, after those on ``busy``."""
        if self.idle:
            return math.inf
        left = self.reading.remaining - math.floor(reserve * (self.limit or 0))
        if not self.costs.known:
            return left - len(busy) - self.unreported
        return (left - sum(map(self.costs.of, busy))) / self.costs.of(route) - self.unreported

    def ready_at(self, route: str, busy: Sequence[str], reserve: float, longest: float) -> float:
        """A wait beyond ``longest`` would end the crawl, so it is tested first."""
        spare, flying = self.spare(route, busy, reserve), len(busy)
        if spare >= 1:
            return self.refill.last_request_at(self.reading, self.limit) if spare < 2 else 0.0
        cost = self.costs.of(route)
        if self.refill.rate and flying < (self.limit or 1) / cost:
            refilled = self.refill.refilled_at(self.reading, (1 - spare) * cost, flying)
            sure = flying or self.refill.stated
            ready = max(self.told_until, refilled if sure else min(refilled, self.reset_at()))
        else:
            ready = self._next_expiry(flying, reserve) if flying else self.reset_at()
        believed = longest if self.moves or self.limit == 1 else CHEAP_WAIT
        untested = not self.refusals and self.spare(route, (), 0.0) < 1
        if untested and self.reading.answered + believed < ready:
            return math.inf if flying else 0.0
        return ready

    def _due(self, cost: float) -> float:
        """When a spent budget should have room for one more."""
        reading, rate = self.reading, self.refill.rate
        return reading.counted + (cost - reading.remaining) / rate if rate else self.reset_at()

    def _next_expiry(self, flying: int, reserve: float) -> float:
        """Follow a moving window by our own record, once the counts have borne it out."""
        length, reading = self._length() or self.found_length, self.reading
        if not length or not self.limit or self.waves < 2 or self.fixed or self.contradicted:
            return math.inf
        window = Window(int(self.limit - math.floor(reserve * self.limit)), length)
        if len(self.history.times) < window.limit - flying:
            return math.inf
        expiry = window.ready_at(self.history, flying)
        # After a real wait, one request goes first.
        return expiry if reading.sent < expiry < reading.answered + length / 4 else math.inf

    def enough_at_once(self, now: float, usual: float, busy: Sequence[str], backlog: int) -> bool:
        """Whether the requests in flight will use up a fixed window early, without more.

        A second limit that shows only when it refuses will refuse all that are in flight.
        """
        spare, flying = self.spare(self.reading.route, busy, 0.0), len(busy)
        if not self.fixed or not self.refill.base or backlog <= spare:
            return False
        left = self.refill.base.sent + SPREAD_OVER - now
        return flying * left > spare * usual > 0

    @property
    def length(self) -> float | None:
        """The window's length, as far as it is known."""
        return self.stated_length or self.found_length or self._length() or self.opening_reset

    def reset_at(self) -> float:
        """When to expect more of the budget."""
        reading = self.reading
        expected = self._expected_reset() if reading.reset_at is None else self._refined_reset()
        if self.told_until > reading.answered:
            # Retry-After wins over a distant reset, but a near one shows it was rounded down.
            near = reading.reset_at is not None and expected < self.told_until + 1.5 * ROUNDING
            return max(self.told_until, expected) if near else self.told_until
        if expected > reading.sent:
            return expected
        spent_at = self.spent_at or reading.answered
        opened = self._oldest() or spent_at
        if reading.reset_at is not None and reading.answered - spent_at < ROUNDING:
            return reading.answered + ROUNDING / 4  # a reset of "now" is less than a second away
        return next_guess(reading.sent, opened, spent_at, LONGEST_GUESS)

    def _oldest(self) -> float | None:
        """When the oldest request that still counts was counted, if they are all ours."""
        if self.limit is None or self.costs.known:
            return None
        return self.history.back(self.limit - self.reading.remaining)

    def _expected_reset(self) -> float:
        length = self.stated_length or self.found_length
        oldest = self._oldest()
        return oldest + length + MARGIN if length and oldest else 0.0

    def _refined_reset(self) -> float:
        """The stated reset, with its rounding undone where our own record allows."""
        reading = self.reading
        stated = reading.reset_at or 0.0
        if stated <= reading.answered:  # it came while the answer was on its way
            own = self._inferred_reset() if self.rounding == RESET_ROUNDED_UP else None
            return own if own and own < reading.answered + ROUNDING / 4 else 0.0
        # Against a long wait, a second's allowance for the server's clock costs nothing.
        padded = stated + MARGIN + min(1.5, max(0.0, stated - reading.answered - SHORT_WINDOW) / 50)
        padded += ROUNDING if self.rounding >= RESET_ROUNDED_DOWN else 0.0
        inferred = self._inferred_reset()
        if inferred is None or self._belies_length():
            return padded
        if reading.on_clock and self.rounding == RESET_ROUNDED_UP:
            inferred = min(inferred, padded)
        gap = (self._length() or 0.0) / (self.limit or 1)
        return max(inferred, self.refill.next_step_at(reading, gap))

    def _inferred_reset(self) -> float | None:
        length, oldest = self._length(), self._oldest()
        if self.reading.exact or not length or oldest is None:
            return None
        return oldest + length * 1.0005 + MARGIN

    def _belies_length(self) -> bool:
        """The stated reset is further from the one by our own record than rounding explains."""
        reading, inferred = self.reading, self._inferred_reset()
        if inferred is None or (reading.reset_at or 0.0) <= reading.answered:
            return False
        off_by = abs(inferred - (reading.reset_at or 0.0)) - (reading.answered - reading.sent)
        return inferred <= reading.sent or off_by > ROUNDING * (1 + reading.by_date) + 0.1

    def _length(self) -> float | None:
        seen = self.opening_reset
        if self.stated_length and self.rounding == RESET_ROUNDED_UP:
            return self.stated_length
        if seen is None or self.rounding == CLOCK_BEHIND:
            return None
        if not self.reading.on_clock:
            return seen + min(self.rounding, 1)
        if self.rounding == RESET_EXACT:
            return None
        if self.rounding == RESET_ROUNDED_DOWN:
            return math.ceil(seen)
        if seen < SHORT_WINDOW:
            return math.floor(seen)
        return next((length for length in ROUND_LENGTHS if abs(length - seen) < ROUNDING), None)

    def even_gap(self, now: float, route: str, busy: Sequence[str], reserve: float) -> float:
        """The gap between requests that spreads what is left over the rest of the window."""
        if self.refill.rate:
            return self.costs.of(route) / self.refill.rate
        length = self.length
        usual = length / (self.limit * (1 - reserve)) if length and self.limit else 0.0
        spare, reset_at = self.spare(route, busy, reserve), self.reading.reset_at
        if reset_at is None or spare < 1:
            return usual
        return max(usual, (reset_at - now) / (spare + 1))
