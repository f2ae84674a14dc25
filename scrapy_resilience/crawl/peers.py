"""What the core tells a fleet, and asks of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.policy.window import Lesson


@dataclass(frozen=True, slots=True)
class News:
    """The state of a scope, once it has recorded an answer."""

    scope: str
    shut: bool
    knows_limit: bool
    lesson: Lesson | None


class Peers(Protocol):
    #: While it is, the permits of a scope that is shut or has a limit are claimed first.
    is_up: bool

    def wait_of(self, scope: str) -> float:
        """Until when other workers were waiting for a scope that is new here."""

    def claim(self, attempt: Attempt, decide: Callable[[], bool]) -> None:
        """Call ``decide`` once the scope shows every permit that was claimed before this one.

        It says whether the permit was taken.
        """

    def answered(self, attempt: Attempt, news: News) -> None:
        """Its scope has recorded its answer, and may have found a closure or a limit by it."""

    def withdrawn(self, attempt: Attempt) -> None:
        """No answer will come for it."""
