"""One pass of a request through the downloader."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

from scrapy import Request
from scrapy.http import Response

from scrapy_resilience.crawl import neighbours, state
from scrapy_resilience.crawl.key import Key
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.crawl.visitor import Visitor
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.diagnosis.redirects import NOTICES, StandIn
from scrapy_resilience.policy.exchange import BARREN, Answer, Fault, Look, Permit, Purpose
from scrapy_resilience.signals import Outcome

#: What it means that nothing came of a page, by the kind of page that it redirected to.
MEANINGS = {
    "login": (Kind.AUTH, "RedirectToLogin"),
    "maintenance": (Kind.TRANSIENT, "RedirectToMaintenance"),
    "block": (Kind.BLOCKED, "RedirectToBlockPage"),
    None: (Kind.TRANSIENT, "Barren"),
}


class SentBack(BaseException):
    """The request goes back unsent. It is no Exception, so no middleware takes it for a failure."""

    def __init__(self, request: Request) -> None:
        self.request = request


class Carrier(Protocol):
    """The pool's proxy that a request has been given."""

    def unsent(self) -> None:
        """Take the proxy off again."""


@dataclass(slots=True, eq=False)
class Attempt:
    request: Request
    #: None if nothing limits the request.
    place: Place | None = None
    scope: LiveScope | None = None
    slot: str = ""
    #: The scope that our queue let it out of, and its place as the queue saw it.
    queued_in: LiveScope | None = None
    queued_as: Place | None = None
    #: It holds a place in that scope. If ``overdue``, it has been slow to reach the gate.
    reserved: bool = False
    overdue: bool = False
    #: It was let out during a wait, to see which key or proxy a middleware gives it.
    exploring: bool = False
    #: It was let out because every key and proxy that it might get is given up.
    hopeless: bool = False
    purpose: Purpose = Purpose.PAGE
    #: It came from no scheduler: robots.txt, a media pipeline or ``engine.download_async``.
    direct: bool = False
    begun: bool = False
    #: It is a failed page that a closure has asked for as its next probe.
    recalled: bool = False
    #: For a redirect, the attempt that began its chain.
    first: Attempt | None = None
    #: The kind of page that its own redirect leads to, if that stands in for others.
    leads_to: StandIn | None = None
    #: Its callback, or its redirect, is to show whether it was barren.
    handed_on: bool = False
    is_followed: bool = False
    #: Noted as it left through a proxy, which a pool takes off again.
    visitor: Visitor | None = None
    key: Key | None = None
    carrier: Carrier | None = None
    permit: Permit | None = None
    #: The number under which the fleet has claimed the permit.
    claim: int | None = None
    #: What the download gave.
    result: Response | Exception | None = None
    #: We broke the download off, because it hung.
    stalled: bool = False
    #: The diagnosis, and what it was made of.
    diagnosis: Diagnosis | None = None
    diagnosed: Response | Exception | None = None
    #: What the scope was told.
    answer: Answer | None = None
    #: One of the user's rules, or the spider's hook, decided the kind.
    overruled: bool = False
    #: The spider asked to get this status in its callback.
    handled: bool = False
    #: It was sent into a wait, so that the project's own middlewares get to see a refusal.
    provoking: bool = False
    #: Its key was turned down, and the pool has another.
    has_other_key: bool = False
    #: Its credential was denied, and the spider may have another.
    left_to_spider: bool = False
    #: Set once our retries are done with it: how it ends, if no other middleware saves it.
    outcome: Outcome | None = None

    def copy_for_queue(self, template: Request | None = None) -> Request:
        copy = state.for_rescheduling(template or self.request)
        self.queue_alike(copy)
        return copy

    def queue_alike(self, copy: Request) -> None:
        """Have it queued as the request was, whatever middlewares have put on it since."""
        if (place := self.queued_as) and place != self.place:
            state.note(copy, queued_as=[place.home, place.identity])

    def stands_in(self, diagnosis: Diagnosis) -> bool:
        """Whether this failure is a refusal of the page that redirected here, and not its own."""
        if self.first is None or self.first.request.method != "GET" or self.handled:
            return False
        notice = diagnosis.kind in REFUSALS and (diagnosis.status or 0) < 300
        named = self.first.leads_to in NOTICES and diagnosis.status is not None
        return notice or named or diagnosis.kind is Kind.BLOCKED

    def stand_in_fault(self) -> Fault:
        """What it means that nothing came of it."""
        if self.leads_to is None:
            return BARREN
        expired = self.leads_to == "login" and b"Cookie" in self.request.headers
        fault = Fault.of_redirect(self.leads_to)
        return replace(fault, look=Look.BARREN) if expired else fault

    def meaning(self) -> Diagnosis:
        """The diagnosis of a barren page or a redirect, taken for a failure."""
        assert self.diagnosis is not None
        kind, code = MEANINGS[self.leads_to]
        return replace(self.diagnosis, kind=kind, code=code)

    @property
    def scope_name(self) -> str | None:
        return self.scope.name if self.scope else None

    @property
    def aside(self) -> bool:
        """It is not one of the spider's own requests, but robots.txt."""
        return self.purpose is not Purpose.PAGE

    @property
    def is_awaited(self) -> bool:
        """The spider's own code waits for it, and has no errback."""
        return self.direct and not neighbours.is_media(self.request)

    @property
    def latency(self) -> float:
        permit = self.permit
        return permit.answered - permit.sent if permit and permit.answered else 0.0
