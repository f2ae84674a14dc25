"""A crawl in simulated time: the real policy against a model of a limiter."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass, replace

from scrapy_resilience.policy.effects import AskControl, Parted

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.policy import looks
from scrapy_resilience.policy.exchange import Answer, Purpose
from scrapy_resilience.policy.limits import Ration
from scrapy_resilience.policy.retry import Attempts
from scrapy_resilience.policy.rules import ScopeRules
from scrapy_resilience.policy.scope import Scope

GUARDED = ScopeRules(guarded=True)
ROBOTS_TXT = "/robots.txt"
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


def new_scope(*given, **rules):
    return Scope(replace(GUARDED, **rules), (Ration(given),) if given else ())


def answer_of(diagnosis, latency, **more):
    symptom = "" if diagnosis.kind is Kind.OK else looks.of_failure(diagnosis, 0)
    return Answer(diagnosis, latency, symptom, **more)


def diagnosis_of(style, verdict, at, now, skew, window):
    allowed, limit, remaining, reset, retry_at = verdict
    windows, told = (), None
    if style in RESETS:
        reset_in, on_clock = RESETS[style](reset + skew, at + skew, now)
        reset_in = reset_in and max(0, reset_in)
        windows = (RateLimit(limit, remaining, reset_in, window, reset_on_clock=on_clock),)
    if not allowed and style in ("retry_after", "seconds", "exact"):
        told = math.ceil(retry_at - at)
    refusal = (Kind.TRANSIENT, 503) if style == "503" else (Kind.RATE_LIMITED, 429)
    kind, status = (Kind.OK, 200) if allowed else refusal
    binding = windows[0] if windows else None
    return Diagnosis(
        kind=kind, status=status, retry_after=told, windows=windows, rate_limit=binding
    )


class Client:
    """The crawl's side: a queue for each route, endless retries, and control requests."""

    def __init__(self, scope, count, routes, concurrency, dice):
        self.scopes = dict.fromkeys(routes, scope)
        self.queues = {r: deque(Attempts() for _ in range(count // len(routes))) for r in routes}
        self.concurrency, self.dice, self.turn = concurrency, dice, itertools.cycle(routes)
        #: By permit: its scope, and its page's attempts, or None for a control request.
        self.flying = {}
        self.controls, self.good_routes = {}, []

    @property
    def backlog(self):
        return sum(map(len, self.queues.values()))

    def send(self, now):
        """The permits that leave now, and when to look again."""
        before, moments = len(self.flying), [math.inf]
        for scope, (route, question) in list(self.controls.items()):
            scope.advance(now)
            if scope.question is not question:
                del self.controls[scope]
            elif not scope.can_ask(now, route, self.backlog):
                del self.controls[scope]
                self.apply(scope, scope.without_control(now, self.dice.random()), now)
                moments.append(now)
            else:
                moments.append(scope.side_ready_at(now, route, Purpose.CONTROL))
                if moments[-1] <= now:
                    del self.controls[scope]
                    self.admit(scope, now, route, None)
        for route in itertools.islice(self.turn, len(self.queues) + 1):
            scope = self.scopes[route]
            if self.queues[route] and len(self.flying) < self.concurrency:
                scope.advance(now)
                moments.append(scope.ready_at(now, route, ""))
                if moments[-1] <= now:
                    self.admit(scope, now, route, self.queues[route].popleft())
        return list(self.flying)[before:], max(min(moments), now) + 0.0005

    def admit(self, scope, now, route, attempts):
        purpose = Purpose.PAGE if attempts else Purpose.CONTROL
        permit = scope.admit(now, route, "", purpose, self.dice.random(), self.backlog)
        self.flying[permit] = scope, attempts

    def receive(self, permit, now, diagnosis):
        scope, attempts = self.flying.pop(permit)
        answer = answer_of(diagnosis, now - permit.sent, weak=permit.route == ROBOTS_TXT)
        if attempts:
            answer.earlier, answer.earlier_at = attempts.symptom, attempts.failed_at
            answer.closures = attempts.outages
        self.apply(scope, scope.record(permit, now, answer, self.dice.random()), now)
        if attempts and answer.symptom:
            self.retry(scope, permit, answer, attempts)
        elif attempts and permit.route not in self.good_routes:
            self.good_routes.append(permit.route)

    def retry(self, scope, permit, answer, attempts):
        standing, queue = scope.standing(permit, answer, permit.answered), self.queues[permit.route]
        attempts.symptom, attempts.failed_at = answer.symptom, permit.answered
        if standing.closure not in (None, attempts.last_outage):
            attempts.outages, attempts.last_outage = attempts.outages + 1, standing.closure
        queue.appendleft(attempts) if standing.untested else queue.append(attempts)

    def apply(self, scope, effects, now):
        for effect in effects:
            if isinstance(effect, Parted):
                self.scopes[effect.route] = effect.scope
            elif isinstance(effect, AskControl):
                good = [r for r in self.good_routes if effect.any_route or r == effect.route]
                routes = good * effect.pages + [ROBOTS_TXT] * effect.robots_txt
                if routes:
                    route = effect.route if effect.route in routes else routes[0]
                    self.controls[scope] = route, scope.question
                else:
                    self.apply(scope, scope.without_control(now, self.dice.random()), now)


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
    scope=None,
    concurrency=8,
):
    """``style`` is a key of RESETS, "retry_after", "bare" (429) or "503".

    ``stranger`` is the requests per second that someone else spends of the same budget. Control
    requests count like any other.
    """
    dice, order = random.Random(seed), itertools.count()
    now = start = 1_780_000_000 + dice.uniform(0, 3600)
    client = Client(scope or new_scope(), count, routes, concurrency, dice)
    events, times, refused = [], [], 0

    def later(delay, *event):
        heapq.heappush(events, (now + delay, next(order), *event))

    if stranger:
        later(dice.expovariate(stranger), "stranger", None, None)
    while client.flying or client.backlog:
        permits, wake = client.send(now)
        for permit in permits:
            later(latency * dice.uniform(0.05, 0.2), "arrive", permit, None)
        assert client.flying or wake < math.inf, "the crawl is stuck"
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
            diagnosis = diagnosis_of(style, *seen, now, skew, window)
            refused += diagnosis.kind is not Kind.OK
            client.receive(permit, now, diagnosis)
    seconds = times[-1] - times[0]
    ideal = limiter.ideal(count, start) if hasattr(limiter, "ideal") else None
    return Score(seconds, refused, refused / len(times), ideal and ideal / seconds, times)
