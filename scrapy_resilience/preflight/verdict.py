"""From probes to a verdict and recommended settings. No I/O, no clock."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from scrapy_resilience.crawl.extension import stated_wait
from scrapy_resilience.diagnosis import Kind, RateLimit
from scrapy_resilience.preflight.config import Thresholds
from scrapy_resilience.preflight.probes import Probe, ProbeOutcome

#: A budget that renews within this many seconds sets the pace of any crawl.
SHORT_WINDOW = 60
#: Answers by which a crawl in doubt proves itself.
PROOF = 20


class Status(str, Enum):
    HEALTHY = "HEALTHY"
    DEGRADED = "DEGRADED"
    CRITICAL = "CRITICAL"


#: Backoff start, backoff cap and retries.
ADVICE = {Status.HEALTHY: (1, 10, 2), Status.DEGRADED: (2, 30, 3), Status.CRITICAL: (5, 60, 5)}


class Measures(NamedTuple):
    counts: Counter[ProbeOutcome]
    #: In milliseconds, in ascending order.
    latencies: list[float]
    #: The tightest budget that an answer stated.
    budget: RateLimit | None
    #: The longest wait that a server asked for.
    wait: float | None

    @classmethod
    def of(cls, probes: Sequence[Probe]) -> Measures:
        found = [probe.diagnosis for probe in probes if probe.diagnosis]
        budgets = [
            d.rate_limit for d in found if d.rate_limit and d.rate_limit.remaining is not None
        ]
        waits = [stated_wait(d) for d in found if d.kind is not Kind.OK]
        return cls(
            Counter(probe.outcome for probe in probes),
            sorted(1000 * probe.latency for probe in probes if probe.latency is not None),
            min(budgets, key=lambda budget: budget.remaining or 0, default=None),
            max((wait for wait in waits if wait is not None), default=None),
        )

    @property
    def sent(self) -> int:
        return self.counts.total() - self.counts[ProbeOutcome.SKIPPED]

    @property
    def success_rate(self) -> float:
        return self.counts[ProbeOutcome.OK] / self.sent if self.sent else 0.0

    @property
    def mean(self) -> float | None:
        return sum(self.latencies) / len(self.latencies) if self.latencies else None

    def percentile(self, percent: int) -> float | None:
        return percentile(self.latencies, percent) if self.latencies else None


def percentile(ascending: Sequence[float], percent: int) -> float:
    """By nearest rank, so that it is a latency that was measured."""
    return ascending[math.ceil(len(ascending) * percent / 100) - 1]


class Assessment(NamedTuple):
    status: Status
    reasons: list[str]
    measures: Measures
    concurrency: int
    backoff_start: float
    backoff_cap: float
    retries: int


def judge(probes: Sequence[Probe], thresholds: Thresholds, usual_concurrency: int) -> Assessment:
    measures = Measures.of(probes)
    status, reasons = _status(measures, thresholds)
    start, cap, retries = ADVICE[status]
    wait = math.ceil(measures.wait or 0)
    return Assessment(
        status=status,
        reasons=reasons,
        measures=measures,
        concurrency=_concurrency(status, measures, thresholds, usual_concurrency),
        backoff_start=max(start, wait),
        backoff_cap=max(cap, wait),
        retries=retries,
    )


def _status(measures: Measures, thresholds: Thresholds) -> tuple[Status, list[str]]:
    if not measures.sent:
        return Status.CRITICAL, ["no probe was sent before the deadline"]
    critical, degraded = [], []
    if limited := measures.counts[ProbeOutcome.LIMITED]:
        critical.append(f"a rate limit refused {limited} of {measures.sent} probes")
    succeeded = f"{measures.counts[ProbeOutcome.OK]} of {measures.sent} probes succeeded"
    if measures.success_rate < thresholds.critical_below:
        critical.append(f"{succeeded}, a share below {thresholds.critical_below:g}")
    elif measures.success_rate < thresholds.degraded_below:
        degraded.append(f"{succeeded}, a share below {thresholds.degraded_below:g}")
    if (p95 := measures.percentile(95) or 0) > thresholds.slow_ms:
        degraded.append(f"P95 latency is {p95:.0f} ms, above {thresholds.slow_ms:g} ms")
    status = Status.CRITICAL if critical else Status.DEGRADED if degraded else Status.HEALTHY
    return status, critical + degraded


def _concurrency(status: Status, measures: Measures, thresholds: Thresholds, usual: int) -> int:
    if status is Status.CRITICAL:
        return 1
    allowed = float(usual)
    if status is Status.DEGRADED:
        speed = min(1.0, thresholds.slow_ms / (measures.percentile(95) or 1))
        allowed *= min(0.5, measures.success_rate * speed)
    if (budget := measures.budget) and budget.counts_requests:
        allowed = min(allowed, budget.limit or math.inf)
        if budget.limit and budget.window and budget.window <= SHORT_WINDOW:
            # Little's law: more requests at a time than this would only wait for the budget.
            rate = budget.limit / budget.window
            allowed = min(allowed, math.ceil(rate * (measures.percentile(95) or 0) / 1000))
        elif budget.remaining is not None:
            allowed = min(allowed, budget.remaining)
    return max(1, int(allowed))


class Probation:
    """Counts a crawl's answers toward lifting the caution of a DEGRADED verdict."""

    def __init__(self, verdict: Assessment, thresholds: Thresholds) -> None:
        self._needed = thresholds.degraded_below
        # A host that is always slow has proved itself if the crawl makes it no slower.
        self._slow_ms = max(thresholds.slow_ms, 1.5 * (verdict.measures.percentile(95) or 0))
        self._recent: deque[tuple[bool, float]] = deque(maxlen=PROOF)

    def proves_healthy(self, succeeded: bool, latency: float) -> bool:
        """True each time that enough answers have been good since it last was."""
        self._recent.append((succeeded, 1000 * latency))
        good = sorted(latency for succeeded, latency in self._recent if succeeded)
        if len(self._recent) < PROOF or not good or len(good) / PROOF < self._needed:
            return False
        if percentile(good, 95) > self._slow_ms:
            return False
        self._recent.clear()
        return True
