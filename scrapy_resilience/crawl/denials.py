"""Denials of a credential of the spider's own.

Many spiders log in again in their errback, which never runs while denied requests are held. So a
plain denial goes on at once, as in plain Scrapy. If the spider then asks for that page again, it
mends such denials by itself, and they no longer count against the site.

A bare 403 is more often a ban, so one for each credential goes on, after a few probes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.policy.exchange import Answer

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

MAX_REMEMBERED = 256
#: How long a site must have been shut, before a bare 403 is tried on the spider.
VAIN_WAIT = 3.0


class Denials:
    def __init__(
        self, crawler: Crawler, reporter: Reporter, on_mended: Callable[[LiveScope], None]
    ) -> None:
        self._signals, self._reporter, self._on_mended = crawler.signals, reporter, on_mended
        #: By host and path, the scope and status of the denials that have gone on.
        self._passed_on: dict[tuple[str, str], tuple[LiveScope, int | None]] = {}
        #: The identities of which a bare 403 has, with their hosts.
        self._tried: dict[tuple[str, str], None] = {}
        #: The hosts and statuses on which the spider has asked again.
        self._mended: set[tuple[str, int | None]] = set()

    def is_mended(self, request: Request, answer: Answer) -> bool:
        return (urlparse_cached(request).netloc, answer.diagnosis.status) in self._mended

    def is_the_spiders(self, attempt: Attempt, scope: LiveScope, answer: Answer) -> bool:
        """Whether this answer is to go straight to the spider."""
        request, status, url = (
            attempt.request,
            answer.diagnosis.status,
            urlparse_cached(attempt.request),
        )
        sees_it = request.errback is not None or (status or 0) < 300
        if answer.diagnosis.kind is not Kind.AUTH or attempt.key or not sees_it:
            return False
        if not (answer.personal or self.is_mended(request, answer)):
            tried = url.netloc, attempt.place.identity if attempt.place else ""
            waited = clock.now() > scope.policy.shut_since + VAIN_WAIT
            if not (answer.has_account and waited) or tried in self._tried:
                return False
            self._tried[tried] = None
            trim(self._tried, MAX_REMEMBERED)
        self._passed_on[url.netloc, url.path] = scope, status
        trim(self._passed_on, MAX_REMEMBERED)
        self._signals.connect(self._scheduled, signals.request_scheduled)
        return True

    def _scheduled(self, request: Request) -> None:
        url, noted = urlparse_cached(request), state.of(request)
        ours = noted and not self._reporter.is_lost(request)
        denied = None if ours else self._passed_on.pop((url.netloc, url.path), None)
        if denied and (url.netloc, denied[1]) not in self._mended:
            self._mended.add((url.netloc, denied[1]))
            self._on_mended(denied[0])
