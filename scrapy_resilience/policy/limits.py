"""The three shapes of a limit, whoever states or infers it: a window, a rate and a pause."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from dataclasses import dataclass, field

#: Added to a computed moment, for timers and clocks that are a little off.
MARGIN = 0.005
#: A wait up to this long costs less than the request that would test it.
CHEAP_WAIT = 2.0
#: A closure up to this long is soon over, and so is the next, if we run into one again.
BRIEF = 5.0
MINUTE = 60.0


@dataclass(slots=True)
class History:
    """When the latest requests were counted, oldest first."""

    times: list[float] = field(default_factory=list)

    def add(self, counted: float, keep: float) -> None:
        times = self.times
        if times and counted < times[-1]:
            insort(times, counted)
        else:
            times.append(counted)
        if len(times) > 1.25 * keep + 8:
            del times[: -math.ceil(keep)]

    def discard(self, counted: float) -> None:
        index = bisect_left(self.times, counted)
        if self.times[index : index + 1] == [counted]:
            del self.times[index]

    def back(self, count: float) -> float | None:
        """When the request ``count`` places from the end was counted, if we know."""
        return self.times[-int(count)] if 1 <= count <= len(self.times) else None


@dataclass(frozen=True, slots=True)
class Window:
    """Keeping to ``limit`` in any ``length`` seconds suits fixed and moving windows alike."""

    limit: int
    length: float

    def ready_at(self, history: History, busy: int) -> float:
        """Infinity means "after one of the ``busy`` requests has been counted"."""
        if busy >= self.limit:
            return math.inf
        oldest = history.back(self.limit - busy)
        return 0.0 if oldest is None else oldest + self.length + MARGIN

    def share(self, share: float) -> Window:
        return Window(max(1, int(self.limit * share)), self.length)


@dataclass(slots=True)
class Rate:
    """A steady pace, as the least time between two requests."""

    gap: float = 0.0
    last_sent: float = 0.0

    def ready_at(self, ahead: int) -> float:
        """Infinity means "after one of those ``ahead`` has left"."""
        if not self.gap:
            return 0.0
        return math.inf if ahead else self.last_sent + self.gap


@dataclass(slots=True)
class Pause:
    until: float = 0.0

    def extend(self, until: float) -> None:
        self.until = max(self.until, until)


@dataclass(slots=True, eq=False)
class Ration:
    """Windows that are kept by our own count. Several scopes may draw on one."""

    windows: tuple[Window, ...]
    history: History = field(default_factory=History)
    flying: int = 0

    def ready_at(self, now: float, ahead: int) -> float:
        ready = 0.0
        for window in self.windows:
            opens = window.ready_at(self.history, self.flying + ahead)
            # The answer that ends this wait may come to another scope, so it can't be awaited.
            ready = max(ready, opens if opens < math.inf else now + min(window.length / 4, 1.0))
        return ready

    def landed(self, counted: float | None) -> None:
        self.flying = max(0, self.flying - 1)
        if counted is not None:
            self.history.add(counted, max(window.limit for window in self.windows))
