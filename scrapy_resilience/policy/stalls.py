"""When a request is so late that a second copy should go, and when the first is past hope."""

from __future__ import annotations

from dataclasses import dataclass, field

#: Nothing is late before this, and before any answer has come nothing is before ``FIRST_LATE``.
EARLIEST, FIRST_LATE = 2.0, 10.0
#: How many times the 95th percentile of latency is late.
LATE = 3
RECENT = 64
#: Second copies that may be wasted: at first, and for each answer. One that wins is given back.
FIRST_COPIES, COPIES = 4.0, 0.005


@dataclass(slots=True)
class Stalls:
    latencies: list[float] = field(default_factory=list)
    slowest: float = 0.0
    copies: float = FIRST_COPIES
    #: A late request has been overtaken by its copy or its retry, so this host does hang.
    seen: bool = False

    def passed(self, latency: float) -> None:
        self.latencies.append(latency)
        if len(self.latencies) > 2 * RECENT:
            del self.latencies[:-RECENT]
            self.copies = min(self.copies + COPIES * RECENT, 2 * FIRST_COPIES)
        if latency > self.slowest:
            self.slowest = latency

    @property
    def late(self) -> float:
        times = sorted(self.latencies[-RECENT:])
        if len(times) < 4:
            return max([FIRST_LATE, *(LATE * time for time in times)])
        # One slow page among few is no percentile.
        return max(EARLIEST, LATE * times[min(len(times) * 95 // 100, len(times) - 2)])

    @property
    def late_for_the_last(self) -> float:
        """With nothing else to send, the crawl waits for the slowest, so spare copies go sooner."""
        spare = len(self.latencies) >= RECENT and self.copies > FIRST_COPIES / 2
        return max(EARLIEST, self.late / LATE) if spare else self.late

    def is_unheard_of(self, age: float) -> bool:
        """There have been pages, and none was that slow."""
        return age > 1.2 * self.slowest > 0

    def is_lost(self, age: float) -> bool:
        return self.seen and self.is_unheard_of(age)

    def may_copy(self, age: float) -> bool:
        return self.copies >= 1 or self.is_lost(age)

    def copied(self, age: float) -> None:
        self.copies -= not self.is_lost(age)

    def overtaken(self) -> None:
        self.seen, self.copies = True, min(self.copies + 1, 2 * FIRST_COPIES)
