"""Ways for a site to answer."""

import math

from tests.harness import Reply

#: Only for tests that must wait in real time.
QUICK = {"RESILIENCE_BACKOFF_START": 0.05, "RESILIENCE_BREAKER_PAUSE": 0.1}


def limited(limiter, *, counters=True):
    """Answer by a model from worlds/limiters.py."""

    def answer(hit):
        now = hit.time
        allowed, limit, remaining, reset = limiter.admit(now, hit.path.split("/")[1])
        wait = math.ceil(reset - now - 1e-6)
        headers = {} if allowed else {"Retry-After": wait}
        if counters:
            values = {"Limit": limit, "Remaining": remaining, "Reset": wait}
            headers |= {f"X-RateLimit-{name}": value for name, value in values.items()}
        return Reply(200 if allowed else 429, headers=headers)

    return answer


def spell(after, seconds, reply):
    """Give ``reply`` to everything for some seconds, after so many requests."""
    ends = math.inf

    def answer(hit):
        nonlocal ends
        if hit.index == after:
            ends = hit.time + seconds
        return reply if hit.index >= after and hit.time < ends else None

    return answer


def wait_for(seconds):
    return Reply(429, headers={"Retry-After": seconds})


def lines(result, level, containing=""):
    found = [line for line in result.log.splitlines() if f"[scrapy_resilience] {level}:" in line]
    return [line for line in found if containing in line]
