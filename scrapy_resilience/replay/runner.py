"""What ``scrapy replay`` does around the crawl: choose, ask, and report."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from filelock import FileLock, Timeout

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.journal.config import lock_file
from scrapy_resilience.journal.display import gap_lines
from scrapy_resilience.journal.reader import Entry, Filters, Reader
from scrapy_resilience.journal.schema import JOURNAL, JournalError
from scrapy_resilience.journal.tally import Tally, count_of
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.losses.gaps import GIVEN_UP, UNSTORED, GapKind
from scrapy_resilience.masking import printable
from scrapy_resilience.replay.arguments import recall
from scrapy_resilience.replay.components import Replay, enabled_pipelines
from scrapy_resilience.replay.decoder import Decoder, parse
from scrapy_resilience.replay.plan import Plan

if TYPE_CHECKING:
    from scrapy.crawler import Crawler, CrawlerProcessBase


@contextlib.contextmanager
def alone(journal: Path, *, needed: bool) -> Iterator[None]:
    """Two replays at once would send everything twice, as would one that cannot write."""
    lock = FileLock(lock_file(journal, "replay"), mode=0o600, timeout=0)
    if needed:
        with JOURNAL.explained(journal), contextlib.closing(JOURNAL.open_for_writing(journal)):
            try:
                lock.acquire()
            except Timeout:
                raise JournalError(f"Another replay of {journal} is running.") from None
    try:
        yield
    finally:
        lock.release()


class Runner:
    def __init__(
        self, reader: Reader, crawler: Crawler, arguments: dict[str, Any], out: TextIO
    ) -> None:
        self._reader, self._crawler, self._arguments, self._out = reader, crawler, arguments, out
        self._plan = Plan(reader)
        self._skipped = 0

    def _say(self, text: str) -> None:
        print(printable(text), file=self._out, flush=True)

    def _skip(self, entry: Entry, reason: str) -> None:
        self._skipped += 1
        self._say(f"Not replayed: {entry.method} {entry.url} ({entry.shown_id}): {reason}")

    def select(self, filters: Filters, runs: list[int], *, include_unknown: bool) -> None:
        crawls = {entry.since: entry.run for entry in self._reader.entries(filters, runs)}
        given, recalled = self._arguments, recall(self._reader, crawls, self._arguments)
        self._arguments = recalled.arguments
        if names := [name for name in recalled.arguments if name not in given]:
            self._say(f"Arguments as in the crawl: {', '.join(names)}.")
        if recalled.lacking:
            self._say(f"The crawl also had {', '.join(recalled.lacking)}: pass with -a if needed.")
        for run in sorted({crawls[since] for since in recalled.others}):
            self._say(f"Run {run} had other arguments, so replay it by itself: --run {run}")
        self._plan.select(
            filters, set(runs), self._skip, include_unknown=include_unknown, but=recalled.others
        )

    def dry_run(self) -> int:
        crawler = self._crawler
        spider = crawler.spidercls.from_crawler(crawler, **self._arguments)
        count = 0
        for entry in self._plan:
            try:
                decoder = Decoder(parse(self._reader.request(entry)), spider, lambda hole: None)
                decoder.request()
            except Unreplayable as error:
                self._skip(entry, str(error))
                continue
            count += 1
            fields = ", ".join(dict.fromkeys(hole["field"] for hole in decoder.holes))
            needs = f" (needs fresh {fields})" if fields else ""
            what = f"{entry.method} {entry.url}"
            if entry.page is not None:
                what = f"the page of {', '.join(self._plan.files_of(entry))}"
            self._say(f"Would send: {what} -> {entry.callback}{needs}")
        if pipelines := enabled_pipelines(crawler.settings):
            self._say(f"Items would go through: {', '.join(pipelines)}")
        self._say(f"Would send {count_of(count, 'request')} and leave out {self._skipped:,}.")
        return 0

    def run(self, process: CrawlerProcessBase, feeds: dict[str, Any], *, yes: bool) -> int:
        crawler = self._crawler
        if not self._plan.size:
            self._say_what_is_left("Nothing to replay.")
            return 0
        pipelines = enabled_pipelines(crawler.settings)
        if pipelines and not yes and not self._confirm(pipelines):
            return 1
        if not feeds and not pipelines and crawler.settings.getdict("FEEDS"):
            # The requests are about to be marked as resolved, so their items must go somewhere.
            path = Path(f"{self._reader.path.stem}-replayed.jsonl").absolute()
            feeds = {str(path): {"format": "jsonlines", "mode": "append", "store_empty": False}}
            self._say(f"A replay leaves FEEDS alone, and there is no -o: items are added to {path}")
        if self._plan.partly_scraped:
            pages = count_of(self._plan.partly_scraped, "page")
            self._say(f"Items that {pages} gave before failing will come again.")
        self._plan.load_done()
        agreed = None if yes else pipelines
        replay = Replay(plan=self._plan, feeds=feeds, pipelines=agreed, skip=self._skip)
        replay.install(crawler)
        process.crawl(crawler, **self._arguments)
        process.start()
        if replay.errors:
            raise JournalError(replay.errors[0])
        if scrapy_api.failed_to_start(process, crawler):
            return 1
        self._say_what_is_left(
            f"Replayed {count_of(replay.sent, 'request')} and left out {self._skipped:,}."
        )
        stats = crawler.stats.get_stats() if crawler.stats else {}
        if any(f"resilience/gaps/{kind}" in stats for kind in UNSTORED):
            raise JournalError("The items were not stored: see the log. Their requests stay.")
        if f"resilience/gaps/{GapKind.SHORT}" in stats:
            raise JournalError("The pages gave stand-ins: see the log. Their requests stay.")
        return int(stats.get("finish_reason") in GIVEN_UP or bool(stats.get("finish_reason_error")))

    def _say_what_is_left(self, opening: str) -> None:
        with contextlib.closing(Reader(self._reader.path)) as after:
            tally = Tally([(after, list(after.runs.values()))], Filters(), to_the_end=True)
        self._say(f"{opening} Unresolved now: {tally.lost:,}.")
        for line in gap_lines(tally):
            self._say(line)
        mendable = (GapKind.GIVEN_UP, GapKind.SHORT) if tally.lost else (GapKind.GIVEN_UP,)
        if any(gap.kind not in mendable for gap in tally.gaps):
            self._say("A replay cannot fetch that part: run the crawl again.")

    def _confirm(self, pipelines: list[str]) -> bool:
        self._say(f"The items of {count_of(self._plan.size, 'request')} will go through:")
        for name in pipelines:
            self._say(f"  {name}")
        self._say("A pipeline that takes each run for a full crawl may drop the other items.")
        print("Replay? [y/N] ", end="", file=self._out, flush=True)
        if sys.stdin and sys.stdin.readline().strip().lower() in ("y", "yes"):
            return True
        self._say("Nothing was sent. --yes skips this question.")
        return False
