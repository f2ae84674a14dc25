"""What the policy is told of one request: its permit to leave, and the answer that it got."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from scrapy_resilience.diagnosis.model import Diagnosis


class Purpose(Enum):
    #: One of the spider's requests.
    PAGE = "page"
    #: Ours, to learn whether the site or the page is at fault.
    CONTROL = "control"
    #: It spends the budget but says nothing of how pages fare: robots.txt, or a proxy's probe.
    ASIDE = "aside"
    #: Another worker's.
    PEER = "peer"


@dataclass(slots=True, eq=False)
class Permit:
    route: str
    sent: float
    #: The key and proxy that it carries, as a hash.
    identity: str = ""
    purpose: Purpose = Purpose.PAGE
    #: The scope's requests in flight as it left, itself included.
    crowd: int = 1
    answered: float = 0.0
    #: A request sent this long after ``counted`` reaches the limiter at least that long after
    #: this one did. It is ``answered``, less the part of the round trip that every request takes.
    counted: float = 0.0
    #: It left sooner than a learnt limit is known to allow.
    bet: bool = False
    #: It left during a wait, to see if the wait holds for its key, proxy or route too.
    scout: bool = False
    #: It has been counted against the limits that were learnt.
    tallied: bool = False
    #: It was refused, and a spent count says why.
    limited: bool = False


@dataclass(slots=True)
class Answer:
    diagnosis: Diagnosis
    #: Seconds until the headers came.
    latency: float = 0.0
    #: What is wrong or odd about it, alike for answers that look alike. Empty if nothing is.
    symptom: str = ""
    #: The length and a hash of a page's body, or a hash of a redirect's target.
    size: int = 0
    digest: int = 0
    #: The symptom of the request's previous attempt, when that ended, and the closures it has met.
    earlier: str = ""
    earlier_at: float = 0.0
    closures: int = 0
    #: Its failure is someone else's to deal with, such as another middleware's.
    excused: bool = False
    #: The request will not be sent again, so a probe that fails costs a page.
    final: bool = False
    #: The spider asked to get this status.
    handled: bool = False
    #: What a redirect's target looks like: "login", "maintenance" or "block".
    leads_to: str | None = None
    #: The request had a session, which a redirect to a login form shows to have ended.
    has_session: bool = False
    #: The spider has logged in, so a ban may fall on its account.
    has_login: bool = False
    #: It was broken off because it hung, as did every other request in flight.
    stalled: bool = False
    #: It answers a control request for robots.txt, which shows only that the host is up.
    weak: bool = False
