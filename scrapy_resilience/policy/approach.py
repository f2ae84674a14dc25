"""Settling just under a steady rate that the server shows only by refusing."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

#: The most requests that an estimate is credited with, so that it is still re-tested.
MAX_CONFIDENCE = 60
#: Past this many times the measured rate without a refusal, the limit is gone.
GONE = 30
#: Growth for each success while nothing bounds the rate from above.
SEARCH_GROWTH = 0.25


@dataclass(slots=True)
class Approach:
    #: Requests per second; 0 while not pacing.
    current: float = 0.0
    measured: float = 0.0
    #: The requests that the measurement rests on. It may be low by about two of them.
    confidence: int = 0
    growth: float = 0.0
    passed: int = 0
    #: Recent closures: when their first and last refused requests left, and the successes before.
    marks: list[tuple[float, float, int]] = field(default_factory=list)
    #: When the last requests before the first refusal left.
    first_run: list[float] = field(default_factory=list)
    #: Refusals that came long before the measurement said they could, less those that didn't.
    surprises: int = 0
    #: The highest measurement, and how many have fallen short of the one before since then.
    peak: float = 0.0
    falls: int = 0

    @property
    def futile(self) -> bool:
        """Slowing down has not kept the refusals away, so they aren't about the rate."""
        return self.surprises >= 4 or (self.falls >= 3 and self.measured < 0.7 * self.peak)

    def mark(self, first: float, last: float, successes: int) -> None:
        self.marks = [*self.marks[-4:], (first, last, successes)]

    def measure(self, run: list[float], burst: int, paused: float) -> None:
        """Set the rate after a pause. ``run`` has the send times since the one before."""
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

    def succeeded(self) -> None:
        self.passed += 1
        if self.passed > 4 * self.confidence + 10:
            self.growth = min(self.growth * 1.15, SEARCH_GROWTH)  # the refusal is overdue
        self.current *= 1 + self.growth
        if self.current > GONE * self.measured:
            self.current = 0.0

    def stop(self) -> None:
        self.current = self.peak = 0.0
        self.surprises = self.falls = 0
        self.marks.clear()
