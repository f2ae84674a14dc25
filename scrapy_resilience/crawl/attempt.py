"""One pass of a request through the downloader."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from scrapy import Request
from scrapy.http import Response

from scrapy_resilience.crawl import neighbours, state
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy_resilience.crawl.controls import Control
    from scrapy_resilience.crawl.keys import Key
    from scrapy_resilience.crawl.live import LiveScope


class SentBack(BaseException):
    """The request goes back unsent. It is no Exception, so no middleware takes it for a failure."""

    def __init__(self, request: Request) -> None:
        self.request = request


class Carrier(Protocol):
    """The pool's proxy that a request has been given."""

    def unsent(self) -> None:
        """Take the proxy off again."""

    def reroute(self, copy: Request) -> None:
        """Put another proxy on a second copy."""

    def overtaken(self, copy: Request) -> None:
        """That copy was answered, and the first is broken off."""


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
    control: Control | None = None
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

    @property
    def scope_name(self) -> str | None:
        return self.scope.name if self.scope else None

    @property
    def aside(self) -> bool:
        """It is not one of the spider's own requests, but a control request or robots.txt."""
        return self.purpose is not Purpose.PAGE

    @property
    def is_awaited(self) -> bool:
        """The spider's own code waits for it, and has no errback."""
        return self.direct and not neighbours.is_media(self.request)

    @property
    def latency(self) -> float:
        permit = self.permit
        return permit.answered - permit.sent if permit and permit.answered else 0.0
