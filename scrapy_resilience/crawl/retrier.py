"""Carrying out what ``policy/retry.py`` decides for a request that failed."""

from __future__ import annotations

import logging
import random
from dataclasses import replace
from functools import partial

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message

from scrapy_resilience import settings
from scrapy_resilience.crawl import clock, neighbours, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.callbacks import take_requested_retry
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.credentials import Credentials
from scrapy_resilience.crawl.retry_rules import AFTER_REFUSAL, RetryRules
from scrapy_resilience.crawl.suspects import Suspects
from scrapy_resilience.crawl.wording import clean
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.exceptions import RetriesExhausted
from scrapy_resilience.masking import mask_url
from scrapy_resilience.policy.limits import MINUTE
from scrapy_resilience.policy.retry import (
    STRAGGLERS_WAIT,
    Attempts,
    Check,
    Fail,
    Retry,
    Standing,
    Terms,
    decide,
)
from scrapy_resilience.signals import Outcome

# Projects filter and count these lines by the stock middleware's logger.
retry_logger = logging.getLogger("scrapy.downloadermiddlewares.retry")

#: All of a host's pages wait for its robots.txt, so that sits out no second wait this long.
ROBOTS_TXT_WAIT = 10.0


class Retrier:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._crawler = controller, controller.crawler
        self._reporter, self._examiner = controller.reporter, controller.examiner
        self.rules = RetryRules(controller.crawler.settings)
        self.credentials = Credentials(controller.crawler)
        self.suspects = Suspects(controller)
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
        attempts = self._count_failure(attempt, diagnosis)
        if free := await self._mended(attempt, attempts):
            retry_now = Retry(0.0, test=attempt.stalled or attempt.has_other_key)
            return self._again(attempt, diagnosis, attempts, retry_now, free)
        safe = self._examiner.may_repeat(attempt)
        terms = self.rules.terms(attempt, diagnosis, self._controller.caution, safe=safe)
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

    async def doubted(self, attempt: Attempt, diagnosis: Diagnosis) -> Request | None:
        """For an answer that is only odd. ``diagnosis`` is what it would mean, were it no page."""
        assert attempt.diagnosis is not None
        attempts = state.attempts_of(attempt.request)
        mended = await self._mended(attempt, attempts)
        terms = self.rules.terms(attempt, attempt.diagnosis, self._controller.caution, safe=True)
        if attempt.answer and attempt.answer.leads_to in ("maintenance", "block"):
            terms = replace(terms, retries=min(terms.most, AFTER_REFUSAL))
        retry = Retry(0.0) if mended else None
        if not mended and not self._greets_visitor(attempt):
            retry = await self._decide(attempt, attempts, terms)
        shut_out = self._standing(attempt).closure is not None
        if shut_out or mended:
            state.save_attempts(attempt.request, attempts)
            self._reporter.attempt_failed(attempt.request, attempt.scope_name, diagnosis)
        if retry is None:
            attempt.outcome = Outcome.FAILED if shut_out else None
            if not shut_out and attempt.scope and attempt.permit and attempt.answer:
                self._controller.accept(attempt, attempt.scope, attempt.permit, attempt.answer)
            return None
        if not (shut_out or mended or state.of(attempt.request).get("failure_id")):
            attempts.failure_id = ""  # nothing is known to have failed
        return self._again(attempt, diagnosis, attempts, retry, mended)

    def _greets_visitor(self, attempt: Attempt) -> bool:
        """A login may hand a newcomer a cookie and send it back. Only following it will show."""
        scope, answer = attempt.scope, attempt.answer
        if not scope or not answer or answer.leads_to != "login":
            return False
        return not scope.policy.has_worked and self._standing(attempt).closure is None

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
        retry = decide(attempts, terms, Standing(), random.random())
        left = self.rules.time_left(request, attempts.spent)
        out_of_time = left is not None and left <= 0
        if isinstance(retry, Retry) and not out_of_time:
            return self._again(attempt, diagnosis, attempts, replace(retry, told=False))
        outcome = Outcome.TIMED_OUT if out_of_time else Outcome.FAILED
        self._give_up(attempt, diagnosis, attempts, outcome)
        self._reporter.lost(request, attempt.scope_name, diagnosis, outcome)
        request.meta[state.DIAGNOSIS] = diagnosis
        raise RetriesExhausted(diagnosis.code)

    def _count_failure(self, attempt: Attempt, diagnosis: Diagnosis) -> Attempts:
        request = attempt.request
        attempts = state.attempts_of(request)
        attempts.spent += attempt.latency
        state.save_attempts(request, attempts)
        if attempt.direct:
            state.note(request, direct=True)
        if not attempt.aside and not attempt.handled:
            self._reporter.attempt_failed(request, attempt.scope_name, diagnosis)
        return attempts

    async def _mended(self, attempt: Attempt, attempts: Attempts) -> Request | None:
        """The request to send at no charge: with other credentials, or after we broke it off."""
        request = attempt.request
        if attempt.stalled:
            attempts.stalls += 1
        if attempt.stalled or (attempt.has_other_key and not attempt.handled):
            return request
        if not self._examiner.calls_for_renewal(attempt, attempt.answer):
            return None
        renewed = None
        if self.rules.may_retry(request):
            renewed = await self.credentials.renewed(attempt, attempts)
        if renewed is None:
            self._controller.hold_against(attempt)
        return renewed

    async def _decide(self, attempt: Attempt, attempts: Attempts, terms: Terms) -> Retry | None:
        ask = partial(self._ask, attempt, attempts, terms)
        decision: Retry | Check | Fail | None = ask()
        if isinstance(decision, Check) and attempt.scope:
            decision = await self.suspects.hold(attempt, attempt.scope, ask)
        if decision is None and self._controller.scheduler_persists and not attempt.direct:
            return Retry(0.0)  # the next run will find out
        return decision if isinstance(decision, Retry) else None

    def _ask(self, attempt: Attempt, attempts: Attempts, terms: Terms) -> Retry | Check | Fail:
        standing, scope = self._standing(attempt), attempt.scope
        kept = self._controller.scheduler_persists and not attempt.direct
        if standing.closure is not None and self._is_barred(attempt) and not kept:
            return Fail()
        if self._holds_up_caller(attempt, terms, standing):
            attempts.hurried = True
        decision = decide(attempts, terms, standing, random.random())
        if isinstance(decision, Retry) and decision.test and scope and attempt.answer:
            scope.policy.testing(attempt.answer, clock.now() + decision.delay)
        return decision

    @staticmethod
    def _holds_up_caller(attempt: Attempt, terms: Terms, standing: Standing) -> bool:
        """Its long wait is the page's own, and an item or a callback would have to sit it out."""
        scope, permit = attempt.scope, attempt.permit
        if not (attempt.direct and scope and permit) or terms.told <= STRAGGLERS_WAIT:
            return False
        if terms.told <= MINUTE and not state.of(attempt.request).get("failures"):
            return False  # a common window, which is worth one wait
        is_open = standing.closure is None and not standing.in_doubt
        return is_open and scope.policy.has_passed_since(permit.sent)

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
        scope, permit, answer = attempt.scope, attempt.permit, attempt.answer
        if not (scope and permit and answer and answer.symptom) or attempt.aside:
            return Standing()
        capped = self.rules.is_capped(attempt.request)
        standing = scope.policy.standing(permit, answer, clock.now(), capped=capped)
        unsettled = standing.in_doubt or standing.untested
        if (
            unsettled
            and attempt.place
            and self._controller.scopes.resolve(attempt.place) is not scope
        ):
            return Standing(closure=permit.sent)  # the scope that it has moved to will judge
        if answer.diagnosis.status is not None:
            return standing
        vitals = self._controller.vitals
        if outage := vitals.network.outage_at(permit.answered):
            return Standing(closure=outage, outage=True)
        earlier = standing.earlier_closure or vitals.network.outage_at(answer.earlier_at)
        in_doubt = standing.in_doubt or vitals.is_checking
        return replace(standing, earlier_closure=earlier, in_doubt=in_doubt)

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
        attempts.symptom = answer.symptom if answer and not answer.excused else ""
        attempts.digest = answer.digest if answer else 0
        attempts.failures += 1
        state.save_attempts(retry, attempts)
        if decision.told:
            state.note(retry, told=True)
            self._reporter.told_to_wait(retry, decision.delay)
        seen = attempt.diagnosis or diagnosis
        if seen.cached or seen.kind in (Kind.OK, Kind.PERMANENT):  # the cache may have stored it
            state.note(retry, refresh=True)
        adjust = retry.meta.get("priority_adjust", self.rules.priority_adjust)
        # One that is refused again and again must not be the only one to test the scope.
        retry.priority += (
            1 if decision.test else min(adjust, -1) if attempts.refusals > 1 else adjust
        )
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
        attempts.failed_at, attempts.symptom = clock.now(), answer.symptom if answer else ""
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
                clean(mask_url(request.url), request),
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
                "%s <%s %s> (failed %d times): %s",
                what,
                request.method,
                clean(mask_url(request.url), request),
                state.of(request).get("failures", 0) + 1,
                self._reason(attempt, diagnosis),
                extra={"spider": self._crawler.spider},
            )
