"""Denials of a credential that the spider itself has put on a request.

Many spiders get a new token in their errback, which never runs while denied requests are held and
sent again. So the first denial of each credential goes on as in plain Scrapy, and says nothing of
the site or of other credentials. If the spider asks for that page with another, so do all later.

A bare 403, or a notice in a 200, may be a denial too. It is more often a ban, so it goes on only
once waiting has not helped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.examiner import is_denial
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place, place_of
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.policy import looks
from scrapy_resilience.policy.exchange import Answer
from scrapy_resilience.policy.members import credential_in

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

MAX_REMEMBERED = 256
#: How long a site must have been shut, before an answer that names no cause is tried on the spider.
VAIN_WAIT = 130.0
#: A status, and the digest of a notice.
Look = tuple[int | None, int]


class Denials:
    def __init__(self, crawler: Crawler, on_mended: Callable[[Place], None]) -> None:
        self._signals, self._on_mended = crawler.signals, on_mended
        #: By origin and credential, the path that was denied first, and what that looked like.
        self._first: dict[tuple[str, str], tuple[str, Look]] = {}
        #: The denials, with their origins, on which the spider has turned to another credential.
        self._mended: set[tuple[str, Look]] = set()

    def is_the_spiders(self, attempt: Attempt, scope: LiveScope, answer: Answer) -> bool:
        """Whether this answer is to go straight to the spider."""
        place, request, diagnosis = attempt.queued_as, attempt.request, answer.diagnosis
        credential = credential_in(place.identity) if place else ""
        if not (place and credential) or attempt.key or attempt.aside:
            return False
        if diagnosis.kind is not Kind.AUTH and not answer.symptom.startswith(looks.PAGE):
            return False
        look = diagnosis.status, answer.digest
        if (place.origin, look) in self._mended:
            return True
        if (place.origin, credential) in self._first:
            return False
        vague = not is_denial(diagnosis)
        if vague and clock.now() <= scope.policy.shut_since + VAIN_WAIT:
            return False
        # A spider that won't see it can't mend it, and a key that has worked may work again.
        unseen = request.errback is None and (diagnosis.status or 0) >= 300
        if unseen and (vague or scope.policy.has_served(place.identity)):
            return False
        self._first[place.origin, credential] = urlparse_cached(request).path, look
        trim(self._first, MAX_REMEMBERED)
        self._signals.connect(self._scheduled, signals.request_scheduled)
        return True

    def _scheduled(self, request: Request) -> None:
        wanted = urlparse_cached(request).path
        for (origin, credential), (path, look) in self._first.items():
            place = (
                place_of(request) if path == wanted and (origin, look) not in self._mended else None
            )
            if place and place.origin == origin and credential_in(place.identity) != credential:
                self._mended.add((origin, look))
                self._on_mended(place)
