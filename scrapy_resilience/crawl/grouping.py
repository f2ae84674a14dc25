"""Setting a key or proxy apart from its scope, once the counts show a budget of its own."""

from __future__ import annotations

from collections.abc import Callable

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.directory import Directory
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.policy.exchange import Permit, Purpose

#: The latest parts among which one with the same count is looked for.
SIBLINGS = 16


class Grouping:
    def __init__(
        self,
        scopes: Directory,
        on_change: Callable[[LiveScope], None],
    ) -> None:
        self._scopes, self._on_change = scopes, on_change

    def settle(self, attempt: Attempt) -> tuple[LiveScope, Permit]:
        """Move an attempt to the scope that should learn from its answer."""
        scope, permit, diagnosis = attempt.scope, attempt.permit, attempt.diagnosis
        assert scope and permit and diagnosis and attempt.place
        if not (self._scopes.version or permit.identity):
            return scope, permit
        scope, permit = self._move(attempt, self._scopes.resolve(attempt.place))
        if diagnosis.windows and self.sets_apart(scope, permit, diagnosis):
            return self._move(attempt, self._scopes.resolve(attempt.place))
        return scope, permit

    def sets_apart(self, scope: LiveScope, permit: Permit, diagnosis: Diagnosis) -> bool:
        """Whether the answer's counts show that its identity has a budget of its own."""
        whole = self._scopes.find(scope.whole or scope.name)
        # Counts that happened to agree may have put several identities in one part.
        sharers = self._scopes.sharing(scope, permit.identity) if scope.whole else []
        if (
            not whole
            or (scope.whole and not sharers)
            or not scope.policy.disowns(permit, diagnosis)
        ):
            return False
        if sharers:
            for identity in sharers:
                self._scopes.set_apart(whole, identity, whole.policy.fork())
            self._on_change(scope)
            return True
        siblings = self._scopes.parts_of(scope, SIBLINGS)
        part = next((part for part in siblings if part.policy.agrees(permit, diagnosis)), None)
        if part:
            self._scopes.assign(scope, permit.identity, part.name)
            part.is_shared = True
        else:
            self._scopes.set_apart(scope, permit.identity, scope.policy.fork())
        self._on_change(scope)
        return True

    def _move(self, attempt: Attempt, to: LiveScope) -> tuple[LiveScope, Permit]:
        scope, permit, place = attempt.scope, attempt.permit, attempt.place
        assert scope and permit and place
        if to is not scope:
            permit = to.policy.take_over(permit, scope.policy)
            attempt.scope, attempt.permit = to, permit
            if permit.purpose is not Purpose.PEER:
                scope.busy, to.busy = scope.busy - 1, to.busy + 1
            self._on_change(scope)
            self._scopes.release(scope)
        return to, permit

    def rejoin(self, part: LiveScope) -> None:
        whole = self._scopes.find(part.whole or "")
        if whole and self._scopes.take_back(whole, part):
            whole.policy.members.loyal = True
            whole.policy.wait_until(part.policy.open_at(clock.now()))
