"""Reading what came back: its diagnosis, by the user's rules too, and what is odd about it."""

from __future__ import annotations

import logging
from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.http import Response, TextResponse
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience import settings
from scrapy_resilience.crawl import neighbours, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.revisits import Revisits
from scrapy_resilience.diagnosis import Diagnosis, Kind, diagnose, diagnose_exception
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.diagnosis.redirects import purpose_of
from scrapy_resilience.diagnosis.repeat import is_harmless, is_lasting
from scrapy_resilience.masking import scrub
from scrapy_resilience.policy import looks
from scrapy_resilience.policy.exchange import Answer
from scrapy_resilience.policy.routes import ROBOTS_TXT, route_of
from scrapy_resilience.policy.scope import Scope

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

#: An attempt of which nothing is known, to ask if its request may be sent twice.
UNKNOWN = Diagnosis(kind=Kind.TRANSIENT)
#: A body up to this long is hashed whole. Of a longer one, so much from three places.
HASHED, SAMPLE = 2048, 256


def is_denial(diagnosis: Diagnosis) -> bool:
    """The credentials may be at fault. A bare 403 is as likely the page's, or a ban."""
    bare = diagnosis.status == 403 and not diagnosis.explicit
    return diagnosis.kind is Kind.AUTH and not bare and diagnosis.status != 407


class Examiner:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self.repeats = settings.repeats(crawler.settings)
        self._rules = settings.RULES.read(crawler.settings) or None
        self._allow_all = crawler.settings.getbool("HTTPERROR_ALLOW_ALL")
        self._allowed = [int(code) for code in crawler.settings.getlist("HTTPERROR_ALLOWED_CODES")]
        self._billed = neighbours.bills_everything(crawler)
        self._hook_failed = False
        self.revisits = Revisits()

    def diagnose(self, attempt: Attempt, result: Response | Exception, *, hook: bool) -> Diagnosis:
        """``hook`` is False for a response that may still be compressed."""
        request = attempt.request
        if isinstance(result, Response):
            if result.request is None:
                result.request = request  # the engine sets it only later
            found = diagnosis = diagnose(result)
        else:
            found = diagnosis = diagnose_exception(result)
        if self._rules:
            diagnosis = self._rules.apply(diagnosis, request.url)
        if isinstance(result, Response):
            if hook and (ask := getattr(self._crawler.spider, "resilience_diagnose", None)):
                diagnosis = self._ask_spider(ask, attempt, result, diagnosis)
            if diagnosis.kind is not Kind.OK:
                soft_error = result.status < 300 and diagnosis.kind is not Kind.BLOCKED
                attempt.handled = not soft_error and self._is_handled(request, result.status)
            if request.method == "POST":
                self.repeats.observe(request, result.status)
        attempt.overruled = diagnosis is not found
        attempt.diagnosis, attempt.diagnosed = diagnosis, result
        return diagnosis

    def answer(self, attempt: Attempt, scope: Scope, target: str | None) -> Answer:
        """Put a diagnosed attempt in the policy's terms. ``target`` is where it redirects to."""
        request, result, diagnosis = attempt.request, attempt.diagnosed, attempt.diagnosis
        assert diagnosis is not None
        assert attempt.permit is not None
        values, latency = request.meta, attempt.latency
        answer = Answer(diagnosis, min(values.get("download_latency", latency), latency))
        if noted := values.get(state.STATE):
            answer.earlier, answer.earlier_at = noted.get("symptom", ""), noted.get("failed_at", 0)
            answer.closures = noted.get("outages", 0)
        if not attempt.aside:
            self.revisits.note(request)
        answer.stalled = attempt.stalled
        answer.weak = attempt.control is not None and attempt.control.page.route == ROBOTS_TXT
        if diagnosis.kind is not Kind.OK:
            size = len(result.body) if isinstance(result, TextResponse) else 0
            answer.symptom, answer.handled = looks.of_failure(diagnosis, size), attempt.handled
        elif target is not None:
            self._look_at_redirect(attempt, answer, target)
        elif isinstance(result, TextResponse) and result.status == 200 and not answer.weak:
            self._look_at_page(attempt, answer, scope, result)
        return answer

    def _look_at_page(self, attempt: Attempt, answer: Answer, scope: Scope, page: Response) -> None:
        if attempt.request.method == "HEAD" or attempt.request.meta.get("body_file"):
            return
        body, permit = page.body, attempt.permit
        answer.size = size = len(body) or 1
        if size > HASHED:
            third = size // 3
            body = body[:SAMPLE] + body[third : third + SAMPLE] + body[-third : SAMPLE - third]
        answer.digest = hash(body) + size
        # A budget that the server counts is too dear to spend on doubts.
        if answer.diagnosis.windows or attempt.overruled or permit is None:
            return
        own = attempt.control.page.digest if attempt.control else None
        # The same body again has not healed, whatever has come to look usual meanwhile.
        again = answer.earlier and state.of(attempt.request).get("digest") == answer.digest
        symptom = answer.earlier if again else scope.looks_odd(permit.route, size, answer.digest)
        if symptom and answer.digest != own:
            request = attempt.request
            # A redirect to a login or block page has been judged, and it leads to no other.
            expected = "redirect_urls" in request.meta and purpose_of(request.url)
            doubted = attempt.control or (self.may_doubt(attempt) and not expected)
            answer.symptom = symptom if doubted else ""

    def _look_at_redirect(self, attempt: Attempt, answer: Answer, target: str) -> None:
        request, url = attempt.request, urlsplit(target)
        purpose = purpose_of(target)
        if purpose == purpose_of(request.url):
            purpose = None  # one step of a login leads to the next
        own = urlparse_cached(request).path.rstrip("/").rpartition("/")[2].lower()
        # The same page at a better address: another scheme, host, language or ending.
        path = url.path.lower()
        moved = not purpose and own in {*path.split("/"), *path.replace(".", "/").split("/")}
        if answer.weak and (moved or purpose == "login"):
            return
        if attempt.control or not (moved or attempt.overruled or not self.may_doubt(attempt)):
            start = "/".join(route_of(url.path).split("/")[:2])
            answer.symptom = looks.of_redirect(purpose or f"{url.hostname}{start}")
            answer.digest, answer.leads_to = hash((url.netloc, url.path)), purpose
            answer.has_session = b"Cookie" in request.headers

    def may_doubt(self, attempt: Attempt) -> bool:
        """Whether an answer that plain Scrapy would accept may be set aside and fetched again."""
        request = attempt.request
        if attempt.aside or attempt.is_awaited:
            return False
        if request.method == "POST":
            return self.is_free(request) and self.repeats.only_reads(request)
        if request.url in self.revisits:
            return False
        return self.is_free(request) and is_harmless(request) and is_lasting(request.url)

    def may_double(self, attempt: Attempt) -> bool:
        """Whether two copies of a request may be out at once."""
        return self.may_doubt(attempt) and not attempt.request.meta.get("dont_retry")

    def may_repeat(self, attempt: Attempt) -> bool:
        """Whether sending a diagnosed attempt's request again could do no harm."""
        diagnosis = attempt.diagnosis or UNKNOWN
        rejected = 400 <= (diagnosis.status or 0) < 500 and diagnosis.kind is not Kind.TRANSIENT
        return rejected or self.repeats.is_safe(attempt.request, diagnosis)

    def calls_for_renewal(self, attempt: Attempt, answer: Answer | None) -> bool:
        """Whether the spider's ``resilience_authorize`` may mend the failure."""
        if attempt.handled or attempt.aside or attempt.has_other_key or not attempt.diagnosis:
            return False
        denied = is_denial(attempt.diagnosis) or (answer is not None and answer.leads_to == "login")
        return denied and hasattr(self._crawler.spider, "resilience_authorize")

    def is_free(self, request: Request) -> bool:
        return not self._billed and neighbours.is_ordinary(request)

    def _ask_spider(
        self, ask: Any, attempt: Attempt, response: Response, diagnosis: Diagnosis
    ) -> Diagnosis:
        if attempt.aside and attempt.request.url.endswith(ROBOTS_TXT):
            return diagnosis
        try:
            answer = ask(response, diagnosis)
            if answer is None or answer is diagnosis:
                return diagnosis
            changed = answer if isinstance(answer, Diagnosis) else replace(diagnosis, kind=answer)
            kind = Kind(changed.kind)
        except Exception as error:
            if not self._hook_failed:
                self._hook_failed = True
                logger.error(
                    "resilience_diagnose() failed, so such responses are judged without it: %s",
                    scrub(repr(error), attempt.request),
                    extra={"spider": self._crawler.spider},
                )
            return diagnosis
        again = kind is not diagnosis.kind and (kind is Kind.TRANSIENT or kind in REFUSALS)
        return replace(changed, kind=kind, explicit=True, repeatable=changed.repeatable or again)

    def _is_handled(self, request: Request, status: int) -> bool:
        """The same choice as HttpErrorMiddleware's, which media pipelines make for no spider."""
        meta = request.meta
        if request.callback is NO_CALLBACK:
            return False
        if meta.get("handle_httpstatus_all"):
            return True
        allowed: Container[int] | None = meta.get("handle_httpstatus_list")
        if allowed is None:
            if self._allow_all:
                return True
            allowed = getattr(self._crawler.spider, "handle_httpstatus_list", self._allowed)
        return status in allowed
