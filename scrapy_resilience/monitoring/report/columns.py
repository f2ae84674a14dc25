"""The timelines of several runs, put on one time axis."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from scrapy_resilience.journal.reader import RecordedRun
from scrapy_resilience.monitoring.series import MAX_SCOPES, Point, ScopePoint, combined

MAX_COLUMNS = 240
FLOWS = ("ok", "refused", "failed")


@dataclass(slots=True)
class Column:
    #: Answers in the column, by ``FLOWS``, and the requests that waited on average.
    flows: dict[str, float] = field(default_factory=lambda: dict.fromkeys(FLOWS, 0.0))
    waiting: float = 0.0
    stopped: bool = False
    scopes: dict[str, ScopePoint] = field(default_factory=dict)


@dataclass(slots=True)
class Columns:
    start: float
    #: Seconds in each column.
    width: float
    columns: list[Column]

    @property
    def seconds(self) -> float:
        return self.width * len(self.columns)

    def scopes(self) -> list[str]:
        """Those that show in the most columns."""
        seen = Counter(name for column in self.columns for name in column.scopes)
        return [name for name, _ in seen.most_common(MAX_SCOPES)]

    def overlaps(self, begin: float, end: float) -> Iterator[tuple[Column, float]]:
        """The columns that a stretch of time falls in, with its seconds in each."""
        begin, end = begin - self.start, end - self.start
        last = min(len(self.columns), math.ceil(end / self.width))
        for index in range(max(0, int(begin / self.width)), last):
            left = index * self.width
            yield self.columns[index], min(end, left + self.width) - max(begin, left)


def align(timelines: Sequence[tuple[RecordedRun, list[Point]]]) -> Columns:
    start = min(run.started for run, _ in timelines)
    seconds = max(0.001, max(points[-1].time for _, points in timelines) - start)
    finest = min((points[-1].time - run.started) / len(points) for run, points in timelines)
    count = max(1, min(MAX_COLUMNS, round(seconds / max(finest, 0.001))))
    aligned = Columns(start, seconds / count, [Column() for _ in range(count)])
    for run, points in timelines:
        before = Point(run.started, 0, 0, 0, 0, 0, 0, 0, False, {})
        for point in points:
            if point.time > before.time:  # else the clock was set back
                _spread(aligned, before, point)
                before = point
    return aligned


def _spread(aligned: Columns, before: Point, point: Point) -> None:
    length = point.time - before.time
    for column, seconds in aligned.overlaps(before.time, point.time):
        for flow in FLOWS:
            column.flows[flow] += (getattr(point, flow) - getattr(before, flow)) * seconds / length
        column.waiting += point.waiting * seconds / aligned.width
        # A state belongs to the columns that it mostly fills, not to each that it touches.
        if seconds >= min(length, aligned.width) / 2 - 1e-6:
            column.stopped |= point.stopped
            for name, scope in point.scopes.items():
                column.scopes[name] = combined(column.scopes.get(name, scope), scope)
