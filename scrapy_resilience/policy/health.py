"""The health of the whole crawl: which scopes have worked or failed, and why it should finish."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.rules import (
    CIRCUIT_OPEN,
    QUOTA_EXHAUSTED,
    GivenUp,
    ScopeRules,
)

#: A crawl with this many failures and no success has not merely met a few dead links.
MANY_FAILURES = 100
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
    #: Scopes that are failing, and whether each had worked.
    failing: dict[str, bool] = field(default_factory=dict)
    failing_that_worked: int = 0
    #: Those given up, and why.
    given_up: dict[str, str] = field(default_factory=dict)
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

    def update(self, name: str, *, failing: bool, given_up: GivenUp | None) -> None:
        self.failing_that_worked -= self.failing.pop(name, False)
        self.given_up.pop(name, None)
        if failing or given_up:
            self.seen.add(name)
            self.failing[name] = name in self.worked
            self.failing_that_worked += self.failing[name]
        if given_up:
            self.given_up[name] = given_up.reason

    @property
    def all_failing(self) -> bool:
        """Nothing that worked still does. Dead hosts beside working ones don't count."""
        return bool(self.failing) and self.failing_that_worked >= self.worked.count

    @property
    def all_given_up(self) -> bool:
        return bool(self.given_up) and len(self.given_up) >= self.seen.count

    def finish_reason(self) -> str | None:
        """The reason for a spider that has run out of requests, unless it is "finished"."""
        spent = sum(reason == QUOTA_EXHAUSTED for reason in self.given_up.values())
        if (spent and 2 * spent >= self.seen.count) or (self.spent and not self.worked.count):
            return QUOTA_EXHAUSTED
        often = self.denials >= self.rules.failures or self.failures >= MANY_FAILURES
        never_let_in = often and not self.worked.count
        return CIRCUIT_OPEN if self.all_failing or never_let_in else None
