"""What is done to an application, and what the add-on must then achieve."""

from __future__ import annotations

import threading
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from .application import Application
from .crawl import ADDON, Crawl, crawl


@dataclass(frozen=True)
class Trouble:
    """Behind nginx's cache, always."""

    limit: bool = False
    down: float = 0  # seconds for which the backend is stopped, a third of the way through
    warm: bool = False


HEALTHY = ["healthy", "login"]
TROUBLES = {
    "limited": Trouble(limit=True),
    "restart": Trouble(limit=True, down=2),
    "outage": Trouble(down=15, warm=True),
}


@dataclass
class Result:
    app: str
    scenario: str
    plain: list[Crawl]
    addon: list[Crawl] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    def missing(self) -> int:
        return max((self.plain[0].items - run.items).total() for run in self.addon)

    def extra(self) -> int:
        return max((run.items - self.plain[0].items).total() for run in self.addon)

    def require(self, holds: bool, miss: str) -> None:
        if not holds and miss not in self.misses:
            self.misses.append(miss)

    def judge_items(self) -> None:
        self.require(not self.missing() and not self.extra(), "other items")
        self.require(all(run.status is not None for run in self.addon), "timed out")
        self.require(not any(run.status for run in self.addon), "crashed")


@dataclass
class Bench:
    app: Application
    folder: Path
    timeout: float

    def __post_init__(self) -> None:
        # An application renders and compiles on the first visit, which no client should pay for.
        self._plain_crawl("warm-up")

    def healthy(self, scenario: str, repeat: int, timed: bool) -> Result:
        self.app.serve()
        login = scenario == "login"
        result = Result(self._name, scenario, [])
        for n in range(repeat):
            result.plain.append(self._plain_crawl(f"{scenario}-plain-{n}", login))
            result.addon.append(self._crawl(f"{scenario}-addon-{n}", ADDON, login=login))
        items = result.plain[0].items
        result.require(all(run.items == items for run in result.plain), "plain Scrapy varies")
        result.judge_items()
        plain, addon = (max(len(run.hits) for run in runs) for runs in (result.plain, result.addon))
        result.require(addon <= 1.01 * plain, "more requests")
        plain, addon = (max(run.seconds for run in runs) for runs in (result.plain, result.addon))
        result.require(not timed or addon <= 1.15 * plain + 1, "slower")
        return result

    def troubled(self, scenario: str, repeat: int) -> Result:
        trouble = TROUBLES[scenario]
        result = Result(self._name, scenario, [self._reference])
        for n in range(repeat):
            run = self._troubled_crawl(f"{scenario}-addon-{n}", trouble)
            result.addon.append(run)
            met = Counter(hit.status for hit in run.hits) + Counter(hit.cache for hit in run.hits)
            result.require(not trouble.limit or met["503"] > 0, "limit not met")
            result.require(not trouble.down or met["502"] > 0, "outage not met")
            result.require(not trouble.warm or met["HIT"] > 0, "cache not met")
        result.judge_items()
        return result

    def _troubled_crawl(self, name: str, trouble: Trouble) -> Crawl:
        self.app.serve(cache=True, limit=trouble.limit)
        if trouble.warm:
            self._warm_cache()
        if not trouble.down:
            return self._crawl(name, ADDON)
        over = threading.Event()
        third = len(self.app.nginx.hits()) + len(self._reference.hits) // 3
        with ThreadPoolExecutor() as pool:
            outage = pool.submit(self._take_down, third, trouble.down, over)
            try:
                return self._crawl(name, ADDON)
            finally:
                over.set()
                outage.result()

    def _take_down(self, after: int, seconds: float, over: threading.Event) -> None:
        """The seconds count from the first 502, so that no pause of the crawl can skip them."""
        hits = self.app.nginx.hits
        while len(hits()) < after and not over.wait(0.05):
            pass
        self.app.stop()
        while all(hit.status != "502" for hit in hits()) and not over.wait(0.05):
            pass
        over.wait(seconds)
        self.app.restart()

    def _warm_cache(self) -> None:
        """Visitors have seen the front page, and one in four of the others."""
        pages = sorted(hit.path for hit in self._reference.hits if hit.status == "200")
        visitor = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for path in ["/", *pages[::4]]:
            with visitor.open(self.app.url + path, timeout=self.timeout) as response:
                response.read()

    @cached_property
    def _reference(self) -> Crawl:
        self.app.serve()
        return self._plain_crawl("reference")

    def _plain_crawl(self, name: str, login: bool = False) -> Crawl:
        """Checked, since two crawls that both fail must not pass as equal."""
        run = self._crawl(name, {}, login=login)
        items = "\n".join(run.items)
        if run.status != 0 or '"facts": ["' not in items or (login and '"user": "' not in items):
            log = (self.folder / name / "scrapy.log").read_text()[-2000:]
            raise RuntimeError(f"plain Scrapy did not get {self._name}'s articles:\n{log}")
        return run

    def _crawl(self, name: str, settings: dict[str, str], login: bool = False) -> Crawl:
        return crawl(self.app, self.folder / name, settings, timeout=self.timeout, login=login)

    @property
    def _name(self) -> str:
        return type(self.app).__name__
