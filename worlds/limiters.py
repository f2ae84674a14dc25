"""Models of rate limiters. They take the time as an argument, so any clock can drive them."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from random import Random
from typing import NamedTuple, Protocol


class Verdict(NamedTuple):
    allowed: bool
    limit: int
    remaining: int
    #: The moment that the limiter gives as its reset.
    reset: float


class Limiter(Protocol):
    def admit(self, now: float, route: str, cost: int = 1) -> Verdict: ...


class KnownLimiter(Limiter, Protocol):
    def ideal(self, count: float, start: float) -> float:
        """The least time in which ``count`` requests can pass, from the moment ``start``."""


class Fixed:
    """A window that opens with its first request, or on the clock. It may punish an excess."""

    def __init__(
        self, limit: int, length: float, *, aligned: bool = False, penalty: float = 0
    ) -> None:
        self.limit, self.length, self.aligned, self.penalty = limit, length, aligned, penalty
        self.end, self.used, self.punished = 0.0, 0, False

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        if now >= self.end:
            start = now - now % self.length if self.aligned else now
            self.end, self.used, self.punished = start + self.length, 0, False
        if allowed := self.used + cost <= self.limit:
            self.used += cost
        elif self.penalty and not self.punished:
            self.end, self.punished = now + self.penalty, True
        return Verdict(allowed, self.limit, self.limit - self.used, self.end)

    def ideal(self, count: float, start: float) -> float:
        early = start % self.length if self.aligned else 0
        return (math.ceil(count / self.limit) - 1) * self.length - early


class Moving(Fixed):
    def __init__(self, limit: int, length: float) -> None:
        super().__init__(limit, length)
        self.times: deque[float] = deque()

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        while self.times and self.times[0] <= now - self.length:
            self.times.popleft()
        if allowed := len(self.times) + cost <= self.limit:
            self.times.extend([now] * cost)
        left = self.limit - len(self.times)
        return Verdict(allowed, self.limit, left, self.times[0] + self.length)


class SlidingCounter:
    """Counts this window, and the last one by the share of it that is still in reach.

    HAProxy's stick table is one that ``counts_refusals`` too.
    """

    def __init__(self, limit: int, length: float, *, counts_refusals: bool = False) -> None:
        self.limit, self.length, self.counts_refusals = limit, length, counts_refusals
        self.counts: dict[float, int] = defaultdict(int)

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        index, into = divmod(now, self.length)
        last, left = self.counts[index - 1], self.length - into
        used = math.floor(last * left / self.length + self.counts[index])
        allowed = used + cost <= self.limit
        if allowed or self.counts_refusals:
            self.counts[index] += cost
        reset = now + (left % (self.length / last) if last else left)
        return Verdict(allowed, self.limit, max(0, self.limit - used - cost * allowed), reset)

    def ideal(self, count: float, start: float) -> float:
        return self.length - start % self.length + (count - self.limit) * self.length / self.limit


class Bucket:
    """A token bucket. Its reset is when it will be ``"full"``, or else when it gains a token."""

    def __init__(self, size: int, rate: float, *, reset: str = "full") -> None:
        self.size, self.rate, self.reset = size, rate, reset
        self.tokens, self.last = float(size), 0.0

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        self.tokens, self.last = min(self.size, self.tokens + (now - self.last) * self.rate), now
        if allowed := self.tokens >= cost:
            self.tokens -= cost
        missing = self.size - self.tokens if self.reset == "full" else 1 - self.tokens % 1
        return Verdict(allowed, self.size, math.floor(self.tokens), now + missing / self.rate)

    def retry_at(self, now: float, cost: int = 1) -> float:
        return now + (cost - self.tokens) / self.rate

    def ideal(self, count: float, start: float) -> float:
        return (count - self.size) / self.rate


class TickingBucket(Bucket):
    """Refills only at each whole second."""

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        verdict = super().admit(math.floor(now), route, cost)
        return verdict._replace(reset=verdict.reset + now % 1)

    def retry_at(self, now: float, cost: int = 1) -> float:
        return math.ceil(now)

    def ideal(self, count: float, start: float) -> float:
        return math.ceil((count - self.size) / self.rate) - start % 1


class Stacked:
    """Shows the short window, and the long one only when it refuses."""

    def __init__(self, short: KnownLimiter, long: Fixed) -> None:
        self.short, self.long = short, long

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        first = self.short.admit(now, route, cost)
        second = self.long.admit(now, route, cost) if first.allowed else first
        return first if second.allowed else second

    def ideal(self, count: float, start: float) -> float:
        rest = (count - 1) % self.long.limit + 1
        return self.long.ideal(count, start) + self.short.ideal(rest, start)


class PerRoute:
    def __init__(self, **limiters: KnownLimiter) -> None:
        self.limiters = limiters

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        return self.limiters[route.strip("/")].admit(now, route, cost)

    def ideal(self, count: float, start: float) -> float:
        return max(one.ideal(count / len(self.limiters), start) for one in self.limiters.values())


class Spell:
    """No limit, but everything is refused for a while after ``after`` requests."""

    def __init__(self, after: int, length: float) -> None:
        self.left, self.length, self.end = after, length, 0.0

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        self.left -= 1
        if self.left == -1:
            self.end = now + self.length
        return Verdict(now >= self.end, 0, 0, self.end)


class Stray:
    """No limit, but a share of all requests is refused by chance."""

    def __init__(self, share: float, random: Random) -> None:
        self.share, self.random = share, random

    def admit(self, now: float, route: str, cost: int = 1) -> Verdict:
        return Verdict(self.random.random() >= self.share, 0, 0, now + 1)
