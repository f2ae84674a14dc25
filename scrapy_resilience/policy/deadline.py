"""How long may a route's request stay silent, before it is broken off and sent again?

    UNKNOWN --one is broken off--> TRYING --its retry comes quickly--> STALLS
       ^                              |
       +------ it does not -----------+

A route that may be a cursor is never tried. It stalls only once a request has used up the whole of
Scrapy's timeout, and has then come quickly.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

#: The deadline is this many times the slowest good answer, and no less than so many seconds.
TIMES_SLOWEST, SHORTEST = 3, 10.0
#: Each timeout gives a request this many times longer, so one that is honestly slow still arrives.
LONGER = 4
#: Good answers that it takes to know the route.
KNOWN = 5


class Phase(Enum):
    UNKNOWN = auto()
    TRYING = auto()
    STALLS = auto()


@dataclass(slots=True)
class Deadline:
    answers: int = 0
    slowest: float = 0.0
    phase: Phase = Phase.UNKNOWN

    @property
    def usual(self) -> float:
        return max(SHORTEST, TIMES_SLOWEST * self.slowest)

    def of(self, timeouts: int, *, independent: bool, probe: bool) -> float:
        """Infinity if a request should not be broken off, as things stand."""
        may_try = independent and (self.phase is Phase.UNKNOWN or probe)
        if self.answers < KNOWN or not (may_try or self.phase is Phase.STALLS):
            return math.inf
        return float(self.usual * LONGER**timeouts)

    def broken_off(self) -> None:
        if self.phase is Phase.UNKNOWN:
            self.phase = Phase.TRYING

    def arrived(self, took: float, *, after_timeout: bool) -> None:
        if after_timeout:
            self.phase = Phase.STALLS if took < self.usual else Phase.UNKNOWN
        self.answers += 1
        if took > self.slowest:
            self.slowest = took
