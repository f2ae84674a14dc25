"""The last stop before the network, behind every middleware, where a request takes its permit.

Only here is it certain which key and proxy a request carries, and so whose budget it draws on. One
from our queue passes at once, or goes back if that budget has no room. Any other waits in a line:
robots.txt, media, ``engine.download_async``, and those of another scheduler.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable
from typing import NoReturn

from scrapy import Request

from scrapy_resilience.crawl import clock, leftovers, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt, SentBack
from scrapy_resilience.crawl.choices import Choices
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place, place_of
from scrapy_resilience.crawl.waiting.line import Line, assign
from scrapy_resilience.crawl.waiting.overflow import Overflow
from scrapy_resilience.exceptions import NotSent
from scrapy_resilience.masking import credential_of
from scrapy_resilience.policy.rules import GivenUp
from scrapy_resilience.signals import Outcome

#: Waiting requests that don't count toward CONCURRENT_REQUESTS. They are all in memory.
MAX_PARKED = 1000
#: A request with more than this left of its own delay waits without a permit or a connection.
SHORT_DELAY = 0.05
#: The shortest wait that a middleware's spare key is worth a refusal for.
WORTH_A_REFUSAL = 30.0
#: The longest that a request is put off for, where the queue can't tell that it must wait.
PUT_OFF = 5.0
#: How often the queue may let a request out too early before it is put off, lest the two spin.
DISAGREEMENTS = 3
_ROUTING_META = frozenset({"proxy", "download_slot", state.SCOPE, *scrapy_api.DELAY_META})


def _put_off(request: Request, ready: float) -> None:
    now = clock.now()
    state.note(request, not_before=min(ready, now + PUT_OFF) if ready < math.inf else now + 0.1)


class Gate:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._lines: dict[LiveScope, Line] = {}
        self._slots_are_hosts = controller.slots.downloader.slots_are_hosts
        self.overflow = Overflow(controller)
        #: A middleware of the project's may switch keys when it sees a refusal.
        self._switchable = controller.slots.downloader.has_own_response_middleware()

    @property
    def parked(self) -> int:
        return min(sum(line.parked for line in self._lines.values()), MAX_PARKED)

    def enter(self, attempt: Attempt, expected: Place) -> Awaitable[None] | None:
        """Raises SentBack or NotSent for a request that gets no permit."""
        controller, request, now = self._controller, attempt.request, clock.now()
        home = attempt.queued_in
        if (
            attempt.reserved
            and home
            and self._is_as_queued(request, expected)
            and controller.has_room(home, expected.route, 0)
        ):
            controller.admit(attempt, home, expected, now)
            return None
        carried = place_of(request, expected.route) or expected
        scope, place = assign(controller, attempt, carried, now)
        if (slot := controller.slots.downloader.slot_of(request)) != attempt.slot:
            controller.slots.unreserve(attempt)
            attempt.slot = slot
        if home is None:
            return self._enter_unqueued(attempt, scope, carried, now)
        if place != expected or home.choices or (self._switchable and place.identity):
            self._note_choice(attempt, home, carried, now)
        scope.fed_by(home)
        identity = place.identity
        given_up = controller.barred(scope, now, place.route, identity)
        if scope.was_held and scrapy_api.is_closing(controller.crawler):
            # Its robots.txt may have been dismissed, which reads as allowing everything.
            self._dismiss(attempt, scope, given_up)
        if (delay := scrapy_api.delay_left(request)) > SHORT_DELAY and not given_up:
            state.note(request, not_before=now + delay)
            self._send_back(attempt)
        if not attempt.reserved and not given_up:
            return self._line_up(attempt, carried, now)
        ready = (
            math.inf
            if given_up
            else controller.ready_at(scope, now, place.route, identity, recalled=attempt.recalled)
        )
        if ready > now and not self._provokes(attempt, home, ready, now, given_up):
            self._turn_back(attempt, scope, home, ready, given_up)
        if controller.is_shared(scope) and not attempt.provoking:
            return self._line_up(attempt, carried, now)
        controller.admit(attempt, scope, place, now)
        return None

    def _is_as_queued(self, request: Request, expected: Place) -> bool:
        """No middleware has given it a key, proxy, scope, slot or delay, and no pool will."""
        controller = self._controller
        if (
            expected.identity
            or controller.keys.keys
            or controller.peers
            or not self._slots_are_hosts
        ):
            return False
        return _ROUTING_META.isdisjoint(request.meta) and not credential_of(request)

    def _note_choice(self, attempt: Attempt, home: LiveScope, carried: Place, now: float) -> None:
        choices = home.choices = home.choices or Choices(carried.origin)
        if attempt.key:
            keys = [key for key in self._controller.keys.keys if key.entry is attempt.key.entry]
            names = {key: (carried.home, key.on(carried).identity) for key in keys}
            benched = [key for key in keys if key.retry_at > now and key is not attempt.key]
            choices.offer(
                [names[key] for key in keys if key not in benched], [names[key] for key in benched]
            )
            return
        choice = carried.home, carried.identity
        choices.rotates |= tuple(state.of(attempt.request).get("via", choice)) != choice
        choices.arrived(choice, switchable=self._switchable and bool(carried.identity))

    def _provokes(
        self, attempt: Attempt, home: LiveScope, ready: float, now: float, given_up: GivenUp | None
    ) -> bool:
        choices, scope = home.choices, attempt.scope
        long = given_up or now + WORTH_A_REFUSAL < ready < math.inf
        if not (choices and choices.may_provoke and long and scope) or scope.policy.is_shut:
            return False
        if self._controller.vitals.given_up or not (
            attempt.exploring or choices.is_switched_singly
        ):
            return False
        choices.may_provoke, attempt.provoking = False, True
        return True

    def _turn_back(
        self,
        attempt: Attempt,
        scope: LiveScope,
        home: LiveScope,
        ready: float,
        given_up: GivenUp | None,
    ) -> NoReturn:
        """The request may get another key or proxy the next time, unless it keeps getting this."""
        request, place, choices = attempt.request, attempt.place, home.choices
        noted = state.of(request)
        bounces = noted.get("bounces", 0) + (not attempt.exploring)
        is_last = choices is None or noted.get("pinned") or attempt.hopeless
        if given_up and (is_last or self._controller.vitals.given_up):
            self._dismiss(attempt, scope, given_up)
        if choices is None or place is None:
            state.note(request, bounces=bounces)
            if bounces >= DISAGREEMENTS:
                _put_off(request, ready)
            self._send_back(attempt)
        state.take(request, "pinned")
        state.note(request, bounces=bounces, via=[place.home, place.identity])
        if not choices.should_pin(bounces):
            self._send_back(attempt)
        if given_up:
            self._dismiss(attempt, scope, given_up)
        if attempt.key or attempt.carrier:
            _put_off(request, ready)
        else:
            state.take(request, "queued_as")
            state.note(request, pinned=True, bounces=0)
            attempt.queued_as = None
        self._send_back(attempt)

    def _enter_unqueued(
        self, attempt: Attempt, scope: LiveScope, carried: Place, now: float
    ) -> Awaitable[None] | None:
        request = attempt.request
        if scope.policy.given_up and not attempt.aside and not state.of(request).get("failed_at"):
            self._controller.asked_again(scope)
        if (delay := scrapy_api.delay_left(request)) > SHORT_DELAY:
            state.note(request, not_before=now + delay)
        return self._line_up(attempt, carried, now)

    def _line_up(self, attempt: Attempt, carried: Place, now: float) -> Awaitable[None] | None:
        controller = self._controller
        home = controller.scopes.home(carried.home, carried.origin)
        line = self._lines.get(home) or Line(controller, home, self._lines.pop)
        if attempt.queued_in is None and not attempt.direct and self.overflow.defers(attempt, line):
            self._send_back(attempt, deferred=True)
        if line.lets_through(attempt, now):
            return None
        self._lines[home] = line
        return self._wait(line.join(attempt, carried), attempt)

    async def _wait(self, permitted: Awaitable[bool], attempt: Attempt) -> None:
        if await permitted:
            return
        scope, place = attempt.scope, attempt.place
        assert scope and place
        identity = place.identity
        self._dismiss(
            attempt, scope, self._controller.barred(scope, clock.now(), place.route, identity)
        )

    def _send_back(self, attempt: Attempt, *, deferred: bool = False) -> NoReturn:
        if attempt.carrier:
            attempt.carrier.unsent()
        copy = attempt.copy_for_queue()
        raise SentBack(self.overflow.deferred(copy) if deferred else copy)

    def _dismiss(self, attempt: Attempt, scope: LiveScope, given_up: GivenUp | None) -> NoReturn:
        """Return the request to a scheduler that will keep it, or else fail it."""
        controller, request, queued = self._controller, attempt.request, attempt.queued_in
        closing = scrapy_api.is_closing(controller.crawler)
        if given_up and not attempt.aside:
            controller.turned_away(scope, given_up, attempt.place.route if attempt.place else None)
        # Once every scope is given up, the spider closes before a lasting queue is drained.
        ending = closing or (controller.vitals.is_ending and not queued)
        if not attempt.direct and ending and (queued or controller.scheduler_persists):
            self._send_back(attempt)
        if attempt.carrier:
            attempt.carrier.unsent()
        if not attempt.aside:
            state.note(request, direct=attempt.direct)
            if given_up:
                leftovers.turn_away(controller, scope, request, given_up)
            else:
                outcome = (
                    Outcome.CANCELLED if state.of(request).get("failed_at") else Outcome.UNSENT
                )
                controller.reporter.lost(request, scope.name, None, outcome)
            request.meta[state.DIAGNOSIS] = leftovers.diagnosis_of(given_up)
        why = (
            f"was given up ({given_up.reason})" if given_up else "was waiting when the crawl closed"
        )
        raise NotSent(f"{scope.name} {why}")
