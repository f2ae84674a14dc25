"""A scope's counters, and the routes that draw on each.

Routes are taken to share a counter of the same name and size until the counts show otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import Diagnosis, RateLimit
from scrapy_resilience.digests import digest
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import MARGIN, MINUTE
from scrapy_resilience.policy.routes import Key, Route, Routes
from scrapy_resilience.policy.stated.counter import Counter

MAX_COUNTERS = 128
#: A counter that this many successes in a row leave out no longer applies to the route.
MAX_MISSES = 3
#: The answers by which a route is judged to have a count of its own.
FIRST_ANSWERS = 16


@dataclass(slots=True)
class Budgets:
    routes: Routes = field(default_factory=Routes)
    counters: dict[Key, Counter] = field(default_factory=dict)
    #: Two routes were seen to draw on one counter, so a new route probably does too.
    shared: bool = False
    #: Two routes were seen to draw on different ones.
    split: bool = False

    @property
    def may_differ(self) -> bool:
        """Whether one route may have room while another has not."""
        if self.split or not self.counters:
            return self.split
        return not self.shared or any(counter.costs.known for counter in self.counters.values())

    def keys(self, route: str) -> list[Key]:
        found = self.routes.find(route)
        return found.counters if found else []

    def of(self, route: str) -> list[Counter]:
        return [self.counters[key] for key in self.keys(route)]

    def drawing(self, key: Key, busy: list[str]) -> list[str]:
        """Those of the ``busy`` routes that draw on a counter."""
        return [route for route in busy if key in self.keys(route)] if self.split else busy

    def ready_at(self, route: str, busy: list[str], reserve: float, longest: float) -> float:
        if not self.shared and route in busy and route not in self.routes.known:
            return math.inf  # its first answer will show which budget it draws on
        ready = 0.0
        for key in self.keys(route):
            drawing = self.drawing(key, busy)
            ready = max(ready, self.counters[key].ready_at(route, drawing, reserve, longest))
        return 0.0 if ready and self._may_scout(route, busy) else ready

    def _may_scout(self, route: str, busy: list[str]) -> bool:
        """One request may find out if a new route has a budget of its own."""
        known = self.routes.known
        return (
            not self.shared
            and route not in known
            and all(other in known for other in busy)
            and not any(other.refused for other in known.values())
            and all(self.counters[key].history.back(2) for key in self.keys(route))
        )

    def overtaken(self, permit: Permit) -> bool:
        return any(self.counters[key].last_sent > permit.sent for key in self.keys(permit.route))

    def unreported(self, permit: Permit, *, sure: bool = False) -> None:
        """Its count is not read. ``sure``: it is known to have been counted."""
        for key in self.keys(permit.route) if self.counters else ():
            counter = self.counters[key]
            counter.history.add(permit.counted, counter.limit or 1)
            counter.unreported += permit.sent >= counter.reading.sent
            counter.refill.later += sure

    def passed(self, permit: Permit, diagnosis: Diagnosis, flying: Sequence[Permit]) -> None:
        route = self.routes.add(permit.route)
        route.answered += 1
        shown = []
        for window in diagnosis.windows:
            if window.remaining is not None:
                if route.answered <= FIRST_ANSWERS:
                    self._find_owner(route, permit, diagnosis, window)
                key = key_of(route, diagnosis, window)
                self._counter(key, window).read(permit, window, flying)
                shown.append(key)
        if shown != route.counters or route.answered == 1:
            self._link(route, shown)
        else:
            route.misses = 0

    def find(self, route: str, diagnosis: Diagnosis, window: RateLimit) -> Counter | None:
        return self.counters.get(key_of(self.routes.find(route) or Route(), diagnosis, window))

    def _counter(self, key: Key, window: RateLimit) -> Counter:
        if key not in self.counters:
            if len(self.counters) >= MAX_COUNTERS:
                self._drop(min(self.counters, key=lambda old: self.counters[old].last_sent))
            self.counters[key] = Counter(window.limit)
        return self.counters[key]

    def _drop(self, key: Key) -> None:
        del self.counters[key]
        for route in self.routes.known.values():
            route.counters = [other for other in route.counters if other != key]

    def _link(self, route: Route, shown: list[Key]) -> None:
        # Some servers show only the window that is closest to its limit.
        missed = [key for key in route.counters if key not in shown]
        route.misses = route.misses + 1 if missed else 0
        if route.misses >= MAX_MISSES:
            missed, route.misses = [], 0
        for key in missed:
            self.counters[key].unreported += 1
        route.counters = [key for key in shown + missed if key in self.counters]
        others = [r for r in self.routes.known.values() if r is not route and r.answered]
        self.shared |= any(key in other.counters for other in others for key in shown)
        self.split |= any(set(other.counters) != set(route.counters) for other in others)

    def _find_owner(
        self, route: Route, permit: Permit, diagnosis: Diagnosis, window: RateLimit
    ) -> None:
        """Tell routes that share a count from routes that only have the same limit."""
        if window.limit is None or window.remaining is None or diagnosis.bucket:
            return
        used = window.limit - window.remaining
        counter = self.counters.get(key_of(route, diagnosis, window))
        if route.owner:
            if used > 1.5 * route.answered + 4 and not route.refused:
                route.owner, route.counters = "", []  # it falls faster than this route explains
        elif counter and route.answered <= used <= 4 and not counter.refill.gradual:
            earlier = counter.reading
            same_window = permit.answered < earlier.sent + max(earlier.reset_in - 1, 0.5)
            if permit.sent >= earlier.answered:
                apart = route.answered == 1 and window.remaining >= earlier.remaining
            else:  # answers overtake each other, but no more can have come than were counted
                counted = counter.history.back(max(used, window.limit - earlier.remaining))
                apart = earlier.route != permit.route and (counted or 0) > permit.sent - MARGIN
            if same_window and apart:
                route.owner = permit.route

    def refused(self, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Note the counts that are spent. False if none of them explains the refusal."""
        route, found = self.routes.add(permit.route), False
        route.refused = True
        for window in diagnosis.windows:
            key = key_of(route, diagnosis, window)
            counter = self.counters.get(key)
            if window.remaining is None:
                continue
            if counter is None:
                # One that no success has shown is of use only if nothing else says when to try.
                explains = window.remaining < 1 and not self.counters and window.reset_in is None
            else:
                cost = window.cost or (counter.costs.most if counter.costs.known else 1)
                explains = window.remaining < cost and (counter.moves or not counter.idle)
            # A wait far beyond the count's own reset has another cause, such as the page.
            beyond = window.reset_in is not None and window.reset_in + MINUTE < (
                diagnosis.retry_after or 0
            )
            if explains and not beyond:
                self._counter(key, window).refused(permit, window, diagnosis.retry_after)
                if key not in route.counters:
                    self._link(route, [*route.counters, key])
                found = True
        return found


def key_of(route: Route, diagnosis: Diagnosis, window: RateLimit) -> Key:
    # A fleet's other workers tell these names only as digests, before we have seen them ourselves.
    bucket = diagnosis.bucket and digest(diagnosis.bucket)
    return route.owner, bucket, digest(window.name), window.limit
