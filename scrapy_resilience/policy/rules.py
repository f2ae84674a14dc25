"""The settings that the policy goes by, and the reasons for which it gives up."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy_resilience.diagnosis.model import Diagnosis
from scrapy_resilience.policy.backoff import Backoff

CIRCUIT_OPEN, QUOTA_EXHAUSTED = "circuit_open", "quota_exhausted"


@dataclass(frozen=True, slots=True, kw_only=True)
class ScopeRules:
    max_wait: float = 3900.0
    reserve: float = 0.0
    even: bool = False
    #: Failures in a row that open a breaker.
    failures: int = 5
    pauses: Backoff = Backoff(1.0, 60.0, 1.6)  # noqa: RUF009 (frozen)
    #: How long an outage is waited for, and how long a ban.
    outage_patience: float = 900.0
    ban_patience: float = 3900.0
    #: False without the breaker extension: then only refusals pause, and nothing is given up.
    guarded: bool = False
    #: Other workers draw on the same budgets.
    in_fleet: bool = False

    @property
    def expects_limits(self) -> bool:
        return self.even or self.reserve > 0 or self.in_fleet


@dataclass(frozen=True, slots=True)
class GivenUp:
    reason: str
    cause: Diagnosis | None
    #: The route, key or proxy that was given up, if the scope's others go on.
    part: str | None = None
    #: When a spent quota comes back, if that is known.
    until: float = 0.0
