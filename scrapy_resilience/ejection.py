"""Outlier ejection: taking a failing key or proxy out of its pool, for longer each time.

Each pool decides what counts as a strike, and how a member shows that it works again. Logs and
stats call an ejected member "benched". Nothing here reads a clock.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

#: Failures in a row, of the kind that its pool counts, that make a member an outlier.
STRIKES = 3


@dataclass(slots=True, eq=False, kw_only=True)
class Ejectable:
    #: Successes after which earlier ejections no longer lengthen the next.
    FORGIVE_AFTER: ClassVar[int] = 1

    strikes: int = 0
    #: Since its last ejection.
    successes: int = 0
    passed_at: float = 0.0
    ejected: bool = False
    ejections: int = 0
    #: When an ejected member may be tried again.
    retry_at: float = 0.0

    @property
    def is_outlier(self) -> bool:
        return self.strikes >= STRIKES

    def passed(self, now: float) -> None:
        self.strikes, self.passed_at = 0, now
        self.successes += 1
        if self.successes >= self.FORGIVE_AFTER and not self.ejected:
            self.ejections = 0

    def eject(self, now: float, pause: Callable[[int], float]) -> None:
        """Also after a failed trial. ``pause`` gives the seconds, by the ejections so far."""
        self.ejected, self.strikes, self.successes = True, STRIKES, 0
        self.retry_at = now + pause(self.ejections)
        self.ejections += 1

    def restore(self, now: float) -> None:
        self.ejected, self.retry_at = False, 0.0
        self.strikes, self.passed_at = 0, now
