"""What Scrapy's retry settings, the request and its diagnosis allow after a failure."""

from __future__ import annotations

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.misc import load_object

from scrapy_resilience import settings
from scrapy_resilience.crawl import state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Caution
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.diagnosis.repeat import is_harmless
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.retry import MOST_TRIES, Terms
from scrapy_resilience.settings import set_by_user

NO_BACKOFF = Backoff(0.0, 0.0)
#: The retries that a refusal gets in any case. They don't count against ``RETRY_TIMES``.
AFTER_REFUSAL = 2


class RetryRules:
    def __init__(self, values: BaseSettings) -> None:
        self._enabled = values.getbool("RETRY_ENABLED")
        self._times = values.getint("RETRY_TIMES")
        self._own_times = set_by_user(values, "RETRY_TIMES")
        self.priority_adjust = values.getint("RETRY_PRIORITY_ADJUST")
        self.codes = {int(code) for code in values.getlist("RETRY_HTTP_CODES")}
        self._own_codes = set_by_user(values, "RETRY_HTTP_CODES")
        self._exceptions = tuple(map(load_object, values.getlist("RETRY_EXCEPTIONS")))
        self._own_exceptions = set_by_user(values, "RETRY_EXCEPTIONS")
        self._backoff = settings.backoff(values)
        self._own_backoff = settings.BACKOFF_START.is_set(values) or settings.BACKOFF_CAP.is_set(
            values
        )
        self._max_wait = settings.MAX_WAIT.read(values)
        self.time_budget = settings.TIME_BUDGET.read(values)

    def may_retry(self, request: Request) -> bool:
        return self._enabled and not request.meta.get("dont_retry")

    def is_capped(self, request: Request) -> bool:
        """The user has said how often it may be retried."""
        return self._own_times or request.meta.get("max_retry_times") is not None

    def may_resend(self, request: Request) -> bool:
        """It may have attempts that plain Scrapy would not make."""
        times = request.meta.get("max_retry_times", self._times)
        return self.may_retry(request) and times != 0

    def time_left(self, request: Request, spent: float) -> float | None:
        budget = request.meta.get(state.TIME_BUDGET, self.time_budget)
        return budget - spent if budget else None

    def is_listed(self, result: Response | Exception) -> bool:
        """Scrapy's own retry middleware would take it."""
        if isinstance(result, Response):
            return result.status in self.codes
        return isinstance(result, self._exceptions)

    def is_retryable(self, attempt: Attempt, diagnosis: Diagnosis) -> bool:
        """From strongest to weakest: the user's rules, the user's lists, our tables."""
        status = diagnosis.status
        by_kind = diagnosis.kind is Kind.TRANSIENT or diagnosis.kind in REFUSALS
        if attempt.handled or (attempt.scope is None and status and not attempt.overruled):
            return status in self.codes and (by_kind or self._own_codes or not diagnosis.explicit)
        if attempt.overruled or attempt.diagnosed is None:
            return by_kind
        if isinstance(attempt.diagnosed, Exception):
            listed = self.is_listed(attempt.diagnosed)
            return listed if self._own_exceptions else listed or by_kind
        if status in self.codes and (self._own_codes or diagnosis.kind is Kind.BLOCKED):
            return True
        left_out = status in default_settings.RETRY_HTTP_CODES or not diagnosis.explicit
        return by_kind and not (self._own_codes and left_out)

    def terms(
        self,
        attempt: Attempt,
        diagnosis: Diagnosis,
        caution: Caution,
        *,
        safe: bool,
        arrivals: int = 0,
        asked: bool = False,
    ) -> Terms:
        """``safe``: sending it again could do no harm. ``asked``: a callback wants that.

        ``arrivals`` are the attempts at a possible write that the server may have carried out.
        """
        request, scope = attempt.request, attempt.scope
        own_times = request.meta.get("max_retry_times")
        times = (caution.retries or self._times) if own_times is None else own_times
        allowed = asked or (safe and self.may_retry(request))
        retryable = allowed and self.is_retryable(attempt, diagnosis)
        refusal = retryable and diagnosis.kind in REFUSALS and not attempt.handled and bool(scope)
        retries = max(times, AFTER_REFUSAL) if refusal else times if retryable else 0
        noted = state.of(request)
        # A break-off is our own doing, so it uses up no retry, and is always followed by one.
        retries += noted.get("stalls", 0) * retryable
        retries = max(retries, noted.get("tries", 0) + 1) if attempt.stalled else retries
        retries = 0 if arrivals > times else retries
        # Beyond that, it is ours to judge only where the user has not.
        theirs = attempt.handled or attempt.left_to_spider
        ours = (
            allowed
            and arrivals <= times
            and not (theirs or attempt.aside or self._is_left_out(attempt, retryable))
        )
        capped = self.is_capped(request) and not refusal
        unlisted = not (retryable or diagnosis.kind is Kind.OK)
        unlisted = unlisted and (self._own_codes or not is_harmless(request))
        by_proxy = diagnosis.status == 407
        # A cache keeps an error, and a restart takes a while. A broken connection is neither.
        may_last = (diagnosis.status is not None and not by_proxy) or diagnosis.never_sent
        awaited = attempt.direct or attempt.handled or asked
        return Terms(
            retries=retries,
            charged=retryable and not (refusal or attempt.stalled),
            most=retries if not ours or unlisted else max(times, retries) if capped else MOST_TRIES,
            resendable=ours and (refusal or times > 0),
            capped=capped,
            backoff=(caution.backoff or self._backoff)
            if scope and not (by_proxy or attempt.stalled)
            else NO_BACKOFF,
            firm=self._own_backoff or caution.backoff is not None,
            lingers=bool(scope) and may_last and not awaited,
            told=(diagnosis.retry_after or 0.0) if scope and diagnosis.kind is not Kind.OK else 0.0,
            max_wait=self._max_wait,
        )

    def _is_left_out(self, attempt: Attempt, retryable: bool) -> bool:
        """The user has taken it off one of Scrapy's lists."""
        result = attempt.diagnosed
        if isinstance(result, Response):
            usual = result.status in default_settings.RETRY_HTTP_CODES
            return self._own_codes and usual and not retryable
        return self._own_exceptions and not retryable
