"""Asking a spider what it would start with, without letting it do anything else."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from types import SimpleNamespace
from typing import Any, cast

from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.signalmanager import SignalManager
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.extension import ALL_BILLED, BROWSER_META, HANDLER, is_billed
from scrapy_resilience.diagnosis.repeat import is_harmless, is_lasting

#: ``start()`` may be endless, and a sample of each host says as much as all of its pages.
MAX_YIELDED, MAX_SAMPLED, MAX_PER_HOST = 1000, 100, 5
#: Python's audit events. Through a connection, reading a queue cannot be told from emptying it.
_EFFECTS = {
    **dict.fromkeys(("os.remove", "os.rename", "os.rmdir", "os.truncate"), "change a file"),
    **dict.fromkeys(("socket.connect", "socket.sendto"), "connect to a server"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "run a program"),
    "sqlite3.connect": "open a database",
}


class NoTargets(ValueError):
    def __init__(self, why: str) -> None:
        super().__init__(f"The spider {why}. Name a URL to probe, or set RESILIENCE_PREFLIGHT.")


def _refuse(request: Request) -> None:
    raise PermissionError("a preflight does not let it download")


class _Detached:
    """The crawler as the spider sees it: no signal reaches the spider, and no engine obeys it."""

    def __init__(self, crawler: Crawler, requests: list[Any]) -> None:
        self._crawler, self.signals = crawler, SignalManager(self)
        self.engine = SimpleNamespace(
            needs_backout=lambda: False,
            crawl=requests.append,
            download=_refuse,
            download_async=_refuse,
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._crawler, name)


class Rehearsal:
    def __init__(self, spidercls: type[Spider], arguments: dict[str, str]) -> None:
        self._spidercls, self.arguments = spidercls, arguments
        self._yielded: list[Any] = []
        self._guarding = False
        self._problem = ""
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._guarding:
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if effect := "write a file" if writes else _EFFECTS.get(event):
                # An OSError, which Python ignores where it only meant to cache a module.
                raise PermissionError(f"a preflight does not let it {effect}")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        self._guarding = True
        try:
            yield
        except Exception as error:
            self._problem = f"raises {type(error).__name__}: {error}"
        finally:
            self._guarding = False

    def build(self, crawler: Crawler) -> Spider | None:
        """The spider, whose attributes the project's middlewares may need."""
        spider = None
        if crawler.settings.getbool(ALL_BILLED):
            self._problem = "has each request billed"
            return None
        with self._guarded():
            detached = cast("Crawler", _Detached(crawler, self._yielded))
            spider = self._spidercls.from_crawler(detached, **self.arguments)
            self._start = spider.start
        # Older spiders connect their handlers to the signals of every sender.
        dispatcher.connections.pop(id(dispatcher.Any), None)
        return spider

    async def start_requests(self, until: float) -> list[Request]:
        """A sample of those that have come by then, and are safe to send."""
        if not self._problem:
            tasks = clock.Tasks()
            tasks.start(self._read(until))
            while tasks and clock.now() < until:
                await clock.sleep(0.01)
            tasks.cancel()
            await clock.sleep(0)  # for its ``finally`` blocks, which are still guarded
            self._guarding = False
        requests = [each for each in self._yielded if isinstance(each, Request)]
        if sample := _sample(filter(_is_spare, requests)):
            return sample
        unsafe = "starts with no GET that is harmless to repeat"
        raise NoTargets(self._problem or (unsafe if requests else "gives no start request"))

    async def _read(self, until: float) -> None:
        with self._guarded():
            async with aclosing(cast("Any", self._start())) as start:
                async for each in start:
                    self._yielded.append(each)
                    if len(self._yielded) >= MAX_YIELDED or clock.now() > until:
                        break


def _is_spare(request: Request) -> bool:
    special = is_billed(request) or any(map(request.meta.get, (*BROWSER_META, HANDLER)))
    plain = urlparse_cached(request).scheme in ("http", "https") and "body_file" not in request.meta
    return plain and not special and is_harmless(request) and is_lasting(request.url)


def _sample(requests: Iterator[Request]) -> list[Request]:
    taken: Counter[str] = Counter()
    sample: dict[str, Request] = {}
    for request in requests:
        host = urlparse_cached(request).netloc
        if request.url not in sample and taken[host] < MAX_PER_HOST and len(sample) < MAX_SAMPLED:
            taken[host] += 1
            sample[request.url] = request
    return list(sample.values())
