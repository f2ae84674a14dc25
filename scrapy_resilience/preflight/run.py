"""A round of probes, within a deadline and within the hosts' budgets."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from scrapy import Request

from scrapy_resilience.crawl import clock
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.preflight.config import PreflightConfig
from scrapy_resilience.preflight.prober import Prober
from scrapy_resilience.preflight.probes import Probe, ProbeOutcome, plan, spaced
from scrapy_resilience.proxies.proxy import Proxy

#: How long a host's other probes wait for its first answer, which may state a budget.
HEAD_START = 1.0
TICK = 0.01
#: Probes started before the event loop gets a turn.
BATCH = 20


@dataclass(slots=True)
class Allowance:
    """What a host has left for probes, so that the preflight does not earn the refusal itself."""

    left: float = math.inf
    flying: int = 0
    answered: bool = False
    refused: bool = False


class Run:
    """One round of probes. ``probes`` can be reported at any moment, from any thread."""

    def __init__(self, config: PreflightConfig, proxies: Sequence[Proxy], seconds: float) -> None:
        self._planned, self._ends = clock.now(), clock.now() + seconds
        self._has_proxies = bool(proxies)
        #: A probe that left later would be cut off through no fault of its host or proxy.
        self._last_start = self._ends - min(config.timeout, seconds / 4)
        room = max(seconds - config.timeout - HEAD_START, seconds / 4, 0.0)
        self.probes = plan(config.targets, proxies, config.probes, delay=config.delay, room=room)
        self._requests = config.requests
        if config.requests and config.delay and not proxies:  # the user did not pick these
            self.probes = spaced(self.probes, config.delay, room, self._last_start - clock.now())
        self._tasks = clock.Tasks()
        self._allowances: dict[str, Allowance] = {}
        self._over = False
        #: Told the last request, the diagnosis, the latency and the proxy's name.
        self.on_success: Callable[[Request, Diagnosis, float, str], object] = lambda *told: None

    async def send(self, prober: Prober) -> None:
        """Return when all probes have ended, the time is up, or the crawl closes."""
        waiting, began = deque(self.probes), clock.now()
        while (waiting or self._tasks) and clock.now() < self._ends and not prober.is_closing():
            self._start_due(waiting, prober, began)
            await clock.sleep(TICK)
        self.stop()

    def stop(self) -> None:
        self._over = True
        self._tasks.cancel()

    def _start_due(self, waiting: deque[Probe], prober: Prober, began: float) -> None:
        elapsed = clock.now() - began
        # A pool makes up for a late start. Without one, the offsets keep DOWNLOAD_DELAY.
        due = clock.now() - self._planned if self._has_proxies else elapsed
        later: list[Probe] = []
        room = min(BATCH, prober.connections - len(self._tasks))
        while waiting and waiting[0].offset <= due and room > 0:
            probe = waiting.popleft()
            allowance = self._allowance(probe, prober)
            too_late = probe.offset and clock.now() > self._last_start
            if too_late or (probe.extra and allowance.refused):
                continue
            awaits_first = allowance.flying and not allowance.answered and elapsed < HEAD_START
            if awaits_first or (allowance.flying and allowance.flying >= allowance.left):
                later.append(probe)
            elif allowance.left >= 1:
                room -= 1
                probe.sent = True
                allowance.flying += 1
                self._tasks.start(self._send(probe, allowance, prober))
        waiting.extendleft(reversed(later))

    def _allowance(self, probe: Probe, prober: Prober) -> Allowance:
        key = urlsplit(probe.target).netloc
        if prober.per_address and probe.proxy:
            key += f" {probe.proxy.name}"
        if key not in self._allowances:
            self._allowances[key] = Allowance(prober.known_limit(probe.target))
        return self._allowances[key]

    async def _send(self, probe: Probe, allowance: Allowance, prober: Prober) -> None:
        diagnosis, finding, latency, request = await prober.ask(
            probe, self._requests.get(probe.target)
        )
        if self._over:
            return
        probe.finding, probe.latency, probe.diagnosis = finding, latency, diagnosis
        allowance.flying -= 1
        if latency is not None:
            allowance.answered = True
            allowance.left -= 1
            allowance.refused |= probe.outcome is ProbeOutcome.LIMITED
        if latency is not None and probe.outcome is ProbeOutcome.OK:
            self.on_success(request, diagnosis, latency, probe.proxy.name if probe.proxy else "")
            for window in diagnosis.windows:
                if window.counts_requests and window.remaining is not None:
                    allowance.left = min(allowance.left, window.remaining)
