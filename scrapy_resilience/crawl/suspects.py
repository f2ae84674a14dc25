"""Answers that are held until it is known whether their site was open.

Usually the next success vouches for them within moments. If none is coming, the scope is asked
to find out with a control request.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.policy.retry import Check, Fail, Retry

#: How long, and how many, answers wait for a success before a control request is asked for.
PATIENCE, MAX_HELD = 10.0, 200
#: A scope is not asked twice in this time.
AGAIN = 0.01

Decide = Callable[[], Retry | Check | Fail]


@dataclass(slots=True, eq=False)
class Suspect:
    attempt: Attempt
    decide: Decide
    since: float
    size: int
    #: Kept with None if the crawl closes first.
    done: clock.Promise[Retry | Fail | None] = field(default_factory=clock.Promise)


class Suspects:
    def __init__(self, controller: Controller) -> None:
        self.controller = controller
        self.by_scope: dict[LiveScope, Dock] = {}
        #: They use no connection, so they don't count toward Scrapy's limits.
        self.count = self.bytes = 0

    async def hold(self, attempt: Attempt, scope: LiveScope, decide: Decide) -> Retry | Fail | None:
        size = scrapy_api.size_in_memory(attempt.diagnosed)
        suspect = Suspect(attempt, decide, clock.now(), size)
        dock = self.by_scope[scope] = self.by_scope.get(scope) or Dock(self, scope)
        dock.add(suspect)
        self.count, self.bytes = self.count + 1, self.bytes + size
        scrapy_api.wake_engine(self.controller.crawler)
        try:
            return await suspect.done.wait()
        finally:
            self.count, self.bytes = self.count - 1, self.bytes - size


class Dock:
    """The suspects of one scope."""

    def __init__(self, suspects: Suspects, scope: LiveScope) -> None:
        self._suspects, self._controller, self._scope = suspects, suspects.controller, scope
        self._held: list[Suspect] = []
        self._wondered_at = 0.0
        self._alarm = clock.Alarm(self._review)
        scope.watchers.append(self)
        self._controller.shutdown.call_on(self.scope_changed)

    def add(self, suspect: Suspect) -> None:
        self._held.append(suspect)
        self.scope_changed()

    def scope_changed(self) -> None:
        self._alarm.set(0.0)

    def contents(self) -> tuple[str | None, int]:
        return None, 0

    def _review(self) -> None:
        controller, now = self._controller, clock.now()
        closing = scrapy_api.is_closing(controller.crawler) or controller.vitals.given_up
        decided: list[tuple[Suspect, Retry | Fail | None]] = []
        held, doubted, self._held = self._held, [], []
        for suspect in held:
            decision = suspect.decide()
            if not isinstance(decision, Check) or closing:
                decided.append((suspect, None if isinstance(decision, Check) else decision))
                continue
            self._held.append(suspect)
            if decision.until:
                self._alarm.set(decision.until)
            else:
                doubted.append(suspect)
        if doubted:
            self._wonder(doubted, now)
        if not self._held:
            self._close()
        for suspect, verdict in decided:
            suspect.done.keep(verdict)

    def _wonder(self, doubted: list[Suspect], now: float) -> None:
        scope, attempt, due = self._scope, doubted[-1].attempt, doubted[0].since + PATIENCE
        if scope.policy.question or self._controller.vitals.is_checking:
            return
        queued = scope.backlog or (attempt.queued_in and attempt.queued_in.backlog)
        hopeful = (
            scope.policy.flying or scope.reserved or (queued and not scope.policy.is_waiting(now))
        )
        if hopeful and now < due and len(doubted) < MAX_HELD:
            self._alarm.set(due)
        elif now < self._wondered_at + AGAIN:
            self._alarm.set(self._wondered_at + AGAIN)
        elif attempt.permit and attempt.answer:
            self._wondered_at = now
            self._controller.wonder(scope, attempt.permit, attempt.answer)

    def _close(self) -> None:
        self._alarm.cancel()
        self._scope.watchers.remove(self)
        self._controller.shutdown.forget(self.scope_changed)
        del self._suspects.by_scope[self._scope]
