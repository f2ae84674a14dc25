"""The core and a fleet: other workers that draw on the same budgets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from scrapy import Request

from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.directory import identity_in
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.policy.bracket import Lesson
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.snapshot import ClosureSnapshot

if TYPE_CHECKING:
    from scrapy_resilience.crawl.controller import Controller

#: Stands for another worker's request, of which nothing is known here but its place.
THEIRS = Request("data:,")


class Peers(Protocol):
    """What the core tells the fleet, and asks of it."""

    def share(self, scope: LiveScope) -> bool:
        """Its permits have to be claimed first."""

    def claim(self, attempt: Attempt, decide: Callable[[], bool]) -> None:
        """Call ``decide`` once the scope shows every permit that was claimed before this one.

        It says whether the permit was taken.
        """

    def answered(self, attempt: Attempt, scope: LiveScope, permit: Permit, answer: Answer) -> None:
        """The scope has recorded this answer, and may have found a closure or a limit by it."""

    def withdrawn(self, attempt: Attempt) -> None:
        """No answer will come for it."""


class PeerDesk:
    """What the fleet tells the core."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._scopes = controller, controller.scopes

    def sent(self, place: Place, at: float) -> Attempt:
        scope = self._scopes.resolve(place)
        permit = scope.policy.admit(
            at, place.route, identity_in(scope, place), Purpose.PEER, 0.5, scope.backlog
        )
        self._scopes.release(scope)
        return Attempt(THEIRS, place, scope, purpose=Purpose.PEER, permit=permit)

    def withdrawn(self, attempt: Attempt, at: float) -> None:
        if attempt.scope and attempt.permit:
            attempt.scope.policy.withdraw(attempt.permit, at, counted=False)
            self._controller.changed(attempt.scope)

    def answered(self, attempt: Attempt, answer: Answer, at: float) -> None:
        if attempt.scope and attempt.permit:
            attempt.diagnosis, at = answer.diagnosis, max(at, attempt.permit.sent)
            attempt.scope.policy.landed(attempt.permit, at)
            scope, permit = self._controller.grouping.settle(attempt)
            self._controller.apply(scope, scope.policy.record(permit, at, answer, 0.5))
            self._scopes.release(scope)

    def shut(self, place: Place, closure: ClosureSnapshot, at: float) -> None:
        scope = self._scopes.resolve(place)
        scope.policy.shut_elsewhere(closure, place.route, identity_in(scope, place), at)
        scope.cause = scope.cause or "as another worker found"
        self._changed(scope)

    def opened(self, place: Place, at: float) -> None:
        scope = self._scopes.resolve(place)
        if scope.policy.is_shut:
            scope.policy.open_elsewhere(at)
        self._changed(scope)

    def passed(self, place: Place, count: int, first: float, last: float) -> None:
        scope = self._scopes.resolve(place)
        scope.policy.passed_elsewhere(count, first, last)
        self._changed(scope)

    def learnt(self, place: Place, lesson: Lesson) -> None:
        scope = self._scopes.resolve(place)
        if scope.policy.lesson is None and not scope.policy.is_shut:
            scope.policy.recall(lesson)
            self._controller.reporter.concluded(scope, lesson.conclusion)
        self._changed(scope)

    def _changed(self, scope: LiveScope) -> None:
        self._controller.apply(scope, ())
        self._scopes.release(scope)
