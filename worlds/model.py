"""What a world is, and how a crawl of one is scored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from worlds.sites import Site


@dataclass
class World:
    #: One site for all hosts, or one for each.
    sites: Site | dict[str, Site]
    #: URLs, or arguments of ``Request``.
    requests: list[Any]
    #: The least time in which a client that knows the site could get every page.
    ideal: float = 0.0
    #: The speed, as ideal time over time taken, that the add-on should reach. Half of it is a miss.
    goal: float = 0.0
    #: What someone who knows the site would set in plain Scrapy.
    tuned: dict[str, Any] = field(default_factory=dict)
    #: The project's own settings, for every client.
    settings: dict[str, Any] = field(default_factory=dict)
    #: What only the add-on is told.
    addon: dict[str, Any] = field(default_factory=dict)
    #: How many pages can be had, if not all.
    wanted: int | None = None
    #: URLs that only redirect to a page that is crawled anyway, and so are no loss.
    aliases: frozenset[str] = frozenset()
    #: Each request leads on to this many further pages, one after another.
    chain: int = 0
    #: API keys, which a middleware of the project's own sends in turn.
    keys: tuple[str, ...] = ()
    #: The job runs on this many nights in one folder, and the last is scored.
    nights: int = 1
    #: The most that the add-on should cause or deliver; ``refused`` is a share of what it sent.
    most: dict[str, float] = field(default_factory=dict)
    description: str = ""

    @property
    def pages(self) -> int:
        """How many can be had."""
        return len(self.requests) * (self.chain + 1) if self.wanted is None else self.wanted

    @property
    def most_bans(self) -> int:
        """A ban on a key falls on its owner's account, so the add-on promises fewer."""
        return 1 if self.keys else 3


class Suite(dict[str, Callable[[], World]]):
    """Worlds by name."""

    def add(self, build: Callable[[], World]) -> Callable[[], World]:
        self[build.__name__] = build
        return build


@dataclass(frozen=True)
class Score:
    #: The finish reason, or one of UNFINISHED.
    reason: str
    wanted: int
    #: Different real pages that reached the callback.
    got: int = 0
    doubled: int = 0
    #: Responses that reached the callback and were not the page.
    junk: int = 0
    #: Pages that were asked for, did not arrive, and were not reported as lost.
    unaccounted: int = 0
    sent: int = 0
    refused: int = 0
    #: Requests for a page that the client had already received.
    repeats: int = 0
    #: By the one site that banned most often.
    bans: int = 0
    #: From the first request to the close of the spider.
    seconds: float = 0.0

    @property
    def whole(self) -> bool:
        return self.got == self.wanted and not self.doubled


#: It ran out of virtual time; it ran out of real time or CPU; its process ended without a score.
UNFINISHED = ENDLESS, STUCK, CRASHED = "endless", "stuck", "crashed"


def urls(count: int, host: str = "site.test", route: str = "p") -> list[str]:
    return [f"https://{host}/{route}/{n}" for n in range(count)]
