"""One crawl of a world, in the process that was forked for it."""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
import random
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

import scrapy
from scrapy import Request
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from worlds import clock, sites
from worlds.handler import ROUND_TRIP, ModelHandler
from worlds.messages import HANG, Hit, Reply
from worlds.model import CRASHED, ENDLESS, Score, World

#: Virtual seconds after which a crawl counts as endless.
LONGEST = 12 * 3600
SETTINGS = {
    "DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS": True,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "CONCURRENT_ITEMS": 1,
    "LOG_ENABLED": False,
    "LOG_VERSIONS": [],
}

logger = logging.getLogger("world")


class Tally:
    """What the site and the spider saw."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.began = self.ended = 0.0
        self.sent = self.refused = self.repeats = self.junk = 0
        self.got: Counter[str] = Counter()
        #: Real pages that the client has received, without their queries.
        self.served: set[str] = set()
        #: Pages that have neither arrived nor been reported as lost.
        self.open: set[str] = set()
        self.reason = CRASHED

    def settle(self, request: Request) -> None:
        self.open.discard(request.meta.get("redirect_urls", [request.url])[0])

    def close(self, reason: str) -> None:
        self.reason, self.ended = reason, time.time()

    def score(self) -> Score:
        return Score(
            reason=self.reason,
            wanted=self.world.pages,
            got=len(self.got),
            doubled=self.got.total() - len(self.got),
            junk=self.junk,
            unaccounted=len(self.open - self.world.aliases),
            sent=self.sent,
            refused=self.refused,
            repeats=self.repeats,
            bans=max(sites.bans.values(), default=0),
            seconds=round(self.ended - self.began, 2),
        )


class WorldHandler(ModelHandler):
    tally: Tally

    def one_way(self) -> float:
        return sites.about(ROUND_TRIP / 2, 0.1)

    async def download_request(self, request: Request) -> Response:
        url = urlparse_cached(request)
        page = url.netloc + url.path
        self.tally.repeats += page in self.tally.served
        response = await super().download_request(request)
        # No spider here asks for the front page, which the add-on may do in each closure.
        if url.path != "/" and sites.REAL.encode() in response.body:
            self.tally.served.add(page)
        return response

    async def answer(self, hit: Hit, patience: float) -> Reply:
        self.tally.began = self.tally.began or hit.time
        self.tally.sent += 1
        hit.at = hit.time - self.tally.began
        # The server goes on with a request that the client has given up.
        task = asyncio.ensure_future(self.serve(hit))
        await asyncio.wait([task], timeout=patience)
        return task.result() if task.done() else HANG

    async def serve(self, hit: Hit) -> Reply:
        served = self.tally.world.sites
        reply = await (served if callable(served) else served[hit.host])(hit)
        self.tally.refused += reply.refusal
        asked = f"{hit.origin}{hit.path} {sites.by_key(hit)}".rstrip()
        logger.info("%s %s (came at %.2f)", reply.status, asked, hit.at)
        return replace(reply, headers={"Content-Type": "text/html", **reply.headers})

    def hung_up(self, hit: Hit) -> None:
        logger.info("hung up on %s%s (came at %.2f)", hit.origin, hit.path, hit.at)


class KeysInTurn:
    keys: Iterator[str]

    def process_request(self, request: Request) -> None:
        request.headers["Authorization"] = f"Bearer {next(self.keys)}"


class WorldSpider(scrapy.Spider):
    name = "world"
    tally: Tally

    async def start(self) -> AsyncIterator[Request]:
        for asked in self.tally.world.requests:
            yield self.ask(asked) if isinstance(asked, str) else self.ask(**asked)

    def ask(self, url: str, **arguments: Any) -> Request:
        self.tally.open.add(url)
        return Request(url, **arguments)

    def parse(self, response: Response) -> Iterator[Request | dict[str, str]]:
        if sites.REAL not in response.text:
            self.tally.junk += 1
            return
        assert response.request
        self.tally.got[response.url] += 1
        self.tally.settle(response.request)
        yield {"url": response.url}
        folder, number = response.url.rsplit("/", 1)
        if int(number) < self.tally.world.chain:
            yield self.ask(f"{folder}/{int(number) + 1}")

    def closed(self, reason: str) -> None:
        self.tally.close(reason)


def settings_for(world: World, client: str) -> dict[str, Any]:
    clients: dict[str, dict[str, Any]] = {
        "addon": {"ADDONS": {"scrapy_resilience.Addon": 100}, **world.addon},
        "plain": {},
        "autothrottle": {"AUTOTHROTTLE_ENABLED": True},
        "template": {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1},
        "tuned": {"RETRY_TIMES": 10, **world.tuned},
    }
    rotates = world.keys and "RESILIENCE_KEYS" not in clients[client]
    own = {"DOWNLOADER_MIDDLEWARES": {KeysInTurn: 543}} if rotates else {}
    return {**SETTINGS, **own, **world.settings, **clients[client]}


class TraceHandler(logging.Handler):
    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self.tally = tally

    def emit(self, record: logging.LogRecord) -> None:
        seconds = time.time() - self.tally.began if self.tally.began else 0
        if record.levelno < logging.INFO and record.name != "scrapy_resilience":
            return
        level = "site" if record.name == logger.name else record.levelname
        print(f"{seconds:9.2f} {level} {self.format(record)}", file=sys.stderr, flush=True)


def crawl(
    build: Callable[[], World],
    client: str,
    *,
    name: str,
    seed: int,
    night: int,
    trace: bool,
    report: Callable[[Score], object],
) -> None:
    start = clock.START + 86400 * night + 17.3 * seed
    clock.run_virtual(start)
    random.seed(seed)
    sites.luck.seed(f"{name} {seed} {night}")
    world = build()
    tally = WorldHandler.tally = Tally(world)
    KeysInTurn.keys = itertools.cycle(world.keys)
    WorldHandler.install()

    def give_up() -> None:
        tally.close(ENDLESS)
        report(tally.score())
        os._exit(0)

    clock.set_alarm(start + LONGEST, give_up)
    process = AsyncCrawlerProcess(settings_for(world, client))
    logging.root.addHandler(TraceHandler(tally))
    logging.disable(logging.NOTSET if trace else logging.CRITICAL)
    crawler = process.create_crawler(WorldSpider)
    if client == "addon":
        from scrapy_resilience.signals import request_lost

        crawler.signals.connect(tally.settle, request_lost)
    crawling = process.crawl(crawler, tally=tally)
    process.start(install_signal_handlers=False)
    crawling.result()
    report(tally.score())
