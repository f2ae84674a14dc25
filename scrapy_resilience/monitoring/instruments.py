"""One crawl's metrics. docs/monitoring.md lists them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.extension import CIRCUIT_OPEN, QUOTA_EXHAUSTED
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.monitoring.forecast import BREAKER_STATES, GIVEN_UP
from scrapy_resilience.monitoring.survey import Overview, ScopeStatus
from scrapy_resilience.outbound import FINISH_REASONS, AllowList
from scrapy_resilience.signals import Outcome

PREFIX = "scrapy_resilience_"
LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)
MAX_CODES, MAX_STATUSES = 50, 40
#: Counted apart, so that a broad crawl's dead hosts leave room for its rate-limited API.
MAX_LIMITED_SCOPES, MAX_FAILING_SCOPES = 30, 20


def _until(moment: float | None) -> float | None:
    return None if moment is None else max(0.0, moment - clock.now())


def _over_quota(status: ScopeStatus) -> int:
    shortfall = status.forecast.shortfall
    return shortfall.needed - shortfall.fitting if shortfall else 0


SCOPE_GAUGES: dict[str, tuple[str, Callable[[ScopeStatus], float | None]]] = {
    "budget_remaining": (
        "What is left of the scope's tightest budget.",
        lambda s: s.forecast.budget.remaining if s.forecast.budget else None,
    ),
    "budget_limit": (
        "The size of that budget.",
        lambda s: s.forecast.budget.limit if s.forecast.budget else None,
    ),
    "budget_reset_seconds": (
        "Time until that budget resets.",
        lambda s: _until(s.forecast.budget.reset_at) if s.forecast.budget else None,
    ),
    "scope_waiting_requests": ("Requests that wait for the scope.", lambda s: s.waiting),
    "scope_finish_seconds": (
        "Estimated time until those requests are done.",
        lambda s: _until(s.forecast.finish_at),
    ),
    "scope_over_quota_requests": ("Those that do not fit in a long quota.", _over_quota),
    "scope_breaker_state": (
        "The scope's breaker: 0 closed, 1 half-open, 2 open, 3 given up.",
        lambda s: BREAKER_STATES.index(s.forecast.breaker),
    ),
}


class Labels:
    """The values that one label has had. Prometheus pays for each, even after it is gone."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.values: set[str] = set()

    def admit(self, value: str) -> bool:
        if len(self.values) < self._most:
            self.values.add(value)
        return value in self.values


class Instruments:
    def __init__(self, allowed: AllowList) -> None:
        self._allowed = allowed
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(PREFIX + name, text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(PREFIX + name, text, labels, registry=registry)

        self._responses = counter("responses", "Answers and download errors.", "kind", "code")
        self._retries = counter("retries", "Requests scheduled again.", "kind")
        self._lost = counter("lost_requests", "Requests that ended without success.", "outcome")
        self._given_up = counter("given_up", "Scopes or crawls given up.", "reason")
        self._waited = counter("wait_seconds", "Time that scopes have waited, summed.")
        self._waiting = gauge("waiting_requests", "Requests of limited or failing scopes.")
        self._breakers = gauge("breakers", "Scopes whose breaker is not closed.", "state")
        self._spider_breaker = gauge("spider_breaker_state", "0 closed, 2 open.")
        self._running = gauge("running", "1 until the crawl closes.")
        self._latency = Histogram(
            PREFIX + "latency_seconds",
            "Time from sending a request to its answer.",
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        # rate() misses the first increase of a series that did not start at zero.
        self._responses.labels(Kind.OK, "200")
        for metric, values in (
            (self._retries, [kind for kind in Kind if kind is not Kind.OK]),
            (self._lost, list(Outcome)),
            (self._given_up, [CIRCUIT_OPEN, QUOTA_EXHAUSTED]),
            (self._breakers, BREAKER_STATES[1:]),
        ):
            for value in values:
                metric.labels(value)
        self._running.set(1)
        self._codes, self._statuses = Labels(MAX_CODES), Labels(MAX_STATUSES)
        self._limited, self._failing = Labels(MAX_LIMITED_SCOPES), Labels(MAX_FAILING_SCOPES)
        self._states: dict[str, str] = {}
        self._scopes: dict[str, ScopeStatus] = {}
        self._waited_so_far = 0.0

    def diagnosed(self, diagnosis: Diagnosis, latency: float) -> None:
        self._responses.labels(diagnosis.kind.value, self._code(diagnosis)).inc()
        if diagnosis.status is not None:
            self._latency.observe(latency)

    def _code(self, diagnosis: Diagnosis) -> str:
        if (code := self._allowed.code(diagnosis)) and self._codes.admit(code):
            return code
        status = str(diagnosis.status)
        return status if diagnosis.status and self._statuses.admit(status) else "other"

    def retrying(self, diagnosis: Diagnosis) -> None:
        self._retries.labels(diagnosis.kind.value).inc()

    def lost(self, outcome: Outcome) -> None:
        self._lost.labels(outcome.value).inc()

    def breaker_changed(self, scope: str | None, state: str) -> None:
        if scope is None:
            self._spider_breaker.set(BREAKER_STATES.index(state))
        elif state == "closed" or self._states.get(scope) != GIVEN_UP:
            if before := self._states.pop(scope, None):
                self._breakers.labels(before).dec()
            if state != "closed":
                self._states[scope] = state
                self._breakers.labels(state).inc()

    def given_up(self, scope: str | None, reason: str) -> None:
        self._given_up.labels(reason if reason in FINISH_REASONS else "other").inc()
        self.breaker_changed(scope, "open" if scope is None else GIVEN_UP)

    def surveyed(self, overview: Overview) -> None:
        labelled = filter(self._has_label, overview.scopes)
        self._scopes = {self._allowed.scope(status.name): status for status in labelled}
        self._waiting.set(overview.waiting)
        self._count_waits(overview.waited)

    def _has_label(self, status: ScopeStatus) -> bool:
        if status.name in self._limited.values or status.name in self._failing.values:
            return True
        if status.forecast.budget:
            return self._limited.admit(status.name)
        troubled = status.paused is not None or status.forecast.breaker != "closed"
        return troubled and self._failing.admit(status.name)

    def _count_waits(self, total: float) -> None:
        if total > self._waited_so_far:
            self._waited.inc(total - self._waited_so_far)
            self._waited_so_far = total

    def closed(self, waited: float) -> None:
        self._count_waits(waited)
        self._scopes = {}
        self._waiting.set(0)
        self._running.set(0)

    def collect(self) -> Iterator[Metric]:
        yield from self._registry.collect()
        scopes = self._scopes
        for name, (text, value_of) in SCOPE_GAUGES.items():
            family = GaugeMetricFamily(PREFIX + name, text, labels=["scope"])
            for label, status in scopes.items():
                if (value := value_of(status)) is not None:
                    family.add_metric([label], value)
            yield family
