"""What the policy is told of one request: its permit to leave, and the answer that it got."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind

#: Statuses by which a server says that the request itself is wrong.
PLAIN_STATUSES = frozenset({400, 405, 410, 414, 415, 416, 422})
#: A request that has not been answered has reached the server by this many seconds after it left.
ON_ITS_WAY = 1.0


class Purpose(Enum):
    #: One of the spider's requests.
    PAGE = "page"
    #: It spends the budget but says nothing of how pages fare: robots.txt, or a proxy's probe.
    ASIDE = "aside"
    #: Another worker's.
    PEER = "peer"


class Look(Enum):
    """What a failure looks like, which decides how long it is worth waiting for."""

    #: 429, or an answer that names a limit.
    REFUSAL = "refusal"
    #: 5xx.
    OUTAGE = "outage"
    #: No connection, or no answer.
    SILENCE = "silence"
    #: 401, 403, a challenge: as often a ban as the page's own answer.
    DENIAL = "denial"
    #: 404: nearly always the page's own answer.
    MISSING = "missing"
    #: A 2xx whose callback yielded nothing, or a redirect that was dropped as a duplicate.
    BARREN = "barren"
    #: The server has judged the request on its merits.
    PLAIN = "plain"


DOWN = frozenset({Look.OUTAGE, Look.SILENCE})
TRANSIENT = DOWN | {Look.REFUSAL}


@dataclass(frozen=True, slots=True)
class Fault:
    #: Failures with the same symptom are taken to have the same cause.
    symptom: str
    look: Look
    #: The wait that it asks for.
    told: float = 0.0

    @classmethod
    def of(cls, diagnosis: Diagnosis, told: float) -> Fault:
        status = diagnosis.status
        symptom = "timeout" if diagnosis.timed_out else str(status or diagnosis.code)
        return cls(symptom, _look_of(diagnosis), told)

    @classmethod
    def of_redirect(cls, purpose: str) -> Fault:
        """To a login form, or to a notice of a block or of maintenance."""
        return cls(
            f"redirect to {purpose}", Look.OUTAGE if purpose == "maintenance" else Look.DENIAL
        )

    def is_like(self, other: Fault) -> bool:
        return self.symptom == other.symptom or {self.look, other.look} <= TRANSIENT

    @property
    def may_be_limit(self) -> bool:
        """A bare 503 is nginx's refusal."""
        return self.look is Look.REFUSAL or self.symptom == "503"


BARREN = Fault("barren", Look.BARREN)


def _look_of(diagnosis: Diagnosis) -> Look:
    kind, status = diagnosis.kind, diagnosis.status
    if kind in REFUSALS:
        return Look.REFUSAL
    if kind is Kind.TRANSIENT:
        return Look.SILENCE if status is None else Look.OUTAGE
    if kind is Kind.PERMANENT and (diagnosis.explicit or status in PLAIN_STATUSES):
        return Look.PLAIN
    return Look.MISSING if status == 404 else Look.DENIAL


@dataclass(slots=True, eq=False)
class Permit:
    route: str
    sent: float
    #: The key and proxy that it carries, as a hash.
    identity: str = ""
    purpose: Purpose = Purpose.PAGE
    #: The scope's requests in flight as it left, itself included.
    crowd: int = 1
    #: The name of its scope, for circuits that several scopes share.
    scope: str = ""
    answered: float = 0.0
    #: A request sent this long after ``counted`` reaches the limiter at least that long after
    #: this one did. It is ``answered``, less the part of the round trip that every request takes.
    counted: float = 0.0
    #: It left during a stated wait, to see if the wait holds for its key or proxy too.
    scout: bool = False
    #: It was refused, and a spent count says why.
    limited: bool = False
    fault: Fault | None = None
    #: We gave up on its answer early, so its silence is not how the site fails.
    broken_off: bool = False
    #: Its page had failed before, while the site was open.
    is_retry: bool = False
    #: How and when its page's previous attempt failed.
    earlier: str = ""
    earlier_at: float = 0.0
    #: Its failure is so likely the page's own that no later request need show that.
    cleared: bool = False

    @property
    def arrived(self) -> float:
        """The latest moment at which the server can have seen it."""
        latest = self.sent + ON_ITS_WAY
        return self.counted if 0 < self.counted < latest else latest


@dataclass(slots=True)
class Answer:
    diagnosis: Diagnosis
    #: Seconds until the headers came.
    latency: float = 0.0
    fault: Fault | None = None
    #: The symptom of the request's previous attempt, when that ended, and its failures in a row.
    earlier: str = ""
    earlier_at: float = 0.0
    tries: int = 0
    #: Its failure is someone else's to deal with, such as another middleware's.
    excused: bool = False
    #: It is not known yet whether the page is barren.
    pending: bool = False
    #: The request carries a key or a login, so a ban may fall on an account.
    has_account: bool = False
    #: It says that the request's credential is no good.
    personal: bool = False
    #: An item or a callback is waiting for it.
    awaited: bool = False
    #: The spider has asked for answers of this status.
    handled: bool = False
    #: An earlier attempt of its page was broken off.
    stalled: bool = False
