"""The last word on an attempt, after every middleware has had its say.

Whatever plain Scrapy would not retry is decided only here, so the project's own middlewares see it
first. Here too each request is counted as delivered or lost, however it left the chain.
"""

from __future__ import annotations

from urllib.parse import parse_qsl, urlsplit
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.barren import Yields
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.examiner import UNKNOWN
from scrapy_resilience.crawl.places import place_of
from scrapy_resilience.crawl.retrier import Retrier
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.diagnosis.redirects import NOTICES, StandIn, purpose_of
from scrapy_resilience.diagnosis.repeat import is_harmless
from scrapy_resilience.exceptions import Blocked, NotSent, RetriesExhausted, SoftError
from scrapy_resilience.signals import Outcome

REDIRECT_LOOP = Diagnosis(
    kind=Kind.PERMANENT, code="RedirectLoop", detail="The redirects never end."
)
MAX_DETOURED = 1024


class Outcomes:
    def __init__(self, controller: Controller, retrier: Retrier, yields: Yields) -> None:
        self._yields = yields
        self._controller, self._reporter, self._retrier = controller, controller.reporter, retrier
        #: Redirects back to an earlier address, and the attempts that are lost if they are dropped.
        self._loops: WeakKeyDictionary[Request, Attempt] = WeakKeyDictionary()
        #: Requests that are on record as lost to a detour, by URL.
        self._detoured: dict[str, Attempt] = {}

    def is_page(self, attempt: Attempt) -> bool:
        """Count the usual case as delivered: a first attempt that got an ordinary page."""
        answer = attempt.answer
        if answer is None or answer.fault or state.STATE in attempt.request.meta or attempt.direct:
            return False
        self._reporter.delivered(attempt.request, None)
        self._yields.delivered(attempt)
        if self._detoured:
            self._regain(attempt.request.url)
        return True

    async def response(self, attempt: Attempt, response: Response) -> Response | Request:
        request, answer, diagnosis = attempt.request, attempt.answer, attempt.diagnosis
        state.restore(request)  # if it was not downloaded
        if diagnosis is None or diagnosis.kind is not Kind.OK or answer is None:
            diagnosis = self._controller.examine(attempt, response)
        if diagnosis.kind is not Kind.OK:
            return await self._failure(attempt, diagnosis, response)
        if not attempt.aside:
            self._reporter.delivered(request, attempt.scope_name)
            self._yields.delivered(attempt)
            self._regain(request.url)
        state.mark_finished(request)
        return response

    async def _failure(
        self, attempt: Attempt, diagnosis: Diagnosis, response: Response
    ) -> Response | Request:
        request, kind = attempt.request, diagnosis.kind
        if retry := await self._retry(attempt, diagnosis):
            return retry
        if attempt.handled:
            self._reporter.delivered(request, attempt.scope_name)
            state.mark_finished(request)
            return response
        self._lose(attempt, diagnosis)
        # Code that awaits a download gets every status, and has no errback for an exception.
        if attempt.aside or attempt.is_awaited or self._controller.interactive:
            return response
        # Exceptions get a copy: until collected, the original counts toward Scrapy's size limit.
        if kind is Kind.BLOCKED:
            raise Blocked(response.copy(), f"Challenge by {diagnosis.vendor or 'a firewall'}")
        # An empty 202 may be all that there is to get.
        reports_error = (
            response.status < 300
            and scrapy_api.size_in_memory(response)
            and (kind is Kind.TRANSIENT or kind in REFUSALS)
        )
        if reports_error and state.of(request).get("muted"):
            raise SoftError(response.copy(), f"Error inside a {response.status} response")
        return response

    async def _retry(self, attempt: Attempt, diagnosis: Diagnosis) -> Request | None:
        return None if attempt.outcome else await self._retrier.failed(attempt, diagnosis)

    def _lose(self, attempt: Attempt, diagnosis: Diagnosis | None) -> None:
        request = attempt.request
        # The page that a detour stands in for is lost already.
        if not attempt.aside and "detour" not in state.of(request):
            self._reporter.lost(
                request, attempt.scope_name, diagnosis, attempt.outcome or Outcome.FAILED
            )
            self._controller.heirs.lost(request)
        if diagnosis:
            request.meta[state.DIAGNOSIS] = diagnosis
        state.mark_finished(request)

    async def exception(self, attempt: Attempt, error: Exception) -> Request | None:
        controller, request = self._controller, attempt.request
        if isinstance(error, NotSent | RetriesExhausted):
            state.mark_finished(request)
            return None
        if scrapy_api.ends_redirects(error):
            self._lose(attempt, REDIRECT_LOOP)
            return None
        if not isinstance(error, IgnoreRequest):
            diagnosis = controller.examine(attempt, error)
        else:
            controller.record_unread(attempt)
            # The project drops it on purpose, so only a failure before that is a loss.
            if (seen := attempt.diagnosis) is None or seen.kind is Kind.OK or attempt.handled:
                self._reporter.recovered(request, attempt.scope_name)
                return None
            diagnosis = seen
        # The project wants no more requests, though Scrapy takes it for a failed download.
        if not isinstance(error, CloseSpider) and (retry := await self._retry(attempt, diagnosis)):
            return retry
        self._lose(attempt, diagnosis)
        return None

    async def request(self, attempt: Attempt, successor: Request) -> Request:
        """A middleware has put another request in its place."""
        request, response = attempt.request, attempt.result
        hops = successor.meta.get("redirect_urls", ())
        if len(hops) <= len(request.meta.get("redirect_urls", ())):
            self._note_switch(attempt, successor)
            return successor
        if attempt.permit and not attempt.answer and isinstance(response, Response):
            self._record_redirect(attempt, response, successor.url)
        if attempt.leads_to and not attempt.aside:
            if self._reads(request) and (renewed := await self._retrier.renewed(attempt)):
                return renewed
            self._note_detour(attempt, successor)
        if (wanted := state.wanted_url(request)) and _is_same_page(wanted, successor.url):
            self._came_back(attempt, successor, wanted)
        if "detour" not in state.of(successor):
            self._reporter.recovered(request, attempt.scope_name)
        state.restore(successor)
        state.forget_failures(successor)
        state.note_wanted(request, successor)
        if not attempt.direct:
            self._yields.redirected(attempt, successor)
        if self._retrier.refused_targets.get(successor.url):  # so the spider has yet to get it
            self._retrier.refused_targets[successor.url] = False
            return state.for_rescheduling(successor)
        # A POST that redirects to its own address asks for a page that has not been fetched.
        hops = hops[state.of(successor).get("wanted", len(hops)) :]
        if successor.url in hops and not successor.dont_filter:
            if hops.count(successor.url) == 1 and successor.method == "GET":
                # The way back from a page that sets a cookie is no duplicate.
                return state.for_rescheduling(successor)
            self._loops[successor] = attempt
            self._controller.crawler.signals.connect(self._dropped, signals.request_dropped)
        return successor

    def _record_redirect(self, attempt: Attempt, response: Response, target: str) -> None:
        if attempt.diagnosed is not response:  # a meta refresh
            self._controller.examiner.diagnose(attempt, response, hook=False)
        attempt.leads_to = _stand_in(attempt.request.url, target)
        if attempt.first and attempt.leads_to in NOTICES and not attempt.first.leads_to:
            self._yields.has_moved(attempt, attempt.first)
        self._controller.record(attempt)

    def _came_back(self, attempt: Attempt, successor: Request, wanted: str) -> None:
        """The redirects were a round trip to get a cookie, so nothing stands in for the page."""
        if attempt.first:
            attempt.first.leads_to = None
        state.take(successor, "detour")
        state.take(attempt.request, "detour")
        self._regain(wanted)

    def _note_detour(self, attempt: Attempt, successor: Request) -> None:
        """It is followed as in plain Scrapy, but the page that was asked for is lost."""
        request, examiner = attempt.request, self._controller.examiner
        # Healthy sites send to their login form those who are not logged in, or who log out.
        asks_only = is_harmless(request) if request.method == "GET" else self._reads(request)
        if attempt.leads_to == "login" and not (asks_only and examiner.has_account(attempt)):
            return
        if not examiner.repeats.is_safe(request, UNKNOWN):
            attempt.outcome = Outcome.UNKNOWN  # a write may be answered with any redirect
        self._lose(attempt, attempt.meaning())
        state.note(successor, detour=True)
        if request.method == "GET":  # no other request is told by its URL
            self._detoured[request.url] = attempt
            trim(self._detoured, MAX_DETOURED)

    def _reads(self, request: Request) -> bool:
        repeats = self._controller.examiner.repeats
        return request.method == "GET" or (request.method == "POST" and repeats.only_reads(request))

    def _regain(self, url: str) -> None:
        """A page that was lost to a login form has been reached after all."""
        if (attempt := self._detoured.pop(url, None)) and self._reporter.is_lost(attempt.request):
            self._reporter.recovered(attempt.request, attempt.scope_name)

    def _dropped(self, request: Request) -> None:
        if attempt := self._loops.pop(request, None):
            self._lose(attempt, REDIRECT_LOOP)

    @staticmethod
    def _note_switch(attempt: Attempt, successor: Request) -> None:
        """The project's middleware has retried a refusal, so it may have turned to a spare key."""
        choices = attempt.queued_in.choices if attempt.queued_in else None
        if attempt.provoking and choices:
            place = place_of(successor)
            if place == attempt.place:  # it still has the spent key, until the middleware sees it
                attempt.queue_alike(successor)
            choices.provoked(switched=bool(place and attempt.place and place != attempt.place))

    def cancelled(self, attempt: Attempt) -> None:
        """A second Ctrl-C drops downloads, and tells no middleware."""
        if attempt.permit and not attempt.aside and not attempt.outcome:
            safe = self._controller.examiner.repeats.is_safe(attempt.request, UNKNOWN)
            attempt.outcome = Outcome.CANCELLED if safe else Outcome.UNKNOWN
            self._lose(attempt, None)


def _is_same_page(wanted: str, url: str) -> bool:
    """The site may have added parameters on the way."""
    first, second = urlsplit(wanted), urlsplit(url)
    same_path = (first.hostname, first.path) == (second.hostname, second.path)
    kept = set(parse_qsl(first.query)) <= set(parse_qsl(second.query))
    return same_path and kept and purpose_of(url) == purpose_of(wanted)


def _stand_in(url: str, target: str) -> StandIn | None:
    """One step of a login leads to the next."""
    purpose = purpose_of(target)
    return None if purpose and purpose == purpose_of(url) else purpose
