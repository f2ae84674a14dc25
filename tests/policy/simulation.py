"""A crawl in simulated time: the real policy against a model of a limiter."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass, replace

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.bans import Bans
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.decisions import SendCanary
from scrapy_resilience.policy.exchange import Answer, Fault, Purpose
from scrapy_resilience.policy.limits import Ration
from scrapy_resilience.policy.retry import MOST_TRIES, Attempts, Blame, Fail, Retry, Terms, decide
from scrapy_resilience.policy.rules import ScopeRules
from scrapy_resilience.policy.scope import Scope
from scrapy_resilience.policy.stated.ledger import told_wait

GUARDED = ScopeRules(guarded=True)
#: A GET's, but with no backoff, so that only the scope sets the pace.
TERMS = Terms(
    retries=2,
    charged=True,
    most=MOST_TRIES,
    resendable=True,
    capped=False,
    backoff=Backoff(0, 0),
    firm=False,
    lingers=False,
    told=0,
    max_wait=GUARDED.max_wait,
)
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


def new_scope(*given, kind=Scope, **rules):
    network, rations = Circuit(Tier.NETWORK, "the network", Bans()), (Ration(given),)
    return kind("site", replace(GUARDED, **rules), (network,), rations if given else ())


def answer_of(diagnosis, latency, **more):
    fault = None if diagnosis.kind is Kind.OK else Fault.of(diagnosis, told_wait(diagnosis))
    return Answer(diagnosis, latency, fault, **more)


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
    """The crawl's side: a queue for each route, and the failures that are being held."""

    def __init__(self, scope, count, routes, concurrency, dice):
        self.scope, self.concurrency, self.dice = scope, concurrency, dice
        self.queues = {r: deque(Attempts() for _ in range(count // len(routes))) for r in routes}
        self.turn = itertools.cycle(routes)
        #: By permit, its page's attempts.
        self.flying, self.held = {}, {}
        #: The page that a closure wants for its next probe.
        self.recalled = None
        for route, queue in self.queues.items():
            for number in range(len(queue)):
                scope.asked(route, number)

    @property
    def backlog(self):
        return sum(map(len, self.queues.values()))

    def send(self, now):
        """The permits that leave now, and when to look again."""
        scope, before, moments = self.scope, len(self.flying), [self.review(now)]
        for route in itertools.islice(self.turn, len(self.queues) + 1):
            queue = self.queues[route]
            if queue and len(self.flying) < self.concurrency:
                moments.append(scope.ready_at(now, route, "", recalled=queue[0] is self.recalled))
                if moments[-1] <= now:
                    attempts, chance = queue.popleft(), self.dice.random()
                    permit = scope.admit(now, route, "", Purpose.PAGE, chance, self.backlog)
                    self.flying[permit] = attempts
        return list(self.flying)[before:], max(min(moments), now) + 0.0005

    def receive(self, permit, now, diagnosis):
        attempts, answer = self.flying.pop(permit), answer_of(diagnosis, now - permit.sent)
        answer.earlier, answer.earlier_at = attempts.symptom, attempts.failed_at
        answer.tries = attempts.tries
        self.scope.record(permit, now, answer)
        if answer.fault:
            attempts.symptom, attempts.failed_at = answer.fault.symptom, now
            self.held[permit] = attempts, answer
        else:
            self.scope.count_page(permit.route, fruitful=True)

    def review(self, now):
        """Decide what can be decided. Returns when to look again."""
        scope = self.scope
        moments = [scope.review(now, {route: len(q) for route, q in self.queues.items()})]
        while scope.effects:
            if isinstance(scope.effects.pop(), SendCanary):
                scope.canary_answered(now, None, conclusive=False)
                moments.append(now)
        for permit, (attempts, answer) in list(self.held.items()):
            standing = scope.blaming.standing(permit, now)
            decision = decide(attempts, TERMS, standing, now, 0.5)
            if isinstance(decision, Fail):  # the crawl would have waited longer: it starts anew
                del self.held[permit]
                self.queues[permit.route].append(Attempts())
            elif isinstance(decision, Retry):
                scope.blaming.retried(permit, standing, decision, now)
                del self.held[permit]
                self.recalled = attempts if decision.probe else self.recalled
                queue = self.queues[permit.route]
                queue.appendleft(attempts) if decision.urgent else queue.append(attempts)
            elif decision.until:
                moments.append(decision.until)
            elif decision.blame is Blame.UNKNOWN and not (self.flying or self.backlog):
                scope.blaming.suspect(permit, answer, now)
                moments.append(now)
        return min(moments)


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

    ``stranger`` is the requests per second that someone else spends of the same budget.
    """
    dice, order = random.Random(seed), itertools.count()
    now = start = 1_780_000_000 + dice.uniform(0, 3600)
    client = Client(scope or new_scope(), count, routes, concurrency, dice)
    events, times, refused = [], [], 0

    def later(delay, *event):
        heapq.heappush(events, (now + delay, next(order), *event))

    if stranger:
        later(dice.expovariate(stranger), "stranger", None, None)
    while client.flying or client.backlog or client.held:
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
