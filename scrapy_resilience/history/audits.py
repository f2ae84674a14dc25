"""What becomes of a run's counts: a crawl's are judged, and a replay's are added to its crawls."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from scrapy_resilience import losses, signals
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.diagnosis.redirects import purpose_of
from scrapy_resilience.history import judge
from scrapy_resilience.history.census import Census
from scrapy_resilience.history.harvest import Harvest, RouteCounts
from scrapy_resilience.history.judge import Deficit, Usual
from scrapy_resilience.history.past import GONE, MAX_KNOWN, UNKNOWABLE, Crawl, Past, nothing_known
from scrapy_resilience.history.starts import Starts
from scrapy_resilience.journal import Journal
from scrapy_resilience.journal.extension import SINCE_KEY
from scrapy_resilience.journal.followed import Links
from scrapy_resilience.journal.records import (
    BARREN,
    CUT,
    KNOWN,
    SHORT,
    USUAL,
    Failed,
    Harvested,
    Resolved,
    SamplePage,
)
from scrapy_resilience.losses.gaps import GapKind

#: Barren pages that a crawl holds until it knows whether their route is short.
MAX_BARREN = 50_000
SHOWN_SHORTFALLS = 5
QUEUE_IS_LOST = "The job was killed and its queue is lost: this run got no further than its start."


class _Held(NamedTuple):
    route: str
    entry: Failed
    sample: SamplePage | None


class _Audit:
    def __init__(self, crawler: Crawler, journal: Journal) -> None:
        self._crawler, self._journal, self._ledger = crawler, journal, losses.watch(crawler)
        self._masked = cache(self._mask)

    def _mask(self, name: str) -> str:
        # Text that ends as a credential begins would be taken for one that was cut short.
        return (self._journal.shown(f"{name} ", is_id=True) or "").removesuffix(" ")

    def _hold(
        self, response: Response, request: Request, route: str, known_as: str, links: Links
    ) -> _Held:
        entry = self._journal.barren(response, request, links)
        return _Held(route, entry, self._journal.samples.take(f"{BARREN} {known_as}", response))

    def _record(self, held: _Held, name: str) -> None:
        cause = held.entry.cause._replace(code=f"/{name.split('/', 1)[-1]}")
        self._journal.add(held.entry._replace(cause=cause))
        if held.sample:
            self._journal.add(held.sample._replace(cause=cause.name))

    def _store(self, crawl: Crawl, standing: str, gap: str | None = None) -> None:
        counts = (crawl.harvest.items, crawl.usual.items, crawl.harvest.to_json())
        self._journal.add(Harvested(crawl.series, standing, *counts, crawl.run, gap))


class CrawlAudit(_Audit):
    def __init__(self, crawler: Crawler, journal: Journal, past: Past, starts: Starts) -> None:
        super().__init__(crawler, journal)
        self._past, self._starts, self._census = past, starts, Census()
        self._held: dict[int, _Held] = {}
        #: By failure ID: whether it is a dead link, and whether an earlier run had this loss.
        self._losses: dict[str, tuple[bool, bool]] = {}
        self._start_is_gone = False
        journal.on_loss = self._lost
        crawler.signals.connect(self._request_lost, signals.request_lost)
        crawler.signals.connect(self._recovered, signals.request_recovered)

    def census(self, request: Request) -> Census:
        return self._census

    def was_barren(self, request: Request, key: int) -> bool:
        return self._held.pop(key, None) is not None

    def itemless(self, response: Response, route: str, key: int, links: Links) -> None:
        """Hold it if such pages usually give what this one did not."""
        usual, request = self._past.crawl.usual, response.request
        name = usual.nearest(route) if usual.runs else None
        is_barren = name and judge.is_barren(len(links), usual.routes[name])
        if request and name and is_barren and len(self._held) < MAX_BARREN:
            self._held[key] = self._hold(response, request, route, name, links)

    def _lost(self, entry: Failed) -> None:
        cause = entry.cause
        if entry.outcome not in UNKNOWABLE and len(self._losses) < MAX_KNOWN:
            is_known = (entry.stored.identity, cause.status or cause.code) in self._past.known
            if is_known or _is_dead_link(entry):
                self._losses[entry.id] = _is_dead_link(entry), is_known

    def _request_lost(self, request: Request, diagnosis: Diagnosis | None) -> None:
        is_start = request.meta.get("is_start_request") and not request.meta.get("depth")
        self._start_is_gone |= bool(is_start and diagnosis and diagnosis.status in (*GONE, 401))

    def _recovered(self, failure_id: str) -> None:
        self._losses.pop(failure_id, None)

    def close(self, reason: str, *, whole: bool) -> None:
        past, ledger, crawl = self._past, self._ledger, self._past.crawl
        got = self._census.harvest()
        got.items = ledger.stat("item_scraped_count")
        got.gone = sum(is_gone for is_gone, _ in self._losses.values())
        got.moved = self._starts.moved(got.pages, got.items)
        names = crawl.harvest.add(got, self._masked)
        ended = reason == "finished" and not ledger.gaps
        only_starts = got.pages <= self._starts.count and ledger.stat("dupefilter/filtered")
        if ended and past.killed and (only_starts or not got.pages):
            ledger.gap(GapKind.KILLED, QUEUE_IS_LOST)
        judged = ended and not past.uncounted
        found = crawl.usual.shortfalls(crawl.harvest, whole=whole) if judged else []
        if crawl.usual.items is not None:
            ledger.reporter.count("usual_items", crawl.usual.items)
        if found:
            ledger.gap(GapKind.SHORT, _sentences(found))
            self._record_barren(found, names)
        if crawl.harvest.pages or crawl.harvest.items:  # Else it is the whole site that is gone.
            # Dead links are to be expected from the first night on, but no dead start URL.
            expected = bool(crawl.usual.runs) or not self._start_is_gone
            self._resolve_known(expected and not found and crawl.usual.allows_gone(crawl.harvest))
        self._store(crawl, SHORT if found else USUAL if judged else CUT)

    def _record_barren(self, found: list[Deficit], names: dict[str, str]) -> None:
        crawl = self._past.crawl
        short = {shortfall.route for shortfall in found}
        # Items may be missing because the pages that lead to them gave no links.
        for name, counts in crawl.harvest.routes.items():
            usual = crawl.usual.pooled(name)
            if usual and not judge.is_as_barren_as_usual(counts, usual):
                short.add(name)
        for held in self._held.values():
            if (name := names[held.route]) in short:
                self._record(held, name)

    def _resolve_known(self, as_many_as_usual: bool) -> None:
        for failure_id, (is_gone, is_known) in self._losses.items():
            if is_known or (is_gone and as_many_as_usual):
                self._journal.add(Resolved(failure_id, KNOWN))
                self._ledger.reporter.count("known_losses")


class ReplayAudit(_Audit):
    def __init__(self, crawler: Crawler, journal: Journal, crawls: dict[int, Crawl]) -> None:
        super().__init__(crawler, journal)
        self._crawls = defaultdict(lambda: nothing_known(""), crawls)
        self._censuses: dict[int, Census] = defaultdict(Census)
        #: By the first run of their crawl: the route and the entry of each barren page.
        self._barren: dict[int, dict[int, tuple[str, str]]] = defaultdict(dict)

    def census(self, request: Request) -> Census:
        return self._censuses[request.meta.get(SINCE_KEY, 0)]

    def was_barren(self, request: Request, key: int) -> bool:
        if earlier := self._barren[request.meta.get(SINCE_KEY, 0)].pop(key, None):
            self._journal.add(Resolved(earlier[1], "superseded"))
        return bool(earlier) or self._journal.resolving.get(request, ("", None))[1] == BARREN

    def itemless(self, response: Response, route: str, key: int, links: Links) -> None:
        """Its entry stays open, unless it is a write: the answer shows that that was made."""
        request = response.request
        if not request or not self._journal.is_repeatable(request):
            return
        since = request.meta.get(SINCE_KEY, 0)
        name, usual = self._usual(self._crawls[since], route)
        replayed = request in self._journal.resolving
        if judge.is_barren(len(links), usual) if usual else replayed and not links:
            held = self._hold(response, request, route, name, links)
            self._record(held, name)
            self._barren[since][key] = route, held.entry.id

    @staticmethod
    def _usual(crawl: Crawl, route: str) -> tuple[str, RouteCounts | None]:
        """What such pages gave in earlier crawls, or else in this one."""
        for usual in (crawl.usual, Usual([crawl.harvest])):
            if name := usual.nearest(route):
                return name, usual.routes[name]
        return route, None

    def close(self, reason: str, *, whole: bool) -> None:
        for since, census in self._censuses.items():
            crawl, got = self._crawls[since], census.harvest()
            got.items = min(got.yielded, self._ledger.stat("item_scraped_count"))
            own = Harvest()
            own.add(got, self._masked)
            usuals = {name: self._usual(crawl, name)[1] for name in (*got.routes, *own.routes)}
            for name, counts in own.routes.items():
                if (usual := usuals[name]) and judge.are_stand_ins(counts, usual):
                    text = f"Every page of `{name}` gave the same item, as a login form would."
                    self._ledger.gap(GapKind.SHORT, text)
            names = crawl.harvest.add(got, self._masked)
            for route, entry in self._barren[since].values():
                if judge.is_as_barren_as_usual(crawl.harvest.route(names[route]), usuals[route]):
                    self._journal.add(Resolved(entry, USUAL))
            if crawl.standing == SHORT:
                found = crawl.usual.shortfalls(crawl.harvest, whole=whole)
                self._store(crawl, SHORT if found else USUAL, _sentences(found) or None)
            elif crawl.run is not None:
                self._store(crawl, crawl.standing)


def _is_dead_link(entry: Failed) -> bool:
    """So is a site's link to its login, if that asks for HTTP authentication."""
    status, stored = entry.cause.status, entry.stored
    asks = status == 401 and stored.method == "GET" and purpose_of(stored.url) == "login"
    return status in GONE or asks


def _sentences(found: list[Deficit]) -> str:
    texts = [shortfall.text for shortfall in found[:SHOWN_SHORTFALLS]]
    more = len(found) - len(texts)
    return " ".join(texts) + (f" And {more:,} more." if more else "")
