"""The extension that records a crawl's failures."""

from __future__ import annotations

import functools
import logging
import shlex
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from scrapy import Request, Spider
from scrapy import signals as scrapy_signals
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.settings import SETTINGS_PRIORITIES
from scrapy.utils.project import inside_project
from twisted.python.failure import Failure

from scrapy_resilience import losses, signals
from scrapy_resilience.bounded import trim
from scrapy_resilience.component import Component
from scrapy_resilience.crawl.extension import Core, state
from scrapy_resilience.crawl.scrapy_api import in_thread, is_interactive, spider_arguments
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.journal.arguments import (
    arguments_digest,
    storable_arguments,
    without_credentials,
)
from scrapy_resilience.journal.config import journal_file, masked_names
from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.followed import FOLLOWED_KEY, Links, count_kinds
from scrapy_resilience.journal.identity import Identities
from scrapy_resilience.journal.logins import is_login
from scrapy_resilience.journal.packing import Packer
from scrapy_resilience.journal.records import (
    BARREN,
    PENDING,
    Cause,
    Ended,
    Failed,
    Fetched,
    Noted,
    Record,
    Resolved,
    Stored,
)
from scrapy_resilience.journal.redirects import to_replay, wanted
from scrapy_resilience.journal.samples import Samples
from scrapy_resilience.journal.sources import START_REQUESTS
from scrapy_resilience.journal.spiders import replay_target
from scrapy_resilience.journal.store import Store
from scrapy_resilience.journal.writer import Writer
from scrapy_resilience.losses import events
from scrapy_resilience.losses.gaps import Gap, GapKind
from scrapy_resilience.masking.fields import request_fields
from scrapy_resilience.settings import journal_folder
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

#: From here on, recording a queue takes long enough to look like a hang.
MANY_UNSENT = 10_000
#: Requests in retry of which it is remembered that they are stored.
MAX_PENDING = 10_000
#: On a replayed request until it is answered: its entry's ``id`` and ``cause``, and more.
REPLAY_KEY = "resilience_replay"
#: In a replay, the first run of the crawl that a request descends from.
SINCE_KEY = "resilience_since"
#: On the requests by which a replay logs in. Their pages are not scraped, so they are not recorded.
LOGIN_KEY = "resilience_login"
#: Keys that tell a start request from a retry, a redirect or a link that has copied its ``meta``.
_SECOND_HAND = ("depth", "download_latency", "redirect_times", state.DIAGNOSIS)
#: Under ``resilience/``, the stats that are stored for the report.
FINDINGS = ("conclusions/", "keys/")
COUNTS = {
    "requests": "downloader/request_count",
    "responses": "response_received_count",
    "items": "item_scraped_count",
    "retries": "retry/count",
    "lost": "resilience/lost",
}


class Journal(Component):
    context: EncodingContext
    identities: Identities
    samples: Samples
    path: Path
    started: float
    _packer: Packer
    _writer: Writer

    def __init__(self, crawler: Crawler) -> None:
        folder = None if is_interactive(crawler) else journal_folder(crawler.settings)
        self._names = masked_names(crawler.settings)
        if not is_interactive(crawler):
            # The summary needs the watchers even where the journal is off.
            ledger = losses.watch(crawler)
            self._snapshots, self._injections = ledger.snapshots, ledger.injections
        if folder is None:
            raise NotConfigured
        self._crawler, self._folder = crawler, folder
        given = spider_arguments(crawler)
        self.arguments = arguments_digest(given, self._names)
        self._given, self._given_noted = storable_arguments(given, self._names), False
        self._reporter = Core.of(crawler).reporter
        #: ``scrapy replay`` sets this, before the spider opens, to the file that it replays.
        self.replaying: Path | None = None
        self._lost: WeakSet[Request] = WeakSet()
        #: In a replay, the answered requests that have resolved an entry: its ID and its kind.
        self.resolving: WeakKeyDictionary[Request, tuple[str, str | None]] = WeakKeyDictionary()
        #: Is shown each entry that is recorded as lost.
        self.on_loss: Callable[[Failed], None] = lambda entry: None
        self._scheduled = self._unsent = 0
        #: By failure ID: what is stored, and the last cause as it was and as it is shown.
        self._pending: dict[str, tuple[Stored, Cause, Cause]] = {}
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._ended, events.crawl_ended)

    @property
    def working(self) -> bool:
        return self._writer.working

    def is_lost(self, request: Request) -> bool:
        # The core notes every failure in ``meta``, which spares a healthy page the look-up.
        return state.STATE in request.meta and request in self._lost

    def add(self, record: Record) -> None:
        if self._writer.working:
            self._writer.add(record)
            if isinstance(record, Failed) and record.outcome != PENDING:
                self.on_loss(record)

    def _opened(self, spider: Spider) -> None:
        crawler = self._crawler
        assert crawler.request_fingerprinter
        self.context = EncodingContext(crawler.settings, spider, self._names)
        sources = self.context.sources
        self.identities = Identities(self._names, sources, crawler.request_fingerprinter)
        self._packer = Packer(self.context, self.identities, self.is_repeatable)
        self.samples = Samples(self.context)
        self.path = path = self.replaying or journal_file(self._folder, spider.name)
        jobdir = Path(job).absolute() if (job := crawler.settings["JOBDIR"]) else None
        replay, self.started = bool(self.replaying), time.time()
        store = functools.partial(
            Store,
            path,
            spider.name,
            replay=replay,
            jobdir=jobdir,
            started=self.started,
            target=replay_target(spider),
            arguments=self.arguments,
        )
        self._writer = Writer(path, store)
        self._reporter.see_failures = self._command(spider, path)
        handlers: dict[object, Callable[..., object]] = {
            signals.attempt_failed: self._attempt_failed,
            signals.request_lost: self._request_lost,
            signals.request_recovered: self._request_recovered,
            scrapy_signals.response_received: self._response_received,
            events.file_missing: self._file_missing,
            scrapy_signals.spider_error: self._raised,
            scrapy_signals.item_error: self._raised,
        }
        if replay:
            handlers[events.file_stored] = self._file_stored
        else:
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
            self.context.add_start_request(request)
        self.context.provenance.see(request)
        self._scheduled += 1
        if self._scheduled == 2 * START_REQUESTS:
            self._crawler.signals.disconnect(
                self._request_scheduled, scrapy_signals.request_scheduled
            )

    def _response_received(self, request: Request) -> None:
        meta = request.meta
        is_noted = state.STATE in meta or LOGIN_KEY in meta  # Few healthy pages are.
        if not self._writer.working or (is_noted and (_is_aside(meta) or request in self._lost)):
            return
        self._snapshots.take(request)
        self.context.provenance.see(request)
        identity = self.identities.of(request)
        self._writer.add_done(identity)
        if "redirect_urls" in meta and request.method == "GET":
            self._writer.add_done(self.identities.before_redirects(request))
        if self.replaying:
            replayed = meta.pop(REPLAY_KEY, None)
            if replayed and not replayed["files"]:  # A file's entry waits for the file.
                self.add(Resolved(replayed["id"], "replayed"))
                self.resolving[request] = replayed["id"], Cause(*replayed["cause"]).kind
            elif not replayed and not request.dont_filter:
                self.add(Fetched(identity))

    def _attempt_failed(self, request: Request, diagnosis: Diagnosis, failure_id: str) -> None:
        self._record(request, diagnosis, failure_id, PENDING)

    def _request_lost(
        self, request: Request, diagnosis: Diagnosis | None, failure_id: str, outcome: Outcome
    ) -> None:
        self._lost.add(request)
        self._unsent += outcome == Outcome.UNSENT
        if self._unsent == MANY_UNSENT and outcome == Outcome.UNSENT:
            logger.info("Recording the unsent requests. Stopping the process now would lose them.")
        self._record(request, diagnosis, failure_id, str(outcome))

    def _request_recovered(self, request: Request, failure_id: str) -> None:
        self._lost.discard(request)
        self._pending.pop(failure_id, None)
        self.add(Resolved(failure_id, "retried"))
        if self.replaying:
            self.resolving[request] = failure_id, None

    def _raised(self, failure: Failure, response: object) -> None:
        cause = Cause(kind=str(Kind.PERMANENT), code=type(failure.value).__name__)
        self._sample(cause, response)

    def _sample(self, cause: Cause, response: object) -> None:
        if isinstance(response, Response) and (page := self.samples.take(cause.name, response)):
            self.add(page)

    def barren(self, response: Response, request: Request, links: Links) -> Failed:
        """The entry for a page that gave none of its data. The caller adds it, with its route."""
        failure_id = self.resolving.get(request, (uuid.uuid4().hex,))[0]
        asked = wanted(self._snapshots.restored(request))
        if links:
            asked = asked.replace(meta={**asked.meta, FOLLOWED_KEY: count_kinds(links)})
        stored, _ = self._packer.pack_queued(asked)
        cause = Cause(failure_id, response.status, BARREN)
        since = request.meta.get(SINCE_KEY) if self.replaying else None
        return Failed(failure_id, time.time(), BARREN, cause, stored, since, not self.replaying)

    def note_arguments(self, request: Request) -> None:
        """As late as can be: each request may show that one of them is a credential."""
        self._given_noted = True
        if self.replaying:
            return
        if self._given:
            fields = request_fields(request, self._names) if is_login(request) else []
            sent = [str(f.value) for f in fields if f.secret and f.name.startswith("body:")]
            shown = self._packer.encoder(request).shown
            self._given = without_credentials(self._given, shown, sent)
        self.add(Noted("given", list(self._given.items())))

    def _record(
        self, request: Request, diagnosis: Diagnosis | None, failure_id: str, outcome: str
    ) -> None:
        if not self._writer.working or _is_aside(request.meta):
            return
        if not self._given_noted:
            self.note_arguments(request)
        attempt = Core.of(self._crawler).attempt_of(request)
        asked = self._injections.removed(to_replay(request, diagnosis, outcome, self.is_repeatable))
        self.context.provenance.see(asked)
        stored, cause = self._pack(asked, _cause(diagnosis, outcome), failure_id, outcome)
        if attempt and outcome != PENDING:
            self._sample(cause, attempt.diagnosed)
        replayed = request.meta.pop(REPLAY_KEY, None) if self.replaying else None
        if replayed and outcome == Outcome.UNSENT:  # Nothing new has happened to it.
            if replayed["files"]:
                return
            cause = Cause(*replayed["cause"])
            outcome = Outcome.UNKNOWN.value if replayed["unknown"] else outcome
        since = request.meta.get(SINCE_KEY) if self.replaying else None
        by_identity = not (self.replaying and (replayed or request.dont_filter))
        self.add(Failed(failure_id, time.time(), outcome, cause, stored, since, by_identity))
        if replayed and not replayed["files"]:
            self.add(Resolved(replayed["id"], "superseded"))

    def _pack(self, request: Request, said: Cause, id: str, outcome: str) -> tuple[Stored, Cause]:
        """An entry keeps its request as first stored, and a retry mostly fails as before."""
        stored, said_before, cause = self._pending.pop(id, (None, None, said))
        if not stored or stored.identity != self.identities.of(request):
            pack = self._packer.pack_queued if outcome == Outcome.UNSENT else self._packer.pack
            stored, encoder = pack(request)
            cause = _masked(said, encoder, id)
        elif said != said_before:
            cause = _masked(said, self._packer.encoder(request), id)
        if outcome == PENDING:
            self._pending[id] = stored._replace(request=None), said, cause
            trim(self._pending, MAX_PENDING)
        return stored, cause

    def _file_missing(
        self,
        request: Request,
        page: Request,
        diagnosis: Diagnosis | None,
        outcome: Outcome,
        failure_id: str,
    ) -> None:
        """Have the file's entry hold its page's request, which a replay can send."""
        file, encoder = self._packer.pack(request)
        sent, _ = self._packer.pack(page)
        stored = sent._replace(
            identity=file.identity,
            method=file.method,
            url=file.url,
            host=file.host,
            page=sent.identity,
        )
        cause = _masked(_cause(diagnosis, outcome), encoder, failure_id)
        since = page.meta.get(SINCE_KEY) if self.replaying else None
        self.add(Failed(failure_id, time.time(), str(outcome), cause, stored, since))

    def _file_stored(self, request: Request) -> None:
        self.add(Fetched(self.identities.of(request)))

    def shown(self, text: object, *, is_id: bool = False) -> str | None:
        """A text of no request's, fit to be kept."""
        return Encoder(Request("data:,"), self.context).shown(text, is_id=is_id)

    def is_repeatable(self, request: Request) -> bool:
        """Whether it may be sent again even if nothing is known of its last attempt."""
        return Core.of(self._crawler).is_repeatable(request)

    async def _ended(self, spider: Spider, reason: str, gaps: Mapping[GapKind, Gap]) -> None:
        if not hasattr(self, "_writer"):  # A check must not take the run before for this one.
            self._opened(spider)
        stats: Any = self._crawler.stats
        counts = {name: stats.get_value(key, 0) for name, key in COUNTS.items()}
        shown = self.shown
        texts = {str(kind): shown(" ".join(gap).strip()) or "" for kind, gap in gaps.items()}
        findings = {
            shown(name.removeprefix("resilience/")) or "": value
            if isinstance(value, int)
            else shown(value)
            for name, value in stats.get_stats().items()
            if str(name).startswith(tuple(f"resilience/{prefix}" for prefix in FINDINGS))
        }
        self.note_arguments(Request("data:,"))
        self.add(Ended(shown(reason) or "", counts, texts, findings))
        await in_thread(self._writer.close)


def _is_aside(meta: dict[str, Any]) -> bool:
    """It leads to a login form or a notice, and the wanted page has been recorded as lost."""
    return LOGIN_KEY in meta or "detour" in meta.get(state.STATE, ())


def _cause(diagnosis: Diagnosis | None, outcome: str) -> Cause:
    if diagnosis is None:
        return Cause()
    # An unsent request is given the diagnosis of another, whose ID is not its own.
    own_id = None if outcome == Outcome.UNSENT else diagnosis.request_id
    return Cause(own_id, diagnosis.status, str(diagnosis.kind), diagnosis.code, diagnosis.detail)


def _masked(said: Cause, encoder: Encoder, failure_id: str) -> Cause:
    request_id = said.kind and (encoder.shown(said.request_id, is_id=True) or failure_id)
    return Cause(request_id, said.status, said.kind, *map(encoder.shown, (said.code, said.detail)))
