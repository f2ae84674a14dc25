"""The preflight on its own: a crawler with nothing but a downloader, and a hard deadline."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from scrapy import Spider
from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import BaseSettings, Settings, default_settings

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.journal.config import masked_names
from scrapy_resilience.journal.sources import setting_fields, spider_fields
from scrapy_resilience.masking import printable
from scrapy_resilience.masking.fields import request_fields
from scrapy_resilience.masking.text import scrub_fields
from scrapy_resilience.preflight import report
from scrapy_resilience.preflight.config import PreflightConfig
from scrapy_resilience.preflight.prober import Prober
from scrapy_resilience.preflight.rehearsal import Rehearsal
from scrapy_resilience.preflight.run import TICK, Run
from scrapy_resilience.proxies.config import proxy_checker
from scrapy_resilience.proxies.proxy import Proxy

#: 1 is what a traceback gives, and 2 is misuse.
EXIT_CODES = {"HEALTHY": 0, "DEGRADED": 3, "CRITICAL": 4}
CRASHED, MISUSED, INTERRUPTED = 1, 2, 130
#: Kept from the deadline for writing the report and leaving, and more of it for a long list.
MARGIN, MARGIN_PER_ROW = 0.4, 0.0002
#: How long Scrapy may take to close once the report is out.
CLOSING = 1.0


class DownloaderOnly:
    """The last add-on. Nothing of a crawl may run: no feed is emptied, no job resumed."""

    def update_settings(self, settings: Settings) -> None:
        for name in ("EXTENSIONS", "EXTENSIONS_BASE", "ITEM_PIPELINES", "SPIDER_MIDDLEWARES"):
            settings.set(name, BaseSettings(), priority=1000)
        for name in ("JOBDIR", "RESILIENCE_JOURNAL", "RESILIENCE_PROXIES", "RESILIENCE_REDIS_URL"):
            settings.set(name, None, priority=1000)
        settings.set("HTTPCACHE_ENABLED", False, priority=1000)
        for name in ("SCHEDULER", "SCHEDULER_PRIORITY_QUEUE", "DUPEFILTER_CLASS", "STATS_CLASS"):
            settings.set(name, getattr(default_settings, name), priority=1000)


class Standalone:
    def __init__(
        self, config: PreflightConfig, proxies: Sequence[Proxy], out: TextIO, began: float
    ) -> None:
        self._config, self._proxies, self._out, self._began = config, proxies, out, began
        rows = len(proxies) + len(config.targets)
        self._margin = min(MARGIN + MARGIN_PER_ROW * rows, config.deadline / 4)
        self._ends = began + config.deadline - self._margin
        self._run = Run(config, proxies, self._ends - clock.now())
        self._reporting = threading.Lock()
        self._ended = threading.Event()
        self._closed = threading.Event()
        self._exit_code: int | None = None
        #: Kept until the engine stops, which is when its download handlers are closed.
        self._prober: Prober | None = None

    def run(
        self, process: CrawlerProcessBase, rehearsal: Rehearsal | None, *, per_address: bool
    ) -> int:
        """With a ``rehearsal``, the targets are its spider's start requests."""

        async def start() -> AsyncIterator[Any]:
            await self._probe(crawler, rehearsal, per_address)
            return
            yield

        class PreflightSpider(Spider):
            name = "preflight"

            @classmethod
            def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Any:
                spider = (rehearsal and rehearsal.build(crawler)) or super().from_crawler(crawler)
                spider.start = start  # type: ignore[method-assign]
                return spider

        threading.Thread(target=self._watch, daemon=True).start()
        process.settings["ADDONS"].set(DownloaderOnly, 1_000_000, priority="cmdline")
        try:
            process.crawl(crawler := process.create_crawler(PreflightSpider))
            process.start()
        finally:
            self._settle(CRASHED)
        if self._ends - clock.now() < CLOSING:
            os._exit(self._exit_code or 0)  # Python's own way out takes too long
        self._closed.set()
        return self._exit_code or 0

    async def _probe(
        self, crawler: Crawler, rehearsal: Rehearsal | None, per_address: bool
    ) -> None:
        # Only now are the handlers known: add-ons and the lack of a reactor change them.
        check = proxy_checker(crawler.settings)
        try:
            for proxy in self._proxies:
                check(proxy)
            if rehearsal:
                await self._rehearse(crawler, rehearsal)
            self._prober = Prober(crawler, self._config.timeout, per_address=per_address)
            await self._run.send(self._prober)
        except ValueError as error:
            message = printable(scrub_fields(str(error), self._config.secrets))
            print(message, file=sys.stderr, flush=True)
            self._settle(MISUSED)
        finally:
            self._run.stop()
            if not scrapy_api.engine_of(crawler).running:
                self._settle(INTERRUPTED)
        self._report()

    async def _rehearse(self, crawler: Crawler, rehearsal: Rehearsal) -> None:
        assert crawler.spider is not None
        names = masked_names(crawler.settings)
        secrets = [*self._config.secrets, *spider_fields(crawler.spider, names)]
        secrets += setting_fields(BaseSettings(dict(rehearsal.arguments)), names)
        # The spider may have changed the settings as it was built.
        config = PreflightConfig.from_settings(crawler.settings)
        self._config = self._config._replace(secrets=tuple(secrets))
        requests = await rehearsal.start_requests(clock.now() + (self._ends - clock.now()) / 4)
        secrets += (field for request in requests for field in request_fields(request, names))
        by_url = {request.url: request for request in requests}
        config = config._replace(targets=tuple(by_url), requests=by_url, secrets=tuple(secrets))
        with self._reporting:
            self._config, self._run = config, Run(config, self._proxies, self._ends - clock.now())

    def _settle(self, exit_code: int) -> None:
        with self._reporting:
            if self._exit_code is None:
                self._exit_code = exit_code
                self._ended.set()

    def _report(self) -> None:
        with self._reporting:
            if self._exit_code is not None:
                return
            elapsed = clock.now() - self._began
            # The event loop may still be noting answers while the watchdog reports.
            probes = [replace(probe) for probe in self._run.probes]
            figures = report.document(probes, self._proxies, self._config, elapsed)
            self._exit_code = EXIT_CODES[figures["status"]]
            with suppress(BrokenPipeError):  # as under ``| head``
                print(report.table(figures), file=sys.stderr, flush=True)
                print(json.dumps(figures, indent=2), file=self._out, flush=True)
            self._ended.set()

    def _watch(self) -> None:
        """Keep the deadline even if the event loop is blocked, or a DNS thread never ends."""
        latest = self._ends + self._margin / 4
        while clock.now() < latest and not self._ended.is_set():
            self._ended.wait(TICK)
        self._report()
        if not self._closed.wait(min(CLOSING, latest - clock.now())):
            os._exit(self._exit_code or 0)


def process_began() -> float:
    """When the command was started, since the deadline includes Python's and Scrapy's imports."""
    age = working = time.process_time()
    with suppress(OSError, AttributeError):  # only Linux tells the time spent waiting for a CPU
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    # A wrapper script that ends in ``exec`` is the same process, however long it ran.
    return clock.now() - min(age, 8 * working)
