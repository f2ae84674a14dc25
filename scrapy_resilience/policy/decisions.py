"""What the policy has decided, with its grounds, and what it asks of the crawl."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Insight(Enum):
    BAN = auto()
    WINDOW = auto()
    RATE = auto()
    CAP = auto()
    CHANCE = auto()
    #: A route that had always yielded has stopped, and waiting has not helped.
    BARREN = auto()
    #: A limit that was believed in is gone.
    NO_LIMIT = auto()


@dataclass(frozen=True, slots=True)
class Conclusion:
    insight: Insight
    amount: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Decision:
    #: "pause", "resume", "limit", "slow down", "retry", "break off", "stop waiting" or "give up".
    action: str
    rule: str
    measured: str
    threshold: str
    #: The name of the circuit that it is about. Empty for the whole scope.
    circuit: str = ""
    conclusion: Conclusion | None = None


@dataclass(frozen=True, slots=True)
class SendCanary:
    """Ask for the front page as a new visitor, and tell the scope what came of it."""

    #: Ask the host that answered last, to see if any can be reached.
    anywhere: bool


@dataclass(frozen=True, slots=True)
class OwnAnswer:
    """Waiting has not ended this symptom on this route, so a later run need not wait for it."""

    route: str
    symptom: str


@dataclass(frozen=True, slots=True)
class Rejoined:
    """Others spend its budget. If it is a part of a scope, it was set apart in error."""


@dataclass(frozen=True, slots=True)
class Spread:
    """A circuit that other scopes share has changed, so their requests should be looked at."""

    circuit: str


Effect = Decision | SendCanary | OwnAnswer | Rejoined | Spread
