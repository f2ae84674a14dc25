"""The downloader middlewares. A request meets them in this order, a response in reverse.

They do what has to happen at one place among the others. ``passage.py`` surrounds them all.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from scrapy_resilience.crawl import neighbours, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.callbacks import take_requested_retry
from scrapy_resilience.crawl.passage import Passage
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.exceptions import RetriesExhausted
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

#: A body that is larger when decoded is judged for the cache by its status and headers.
MAX_DECODED = 2_000_000


class _Middleware:
    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def __init__(self, crawler: Crawler) -> None:
        self._passage = Passage.of(crawler)
        self._controller = self._passage.controller
        #: The preflight's probes pass the middlewares too, and have none.
        self._attempts = self._controller.attempts


class RetryMiddleware(_Middleware):
    """Retries what Scrapy's retry middleware would, in its place, but by diagnosis."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._passage.retries = True
        self._retrier, self._rules = self._passage.retrier, self._passage.retrier.rules

    def process_request(self, request: Request) -> Request | Awaitable[Request | None] | None:
        values = request.meta
        if neighbours.PAGE in values:
            neighbours.note_given_page(request)
        if state.STATE in values and (fault := take_requested_retry(request)):
            return self._retry_for_callback(self._attempts[request], fault)
        if self._retrier.credentials.renewals and (attempt := self._attempts.get(request)):
            return self._with_credentials(attempt)
        if state.STATE in values or state.TIME_BUDGET in values or self._rules.time_budget:
            self._prepare(request)
        return None

    def _prepare(self, request: Request) -> None:
        noted = state.of(request)
        if noted.get("refresh") and not request.meta.get("dont_cache") and self._controller.gated:
            request.meta["dont_cache"] = True  # until past the cache, so that the answer is stored
            state.note(request, skipped_cache=True)
        if (left := self._rules.time_left(request, noted.get("spent", 0.0))) is not None:
            state.limit_timeout(request, left)

    def _retry_for_callback(self, attempt: Attempt, fault: Diagnosis) -> Request:
        request = attempt.request
        state.restore(request)
        if retry := self._retrier.requested(attempt, fault):
            return retry
        outcome = attempt.outcome or Outcome.FAILED
        self._controller.reporter.lost(request, attempt.scope_name, fault, outcome)
        request.meta[state.DIAGNOSIS] = fault
        raise RetriesExhausted(fault.code)

    async def _with_credentials(self, attempt: Attempt) -> Request | None:
        request, updated = attempt.request, await self._retrier.credentials.updated(attempt)
        if (updated.url, updated.body) != (request.url, request.body):
            return state.for_rescheduling(updated)
        if updated is not request:
            request.headers.update(updated.headers)
            request.meta.update(updated.meta)
            request.cookies = updated.cookies
        self._prepare(request)
        return None

    def process_response(
        self, request: Request, response: Response
    ) -> Response | Awaitable[Request | Response]:
        if not self._rules.is_listed(response):
            return response
        return self._retried_or_not(request, response)

    async def _retried_or_not(self, request: Request, response: Response) -> Request | Response:
        return await self._retry(request, response) or response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        return await self._retry(request, exception) if self._rules.is_listed(exception) else None

    async def _retry(self, request: Request, result: Response | Exception) -> Request | None:
        attempt = self._attempts.get(request)
        if attempt is None or attempt.provoking or "control" in state.of(request):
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
    """Turns the gate on, and sees responses before the cache and the redirect middleware do."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._controller.gated = not self._controller.interactive
        self._examiner = self._controller.examiner
        self._caching = crawler.settings.getbool("HTTPCACHE_ENABLED")

    def process_request(self, request: Request) -> None:
        if state.STATE in request.meta and state.take(request, "skipped_cache"):
            del request.meta["dont_cache"]

    def process_response(self, request: Request, response: Response) -> Response:
        state.restore(request)
        if 300 <= response.status < 400:
            self._look_at_redirect(request, response)
        elif self._caching and "cached" not in response.flags:
            self._keep_failure_from_cache(request, response)
        return response

    def _look_at_redirect(self, request: Request, response: Response) -> None:
        """A redirect that is a failure is not followed, or its target would pass for the page."""
        attempt = self._attempts.get(request)
        if attempt is None or not (location := response.headers.get("Location")):
            return
        diagnosis = self._examiner.diagnose(attempt, response, hook=True)
        failed = diagnosis.kind is Kind.BLOCKED or (
            attempt.overruled and diagnosis.kind is not Kind.OK
        )
        if attempt.control:
            self._controller.record(attempt, response.urljoin(location.decode("latin-1")))
        elif failed and not attempt.handled and not self._controller.interactive:
            response.headers.pop("Location")
            if self._caching and not request.meta.get("dont_cache"):
                scrapy_api.skip_cache_store(request)

    def _keep_failure_from_cache(self, request: Request, response: Response) -> None:
        """The default policy stores everything, so a retry would get the same refusal for ever."""
        attempt = self._attempts.get(request)
        if attempt is None or request.meta.get("dont_cache"):
            return
        decoded = scrapy_api.decompressed(response, MAX_DECODED)
        readable = decoded is not response or b"Content-Encoding" not in response.headers
        diagnosis = self._examiner.diagnose(attempt, decoded, hook=readable)
        # The RFC 2616 policy may answer a server error with its stale copy.
        falls_back = response.status >= 500 and scrapy_api.has_stale_copy(request)
        if diagnosis.kind not in (Kind.OK, Kind.PERMANENT) and not falls_back:
            scrapy_api.skip_cache_store(request)

    def process_exception(self, request: Request, exception: Exception) -> None:
        state.restore(request)
