"""Whether the keys, proxies and routes of one scope really share its budget.

They are taken to, until a count contradicts it or one of them gets through while another is shut
out. To find that out, one that has not been refused may scout during a wait.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from scrapy_resilience.bounded import trim
from scrapy_resilience.diagnosis.model import Diagnosis, RateLimit
from scrapy_resilience.policy.blame import UNLIKELY, streak
from scrapy_resilience.policy.budgets import Budgets
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.counter import Counter
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import CHEAP_WAIT

MAX_MEMBERS = 64
#: Counts that show a budget to be shared, or not, where one alone proves little.
CONVINCING = 3
#: Identities that may be refused in one closure before it is taken to hold for all.
MAX_SHUT_OUT = 10
#: Pages in a row that fail with one identity, while others pass, before it is set apart.
STRIKES = 3


def identity_of(credential: str, proxy: str) -> str:
    """Both are names that are fit to be shown."""
    return f"{credential}|{proxy}" if credential or proxy else ""


def credential_in(identity: str) -> str:
    return identity.partition("|")[0]


@dataclass(slots=True)
class Members:
    #: Successes since the last closure, by identity and by route.
    identities: dict[str, int] = field(default_factory=dict)
    routes: dict[str, int] = field(default_factory=dict)
    #: By identity: the pages that have failed since its last success, and when the first left.
    strikes: dict[str, tuple[int, float]] = field(default_factory=dict)
    #: All successes, and the strikes that they have cleared.
    successes: int = 0
    spared: int = 0
    #: Counts of different identities that fell as one, less those that didn't.
    agreement: int = 0
    oddities: int = 0
    refused_scouts: list[str] = field(default_factory=list)
    #: A closure has been seen to hold for several routes, or for several identities.
    routes_share: bool = False
    identities_share: bool = False
    #: Setting identities apart by their counts has proved a mistake.
    loyal: bool = False
    #: Refusals that came although the count showed room.
    surprises: int = 0

    def passed(self, permit: Permit) -> None:
        identities, routes = self.identities, self.routes
        if permit.identity in identities or len(identities) < MAX_MEMBERS:
            identities[permit.identity] = identities.get(permit.identity, 0) + 1
        routes[permit.route] = routes.get(permit.route, 0) + 1
        self.successes += 1
        if self.strikes:
            self.spared += self.strikes.pop(permit.identity, (0, 0.0))[0]

    def may_have_passed(self, identity: str) -> bool:
        return identity in self.identities or len(self.identities) >= MAX_MEMBERS

    def strike(self, permit: Permit, passed_at: float) -> bool:
        """Note a page's first failure. True if its identity fails where others get through."""
        count, since = self.strikes.get(permit.identity, (0, permit.sent))
        self.strikes[permit.identity] = count + 1, since
        trim(self.strikes, MAX_MEMBERS)
        # Where those that work fail now and then too, a few in a row may be chance.
        chance = self.spared / (self.spared + self.successes + 1)
        return count + 1 >= max(STRIKES, streak(chance, UNLIKELY)) and passed_at > since

    def may_scout_closure(self, closure: Closure, route: str | None, identity: str | None) -> bool:
        """None stands for any route or identity but those that were refused."""
        by_route = not self.routes_share and len(closure.routes) == 1 and not closure.scouted
        if by_route and route not in closure.routes and next(iter(closure.routes)) in self.routes:
            return True
        if identity in closure.identities or len(closure.identities) >= MAX_SHUT_OUT:
            return False
        return any(closure.identities) and not (self.identities_share and closure.scouted)

    def may_scout_count(self, counters: list[Counter], identity: str | None) -> bool:
        readers = [counter.reading.identity for counter in counters]
        if identity in readers or identity in self.refused_scouts or not any(readers):
            return False
        if self.agreement < CONVINCING:
            return len(self.refused_scouts) < CONVINCING
        if self.refused_scouts or len(self.identities) >= MAX_MEMBERS:
            return False
        return identity is None or credential_in(identity) not in map(
            credential_in, self.identities
        )

    def closed(self, closure: Closure) -> None:
        self.routes_share |= len(closure.routes) > 1
        self.identities_share |= len(closure.identities) > 1
        self.identities = dict.fromkeys(self.identities, 0)
        self.routes = dict.fromkeys(self.routes, 0)

    def is_stranger(
        self, budgets: Budgets, permit: Permit, diagnosis: Diagnosis, flying: int
    ) -> bool:
        """Whether an answer's counts cannot be those that other identities have seen."""
        others = [c for c in budgets.of(permit.route) if c.reading.identity != permit.identity]
        for window in diagnosis.windows if others else ():
            if window.remaining is None:
                continue
            counter = budgets.find(permit.route, diagnosis, window)
            if counter is None:
                # A budget of another size, unless it is another route's.
                known = permit.route in budgets.routes.known or not budgets.split
                return known and permit.identity not in self.identities
            if counter in others and self._disagrees(counter, permit, window, flying):
                return True
        return False

    @staticmethod
    def continues(budgets: Budgets, permit: Permit, diagnosis: Diagnosis) -> bool:
        counted = [window for window in diagnosis.windows if window.remaining is not None]
        for window in counted:
            counter = budgets.find(permit.route, diagnosis, window)
            if counter is None:
                return False
            old, cost = counter.reading, counter.costs.most
            fall = old.remaining - (window.remaining or 0)
            reset_at = permit.answered + (window.reset_in or 0)
            same_window = old.reset_at is None or abs(old.reset_at - reset_at) < 1.5
            if not (same_window and 0 < fall <= (permit.crowd + 1) * cost):
                return False
        return bool(counted)

    def _disagrees(self, counter: Counter, permit: Permit, window: RateLimit, flying: int) -> bool:
        old, limit = counter.reading, counter.limit or counter.reading.remaining
        elapsed = permit.answered - old.sent
        if elapsed > max(old.reset_in - 1, 0.8):
            return False  # it may have been reset meanwhile
        rise, cost = (window.remaining or 0) - old.remaining, counter.costs.most
        jitter = (max(permit.crowd, flying) + 4) * cost + 2 * counter.refill.rate * elapsed
        if rise > jitter + limit / 4 * self.loyal:
            return True
        if -rise > jitter + limit / 10 and permit.identity not in self.identities:
            return True
        if self.loyal or counter.refill.gradual:
            return False
        # One count cannot show the same twice, nor rise for a request that left later.
        shown = (each.remaining for each in counter.recent if each.identity != permit.identity)
        twice = any(count == window.remaining for count in shown if count)
        odd = twice or (rise > 0 and permit.sent >= old.answered)
        self.agreement = (
            min(self.agreement + 1, 2 * CONVINCING) if not odd else min(self.agreement, 0) - 1
        )
        self.oddities += odd
        return odd and (old.reset_in > CHEAP_WAIT or self.oddities >= CONVINCING)
