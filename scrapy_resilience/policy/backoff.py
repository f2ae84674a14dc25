"""How long to wait when the server does not say."""

from __future__ import annotations

import math
from dataclasses import dataclass

from scrapy_resilience.policy.limits import MARGIN

#: Lengths that people give to rate-limit windows and bans, in seconds.
ROUND_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60, 120, 300, 600, 900, 1800, 3600)


@dataclass(frozen=True, slots=True)
class Backoff:
    start: float = 1.0
    cap: float = 30.0
    factor: float = 2.0

    def delay(self, step: int, chance: float) -> float:
        """The wait before try number ``step`` (from 0), within 25% by ``chance`` in [0, 1)."""
        plain = self.start * self.factor ** min(step, 64)
        return min(self.cap, plain * (0.75 + chance / 2))


def next_guess(tried: float, opened: float, closed: float, cap: float) -> float:
    """When to try a window of unknown length that ``opened``, ``closed``, and was last ``tried``.

    Trying at round lengths finds most windows on the dot. The wait is at most about the time
    already waited, so a window of another length is overshot by little more than double.
    """
    longest = min(cap, max(1.0, tried - closed))
    guesses = (opened + length + MARGIN for length in ROUND_LENGTHS)
    guess = next((guess for guess in guesses if guess > tried + 0.1), math.inf)
    return guess if guess < tried + 1.25 * longest else tried + longest
