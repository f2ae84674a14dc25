"""Show that memory stays flat in long crawls, with a download handler that needs no network.

    python benchmarks/memory.py [--requests 100000]

long    memory in the course of that many requests
jobdir  memory while that many are queued in JOBDIR behind a spent limit
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import scrapy
from fake import ADDON, FAKE, in_new_process, megabytes, run
from scrapy import Request
from scrapy.exceptions import CloseSpider
from scrapy.http import Response

HOSTS, QUEUED = 10, 100
SAMPLES: list[float] = []


class Long(scrapy.Spider):
    name = "memory"
    count: int

    def request(self, n: int, host: int) -> Request:
        if (n + 1) % (self.count // 5) == 0:
            SAMPLES.append(megabytes("VmRSS"))
        return Request(f"http://host{host}.invalid/item/{n}", cb_kwargs={"n": n})

    async def start(self) -> AsyncIterator[Request]:
        for n in range(QUEUED):
            yield self.request(n, n % HOSTS)

    def parse(self, response: Response, n: int) -> Request | None:
        return self.request(n + QUEUED, n % HOSTS) if n + QUEUED < self.count else None


class Backlog(Long):
    async def start(self) -> AsyncIterator[Request]:
        for n in range(self.count):
            yield self.request(n, 0)
        raise CloseSpider

    def parse(self, response: Response, n: int) -> None:
        pass


def long(count: int) -> None:
    crawler = run(Long, FAKE | ADDON, count=count)
    assert crawler.stats.get_value("response_received_count") >= count


def jobdir(count: int) -> None:
    settings = {**FAKE, **ADDON, "JOBDIR": "job", "RESILIENCE_LIMITS": {"host0.invalid": "5/hour"}}
    crawler = run(Backlog, settings, count=count)
    assert crawler.stats.get_value("scheduler/enqueued/disk") >= count


PARTS = {"long": long, "jobdir": jobdir}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    count = parser.parse_args().requests

    def measure(part: str) -> str:
        with tempfile.TemporaryDirectory() as folder:
            samples = in_new_process(__file__, folder, part, count)
        return f"{part}: {', '.join(f'{mb:.1f}' for mb in samples)} MB at each fifth of {count:,}"

    with ThreadPoolExecutor() as pool:
        print(*pool.map(measure, PARTS), sep="\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        PARTS[sys.argv[2]](int(sys.argv[3]))
        print(json.dumps(SAMPLES))
    else:
        main()
