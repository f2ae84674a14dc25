"""How each spider stands: the rows of ``scrapy status`` and of the report's overview."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from scrapy_resilience.journal.display import timestamp
from scrapy_resilience.journal.reader import Filters, Reader
from scrapy_resilience.journal.tally import Tally
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.masking import printable
from scrapy_resilience.sqlite import StorageError

#: The worst first. Those before "paused" fail the check.
STATES = (
    "unreadable",
    "short",
    "incomplete",
    "lost",
    "overdue",
    "never run",
    "paused",
    "running",
    "ok",
)
HEADINGS = ("Spider", "State", "Last run", "Items", "Usual", "New losses")
RECENT = 30
#: A spider is overdue after this many times the longest pause between its recent crawls.
LATE = 1.5
#: Crawls that follow each other sooner are taken for trials, and say nothing of a schedule.
SHORTEST_PAUSE = 240
#: Pauses that make a schedule, and those that it is read from: enough to hold a weekend.
FEWEST_PAUSES, PAUSES = 2, 8


@dataclass(kw_only=True)
class SpiderStatus:
    spider: str
    state: str
    last_run: float | None = None
    items: float | None = None
    usual: int | None = None
    lost: int = 0
    overdue: bool = False
    #: The items of its last crawls, the oldest first.
    recent: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def passes(self) -> bool:
        return STATES.index(self.state) >= STATES.index("paused")

    @property
    def cells(self) -> list[str]:
        state = self.state + (", overdue" if self.overdue and self.state != "overdue" else "")
        if self.last_run is None:
            return [self.spider, state, "", "", "", ""]
        counts = ("" if n is None else f"{n:,}" for n in (self.items, self.usual, self.lost))
        return [
            self.spider,
            state,
            f"{datetime.fromtimestamp(self.last_run):%Y-%m-%d %H:%M}",
            *counts,
        ]

    def record(self) -> dict[str, Any]:
        texts = {"spider": printable(self.spider), "problems": list(map(printable, self.problems))}
        return vars(self) | texts | {"last_run": timestamp(self.last_run), "passes": self.passes}


def worst_first(statuses: Iterable[SpiderStatus]) -> list[SpiderStatus]:
    return sorted(statuses, key=lambda s: (STATES.index(s.state), -s.lost, s.spider))


def status_of_file(spider: str, journal: Path, now: float) -> SpiderStatus:
    try:
        if not journal.exists():
            return SpiderStatus(spider=spider, state="never run")
        with closing(Reader(journal, last_job_only=True)) as reader:
            return status_of(spider, reader, now)
    except (StorageError, OSError) as error:
        return SpiderStatus(spider=spider, state="unreadable", problems=[str(error)])


def status_of(spider: str, reader: Reader, now: float) -> SpiderStatus:
    runs = reader.last_job()
    if not runs:
        return SpiderStatus(spider=spider, state="never run")
    tally = Tally([(reader, runs)], Filters(), to_the_end=False)
    crawl = next((run for run in reversed(runs) if run.command == "crawl"), runs[-1])
    statement = "SELECT run, started, items + 0, usual + 0 FROM harvests ORDER BY run DESC LIMIT ?"
    harvests = list(reader.query(statement, RECENT))[::-1]
    # Runs are kept for a month and harvests for longer, but not every run has a harvest.
    statement = "SELECT started FROM runs WHERE command = 'crawl' ORDER BY id DESC LIMIT ?"
    starts = {start for (start,) in reader.query(statement, RECENT)} | {h[1] for h in harvests}
    is_running = any(run.alive for run in runs)
    overdue = not is_running and is_overdue(sorted(starts), now)
    kinds = {gap.kind for gap in tally.gaps}
    facts = {
        "short": GapKind.SHORT in kinds,
        "incomplete": tally.incomplete,
        "lost": tally.lost,
        "overdue": overdue,
        "running": is_running,
        "paused": GapKind.PAUSED in kinds,
    }
    own = harvests[-1][2:] if harvests and harvests[-1][0] == crawl.id else None
    items, usual = own or (crawl.counts.get("items"), None)
    return SpiderStatus(
        spider=spider,
        state=next((state for state, holds in facts.items() if holds), "ok"),
        last_run=crawl.started,
        items=items,
        usual=usual,
        lost=tally.lost,
        overdue=overdue,
        recent=[harvest[2] for harvest in harvests],
        problems=[gap.text for gap in tally.gaps],
    )


def is_overdue(starts: Sequence[float], now: float) -> bool:
    pauses = [b - a for a, b in pairwise(starts) if b - a >= SHORTEST_PAUSE][-PAUSES:]
    return len(pauses) >= FEWEST_PAUSES and now - starts[-1] > LATE * max(pauses)


def table_lines(statuses: Sequence[SpiderStatus]) -> Iterator[str]:
    rows = [list(HEADINGS), *([printable(cell) for cell in status.cells] for status in statuses)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        aligned = (f"{cell:{'<' if n < 3 else '>'}{widths[n]}}" for n, cell in enumerate(row))
        yield "  ".join(aligned).rstrip()
    if problems := [f"{s.spider}: {text}" for s in statuses for text in s.problems]:
        yield ""
        yield from map(printable, problems)
