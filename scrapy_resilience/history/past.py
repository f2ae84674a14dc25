"""What a run needs to know of earlier ones. Reading it blocks."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scrapy_resilience.history.harvest import Harvest
from scrapy_resilience.history.judge import REMEMBERED, Usual
from scrapy_resilience.journal.reader import Reader
from scrapy_resilience.journal.records import BARREN, CUT, DISMISSED, KNOWN, SHORT, USUAL
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.journal.store import job_id

GONE = (404, 410)
#: Outcomes that say nothing of the request itself, and so are never a known loss.
UNKNOWABLE = ("unsent", "cancelled", BARREN)
#: Losses that are told by their identity, and the crawls that one replay adds to.
MAX_KNOWN, MAX_CRAWLS = 100_000, 50


class Crawl(NamedTuple):
    """A crawl that a run goes on with, or adds to."""

    usual: Usual
    harvest: Harvest
    series: str
    standing: str = CUT
    #: None if no harvest of it is stored.
    run: int | None = None


@dataclass(kw_only=True)
class Past:
    crawl: Crawl
    #: The identity, and the status or else the code, of each loss that would be no news.
    known: set[tuple[int, object]] = field(default_factory=set)
    #: An earlier run of the job was killed; or what one got is not known, for any reason.
    killed: bool = False
    uncounted: bool = False


def nothing_known(series: str) -> Crawl:
    return Crawl(Usual([]), Harvest(), series)


def before_a_crawl(path: Path, series: str, jobdir: str | None, started: float) -> Past:
    if not path.exists():
        return Past(crawl=nothing_known(series))
    job = job_id(Path(jobdir)) if jobdir else None
    with closing(Reader(path)) as reader:
        statement = "SELECT ended FROM runs WHERE job = ? AND started != ?"
        ends = [ended for (ended,) in reader.query(statement, job, started)]
        rows = list(reader.query("SELECT standing, counts FROM harvests WHERE job = ?", job))
        unfinished = [_harvest(reader, counts) for standing, counts in rows if standing == CUT]
        killed = None in ends
        return Past(
            crawl=Crawl(_usual(reader, series), unfinished[0] if unfinished else Harvest(), series),
            known=_known(reader, series),
            killed=killed,
            uncounted=killed or bool(ends and not rows),
        )


def before_a_replay(path: Path) -> dict[int, Crawl]:
    """The crawls that have unresolved entries, by their first run."""
    crawls = {}
    with closing(Reader(path)) as reader:
        statement = """
            SELECT since, ifnull(max(arguments), '') FROM runs WHERE since IN
            (SELECT since FROM requests WHERE resolved IS NULL)
            GROUP BY since ORDER BY since DESC LIMIT ?
        """
        for since, series in list(reader.query(statement, MAX_CRAWLS)):
            crawls[since] = Crawl(_usual(reader, series), Harvest(), series)
            statement = "SELECT counts, series, standing, run FROM harvests WHERE since = ?"
            rows = list(reader.query(f"{statement} ORDER BY run DESC LIMIT 1", since))
            for counts, series, standing, run in rows:
                usual = _usual(reader, series, before=run)
                crawls[since] = Crawl(usual, _harvest(reader, counts), series, standing, run)
    return crawls


def _usual(reader: Reader, series: str, before: int = 2**62) -> Usual:
    def harvests(standing: str) -> list[Harvest]:
        rows = reader.query(
            "SELECT counts FROM harvests WHERE series = ? AND standing = ? AND run < ?"
            " ORDER BY run DESC LIMIT ?",
            *(series, standing, before, REMEMBERED),
        )
        return [_harvest(reader, counts) for (counts,) in rows][::-1]

    if runs := harvests(USUAL):
        return Usual(runs)
    # What made the first run short is not usual, but a run that gets even less is short too.
    runs = sorted(harvests(SHORT), key=lambda run: run.items)[-1:]
    for run in runs:
        run.moved = False
        for counts in run.routes.values():
            counts.streak = 0
    return Usual(runs)


def _known(reader: Reader, series: str) -> set[tuple[int, object]]:
    """Dead links of any earlier run, and other losses only while they come in every crawl."""
    statement = f"""
        SELECT identity, ifnull(status, code) FROM requests WHERE outcome NOT IN {UNKNOWABLE} AND (
            status IN {GONE} AND ifnull(resolution, '') NOT IN ('retried', 'replayed', 'fetched')
            OR resolution IN ('{KNOWN}', '{DISMISSED}') AND since >=
            (SELECT ifnull(max(since), 0) FROM harvests WHERE series = ? AND standing != '{CUT}')
        )
        ORDER BY rowid DESC LIMIT ?
    """
    return set(reader.query(statement, series, MAX_KNOWN))


def _harvest(reader: Reader, text: str) -> Harvest:
    try:
        return Harvest.from_json(text)
    except ValueError as error:
        raise JOURNAL.damaged(reader.path, "a harvest cannot be read") from error
