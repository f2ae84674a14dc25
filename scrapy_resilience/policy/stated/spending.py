"""When the stated limits let a request leave, and when they never will. Nothing here changes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scrapy_resilience.diagnosis.model import Diagnosis
from scrapy_resilience.policy.limits import CHEAP_WAIT
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp, ScopeRules
from scrapy_resilience.policy.stated.ledger import Stated
from scrapy_resilience.policy.stated.members import Members

#: Bursts of refusals by a spent count that giving up takes, besides the time.
FEW_REFUSALS = 4


def ready_at(
    stated: Stated, now: float, route: str | None, ahead: Sequence[str], backlog: int
) -> float:
    budgets = stated.budgets
    if route is not None or not budgets.may_differ:
        route = budgets.routes.any_name() if route is None else budgets.routes.name(route)
        if stated.is_wary(now, route, ahead, backlog):
            return math.inf
    return stated.ready_at(now, route, ahead)


def or_write_off(stated: Stated, ready: float) -> float:
    flying = stated.flying
    return flying[0].sent + stated.patience if flying and ready == math.inf else ready


def has_scouts(
    stated: Stated, members: Members, now: float, route: str | None, identity: str | None
) -> bool:
    """Whether a wait is yet to be shown to hold for this identity."""
    routes = stated.budgets.routes
    name = routes.any_name() if route is None else routes.name(route)
    if stated.counted_ready_at(name, ()) <= now + CHEAP_WAIT:
        return False
    return members.may_scout_count(stated.budgets.of(name), identity)


def spent(
    stated: Stated, rules: ScopeRules, cause: Diagnosis | None, now: float, route: str | None
) -> GivenUp | None:
    budgets, latest = stated.budgets, now + rules.max_wait
    if latest < (until := stated.own_ready_at(now, 0)) < math.inf:
        return GivenUp(QUOTA_EXHAUSTED, None, until=until)
    if route is None and budgets.may_differ:
        return None
    name = budgets.routes.any_name() if route is None else budgets.routes.name(route)
    part = name if budgets.split else None
    if latest < (until := stated.counted_ready_at(name, ())) < math.inf:
        return GivenUp(QUOTA_EXHAUSTED, cause, part, until)
    for counter in budgets.of(name) if rules.guarded else ():
        # A window of unstated length may last an hour.
        patience = rules.outage_patience if counter.reading.reset_at else rules.max_wait
        lasted = counter.refused_at - counter.refused_since
        if counter.refusals >= FEW_REFUSALS and lasted >= max(patience, rules.outage_patience):
            return GivenUp(CIRCUIT_OPEN, cause, part)
    return None
