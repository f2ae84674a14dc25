"""The circuit breaker: whether a scope is taken to be open for business.

It is closed while requests flow. Failures that may be the site's make it check with a control
request, and a site that turns out to be shut makes it open. It then lets single probes through,
after pauses, until one passes or hope runs out. New requests give a scope that was given up
another try. ``TRANSITIONS`` is all of that, and nothing else changes the state.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

#: Another probe may follow one that hangs for this long.
HUNG_PROBE = 30.0


class State(str, Enum):
    CLOSED = "closed"
    CHECKING = "checking"
    OPEN = "open"
    HALF_OPEN = "half_open"
    GIVEN_UP = "given_up"


class Trigger(Enum):
    SUSPECTED = auto()
    SHUT = auto()
    PASSED = auto()
    PROBED = auto()
    INCONCLUSIVE = auto()
    HOPELESS = auto()
    ASKED_AGAIN = auto()


TRANSITIONS = {
    State.CLOSED: {Trigger.SUSPECTED: State.CHECKING, Trigger.SHUT: State.OPEN},
    State.CHECKING: {
        Trigger.PASSED: State.CLOSED,
        Trigger.SHUT: State.OPEN,
        Trigger.HOPELESS: State.GIVEN_UP,
    },
    State.OPEN: {
        Trigger.PROBED: State.HALF_OPEN,
        Trigger.SUSPECTED: State.CHECKING,
        Trigger.SHUT: State.OPEN,
        Trigger.PASSED: State.CLOSED,
        Trigger.HOPELESS: State.GIVEN_UP,
    },
    State.HALF_OPEN: {
        Trigger.PROBED: State.HALF_OPEN,
        Trigger.SUSPECTED: State.CHECKING,
        Trigger.SHUT: State.OPEN,
        Trigger.INCONCLUSIVE: State.OPEN,
        Trigger.PASSED: State.CLOSED,
        Trigger.HOPELESS: State.GIVEN_UP,
    },
    State.GIVEN_UP: {Trigger.ASKED_AGAIN: State.OPEN, Trigger.PASSED: State.CLOSED},
}


@dataclass(slots=True)
class Breaker:
    state: State = State.CLOSED
    entered: float = 0.0
    #: When an open breaker's pause ends.
    until: float = 0.0

    def fire(self, trigger: Trigger, now: float, until: float | None = None) -> bool:
        """False if the trigger means nothing in this state."""
        state = TRANSITIONS[self.state].get(trigger)
        if state is None:
            return False
        self.state, self.entered = state, now
        self.until = self.until if until is None else until
        return True

    def ready_at(self, ahead: int) -> float:
        if self.state is State.CLOSED:
            return 0.0
        if ahead or self.state is State.CHECKING or self.state is State.GIVEN_UP:
            return math.inf
        return self.until if self.state is State.OPEN else self.entered + HUNG_PROBE
