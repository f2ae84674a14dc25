"""All that the journal, the fleet, proxies, replay, preflight and monitoring may see or call.

They also use ``clock.py`` and ``scrapy_api.py``, which know nothing of a crawl's state.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response

from scrapy_resilience.crawl import scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Caution
from scrapy_resilience.crawl.credentials import authorize
from scrapy_resilience.crawl.desk import PeerDesk
from scrapy_resilience.crawl.examiner import UNKNOWN
from scrapy_resilience.crawl.jobdir import lasting as lasting_jobdir
from scrapy_resilience.crawl.key import Key
from scrapy_resilience.crawl.leftovers import diagnosis_of
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.neighbours import ALL_BILLED, BROWSER_META, HANDLER, is_billed
from scrapy_resilience.crawl.passage import Passage
from scrapy_resilience.crawl.peers import News, Peers
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.crawl.reporting import RESPONSE_STATS
from scrapy_resilience.crawl.visitor import MAX_PAGE_SIZE, TIMEOUT, Sender, Visitor
from scrapy_resilience.crawl.wording import spoken
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.policy import routes
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.decisions import Decision
from scrapy_resilience.policy.exchange import Answer, Fault
from scrapy_resilience.policy.routes import ROBOTS_TXT
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp, ScopeRules
from scrapy_resilience.policy.snapshot import Budget, Snapshot
from scrapy_resilience.policy.stated import stated_wait, told_wait
from scrapy_resilience.policy.window import Lesson

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

__all__ = [
    "ALL_BILLED", "BROWSER_META", "CIRCUIT_OPEN", "HANDLER", "MAX_PAGE_SIZE", "QUOTA_EXHAUSTED",
    "RESPONSE_STATS", "ROBOTS_TXT", "TIMEOUT", "Answer", "Attempt", "Backoff",
    "Budget", "Caution", "Core", "Decision", "Fault", "GivenUp", "Key", "Lesson", "News",
    "PeerDesk", "Place", "ScopeRules", "ScopeView", "Sender", "Snapshot", "Visitor", "authorize",
    "diagnosis_of", "is_billed", "lasting_jobdir", "route_of", "spoken", "state", "stated_wait",
    "told_wait",
]  # fmt: skip


def route_of(url: str) -> str:
    # Every page that is scraped comes here, and ``urlsplit`` would be most of the cost.
    address, _, query = url.partition("#")[0].partition("?")
    return routes.route_of("/" + address.partition("//")[2].partition("/")[2], query)


@dataclass(frozen=True, slots=True, kw_only=True)
class ScopeView:
    name: str
    queued: int
    #: When its present wait began, if it is in one.
    waiting_since: float | None
    cause: str
    conclusion: str
    snapshot: Snapshot


class Core:
    @classmethod
    def of(cls, crawler: Crawler) -> Core:
        return scrapy_api.shared(crawler, cls)

    def __init__(self, crawler: Crawler) -> None:
        self.crawler, self._passage = crawler, Passage.of(crawler)
        self._controller = controller = self._passage.controller
        self._vitals = controller.vitals
        #: Stats, signals, log lines and the summary.
        self.reporter = controller.reporter
        self.shutdown = controller.shutdown
        self.keys = controller.keys.keys
        #: In ``scrapy shell`` and its kin nothing is held back.
        self.interactive = controller.interactive
        #: A request that goes back to the scheduler will be there for the next run.
        self.scheduler_persists = controller.scheduler_persists

    # The crawl

    @property
    def rules(self) -> ScopeRules:
        return self._controller.scopes.rules

    @property
    def gated(self) -> bool:
        return self._controller.gated

    @property
    def has_own_queue(self) -> bool:
        return bool(self._passage.queues)

    @property
    def stopped(self) -> bool:
        return self._vitals.stopped

    @property
    def given_up(self) -> GivenUp | None:
        return self._vitals.given_up

    @property
    def caution(self) -> Caution:
        return self._controller.caution

    def be_cautious(self, caution: Caution) -> None:
        self._controller.be_cautious(caution)

    def hold(self, reason: str, *, outage: bool = True) -> None:
        """Keep every request back. For an ``outage`` the spider's breaker shows open."""
        self._vitals.hold(reason, outage=outage)

    def release(self, reason: str) -> None:
        self._vitals.release(reason)

    def give_up(self, given_up: GivenUp, why: str) -> None:
        self._vitals.give_up(given_up, why)

    def record_all(self) -> None:
        """Have whatever is queued at the end recorded, however long that takes."""
        self._controller.records_all = True

    def join(self, peers: Peers) -> PeerDesk:
        self._controller.peers = peers
        self._controller.scopes.rules = replace(self.rules, in_fleet=True)
        return PeerDesk(self._controller)

    # Requests

    def attempt_of(self, request: Request) -> Attempt | None:
        """While it is in the downloader."""
        return self._controller.attempts.get(request)

    def diagnose(self, request: Request, response: Response, *, hook: bool = True) -> Diagnosis:
        """By the user's rules too, and once for each response."""
        attempt = self.attempt_of(request) or Attempt(request)
        if attempt.diagnosis and attempt.diagnosed is response:
            return attempt.diagnosis
        return self._controller.examiner.diagnose(attempt, response, hook=hook)

    def is_repeatable(self, request: Request, diagnosis: Diagnosis = UNKNOWN) -> bool:
        return self._controller.examiner.repeats.is_safe(request, diagnosis)

    def key_for(self, request: Request) -> Key | None:
        """For a request that goes around the gate."""
        return self._controller.keys.any_for(request)

    def count_probe(
        self, request: Request, diagnosis: Diagnosis, latency: float, proxy: str
    ) -> None:
        """The host has just answered a request that went around the gate."""
        self._controller.count_probe(request, diagnosis, latency, proxy)

    def latest_visitor(self, now: float) -> tuple[Visitor, float] | None:
        """As whom a page was last had, and when its host's present wait ends."""
        latest = self._controller.latest
        visitor = latest and self._controller.visitor_of(latest)
        return (
            (visitor, latest.scope.policy.open_at(now))
            if latest and latest.scope and visitor
            else None
        )

    # Scopes

    def count_by_address(self) -> None:
        """Give each proxy a budget of its own."""
        self._controller.scopes.per_address = True

    def outlooks(
        self, request: Request, proxies: Iterator[str], now: float
    ) -> dict[str, tuple[bool, float]]:
        """By proxy: whether the request is barred, and when it may leave. Empty if alike."""
        controller = self._controller
        place = controller.place_of(request)
        if place is None or not controller.tells_apart(place, now):
            return {}
        return {proxy: controller.outlook(place.via(proxy), now) for proxy in proxies}

    def rest_of(self, key: Key, now: float) -> float:
        """For how long a pool's key is spent."""
        return self._controller.rest_of(key, now)

    def scope_names(self) -> list[str]:
        return [scope.name for scope in self._controller.scopes]

    def view(self, name: str, now: float) -> ScopeView | None:
        """None unless it is limited or failing."""
        scope: LiveScope | None = self._controller.scopes.find(name)
        if scope is None or not (scope.waiting or scope.policy.is_notable(now)):
            return None
        queued = scope.queued()
        return ScopeView(
            name=name,
            queued=queued.total(),
            waiting_since=scope.waiting.since if scope.waiting else None,
            cause=scope.cause,
            conclusion=scope.conclusion,
            snapshot=scope.policy.snapshot(queued, now),
        )
