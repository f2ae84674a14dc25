"""A ``JOBDIR`` for a crawl that is started again and again, as by cron.

Scrapy alone queues the start requests anew on every run of a job, and a finished job filters out
all that it has seen. Here an unfinished job goes on without repeating them, and any other is
cleared away for a new one.
"""

from __future__ import annotations

import json
import logging
import shutil
import time
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from queuelib.queue import FifoSQLiteQueue
from scrapy import Request, signals
from scrapy.exceptions import NotConfigured
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware
from scrapy.utils.misc import load_object

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.journal.config import JOB_FILE
from scrapy_resilience.losses.ending import has_work_left
from scrapy_resilience.losses.gaps import has_queue
from scrapy_resilience.settings import RECURRING_JOB

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from scrapy.settings import BaseSettings

logger = logging.getLogger(__name__)

VERSION = 1
STATE_FILE = "resilience-job.json"
#: Until ``start()`` has ended, the fingerprints of the requests that it has yielded, one a line.
STARTED_FILE = "resilience-job.started"
#: What a new job must not inherit. The servers' waits and the user's own files stay.
CLEARED = ("requests.seen*", "spider.state", JOB_FILE, STARTED_FILE)


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H-%M-%S", time.gmtime(time.time()))


@dataclass(kw_only=True)
class JobState:
    version: int = VERSION
    #: In UTC, and fit for a file name.
    started: str = field(default_factory=_now)
    #: While a run is going on, whether its queue would survive a kill.
    unfinished: bool = False
    start_ended: bool = False
    #: More of ``STARTED_FILE``, as release 0.2 stored them.
    queued: list[str] = field(default_factory=list)


class RecurringJob(BaseSpiderMiddleware):
    """Spider middlewares are built before the scheduler, so this one can still clear its files."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        if not RECURRING_JOB.read(crawler.settings) or scrapy_api.is_interactive(crawler):
            raise NotConfigured
        if not crawler.settings["JOBDIR"]:
            raise NotConfigured("RESILIENCE_RECURRING_JOB needs a JOBDIR")
        self._folder = Path(crawler.settings["JOBDIR"])
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self._folder / "resilience-job.lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise RuntimeError(f"Another run is still using the job in {self._folder}") from None
        self._state = self._load()
        if self._state.unfinished and (has_queue(self._folder) or not self._state.start_ended):
            logger.info("Going on with the job of %s", self._state.started)
        else:
            self._clear()
            self._state = JobState()
            logger.info("Starting a new job in %s", self._folder)
        crawler.spider.job_started = self._state.started  # type: ignore[union-attr]
        self._opened = False
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        crawler.signals.connect(self._spider_closed, signals.spider_closed)

    def _load(self) -> JobState:
        path = self._folder / STATE_FILE
        if not path.exists():  # Any job here was begun without the setting.
            return JobState(unfinished=has_queue(self._folder))
        try:
            state = JobState(**json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            state = None
        if state is None or state.version != VERSION:
            message = f"{path} is damaged or from a newer release. Delete the folder to start anew."
            raise RuntimeError(message)
        return state

    def _clear(self) -> None:
        if (queue := self._folder / "requests.queue").exists():
            shutil.rmtree(queue)
        for pattern in CLEARED:
            for path in self._folder.glob(pattern):
                path.unlink()

    def _save(self, *, unfinished: bool) -> None:
        self._state.unfinished = unfinished
        draft = self._folder / f"{STATE_FILE}.new"
        draft.write_text(json.dumps(asdict(self._state)))
        draft.replace(self._folder / STATE_FILE)

    def _spider_opened(self) -> None:
        self._opened = True
        self._save(unfinished=_survives_kill(self.crawler.settings))

    def _spider_closed(self, reason: str) -> None:
        try:
            if self._opened:  # Otherwise the job is as it was.
                self._save(unfinished=has_work_left(self.crawler, str(reason)))
        finally:
            self._lock.release()

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        state, crawler = self._state, self.crawler
        if state.start_ended:
            return
        assert crawler.request_fingerprinter is not None
        path = self._folder / STARTED_FILE
        with path.open("a+", buffering=1) as started:  # Line by line, to outlast a kill.
            started.seek(0)
            earlier = {*state.queued, *started.read().split()}
            async for request in start:
                if isinstance(request, Request):
                    fingerprint = crawler.request_fingerprinter.fingerprint(request).hex()
                    if fingerprint in earlier:
                        continue
                    # Once the crawl is closing, the scheduler may no longer keep it.
                    if not scrapy_api.is_closing(crawler):
                        print(fingerprint, file=started)
                yield request
        if not scrapy_api.is_closing(crawler):
            state.start_ended, state.queued = True, []
            self._save(unfinished=state.unfinished)
            path.unlink()


def _survives_kill(settings: BaseSettings) -> bool:
    """Scrapy's conditions, from 2.20. A dupefilter that forgets only lets pages come twice."""
    paths = [settings["SCHEDULER_DISK_QUEUE"], settings["SCHEDULER_START_DISK_QUEUE"]]
    in_sqlite = all(issubclass(load_object(path), FifoSQLiteQueue) for path in paths if path)
    return in_sqlite and scrapy_api.syncs_jobdir(settings)
