"""A request's way through Scrapy's downloader, seen from outside all of its middlewares.

queue → ``handle`` → middlewares → gate → ``transfer`` → middlewares → outcome
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Protocol

from scrapy import Request, signals
from scrapy.http import Response

from scrapy_resilience.crawl import clock, leftovers, neighbours, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt, SentBack
from scrapy_resilience.crawl.barren import Yields
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.outcomes import Outcomes
from scrapy_resilience.crawl.retrier import Retrier
from scrapy_resilience.crawl.robots import CrawlDelays
from scrapy_resilience.crawl.scrapy_api import Chain, Download, DownloaderView, UnsupportedScrapy
from scrapy_resilience.crawl.screening import Screen
from scrapy_resilience.crawl.stalls import Stalls
from scrapy_resilience.crawl.visitor import Visitor
from scrapy_resilience.crawl.waiting.gate import Gate
from scrapy_resilience.policy.exchange import Purpose

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class Queue(Protocol):
    #: How many requests it holds, and how many of them are in a backoff.
    size: int
    backoffs: int

    def __len__(self) -> int: ...

    def push(self, request: Request) -> None: ...

    def has_ready(self) -> bool: ...

    def has_plenty(self) -> bool: ...

    def hurry(self, deadline: float) -> float: ...

    def abandon(self) -> list[leftovers.Leftover]: ...


class Passage:
    @classmethod
    def of(cls, crawler: Crawler) -> Passage:
        return scrapy_api.shared(crawler, cls)

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self.controller = controller = Controller.of(crawler)
        self.queues: list[Queue] = []
        self.retrier = Retrier.of(crawler)
        self._yields = Yields.of(crawler)
        #: False without our retry middleware. Then nothing is retried, held or counted as lost.
        self.retries = False
        self._outcomes = Outcomes(controller, self.retrier, self._yields)
        self._screen = Screen(controller)
        self._delays = CrawlDelays(controller)
        self._gate: Gate
        self._stalls: Stalls
        self._attached = False
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    def _attach(self) -> None:
        """The downloader is built after the components are."""
        if not self._attached:
            downloader = self.controller.slots.downloader = DownloaderView(self._crawler)
            self._gate = Gate(self.controller)
            self._stalls = Stalls(self.controller, self.retrier.may_break_off)
            downloader.patch(self)
            self._attached = True

    def add_queue(self, queue: Queue) -> None:
        self._attach()
        self.queues.append(queue)

    def _opened(self) -> None:
        try:
            self._attach()
        except UnsupportedScrapy as error:  # Scrapy would only log it, and crawl on
            self.controller.reporter.log(logging.CRITICAL, "%s", error)
            scrapy_api.close_spider(self._crawler, "unsupported_scrapy")
            return
        if not self.queues:
            self._crawler.signals.connect(self._scheduled_elsewhere, signals.request_scheduled)

    def _scheduled_elsewhere(self, request: Request) -> None:
        state.drop_inherited(request)
        controller, place = self.controller, self.controller.place_of(request)
        if place and (scope := controller.scopes.find(place.home)) and not state.of(request):
            controller.asked(request, scope, place)
        state.note(request, scheduled=True)
        self.controller.scheduled_again(request)
        self._gate.overflow.scheduled(request)

    async def _closed(self, reason: str) -> None:
        controller = self.controller
        if self._attached:
            self._stalls.close()
        await leftovers.record(
            controller, [lot for q in self.queues for lot in q.abandon()], str(reason)
        )
        controller.reporter.close(controller.scopes, quiet=controller.interactive)

    def needs_backout(self, full: bool) -> bool:
        controller, slots, held = self.controller, self.controller.slots, self.retrier.held
        if full:
            parked = self._gate.parked
            if not (parked or held.count):
                return True
            if slots.downloader.is_full_without(parked, held.count, held.bytes):
                return True
        if not self.queues:
            # The gate would hand each request straight back, and the engine take it again.
            kept = controller.scheduler_persists and controller.vitals.is_ending
            return kept or self._gate.overflow.rests
        # A lazy start() asks this to know when to stop yielding.
        plenty = False
        for queue in self.queues:
            if queue.size and queue.has_ready():
                return False
            plenty = plenty or (queue.size > 0 and queue.has_plenty())
        return plenty

    async def handle(
        self, chain: Chain, download: Download, request: Request
    ) -> Response | Request:
        controller, outcomes = self.controller, self._outcomes
        attempt = controller.begin(request)
        request = attempt.request
        robots_txt = attempt.scope_name if attempt.purpose is Purpose.ASIDE else None
        if robots_txt:
            controller.slots.fetching_robots.append(robots_txt)
        try:
            try:
                if retry := self._prepare(attempt):
                    return retry
                result = await chain(partial(self._download, attempt, download), request)
            except Exception as error:
                if self.retries and (retry := await outcomes.exception(attempt, error)):
                    return retry
                raise
            if robots_txt and isinstance(result, Response):
                self._delays.read(attempt.request, result)
            if not self.retries:
                return result
            if isinstance(result, Response):
                return (
                    result
                    if outcomes.is_page(attempt)
                    else await outcomes.response(attempt, result)
                )
            return await outcomes.request(attempt, result)
        except SentBack as back:
            return back.request
        except asyncio.CancelledError:
            outcomes.cancelled(attempt)
            raise
        finally:
            if robots_txt:
                controller.slots.fetching_robots.remove(robots_txt)
            controller.finish(attempt)
            if attempt.first and attempt.permit:
                self._yields.answered(request.url)

    def _prepare(self, attempt: Attempt) -> Request | None:
        """Returns a request that is to be queued in this one's place."""
        request, values = attempt.request, attempt.request.meta
        if "redirect_urls" in values:
            attempt.first = self._yields.first_of(request)
        if neighbours.PAGE in values:
            neighbours.note_given_page(request)
        return self.retrier.prepare(attempt) if state.STATE in values and self.retries else None

    async def _download(self, attempt: Attempt, download: Download, request: Request) -> Response:
        values = request.meta
        if state.STATE in values and state.take(request, "skipped_cache"):
            del values["dont_cache"]
        if attempt.place:
            self._delays.look_up(attempt.place.origin, request)
        if attempt.place and (waiting := self._gate.enter(attempt, attempt.place)):
            await waiting
        if self.retries and (state.TIME_BUDGET in values or self.retrier.rules.time_budget):
            self.retrier.keep_to_budget(request)
        try:
            response = await download(request)
        except Exception as error:
            self.controller.land(attempt, error)
            raise
        finally:
            if state.STATE in values:
                state.restore(request)
        self.controller.land(attempt, response)
        if 300 <= response.status < 400:
            self._screen.redirect(attempt, response)
        elif self._screen.caching:
            self._screen.for_cache(attempt, response)
        return response

    def transfer(self, send: Download, request: Request) -> Awaitable[Response]:
        attempt = self.controller.attempts.get(request)
        if attempt is None:
            return send(request)
        if (permit := attempt.permit) and (scope := attempt.scope):
            scope.policy.departed(permit, clock.now())
            if "proxy" in request.meta:
                attempt.visitor = Visitor.of(request)
            if self.retries and attempt.purpose is Purpose.PAGE:
                if not attempt.key:
                    return self._stalls.send(attempt, send, request)
                send = partial(self._stalls.send, attempt, send)
        elif not attempt.key:
            attempt.key = self.controller.keys.any_for(request)
        return attempt.key.send(send, request) if attempt.key else send(request)
