"""What each route's requests cost, for a budget that is counted in points or tokens."""

from __future__ import annotations

import math
from bisect import insort
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.policy.stated.refill import Reading

#: The latest falls of the count by which a route's cost is judged.
SAMPLES = 9
#: Requests that leave within this many seconds may arrive in any order.
TOGETHER = 0.03


@dataclass(slots=True)
class Costs:
    #: By route. Empty while every request is taken to cost 1.
    known: dict[str, float] = field(default_factory=dict)
    falls: dict[str, list[float]] = field(default_factory=dict)
    #: Readings in the order of sending, from the last whose fall has been taken.
    pending: list[Reading] = field(default_factory=list)
    #: The server says what each request cost.
    stated: bool = False

    @property
    def most(self) -> float:
        return max(self.known.values(), default=1.0)

    @property
    def mean(self) -> float:
        costs = [cost for route, cost in self.known.items() if route in self.falls]
        return sum(costs) / len(costs) if costs and self.sure else 1.0

    @property
    def sure(self) -> bool:
        """A guess, or a few falls, may only be others' use or answers that swapped places."""
        return self.stated or sum(map(len, self.falls.values())) > SAMPLES // 2

    def of(self, route: str) -> float:
        return self.known.get(route) or self.most

    def read(
        self, before: Reading | None, new: Reading, window: RateLimit, rate: float, settled: float
    ) -> None:
        """The fall between two requests that left in a row is the second one's cost."""
        if window.cost is not None:
            self.stated = True
            self._sample(new.route, window.cost)
            return
        if before is None:
            # What is missing at the start may be this request's cost, or others' use.
            guess = min((window.limit or 0) - new.remaining, new.remaining / 2)
            self.known = {new.route: guess} if guess > 1 else {}
        pending = self.pending = self.pending or ([before] if before else [])
        insort(pending, new, lo=min(1, len(pending)), key=lambda reading: reading.sent)
        while len(pending) > 1 and pending[1].sent + TOGETHER <= settled:
            # Of those that left together, the one with the highest count arrived first.
            together = [r for r in pending[1:] if r.sent < pending[1].sent + TOGETHER]
            pending[1 : 1 + len(together)] = sorted(together, key=lambda r: -r.remaining)
            first, second = pending.pop(0), pending[0]
            refilled = rate * max(0.0, second.sent - first.sent)
            fall = min(first.remaining + refilled, window.limit or math.inf) - second.remaining
            # The rate is itself measured in costs, so each would drive the other up.
            clean = refilled < self.most / 10 or len(self.falls.get(second.route, ())) < 3
            # A large rise is a new window. A small one is two requests that swapped places.
            if clean and fall > -4 * self.most and (fall > 0 or second.sent < first.answered):
                self._sample(second.route, fall)
        # Readings that are still pending may hold the first sign of a cost.
        if self.most == 1 and (len(pending) < 2 or sum(map(len, self.falls.values())) >= SAMPLES):
            self.known, self.falls, self.pending = {}, {}, []

    def refused(self, reading: Reading, window: RateLimit) -> None:
        """It did not fit in what was left."""
        if reading.remaining >= 1:
            cost = window.cost or reading.remaining + 1
            self.known[reading.route] = max(cost, self.known.get(reading.route, 0.0))

    def _sample(self, route: str, fall: float) -> None:
        falls = self.falls[route] = [*self.falls.get(route, ())[1 - SAMPLES :], fall]
        ordered = sorted(falls)
        # Swapped answers and other clients spoil single falls, but not most of them.
        weighted = ordered[(len(falls) - 1) // 2] >= 1.5 and sum(falls) >= 1.5 * len(falls)
        self.known[route] = ordered[len(falls) * 2 // 3] if weighted else 1.0
