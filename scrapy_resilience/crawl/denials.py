"""Denials of a credential that the spider itself has put on a request.

Many spiders get a new token in their errback, which never runs while denied requests are held and
sent again. So the first denial of each credential goes on as in plain Scrapy, and says nothing of
the site or of other credentials. If the spider asks for that page with another, so do all later.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.examiner import is_denial
from scrapy_resilience.crawl.places import place_of
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.policy.members import credential_in

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

MAX_REMEMBERED = 256


class Denials:
    def __init__(self, crawler: Crawler) -> None:
        self._signals = crawler.signals
        #: By origin and credential, the path that was denied first.
        self._first: dict[tuple[str, str], str] = {}
        self._renewed_origins: set[str] = set()

    def is_the_spiders(self, attempt: Attempt, diagnosis: Diagnosis) -> bool:
        """Whether this answer is to go straight to the spider."""
        place, request = attempt.queued_as, attempt.request
        credential = credential_in(place.identity) if place else ""
        if not (place and credential and is_denial(diagnosis)) or attempt.key or attempt.aside:
            return False
        if place.origin in self._renewed_origins:
            return True
        if (place.origin, credential) in self._first:
            return False
        # A spider that won't see it can't mend it, and a key that has worked may work again.
        unseen = request.errback is None and (diagnosis.status or 0) >= 300
        if unseen and attempt.scope and place.identity in attempt.scope.policy.members.identities:
            return False
        if len(self._first) >= MAX_REMEMBERED:
            del self._first[next(iter(self._first))]
        self._first[place.origin, credential] = urlparse_cached(request).path
        self._signals.connect(self._scheduled, signals.request_scheduled)
        return True

    def _scheduled(self, request: Request) -> None:
        path = urlparse_cached(request).path
        if path in self._first.values() and (place := place_of(request)):
            denied = (key for key, first in self._first.items() if first == path)
            credential = credential_in(place.identity)
            if any(origin == place.origin and old != credential for origin, old in denied):
                self._renewed_origins.add(place.origin)
