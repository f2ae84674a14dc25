"""One breaker and one learnt limit, for the requests of a domain, origin, route, key or proxy.

What a proven closure teaches depends on how long it lasted beside the run before it:

    far longer than one request is worth    a window, or a ban           window.py
    about as long                           a bucket with a steady rate  rate.py
    an outage                               nothing, unless it recurs after as many requests
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from scrapy_resilience.policy.bans import Bans
from scrapy_resilience.policy.breaker import LARGE_BURST, Breaker, Closure
from scrapy_resilience.policy.decisions import Conclusion, Decision, Insight
from scrapy_resilience.policy.exchange import DOWN, Look, Permit
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MINUTE
from scrapy_resilience.policy.rate import FEWEST_PAGES, RateSearch
from scrapy_resilience.policy.window import SECOND_WINDOW, Downtime, LearntWindow

#: A closure is a window's if it lasts as long as this many of its requests, on average, take.
WINDOW_SHUT = 1.5
SHORTEST_WINDOW = 0.95
#: A run of less than this share of the first shows that room comes back by degrees.
SEEPING = 0.75
#: An outage is a limit if it recurs after a number of requests that is within this share.
RECURS = 0.1
#: Failures in a row, at the least, by which a server's fault may be a limit in disguise.
DISGUISED = 5
#: A window that is contradicted this often in a row was chance.
CONTRADICTIONS = 3
#: After a ban, a steady rate keeps to this share of what was measured.
CAUTION = 0.9


class Tier(Enum):
    NETWORK = auto()
    DOMAIN = auto()
    SCOPE = auto()
    ROUTE = auto()
    IDENTITY = auto()


@dataclass(eq=False)
class Circuit:
    tier: Tier
    #: The domain, route or identity. Empty for a whole scope.
    name: str
    bans: Bans
    breaker: Breaker = field(default_factory=Breaker)
    window: LearntWindow = field(default_factory=LearntWindow)
    rate: RateSearch | None = None
    #: The pages that it has served, and those that are yet to be, as far as that is known.
    pages: int = 0
    left: int = 0
    #: The run before the latest outage.
    outage_run: int = 0
    #: Closures that came after a few requests, although the limit was kept.
    surprises: int = 0

    @property
    def pace(self) -> float:
        """Requests a second. 0 while no steady rate is kept."""
        return self.rate.current if self.rate else 0.0

    @property
    def has_limit(self) -> bool:
        return self.window.lesson is not None or self.pace > 0

    @property
    def is_active(self) -> bool:
        return self.breaker.closure is not None or self.has_limit

    @property
    def is_shared(self) -> bool:
        return self.tier in (Tier.NETWORK, Tier.DOMAIN)

    @property
    def is_futile(self) -> bool:
        """Slowing down has not kept the failures away, so they aren't a limit."""
        return self.surprises >= CONTRADICTIONS or bool(self.rate and self.rate.futile)

    def forget(self) -> None:
        self.rate = None
        if self.surprises >= CONTRADICTIONS:
            self.window.lesson = None
        self.surprises = 0

    def limit_at(self, ahead: int) -> float:
        """When its learnt limit has room. Infinity means "after one of those ``ahead``"."""
        ready, log = self.window.ready_at(ahead, self.left), self.window.log
        if log and (pace := self.pace):
            return math.inf if ahead else max(ready, log[-1].sent + 1 / pace)
        return ready

    def served(self, permit: Permit) -> Decision | None:
        """For a circuit that has a limit."""
        window, before = self.window, self.window.lesson
        if self.rate and self.rate.current:
            self.rate.succeeded(may_grow=self.bans.allow_experiments and not self.bans.escalated)
            if not self.has_limit:
                return self._decided("the rate has grown without a refusal", "none", "a refusal")
        if not (before and window.served(permit, self.left, self.bans.worth)):
            return None
        if window.lesson is None and not before.penalty:
            self.rate = self.rate or RateSearch(burst=before.limit)
            self.rate.search(before.limit / before.safe)  # it may be a bucket
        measured = f"more than {before.limit} passed in less than {before.safe:g} s"
        return self._decided("a shorter window was tried, and passed", measured, "no refusal")

    def learn(self, closure: Closure, *, counted: bool) -> Decision | None:
        """Learn from a proven closure. ``counted``: the server has counters to refuse by."""
        window, span, decision = self.window, _downtime_of(closure), None
        run = window.discard(span)
        is_limit = bool(run) and self._is_limit(closure, span, len(run), counted=counted)
        if len(run) >= FEWEST_PAGES:
            self.surprises = 0
        elif (window.lesson and not window.is_trying) or (self.pace and not is_limit):
            self.surprises += 1
        if is_limit:
            decision = self._learn_limit(closure, span, run)
        elif span.penalty:
            window.log = window.since(span.reopened)
        window.reopened, window.passed = span.reopened, 0
        return decision

    def skip(self, closure: Closure) -> None:
        """Something other than the number of requests has brought it on."""
        run = self.window.discard(_downtime_of(closure))
        if self.rate:
            self.rate.mark(closure.since, closure.shut_until, [permit.sent for permit in run])
        if self.window.lesson and self.window.lesson.safe < BRIEF:
            self.window.lesson = None  # the same cause may have taught it
        self.window.reopened = closure.reopened

    def _is_limit(self, closure: Closure, span: Downtime, count: int, *, counted: bool) -> bool:
        fault = closure.fault
        if fault.look not in DOWN:
            return True
        if counted:
            return False
        if not span.penalty:
            short = span.reopened - span.since < CHEAP_WAIT
            dense = len(closure.refused) >= DISGUISED or self.pace > 0
            return fault.may_be_limit or (short and dense)
        before, self.outage_run = self.outage_run, count
        recurs = abs(count - before) <= RECURS * count or self.window.is_trying
        if span.look is Look.SILENCE:  # a firewall's ban lasts longer than a restart
            return (count >= LARGE_BURST and span.penalty > MINUTE) or self.has_limit or recurs
        return fault.may_be_limit and recurs

    def _learn_limit(self, closure: Closure, span: Downtime, run: list[Permit]) -> Decision | None:
        rate = self.rate = self.rate or RateSearch()
        window, sends = self.window, [permit.sent for permit in run]
        shut, cycle = span.shut_until - span.since, span.reopened - sends[0]
        measured = f"{len(run)} passed, then shut for {span.reopened - span.since:.1f} s"
        is_window = span.penalty or self._is_window(closure, rate, len(run), shut, cycle)
        rate.mark(span.since, span.shut_until, sends)
        if is_window:
            if not span.penalty:
                rate.current = 0.0
            elif rate.current:
                rate.current = min(rate.current, CAUTION * rate.measured)
            rule = window.learn(span, run)
            if (lesson := window.lesson) and any(
                w.limit == lesson.limit for w in closure.cause.windows
            ):
                # The refusal names that very number, so there is nothing left to try.
                window.lesson = replace(lesson, unsafe=lesson.safe, confirmed=lesson.confirmed or 1)
            if window.lesson and window.lesson.penalty:
                self.bans.met(span.penalty)
                first = closure.refused[0].fault
                self.bans.escalated |= bool(first and first.look is not closure.fault.look)
            window.choose(self.left, self.bans.worth)
            return self._decided(rule, measured, f"shut for {WINDOW_SHUT:g} requests' time")
        if window.lesson and window.lesson.safe < BRIEF:
            window.lesson = None
        elif window.lesson:
            window.length = window.lesson.safe
        if len(rate.marks) < 2:
            return None
        rate.measure(sends, span.reopened - span.since)
        rule = "so many got through between brief refusals"
        return self._decided(rule, measured, f"shut for less than {WINDOW_SHUT:g} requests' time")

    def _is_window(
        self, closure: Closure, rate: RateSearch, count: int, shut: float, cycle: float
    ) -> bool:
        """For a closure that was brief."""
        lesson = self.window.lesson
        if closure.fault.look in DOWN and not closure.fault.may_be_limit:
            return False
        if lesson and count >= SEEPING * lesson.limit and not lesson.penalty:
            return self.window.is_trying or shut > 0
        if cycle < SHORTEST_WINDOW or (lesson and lesson.safe > BRIEF):
            return False
        if count < SEEPING * rate.burst and cycle < MINUTE and not closure.fault.told:
            return False
        # The length of a paced run is of our own making, unless the pause is a good part of it.
        shut_long = shut >= WINDOW_SHUT * cycle / count and (not self.pace or shut >= cycle / 10)
        # A pause of about a second fits both. Take it for a window until it proves otherwise.
        telling = closure.fault.told or (count >= LARGE_BURST and closure.fault.may_be_limit)
        return shut_long or bool(telling and cycle < SECOND_WINDOW and not self.pace)

    @property
    def conclusion(self) -> Conclusion:
        if lesson := self.window.lesson:
            insight = Insight.BAN if lesson.penalty and self.window.spread else Insight.WINDOW
            return Conclusion(insight, lesson.limit, lesson.safe)
        if self.rate and self.rate.current:
            return Conclusion(Insight.RATE, self.rate.measured)
        return Conclusion(Insight.NO_LIMIT)

    def _decided(self, rule: str, measured: str, threshold: str) -> Decision:
        return Decision("limit", rule, measured, threshold, self.name, self.conclusion)


def _downtime_of(closure: Closure) -> Downtime:
    # Retry-After is rounded up.
    told = min(closure.since + closure.told - 1, closure.reopened)
    shut_until = max(closure.shut_until, told)
    return Downtime(
        closure.since, closure.noticed, shut_until, closure.reopened, closure.fault.look
    )
