"""Failures that are held until it is known whether their site was open.

Usually the next page shows that within moments. If none is coming, the scope is told, and may open
a breaker. The failures that have met a closure wait here for its end, or to be its probes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.policy.retry import Blame, Fail, Hold, Retry

#: How long a failure waits for a page of its own route, while those of others arrive.
PATIENCE = 10.0
#: While the site is open they are looked at this often at most, and not for every page.
PERIOD = 0.05
#: Each look decides them all anew, so every so many that are held add a period.
BATCH = 40

Decide = Callable[[], Retry | Hold | Fail]


@dataclass(slots=True, eq=False)
class HeldAnswer:
    attempt: Attempt
    decide: Decide
    since: float
    #: Kept with None if the crawl closes first.
    done: clock.Promise[Retry | Fail | None] = field(default_factory=clock.Promise)


class Held:
    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self.by_scope: dict[LiveScope, HoldingArea] = {}
        #: They use no connection, so they don't count toward Scrapy's limits.
        self.count = self.bytes = 0

    async def hold(self, attempt: Attempt, scope: LiveScope, decide: Decide) -> Retry | Fail | None:
        size, held = (
            scrapy_api.size_in_memory(attempt.diagnosed),
            HeldAnswer(attempt, decide, clock.now()),
        )
        area = self.by_scope[scope] = self.by_scope.get(scope) or HoldingArea(self, scope)
        area.add(held)
        self.count, self.bytes = self.count + 1, self.bytes + size
        scrapy_api.wake_engine(self.controller.crawler)
        try:
            return await held.done.wait()
        finally:
            self.count, self.bytes = self.count - 1, self.bytes - size


class HoldingArea:
    """The held answers of one scope, the oldest first."""

    def __init__(self, owner: Held, scope: LiveScope) -> None:
        self._owner, self._controller, self._scope = owner, owner.controller, scope
        self._held: list[HeldAnswer] = []
        self._alarm, self._reviewed_at = clock.Alarm(self._review), 0.0
        scope.watchers.append(self)
        self._controller.shutdown.call_on(self.scope_changed)

    def add(self, held: HeldAnswer) -> None:
        self._held.append(held)
        self.scope_changed()

    def scope_changed(self) -> None:
        periods = len(self._held) // BATCH + (not self._scope.policy.is_shut)
        self._alarm.set(self._reviewed_at + periods * PERIOD)

    def contents(self) -> tuple[str | None, int]:
        return None, 0

    def _review(self) -> None:
        controller, now = self._controller, clock.now()
        closing = scrapy_api.is_closing(controller.crawler) or controller.vitals.given_up
        decided: list[tuple[HeldAnswer, Retry | Fail | None]] = []
        waiting, self._held, self._reviewed_at = self._held, [], now
        for held in waiting:
            decision = held.decide()
            if not isinstance(decision, Hold) or closing:
                decided.append((held, None if isinstance(decision, Hold) else decision))
                continue
            self._held.append(held)
            if decision.until:
                self._alarm.set(decision.until)
            elif decision.blame is Blame.UNKNOWN and not self._may_be_witnessed(held, now):
                controller.suspect(held.attempt)
        if not self._held:
            self._close()
        for held, verdict in decided:
            held.done.keep(verdict)

    def _may_be_witnessed(self, held: HeldAnswer, now: float) -> bool:
        scope, home = self._scope, held.attempt.queued_in
        queued = scope.backlog or (home and home.backlog)
        if not (scope.policy.flying or scope.reserved or scope.pending or queued):
            return self._controller.vitals.stopped
        if now < held.since + PATIENCE:
            self._alarm.set(held.since + PATIENCE)
            return True
        self._alarm.set(now + PATIENCE)
        # The queue may be waiting for room that only the held answers can make.
        moving = scope.policy.flying or scope.policy.is_waiting(now)
        return bool(queued and moving) and not scope.policy.has_passed_since(held.since)

    def _close(self) -> None:
        self._alarm.cancel()
        self._scope.watchers.remove(self)
        self._controller.shutdown.forget(self.scope_changed)
        del self._owner.by_scope[self._scope]
