"""When a scope's requests may leave, by its limits and its closure. Nothing here changes it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import CHEAP_WAIT
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp

if TYPE_CHECKING:
    from scrapy_resilience.policy.scope import Scope

#: Bursts of refusals by a spent count that giving up takes, besides the time.
FEW_REFUSALS = 4


def limits_ready_at(scope: Scope, now: float, route: str | None, ahead: Sequence[str]) -> float:
    stated, inferred = scope.stated, scope.inferred
    budgets = stated.budgets
    if route is not None or not budgets.may_differ:
        route = budgets.routes.any_name() if route is None else budgets.routes.name(route)
        if not inferred.brackets and stated.is_wary(now, route, ahead, inferred.backlog):
            return math.inf
    learnt = inferred.ready_at(len(stated.flying), len(ahead))
    return max(learnt, stated.ready_at(now, route, ahead))


def or_write_off(scope: Scope, ready: float) -> float:
    flying = scope.stated.flying
    return flying[0].sent + scope.stated.patience if flying and ready == math.inf else ready


def may_scout(
    scope: Scope, now: float, route: str | None, identity: str | None, ahead: int
) -> bool:
    if ahead or scope.stated.flying:
        return False
    return has_scouts(scope, now, route, identity)


def has_scouts(scope: Scope, now: float, route: str | None, identity: str | None) -> bool:
    """Whether a wait is yet to be shown to hold for this route and identity."""
    stated, guard = scope.stated, scope.guard
    name = None if route is None else stated.budgets.routes.name(route)
    if guard.closure:
        waits = guard.breaker.state in (State.OPEN, State.GIVEN_UP)
        return waits and scope.members.may_scout_closure(guard.closure, name, identity)
    name = stated.budgets.routes.any_name() if name is None else name
    if guard.inquiry or stated.counted_ready_at(name, ()) <= now + CHEAP_WAIT:
        return False
    return scope.members.may_scout_count(stated.budgets.of(name), identity)


def is_scout(scope: Scope, now: float, permit: Permit) -> bool:
    guard = scope.guard
    early = not guard.closure or guard.given_up is not None or now < guard.breaker.until
    return early and has_scouts(scope, now, permit.route, permit.identity)


def spent(scope: Scope, now: float, route: str | None) -> GivenUp | None:
    stated, rules = scope.stated, scope.rules
    budgets, latest = stated.budgets, now + rules.max_wait
    if latest < (until := stated.own_ready_at(now, 0)) < math.inf:
        return GivenUp(QUOTA_EXHAUSTED, None, until=until)
    if route is None and budgets.may_differ:
        return None
    name = budgets.routes.any_name() if route is None else budgets.routes.name(route)
    part = name if budgets.split else None
    if latest < (until := stated.counted_ready_at(name, ())) < math.inf:
        return GivenUp(QUOTA_EXHAUSTED, scope.cause, part, until)
    for counter in budgets.of(name) if rules.guarded else ():
        # A window of unstated length may last an hour.
        patience = rules.outage_patience if counter.reading.reset_at else rules.max_wait
        lasted = counter.refused_at - counter.refused_since
        if counter.refusals >= FEW_REFUSALS and lasted >= max(patience, rules.outage_patience):
            return GivenUp(CIRCUIT_OPEN, scope.cause, part)
    return None
