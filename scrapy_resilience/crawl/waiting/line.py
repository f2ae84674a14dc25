"""The requests for one origin, or one named scope, that wait at the gate."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from scrapy_resilience.crawl import clock, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place

#: A closing crawl still finishes downloads that have no longer than this to wait.
GRACE = 1.0


def assign(
    controller: Controller, attempt: Attempt, carried: Place, now: float
) -> tuple[LiveScope, Place]:
    """Give the attempt its scope, and of a pool's keys the one that has room soonest."""
    place, pool = carried, controller.keys
    if pool.keys and (keys := pool.offered(attempt.request, carried, now)):
        attempt.key = pool.choose(
            keys, attempt.request, lambda k: controller.outlook_with(k, carried, now)
        )
        place = attempt.key.on(carried)
    scope = controller.scopes.resolve(place)
    attempt.place, attempt.scope = place, scope
    scope.policy.advance(now)
    return scope, place


@dataclass(slots=True, eq=False)
class Waiter:
    attempt: Attempt
    #: Its place before a pool gives it a key.
    carried: Place
    #: Kept with True once it has its permit, or with False if it will get none.
    done: clock.Promise[bool] = field(default_factory=clock.Promise)


class Line:
    """First come, first served among those of one route, identity and download slot."""

    def __init__(
        self, controller: Controller, home: LiveScope, on_empty: Callable[[LiveScope], object]
    ) -> None:
        self._controller, self._home, self._on_empty = controller, home, on_empty
        self._files: dict[object, deque[Waiter]] = {}
        self._backing_off: list[Waiter] = []
        #: Those that have asked the fleet for a permit.
        self._claiming: list[Attempt] = []
        self.size = 0
        self._parked = 0
        self._alarm = clock.Alarm(self._admit)
        self._closing_since = math.inf

    @property
    def parked(self) -> int:
        """How many wait for time to pass, with the pages behind a robots.txt that does."""
        return self._parked and self._parked + len(self._home.reserved)

    def scope_changed(self) -> None:
        self._alarm.set(0.0)

    def contents(self) -> tuple[str | None, int]:
        return None, self.size

    def is_held(self, attempt: Attempt, now: float) -> bool:
        return max(_not_before(attempt), self._ready_at(attempt, now)) > now

    def lets_through(self, attempt: Attempt, now: float) -> bool:
        """Give the request its permit, if it need not wait at all."""
        scope, place = attempt.scope, attempt.place
        if self.size or not scope or not place or self._is_shared(attempt):
            return False
        if self.is_held(attempt, now) or self._is_dismissed(attempt, now, now):
            return False
        if room := self._has_room(attempt):
            self._controller.admit(attempt, scope, place, now)
        return room

    def join(self, attempt: Attempt, carried: Place) -> Awaitable[bool]:
        if not self.size:
            self._home.watchers.append(self)
            self._controller.shutdown.call_on(self.scope_changed)
        self._backing_off.append(waiter := Waiter(attempt, carried))
        self.size += 1
        self._home.backlog += not attempt.aside
        self.scope_changed()
        return waiter.done.wait()

    def _is_shared(self, attempt: Attempt) -> bool:
        return attempt.scope is not None and self._controller.is_shared(attempt.scope)

    def _file_of(self, waiter: Waiter) -> deque[Waiter]:
        attempt, carried, policy = waiter.attempt, waiter.carried, self._home.policy
        apart = attempt.scope is not self._home or policy.knows(carried.identity)
        identity = carried.identity if apart else ""
        key = (
            policy.route_name(carried.route),
            attempt.slot,
            identity,
            attempt.purpose,
            attempt.recalled,
        )
        return self._files.setdefault(key, deque())

    def _admit(self) -> None:
        now = clock.now()
        if scrapy_api.is_closing(self._controller.crawler):
            self._closing_since = min(self._closing_since, now)
        decided: list[tuple[Waiter, bool]] = []
        backing_off, self._backing_off = self._backing_off, []
        for waiter in backing_off:
            if (due := _not_before(waiter.attempt)) <= now:
                self._file_of(waiter).append(waiter)
            elif self._is_dismissed(waiter.attempt, due, now):
                decided.append((waiter, False))
            else:
                self._backing_off.append(waiter)
                self._alarm.set(due)
        self._parked = len(self._backing_off)
        for key, file in list(self._files.items()):
            self._alarm.set(self._advance(file, now, decided))
            if not file:
                del self._files[key]
        if self._parked:
            scrapy_api.wake_engine(self._controller.crawler)
        for waiter, permitted in decided:
            self._leave(waiter, permitted=permitted)

    def _advance(
        self, file: deque[Waiter], now: float, decided: list[tuple[Waiter, bool]]
    ) -> float:
        """Let through those that may go, and say when the next one may."""
        controller = self._controller
        while file:
            attempt = file[0].attempt
            scope, place = assign(controller, attempt, file[0].carried, now)
            ready = self._ready_at(attempt, now)
            if self._is_dismissed(attempt, ready, now):
                decided.append((file.popleft(), False))
            elif ready > now:
                self._parked += len(file)
                scope.fed_by(self._home)
                if ready < math.inf:
                    controller.reporter.held(scope, place.route, place.identity, now, ready)
                return ready
            elif not self._has_room(attempt):
                controller.slots.await_room(attempt.slot, self)
                # A request that sits out DOWNLOAD_DELAY frees no place when it leaves.
                return now + (
                    controller.slots.downloader.delay_left(attempt.slot, True) or math.inf
                )
            elif controller.peers and self._is_shared(attempt):
                self._claiming.append(attempt)
                controller.peers.claim(attempt, partial(self._decide, file.popleft()))
            else:
                controller.admit(attempt, scope, place, now)
                decided.append((file.popleft(), True))
        return math.inf

    def _decide(self, waiter: Waiter) -> bool:
        """The claim has its place in the fleet's order, so the scope now shows if it stands."""
        attempt, now = waiter.attempt, clock.now()
        self._claiming.remove(attempt)
        self.scope_changed()
        if not (attempt.scope and attempt.place) or self._ready_at(attempt, now, first=True) > now:
            self._file_of(waiter).appendleft(waiter)
            return False
        self._controller.admit(attempt, attempt.scope, attempt.place, now)
        self._leave(waiter, permitted=True)
        return True

    def _leave(self, waiter: Waiter, *, permitted: bool) -> None:
        self.size -= 1
        self._home.backlog -= not waiter.attempt.aside
        if not self.size:
            self._alarm.cancel()
            self._home.watchers.remove(self)
            self._controller.shutdown.forget(self.scope_changed)
            self._controller.scopes.release(self._home)
            self._on_empty(self._home)
        waiter.done.keep(permitted)

    def _ready_at(self, attempt: Attempt, now: float, *, first: bool = False) -> float:
        controller, scope, place = self._controller, attempt.scope, attempt.place
        assert scope and place
        if attempt.aside:
            stopped = controller.vitals.stopped
            return math.inf if stopped else scope.policy.side_ready_at(now, place.route)
        claiming = () if first else self._claiming
        ahead = [other.place.route for other in claiming if other.scope is scope and other.place]
        return controller.ready_at(
            scope, now, place.route, place.identity, ahead, recalled=attempt.recalled
        )

    def _has_room(self, attempt: Attempt) -> bool:
        claimed = sum(other.slot == attempt.slot for other in self._claiming)
        return self._controller.slots.may_send(attempt.slot, claimed)

    def _is_dismissed(self, attempt: Attempt, ready: float, now: float) -> bool:
        scope, place = attempt.scope, attempt.place
        assert scope and place
        if self._closing_since <= now:
            if not attempt.direct or now + GRACE < ready < math.inf:
                return True
            if ready > now > self._closing_since + GRACE:
                return True
        identity = place.identity
        return self._controller.barred(scope, now, place.route, identity) is not None


def _not_before(attempt: Attempt) -> float:
    return float(state.of(attempt.request).get("not_before", 0.0))
