"""The Scrapy components that turn a crawl into a replay. Only ``scrapy replay`` installs them."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.settings import default_settings
from scrapy.utils.asyncio import call_later
from scrapy.utils.conf import build_component_list
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name
from twisted.internet import defer

from scrapy_resilience.component import Component
from scrapy_resilience.crawl.clock import sleep
from scrapy_resilience.crawl.extension import Core
from scrapy_resilience.journal.extension import REPLAY_KEY, SINCE_KEY, Journal
from scrapy_resilience.journal.followed import FOLLOWED_KEY, unfollowed
from scrapy_resilience.journal.provenance import shares_start
from scrapy_resilience.journal.reader import Entry
from scrapy_resilience.journal.records import BARREN, Resolved, Sending
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.losses.gaps import REPLAY_FINISHED
from scrapy_resilience.replay.credentials import FreshCredentials, explain, unmet
from scrapy_resilience.replay.decoder import parse
from scrapy_resilience.replay.files import FILES_KEY, for_files
from scrapy_resilience.replay.login import Relogin
from scrapy_resilience.replay.plan import Plan
from scrapy_resilience.sqlite import StorageError

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from scrapy.http import Response
    from scrapy.settings import BaseSettings

logger = logging.getLogger(__name__)

ADDON = "scrapy_resilience.Addon"
#: Above the priority of the command line.
FINAL = 1000
#: How many requests may wait in Scrapy's queue before more are read from the journal.
WINDOW = 2000
#: ``start()`` may never end.
START_SECONDS = 30
START_REQUESTS = 100_000


@dataclass(kw_only=True)
class Replay:
    plan: Plan
    feeds: dict[str, Any]
    #: The pipelines that the user agreed to, or None for any.
    pipelines: list[str] | None
    skip: Callable[[Entry, str], None]
    sent: int = 0
    errors: list[str] = field(default_factory=list)

    def abort(self, message: str) -> NoReturn:
        """Stop the start-up. Not every kind of crawler process shows the exception."""
        self.errors.append(message)
        raise JournalError(message)

    def install(self, crawler: Crawler) -> None:
        _REPLAYS[crawler] = self
        addons = {**crawler.settings.getdict("ADDONS"), ReplayAddon: 10**9}
        # A script gives its settings to its own process, where this command cannot see them.
        listed = [*addons, *crawler.settings.getdict("EXTENSIONS")]
        if not any(map(_is_core, listed)):
            addons[ADDON] = 100
        crawler.settings.set("ADDONS", addons, FINAL)


def _is_core(component: Any) -> bool:
    """Whether the key of a component setting names the add-on or the journal."""
    name = component if isinstance(component, str) else global_object_name(component)
    return name.startswith("scrapy_resilience.") and name.endswith((".Addon", ".Journal"))


_REPLAYS: WeakKeyDictionary[Crawler, Replay] = WeakKeyDictionary()


def enabled_pipelines(settings: BaseSettings) -> list[str]:
    pipelines = build_component_list(settings.getwithbase("ITEM_PIPELINES"))
    return [name if isinstance(name, str) else global_object_name(name) for name in pipelines]


class _Component(Component):
    def __init__(self, crawler: Crawler) -> None:
        self.crawler, self._replay = crawler, _REPLAYS[crawler]


class ReplayAddon(_Component):
    """Runs after the spider and every other add-on, so that none can bring a feed back."""

    def update_settings(self, settings: BaseSettings) -> None:
        overrides: dict[str, Any] = {"FEEDS": self._replay.feeds, "FEED_URI": None, "JOBDIR": None}
        overrides["RESILIENCE_RECURRING_JOB"] = False
        if not issubclass(load_object(settings["SCHEDULER"]), Scheduler):
            # Its queue may be shared with running crawls, as a JOBDIR is with later ones.
            overrides["SCHEDULER"] = default_settings.SCHEDULER
            overrides["DUPEFILTER_CLASS"] = default_settings.DUPEFILTER_CLASS
        settings.setdict(overrides, FINAL)
        settings["SPIDER_MIDDLEWARES"].set(ReplaySpiderMiddleware, 0, FINAL)
        # After the middlewares that add credentials, and before the cache.
        settings["DOWNLOADER_MIDDLEWARES"].set(ReplayGuard, 899, FINAL)
        # Connected before any component exists, so that it runs before the queue is given up.
        self.crawler.signals.connect(self._keep_queued_links, signals.spider_closed)
        # Likewise first: Scrapy takes the last handler's reason, and giving up must win.
        self.crawler.signals.connect(self._idle, signals.spider_idle)

    def _idle(self) -> None:
        raise CloseSpider(REPLAY_FINISHED)

    def _keep_queued_links(self) -> None:
        """Have all that is queued recorded: the pages that led to it will not be sent again."""
        Core.of(self.crawler).record_all()


def _journal(crawler: Crawler) -> Journal:
    journal = crawler.get_extension(Journal)
    if journal is None:
        _REPLAYS[crawler].abort("A replay needs the add-on's journal, which is turned off.")
    return journal


class ReplayGuard(_Component):
    """Lets no replayed request leave without a credential that it had."""

    def process_request(self, request: Request) -> None:
        marker = request.meta.get(REPLAY_KEY)
        if not marker or marker["checked"]:
            return
        marker["checked"] = True
        journal = _journal(self.crawler)
        if marker["needs"] and (need := unmet(marker["needs"], request, journal.context.names)):
            if entry := self._replay.plan.reader.entry(marker["id"]):
                self._replay.skip(entry, explain(need))
            request.errback = None
            raise IgnoreRequest
        request.dont_filter = marker["dont_filter"]  # Its redirects inherit this.
        self._replay.sent += 1
        if not marker["repeatable"] and not marker["files"]:
            journal.add(Sending(marker["id"]))


class ReplaySpiderMiddleware(_Component):
    """Puts the journal's requests in place of the start requests, and drops links already done."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._plan = self._replay.plan
        self._journal = _journal(crawler)
        self._journal.replaying = self._plan.reader.path
        agreed = self._replay.pipelines
        # Spider middlewares are built before pipelines, so none has been opened yet.
        late = [name for name in enabled_pipelines(crawler.settings) if name not in (agreed or ())]
        if late and agreed is not None:
            self._replay.abort(
                f"These item pipelines were enabled during start-up: {', '.join(late)}."
                " Nothing was sent. Add --yes to replay through them."
            )
        crawler.signals.connect(self._scheduled, signals.request_scheduled)
        crawler.signals.connect(self._dropped, signals.request_dropped)
        spider: Any = crawler.spider
        self._shares_start = shares_start(spider)
        if self._shares_start:
            crawler.signals.disconnect(spider.spider_idle, signals.spider_idle)

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        credentials = FreshCredentials(self._journal.context, needs_login=self._plan.logs_in)
        # A spider that has this hook logs in there.
        ways = () if hasattr(self.crawler.spider, "resilience_authorize") else self._plan.ways
        login = Relogin(self.crawler, ways, credentials.add_start_request)
        try:
            if self._plan.wants_credentials and not self._shares_start:
                await self._read_start(start, credentials, login)
            await login.run()
            credentials.read_configuration()
            for entry in self._plan:
                while self._waiting() > WINDOW:
                    await sleep(0.05)
                if not self._journal.working:
                    raise JournalError("The replay stopped: it could not mark what it had sent.")
                try:
                    yield await self._rebuild(entry, credentials)
                except Unreplayable as error:
                    self._replay.skip(entry, str(error))
        except StorageError as error:
            self._replay.errors.append(str(error))

    def _waiting(self) -> int:
        count: Any = self.crawler.stats.get_value if self.crawler.stats else None
        return int(count("scheduler/enqueued", 0) - count("scheduler/dequeued", 0))

    async def _read_start(
        self, start: AsyncIterator[Any], credentials: FreshCredentials, login: Relogin
    ) -> None:
        deadline = time.monotonic() + START_SECONDS

        async def read() -> None:
            count = 0
            async for request in start:
                if isinstance(request, Request):
                    self._journal.context.add_start_request(request)
                    login.add_start_request(request)
                    pending.append(request)
                count += 1
                if count % 100 == 0:
                    learn()
                    await sleep(0)
                if count == START_REQUESTS or time.monotonic() > deadline:
                    return

        def learn() -> None:
            # In hundreds: an identity depends on what the first start requests have in common.
            for request in pending:
                identity = self._journal.identities.of(request)
                wanted = identity if self._plan.wants(identity) else None
                credentials.add_start_request(request, wanted)
            pending.clear()

        pending: list[Request] = []
        reading = deferred_from_coro(read())
        timer = call_later(START_SECONDS, reading.cancel)
        try:
            await maybe_deferred_to_future(reading)
        except (asyncio.CancelledError, defer.CancelledError):
            if time.monotonic() < deadline:  # The crawl is being stopped.
                raise
        except Exception as error:
            logger.error("Reading the start requests raised %s", type(error).__name__)
        finally:
            timer.cancel()
        learn()

    async def _rebuild(self, entry: Entry, credentials: FreshCredentials) -> Request:
        stored = parse(self._plan.reader.request(entry))
        files = self._plan.files_of(entry) if entry.page is not None else []
        # The file's failure says nothing of its page.
        sent = entry._replace(identity=entry.page, kind=None) if entry.page is not None else entry
        request, needs = await credentials.rebuild(sent, stored)
        if files:
            request.meta[FILES_KEY] = files
        request.meta[SINCE_KEY] = entry.since
        request.meta[REPLAY_KEY] = {
            "id": entry.id,
            "identity": self._journal.identities.of(request),
            "cause": list(entry.cause),
            "unknown": entry.may_have_run,
            "repeatable": bool(entry.repeatable),
            # What it redirects to counts as done, although its callback got nothing there.
            "dont_filter": request.dont_filter or entry.partly_scraped or entry.state == BARREN,
            "had_cookies": "jar" in stored,
            "needs": needs,
            "files": bool(files),
            "checked": False,
        }
        request.dont_filter = True
        if self.crawler.settings.getbool("HTTPCACHE_ENABLED"):  # It may hold the failure.
            request.meta["dont_cache"] = True
        return request

    async def process_spider_output(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        page = response.request if response else None
        meta = page.meta if page else {}
        # The crawl has had part of what such a page yields, and only all of it can show which.
        is_sifted, held = FILES_KEY in meta or FOLLOWED_KEY in meta, []
        try:
            async for entry in result:
                if page and SINCE_KEY in meta and entry is not None:
                    if isinstance(entry, Request):
                        entry.meta[SINCE_KEY] = meta[SINCE_KEY]
                    elif self._plan.is_repeated(entry, page, meta[SINCE_KEY]):
                        self._count("repeated_items")
                        continue
                if is_sifted:
                    held.append(entry)
                else:
                    yield entry
        finally:
            for entry in self._sifted(page, held) if page and held else ():
                yield entry

    def _sifted(self, page: Request, output: list[Any]) -> list[Any]:
        if FILES_KEY in page.meta:
            return for_files(page, output)
        kept = unfollowed(page, output, self._is_done)
        self._count("already_done", len(output) - len(kept))
        return kept

    def _is_done(self, request: Request) -> bool:
        since = request.meta.get(SINCE_KEY, self._plan.since)
        return self._plan.is_done(self._journal.identities.of(request), since)

    def _count(self, name: str, count: int = 1) -> None:
        if count:
            Core.of(self.crawler).reporter.count(f"replay/{name}", count)

    def _scheduled(self, request: Request) -> None:
        if request.dont_filter or request.meta.get("skip_dupefilter_once"):
            return
        marker = request.meta.get(REPLAY_KEY, {})
        if marker.get("files"):
            return  # The page is done, and so is any that it redirects to.
        if marker and self._journal.identities.of(request) == marker["identity"]:
            return  # A redirect back to itself, to set a cookie.
        if self._is_done(request):
            self._count("already_done")
            self._dropped(request)
            raise IgnoreRequest

    def _dropped(self, request: Request) -> None:
        """A replayed request was redirected to a page that is done."""
        marker = request.meta.get(REPLAY_KEY)
        if not marker or marker["files"]:  # The files' entries stay unresolved.
            return
        if not marker["had_cookies"]:
            self._journal.add(Resolved(marker["id"], "dropped"))
        elif entry := self._plan.reader.entry(marker["id"]):
            reason = "without its cookies it is redirected to a page already done, maybe a login"
            self._replay.skip(entry, reason)
