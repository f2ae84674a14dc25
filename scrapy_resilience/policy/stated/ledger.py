"""The limits that the server or the user states, and the requests in flight against them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind, RateLimit
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import CHEAP_WAIT, Pause, Rate, Ration, Window
from scrapy_resilience.policy.stated.budgets import Budgets

#: The share of the fastest round trip that we count on every later one to take as well.
SURE_SHARE = 0.75
#: Past this many answers, one burst of refusals from an unseen limit is under 1% of them.
WARY_FOR = 800
#: While a count covers this many more requests, only one answer in so many is read for it.
PLENTY, READ_EVERY = 2000, 16
#: Waits in a row that successes may ask for before they are taken for a constant.
STANDING_HINT = 2


@dataclass(slots=True)
class Stated:
    max_wait: float
    reserve: float = 0.0
    even: bool = False
    #: The user's limits, and those that the server states without a count.
    given: tuple[Ration, ...] = ()
    declared: Ration | None = None
    budgets: Budgets = field(default_factory=Budgets)
    #: A wait that a success asked for, or that an earlier run or another worker was in.
    pause: Pause = field(default_factory=Pause)
    #: For even pacing.
    rate: Rate = field(default_factory=Rate)
    #: Those that the limiter may not have counted yet.
    flying: list[Permit] = field(default_factory=list)
    answers: int = 0
    fastest: float = math.inf
    usual: float = 0.0
    #: Successes in a row that asked for a wait.
    hints: int = 0
    #: Requests that may surely leave at once, so that a healthy crawl skips the reckoning.
    headroom: float = field(init=False)

    def __post_init__(self) -> None:
        # Only the user's limits can hold the first request back.
        self.headroom = 0.0 if self.given else 1.0

    @property
    def rations(self) -> tuple[Ration, ...]:
        return (*self.given, self.declared) if self.declared else self.given

    @property
    def knows_limit(self) -> bool:
        return bool(self.budgets.counters or self.given or self.declared)

    @property
    def patience(self) -> float:
        """How long others wait for the answer to a request in flight."""
        return max(1.0, 3 * self.usual) if self.answers else 5.0

    def ready_at(self, now: float, route: str | None, ahead: Sequence[str]) -> float:
        """By all but the counters if ``route`` is None. Infinity means "after one ``ahead``"."""
        ready = self.own_ready_at(now, len(ahead))
        return ready if route is None else max(ready, self.counted_ready_at(route, ahead))

    def own_ready_at(self, now: float, ahead: int) -> float:
        """By the limits that hold whichever key or route a request has."""
        ready = max(self.pause.until, self.rate.ready_at(ahead))
        for ration in self.rations:
            ready = max(ready, ration.ready_at(now, ahead))
        return ready

    def counted_ready_at(self, route: str, ahead: Sequence[str]) -> float:
        if not self.budgets.counters:
            return 0.0
        return self.budgets.ready_at(route, self._busy(ahead), self.reserve, self.max_wait)

    def is_wary(self, now: float, route: str, ahead: Sequence[str], backlog: int) -> bool:
        """Enough are in flight to use the window up, and a second limit may yet refuse them all."""
        if self.answers >= WARY_FOR or self.budgets.split or not self.budgets.counters:
            return False
        busy = self._busy(ahead)
        return any(c.enough_at_once(now, self.usual, busy, backlog) for c in self.budgets.of(route))

    def _busy(self, ahead: Sequence[str]) -> list[str]:
        return [*(permit.route for permit in self.flying), *map(self.budgets.routes.name, ahead)]

    def write_off(self, now: float) -> list[Permit]:
        """Limiters count on arrival, so a request that hangs need not hold up the rest."""
        hung = []
        while self.flying and now >= self.flying[0].sent + self.patience:
            hung.append(self.flying[0])
            self.unanswered(hung[-1], now)
        return hung

    def take(self, permit: Permit, chance: float) -> None:
        self.flying.append(permit)
        self.headroom -= 1
        self.rate.last_sent = permit.sent
        for ration in self.rations if self.given or self.declared else ():
            ration.flying += 1
        if self.even:
            gaps = [w.length / w.limit for ration in self.rations for w in ration.windows]
            route, busy = permit.route, self._busy(())
            gaps += (
                c.even_gap(permit.sent, route, busy, self.reserve) for c in self.budgets.of(route)
            )
            self.rate.gap = max(gaps, default=0.0) * (0.9 + chance / 5)

    def cancel(self, permit: Permit) -> None:
        """The request never reached the limiter."""
        self._land(permit, None)

    def unanswered(self, permit: Permit, now: float) -> None:
        """The request may have been counted, but there is no count to read."""
        permit.counted, self.headroom = permit.counted or now, 0.0
        if self._land(permit, permit.counted):
            self.budgets.unreported(permit)

    def _land(self, permit: Permit, counted: float | None) -> bool:
        if permit not in self.flying:
            return False
        self.flying.remove(permit)
        for ration in self.rations if self.given or self.declared else ():
            ration.landed(counted)
        return True

    def stamp(self, permit: Permit, now: float) -> None:
        # A few round trips are needed to rule out that the fastest was slowed by connecting.
        sure = SURE_SHARE * self.fastest if self.answers >= 4 else 0.0
        permit.answered, permit.counted = now, permit.counted or max(permit.sent, now - sure)

    def passed(self, permit: Permit, diagnosis: Diagnosis, latency: float) -> None:
        """The limiter let the request through, and the server answered it."""
        if diagnosis.cached:  # a cache on the way answered, so the limiter may not have seen it
            self.unanswered(permit, permit.answered)
            return
        if latency < self.fastest:
            self.fastest = latency
        self.answers += 1
        self.usual += (permit.answered - permit.sent - self.usual) / min(self.answers, 8)
        if (
            math.inf > self.headroom > PLENTY
            and permit.route in self.budgets.routes.known
            and self.answers % READ_EVERY
            and _has_plenty(diagnosis)
        ):
            self._land(permit, permit.counted)
            self.budgets.unreported(permit, sure=True)
            return
        if diagnosis.windows or self.budgets.counters:
            self._read(permit, diagnosis)
        else:
            self._land(permit, permit.counted)
            self.budgets.routes.add(permit.route)
        route = self.budgets.routes.known.get(permit.route)
        if route and diagnosis.status == 200:
            route.always_hints &= bool(diagnosis.retry_after)
        if diagnosis.retry_after or self.hints:
            self._take_hint(permit.answered, diagnosis, constant=bool(route and route.always_hints))
        self.headroom = self._headroom(permit)

    def failed(self, permit: Permit, diagnosis: Diagnosis) -> None:
        """An error that proves nothing about the limit, though it may show the count."""
        self.headroom = 0.0
        if any(window.remaining for window in diagnosis.windows):
            self._read(permit, diagnosis)
        elif diagnosis.never_sent:
            self.cancel(permit)
        else:
            self.unanswered(permit, permit.answered)

    def refused(self, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Whether a count explains the refusal, and so says when to go on."""
        self.headroom = 0.0
        self._land(permit, permit.counted)
        return self.budgets.refused(permit, diagnosis)

    def _read(self, permit: Permit, diagnosis: Diagnosis) -> None:
        news = self._land(permit, permit.counted) or not self.budgets.overtaken(permit)
        for window in diagnosis.windows:
            if window.remaining is None:
                self._declare(diagnosis.windows, permit)
                break
        if news:
            self.budgets.passed(permit, diagnosis, self.flying)

    def _declare(self, limits: Sequence[RateLimit], permit: Permit) -> None:
        windows = tuple(
            Window(int(limit.limit), limit.window).share(1 - self.reserve)
            for limit in limits
            if limit.remaining is None and limit.limit and limit.window and limit.counts_requests
        )
        if windows and self.declared:
            self.declared.windows = windows
        elif windows:
            self.declared = Ration(windows, flying=len(self.flying) + 1)
            self.declared.landed(permit.counted)

    def _take_hint(self, now: float, diagnosis: Diagnosis, *, constant: bool) -> None:
        """``Retry-After`` on a success is kept, unless every success of its route has it."""
        hint = diagnosis.retry_after
        if not hint:
            self.hints = 0
            return
        # Some limiters put the time to their reset in Retry-After on every response.
        is_reset = any(abs((w.reset_in or math.inf) - hint) <= 2 for w in diagnosis.windows)
        if hint > self.max_wait or diagnosis.status != 200 or is_reset:
            return
        if constant and hint > CHEAP_WAIT:
            return
        self.hints += now >= self.pause.until
        if self.hints <= STANDING_HINT:
            self.pause.extend(now + hint)

    def _headroom(self, permit: Permit) -> float:
        if self.even or self.given or self.declared:
            return 0.0
        headroom = math.inf if self.pause.until <= permit.answered else 0.0
        for counter in self.budgets.counters.values():
            if counter.fixed or counter.costs.known or counter.costs.pending:
                return 0.0
            spare = counter.spare(permit.route, (), self.reserve) - len(self.flying) - 2
            headroom = spare if spare < headroom else headroom
        return headroom


def _has_plenty(diagnosis: Diagnosis) -> bool:
    binding = diagnosis.rate_limit
    return binding is not None and (binding.remaining or 0) > PLENTY and not diagnosis.retry_after


def stated_wait(diagnosis: Diagnosis) -> float | None:
    """How long a failure says to wait."""
    told = diagnosis.retry_after
    if diagnosis.kind not in REFUSALS:
        return told
    resets = (w.reset_in for w in diagnosis.windows if not w.remaining and w.reset_in is not None)
    reset = max(resets, default=None)
    if told is None or reset is None:
        return reset if told is None else told
    # Retry-After wins over a distant reset, but a near one shows that it was rounded down.
    return max(told, reset) if diagnosis.kind is Kind.QUOTA or reset < told + 1.5 else told


def told_wait(diagnosis: Diagnosis) -> float:
    """How long a failure says to wait. For ever, if a quota is spent and it doesn't say."""
    wait = stated_wait(diagnosis)
    return (
        math.inf
        if wait is None and diagnosis.kind is Kind.QUOTA and diagnosis.explicit
        else wait or 0.0
    )
