"""Models of rate limiters. ``admit(now, route)`` gives (allowed, limit, remaining, reset time)."""

import math
from collections import defaultdict, deque


class Fixed:
    """A window that opens with its first request, or on the clock. It may punish an excess."""

    def __init__(self, limit, length, *, aligned=False, penalty=0):
        self.limit, self.length, self.aligned, self.penalty = limit, length, aligned, penalty
        self.end = self.used = 0

    def admit(self, now, route):
        if now >= self.end:
            start = now - now % self.length if self.aligned else now
            self.end, self.used = start + self.length, 0
        self.used += 1
        if self.penalty and self.used == self.limit + 1:
            self.end = now + self.penalty
        return self.used <= self.limit, self.limit, max(0, self.limit - self.used), self.end

    def ideal(self, count, start):
        early = start % self.length if self.aligned else 0
        return (math.ceil(count / self.limit) - 1) * self.length - early


class Moving(Fixed):
    def __init__(self, limit, length):
        super().__init__(limit, length)
        self.times = deque()

    def admit(self, now, route):
        while self.times and self.times[0] <= now - self.length:
            self.times.popleft()
        if allowed := len(self.times) < self.limit:
            self.times.append(now)
        return allowed, self.limit, self.limit - len(self.times), self.times[0] + self.length


class SlidingCounter:
    """Counts this window, and the last one by the share of it that is still in reach."""

    def __init__(self, limit, length):
        self.limit, self.length, self.counts = limit, length, defaultdict(int)

    def admit(self, now, route):
        index, into = divmod(now, self.length)
        last, left = self.counts[index - 1], self.length - into
        used = math.floor(last * left / self.length + self.counts[index])
        if allowed := used < self.limit:
            self.counts[index] += 1
        reset = now + (left % (self.length / last) if last else left)
        return allowed, self.limit, max(0, self.limit - used - allowed), reset

    def ideal(self, count, start):
        return self.length - start % self.length + (count - self.limit) * self.length / self.limit


class Bucket:
    def __init__(self, size, rate, *, reset="full"):
        self.size, self.rate, self.reset = size, rate, reset
        self.tokens, self.last = size, 0

    def admit(self, now, route):
        self.tokens, self.last = min(self.size, self.tokens + (now - self.last) * self.rate), now
        if allowed := self.tokens >= 1:
            self.tokens -= 1
        missing = self.size - self.tokens if self.reset == "full" else 1 - self.tokens % 1
        return allowed, self.size, math.floor(self.tokens), now + missing / self.rate

    def retry_at(self, now):
        return now + (1 - self.tokens) / self.rate

    def ideal(self, count, start):
        return (count - self.size) / self.rate


class TickingBucket(Bucket):
    """Refills only at each whole second."""

    def admit(self, now, route):
        *verdict, full_at = super().admit(math.floor(now), route)
        return *verdict, full_at + now % 1

    def retry_at(self, now):
        return math.ceil(now)

    def ideal(self, count, start):
        return math.ceil((count - self.size) / self.rate) - start % 1


class Stacked:
    """Shows the short window, and the long one only when it refuses."""

    def __init__(self, short, long):
        self.short, self.long = short, long

    def admit(self, now, route):
        first = self.short.admit(now, route)
        second = self.long.admit(now, route) if first[0] else first
        return first if second[0] else second

    def ideal(self, count, start):
        rest = (count - 1) % self.long.limit + 1
        return self.long.ideal(count, start) + self.short.ideal(rest, start)


class PerRoute:
    def __init__(self, **limiters):
        self.limiters = limiters

    def admit(self, now, route):
        return self.limiters[route.strip("/")].admit(now, route)

    def ideal(self, count, start):
        return max(one.ideal(count / len(self.limiters), start) for one in self.limiters.values())


class Spell:
    """No limit, but everything is refused for a while after ``after`` requests."""

    def __init__(self, after, length):
        self.left, self.length, self.end = after, length, 0

    def admit(self, now, route):
        self.left -= 1
        if self.left == -1:
            self.end = now + self.length
        return now >= self.end, 0, 0, self.end


class Stray:
    def __init__(self, share, random):
        self.share, self.random = share, random

    def admit(self, now, route):
        return self.random.random() >= self.share, 0, 0, now + 1
