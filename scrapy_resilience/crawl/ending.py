"""The extension that lets breakers open, and ends a crawl that has nothing left to hope for."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING

from scrapy import signals

from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api, state
from scrapy_resilience.crawl.passage import Passage
from scrapy_resilience.crawl.wording import spoken
from scrapy_resilience.policy.retry import STRAGGLERS_WAIT
from scrapy_resilience.policy.rules import CIRCUIT_OPEN
from scrapy_resilience.settings import GIVE_UP_AFTER

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: Scopes in trouble are stragglers if they have a small share of the crawl's requests. They may
#: have more if each is one of many hosts, and are then worth a part of the crawl's time besides.
SMALL_SHARE, LARGEST_SHARE, MANY_HOSTS, WORTH_WAITING = 0.15, 0.5, 3, 0.1
#: How long a given-up spider may go on reading start requests, only to record or queue them.
LONGEST_DRAIN = 30.0
#: Nothing announces that the other work is done, so a crawl in trouble is looked at this often.
PERIOD, MOMENT = 1.0, 0.05
#: A wait for nothing but last retries is logged if it is longer than this.
IDLE_WAIT = 10.0


class CircuitBreaker(Component):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._passage = crawler, Passage.of(crawler)
        self._controller = controller = self._passage.controller
        self._vitals = controller.vitals
        controller.scopes.rules = replace(controller.scopes.rules, guarded=True)
        self._vitals.guarded, self._vitals.on_trouble = True, self._look_soon
        self._vitals.on_quiet = self._quiet
        #: A user who has said how long to wait is waited for.
        self._hurries = not GIVE_UP_AFTER.is_set(crawler.settings)
        self._alarm = clock.Alarm(self._look)
        self._began, self._ending_since = clock.now(), math.inf
        self._explained, self._announced = False, 0.0
        self._counts_items = crawler.settings.getint("CLOSESPIDER_TIMEOUT_NO_ITEM") > 0
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._idle, signals.spider_idle)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def _opened(self) -> None:
        if self._counts_items:
            self._look_soon()

    def _quiet(self) -> None:
        if any(queue.backoffs for queue in self._passage.queues):
            self._alarm.set(clock.now() + MOMENT)

    def _closed(self) -> None:
        self._alarm.cancel()

    def _look_soon(self) -> None:
        self._alarm.set(clock.now() + (MOMENT if self._vitals.is_ending else PERIOD))

    def _look(self) -> None:
        if scrapy_api.is_closing(self._crawler):
            return
        now, queues = clock.now(), self._passage.queues
        if self._vitals.is_ending:
            self._ending_since = min(self._ending_since, now)
            self._close_when_drained(now)
        else:
            self._ending_since = math.inf
            self._hurry_stragglers()
        waits = self._vitals.troubled or any(queue.backoffs for queue in queues)
        silent = self._counts_items and not self._controller.slots.downloads
        if silent and (waits or any(scope.waiting for scope in self._controller.scopes)):
            scrapy_api.count_as_item(self._crawler)  # the silence is of our own making
        if self._vitals.is_ending or waits or self._counts_items:
            self._look_soon()

    def _hurry_stragglers(self) -> None:
        vitals, queues = self._vitals, self._passage.queues
        troubled = [scope for scope in vitals.troubled if scope.backlog or scope.busy]
        vitals.troubled = dict.fromkeys(troubled)
        waiting = sum(scope.backlog for scope in troubled)
        if sum(len(queue) - queue.backoffs for queue in queues) > waiting or vitals.stopped:
            return
        if scrapy_api.has_unread_start(self._crawler) or self._has_fresh_attempts():
            return
        deadline = vitals.passed_at + STRAGGLERS_WAIT
        last = max((queue.hurry(deadline) for queue in queues), default=0.0)
        if not waiting and last > max(clock.now(), self._announced) + IDLE_WAIT:
            self._announced, message = last, "Only retries of failed pages are left, the last in %s"
            self._controller.reporter.say(logging.INFO, message, spoken(last - clock.now()))
        theirs = waiting + sum(scope.pages_passed for scope in troubled)
        share = theirs / (vitals.pages_passed + waiting or 1)
        if not (self._hurries and vitals.pages_passed and troubled):
            return
        if share > SMALL_SHARE:
            if share > LARGEST_SHARE or vitals.health.worked.count < MANY_HOSTS * len(troubled):
                return
            deadline += WORTH_WAITING * (vitals.passed_at - self._began)
        for scope in troubled:
            self._controller.hurry(scope, deadline)

    def _has_fresh_attempts(self) -> bool:
        return any(
            not (attempt.aside or attempt.scope in self._vitals.troubled or state.of(request))
            for request, attempt in self._controller.attempts.items()
        )

    def _close_when_drained(self, now: float) -> None:
        """The rest is recorded until the spider is idle, unless another scheduler keeps it."""
        unread, overdue = (
            scrapy_api.has_unread_start(self._crawler),
            now > self._ending_since + LONGEST_DRAIN,
        )
        if self._controller.scheduler_persists and not self._passage.queues:
            ends = overdue or not unread
        else:
            untried = (
                not s.reported and not self._vitals.given_up for s in self._controller.scopes
            )
            ends = overdue and unread and self._is_final and not any(untried)
        if ends:
            if unread:
                message = (
                    "start() has not ended. Its further requests are neither queued nor recorded."
                )
                self._controller.reporter.log(logging.WARNING, message)
            scrapy_api.close_spider(self._crawler, self._reason() or CIRCUIT_OPEN)

    @property
    def _is_final(self) -> bool:
        """Hosts that have never worked say nothing of those that a spider may yet turn to."""
        vitals = self._vitals
        tried = vitals.given_up or vitals.health.worked.count or self._reason() != CIRCUIT_OPEN
        return vitals.is_ending and bool(tried or vitals.health.denials)

    def _reason(self) -> str | None:
        given_up = self._vitals.given_up
        return given_up.reason if given_up else self._vitals.health.finish_reason()

    def _idle(self) -> None:
        vitals, reason = self._vitals, self._reason()
        if reason is None or not (vitals.given_up or self._controller.reporter.is_short):
            return
        if not (vitals.health.given_up or vitals.given_up or self._explained):
            self._explained = True
            message = "The crawl ends as %s: it ran out of requests while every host was failing"
            self._controller.reporter.log(logging.ERROR, message, reason)
        if self._is_final:
            # A spider that refuses to close when idle would only wait for requests to reject.
            scrapy_api.close_spider(self._crawler, reason)
        raise scrapy_api.closing(reason)
