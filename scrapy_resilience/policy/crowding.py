"""Whether requests that are refused in company are too many at once, or too close together.

A cap on connections and a small bucket both refuse a burst. So the first time, requests are spaced
out, to see if more then get through. And a cap is dropped if a refusal belies it.
"""

from __future__ import annotations

from dataclasses import dataclass

from scrapy_resilience.policy.concurrency import Concurrency
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.inferred import Inferred

#: Numbers at once that differ by this factor are not the same cap.
APART = 1.4


@dataclass(slots=True)
class Crowding:
    concurrency: Concurrency
    inferred: Inferred
    #: The cap that is being tried or kept. 0 if there is none.
    cap: int = 0
    #: The caps that have been belied, and the refusals in a row since then that one would fit.
    belied: int = 0
    fits: int = 0

    def judge(self, refused: list[Permit], fitting: int | None) -> int | None:
        """Act on brief refusals, and the cap that fits them. Returns a cap, if that is the cure."""
        spaced = self.inferred.approach.current
        company = min(permit.crowd for permit in refused) - 1
        self.fits = self.fits + 1 if fitting else 0
        if not self.cap:
            if not fitting or self.fits <= 2 * self.belied:
                return None
            self.cap = fitting
            if not spaced:
                self._space_out(fitting + 0.5)
                return None
        elif APART * company < self.cap or (spaced and company > APART * self.cap + 0.5):
            if company and not spaced:
                self._space_out(self.cap / APART)
            self.cap, self.belied, self.fits = 0, self.belied + 1, 0
            return None
        return fitting or min(self.cap, company)

    def keep(self, cap: int, now: float) -> None:
        self.cap = cap
        self.inferred.drop_rate()
        self.concurrency.cap(cap, now)

    def _space_out(self, lanes: float) -> None:
        self.inferred.search(lanes / self.concurrency.latency)
        self.concurrency.lift()
