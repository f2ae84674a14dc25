"""A scope of a running crawl: its policy, and what the crawl keeps beside that."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.effects import Insight
from scrapy_resilience.policy.scope import Scope

if TYPE_CHECKING:
    from scrapy_resilience.crawl.choices import Choices
    from scrapy_resilience.crawl.probes import Pages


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
    is_domain: bool = False
    #: For a domain, the names of the hosts' scopes that it has taken over.
    hosts: tuple[str, ...] = ()
    #: Where middlewares, or a pool, have sent the requests that were queued here.
    choices: Choices | None = None
    #: The scopes whose queued requests have come here in that way.
    feeders: set[str] | None = None
    pages: Pages | None = None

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
    #: A page was reached after its redirect to a login had been followed, so those need no wait.
    logs_in: bool = False
    challenged: bool = False
    #: The routes whose giving up has been logged, with None for the whole scope.
    reported: set[str | None] | None = None
    #: Fingerprints of requests that were turned away because it was given up.
    rejected: set[bytes] | None = None

    def fed_by(self, home: LiveScope) -> None:
        """Requests that are queued in ``home`` come here."""
        if home is not self:
            self.feeders = {home.name, *(self.feeders or ())}

    @property
    def is_idle(self) -> bool:
        return not (self.watchers or self.reserved or self.busy)
