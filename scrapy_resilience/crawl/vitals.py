"""The state of the whole crawl: which scopes are in trouble, and whether anything may be sent."""

from __future__ import annotations

from collections.abc import Callable

from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.health import Health
from scrapy_resilience.policy.rules import QUOTA_EXHAUSTED, GivenUp, ScopeRules


class Vitals:
    def __init__(
        self,
        rules: ScopeRules,
        reporter: Reporter,
        on_change: Callable[[], None],
    ) -> None:
        self.health = Health(rules)
        #: False without the breaker extension.
        self.guarded = False
        self.given_up: GivenUp | None = None
        #: The whole crawl waits, so failures are no fault of a scope or a request.
        self.stopped = False
        #: The scopes that are shut, and that have requests or may get more.
        self.troubled: dict[LiveScope, None] = {}
        #: When a request last got through, and how many pages have.
        self.passed_at = 0.0
        self.pages_passed = 0
        #: Told when a scope, or the crawl, is in trouble, and when the downloader is empty.
        self.on_trouble: Callable[[], None] = lambda: None
        self.on_quiet: Callable[[], None] = lambda: None
        self._reporter, self._on_change = reporter, on_change
        #: Other components' reasons for keeping every request back, and whether each is an outage.
        self._holds: dict[str, bool] = {}
        self._condition = State.CLOSED

    def answered(self, scope: LiveScope, permit: Permit, answer: Answer) -> None:
        diagnosis, page, passed = answer.diagnosis, permit.purpose is Purpose.PAGE, not answer.fault
        if passed:
            self.passed_at = permit.answered
        if page and not answer.excused and not (passed and scope.pages_passed):
            alive = diagnosis.kind in (Kind.OK, Kind.PERMANENT)
            self.health.answered(scope.name, diagnosis, passed=alive)
        if page and passed:
            self.pages_passed, scope.pages_passed = self.pages_passed + 1, scope.pages_passed + 1

    def review(self, scope: LiveScope) -> None:
        """Take note of the state that the scope's breaker is in."""
        policy = scope.policy
        if policy.is_shut and not policy.given_up:
            self.troubled[scope] = None
            self.on_trouble()
        else:
            self.troubled.pop(scope, None)
        condition = policy.condition
        if condition is scope.condition:
            return
        self._reporter.breaker_changed(scope, condition)
        if condition is State.CLOSED:
            scope.reported = None
            self.health.update(scope.name, failing=False, given_up=None)
        elif not scope.whole:  # a key or proxy that fails costs nothing while others take its work
            self.health.update(scope.name, failing=True, given_up=policy.given_up)
        if policy.given_up:
            self._report(scope, policy.given_up)
        self._review_crawl()

    def turned_away(self, scope: LiveScope, given_up: GivenUp) -> None:
        """A request is not sent, for this reason."""
        spent = given_up.reason == QUOTA_EXHAUSTED
        if given_up is not self.given_up:
            if given_up.part is None or (spent and None not in (scope.reported or ())):
                self.health.update(scope.name, failing=True, given_up=given_up)
            self._report(scope, given_up)

    def _report(self, scope: LiveScope, given_up: GivenUp) -> None:
        reported = scope.reported = scope.reported or set()
        if given_up.part not in reported:
            reported.add(given_up.part)
            self._reporter.given_up(scope, given_up)
        self.on_trouble()

    def _review_crawl(self) -> None:
        was_stopped, self.stopped = self.stopped, bool(self._holds)
        failing = any(self._holds.values()) or self.health.all_failing
        condition = State.OPEN if failing else State.CLOSED
        if condition is not self._condition and self.guarded:
            self._condition = condition
            self._reporter.breaker_changed(None, condition)
        if self.stopped != was_stopped:
            self._on_change()

    def hold(self, reason: str, *, outage: bool = True) -> None:
        """Keep every request back. For an ``outage`` the spider's breaker shows open."""
        self._holds[reason] = outage
        self._review_crawl()

    def release(self, reason: str) -> None:
        if self._holds.pop(reason, None) is not None:
            self._review_crawl()

    def give_up(self, given_up: GivenUp, why: str) -> None:
        """Send nothing more: the rest is recorded or stays in JOBDIR, and the spider closes."""
        if not self.given_up:
            self.given_up = given_up
            self._reporter.given_up(None, given_up, why)
            self._on_change()
            self.on_trouble()

    @property
    def is_ending(self) -> bool:
        return self.given_up is not None or (self.guarded and self.health.all_given_up)
