"""The extension that records a crawl's failures."""

from __future__ import annotations

import functools
import logging
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

from scrapy import Request, Spider
from scrapy import signals as scrapy_signals
from scrapy.exceptions import NotConfigured
from scrapy.settings import SETTINGS_PRIORITIES
from scrapy.utils.asyncio import run_in_thread
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.project import inside_project

from scrapy_resilience import signals
from scrapy_resilience.crawl.internals import is_interactive
from scrapy_resilience.crawl.traffic import Traffic
from scrapy_resilience.diagnosis import Diagnosis, Kind, Repeats
from scrapy_resilience.journal.config import journal_file, journal_folder, masked_names
from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.identity import Identities, as_number
from scrapy_resilience.journal.records import (
    PENDING,
    Cause,
    Ended,
    Failed,
    Fetched,
    Record,
    Resolved,
    Stored,
)
from scrapy_resilience.journal.sources import START_REQUESTS
from scrapy_resilience.journal.store import Store
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.journal.writer import Writer
from scrapy_resilience.masking import printable
from scrapy_resilience.settings import parse_methods, read
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self

logger = logging.getLogger(__name__)

#: From here on, recording a queue takes long enough to look like a hang.
MANY_UNSENT = 10_000
#: On a replayed request until it is answered: its entry's ``id`` and ``cause``, and more.
REPLAY_KEY = "resilience_replay"
#: In a replay, the first run of the crawl that a request descends from.
SINCE_KEY = "resilience_since"
#: Keys that tell a start request from a retry, a redirect or a link that has copied its ``meta``.
_SECOND_HAND = ("depth", "download_latency", "redirect_times", "resilience_diagnosis")
COUNTS = {
    "requests": "downloader/request_count",
    "responses": "response_received_count",
    "items": "item_scraped_count",
    "retries": "retry/count",
    "lost": "resilience/lost",
}


class Journal:
    context: EncodingContext
    identities: Identities
    _writer: Writer

    def __init__(self, crawler: Crawler) -> None:
        folder = None if is_interactive(crawler) else journal_folder(crawler.settings)
        self._names = masked_names(crawler.settings)
        if folder is None:
            raise NotConfigured
        self._crawler, self._folder = crawler, folder
        self._reporter = Traffic.of(crawler).reporter
        #: ``scrapy replay`` sets this, before the spider opens, to the file that it replays.
        self.replaying: Path | None = None
        self._lost: WeakSet[Request] = WeakSet()
        self._scheduled = self._unsent = 0
        self._idempotent = read(crawler.settings, "RESILIENCE_IDEMPOTENT_METHODS", parse_methods)
        # Weak: a response in the request's meta would count toward RESPONSE_MAX_ACTIVE_SIZE.
        self._last: tuple[ref[Request], Callable[[object], str | None], Stored] | None = None
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @property
    def working(self) -> bool:
        return self._writer.working

    def add(self, record: Record) -> None:
        if self._writer.working:
            self._writer.add(record)

    def has_lost(self, request: Request) -> bool:
        return request in self._lost

    def _opened(self, spider: Spider) -> None:
        crawler = self._crawler
        assert crawler.request_fingerprinter
        self.context = EncodingContext(crawler.settings, spider, self._names)
        sources = self.context.sources
        self.identities = Identities(self._names, sources, crawler.request_fingerprinter)
        path = self.replaying or journal_file(self._folder, spider.name)
        jobdir = Path(job).absolute() if (job := crawler.settings["JOBDIR"]) else None
        replay, now = bool(self.replaying), time.time()
        store = functools.partial(
            Store, path, spider.name, replay=replay, jobdir=jobdir, started=now
        )
        self._writer = Writer(path, store)
        self._reporter.see_failures = self._command(spider, path)
        handlers: dict[object, Callable[..., object]] = {
            signals.attempt_failed: self._attempt_failed,
            signals.request_lost: self.request_lost,
            signals.request_recovered: self._request_recovered,
            scrapy_signals.response_received: self._response_received,
            # Connected this late, it runs after the handler that reports what was still queued.
            scrapy_signals.spider_closed: self._closed,
        }
        if not replay:
            handlers[scrapy_signals.request_scheduled] = self._request_scheduled
        for signal, handler in handlers.items():
            crawler.signals.connect(handler, signal)

    def _command(self, spider: Spider, path: Path) -> str:
        # ``scrapy failures`` knows the project's settings, but not this spider's or this command's.
        priority = self._crawler.settings.getpriority("RESILIENCE_JOURNAL") or 0
        elsewhere = priority > SETTINGS_PRIORITIES["project"] or (priority and not inside_project())
        option = ["--journal", str(path)] if elsewhere else ["--spider", spider.name]
        return shlex.join(["scrapy", "failures", *option])

    def _request_scheduled(self, request: Request) -> None:
        meta = request.meta
        if meta.get("is_start_request") and meta.keys().isdisjoint(_SECOND_HAND):
            self.context.sources.add_start_request(request)
        self._scheduled += 1
        if self._scheduled == 2 * START_REQUESTS:
            self._crawler.signals.disconnect(
                self._request_scheduled, scrapy_signals.request_scheduled
            )

    def _response_received(self, request: Request) -> None:
        if not self._writer.working or (self._lost and request in self._lost):
            return
        identity = self.identities.of(request)
        self._writer.add_done(identity)
        meta = request.meta
        if "redirect_urls" in meta and request.method == "GET":
            self._writer.add_done(self.identities.of_url(meta["redirect_urls"][0], meta))
        if self.replaying:
            if replayed := meta.pop(REPLAY_KEY, None):
                self.add(Resolved(replayed["id"], "replayed"))
            elif not request.dont_filter:
                self.add(Fetched(as_number(identity)))

    def _attempt_failed(self, request: Request, diagnosis: Diagnosis, failure_id: str) -> None:
        self._record(request, diagnosis, failure_id, PENDING)

    def request_lost(
        self, request: Request, diagnosis: Diagnosis | None, failure_id: str, outcome: Outcome
    ) -> None:
        self._lost.add(request)
        self._unsent += outcome == Outcome.UNSENT
        if self._unsent == MANY_UNSENT and outcome == Outcome.UNSENT:
            logger.info("Recording the unsent requests. Stopping the process now would lose them.")
        self._record(request, diagnosis, failure_id, str(outcome))

    def _request_recovered(self, request: Request, failure_id: str) -> None:
        self._lost.discard(request)
        self.add(Resolved(failure_id, "retried"))

    def _record(
        self, request: Request, diagnosis: Diagnosis | None, failure_id: str, outcome: str
    ) -> None:
        if not self._writer.working:
            return
        if not self._last or self._last[0]() is not request:
            encoder, stored = self._encode(request)
            self._last = (ref(request), encoder.shown, stored)
        _, shown, stored = self._last
        cause = Cause()
        if diagnosis:
            # An unsent request is given the diagnosis of another, whose ID is not its own.
            own_id = diagnosis.request_id if outcome != Outcome.UNSENT else None
            code, detail = shown(diagnosis.code), shown(diagnosis.detail)
            request_id = shown(own_id) or failure_id
            cause = Cause(request_id, diagnosis.status, str(diagnosis.kind), code, detail)
        replayed = request.meta.pop(REPLAY_KEY, None) if self.replaying else None
        if replayed and outcome == Outcome.UNSENT:  # Nothing new has happened to it.
            cause = Cause(*replayed["cause"])
            outcome = Outcome.UNKNOWN.value if replayed["unknown"] else outcome
        since = request.meta.get(SINCE_KEY) if self.replaying else None
        by_identity = not (self.replaying and (replayed or request.dont_filter))
        self.add(Failed(failure_id, time.time(), outcome, cause, stored, since, by_identity))
        if replayed:
            self.add(Resolved(replayed["id"], "superseded"))

    def _encode(self, request: Request) -> tuple[Encoder, Stored]:
        reason: str | None
        try:
            encoder = Encoder(request, self.context)
        except Exception as error:  # An object in ``meta`` may raise anything when it is read.
            encoder = Encoder(request.replace(meta=None, cb_kwargs=None), self.context)
            body, reason = None, f"its meta or cb_kwargs raised {type(error).__name__}"
        else:
            body, reason = self._serialize(encoder)
        url = encoder.shown_url()
        callback = self.context.method_name(request.callback) if request.callback else "parse"
        return encoder, Stored(
            identity=as_number(self.identities.of(request)),
            method=printable(request.method),
            url=url,
            host=encoder.shown(urlparse_cached(request).hostname) or "",
            callback=callback,
            repeatable=self.is_repeatable(request),
            unreplayable=reason and encoder.shown(reason),
            request=body,
        )

    def _serialize(self, encoder: Encoder) -> tuple[str | None, str | None]:
        try:
            return encoder.encode(logged_in=self.identities.saw_login), None
        except Unreplayable as error:
            return None, str(error)
        except Exception as error:
            return None, f"storing it raised {type(error).__name__}"

    def is_repeatable(self, request: Request) -> bool:
        """Whether it may be sent again even if nothing is known of its last attempt."""
        return Repeats(self._idempotent).is_safe(request, Diagnosis(kind=Kind.TRANSIENT))

    async def _closed(self, reason: str) -> None:
        stats: Any = self._crawler.stats
        counts = {name: stats.get_value(key, 0) for name, key in COUNTS.items()}
        # Other handlers of this signal, which may report losses, get their turn meanwhile.
        await run_in_thread(time.sleep, 0)
        self.add(Ended(printable(str(reason)), counts))
        await run_in_thread(self._writer.close)
