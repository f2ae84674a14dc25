"""Which proxy goes next, which is benched, and when a request moves on. No I/O, no clock.

A proxy is benched only on evidence that it, not the host or the URL, is at fault:

- it cannot be reached, or turns our credentials down;
- a request that failed through it got through another proxy;
- it failed several times in a row while the same host answered others.
"""

from __future__ import annotations

import copy
import random
from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl.extension import ScopeRules
from scrapy_resilience.ejection import Ejectable

#: Requests in a row that no proxy got through, after which the host is taken to be at fault.
HOPELESS_REQUESTS = 3
#: Proxies that failed a request and have worked since, after which more will not help it.
WITNESSES = 2
#: Failed probes of each proxy before the pool is given up: at least, and if it has never worked.
FEW_PROBES, MORE_PROBES = 3, 4
MAX_HOSTS = 1000


@dataclass(slots=True, eq=False)
class Member(Ejectable):
    FORGIVE_AFTER = 10

    name: str
    flying: int = 0
    failed_at: float = 0.0
    #: When it was last restored.
    back_at: float = 0.0
    failed_probes: int = 0


@dataclass(slots=True)
class Host:
    passed_at: float = 0.0
    hopeless_requests: int = 0


@dataclass(slots=True)
class Journey:
    """A request's way through the pool. It travels in ``meta`` as a dict of primitives."""

    tried: list[str] = field(default_factory=list)
    #: Proxies to bench if it gets through another: when each failed it, and why.
    suspects: dict[str, tuple[float, str, bool]] = field(default_factory=dict)
    moves: int = 0
    dead_ends: int = 0
    #: It moves no more: its failures are the host's, or its own.
    settled: bool = False

    @classmethod
    def load(cls, stored: dict[str, Any] | None) -> Journey:
        """A copy, since the copies of a request share what is stored."""
        return cls(**copy.deepcopy(stored)) if stored else cls()


class Pool:
    def __init__(
        self, names: Iterable[str], rules: ScopeRules, moves: int, chance: random.Random
    ) -> None:
        self.members = {name: Member(name) for name in names}
        #: Those that are not benched, the least recently used first.
        self.up = OrderedDict(self.members)
        self.down_since = 0.0
        self._rules, self._moves, self._chance = rules, moves, chance
        self._hosts: dict[str, Host] = {}

    def choose(self, tried: Collection[str] = (), among: Collection[Member] = ()) -> Member | None:
        """The next in turn that is least busy, or the safest one for a request that has failed."""
        if not self.up:
            return None
        members = among or self.up.values()
        if tried:
            member = min(
                members,
                key=lambda m: (m.name in tried, m.strikes, -m.passed_at, self._chance.random()),
            )
        else:
            idle = next((member for member in members if not member.flying), None)
            member = idle or min(members, key=lambda m: m.flying)
        self.up.move_to_end(member.name)
        return member

    def passed(self, member: Member, host: str, now: float) -> None:
        member.passed(now)
        known = self._host(host)
        known.passed_at, known.hopeless_requests = now, 0

    def convicted(self, journey: Journey, carrier: Member) -> list[tuple[Member, str]]:
        """The proxies shown to be at fault, and for what, now that ``carrier`` got it through."""
        return [
            (member, cause)
            for name, (failed_at, cause, challenged) in journey.suspects.items()
            if (member := self.up.get(name))
            and member is not carrier
            and not carrier.ejected
            and member.back_at < failed_at
            # A challenge is one host's, so successes elsewhere don't answer it.
            and (challenged or member.passed_at < failed_at)
        ]

    def strike(self, member: Member, host: str, now: float) -> bool:
        """Note a failure that may be the host's. True if the proxy is to be benched."""
        others_passed = self._host(host).passed_at > max(member.failed_at, member.passed_at)
        member.strikes += others_passed or not member.strikes
        member.failed_at = now
        return others_passed and member.is_outlier and len(self.up) > 1

    def leaves_dead_end(self, journey: Journey) -> bool:
        """Whether a request goes on from a dead proxy. The bound is for proxies that flap."""
        journey.dead_ends += 1
        return journey.dead_ends <= 2 * len(self.members) + self._moves

    def moves_on(
        self, journey: Journey, member: Member, host: str, now: float, cause: str, challenged: bool
    ) -> bool:
        """Whether a request that failed, by whose fault we don't know, tries another proxy."""
        if journey.settled:
            return False
        known, bound = self._host(host), self._moves
        if known.hopeless_requests >= HOPELESS_REQUESTS:
            # No retry follows a challenge, so it always gets a second opinion.
            bound = min(bound, 1) if challenged else 0
        witnesses = sum(
            name in self.up and self.up[name].passed_at > failed_at and not by_challenge
            for name, (failed_at, _, by_challenge) in journey.suspects.items()
        )
        untried = any(name not in journey.tried for name in self.up)
        if untried and journey.moves < bound and witnesses < WITNESSES:
            journey.moves += 1
            journey.suspects[member.name] = (now, cause, challenged)
            return True
        journey.settled, journey.suspects = True, {}
        known.hopeless_requests += 1
        return False

    def eject(self, member: Member, now: float) -> None:
        member.failed_probes = 0
        member.eject(now, self._pause)
        del self.up[member.name]
        if not self.up:
            self.down_since = now

    def probe_failed(self, member: Member, now: float) -> None:
        member.failed_probes += 1
        member.eject(now, self._pause)

    def restore(self, member: Member, now: float) -> None:
        member.restore(now)
        member.back_at = now
        self.up[member.name] = member

    def hopeless(self, now: float) -> bool:
        """A pool that has never worked is not waited for as long as one that has."""
        members = self.members.values()
        if self.up or (probes := min(m.failed_probes for m in members)) < FEW_PROBES:
            return False
        never_worked = not any(member.passed_at for member in members)
        out_of_time = now - self.down_since >= self._rules.outage_patience
        return out_of_time or (never_worked and probes >= MORE_PROBES)

    def _pause(self, ejections: int) -> float:
        return self._rules.pauses.delay(ejections, self._chance.random())

    def _host(self, name: str) -> Host:
        host = self._hosts[name] = self._hosts.pop(name, Host())
        trim(self._hosts, MAX_HOSTS)
        return host
