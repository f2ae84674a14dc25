"""Whether the keys and proxies of one scope really share its stated budget.

They are taken to, until a count contradicts it. To find that out, one that has not been refused
may scout during a wait.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import Diagnosis, RateLimit
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import CHEAP_WAIT
from scrapy_resilience.policy.stated.budgets import Budgets
from scrapy_resilience.policy.stated.counter import Counter

MAX_MEMBERS = 64
#: Counts that show a budget to be shared, or not, where one alone proves little.
CONVINCING = 3


def identity_of(credential: str, proxy: str) -> str:
    """Both are names that are fit to be shown."""
    return f"{credential}|{proxy}" if credential or proxy else ""


def credential_in(identity: str) -> str:
    return identity.partition("|")[0]


def proxy_in(identity: str) -> str:
    return identity.partition("|")[2]


@dataclass(slots=True)
class Members:
    #: Those that have got a page.
    identities: set[str] = field(default_factory=set)
    #: Counts of different identities that fell as one, less those that didn't.
    agreement: int = 0
    oddities: int = 0
    refused_scouts: list[str] = field(default_factory=list)
    #: Setting identities apart by their counts has proved a mistake.
    loyal: bool = False
    #: Refusals that came although the count showed room.
    surprises: int = 0

    def passed(self, permit: Permit) -> None:
        if len(self.identities) < MAX_MEMBERS:
            self.identities.add(permit.identity)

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
                known = permit.route in budgets.routes.known or not (
                    budgets.split or diagnosis.bucket
                )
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
