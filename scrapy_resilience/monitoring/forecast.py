"""A scope's budgets, and when its queue will be done."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from scrapy_resilience.crawl.extension import Budget, Snapshot

GIVEN_UP = "given_up"
#: From the best to the worst.
BREAKER_STATES = ("closed", "half_open", "open", GIVEN_UP)
#: A wait this long for a reset is worth a warning even if the crawl is allowed to sit it out.
LONG_WAIT = 2 * 3600.0


class Pace(NamedTuple):
    """How fast Scrapy's own settings let one scope go."""

    concurrency: float = 8
    delay: float = 0.0


class Shortfall(NamedTuple):
    """The queue needs more than a quota gives before a distant reset."""

    needed: int
    fitting: int
    reset_at: float | None
    #: The wait is longer than the crawl accepts, so the rest will not be sent.
    stops: bool


class Forecast(NamedTuple):
    breaker: str
    #: When an open breaker next tries the scope.
    probe_at: float | None
    #: The budget that holds the queue up longest, or else the emptiest.
    budget: Budget | None
    finish_at: float | None
    shortfall: Shortfall | None
    last_sent: float


def forecast(scope: Snapshot, now: float, pace: Pace) -> Forecast:
    state, start = scope.condition.value, max(now, scope.paused_until)
    gap = max(pace.delay, scope.latency / min(pace.concurrency, scope.concurrency))
    ends, shortfalls, ranked = [], [], []
    for demand in scope.demands:
        budgets = demand.budgets
        step = max([gap, *map(_even_gap, budgets)]) if scope.even else gap
        ends.append(_finish(budgets, demand.count, start, step) if budgets or start > now else None)
        for index, budget in enumerate(budgets):
            shorter = budgets[index + 1 :]
            shortfalls.append(_shortfall(budget, shorter, start, step, scope.max_wait))
            alone = _finish([budget], 0, now, 0.0)
            ranked.append(((math.inf if alone is None else alone, -_share(budget)), budget))
    shortfall = min(filter(None, shortfalls), key=lambda short: short.fitting, default=None)
    finishes = [end for end in ends if end is not None]
    ends_well = (
        state == "closed"
        and any(demand.count for demand in scope.demands)
        and not (shortfall and shortfall.stops)
    )
    unknown = not finishes or any(rank[0] == math.inf for rank, _ in ranked)
    return Forecast(
        breaker=state,
        probe_at=scope.paused_until if state == "open" else None,
        budget=max(ranked, key=lambda pair: pair[0])[1] if ranked else None,
        finish_at=max(finishes) if ends_well and not unknown else None,
        shortfall=shortfall,
        last_sent=scope.last_sent,
    )


def _share(budget: Budget) -> float:
    return (budget.remaining or 0) / budget.limit if budget.limit else 1.0


def _even_gap(budget: Budget) -> float:
    return budget.length / budget.allowance if budget.length and budget.allowance else 0.0


def _finish(budgets: Sequence[Budget], count: float, start: float, gap: float) -> float | None:
    """When the last request leaves. None if that hangs on a window that we know too little of."""
    if not budgets:
        return start + count * gap
    budget, shorter = budgets[0], budgets[1:]
    without = _finish(shorter, count, start, gap)
    over = budget.needed - budget.spare
    if without is None or over <= 0:
        return without
    if budget.rate:
        return max(without, start + over / budget.rate)
    if not budget.length or not budget.allowance:
        return None
    more = math.ceil(over / budget.allowance) - 1
    first = budget.renewed_at or budget.reset_at or start + budget.length
    opens = max(start, first) + more * budget.length
    last = over - more * budget.allowance
    renewed = [
        replace(b, needed=last, spare=b.allowance or 0, reset_at=None, renewed_at=None)
        for b in shorter
    ]
    return max(without, _finish(renewed, min(last, count), opens, gap) or opens)


def _shortfall(
    budget: Budget, shorter: Sequence[Budget], start: float, gap: float, max_wait: float
) -> Shortfall | None:
    length = budget.length or 0.0
    reset_at, fitting, batch = budget.reset_at or start + length, 0.0, budget.spare
    for _ in ("this window", "the next"):
        fitting += batch
        if budget.rate or budget.needed <= fitting:
            return None
        # A slow crawl may not get through a window's requests before its reset comes.
        spent_at = _finish([replace(b, needed=batch) for b in shorter], batch, start, gap)
        wait = reset_at - (spent_at or start)
        if wait > min(max_wait, LONG_WAIT):
            stated = reset_at if budget.reset_at else None
            return Shortfall(round(budget.needed), int(fitting), stated, wait > max_wait)
        start, reset_at, batch = reset_at, reset_at + length, budget.allowance or math.inf
    return None
