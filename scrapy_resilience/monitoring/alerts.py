"""The extension that tells a chat's webhook about outages, spent quotas and losses.

A message holds our own words, numbers, the spider's name, and what ``outbound.py`` allows.
"""

from __future__ import annotations

import logging
import math

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_resilience import losses, settings, signals
from scrapy_resilience.bounded import trim
from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import QUOTA_EXHAUSTED, Core, spoken
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses import events as loss_events
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.monitoring.digest import Digest, Incident, lines, quoted
from scrapy_resilience.monitoring.webhook import Delivery
from scrapy_resilience.outbound import FINISH_REASONS, AllowList
from scrapy_resilience.signals import Outcome

logger = logging.getLogger(__name__)

#: A budget that is used up for this long counts as a spent quota, not as pacing.
QUOTA_WAIT = 300.0
#: How long a closing crawl waits for its last message, and how long after Ctrl-C.
LAST_TIMEOUT, SHUTDOWN_TIMEOUT = 4.0, 2.0
#: Slack takes one message a second.
RETRY_PAUSE = 1.1
#: Scopes whose last failure is remembered.
MAX_CAUSES = 1000


class Alerts(Component):
    def __init__(self, crawler: Crawler) -> None:
        url = settings.WEBHOOK_URL.read(crawler.settings)
        if url is None or scrapy_api.is_interactive(crawler):
            raise NotConfigured
        self._crawler, self._url = crawler, url
        self._core = Core.of(crawler)
        self._digest = Digest()
        self._allowed = AllowList(crawler.settings)
        self._causes: dict[str | None, str] = {}
        self._tasks = clock.Tasks()
        #: Scopes whose breaker has been reported open, and those whose quota is spent.
        self._open: set[str | None] = set()
        self._spent: set[str] = set()
        self._warned = self._telling = self._sending = False
        #: For a delivery, once the crawl is closing.
        self._deadline = math.inf
        crawler.signals.connect(self._failed, signals.attempt_failed)
        crawler.signals.connect(self._breaker_changed, signals.breaker_changed)
        crawler.signals.connect(self._given_up, signals.scope_given_up)
        crawler.signals.connect(self._paused, signals.scope_paused)
        crawler.signals.connect(self._resumed, signals.scope_resumed)
        crawler.signals.connect(self._retrying, signals.retry_scheduled)
        self._ledger = losses.watch(crawler)
        crawler.signals.connect(self._closed, loss_events.crawl_ended)

    def _add(self, scope: str | None, event: Incident, remark: str = "") -> None:
        self._digest.add(scope, event, remark)
        if not self._telling and self._deadline == math.inf:
            self._telling = True
            self._tasks.start(self._tell_while_pending())

    def _failed(self, scope: str | None, diagnosis: Diagnosis) -> None:
        what = self._allowed.code(diagnosis) or diagnosis.kind.value
        self._causes[scope] = quoted(f"{diagnosis.status} {what}" if diagnosis.status else what)
        trim(self._causes, MAX_CAUSES)

    def _cause(self, scope: str | None) -> str:
        """A key, proxy or route may have failed before it became a scope of its own."""
        if scope is None:
            return ""
        return self._causes.get(scope) or self._causes.get(scope.partition(" ")[0], "")

    def _breaker_changed(self, scope: str | None, state: str) -> None:
        if state == "closed":
            if scope in self._open:
                self._open.remove(scope)
                self._add(scope, Incident.RECOVERED)
        # The spider's breaker also shows open when each scope's is, which has been said.
        elif scope not in self._open and (scope or self._core.stopped):
            self._open.add(scope)
            self._add(scope, Incident.OPENED, self._cause(scope))

    def _given_up(self, scope: str | None, reason: str) -> None:
        self._open.add(scope)
        if reason == QUOTA_EXHAUSTED:
            self._add(scope, Incident.QUOTA, "the rest of its requests are not sent")
        else:
            self._add(scope, Incident.GIVEN_UP, self._cause(scope))

    def _paused(self, scope: str, until: float) -> None:
        if (wait := until - clock.now()) >= QUOTA_WAIT and scope not in self._open:
            self._spent.add(scope)
            self._add(scope, Incident.QUOTA, f"waiting {spoken(wait)}")

    def _retrying(self, scope: str | None, diagnosis: Diagnosis) -> None:
        known = scope in self._spent or scope in self._open
        if scope and diagnosis.kind is Kind.QUOTA and not known:
            self._spent.add(scope)
            self._add(scope, Incident.QUOTA, self._cause(scope))

    def _resumed(self, scope: str) -> None:
        self._spent.discard(scope)

    async def _tell_while_pending(self) -> None:
        while self._digest.pending:
            await clock.sleep(self._digest.due_at(clock.now()) - clock.now())
            if self._deadline < math.inf:
                return
            self._sending = True
            self._count(await self._tell([]))
            self._sending = False
        self._telling = False

    async def _tell(self, ending: list[str]) -> str | None:
        """Post what is pending. If that fails it stays so, and this says why."""
        events, spider = self._digest.take(clock.now()), self._crawler.spider
        heading = f"Spider {quoted(spider.name if spider else '')}"
        message = [heading, *lines(events, self._allowed.scope), *ending]
        delivery = Delivery(self._url, "\n".join(message))
        while delivery.is_alive() and clock.now() < self._deadline:
            await clock.sleep(0.02)
        if problem := delivery.problem:
            self._digest.put_back(events)
        return problem

    def _count(self, problem: str | None) -> None:
        self._core.reporter.count("alerts/failed" if problem else "alerts/sent")
        if problem and not self._warned:
            self._warned = True
            logger.warning("An alert did not reach RESILIENCE_WEBHOOK_URL: %s", problem)

    async def _closed(self, reason: str) -> None:
        timeout = SHUTDOWN_TIMEOUT if reason == "shutdown" else LAST_TIMEOUT
        self._deadline = clock.now() + timeout / 2  # for a message that is under way
        while self._sending and clock.now() < self._deadline + 0.1:
            await clock.sleep(0.02)
        self._tasks.cancel()
        self._deadline += timeout / 2
        if (ending := self._ending(reason)) or self._digest.pending:
            problem = await self._tell(ending)
            busy = (problem or "").startswith(("HTTP 429", "HTTP 5"))
            if busy and clock.now() + 2 * RETRY_PAUSE < self._deadline:
                await clock.sleep(RETRY_PAUSE)
                problem = await self._tell(ending)
            self._count(problem)

    def _ending(self, reason: str) -> list[str]:
        stat = self._ledger.stat
        lost, delivered = stat("resilience/lost"), stat("resilience/delivered")
        # A gap's own text may name a route or a field, so only its kind is told.
        gaps = [kind for kind in self._ledger.gaps if kind is not GapKind.PAUSED]
        if lost <= stat("resilience/known_losses") and not gaps:
            return []
        outcomes = {outcome: stat(f"resilience/lost/{outcome}") for outcome in Outcome}
        split = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
        how = f"as {quoted(reason)}" if str(reason) in FINISH_REASONS else "for a reason of its own"
        losing = f"{lost:,} of {lost + delivered:,} requests lost: {split}"
        ending = [f"Ended {how} with {losing if lost else 'no request lost'}"]
        if gaps:
            ending.append(f"Incomplete: {', '.join(gaps)}")
        if GapKind.SHORT in gaps and (usual := stat("resilience/usual_items")):
            ending.append(f"Items: {stat('item_scraped_count'):,}, against the usual {usual:,}")
        if command := self._core.reporter.see_failures:
            ending.append(f"To see them: {quoted(command, longest=1000)}")
        return ending
