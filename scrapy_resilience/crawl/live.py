"""A scope of a running crawl: its policy, and what the crawl keeps beside that."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from scrapy_resilience.crawl.choices import Choices
from scrapy_resilience.crawl.clock import Alarm
from scrapy_resilience.crawl.visitor import Visitor
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.decisions import Insight
from scrapy_resilience.policy.scope import Scope


class Watcher(Protocol):
    """Something that holds requests of a scope."""

    def scope_changed(self) -> None: ...

    def contents(self) -> tuple[str | None, int]:
        """The route of its requests, or None if they differ, and their number."""


@dataclass(slots=True)
class Waiting:
    since: float
    until: float
    route: str | None
    #: The scope's name, with the route, key or proxy that waits alone.
    name: str
    announced: bool
    failing: bool


@dataclass(slots=True, eq=False)
class LiveScope:
    name: str
    policy: Scope
    watchers: list[Watcher] = field(default_factory=list)
    #: The routes of requests that have left the queue but not yet passed the gate.
    reserved: list[str] = field(default_factory=list)
    #: Attempts that have passed the gate and not yet left the downloader.
    busy: int = 0
    #: The requests that its watchers hold, and the pages that have passed.
    backlog: int = 0
    pages_passed: int = 0
    #: A watcher wants to know when a reserved request has passed the gate.
    awaits_gate: bool = False
    #: The scope that this one is a part of, and how often parts have left this one.
    whole: str | None = None
    partings: int = 0
    #: It is a part that further identities have joined, since their counts agreed.
    is_shared: bool = False
    #: Where middlewares, or a pool, have sent the requests that were queued here.
    choices: Choices | None = None
    #: The scopes whose queued requests have come here in that way.
    feeders: set[str] | None = None
    #: Pages of which it is not yet known whether they are barren.
    pending: int = 0
    #: As whom its latest failure was met, if a canary may be sent so.
    visitor: Visitor | None = None
    #: Rings when a closure's time may be up.
    alarm: Alarm | None = None

    # The rest is what has been reported of it, and what that needs.
    waiting: Waiting | None = None
    #: It starts high, so that the first wait is announced.
    sent_since_wait: int = 1000
    #: The latest failure, and what has been concluded, in words that are fit for the log.
    cause: str = ""
    conclusion: str = ""
    insight: Insight | None = None
    condition: State = State.CLOSED
    #: A limit or a failure has kept its requests waiting.
    was_held: bool = False
    challenged: bool = False
    #: The routes whose giving up has been logged, with None for the whole scope.
    reported: set[str | None] | None = None
    #: Fingerprints of requests that were turned away because it was given up.
    rejected: set[bytes] | None = None

    def queued(self) -> Counter[str | None]:
        """Its waiting requests by route, with None for a mix of routes."""
        counts: Counter[str | None] = Counter(self.reserved)
        for watcher in self.watchers:
            route, count = watcher.contents()
            counts[route] += count
        return counts

    def fed_by(self, home: LiveScope) -> None:
        """Requests that are queued in ``home`` come here."""
        if home is not self:
            self.feeders = {home.name, *(self.feeders or ())}

    @property
    def is_idle(self) -> bool:
        return not (self.watchers or self.reserved or self.busy or self.pending)
