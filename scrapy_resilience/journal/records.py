"""What the crawl hands to the journal's writer. Nothing here holds a credential."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

#: The outcome of a request that has failed and whose end is not known yet.
PENDING = "pending"
#: The outcome, and the kind, of a page that was answered and gave none of its data.
BARREN = "barren"
#: The resolutions of requests that stay lost, but fail no check.
KNOWN, DISMISSED = "known", "dismissed"
#: What became of a harvest: it is learnt from, it is a gap, or its crawl did not go to its end.
USUAL, SHORT, CUT = "usual", "short", "cut"


class Cause(NamedTuple):
    request_id: str | None = None
    status: int | None = None
    kind: str | None = None
    code: str | None = None
    detail: str | None = None

    @property
    def name(self) -> str:
        parts = (self.status, self.kind, self.code)
        return " ".join(str(part) for part in parts if part) or "no answer"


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


class Decided(NamedTuple):
    time: float
    scope: str | None
    action: str
    rule: str
    measured: str
    threshold: str


class SamplePage(NamedTuple):
    """Takes the place of any earlier page for this cause."""

    cause: str
    time: float
    url: str
    page: bytes


class Noted(NamedTuple):
    """What a replay needs to know of the run, for that column of ``runs``."""

    column: Literal["given", "logins"]
    value: object


class Harvested(NamedTuple):
    """What a crawl got. It is stored when the run ends."""

    #: Harvests are compared with those of the same series.
    series: str
    standing: str
    items: int
    usual: int | None
    counts: str
    #: From a replay: the crawl that it has added to, and that crawl's gap if it is still short.
    run: int | None = None
    gap: str | None = None


class Ended(NamedTuple):
    reason: str
    counts: dict[str, float]
    #: A sentence for each ``GapKind`` that the run has.
    gaps: Mapping[str, str] = {}
    #: The stats that the report shows as they are, without their prefix.
    findings: Mapping[str, object] = {}


Record = (
    Failed
    | Resolved
    | Sending
    | Fetched
    | Sampled
    | Decided
    | SamplePage
    | Noted
    | Harvested
    | Ended
)
