"""One budget for bans prices every experiment: a shorter window, a higher rate, more at once."""

from __future__ import annotations

from dataclasses import dataclass

#: Experiments end with this many bans. One more is left for a lesson that turns out wrong.
MOST_BANS = 2
#: A ban this many times longer than the last means that they grow.
LONGER = 1.6
#: A ban is harm, so it costs more than its seconds.
PRICE = 1.5


@dataclass(slots=True)
class Bans:
    count: int = 0
    #: The length of the latest, in seconds.
    length: float = 0.0
    growing: bool = False
    #: One began with refusals and went on as something worse, so refusals are not free.
    escalated: bool = False
    #: It would fall on an account, not on an address.
    has_account: bool = False

    def met(self, length: float) -> None:
        self.growing |= length > LONGER * self.length > 0
        self.count, self.length = self.count + 1, length

    @property
    def allow_experiments(self) -> bool:
        return not self.growing and self.count < (1 if self.has_account else MOST_BANS)

    def worth(self, gain: float, odds: float, penalty: float) -> float:
        """The seconds that an experiment is expected to save. ``penalty`` is what losing costs."""
        if penalty and not self.allow_experiments:
            return 0.0
        return odds * gain - (1 - odds) * PRICE * penalty
