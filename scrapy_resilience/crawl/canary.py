"""The only request that is not the spider's: a GET of the front page, as a new visitor.

It goes at most once in a closure, and its answer decides only how long that is waited for.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from scrapy import Request

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.crawl.slots import Slots
from scrapy_resilience.crawl.visitor import MAX_PAGE_SIZE, Sender, Visitor
from scrapy_resilience.diagnosis import Kind, diagnose, diagnose_exception
from scrapy_resilience.diagnosis.redirects import purpose_of
from scrapy_resilience.policy.exchange import Fault

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

CONNECTIONS = 16
#: What the front page failed with, if it did, and whether that shows anything.
Outcome = tuple[Fault | None, bool]
NOTHING: Outcome = None, False
OnAnswer = Callable[[Fault | None, bool], None]


class Canaries:
    def __init__(
        self,
        crawler: Crawler,
        slots: Slots,
        reporter: Reporter,
    ) -> None:
        self._crawler, self._slots, self._reporter = crawler, slots, reporter
        self._sender, self._tasks = Sender(crawler, CONNECTIONS), clock.Tasks()

    def send(self, scope: LiveScope, visitor: Visitor | None, on_answer: OnAnswer) -> None:
        self._tasks.start(self._send(scope, visitor, on_answer))

    def close(self) -> None:
        self._tasks.cancel()

    async def _send(self, scope: LiveScope, visitor: Visitor | None, on_answer: OnAnswer) -> None:
        await clock.sleep(0)  # the answer that called for it is still being recorded
        within_limits = scope.policy.may_send_canary(clock.now())
        request = visitor and within_limits and await visitor.front_page(self._crawler)
        on_answer(*(await self._ask(request) if request else NOTHING))

    async def _ask(self, request: Request) -> Outcome:
        downloader = self._slots.downloader
        while delay := downloader.take_turn(downloader.slot_of(request)):
            await clock.sleep(delay)
        self._reporter.count("breaker/canaries")
        try:
            response = scrapy_api.decompressed(await self._sender.send(request), MAX_PAGE_SIZE)
        except Exception as error:
            return Fault.of(diagnose_exception(error), 0.0), True
        diagnosis = diagnose(response)
        if diagnosis.kind is not Kind.OK:
            return Fault.of(diagnosis, 0.0), True
        if purpose := purpose_of((response.headers.get("Location") or b"").decode("latin-1")):
            return Fault.of_redirect(purpose), True
        return None, not diagnosis.cached
