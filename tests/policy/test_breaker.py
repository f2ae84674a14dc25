"""The breaker does what its table says, and nothing else."""

import math

import pytest

from scrapy_resilience.policy.breaker import HUNG_PROBE, TRANSITIONS, Breaker, State, Trigger

#: Written out apart from the code's table, so that a change has to be made in both.
EXPECTED = """
             SUSPECTED  SHUT  PASSED  PROBED     INCONCLUSIVE  HOPELESS  ASKED_AGAIN
  CLOSED     CHECKING   OPEN  -       -          -             -         -
  CHECKING   -          OPEN  CLOSED  -          -             GIVEN_UP  -
  OPEN       CHECKING   OPEN  CLOSED  HALF_OPEN  -             GIVEN_UP  -
  HALF_OPEN  CHECKING   OPEN  CLOSED  HALF_OPEN  OPEN          GIVEN_UP  -
  GIVEN_UP   -          -     CLOSED  -          -             -         OPEN
"""


def expected(state, trigger):
    triggers, *rows = map(str.split, EXPECTED.strip().splitlines())
    (cells,) = (cells for name, *cells in rows if name == state.name)
    return State.__members__.get(cells[triggers.index(trigger.name)])


@pytest.mark.parametrize("state", State)
def test_each_trigger_leads_where_the_table_says_or_changes_nothing(state):
    for trigger in Trigger:
        breaker, target = Breaker(state, entered=1, until=2), expected(state, trigger)
        assert TRANSITIONS[state].get(trigger) is target
        assert breaker.fire(trigger, 10, 20) is (target is not None)
        assert breaker == (Breaker(target, 10, 20) if target else Breaker(state, 1, 2))


def test_a_pause_is_kept_unless_another_is_given():
    breaker = Breaker(State.HALF_OPEN, entered=1, until=2)
    breaker.fire(Trigger.INCONCLUSIVE, 10)
    assert breaker == Breaker(State.OPEN, 10, 2)


@pytest.mark.parametrize(
    ("state", "first", "second"),
    [
        (State.CLOSED, 0, 0),
        (State.CHECKING, math.inf, math.inf),
        (State.OPEN, 2, math.inf),
        (State.HALF_OPEN, 1 + HUNG_PROBE, math.inf),
        (State.GIVEN_UP, math.inf, math.inf),
    ],
)
def test_when_requests_may_leave(state, first, second):
    breaker = Breaker(state, entered=1, until=2)
    assert (breaker.ready_at(0), breaker.ready_at(1)) == (first, second)
