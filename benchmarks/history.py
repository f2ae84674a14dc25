"""Measure what counting costs a crawl, and how long ``scrapy status`` takes.

    python benchmarks/history.py [--pairs 9] [--requests 5000] [--spiders 500] [--runs 100]

Each pair is two crawls with the add-on, one of them without its two counting middlewares, which
share one core at the same time, as in overhead.py. Needs Linux.
"""

from __future__ import annotations

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from fake import ADDON
from overhead import Case, pair

from scrapy_resilience.history.harvest import Harvest, RouteCounts
from scrapy_resilience.journal.records import USUAL, Ended, Harvested
from scrapy_resilience.journal.store import Store

COUNTING = (
    "scrapy_resilience.history.middleware.HistoryMiddleware",
    "scrapy_resilience.losses.redirects.UnfollowedRedirects",
)


class NoCounting:
    """An add-on that turns the counting off."""

    def update_settings(self, settings: Any) -> None:
        for path in COUNTING:
            settings["SPIDER_MIDDLEWARES"].set(path, None, "project")


class Products:
    """A spider middleware that makes the spider's one item into so many, of ten fields each."""

    def __init__(self, count: int) -> None:
        self.count = count

    @classmethod
    def from_crawler(cls, crawler: Any) -> Products:
        return cls(crawler.settings["PRODUCTS"])

    async def process_spider_output(self, response: Any, result: Any) -> Any:
        async for page in result:
            for n, entry in enumerate(page["items"][: self.count]):
                more = {f"field{k}": f"text {k} {n}" for k in range(6)}
                yield {"url": response.url, "sku": hash(response.url), **entry, **more}


def counting_cost(items: int, requests: int) -> list[float]:
    """Only the plain client keeps a case's ``ADDONS``, and so has the add-on without counting."""
    settings = {
        "ADDONS": {**ADDON["ADDONS"], "history.NoCounting": 200},
        "SPIDER_MIDDLEWARES": {"history.Products": 1100},
        "PRODUCTS": items,
    }
    sides = pair(Case("", "item", requests, settings, queued=False, one_core=True), "")
    assert [side["pages"] for side in sides] == [items * requests] * 2
    return [side["cpu"] for side in sides]


def write_project(folder: Path, spiders: int, runs: int) -> None:
    (folder / "scrapy.cfg").write_text("[settings]\ndefault = settings\n")
    (folder / "settings.py").write_text("SPIDER_MODULES = ['spiders']\n")
    (folder / "spiders").mkdir()
    (folder / "spiders/__init__.py").touch()
    routes = {f"shop.example/route{n}/*": RouteCounts(40, 40, 40, 40) for n in range(10)}
    filled = {"parse": Counter({f"field{n}": 400 for n in range(20)})}
    counts = Harvest(items=400, routes=routes, kinds=Counter(parse=400), filled=filled).to_json()
    first = folder / "first.sqlite3"
    for n in range(runs):
        store = Store(
            first, "s", replay=False, jobdir=None, started=time.time() - (runs - n) * 3600
        )
        store.write(
            [Harvested("", USUAL, 400, 400, counts), Ended("finished", {"items": 400})], b""
        )
        store.close()
    (journals := folder / ".scrapy/resilience").mkdir(parents=True)
    for n in range(spiders):
        source = f"import scrapy\n\nclass Spider(scrapy.Spider):\n    name = 's{n}'\n"
        (folder / f"spiders/s{n}.py").write_text(source)
        shutil.copy(first, journals / f"s{n}.sqlite3")


def time_command(folder: str, command: str, lines: int) -> str:
    walls, cpus = [], []
    for _ in range(6):
        began, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        out = subprocess.check_output([sys.executable, "-m", "scrapy", command], cwd=folder)
        assert out.count(b"\n") == lines
        walls.append(time.monotonic() - began)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return f"scrapy {command}: {median(walls[1:]):.2f} s, {median(cpus[1:]):.2f} s of CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("pairs", 9), ("requests", 5000), ("spiders", 500), ("runs", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), args.spiders, args.runs)
        print(time_command(folder, "list", args.spiders))
        print(time_command(folder, "status", args.spiders + 1))
    for items, requests in ((1, args.requests), (20, args.requests // 2)):
        pairs = [counting_cost(items, requests) for _ in range(args.pairs)]
        ratios = sorted(counting / without for without, counting in pairs)
        print(
            f"{items} items a page: {median(p[0] for p in pairs) / requests * 1e6:.0f} µs without;"
            f" ratio {median(ratios):.3f}, from {ratios[0]:.3f} to {ratios[-1]:.3f}"
        )


if __name__ == "__main__":
    main()
