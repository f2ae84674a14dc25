"""How many requests a second, where the server shows a steady rate only by brief refusals?

What got through between two refusals is a lower bound on the rate. From there it creeps up until
the next refusal, ever more slowly as measurements agree. Refusals that go on however much the
crawl slows down are no limit, and the search is ``futile``.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

#: The most requests that an estimate is credited with, so that it is still re-tested.
MAX_CONFIDENCE = 60
#: Past this many times the measured rate without a refusal, the limit is gone.
GONE = 30
#: Growth for each success while nothing bounds the rate from above.
SEARCH_GROWTH = 0.25
#: The last requests before the first refusal, which show how small a bucket is.
FIRST_SENDS = 32
#: The search is futile after this many surprises, or so many falls to this share of its peak.
SURPRISES, FALLS, FALLEN = 4, 3, 0.7
#: A trial keeps to this share of what has been getting through, which is read from so many pages.
TRIAL_PACE, FEWEST_PAGES = 0.7, 12
#: It is long enough for chance to bring so many failures, and so many decide for chance.
EXPECTED, TELLING = 8, 3


@dataclass(slots=True)
class Trial:
    """Failures between pages that heal may be a limit. Then slowing a little ends them."""

    symptom: str
    rate: float
    since: float
    #: The pages that must still pass for it to be a limit, and the failures that show chance.
    pages: int
    failures: int = TELLING
    #: The latest outcome was a page.
    passing: bool = False

    @classmethod
    def of(cls, symptom: str, sends: list[float], share: float, now: float) -> Trial | None:
        if len(sends) < FEWEST_PAGES or min(sends) == max(sends):
            return None
        rate = TRIAL_PACE * (len(sends) - 1) / (now - min(sends))
        # Requests that were let out just before may not have left yet.
        return cls(symptom, rate, now + 1 / rate, math.ceil(EXPECTED / share))

    def note(self, symptom: str | None) -> None:
        """A run of failures counts once, since the limit may have been spent before the trial."""
        self.pages -= symptom is None
        self.failures -= symptom == self.symptom and self.passing
        self.passing = symptom is None


@dataclass(slots=True)
class RateSearch:
    #: Requests per second; 0 while not pacing.
    current: float = 0.0
    measured: float = 0.0
    #: The requests that the measurement rests on. It may be low by about two of them.
    confidence: int = 0
    growth: float = 0.0
    #: Successes since the rate was set, and those of them at a rate that holds nothing back.
    passed: int = 0
    unpaced: int = 0
    #: Recent closures: when their first and last refused requests left, and the successes before.
    marks: list[tuple[float, float, int]] = field(default_factory=list)
    #: When the last requests before the first refusal left.
    first_run: list[float] = field(default_factory=list)
    #: Refusals that came long before the measurement said they could, less those that didn't.
    surprises: int = 0
    #: The highest measurement, and how many have fallen short of the one before since then.
    peak: float = 0.0
    falls: int = 0
    #: What the server let through before it first refused: the most that its bucket can hold.
    burst: int = 0
    total: int = 0

    @property
    def futile(self) -> bool:
        """Slowing down has not kept the refusals away, so they aren't about the rate."""
        return self.surprises >= SURPRISES or (
            self.falls >= FALLS and self.measured < FALLEN * self.peak
        )

    def mark(self, first: float, last: float, run: list[float]) -> None:
        """Note a closure. ``run`` has the send times of what passed since the one before."""
        if not self.burst:
            self.burst, self.first_run = len(run), run[-FIRST_SENDS:]
        self.total += len(run)
        self.marks = [*self.marks[-4:], (first, last, self.total)]

    def measure(self, run: list[float], paused: float) -> None:
        """Set the rate after a closure that has been marked, and was not the first."""
        burst = self.burst
        if self.current:
            early = len(run) < self.confidence / 2
            self.surprises = self.surprises + 1 if early else max(0, self.surprises - 1)
            if early and self.surprises > 1:
                del self.marks[:-2]  # the limit has dropped, so older refusals mislead
        rate, confidence = max(self._lower_bounds(run, burst))
        while (smaller := self._bucket(burst, rate)) < burst:
            burst, (rate, confidence) = smaller, max(self._lower_bounds(run, smaller))
        if self.current:
            rate = min(rate, 0.95 * self.current)
            if abs(rate - self.measured) < 0.1 * rate:
                confidence = max(confidence, 2 * self.confidence)  # two measurements agree
        elif len(run) >= burst:
            # The bucket filled up during the pause, so the rate may be far higher.
            rate, confidence = rate * (2 if burst == 1 else 1), 0
        else:
            rate = max(rate, 0.5 / max(paused, 1.0))  # room for one came back during the pause
        self.falls = 0 if rate > self.peak else self.falls + (rate < 0.95 * self.measured)
        self.peak = max(self.peak, rate if confidence else 0.0)  # a guess is no measurement
        self.current = self.measured = rate
        self.confidence = max(2, min(confidence, MAX_CONFIDENCE))
        # This uses up the margin of error, and meets the next refusal, in about four times as
        # many requests as the measurement took.
        self.growth = 0.6 / self.confidence**2 if confidence else SEARCH_GROWTH / burst**0.5
        self.passed = 0

    def _bucket(self, most: int, rate: float) -> int:
        """What the bucket can hold, given that ``rate`` flowed in while it was first emptied."""
        run = self.first_run
        drawn = [count - rate * (run[-1] - sent) for count, sent in enumerate(reversed(run), 1)]
        whole = len(run) >= most or (drawn and drawn[-1] < max(drawn) / 2)
        return min(most, math.ceil(max(drawn, default=most) - 0.2)) if whole else most

    def search(self, rate: float) -> None:
        self.current = self.measured = rate
        self.confidence, self.growth, self.passed = 2, SEARCH_GROWTH / 2, 0

    def _lower_bounds(self, run: list[float], burst: int) -> list[tuple[float, int]]:
        # The bucket was empty at each refusal, so what passed between two is what flowed in.
        end, _, total = self.marks[-1]
        bounds = [
            (max(total - count - 1, 0.8) / max(end - start, 0.001), total - count)
            for _, start, count in self.marks[:-1]
        ]
        # A bucket that overflowed meanwhile hides from that, but not from this: what passed
        # in any stretch, beyond one full bucket, flowed in during the stretch.
        counts = {burst + 2**step for step in range(8)}
        return bounds + [
            ((count - burst) / max(run[-1] - run[-count], 0.001) * 0.97, 2 * count)
            for count in counts
            if count <= len(run)
        ]

    def succeeded(self, *, may_grow: bool) -> None:
        if not may_grow and self.confidence > 2:  # a mere guess has to be bettered in any case
            return
        self.passed += 1
        if self.passed > 4 * self.confidence + 10:
            self.growth = min(self.growth * 1.15, SEARCH_GROWTH)  # the refusal is overdue
        self.current = min(self.current * (1 + self.growth), GONE * self.measured)
        self.unpaced = self.unpaced + 1 if self.current == GONE * self.measured else 0
        if self.unpaced > 2 * self.burst:  # a bucket's worth passes at any rate
            self.current = 0.0
