"""Outages, broken pages and stops at default settings, beside plain Scrapy.

    python -m benchmarks.trouble [NAME ...]

These run in real time, over sockets. The tests cover the same cases in virtual time.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from tests.crawl.servers import limited, spell, wait_for
from tests.crawl.spiders import AllAtOnce
from tests.harness import DROP, Reply, Site, start_crawl
from worlds.limiters import Fixed

GOOD, LATENCY = 300, 0.02
#: Cases at a time. They mostly wait.
JOBS = 3
QUOTA = Reply(429, {"status": 429, "title": "Spent", "code": "QUOTA_EXCEEDED"})
Case = tuple[Callable[[Any], Any], Callable[[Site], list[str]]]


def good_pages(site: Site) -> list[str]:
    return site.urls(GOOD)


def broken(status: int, after: int) -> Case:
    def urls(site: Site) -> list[str]:
        return good_pages(site)[:after] + site.urls(60, "bad") + good_pages(site)[after:]

    return lambda hit: status if "bad" in hit.path else 404 if "robots" in hit.path else None, urls


def cases() -> dict[str, Case]:
    return {
        "healthy": (lambda hit: None, good_pages),
        "12 s outage, 503": (spell(100, 12, 503), good_pages),
        "12 s outage, 500": (spell(100, 12, 500), good_pages),
        "12 s outage, dropped": (spell(100, 12, DROP), good_pages),
        **{f"60 broken first, {status}": broken(status, 0) for status in (500, 503, 401)},
        **{f"60 broken midway, {status}": broken(status, 150) for status in (500, 503, 401)},
        "one URL always 429": (
            lambda hit: 429 if "bad" in hit.path else None,
            lambda site: site.urls(1, "bad") + good_pages(site),
        ),
        "2 s of 429s": (spell(100, 2, 429), good_pages),
        "2 s of 429s, Retry-After": (spell(100, 2, wait_for(2)), good_pages),
        "revoked key": (lambda hit: 401, good_pages),
        "spent quota": (spell(100, 1e9, QUOTA), good_pages),
        "endless 429s": (lambda hit: 429, good_pages),
    }


def slowed(answer: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda hit: answer(hit) or Reply(delay=LATENCY)


def play(name: str, settings: dict[str, Any]) -> list[object]:
    answer, urls = cases()[name]
    site = Site(slowed(answer))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        os.chdir(folder)
        result = start_crawl(urls=urls(site), settings={"LOG_LEVEL": "INFO", **settings}).wait(900)
    site.stop()
    failed = len(site.hits) - len(site.answered(200))
    return [len(result.urls), failed, f"{result.stats['elapsed_time_seconds']:.1f}", result.reason]


def compare(name: str) -> list[object]:
    return [*play(name, {}), *play(name, {"ADDONS": {}})]


def beside_a_waiting_host() -> None:
    for waiting in (0, 200):
        slow, healthy = Site(limited(Fixed(5, 600))), Site(slowed(lambda hit: None), "127.0.0.2")
        urls = slow.urls(waiting) + healthy.urls(600)
        run = start_crawl(urls=urls, settings={"LOG_LEVEL": "INFO"})
        run.until(lambda healthy=healthy: len(healthy.hits) == 600)
        seconds = healthy.hits[-1].time - healthy.hits[0].time
        print(f"600 pages beside {waiting} that wait: {seconds:.1f} s")
        with contextlib.redirect_stdout(io.StringIO()):
            (run.interrupt() if waiting else run).wait()


def stopping() -> None:
    for count, settings in ((200, {}), (10_000, {}), (100_000, {}), (100_000, {"JOBDIR": "job"})):
        site = Site(lambda hit: wait_for(600))
        # Scrapy may not see a signal while it reads a long start(), so that is over first.
        run = start_crawl(AllAtOnce, {"LOG_LEVEL": "INFO", **settings}, urls=site.urls(count))
        run.until(lambda run=run: " waits " in run.log, timeout=120)
        began = time.monotonic()
        with contextlib.redirect_stdout(io.StringIO()):
            run.interrupt().wait(120)
        print(f"Ctrl-C with {count:,} waiting {settings or ''}: {time.monotonic() - began:.1f} s")


def stopping_after_a_failure() -> None:
    for client, settings in (("the add-on", {}), ("plain Scrapy", {"ADDONS": {}})):
        site = Site(slowed(lambda hit: 500 if hit.index == 5 else None))
        run = start_crawl(AllAtOnce, {"LOG_LEVEL": "INFO", **settings}, urls=site.urls(40_000))
        run.until(lambda site=site: len(site.hits) > 200, timeout=120)
        began = time.monotonic()
        with contextlib.redirect_stdout(io.StringIO()):
            run.interrupt().wait(120)
        print(f"Ctrl-C with 40,000 queued after a 500, {client}: {time.monotonic() - began:.1f} s")


def main(wanted: list[str]) -> None:
    row = "{:<26}{:>7}{:>8}{:>9}  {:<16}|{:>7}{:>8}{:>9}".format
    print(f"Of {GOOD} good pages, with the add-on | in plain Scrapy")
    print(row("", "pages", "failed", "seconds", "finish", "pages", "failed", "seconds"))
    names = [name for name in cases() if not wanted or any(word in name for word in wanted)]
    with ProcessPoolExecutor(JOBS) as pool:
        for name, cells in zip(names, pool.map(compare, names), strict=True):
            print(row(name, *cells), flush=True)
    if not wanted or "stop" in wanted:
        beside_a_waiting_host()
        stopping()
        stopping_after_a_failure()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(sys.argv[1:])
