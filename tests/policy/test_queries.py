"""Asking a scope anything leaves it as it was, whatever it has been through."""

import pickle
import random
from dataclasses import replace

import pytest

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.exchange import Purpose
from scrapy_resilience.policy.limits import Window
from tests.policy.simulation import answer_of, new_scope

ROUTES, IDENTITIES = ("/a", "/b", "/c"), ("", "key 1|", "|proxy:1")
OK = Diagnosis(kind=Kind.OK, status=200)
DIAGNOSES = [
    *[OK] * 4,
    Diagnosis(kind=Kind.TRANSIENT, status=500),
    Diagnosis(kind=Kind.TRANSIENT, timed_out=True),
    Diagnosis(kind=Kind.AUTH, status=401),
    Diagnosis(kind=Kind.PERMANENT, status=404),
    Diagnosis(kind=Kind.RATE_LIMITED, status=429),
    Diagnosis(kind=Kind.RATE_LIMITED, status=429, retry_after=30),
    Diagnosis(kind=Kind.QUOTA, status=429, explicit=True),
]


def history(seed):
    """Spells of like answers. Yields the scope, the time, and the latest permit and its answer."""
    dice, now, flying, usual = random.Random(seed), 1e6, [], OK
    scope = new_scope(*[Window(20, 10)] * (seed % 4 == 0), even=seed % 5 == 0)
    for _ in range(120):
        now += dice.choice([0.01, 0.01, 0.1, 1, 100])
        scope.advance(now)
        for _ in range(dice.randint(not flying, 2) if len(flying) < 6 else 0):
            place = dice.choice(ROUTES), dice.choice(IDENTITIES[: 1 + seed % 3])
            flying.append(scope.admit(now, *place, Purpose.PAGE, dice.random(), 50))
        usual = dice.choice(DIAGNOSES) if dice.random() < 0.1 else usual
        diagnosis = dice.choice(DIAGNOSES) if dice.random() < 0.1 else usual
        if seed % 2 and diagnosis.status:
            left = dice.randrange(10) * (diagnosis.status != 429)
            window = RateLimit(10, left, dice.choice([None, 1, 30, 5000]))
            diagnosis = replace(diagnosis, windows=(window,), rate_limit=window)
        permit, now = flying.pop(dice.randrange(len(flying))), now + 0.01
        answer = answer_of(diagnosis, now - permit.sent)
        scope.record(permit, now, answer)
        scope.review(now, {None: 50})
        scope.canary_answered(now, answer.fault, conclusive=True)
        yield scope, now, permit, answer


def queries(now, route, identity, permit, answer):
    """Methods with their arguments. ``route`` and ``identity`` may be None, for any."""
    named = route or "/new"
    return {
        "ready_at": (now, route, identity),
        "side_ready_at": (now, named),
        "barred": (now, route, identity),
        "sorts_requests": (now,),
        "sorts_identities": (now,),
        "has_room": (route, 1),
        "depth": (route, identity),
        "part_for": (route, identity),
        "open_at": (now,),
        "is_waiting": (now,),
        "share_budget": (route, "/a"),
        "route_name": (named,),
        "knows": (identity or "",),
        "expects_yield": (permit.route,),
        "is_own_answer": (permit.route, "500"),
        "deadline": (permit, 0),
        "has_passed_since": (now,),
        "agrees": (permit, answer.diagnosis),
        "is_notable": (now,),
        "snapshot": ({route: 30}, now),
        "lesson_of": ("",),
    }


@pytest.mark.parametrize("seed", range(12))
def test_queries_change_nothing(seed):
    dice = random.Random(seed)
    for scope, now, permit, answer in history(seed):
        route, identity = dice.choice([*ROUTES, "/new", None]), dice.choice([*IDENTITIES, None])
        later, before = now + dice.choice([0, 10, 5000]), pickle.dumps(scope)
        for name, arguments in queries(later, route, identity, permit, answer).items():
            getattr(scope, name)(*arguments)
        scope.ready_at(later, route, identity, ahead=ROUTES)
        scope.awaits_answers(1, reserved=1)
        scope.blaming.standing(permit, later)
        for name, member in vars(type(scope)).items():
            if isinstance(member, property):
                getattr(scope, name)
        assert pickle.dumps(scope) == before


def test_the_histories_reach_every_state():
    states = {scope.condition for seed in range(12) for scope, *_ in history(seed)}
    assert states == set(State)
