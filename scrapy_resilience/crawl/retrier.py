"""What becomes of a request that failed: another attempt, or the record and the errback."""

from __future__ import annotations

import logging
import random
from dataclasses import replace

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.python import global_object_name
from scrapy.utils.response import response_status_message

from scrapy_resilience.crawl import browser, clock, internals, meta
from scrapy_resilience.crawl.credentials import Credentials
from scrapy_resilience.crawl.exchange import Exchange
from scrapy_resilience.crawl.reporter import clean
from scrapy_resilience.crawl.retry_rules import RetryRules
from scrapy_resilience.crawl.scopes import LiveScope
from scrapy_resilience.crawl.traffic import Traffic
from scrapy_resilience.diagnosis import Diagnosis, Kind, Repeats
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.masking import mask_url
from scrapy_resilience.policy import retries
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.retries import Allowance, Attempts
from scrapy_resilience.signals import Outcome

# Projects filter and count these lines by the stock middleware's logger.
retry_logger = logging.getLogger("scrapy.downloadermiddlewares.retry")

NO_BACKOFF = Backoff(0.0, 0.0)
#: robots.txt is then taken as Scrapy takes it, since the pages may well not be refused.
ROBOTS_TXT_REFUSALS = 4


class Retrier:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._crawler = traffic.crawler
        self._reporter = traffic.reporter
        self._rules = RetryRules(traffic.crawler.settings)
        self.credentials = Credentials(traffic.crawler)
        self._explained_writes = False

    async def failed(self, exchange: Exchange, diagnosis: Diagnosis) -> Request | None:
        """The request to send next, or None if the failure is final."""
        request, now = exchange.request, clock.now()
        attempts = self._count_failure(exchange, diagnosis)
        renewed = await self._renewed(exchange, diagnosis, attempts)
        if renewed:
            return self._again(exchange, diagnosis, attempts, 0.0, renewed)
        if not self.may_retry(request) or not self._rules.is_retryable(exchange, diagnosis):
            unknown = diagnosis.kind is Kind.TRANSIENT and not self._is_safe(request, diagnosis)
            self._end(exchange, diagnosis, attempts, Outcome.UNKNOWN if unknown else None)
            return None
        if not self._is_safe(request, diagnosis):
            self._explain_write(request)
            meta.mute(request)
            self._end(exchange, diagnosis, attempts, Outcome.UNKNOWN)
            return None
        delay = await self._delay(exchange, diagnosis, attempts, now)
        return self._retry_or_give_up(exchange, diagnosis, attempts, delay)

    def requested(self, exchange: Exchange, diagnosis: Diagnosis) -> Request | None:
        """A callback found fault with a response that we had counted as delivered."""
        self._reporter.count("delivered", -1)
        attempts = self._count_failure(exchange, diagnosis)
        allowance = self._allowance(exchange)
        delay = retries.retry_charged(attempts, allowance, diagnosis, random.random())
        return self._retry_or_give_up(exchange, diagnosis, attempts, delay)

    def may_retry(self, request: Request) -> bool:
        return self._rules.enabled and not request.meta.get("dont_retry")

    def _count_failure(self, exchange: Exchange, diagnosis: Diagnosis) -> Attempts:
        request = exchange.request
        attempts = meta.attempts_of(request)
        attempts.spent += exchange.latency
        meta.save_attempts(request, attempts)
        if exchange.direct:
            meta.note(request, direct=True)
        if not exchange.aside and not exchange.handled:
            self._reporter.attempt_failed(request, exchange.scope_name, diagnosis)
        return attempts

    def _is_safe(self, request: Request, diagnosis: Diagnosis) -> bool:
        rejected = 400 <= (diagnosis.status or 0) < 500 and diagnosis.kind is not Kind.TRANSIENT
        methods = self._traffic.config.idempotent_methods
        return rejected or Repeats(methods).is_safe(request, diagnosis)

    async def _renewed(
        self, exchange: Exchange, diagnosis: Diagnosis, attempts: Attempts
    ) -> Request | None:
        if exchange.handled or exchange.aside or not self._traffic.renews_credentials(diagnosis):
            return None
        renewed = None
        if self.may_retry(exchange.request):
            renewed = await self.credentials.renewed(exchange, attempts)
        if (scope := exchange.scope) and exchange.sent and scope.policy.guarded:
            breaker, now = scope.policy.breaker, clock.now()
            if renewed:
                breaker.inconclusive(exchange.sent, now)
            else:
                breaker.failed(exchange.sent, now, first=True, chance=random.random())
            self._review(scope)
            self._traffic.changed(scope)
        return renewed

    def _allowance(self, exchange: Exchange) -> Allowance:
        config, request = self._traffic.config, exchange.request
        times = request.meta.get("max_retry_times")
        caution = self._traffic.caution
        return Allowance(
            retries=(caution.retries or self._rules.times) if times is None else times,
            backoff=(caution.backoff or config.backoff) if exchange.scope else NO_BACKOFF,
        )

    def time_left(self, request: Request, spent: float) -> float | None:
        budget = request.meta.get(meta.TIME_BUDGET, self._traffic.config.time_budget)
        return budget - spent if budget else None

    async def _delay(
        self, exchange: Exchange, diagnosis: Diagnosis, attempts: Attempts, now: float
    ) -> float | None:
        scope, allowance = exchange.scope, self._allowance(exchange)
        too_long = (diagnosis.retry_after or 0) > self._traffic.config.max_wait
        if scope and too_long and scope.policy.checking_refusal:
            await self._verdict(scope)
        if scope is None:
            diagnosis = replace(diagnosis, retry_after=None)
        elif self._traffic.refusal_of(scope, now, exchange.route):
            stays = self._traffic.scheduler_persists and not exchange.direct
            return 0.0 if stays and not exchange.handled else None
        elif too_long:
            return None
        elif exchange.handled:
            pass  # as often as plain Scrapy, and then the callback gets it
        elif diagnosis.kind in REFUSALS:
            return await self._after_refusal(exchange, scope, diagnosis, attempts, now)
        elif exchange.aside:
            pass
        elif allowance.retries and await self._is_excused(exchange, scope, attempts, allowance):
            return scope.policy.told(diagnosis)
        return retries.retry_charged(attempts, allowance, diagnosis, random.random())

    async def _after_refusal(
        self,
        exchange: Exchange,
        scope: LiveScope,
        diagnosis: Diagnosis,
        attempts: Attempts,
        now: float,
    ) -> float | None:
        policy = scope.policy
        if exchange.aside:
            attempts.refusals += 1
            return 0.0 if attempts.refusals < ROBOTS_TXT_REFUSALS else None
        if (
            not exchange.refusal
            and attempts.refusals >= 2
            and exchange.comparable
            and policy.guarded
        ):
            policy.checking_refusal = True
            self._review(scope)
        checked = policy.checking_refusal and attempts.refusals >= 2
        if checked:
            await self._verdict(scope)
        survives = retries.survives_refusal(
            attempts, policy, now, checked=checked, checkable=exchange.comparable
        )
        if not survives:
            return None
        if exchange.refusal and (policy.steps or not policy.guarded):
            return 0.0  # the scope does the waiting
        backoff = self._traffic.config.backoff.delay(attempts.refusals - 1, random.random())
        return diagnosis.retry_after or min(backoff, self._traffic.config.backoff.start)

    async def _is_excused(
        self, exchange: Exchange, scope: LiveScope, attempts: Attempts, allowance: Allowance
    ) -> bool:
        """Whether the attempt was lost to the server's state rather than to the request's."""
        breakers, now = (scope.policy.breaker, self._traffic.network), clock.now()
        if exchange.refusal and attempts.refusals < retries.MAX_503_REFUSALS:
            attempts.refusals += 1
            return True
        for breaker in breakers:
            if not breaker.is_open:
                retries.forgive_outage(attempts, breaker.outage_at(attempts.failed_at or -1))
        if attempts.charged >= allowance.retries:
            # Its last chance. If nothing has got through lately, see if the host is still there.
            own = breakers[0]
            if own.worked and own.alive_at < attempts.failed_at and scope.policy.guarded:
                own.suspect(attempts.failed_at, now)
                self._review(scope)
            await self._verdict(scope)
        return any(
            retries.forgive_outage(
                attempts, breaker.outage_at(now if breaker.is_open else exchange.sent)
            )
            for breaker in breakers
        )

    def _review(self, scope: LiveScope) -> None:
        if self._traffic.guard:
            self._traffic.guard.review(scope)

    async def _verdict(self, scope: LiveScope) -> None:
        """Wait for the control requests that are under way."""
        policy, network = scope.policy, self._traffic.network
        while not (internals.is_closing(self._crawler) or self._traffic.stopped or policy.given_up):
            states = (policy.breaker.state, network.state)
            if not policy.checking_refusal and State.CHECKING not in states:
                return
            await internals.sleep(0.02)

    def _retry_or_give_up(
        self, exchange: Exchange, diagnosis: Diagnosis, attempts: Attempts, delay: float | None
    ) -> Request | None:
        request = exchange.request
        left = self.time_left(request, attempts.spent)
        out_of_time = left is not None and left <= 0
        if delay is not None and not out_of_time:
            return self._again(exchange, diagnosis, attempts, delay, request)
        self._count("retry/max_reached")
        default_level = self._crawler.settings.get("RETRY_GIVE_UP_LOG_LEVEL", "ERROR")
        level = request.meta.get("give_up_log_level") or default_level
        number = level if isinstance(level, int) else logging.getLevelName(level)
        self._log(number, "Gave up retrying", exchange, diagnosis)
        meta.mute(request)
        self._end(exchange, diagnosis, attempts, Outcome.TIMED_OUT if out_of_time else None)
        return None

    def _again(
        self,
        exchange: Exchange,
        diagnosis: Diagnosis,
        attempts: Attempts,
        delay: float,
        template: Request,
    ) -> Request:
        self._log(logging.DEBUG, "Retrying", exchange, diagnosis)
        self._count("retry/count")
        self._count(f"retry/reason_count/{self._reason(exchange, diagnosis)}")
        retry = meta.for_rescheduling(template)
        browser.release_page(retry)
        attempts.failed_at = clock.now()
        attempts.not_before = attempts.failed_at + delay if delay else 0.0
        attempts.failures += 1
        meta.save_attempts(retry, attempts)
        if diagnosis.cached:
            meta.note(retry, refresh=True)
        adjust = template.meta.get("priority_adjust", self._rules.priority_adjust)
        # One that is refused again and again must not be the only one to test the scope.
        retry.priority += min(adjust, -1) if attempts.refusals > 1 else adjust
        if not exchange.aside:
            self._reporter.retrying(retry, exchange.scope_name, diagnosis, delay)
        return retry

    def _end(
        self, exchange: Exchange, diagnosis: Diagnosis, attempts: Attempts, outcome: Outcome | None
    ) -> None:
        request = exchange.request
        attempts.failed_at = clock.now()
        meta.save_attempts(request, attempts)
        # As after Scrapy's retries, an errback can yield a copy that gets past the dupefilter.
        request.dont_filter = request.dont_filter or attempts.failures > 0
        if exchange.handled:
            self._reporter.delivered(request, exchange.scope_name)
        elif not exchange.aside:
            usual = Outcome.CANCELLED if diagnosis.cancelled else Outcome.FAILED
            outcome = outcome or (Outcome.TIMED_OUT if diagnosis.timed_out else usual)
            self._reporter.lost(request, exchange.scope_name, diagnosis, outcome)

    def _explain_write(self, request: Request) -> None:
        if not self._explained_writes:
            self._explained_writes = True
            methods = sorted({*self._traffic.config.idempotent_methods, request.method})
            self._reporter.log(
                logging.ERROR,
                "%s %s failed, and is not sent again because the server may have carried it out. "
                "If such requests only read, set RESILIENCE_IDEMPOTENT_METHODS = %s, or give them "
                'meta={"resilience_idempotent": True}.',
                request.method,
                clean(mask_url(request.url), request),
                methods,
            )

    def _reason(self, exchange: Exchange, diagnosis: Diagnosis) -> str:
        result = exchange.diagnosed
        if isinstance(result, Exception):
            return global_object_name(type(result))
        if isinstance(result, Response) and (result.status >= 300 or not diagnosis.code):
            return response_status_message(result.status)
        return self._reporter.code(diagnosis, exchange.request)

    def _count(self, stat: str) -> None:
        assert self._crawler.stats is not None
        self._crawler.stats.inc_value(stat)

    def _log(self, level: int, what: str, exchange: Exchange, diagnosis: Diagnosis) -> None:
        if retry_logger.isEnabledFor(level):
            request = exchange.request
            retry_logger.log(
                level,
                "%s <%s %s> (failed %d times): %s",
                what,
                request.method,
                clean(mask_url(request.url), request),
                meta.state_of(request).get("failures", 0) + 1,
                self._reason(exchange, diagnosis),
                extra={"spider": self._crawler.spider},
            )
