"""Reading what came back: its diagnosis, by the user's rules too, and what may be done about it."""

from __future__ import annotations

import logging
from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK

from scrapy_resilience import settings
from scrapy_resilience.crawl import neighbours, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.revisits import Revisits
from scrapy_resilience.diagnosis import Diagnosis, Kind, diagnose, diagnose_exception
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.diagnosis.repeat import is_harmless, is_lasting
from scrapy_resilience.masking import scrub
from scrapy_resilience.policy.exchange import Answer, Fault
from scrapy_resilience.policy.routes import ROBOTS_TXT
from scrapy_resilience.policy.stated import told_wait
from scrapy_resilience.policy.stated.members import credential_in

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

#: An attempt of which nothing is known, to ask if its request may be sent twice.
UNKNOWN = Diagnosis(kind=Kind.TRANSIENT)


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
            page = result if hook and isinstance(result, Response) else None
            diagnosis = self._rules.apply(diagnosis, request.url, page)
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

    def answer(self, attempt: Attempt) -> Answer:
        """Put a diagnosed attempt in the policy's terms."""
        request, diagnosis = attempt.request, attempt.diagnosis
        assert diagnosis is not None
        values, latency = request.meta, attempt.latency
        answer = Answer(diagnosis, min(values.get("download_latency", latency), latency))
        if noted := values.get(state.STATE):
            answer.earlier, answer.earlier_at = noted.get("symptom", ""), noted.get("failed_at", 0)
            answer.tries, answer.stalled = noted.get("tries", 0), noted.get("stalls", 0) > 0
        if request.dont_filter and not attempt.aside:
            self.revisits.note(request)
        if diagnosis.kind is not Kind.OK:
            self.add_fault(attempt, answer, Fault.of(diagnosis, told_wait(diagnosis)))
        return answer

    def add_fault(self, attempt: Attempt, answer: Answer, fault: Fault) -> None:
        answer.fault, answer.awaited, answer.has_account = (
            fault,
            attempt.direct,
            self.has_account(attempt),
        )
        answer.handled = attempt.handled
        known = answer.has_account or b"Cookie" in attempt.request.headers
        answer.personal = known and (is_denial(answer.diagnosis) or attempt.leads_to == "login")

    def has_account(self, attempt: Attempt) -> bool:
        """It carries a key, or the cookies of a login."""
        request, place = attempt.request, attempt.place
        keyed = place is not None and bool(credential_in(place.identity))
        return keyed or bool(request.cookies) or self.repeats.is_logged_in(request)

    def is_spare(self, attempt: Attempt) -> bool:
        """Whether sending it once more than plain Scrapy would could do no harm."""
        request = attempt.request
        if attempt.aside or request.url in self.revisits:
            return False
        return self.is_free(request) and is_harmless(request) and is_lasting(request.url)

    def may_repeat(self, attempt: Attempt) -> bool:
        """Whether sending a diagnosed attempt's request again could do no harm."""
        diagnosis = attempt.diagnosis or UNKNOWN
        rejected = 400 <= (diagnosis.status or 0) < 500 and diagnosis.kind is not Kind.TRANSIENT
        return rejected or self.repeats.is_safe(attempt.request, diagnosis)

    def calls_for_renewal(self, attempt: Attempt) -> bool:
        """Whether the spider's ``resilience_authorize`` may mend the failure."""
        if attempt.handled or attempt.aside or attempt.has_other_key or not attempt.diagnosis:
            return False
        denied = is_denial(attempt.diagnosis) or attempt.leads_to == "login"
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
