"""A run's timeline, which keeps to a fixed number of points by merging neighbours."""

from __future__ import annotations

import heapq
import json
import math
from typing import NamedTuple

MAX_POINTS = 600
MAX_SCOPES = 6


class ScopePoint(NamedTuple):
    #: The least and the most of its budget that was left, as shares. None without a budget.
    low: float | None
    high: float | None
    limit: float | None
    #: The share of the time that it was paused, and its worst index in ``BREAKER_STATES``.
    paused: float
    breaker: int


class Point(NamedTuple):
    """The stretch of a run since the point before."""

    time: float
    #: Totals since the run began.
    ok: float
    refused: float
    failed: float
    items: float
    retries: float
    waited: float
    #: The most requests that waited, and whether the whole crawl was held.
    waiting: float
    stopped: bool
    scopes: dict[str, ScopePoint]

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Point:
        """Journals travel, so nothing but numbers and names is let through."""
        *numbers, stopped, scopes = json.loads(text)
        time, ok, refused, failed, items, retries, waited, waiting = map(_number, numbers)
        checked = {name: _scope_point(*values) for name, values in dict(scopes).items()}
        totals = ok, refused, failed, items, retries, waited
        return cls(time, *totals, waiting, bool(stopped), checked)


def _number(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError("not a number")
    return float(value)


def _scope_point(*values: float) -> ScopePoint:
    *budget, paused, breaker = values
    low, high, limit = (None if value is None else _number(value) for value in budget)
    return ScopePoint(low, high, limit, _number(paused), int(_number(breaker)))


ABSENT = ScopePoint(None, None, None, 0.0, 0)


def combined(first: ScopePoint, second: ScopePoint, weight: float = 0.5) -> ScopePoint:
    """``weight`` is the second's share of the time."""
    return ScopePoint(
        min((p.low for p in (first, second) if p.low is not None), default=None),
        max((p.high for p in (first, second) if p.high is not None), default=None),
        second.limit or first.limit,
        round(first.paused * (1 - weight) + second.paused * weight, 3),
        max(first.breaker, second.breaker),
    )


def merged(first: Point, second: Point, weight: float = 0.5) -> Point:
    scopes = {
        name: combined(first.scopes.get(name, ABSENT), second.scopes.get(name, ABSENT), weight)
        for name in first.scopes | second.scopes
    }
    return second._replace(
        waiting=max(first.waiting, second.waiting),
        stopped=first.stopped or second.stopped,
        scopes=most_telling(scopes),
    )


def most_telling(scopes: dict[str, ScopePoint]) -> dict[str, ScopePoint]:
    def interest(item: tuple[str, ScopePoint]) -> float:
        point = item[1]
        return point.paused + (point.breaker > 0) + 1.5 * (point.low is not None)

    return dict(heapq.nlargest(MAX_SCOPES, filter(interest, scopes.items()), key=interest))


class Series:
    def __init__(self) -> None:
        self.points: list[Point] = []
        #: Samples to a point, and how many the last point has so far.
        self.stride = self.filled = 1

    def add(self, sample: Point, *, last: bool = False) -> int | None:
        """The index from which the stored points are out of date, if it is time to store them."""
        points, stale = self.points, len(self.points) - 1
        if self.filled < self.stride:
            self.filled += 1
            points[-1] = merged(points[-1], sample, 1 / self.filled)
            return stale if last or self.filled == self.stride else None
        stale += 1
        if len(points) == MAX_POINTS:
            points[:] = map(merged, points[::2], points[1::2])
            self.stride, stale = 2 * self.stride, 0
        points.append(sample)
        self.filled = 1
        return stale
