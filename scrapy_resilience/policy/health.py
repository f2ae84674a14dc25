"""The health of the whole crawl: whether any host can be reached, and why it should finish."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.breaker import Breaker, State, Trigger
from scrapy_resilience.policy.rules import (
    CIRCUIT_OPEN,
    FEW_PROBES,
    QUOTA_EXHAUSTED,
    GivenUp,
    ScopeRules,
)

#: Fewer hosts than this failing together are left to their own breakers.
SEVERAL_HOSTS = 3
#: A crawl with this many failures and no success has not merely met a few dead links.
MANY_FAILURES = 100
MAX_TOLERANCE = 16
DENIALS = (Kind.AUTH, Kind.BLOCKED)


class Roll:
    """A set of names in a fixed 256 kB. Among 100,000, one in 40 is taken for another."""

    __slots__ = ("_bits", "count")

    def __init__(self) -> None:
        self._bits = bytearray(1 << 18)
        self.count = 0

    def _place(self, name: str) -> tuple[int, int]:
        return divmod(zlib.crc32(name.encode(errors="replace")) % (8 * len(self._bits)), 8)

    def __contains__(self, name: str) -> bool:
        byte, bit = self._place(name)
        return bool(self._bits[byte] >> bit & 1)

    def add(self, name: str) -> None:
        byte, bit = self._place(name)
        self.count += not self._bits[byte] >> bit & 1
        self._bits[byte] |= 1 << bit


@dataclass(slots=True)
class Health:
    """Scopes are known here by name, so nothing is miscounted when idle ones are forgotten."""

    rules: ScopeRules
    seen: Roll = field(default_factory=Roll)
    worked: Roll = field(default_factory=Roll)
    #: Scopes that are failing, and how many that had worked each stands for.
    failing: dict[str, int] = field(default_factory=dict)
    failing_that_worked: int = 0
    #: Those given up: why, and how many scopes each stands for.
    given_up: dict[str, tuple[str, int]] = field(default_factory=dict)
    given_up_count: int = 0
    denials: int = 0
    failures: int = 0
    #: Some answer has spoken of a spent quota, or of a wait that is too long.
    spent: bool = False

    def answered(self, name: str, diagnosis: Diagnosis, *, passed: bool) -> None:
        self.seen.add(name)
        if passed:
            self.worked.add(name)
        self.denials += diagnosis.kind in DENIALS
        self.failures += not passed
        too_long = diagnosis.kind in REFUSALS and (diagnosis.retry_after or 0) > self.rules.max_wait
        self.spent |= too_long or diagnosis.kind is Kind.QUOTA

    def update(
        self, name: str, hosts: Sequence[str], *, failing: bool, given_up: GivenUp | None
    ) -> None:
        """``hosts`` are the scopes that this one has taken over."""
        self.failing_that_worked -= self.failing.pop(name, 0)
        self.given_up_count -= self.given_up.pop(name, ("", 0))[1]
        if failing or given_up:
            self.seen.add(name)
            self.failing[name] = sum(each in self.worked for each in (name, *hosts))
            self.failing_that_worked += self.failing[name]
        if given_up:
            self.given_up[name] = given_up.reason, sum(each in self.seen for each in (name, *hosts))
            self.given_up_count += self.given_up[name][1]

    @property
    def all_failing(self) -> bool:
        """Nothing that worked still does. Dead hosts beside working ones don't count."""
        return bool(self.failing) and self.failing_that_worked >= self.worked.count

    @property
    def all_given_up(self) -> bool:
        return bool(self.given_up) and self.given_up_count >= self.seen.count

    def finish_reason(self) -> str | None:
        """The reason for a spider that has run out of requests, unless it is "finished"."""
        spent = sum(count for reason, count in self.given_up.values() if reason == QUOTA_EXHAUSTED)
        if (spent and 2 * spent >= self.seen.count) or (self.spent and not self.worked.count):
            return QUOTA_EXHAUSTED
        often = self.denials >= self.rules.failures or self.failures >= MANY_FAILURES
        never_let_in = often and not self.worked.count
        return CIRCUIT_OPEN if self.all_failing or never_let_in else None


@dataclass(slots=True)
class Network:
    """The spider's own breaker, which opens when even the hosts that just answered don't."""

    rules: ScopeRules
    breaker: Breaker = field(default_factory=Breaker)
    #: Some host has answered.
    worked: bool = False
    #: The hosts and the requests that have failed to connect since one did not, and from when.
    hosts: set[str] = field(default_factory=set)
    failures: int = 0
    since: float = 0.0
    tolerance: int = 1
    probes: int = 0
    #: The start and end of the latest outage.
    outage: tuple[float, float] = (0.0, 0.0)
    cause: Diagnosis | None = None

    @property
    def is_down(self) -> bool:
        return self.breaker.state not in (State.CLOSED, State.CHECKING)

    def answered(self, now: float) -> None:
        self.worked = True
        if self.is_down:
            self.outage = self.since, now
        self.hosts.clear()
        self.failures = self.probes = 0
        self.breaker.fire(Trigger.PASSED, now)

    def unreachable(self, host: str, diagnosis: Diagnosis, sent: float, now: float) -> bool:
        """True if the hosts that answered last should be asked."""
        if not self.worked or self.breaker.state is not State.CLOSED or sent < self.outage[1]:
            return False
        self.since = self.since if self.failures else sent
        self.failures, self.cause = self.failures + 1, diagnosis
        if len(self.hosts) < SEVERAL_HOSTS:
            self.hosts.add(host)
        many = self.failures >= self.rules.failures * self.tolerance
        return (
            many and len(self.hosts) == SEVERAL_HOSTS and self.breaker.fire(Trigger.SUSPECTED, now)
        )

    def witnesses_answered(self, now: float) -> None:
        if self.breaker.state is State.CHECKING:
            self.tolerance = min(2 * self.tolerance, MAX_TOLERANCE)
        self.answered(now)

    def witnesses_failed(self, now: float, chance: float) -> None:
        ends = self.since + self.rules.outage_patience
        pause = min(self.rules.pauses.delay(self.probes, chance), max(ends - now, 1.0))
        if self.probes >= FEW_PROBES and now >= ends:
            self.breaker.fire(Trigger.HOPELESS, now)
        else:
            self.breaker.fire(Trigger.SHUT, now, now + pause)
        self.probes += 1

    def outage_at(self, moment: float) -> float | None:
        """The start of the outage that ``moment`` fell in, if any."""
        start, end = (self.since, moment) if self.is_down else self.outage
        return start if start <= moment <= end and start else None
