"""A crawl in simulated time: the real pacer against a model of a limiter."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass

from scrapy_resilience.policy.pacer import Pacer

from scrapy_resilience import Diagnosis, Kind, RateLimit

#: How each style states the reset: (seconds to it, whether that was a second on the clock).
RESETS = {
    "epoch": lambda reset, at, now: (math.ceil(reset) - now, True),
    "epoch_floor": lambda reset, at, now: (math.floor(reset) - now, True),
    "epoch_by_date": lambda reset, at, now: (math.ceil(reset) - math.floor(at), True),
    "seconds": lambda reset, at, now: (math.ceil(reset - at - 1e-6), False),
    "seconds_floor": lambda reset, at, now: (math.floor(reset - at + 1e-6), False),
    "exact": lambda reset, at, now: (reset - at + 0.0001, False),
    "no_reset": lambda reset, at, now: (None, False),
}


@dataclass
class Score:
    seconds: float
    refused: int
    share: float
    efficiency: float | None
    times: list


def answer(limiter, style, verdict, at, now, skew, window):
    allowed, limit, remaining, reset, retry_at = verdict
    windows, told = (), None
    if style in RESETS:
        reset_in, on_clock = RESETS[style](reset + skew, at + skew, now)
        reset_in = reset_in and max(0, reset_in)
        windows = (RateLimit(limit, remaining, reset_in, window, reset_on_clock=on_clock),)
    if not allowed and style in ("retry_after", "seconds", "exact"):
        told = math.ceil(retry_at - at)
    kind = Kind.OK if allowed else Kind.RATE_LIMITED
    binding = windows[0] if windows else None
    return Diagnosis(kind=kind, retry_after=told, windows=windows, rate_limit=binding)


def simulate(
    limiter,
    count,
    style,
    *,
    seed=0,
    latency=0.035,
    skew=0.0,
    stranger=0.0,
    window=None,
    routes=("/item",),
    pacer=None,
    concurrency=8,
):
    """``style`` is a key of RESETS, "retry_after", "bare" (429) or "503".

    ``stranger`` is the requests per second that someone else spends of the same budget.
    """
    dice, order = random.Random(seed), itertools.count()
    pacer = pacer or Pacer()
    now = start = 1_780_000_000 + dice.uniform(0, 3600)
    left = Counter({route: count // len(routes) for route in routes})
    events, times, flying, refused = [], [], 0, 0
    turn = itertools.cycle(routes)

    def later(delay, *event):
        heapq.heappush(events, (now + delay, next(order), *event))

    if stranger:
        later(dice.expovariate(stranger), "stranger", None, None)
    while flying or +left:
        wake = math.inf
        for route in itertools.islice(turn, len(routes) + 1):
            if left[route] and flying < concurrency:
                pacer.backlog = left.total()
                ready = pacer.ready_at(now, route)
                if ready <= now:
                    left[route] -= 1
                    flying += 1
                    uplink = latency * dice.uniform(0.05, 0.2)
                    later(uplink, "arrive", pacer.take(now, route, dice.random()), None)
                wake = min(wake, max(ready, now) + 0.0005)
        assert events or wake < math.inf, "the crawl is stuck"
        if not events or wake < events[0][0]:
            now = wake
            continue
        now, _, what, permit, seen = heapq.heappop(events)
        if what == "stranger":
            limiter.admit(now, routes[0])
            later(dice.expovariate(stranger), "stranger", None, None)
        elif what == "arrive":
            times.append(now)
            verdict = limiter.admit(now, permit.route)
            retry_at = limiter.retry_at(now) if hasattr(limiter, "retry_at") else verdict[3]
            quick = not verdict[0] and style in ("bare", "503")
            delay = latency * dice.uniform(0.6, 1.2) * (0.1 if quick else 1)
            later(delay, "answer", permit, ((*verdict, retry_at), now))
        else:
            flying -= 1
            diagnosis = answer(limiter, style, *seen, now, skew, window)
            if not settle(pacer, permit, now, diagnosis, certain=style != "503"):
                refused += 1
                left[permit.route] += 1
    seconds = times[-1] - times[0]
    ideal = limiter.ideal(count, start) if hasattr(limiter, "ideal") else None
    return Score(seconds, refused, refused / len(times), ideal and ideal / seconds, times)


def settle(pacer, permit, now, diagnosis, certain):
    if diagnosis.kind is Kind.OK:
        pacer.passed(permit, now, diagnosis, now - permit.sent)
    elif pacer.means_limit(permit, diagnosis, certain=certain):
        pacer.refused(permit, now, diagnosis)
    else:
        pacer.failed(permit, now, diagnosis)
    return diagnosis.kind is Kind.OK
