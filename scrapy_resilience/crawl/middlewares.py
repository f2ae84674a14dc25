"""The downloader middlewares. A request meets them in this order, a response in reverse.

They do what has to happen at one place among the others. ``passage.py`` surrounds them all.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from scrapy_resilience.component import Component
from scrapy_resilience.crawl import state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.passage import Passage
from scrapy_resilience.diagnosis import Kind

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class _Middleware(Component):
    def __init__(self, crawler: Crawler) -> None:
        self._passage = Passage.of(crawler)
        self._controller = self._passage.controller
        #: The preflight's probes pass the middlewares too, but are not among these.
        self._attempts = self._controller.attempts


class RetryMiddleware(_Middleware):
    """Retries what Scrapy's retry middleware would, in its place, but by diagnosis."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._passage.retries = True
        self._retrier, self._rules = self._passage.retrier, self._passage.retrier.rules
        if hasattr(crawler.spider, "resilience_authorize"):
            # Scrapy's call of a hook costs more than most of them do, so there is none if idle.
            self.process_request = self._renew_credentials

    def _renew_credentials(self, request: Request) -> Awaitable[Request | None] | None:
        attempt = self._attempts.get(request) if self._retrier.credentials.renewals else None
        return self._with_credentials(attempt) if attempt else None

    async def _with_credentials(self, attempt: Attempt) -> Request | None:
        request, updated = attempt.request, await self._retrier.credentials.updated(attempt)
        if (updated.url, updated.body) != (request.url, request.body):
            return state.for_rescheduling(updated)
        if updated is not request:
            request.headers.update(updated.headers)
            request.meta.update(updated.meta)
            request.cookies = updated.cookies
        return None

    def process_response(
        self, request: Request, response: Response
    ) -> Response | Awaitable[Request | Response]:
        if response.status not in self._rules.codes:
            return response
        return self._retried_or_not(request, response)

    async def _retried_or_not(self, request: Request, response: Response) -> Request | Response:
        return await self._retry(request, response) or response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        return await self._retry(request, exception) if self._rules.is_listed(exception) else None

    async def _retry(self, request: Request, result: Response | Exception) -> Request | None:
        attempt = self._attempts.get(request)
        if attempt is None or attempt.provoking:
            return None
        diagnosis = self._controller.examine(attempt, result)
        return None if diagnosis.kind is Kind.OK else await self._retrier.failed(attempt, diagnosis)


class ProblemDetailsMiddleware(_Middleware):
    """Puts the diagnosis in ``meta``. It sees responses after decompression and redirects."""

    def process_response(self, request: Request, response: Response) -> Response:
        if attempt := self._attempts.get(request):
            self._controller.examine(attempt, response)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        if not isinstance(exception, IgnoreRequest) and (attempt := self._attempts.get(request)):
            self._controller.examine(attempt, exception)


class RateLimitMiddleware(_Middleware):
    """Turns the gate on. That is behind every middleware, so that a cache hit costs nothing."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._controller.gated = not self._controller.interactive
