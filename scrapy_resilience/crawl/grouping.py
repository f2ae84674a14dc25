"""Setting keys, proxies and routes apart from their scope, and joining hosts into one."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.directory import Directory, identity_in
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.probes import Pages
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.origins import domain_of
from scrapy_resilience.policy.blame import is_plain
from scrapy_resilience.policy.domains import Domains
from scrapy_resilience.policy.effects import Effect, Innocent, Parted, Rejoined
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose

#: The latest parts among which one with the same count is looked for.
SIBLINGS = 16


class Grouping:
    def __init__(
        self,
        scopes: Directory,
        reporter: Reporter,
        on_change: Callable[[LiveScope], None],
    ) -> None:
        self._scopes = scopes
        self._reporter, self._on_change = reporter, on_change
        self._domains = Domains()

    def restore(self, names: Iterable[str]) -> None:
        """Join the domains among the names of scopes that an earlier run had."""
        for name in {name for name in names if name.startswith("*.") and " " not in name}:
            self._scopes.join(name.removeprefix("*."))

    def settle(self, attempt: Attempt) -> tuple[LiveScope, Permit]:
        """Move an attempt to the scope that should learn from its answer."""
        scope, permit, diagnosis = attempt.scope, attempt.permit, attempt.diagnosis
        assert scope and permit and diagnosis and attempt.place
        if attempt.control or not (self._scopes.version or permit.identity):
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
        if scope.is_domain:
            self._dissolve(scope)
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
            permit = to.policy.take_over(permit, scope.policy, identity_in(to, place))
            attempt.scope, attempt.permit = to, permit
            if permit.purpose is not Purpose.PEER:
                scope.busy, to.busy = scope.busy - 1, to.busy + 1
            self._on_change(scope)
            self._scopes.release(scope)
        return to, permit

    def passed(self, scope: LiveScope, permit: Permit) -> None:
        if self._domains.streaks and (domain := domain_of(scope.name)):
            self._domains.passed(domain, permit.sent)

    def failed(self, attempt: Attempt, answer: Answer) -> tuple[LiveScope, Permit]:
        """Join the host's domain, if its hosts are being turned away together."""
        scope, permit, diagnosis = attempt.scope, attempt.permit, answer.diagnosis
        assert scope and permit
        telling = not (answer.excused or attempt.aside or answer.earlier or is_plain(diagnosis))
        domain = domain_of(scope.name) if telling and not scope.whole else None
        if domain is None or self._scopes.has_own_limits(scope.name):
            return scope, permit
        if diagnosis.status is None and not scope.pages_passed:
            return scope, permit  # many a domain has hosts that don't exist
        refusal = diagnosis.kind in REFUSALS
        if not self._domains.failed(
            domain, scope.name, answer.symptom, permit.answered, refusal=refusal
        ):
            return scope, permit
        joined, hosts = self._scopes.join(domain)
        joined.hosts, joined.pages = tuple(host.name for host in hosts), Pages()
        for host in sorted(hosts, key=lambda host: host.pages_passed):
            joined.policy.absorb(host.policy, permit.answered)
            joined.pages_passed += host.pages_passed
            joined.pages = host.pages if host.pages and host.pages.by_route else joined.pages
            self._on_change(host)
        joined.feeders = set(joined.hosts)
        self._reporter.log(
            logging.INFO, "The hosts of %s fail together, so they wait as one", domain
        )
        return self._move(attempt, joined)

    def apply(self, scope: LiveScope, effect: Effect) -> list[LiveScope]:
        """The other scopes whose state has changed."""
        if scope.is_domain and isinstance(effect, Parted | Innocent):
            # Once a limit is known, it takes two signs in a row to doubt that it is shared.
            known = scope.policy.knows_limit or scope.policy.is_capped
            twice = isinstance(effect, Parted) and self._domains.doubted(scope.name, clock.now())
            if twice or not known:
                self._dissolve(scope)
        elif isinstance(effect, Parted):
            member = effect.route if effect.identity is None else effect.identity
            part = self._scopes.set_apart(scope, member or "", effect.scope)
            part.cause, part.was_held = scope.cause, True
            if effect.route is not None:
                part.pages = scope.pages
            self._reporter.parted(scope, part)
            self._scopes.release(part)
            return [part]
        elif isinstance(effect, Rejoined):
            whole = self._scopes.find(scope.whole or "")
            if whole and self._scopes.take_back(whole, scope):
                whole.policy.distrust_partings()
                whole.policy.wait_until(scope.policy.open_at(clock.now()))
        return []

    def _dissolve(self, scope: LiveScope) -> None:
        if self._scopes.dissolve(scope):
            domain = scope.name.removeprefix("*.")
            self._domains.parted(domain)
            self._reporter.log(logging.INFO, "The hosts of %s share no limit after all", domain)
            self._on_change(scope)
