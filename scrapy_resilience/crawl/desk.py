"""What a fleet tells the core, and asks of it: other workers' requests, shown to our own scopes."""

from __future__ import annotations

from scrapy import Request

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.policy.exchange import Answer, Purpose
from scrapy_resilience.policy.window import Lesson

#: Stands for another worker's request, of which nothing is known here but its place.
THEIRS = Request("data:,")


class PeerDesk:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._scopes = controller, controller.scopes

    def sent(self, place: Place, at: float) -> Attempt:
        scope = self._scopes.resolve(place)
        permit = scope.policy.admit(
            at, place.route, place.identity, Purpose.PEER, 0.5, scope.backlog
        )
        self._scopes.release(scope)
        return Attempt(THEIRS, place, scope, purpose=Purpose.PEER, permit=permit)

    def withdrawn(self, attempt: Attempt, at: float) -> None:
        if attempt.scope and attempt.permit:
            attempt.scope.policy.withdraw(attempt.permit, at, counted=False)
            self._controller.changed(attempt.scope)

    def answered(self, attempt: Attempt, answer: Answer, at: float, *, shut: bool) -> None:
        """``shut``: a breaker is open there."""
        if attempt.scope and attempt.permit:
            attempt.diagnosis, at = answer.diagnosis, max(at, attempt.permit.sent)
            attempt.scope.policy.landed(attempt.permit, at)
            scope, permit = self._controller.grouping.settle(attempt)
            scope.policy.record(permit, at, answer)
            if shut:
                scope.policy.shut_elsewhere(permit, answer, at)
                scope.cause = scope.cause or "as another worker found"
            self._controller.apply(scope)
            self._scopes.release(scope)

    def passed(self, place: Place, count: int, first: float, last: float) -> None:
        scope = self._scopes.resolve(place)
        scope.policy.passed_elsewhere(count, first, last)
        self._scopes.release(scope)

    def learnt(self, place: Place, lesson: Lesson) -> None:
        scope = self._scopes.resolve(place)
        if not scope.policy.is_shut and scope.policy.recall("", lesson):
            self._controller.reporter.recalled(scope, scope.name, lesson, None)
        self._controller.changed(scope)
        self._scopes.release(scope)

    def shut_scope(self, place: Place) -> str | None:
        """The name of the place's scope, if that is shut."""
        scope = self._scopes.resolve(place)
        self._scopes.release(scope)
        return scope.name if scope.policy.is_shut else None

    def waits_until(self, name: str) -> float:
        scope, now = self._scopes.find(name), clock.now()
        return scope.policy.open_at(now) if scope else now
