"""Frozen views of a scope, for the forecast."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace

from scrapy_resilience.policy.backoff import ROUND_LENGTHS
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.circuit import Circuit
from scrapy_resilience.policy.limits import MINUTE, History, Window
from scrapy_resilience.policy.routes import ROBOTS_TXT
from scrapy_resilience.policy.stated import Stated
from scrapy_resilience.policy.stated.counter import Counter
from scrapy_resilience.policy.stated.refill import SAFE_SHARE

#: A window this long, whose reset is not stated, is too uncertain to name a time for.
LONG_WINDOW = 2 * 3600.0
#: The work doubles with each window on top of another, and no known API stacks more.
MAX_STACKED = 5
#: The share of a window that a burst may take and still count as one moment.
TURNING = 0.1
#: The most by which whole-second resets can hide a window's length.
ROUNDED_BY = 1.5


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    #: As the server counts them, which may be in points. None where only a rate is known.
    remaining: float | None = None
    limit: float | None = None
    reset_at: float | None = None
    length: float | None = None
    #: In requests: what may still go in this window, and what may go in a whole one.
    spare: float = 0.0
    allowance: float | None = None
    #: When a whole allowance is next to be had, if that is later than the reset.
    renewed_at: float | None = None
    #: Requests per second, for a budget that refills gradually.
    rate: float = 0.0
    #: The waiting requests that draw on it.
    needed: float = 0.0


@dataclass(frozen=True, slots=True)
class Demand:
    """The waiting requests of one route, and its budgets from the longest window down."""

    count: float
    budgets: tuple[Budget, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    condition: State
    #: When its pause ends, if it is in one.
    paused_until: float
    demands: tuple[Demand, ...]
    #: The usual round trip, and the most requests that it takes at once.
    latency: float
    concurrency: float
    even: bool
    max_wait: float
    last_sent: float


def demands(
    stated: Stated, circuits: list[Circuit], backlog: Mapping[str | None, int], now: float
) -> tuple[Demand, ...]:
    """``backlog`` counts the waiting requests by route, with None for a mix of routes."""
    found: dict[object, Budget] = {}
    stacks = []
    for route, count in _by_route(stated, backlog).items():
        budgets = _budgets_of(stated, circuits, route, now)
        for key, budget in budgets.items():
            found[key] = replace(budget, needed=found.get(key, budget).needed + count)
        stacks.append((count, budgets))
    return tuple(
        Demand(count, tuple(sorted(map(found.__getitem__, keys), key=_longest_first)[:MAX_STACKED]))
        for count, keys in stacks
    )


def _by_route(stated: Stated, backlog: Mapping[str | None, int]) -> dict[str, float]:
    """Waiting requests by route. A mix is taken to be like the requests answered so far."""
    routes = stated.budgets.routes
    if not stated.budgets.split or not any(backlog.values()):
        return {routes.any_name(): sum(backlog.values())}
    seen = {name: route.answered + 1 for name, route in routes.known.items()}
    seen.pop(ROBOTS_TXT, None)
    total = sum(seen.values())
    demand = {name: backlog.get(None, 0) * count / total for name, count in seen.items()}
    for route, count in backlog.items():
        if route is not None:
            demand[routes.name(route)] = demand.get(routes.name(route), 0) + count
    return {name: count for name, count in demand.items() if count}


def _longest_first(budget: Budget) -> float:
    return 0.0 if budget.rate else -(budget.length or math.inf)


def _budgets_of(
    stated: Stated, circuits: list[Circuit], route: str, now: float
) -> dict[object, Budget]:
    budgets: dict[object, Budget] = {}
    busy = [permit.route for permit in stated.flying]
    for key in stated.budgets.keys(route):
        if not (counter := stated.budgets.counters[key]).idle:
            budgets[key] = _counted(
                counter, route, stated.budgets.drawing(key, busy), stated.reserve, now
            )
    for ration in stated.rations:
        for window in ration.windows:
            budgets[id(ration), window] = _kept(window, ration.history, ration.flying, now)
    for circuit in circuits:
        learnt = circuit.window
        if learnt.lesson and learnt.length:
            history = History(
                sorted(permit.arrived for permit in learnt.since(now - learnt.length))
            )
            budgets[id(learnt)] = _kept(Window(learnt.lesson.limit, learnt.length), history, 0, now)
        if circuit.pace:
            budgets[id(circuit)] = Budget(rate=circuit.pace)
    return budgets


def _counted(counter: Counter, route: str, busy: list[str], reserve: float, now: float) -> Budget:
    """A budget that the server counts."""
    reading, limit, cost = counter.reading, counter.limit, counter.costs.mean
    flying = len(busy)
    remaining, spare = (
        reading.remaining,
        max(0.0, counter.spare(route, busy, reserve)) * counter.costs.of(route) / cost,
    )
    allowance = max(1.0, (limit - math.floor(reserve * limit)) // cost) if limit else None
    if counter.refill.rate:
        rate = counter.refill.rate / SAFE_SHARE / cost
        return Budget(remaining=remaining, limit=limit, spare=spare, rate=rate)
    length = counter.length
    reset_at: float | None = counter.reset_at()
    if (
        reading.reset_at is None
        and counter.told_until <= now
        and not 0 < (length or 0) < LONG_WINDOW
    ):
        reset_at = None  # the counter would only guess
    if not length and reading.reset_in:
        # The crawl began in mid-window, so all we know is that it is no shorter than its reset.
        usual = (*ROUND_LENGTHS, 86400, 30 * 86400)
        fitting = (n for n in usual if n >= reading.reset_in - ROUNDED_BY * (n >= MINUTE))
        length = min(fitting, default=reading.reset_in)
    elif length and limit and reset_at and (opened := counter.history.back(limit - remaining)):
        # The counter takes the shortest length that fits. This window shows what one really costs.
        length = reset_at - opened if 0 < reset_at - opened - length < ROUNDED_BY else length
    if reset_at is not None and reset_at <= now and limit and allowance and length:
        remaining, spare, reset_at = limit, max(0, allowance - flying), now + length
    budget = Budget(
        remaining=remaining,
        limit=limit,
        reset_at=reset_at,
        length=length,
        spare=math.floor(spare),
        allowance=allowance,
    )
    return budget if counter.fixed else _if_turning(budget, counter.history, flying, now)


def _kept(window: Window, history: History, flying: int, now: float) -> Budget:
    """A budget that we count ourselves."""
    times = history.times
    first = bisect_right(times, now - window.length)
    left = max(0, window.limit - (len(times) - first) - flying)
    budget = Budget(
        remaining=left,
        limit=window.limit,
        reset_at=(times[first] if first < len(times) else now) + window.length,
        length=window.length,
        spare=left,
        allowance=window.limit,
    )
    return _if_turning(budget, history, flying, now)


def _if_turning(budget: Budget, history: History, flying: int, now: float) -> Budget:
    """While a moving window trades one burst for the next, its reset frees only part of it."""
    times, length = history.times, budget.length
    if not (times and length and budget.allowance) or times[-1] < now - TURNING * length:
        return budget
    staying = bisect_right(times, now - (1 - TURNING) * length)
    if staying == bisect_right(times, now - (1 + TURNING) * length):
        return budget
    spare = max(0.0, budget.allowance - (len(times) - staying) - flying)
    return replace(budget, spare=spare, renewed_at=times[staying] + length)
