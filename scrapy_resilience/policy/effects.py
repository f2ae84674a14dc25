"""What a scope asks of the crawl, after it has recorded an answer."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scrapy_resilience.policy.scope import Scope


@dataclass(frozen=True, slots=True)
class AskControl:
    """Send a good page of this route, or else any good page or robots.txt as allowed."""

    route: str
    any_route: bool
    pages: bool = True
    robots_txt: bool = True


@dataclass(frozen=True, slots=True)
class Shut:
    """A closure has begun."""

    #: Of the body that stands in for every page, if it is one.
    digest: int = 0


@dataclass(frozen=True, slots=True)
class Rejoined:
    """Others spend its budget. If it is a part of a scope, it was set apart in error."""


@dataclass(frozen=True, slots=True)
class Parted:
    """Requests with this identity, or on this route, have proved to be a scope of their own."""

    scope: Scope
    identity: str | None = None
    route: str | None = None


@dataclass(frozen=True, slots=True)
class Innocent:
    """The failures that were looked into are not the whole scope's."""


class Insight(Enum):
    BAN = auto()
    WINDOW = auto()
    RATE = auto()
    CAP = auto()
    CHANCE = auto()
    #: A window that was believed in is gone.
    NO_LIMIT = auto()


@dataclass(frozen=True, slots=True)
class Concluded:
    insight: Insight
    amount: float = 0.0
    seconds: float = 0.0


Effect = AskControl | Shut | Rejoined | Parted | Innocent | Concluded
