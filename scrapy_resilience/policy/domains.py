"""Noticing that the hosts of one domain are being turned away together."""

from __future__ import annotations

from dataclasses import dataclass, field

from scrapy_resilience.bounded import trim

#: Hosts that must fail alike, and failures among them unless each is a plain refusal.
HOSTS, FAILURES = 3, 6
#: Two signs against a shared limit count together if they are this many seconds apart at most.
TWICE_WITHIN = 10.0
MAX_DOMAINS = 256


@dataclass(slots=True)
class Streak:
    symptom: str
    since: float
    hosts: set[str] = field(default_factory=set)
    failures: int = 0


@dataclass(slots=True)
class Domains:
    #: By domain, the failures since any of its hosts let a request through.
    streaks: dict[str, Streak] = field(default_factory=dict)
    #: How many times as much evidence a domain needs, having been joined in vain.
    doubts: dict[str, int] = field(default_factory=dict)
    doubted_at: dict[str, float] = field(default_factory=dict)

    def passed(self, domain: str, sent: float) -> None:
        if (streak := self.streaks.get(domain)) and sent > streak.since:
            del self.streaks[domain]

    def failed(self, domain: str, host: str, symptom: str, now: float, *, refusal: bool) -> bool:
        """True if the domain's hosts should be taken to share a limit."""
        streak = self.streaks.get(domain)
        if streak is None or streak.symptom != symptom:
            streak = self.streaks[domain] = Streak(symptom, now)
            trim(self.streaks, MAX_DOMAINS)
        streak.failures += 1
        if len(streak.hosts) < HOSTS:
            streak.hosts.add(host)
        needed = (HOSTS if refusal else FAILURES) * self.doubts.get(domain, 1)
        if len(streak.hosts) < HOSTS or streak.failures < needed:
            return False
        del self.streaks[domain]
        return True

    def doubted(self, domain: str, now: float) -> bool:
        """One host has passed while another was shut out. True if that has just happened before."""
        before, self.doubted_at[domain] = self.doubted_at.get(domain, 0.0), now
        trim(self.doubted_at, MAX_DOMAINS)
        return now < before + TWICE_WITHIN

    def parted(self, domain: str) -> None:
        self.doubts[domain] = 8 * self.doubts.get(domain, 1)
        trim(self.doubts, MAX_DOMAINS)
