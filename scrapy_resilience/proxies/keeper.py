"""The pool of a running crawl: benching, probing the bench, and holding the crawl."""

from __future__ import annotations

import logging
import random
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import (
    ALL_BILLED,
    CIRCUIT_OPEN,
    MAX_PAGE_SIZE,
    ROBOTS_TXT,
    TIMEOUT,
    Core,
    GivenUp,
    Sender,
    Visitor,
)
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.proxies.blame import Finding, Involvement, judge_error, judge_response
from scrapy_resilience.proxies.config import PoolConfig
from scrapy_resilience.proxies.flight import Flight
from scrapy_resilience.proxies.pool import Member, Pool
from scrapy_resilience.proxies.proxy import Proxy, send_through

HOLD = "proxies"
#: Probes of benched proxies at a time.
MAX_PROBES = 32
#: Benchings and returns that are logged above DEBUG. The stats count them all.
MAX_ANNOUNCED = 20


class Keeper:
    """One for each crawler."""

    @classmethod
    def of(cls, crawler: Crawler) -> Keeper | None:
        """None if there is no pool."""
        return scrapy_api.shared(crawler, cls._if_configured)

    @classmethod
    def _if_configured(cls, crawler: Crawler) -> Keeper | None:
        config = PoolConfig.from_settings(crawler.settings)
        return cls(crawler, config) if config.proxies else None

    def __init__(self, crawler: Crawler, config: PoolConfig) -> None:
        self.config = config
        self.core = core = Core.of(crawler)
        if config.per_address:
            core.count_by_address()
        self.proxies = {proxy.name: proxy for proxy in config.proxies}
        self.pool = Pool(self.proxies, core.rules, config.moves, random.Random())
        self.flights: WeakKeyDictionary[Request, Flight] = WeakKeyDictionary()
        #: As whom the probes ask for robots.txt, until a page has worked.
        self.fallback: Visitor | None = None
        self._crawler = crawler
        #: Fires when a proxy is back, and when the crawl gives up or closes.
        self.news = clock.Event()
        #: The benched proxies that are not being probed, and the latest failure of each proxy.
        self._resting: set[Member] = set()
        self._failures: dict[Member, Finding] = {}
        self._announced = 0
        self._sender = Sender(crawler, MAX_PROBES)
        self._probes = clock.Tasks()
        self._alarm = clock.Alarm(self._probe_due)
        self._closed = False
        crawler.signals.connect(self._count_up, signals.spider_opened)
        crawler.signals.connect(self._warn_of_rivals, signals.spider_opened)
        crawler.signals.connect(self._close, signals.spider_closed)

    def _warn_of_rivals(self) -> None:
        settings = self._crawler.settings
        lists = ("ROTATING_PROXY_LIST", "ROTATING_PROXY_LIST_PATH")
        for name in [*filter(settings.get, lists), *filter(settings.getbool, [ALL_BILLED])]:
            message = "Requests that go by %s do not use RESILIENCE_PROXIES. Remove one of the two."
            self.core.reporter.log(logging.WARNING, message, name)

    def failed(self, member: Member, finding: Finding, request: Request) -> None:
        self._failures[member] = finding
        self.fallback = self.fallback or Visitor.of(request)

    def eject(self, member: Member, cause: str) -> None:
        if member.ejected:
            return
        self.pool.eject(member, clock.now())
        self.core.reporter.count("proxies/benched")
        self._announce(logging.WARNING, f"Proxy {member.name} is benched after {cause}")
        self._rest(member)
        if not self.pool.up and not self.core.interactive:
            self.core.reporter.count("proxies/outages")
            self.core.reporter.log(logging.WARNING, "No proxy works. The crawl waits for one.")
            self.core.hold(HOLD)

    def restore(self, member: Member) -> None:
        if member.ejected:
            self._resting.discard(member)
            self.pool.restore(member, clock.now())
            self.core.reporter.count("proxies/restored")
            self._announce(logging.INFO, f"Proxy {member.name} is back")
            if len(self.pool.up) == 1:
                self.core.release(HOLD)
                self.news.fire()

    def _announce(self, level: int, text: str) -> None:
        self._count_up()
        self._announced += 1
        level = level if self._announced <= MAX_ANNOUNCED else logging.DEBUG
        up, size = len(self.pool.up), len(self.proxies)
        self.core.reporter.log(level, "%s; %d of %d are up", text, up, size)

    def _count_up(self) -> None:
        self.core.reporter.put("proxies/up", len(self.pool.up))

    def _rest(self, member: Member) -> None:
        if not self._closed:
            self._resting.add(member)
            self._alarm.set(member.retry_at)

    def _probe_due(self) -> None:
        if self.core.given_up or scrapy_api.is_closing(self._crawler):
            return
        now = clock.now()
        for member in sorted(self._resting, key=lambda member: member.retry_at):
            if member.retry_at > now or len(self._probes) >= self._sender.connections:
                self._alarm.set(max(member.retry_at, now + 0.05))
                return
            if visitor := self._visitor(now):
                self._resting.remove(member)
                self._probes.start(self._probe(member, visitor))
            else:
                self._alarm.set(now + 0.25)

    def _visitor(self, now: float) -> Visitor | None:
        """For a host that has answered lately. None while its limits leave no room for a probe."""
        visitor, opens = self.core.latest_visitor(now) or (self.fallback, now)
        limited = bool(self.pool.up) and not self.config.per_address
        return None if limited and opens > now + TIMEOUT else visitor

    async def _probe(self, member: Member, visitor: Visitor) -> None:
        self.core.reporter.count("proxies/probes")
        proxy, before = self.proxies[member.name], self._failures.get(member)
        request = visitor.request(ROBOTS_TXT)
        # Otherwise robots.txt, which has to allow the front page, may be waiting for a proxy.
        if self.pool.up and visitor is not self.fallback:
            request = await visitor.front_page(self._crawler) or request
        scrapy_api.clear_proxy(request)
        request.meta["download_timeout"] = min(
            TIMEOUT, self._crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        )
        finding = None
        if before and before.diagnosis.timed_out and request.url.startswith("https:"):
            finding = await self._still_hangs(request, proxy)
        finding = finding or await self._ask(request, proxy)
        if self._closed or not member.ejected:
            return
        # One that was unreachable need only answer. What fails behind it is for requests to show.
        was_dead = before is not None and before.blame is Involvement.DEAD
        if finding.blame is Involvement.CLEAR or (was_dead and finding.responsive):
            self.restore(member)
            return
        self._failures[member] = finding
        self.pool.probe_failed(member, clock.now())
        self._rest(member)
        if self.pool.hopeless(clock.now()):
            why = f"no proxy works (the last failed with {finding.cause})"
            self.core.give_up(GivenUp(CIRCUIT_OPEN, finding.diagnosis), why)
            self.news.fire()

    async def _still_hangs(self, request: Request, proxy: Proxy) -> Finding | None:
        """Before 2.20, Scrapy leaves a CONNECT that times out open, so ask without one first.

        Plain HTTP to the TLS port fails at once if the proxy works. It carries no page's headers.
        """
        url = urlsplit(request.url)
        host = url.netloc.rpartition("@")[2] + ("" if url.port else ":443")
        timeout = {"download_timeout": request.meta["download_timeout"]}
        finding = await self._ask(Request(f"http://{host}/", meta=timeout), proxy, learn=False)
        return finding if finding.diagnosis.timed_out or self._closed else None

    async def _ask(self, request: Request, proxy: Proxy, *, learn: bool = True) -> Finding:
        sent = clock.now()
        try:
            response = await send_through(proxy, self._sender, request)
        except Exception as error:
            return judge_error(error, proxy)
        response = scrapy_api.decompressed(response, MAX_PAGE_SIZE)
        diagnosis = self.core.diagnose(request, response, hook=False)
        if learn and diagnosis.kind is Kind.OK:
            self.core.count_probe(request, diagnosis, clock.now() - sent, proxy.name)
        return judge_response(response, diagnosis, has_worked=False)

    def _close(self) -> None:
        self._closed = True
        self._alarm.cancel()
        self._probes.cancel()
