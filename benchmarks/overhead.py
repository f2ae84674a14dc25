"""Measure what the add-on costs in time, CPU and memory, beside plain Scrapy.

    python benchmarks/overhead.py [healthy] [failing] [broad] [small]

healthy  one site whose every response has limit headers
failing  the same, but a tenth of the requests get a 503 by chance, or a tenth of the pages a 500
broad    many hosts with two pages each, of which a fifth are dead, against ScrapyPriorityQueue
small    short jobs on a healthy site that takes 0.2 s for each page

Each pair is one crawl with plain Scrapy and one with the add-on, at the same time. Where only CPU
counts, they share one core, so that a change in the machine's speed hits both. Times run from the
spider's opening to the process's end, and CPU is that of all threads. Needs Linux.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import cProfile
import importlib
import itertools
import json
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

import scrapy
from fake import ADDON, QUIET, in_new_process, megabytes, run

BODY = json.dumps({"items": [{"id": n, "name": f"Item {n}"} for n in range(20)]}).encode()
LATENCY = 0.2
#: As in Scrapy's advice on broad crawls, but with retries, and with a shorter timeout.
BROAD = {
    "CONCURRENT_REQUESTS": 100,
    "COOKIES_ENABLED": False,
    "DOWNLOAD_TIMEOUT": 5,
    "DOWNLOAD_HANDLERS": {"http": "fake.Web"},
}
STOCK_QUEUE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}
ROW = "{:<30}{:<8}{:>8}{:>10}{:>9}{:>8}{:>9}{:>7}".format


@dataclass
class Case:
    name: str
    #: A route of ``Server``, or "hosts" for a broad crawl.
    route: str
    count: int
    settings: dict[str, Any] = field(default_factory=dict)
    #: Whether all requests are queued at once, in place of being yielded by start().
    queued: bool = True
    one_core: bool = False


def cases(args: argparse.Namespace) -> dict[str, list[Case]]:
    wide = {"CONCURRENT_REQUESTS": 64, "CONCURRENT_REQUESTS_PER_DOMAIN": 64}
    return {
        "healthy": [Case("healthy", "item", args.requests, one_core=True)],
        "failing": [
            Case("a tenth of requests fail", "flaky", args.requests, one_core=True),
            Case("a tenth of pages are broken", "broken", args.requests, one_core=True),
        ],
        "broad": [Case(f"{args.hosts:,} hosts", "hosts", args.hosts, BROAD, queued=False)],
        "small": [
            Case("8 pages", "slow", 8, queued=False),
            Case("200 pages, 64 at once", "slow", 200, wide, queued=False),
        ],
    }


class Server:
    """A loopback site for one crawl. The same attempts at the same pages fail for every client."""

    def __init__(self) -> None:
        self.budget = itertools.count(99_999_999, -1)
        self.attempts: Counter[str] = Counter()
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def status(self, path: str) -> int:
        self.attempts[path] += 1
        if "flaky" in path and random.Random(f"{path} {self.attempts[path]}").random() < 0.1:
            return 503
        return 500 if "broken" in path and random.Random(path).random() < 0.1 else 200

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while request := await reader.readuntil(b"\r\n\r\n"):
                path = request.split()[1].decode()
                status = self.status(path)
                body = BODY if status == 200 else b"{}"
                head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n"
                if "slow" in path:
                    await asyncio.sleep(LATENCY)
                else:
                    head += (
                        "X-RateLimit-Limit: 100000000\r\nX-RateLimit-Reset: 3600\r\n"
                        f"X-RateLimit-Remaining: {next(self.budget)}\r\n"
                    )
                writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


class Spider(scrapy.Spider):
    name = "overhead"
    case: Case
    site: str

    async def start(self) -> AsyncIterator[scrapy.Request]:
        self.began = time.perf_counter(), time.process_time()
        for n in range(self.case.count):
            if self.case.route == "hosts":
                request = scrapy.Request(f"http://www.site{n}.test/", self.parse_front_page)
            else:
                request = scrapy.Request(f"{self.site}/{self.case.route}/{n}")
            if self.case.queued:
                self.crawler.engine.crawl(request)
            else:
                yield request

    def parse(self, response: Any) -> Iterator[Any]:
        yield response.json()

    def parse_front_page(self, response: Any) -> Iterator[Any]:
        yield response.json()
        yield response.follow("/about")


def child(client: str, fields: str, site: str, profile: str) -> dict[str, float]:
    case = Case(**json.loads(fields))
    if case.one_core:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # Scrapy's default queue looks at every host for each request, which no broad crawl can afford.
    own = ADDON if client == "add-on" else STOCK_QUEUE if case.route == "hosts" else {}
    settings = {**QUIET, "LOG_LEVEL": "INFO", "LOG_FILE": "log", **case.settings, **own}
    profiled = profile and client == "add-on"
    if profiled:
        importlib.import_module("scrapy_resilience.addon")
    with cProfile.Profile() if profiled else contextlib.nullcontext() as profiler:
        crawler = run(Spider, settings, case=case, site=site)
    seconds, cpu = crawler.spider.began
    figures = {
        "pages": crawler.stats.get_value("item_scraped_count"),
        "requests": crawler.stats.get_value("downloader/request_count"),
        "seconds": time.perf_counter() - seconds,
        "cpu": time.process_time() - cpu,
        "peak": megabytes("VmHWM"),
    }
    if profiler:
        profiler.dump_stats(profile)
    return {**figures, "each": figures["cpu"] / figures["pages"] * 1e6}


def pair(case: Case, profile: str) -> list[dict[str, float]]:
    def measure(client: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            arguments = client, json.dumps(asdict(case)), Server().url, profile
            return in_new_process(__file__, folder, *arguments)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(measure, ("plain", "add-on")))


def report(case: Case, pairs: list[list[dict[str, float]]]) -> None:
    """The medians of each client, and of the ratios within the pairs."""
    formats = {"pages": ",.0f", "requests": ",.0f", "seconds": ".2f", "cpu": ".2f"}
    formats |= {"each": ",.0f", "peak": ".0f"}
    for side, (name, client) in enumerate([(case.name, "plain"), ("", "add-on")]):
        cells = (format(median(p[side][key] for p in pairs), how) for key, how in formats.items())
        print(ROW(name, client, *cells))
    ratios = (median(ours[key] / plain[key] for plain, ours in pairs) for key in formats)
    print(ROW("", "ratio", *(f"{ratio:.2f}" for ratio in ratios)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="all by default")
    parser.add_argument("--pairs", type=int, default=1)
    parser.add_argument("--requests", type=int, default=5000, help="for healthy and failing")
    parser.add_argument("--hosts", type=int, default=20_000, help="for broad")
    parser.add_argument("--only", default="", help="only the cases with this text in their name")
    parser.add_argument(
        "--profile",
        metavar="FILE",
        type=os.path.abspath,
        help="for cProfile's data on the add-on's main thread in the last crawl; spoils the ratios",
    )
    args = parser.parse_args()
    parts = cases(args)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(ROW("", "", "pages", "requests", "seconds", "CPU s", "µs/page", "MB"))
    for case in (case for part in args.parts or parts for case in parts[part]):
        if args.only in case.name:
            report(case, [pair(case, args.profile or "") for _ in range(args.pairs)])


if __name__ == "__main__":
    print(json.dumps(child(*sys.argv[2:]))) if sys.argv[1:2] == ["--child"] else main()
