"""What the crawl hands to the journal's writer. Nothing here holds a credential."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

#: The outcome of a request that has failed and whose end is not known yet.
PENDING = "pending"


class Cause(NamedTuple):
    request_id: str | None = None
    status: int | None = None
    kind: str | None = None
    code: str | None = None
    detail: str | None = None


class Stored(NamedTuple):
    identity: int
    method: str
    url: str
    host: str
    callback: str | None
    repeatable: bool
    unreplayable: str | None
    request: str | None
    #: For a media pipeline's file, the identity of the page whose item lacks it. ``callback``,
    #: ``repeatable`` and ``request`` are then the page's, which is what a replay sends.
    page: int | None = None


class Failed(NamedTuple):
    """A failed attempt if the outcome is pending, and otherwise a lost request."""

    id: str
    time: float
    outcome: str
    cause: Cause
    stored: Stored
    #: The first run of the crawl that the request belongs to, if not this run's crawl.
    since: int | None = None
    #: Whether it takes the place of earlier runs' entries for the same request.
    supersedes: bool = True


class Resolved(NamedTuple):
    id: str
    resolution: str


class Sending(NamedTuple):
    """A replay is about to send this write."""

    id: str


class Fetched(NamedTuple):
    """In a replay, a new link that resolves earlier runs' entries for the same request."""

    identity: int


class Sampled(NamedTuple):
    """Points of the run's timeline, as JSON, in place of those from ``first`` on."""

    first: int
    points: list[str]


class Ended(NamedTuple):
    reason: str
    counts: dict[str, float]
    #: A sentence for each ``GapKind`` that the run has.
    gaps: Mapping[str, str] = {}
    #: The stats that the report shows as they are, without their prefix.
    findings: Mapping[str, object] = {}


Record = Failed | Resolved | Sending | Fetched | Sampled | Ended
