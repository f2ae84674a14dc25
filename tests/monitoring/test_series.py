from types import SimpleNamespace

import pytest

from scrapy_resilience.monitoring.report.columns import align
from scrapy_resilience.monitoring.series import MAX_POINTS, MAX_SCOPES, Point, ScopePoint, Series


def point(time, ok, scopes=None):
    return Point(time, ok, 0, 0, 0, 0, 0, 0, False, scopes or {})


def test_a_long_run_stays_small_and_keeps_its_totals_and_extremes():
    series, stored, written = Series(), [], 0
    for n in range(1, 4002):
        share = 0.0 if n == 777 else 0.5
        scopes = {f"host{n}": ScopePoint(None, None, None, 1, 0)}
        scopes["api"] = ScopePoint(share, share, 10, n % 4 == 0, 2 * (n == 3321))
        if (stale := series.add(point(n, 3 * n, scopes), last=n == 4001)) is not None:
            stored[stale:] = [Point.from_json(p.to_json()) for p in series.points[stale:]]
            written += len(stored) - stale
    assert stored == series.points
    assert MAX_POINTS / 2 <= len(stored) <= MAX_POINTS
    assert written < 4001  # merging does not rewrite the table over and over
    assert (stored[-1].time, stored[-1].ok) == (4001, 12_003)
    assert max(len(p.scopes) for p in stored) == MAX_SCOPES
    api = [p.scopes["api"] for p in stored]
    assert sum(p.low == 0 for p in api) == sum(p.breaker == 2 for p in api) == 1
    assert sum(p.paused for p in api) / len(api) == pytest.approx(0.25, abs=0.01)


def test_workers_add_up_on_one_axis():
    down = {"api": ScopePoint(None, None, None, 1, 2)}
    first = [point(100 + n, 10 * n) for n in range(1, 11)]
    second = [point(105 + n, n, down if n == 2 else None) for n in range(1, 11)]
    runs = [(SimpleNamespace(started=100), first), (SimpleNamespace(started=105), second)]
    columns = align(runs).columns
    assert [round(column.flows["ok"]) for column in columns] == [10] * 5 + [11] * 5 + [1] * 5
    assert [n for n, column in enumerate(columns) if column.scopes] == [6]
