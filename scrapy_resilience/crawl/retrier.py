"""Carrying out what ``policy/retry.py`` decides for a request that failed."""

from __future__ import annotations

import logging
import random
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message

from scrapy_resilience import settings
from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock, neighbours, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.callbacks import take_requested_retry
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.credentials import Credentials
from scrapy_resilience.crawl.retry_rules import AFTER_REFUSAL, RetryRules
from scrapy_resilience.crawl.waiting.held import Held
from scrapy_resilience.crawl.wording import ShownUrl
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.exceptions import RetriesExhausted
from scrapy_resilience.policy.exchange import Fault
from scrapy_resilience.policy.limits import MINUTE
from scrapy_resilience.policy.retry import (
    STRAGGLERS_WAIT,
    Attempts,
    Blame,
    Fail,
    Hold,
    Retry,
    Standing,
    Terms,
    decide,
)
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

# Projects filter and count these lines by the stock middleware's logger.
retry_logger = logging.getLogger("scrapy.downloadermiddlewares.retry")

#: All of a host's pages wait for its robots.txt, so that sits out no second wait this long.
ROBOTS_TXT_WAIT = 10.0
MAX_TARGETS = 4096


class Retrier:
    @classmethod
    def of(cls, crawler: Crawler) -> Retrier:
        return scrapy_api.shared(crawler, cls)

    def __init__(self, crawler: Crawler) -> None:
        controller = Controller.of(crawler)
        self._controller, self._crawler = controller, crawler
        self._reporter, self._examiner = controller.reporter, controller.examiner
        self.rules = RetryRules(controller.crawler.settings)
        self.credentials = Credentials(controller.crawler)
        self.held = Held(controller)
        #: Targets of redirects that were refused, and whether the next may pass the dupefilter.
        self.refused_targets: dict[str, bool] = {}
        self._explained_writes = False

    def prepare(self, attempt: Attempt) -> Request | None:
        """Before the middlewares. Returns a request that is to be queued in this one's place."""
        request = attempt.request
        if fault := take_requested_retry(request):
            return self._requested(attempt, fault)
        if state.of(request).get("refresh") and not request.meta.get("dont_cache"):
            request.meta["dont_cache"] = True  # until past the cache, so that the answer is stored
            state.note(request, skipped_cache=True)
        return None

    def keep_to_budget(self, request: Request) -> None:
        """After the middlewares, one of which sets the download timeout."""
        if (left := self.rules.time_left(request, state.of(request).get("spent", 0.0))) is not None:
            state.limit_timeout(request, left)

    async def failed(self, attempt: Attempt, diagnosis: Diagnosis) -> Request | None:
        """The request to send next. If there is none, ``attempt.outcome`` says how it ends."""
        if (
            attempt.first
            and attempt.stands_in(diagnosis)
            and self.rules.may_resend(attempt.request)
        ):
            return await self._refused_by_redirect(attempt, attempt.first, diagnosis)
        attempts = self._count_failure(attempt, diagnosis)
        if free := await self._mended(attempt, attempts):
            return self._again(
                attempt, diagnosis, attempts, Retry(0.0, attempt.has_other_key), free
            )
        safe = self._examiner.may_repeat(attempt)
        attempts.arrivals += self._examiner.repeats.may_have_written(attempt.request, diagnosis)
        caution, arrivals = self._controller.caution, attempts.arrivals
        terms = self.rules.terms(attempt, diagnosis, caution, safe=safe, arrivals=arrivals)
        if attempt.stalled and attempt.direct and scrapy_api.is_closing(self._crawler):
            return self._end(attempt, diagnosis, attempts, Outcome.CANCELLED)
        if attempt.aside and attempts.failures and terms.told > ROBOTS_TXT_WAIT:
            terms = replace(terms, retries=0, most=0)
        left = self.rules.time_left(attempt.request, attempts.spent)
        if left is not None and left <= 0:
            return self._give_up(attempt, diagnosis, attempts, Outcome.TIMED_OUT)
        if retry := await self._decide(attempt, attempts, terms):
            return self._again(attempt, diagnosis, attempts, retry)
        if self.rules.may_retry(attempt.request) and self.rules.is_retryable(attempt, diagnosis):
            if safe:
                return self._give_up(attempt, diagnosis, attempts)
            self._explain_write(attempt.request)
            state.mute(attempt.request)
        unknown = diagnosis.kind is Kind.TRANSIENT and not safe
        return self._end(attempt, diagnosis, attempts, Outcome.UNKNOWN if unknown else None)

    def may_break_off(self, attempt: Attempt) -> bool:
        request = attempt.request
        retried = self.rules.is_listed(scrapy_api.timeout_error(""))
        return retried and self.rules.may_resend(request) and self._examiner.is_spare(attempt)

    def may_refetch(self, attempt: Attempt, target: str = "") -> bool:
        """Whether a page of which nothing came counts as barren. It redirected to ``target``."""
        scope, permit, answer = attempt.scope, attempt.permit, attempt.answer
        if not (scope and permit and answer and answer.pending) or attempt.overruled:
            return False
        refused = target in self.refused_targets or (attempt.leads_to and answer.earlier)
        went_down = attempt.leads_to == "maintenance" and scope.pages_passed > 1
        if not (refused or went_down or scope.policy.expects_yield(permit.route)):
            return False
        return self.rules.may_resend(attempt.request) and self._examiner.is_spare(attempt)

    async def refetched(self, attempt: Attempt, refusal: Diagnosis | None) -> Request | None:
        """For a page that was barren, or whose redirect led to a ``refusal``."""
        assert attempt.diagnosis is not None
        request, diagnosis = attempt.request, refusal or attempt.meaning()
        attempts = state.attempts_of(request)
        attempts.first_failed_at = attempts.first_failed_at or clock.now()
        terms = self.rules.terms(attempt, attempt.diagnosis, self._controller.caution, safe=True)
        passing = refusal or attempt.leads_to == "maintenance"
        terms = replace(terms, retries=min(terms.most, AFTER_REFUSAL) if passing else 0)
        if retry := await self._decide(attempt, attempts, terms):
            if not state.of(request).get("failure_id"):
                attempts.failure_id = ""  # nothing is known to have failed
            return self._again(attempt, diagnosis, attempts, retry)
        named = attempt.leads_to and self._standing(attempt).blame is not Blame.PAGE
        if refusal or named or (attempt.scope and attempt.scope.policy.given_up):
            self._reporter.lost(request, attempt.scope_name, diagnosis, Outcome.FAILED)
        elif not self._reporter.is_lost(request):
            self._reporter.recovered(request, attempt.scope_name)
        return None

    async def _refused_by_redirect(
        self, attempt: Attempt, first: Attempt, diagnosis: Diagnosis
    ) -> Request | None:
        """It is the page that the spider asked for that has been refused."""
        fault = first.stand_in_fault() if first.leads_to else Fault.of(diagnosis, 0.0)
        self._controller.take_for_failure(first, fault)
        if attempt.permit:
            attempt.permit.fault = fault  # so that no limit counts it as a page that passed
        if not attempt.request.dont_filter:
            hops = [*attempt.request.meta["redirect_urls"][1:], attempt.request.url]
            self.refused_targets |= dict.fromkeys(hops, True)
            trim(self.refused_targets, MAX_TARGETS)
        if retry := await self.refetched(first, diagnosis):
            return retry
        state.note(attempt.request, detour=True)
        state.mute(attempt.request)
        attempt.outcome = Outcome.FAILED
        return None

    async def renewed(self, attempt: Attempt) -> Request | None:
        """For a redirect to a login: the request with new credentials, if the hook has any."""
        attempts, diagnosis = state.attempts_of(attempt.request), attempt.meaning()
        if not (renewed := await self._mended(attempt, attempts)):
            return None
        state.save_attempts(attempt.request, attempts)
        self._reporter.attempt_failed(attempt.request, attempt.scope_name, diagnosis)
        return self._again(attempt, diagnosis, attempts, Retry(0.0), renewed)

    def _requested(self, attempt: Attempt, diagnosis: Diagnosis) -> Request:
        """A callback found fault with a response that we had counted as delivered."""
        request = attempt.request
        state.restore(request)
        self._reporter.count("delivered", -1)
        attempts = self._count_failure(attempt, diagnosis)
        attempts.tries = attempts.charged
        terms = self.rules.terms(
            attempt, diagnosis, self._controller.caution, safe=True, asked=True
        )
        retry = decide(attempts, terms, Standing(), clock.now(), random.random())
        left = self.rules.time_left(request, attempts.spent)
        out_of_time = left is not None and left <= 0
        if isinstance(retry, Retry) and not out_of_time:
            return self._again(attempt, diagnosis, attempts, replace(retry, own_wait=False))
        outcome = Outcome.TIMED_OUT if out_of_time else Outcome.FAILED
        self._give_up(attempt, diagnosis, attempts, outcome)
        self._reporter.lost(request, attempt.scope_name, diagnosis, outcome)
        request.meta[state.DIAGNOSIS] = diagnosis
        raise RetriesExhausted(diagnosis.code)

    def _count_failure(self, attempt: Attempt, diagnosis: Diagnosis) -> Attempts:
        request = attempt.request
        attempts = state.attempts_of(request)
        attempts.spent += attempt.latency
        attempts.first_failed_at = attempts.first_failed_at or clock.now()
        state.save_attempts(request, attempts)
        if attempt.direct:
            state.note(request, direct=True)
        if not attempt.aside and not attempt.handled:
            self._reporter.attempt_failed(request, attempt.scope_name, diagnosis)
        return attempts

    async def _mended(self, attempt: Attempt, attempts: Attempts) -> Request | None:
        """The request to send at no charge, with other credentials."""
        request = attempt.request
        if attempt.has_other_key and not attempt.handled:
            return request
        if not self._examiner.calls_for_renewal(attempt):
            return None
        renewed = None
        if self.rules.may_retry(request):
            renewed = await self.credentials.renewed(attempt, attempts)
        if renewed is None and attempt.answer and attempt.answer.excused:
            self._controller.hold_against(attempt)
        return renewed

    async def _decide(self, attempt: Attempt, attempts: Attempts, terms: Terms) -> Retry | None:
        ask = partial(self._ask, attempt, attempts, terms)
        decision: Retry | Hold | Fail | None = ask()
        if isinstance(decision, Hold) and attempt.scope:
            decision = await self.held.hold(attempt, attempt.scope, ask)
        if decision is None and not attempt.direct:
            return Retry(0.0)  # the crawl is closing, so it stays in the job or is recorded
        if isinstance(decision, Retry):
            return decision
        self._controller.accept(attempt)
        return None

    def _ask(self, attempt: Attempt, attempts: Attempts, terms: Terms) -> Retry | Hold | Fail:
        standing, now = self._standing(attempt), clock.now()
        if standing.blame is not Blame.PAGE and self._is_barred(attempt):
            kept = self._controller.scheduler_persists and terms.resendable and not attempt.direct
            return Retry(0.0) if kept else Fail()
        if self._holds_up_caller(attempt, terms, standing):
            attempts.hurried = True
        decision = decide(attempts, terms, standing, now, random.random())
        if isinstance(decision, Retry) and attempt.scope and attempt.permit:
            attempt.scope.policy.blaming.retried(attempt.permit, standing, decision, now)
        return decision

    @staticmethod
    def _holds_up_caller(attempt: Attempt, terms: Terms, standing: Standing) -> bool:
        """Its long wait is the page's own, and an item or a callback would have to sit it out."""
        scope, permit = attempt.scope, attempt.permit
        if not (attempt.direct and scope and permit) or terms.told <= STRAGGLERS_WAIT:
            return False
        if terms.told <= MINUTE and not state.of(attempt.request).get("failures"):
            return False  # a common window, which is worth one wait
        return standing.blame in (Blame.PAGE, Blame.NOBODY)

    def _is_barred(self, attempt: Attempt) -> bool:
        """Sending it again is pointless, unless it may get another key or proxy."""
        scope, permit, home = attempt.scope, attempt.permit, attempt.queued_in
        if not scope or not permit or attempt.key or attempt.carrier or (home and home.choices):
            return False
        given_up = self._controller.barred(scope, clock.now(), permit.route, permit.identity)
        if given_up:
            self._controller.turned_away(scope, given_up, permit.route)
        return given_up is not None

    def _standing(self, attempt: Attempt) -> Standing:
        scope, permit = attempt.scope, attempt.permit
        if not (scope and permit) or attempt.aside:
            return Standing()
        return scope.policy.blaming.standing(permit, clock.now())

    def _again(
        self,
        attempt: Attempt,
        diagnosis: Diagnosis,
        attempts: Attempts,
        decision: Retry,
        template: Request | None = None,
    ) -> Request:
        self._log(logging.DEBUG, "Retrying", attempt, diagnosis)
        self._count("retry/count")
        self._count(f"retry/reason_count/{self._reason(attempt, diagnosis)}")
        retry, now, answer = attempt.copy_for_queue(template), clock.now(), attempt.answer
        neighbours.release_page(retry)
        attempts.failed_at = attempt.permit.answered if attempt.permit else now
        attempts.not_before = now + decision.delay if decision.delay else 0.0
        attempts.symptom = (
            answer.fault.symptom if answer and answer.fault and not answer.excused else ""
        )
        attempts.failures += 1
        state.save_attempts(retry, attempts)
        if decision.probe:
            state.note(retry, recalled=True)
        if decision.own_wait:
            state.note(retry, own_wait=True)
            self._reporter.told_to_wait(retry, diagnosis.retry_after or 0.0)
        seen = attempt.diagnosis or diagnosis
        if seen.cached or seen.kind in (Kind.OK, Kind.PERMANENT):  # the cache may have stored it
            state.note(retry, refresh=True)
        adjust = retry.meta.get("priority_adjust", self.rules.priority_adjust)
        retry.priority += int(retry.priority <= 0) if decision.urgent or attempt.stalled else adjust
        if not attempt.aside:
            self._reporter.retrying(retry, attempt.scope_name, diagnosis, decision.delay)
        elif attempt.scope:
            attempt.scope.was_held = True  # its pages wait for this
        return retry

    def _give_up(
        self,
        attempt: Attempt,
        diagnosis: Diagnosis,
        attempts: Attempts,
        outcome: Outcome | None = None,
    ) -> Request | None:
        self._count("retry/max_reached")
        level = self._reporter.give_up_level(attempt.request)
        self._log(level, "Gave up retrying", attempt, diagnosis)
        state.mute(attempt.request)
        return self._end(attempt, diagnosis, attempts, outcome)

    def _end(
        self, attempt: Attempt, diagnosis: Diagnosis, attempts: Attempts, outcome: Outcome | None
    ) -> Request | None:
        request, answer = attempt.request, attempt.answer
        attempts.failed_at = clock.now()
        attempts.symptom = answer.fault.symptom if answer and answer.fault else ""
        state.save_attempts(request, attempts)
        # As after Scrapy's retries, an errback can yield a copy that gets past the dupefilter.
        request.dont_filter = request.dont_filter or attempts.charged > 0 or attempts.refusals > 0
        usual = Outcome.CANCELLED if diagnosis.cancelled else Outcome.FAILED
        attempt.outcome = outcome or (Outcome.TIMED_OUT if diagnosis.timed_out else usual)
        return None

    def _explain_write(self, request: Request) -> None:
        if not self._explained_writes:
            self._explained_writes = True
            methods = {*settings.IDEMPOTENT_METHODS.read(self._crawler.settings), request.method}
            self._reporter.log(
                logging.ERROR,
                "%s %s failed, and is not sent again because the server may have carried it out. "
                "If such requests only read, set RESILIENCE_IDEMPOTENT_METHODS = %s, or give them "
                'meta={"resilience_idempotent": True}.',
                request.method,
                ShownUrl(request),
                sorted(methods),
            )

    def _reason(self, attempt: Attempt, diagnosis: Diagnosis) -> str:
        result = attempt.diagnosed
        if isinstance(result, Exception):
            return global_object_name(type(result))
        if isinstance(result, Response) and (result.status >= 300 or not diagnosis.code):
            return response_status_message(result.status)
        return self._reporter.code(diagnosis, attempt.request)

    def _count(self, stat: str) -> None:
        assert self._crawler.stats is not None
        self._crawler.stats.inc_value(stat)

    def _log(self, level: int, what: str, attempt: Attempt, diagnosis: Diagnosis) -> None:
        if retry_logger.isEnabledFor(level):
            request = attempt.request
            retry_logger.log(
                level,
                what + " <%s %s> (failed %d times): %s",
                request.method,
                ShownUrl(request),
                state.of(request).get("failures", 0) + 1,
                self._reason(attempt, diagnosis),
                extra={"spider": self._crawler.spider},
            )
