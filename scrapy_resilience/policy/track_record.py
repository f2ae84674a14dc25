"""What may be assumed of a route: that its order can't matter, and that its pages yield."""

from __future__ import annotations

from dataclasses import dataclass, field

#: Different reads that must have been waiting at once. Fewer may be cursors that run side by side.
SEVERAL = 4
#: The pages that a route must have given, and how many for each that gave nothing.
FEWEST_YIELDS, NEARLY_ALWAYS = 5, 10


@dataclass(slots=True)
class TrackRecord:
    independent: bool = False
    #: Hashes of the reads that the spider has asked for since the route's latest answer.
    waiting: set[int] = field(default_factory=set)
    #: Pages that yielded something. And those that did not, or were missing or denied, for good.
    fruitful: int = 0
    empty: int = 0
    #: Its requests of any method, and the most of them that have been open at once.
    asks: int = 0
    widest: int = 0
    #: They were asked for side by side, or before any had yielded, so none has led to another.
    listed: bool = False

    def asked(self, read: int | None) -> None:
        """None is a request that is not known to be a read."""
        if read is not None:
            self.waiting.add(read)
        self.independent = len(self.waiting) >= SEVERAL
        self.asks += 1
        self.widest = max(self.widest, self.asks - self.fruitful - self.empty)
        self.listed = not self.fruitful or self.widest >= SEVERAL

    @property
    def is_reliable(self) -> bool:
        return self.fruitful >= max(FEWEST_YIELDS, NEARLY_ALWAYS * self.empty)

    def was_reliable(self, *, but_for: int) -> bool:
        return self.fruitful >= NEARLY_ALWAYS * (self.empty - but_for)

    @property
    def is_chain(self) -> bool:
        """Each page leads to the next, so one of them stands for all that follow."""
        return not (self.independent or self.listed) and self.fruitful > 1
