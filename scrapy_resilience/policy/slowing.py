"""Telling chance from a rate limit, where failures come between pages and heal on a retry.

A limit allows as many requests as have been getting through. So for a moment a few less than that
are sent. If the failures go on, they are chance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from scrapy_resilience.policy.blame import Symptom
from scrapy_resilience.policy.exchange import Permit

#: The share of the flow of pages that is tried, and the fewest pages that this flow is read from.
SLOWER, FEWEST_PAGES = 0.7, 12
#: A trial is long enough for chance to bring so many failures, and so many decide for chance.
EXPECTED, TELLING = 8, 3


@dataclass(slots=True)
class Slowing:
    symptom: Symptom
    rate: float
    since: float
    #: The pages that must still get through for it to be a limit.
    wanted: int
    failures: int = 0

    @classmethod
    def of(cls, symptom: Symptom, good: list[Permit], share: float, now: float) -> Slowing | None:
        """None if too few of the ``good`` requests have left since such failures began."""
        sends = [permit.sent for permit in good if permit.sent > symptom.first_at]
        if len(sends) < FEWEST_PAGES or min(sends) == max(sends):
            return None
        rate = SLOWER * (len(sends) - 1) / (max(sends) - min(sends))
        return cls(symptom, rate, now, math.ceil(EXPECTED / share))

    def shows_limit(self, permit: Permit) -> bool:
        """Count a page."""
        self.wanted -= permit.sent > self.since
        return self.wanted <= 0

    def shows_chance(self, permit: Permit, symptom: Symptom) -> bool:
        """Count a failure."""
        self.failures += permit.sent > self.since and symptom is self.symptom
        return self.failures >= TELLING
