"""Which probes are sent, when, and what came of each. No I/O, no clock."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from urllib.parse import urlsplit

from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.proxies.blame import Finding, Involvement
from scrapy_resilience.proxies.proxy import Proxy

#: Seconds between a target's probes, and between those that only try further proxies.
GAP, PROXY_GAP = 0.25, 0.01
#: Probes of a target up to which all targets, and all proxies, are given equal weight.
MAX_EVEN = 10


class ProbeOutcome(str, Enum):
    OK = "ok"
    LIMITED = "limited"
    BLOCKED = "blocked"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    #: It was under way at the deadline.
    CUT_OFF = "cut_off"
    #: It was never sent, and counts neither way.
    SKIPPED = "skipped"


@dataclass(slots=True, eq=False)
class Probe:
    target: str
    proxy: Proxy | None = None
    #: Seconds after the start at which it leaves.
    offset: float = 0.0
    #: It is beyond its target's own probes, and is there to try its proxy.
    extra: bool = False
    sent: bool = False
    diagnosis: Diagnosis | None = None
    #: What it says about its proxy.
    finding: Finding | None = None
    #: Seconds to the end of the host's answer. None if the host gave none.
    latency: float | None = None

    @property
    def outcome(self) -> ProbeOutcome:
        found = self.diagnosis
        if found is None:
            return ProbeOutcome.CUT_OFF if self.sent else ProbeOutcome.SKIPPED
        if found.kind is Kind.OK:
            return ProbeOutcome.OK
        if found.kind in REFUSALS:
            return ProbeOutcome.LIMITED
        if found.kind is Kind.BLOCKED:
            return ProbeOutcome.BLOCKED
        return ProbeOutcome.TIMED_OUT if found.timed_out else ProbeOutcome.FAILED

    @property
    def blame(self) -> Involvement:
        if self.finding:
            return self.finding.blame
        return Involvement.SUSPECT if self.outcome is ProbeOutcome.CUT_OFF else Involvement.UNKNOWN


def plan(
    targets: Sequence[str], proxies: Sequence[Proxy], each: int, *, delay: float, room: float
) -> list[Probe]:
    """``each`` probes to a target, or as many as try every proxy, leaving within ``room`` seconds.

    Without proxies they keep ``delay`` apart, and are fewer if they don't fit.
    """
    if not targets:
        return []
    if not proxies and delay:
        each = min(each, 1 + int(room / delay))
    total = _total(len(targets), len(proxies) or 1, each)
    probes: list[Probe] = []
    for index, target in enumerate(targets):
        count = total // len(targets) + (index < total % len(targets))
        span = min(room, max((each - 1) * max(delay, GAP), count * PROXY_GAP))
        for turn in range(count):
            proxy = proxies[len(probes) % len(proxies)] if proxies else None
            offset = span * turn / max(1, count - 1)
            probes.append(Probe(target, proxy, offset, extra=turn >= max(each, MAX_EVEN)))
    return sorted(probes, key=lambda probe: probe.offset)


def spaced(probes: Sequence[Probe], delay: float, room: float, latest: float) -> list[Probe]:
    """Those that fit in ``room`` seconds when all of a host's probes keep ``delay`` apart.

    A target's first may leave as late as ``latest``.
    """
    turns: dict[str, Iterator[int]] = defaultdict(itertools.count)
    fitting = []
    for probe in probes:
        offset = delay * next(turns[urlsplit(probe.target).netloc])
        if offset <= (room if probe.offset else latest):
            fitting.append(replace(probe, offset=offset))
    return sorted(fitting, key=lambda probe: probe.offset)


def _total(targets: int, proxies: int, each: int) -> int:
    def rounded_up(step: int) -> int:
        return math.ceil(targets * each / step) * step

    even = rounded_up(math.lcm(targets, proxies))
    return even if even <= targets * max(each, MAX_EVEN) else rounded_up(proxies)


def proxy_states(probes: Sequence[Probe]) -> dict[Proxy, str]:
    """A proxy is bad if it is dead, or if it only failed at targets that others got through to."""
    reached = {probe.target for probe in probes if probe.blame is Involvement.CLEAR}
    states: dict[Proxy, str] = {}
    for probe in probes:
        if probe.proxy is None:
            continue
        state = states.setdefault(probe.proxy, "unknown")
        outdone = probe.blame in (Involvement.SUSPECT, Involvement.HINT) and probe.target in reached
        if probe.blame is Involvement.CLEAR:
            states[probe.proxy] = "good"
        elif state != "good" and (probe.blame is Involvement.DEAD or outdone):
            states[probe.proxy] = "bad"
    return states
