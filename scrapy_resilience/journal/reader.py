"""Read journals. Nothing here writes to one, or holds all of its entries in memory."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from scrapy_resilience.diagnosis.values import in_domain
from scrapy_resilience.journal.config import SUFFIX, journal_file, lock_file
from scrapy_resilience.journal.records import BARREN, PENDING, Cause, Decided, SamplePage
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.journal.spiders import crawls_on_import, split_target
from scrapy_resilience.journal.store import job_id
from scrapy_resilience.losses.gaps import GIVEN_UP
from scrapy_resilience.origins import parse_host
from scrapy_resilience.signals import Outcome

#: The states of a pending request: its run goes on, its job will, or nothing will.
RUNNING, IN_JOBDIR, INTERRUPTED = "running", "in_jobdir", "interrupted"


@dataclass(frozen=True, kw_only=True)
class RecordedRun:
    journal: Path
    id: int
    spider: str
    #: "crawl" or "replay".
    command: str
    started: float
    updated: float
    ended: float | None
    finish_reason: str | None
    counts: dict[str, float]
    #: None where the run has not ended, or version 1 of the journal recorded it.
    gaps: dict[str, str] | None
    findings: dict[str, object]
    #: The arguments by which a replay finds the spider: empty if it cannot, None if not known.
    target: list[str] | None
    #: A hash of its ``-a`` options. None if not known.
    arguments: str | None
    #: The first run of its job.
    since: int
    job: str | None
    jobdir: str | None
    alive: bool

    @property
    def given_up(self) -> bool:
        return self.finish_reason in GIVEN_UP

    @property
    def ending(self) -> str:
        return "still running" if self.alive else self.finish_reason or "no end recorded"

    @property
    def cut_off(self) -> bool:
        """Its process was killed, or could no longer write."""
        return self.ended is None and not self.alive

    def outlasts(self, moment: float) -> bool:
        return self.alive or (self.ended or self.updated) > moment


class Entry(NamedTuple):
    """A request that failed."""

    spider: str
    #: The resolution, or else the outcome, or else one of the states of a pending request.
    state: str
    id: str
    run: int
    since: int
    time: float
    outcome: str
    request_id: str | None
    status: int | None
    kind: str | None
    code: str | None
    detail: str | None
    identity: int
    method: str
    url: str
    host: str
    callback: str | None
    repeatable: bool
    unreplayable: str | None
    page: int | None
    resolved: float | None
    resolution: str | None

    @property
    def shown_id(self) -> str:
        """The server's ID for its last attempt, or else ours."""
        return self.request_id or self.id

    @property
    def cause(self) -> Cause:
        return Cause(self.request_id, self.status, self.kind, self.code, self.detail)

    @property
    def lost(self) -> bool:
        return not self.resolved and self.state not in (RUNNING, IN_JOBDIR)

    @property
    def partly_scraped(self) -> bool:
        """It may have given items, which a replay gives again."""
        return self.state == Outcome.UNSCRAPED and self.page is None

    @property
    def may_have_run(self) -> bool:
        """A write that the server may have carried out, if only while the process was killed."""
        sent = self.state in (INTERRUPTED, Outcome.UNSCRAPED, BARREN) or self.page is not None
        return self.state == Outcome.UNKNOWN or (sent and not self.repeatable)


class RecordedAttempt(NamedTuple):
    run: int
    time: float
    request_id: str
    status: int | None
    kind: str | None
    code: str | None
    detail: str | None


@dataclass(frozen=True, kw_only=True)
class Filters:
    """An entry must match one value of each filter that has any."""

    #: Error codes or HTTP statuses.
    codes: Sequence[str] = ()
    kinds: Sequence[str] = ()
    #: Hosts, ``host:port`` or origins. A host alone stands for its subdomains too.
    hosts: Sequence[str] = ()

    def match(self, entry: Entry) -> bool:
        codes = {str(entry.code).lower(), str(entry.status)}
        return (
            (not self.codes or any(code.lower() in codes for code in self.codes))
            and (not self.kinds or entry.kind in self.kinds)
            and (not self.hosts or any(_is_on(entry, host) for host in self.hosts))
        )


def _is_on(entry: Entry, host: str) -> bool:
    scheme, name, port = parse_host(host) or (None, "", None)
    if not name or not in_domain(entry.host.rstrip("."), name.removeprefix("*.")):
        return False
    if scheme is None and port is None:
        return True
    own = parse_host("/".join(entry.url.partition("?")[0].split("/")[:3]))
    return own is not None and own[1:] == (name, port) and scheme in (None, own[0])


def find_journals(places: Iterable[Path], spider: str | None = None) -> list[Path]:
    """The files among ``places``, and the journals in the folders among them."""
    files: list[Path] = []
    for place in places:
        with JOURNAL.explained(place):
            if not place.is_dir():
                files.append(place)
            elif spider is None:
                files += sorted(place.glob(f"*{SUFFIX}"))
            else:
                files.append(journal_file(place, spider))
    return list(dict.fromkeys(file.resolve() for file in files if file.exists()))


def _is_locked(path: Path) -> bool:
    try:
        if path.exists():
            with FileLock(path, timeout=0.05):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False


#: The columns of ``runs`` that hold JSON: their type, and what stands for NULL.
_JSON_COLUMNS: dict[str, tuple[Any, str]] = {
    "counts": (dict, "{}"),
    "gaps": (dict | None, "null"),
    "findings": (dict, "{}"),
    "target": (list | None, "null"),
}
_LAST_JOB = """
WHERE id >= ifnull((SELECT since FROM runs WHERE command = 'crawl' ORDER BY id DESC LIMIT 1), 0)
"""
_ENTRY_COLUMNS = ", ".join(Entry._fields[2:])


class Reader:
    """One journal file. Every method may raise ``StorageError``."""

    def __init__(self, path: Path, *, last_job_only: bool = False) -> None:
        self.path = path
        self._which_runs = _LAST_JOB if last_job_only else ""
        self._pending_states: dict[int, str] = {}
        self._db = JOURNAL.open_for_reading(path)

    def close(self) -> None:
        self._db.close()

    def query(self, statement: str, *parameters: object) -> Iterator[Any]:
        with JOURNAL.explained(self.path):
            for row in self._db.execute(statement, parameters):  # noqa: UP028
                yield row  # ``yield from`` would close the cursor after the connection.

    @cached_property
    def runs(self) -> dict[int, RecordedRun]:
        """By ID, the oldest first."""
        names = [
            field.name for field in fields(RecordedRun) if field.name not in ("journal", "alive")
        ]
        runs = {}
        for row in self.query(
            f"SELECT {', '.join(names)} FROM runs {self._which_runs} ORDER BY id"
        ):
            values = dict(zip(names, row, strict=True))
            for name, (kind, absent) in _JSON_COLUMNS.items():
                values[name] = self._parsed(name, values[name] or absent, kind)
            alive = values["ended"] is None and _is_locked(lock_file(self.path, values["id"]))
            runs[values["id"]] = RecordedRun(journal=self.path, alive=alive, **values)
        return runs

    def _parsed(self, name: str, text: str, kind: Any) -> Any:
        try:
            value = json.loads(text)
        except (ValueError, TypeError) as error:
            raise JOURNAL.damaged(self.path, str(error)) from error
        if not isinstance(value, kind):
            raise JOURNAL.damaged(self.path, f"a run's {name} has the wrong type")
        return value

    def noted(self, column: str, since: int) -> list[list[Any]]:
        """What the runs of a crawl have noted for a replay, the oldest first."""
        statement = (
            f"SELECT {column} FROM runs WHERE since = ? AND {column} IS NOT NULL ORDER BY id"
        )
        return [self._parsed(column, text, list) for (text,) in self.query(statement, since)]

    def last_runs(self) -> list[RecordedRun]:
        """The last run, and any that ran beside it. A replay comes with the crawl before it."""
        runs = list(self.runs.values())
        last = self.last_job() if runs[-1].command == "replay" else runs[-1:]
        return [run for run in runs if run.id >= last[0].id or run.outlasts(runs[-1].started)]

    def last_job(self) -> list[RecordedRun]:
        """The runs from the start of the last crawl's job on, its replays included."""
        crawls = [run for run in self.runs.values() if run.command == "crawl"]
        since = crawls[-1].since if crawls else 0
        return [run for run in self.runs.values() if run.id >= since]

    def replay_target(self, spider: str) -> list[str] | None:
        """The arguments by which ``scrapy replay`` finds the spider, if it can."""
        known = [
            r.target for r in self.runs.values() if r.spider == spider and r.target is not None
        ]
        target = [str(part) for part in known[-1]] if known else [spider]
        return target if target and not crawls_on_import(split_target(target[0])[0]) else None

    def entries(
        self, filters: Filters, runs: Sequence[int] | None = None, *, resolved: bool = False
    ) -> Iterator[Entry]:
        """The unresolved entries, or all, of the given runs or of every run."""
        for run in self.runs if runs is None else runs:
            condition = "run = ?" if resolved else "run = ? AND resolved IS NULL"
            yield from filter(filters.match, self._entries(condition, run))

    def entry(self, id: str) -> Entry | None:
        return next(iter(list(self._entries("id = ?", id))), None)

    def history(self, request_id: str) -> list[Entry]:
        """The entries of every run for the requests that have this ID, the server's or ours."""
        entries = self._entries(
            "identity IN (SELECT identity FROM requests WHERE id IN"
            " (SELECT ?1 UNION SELECT failure FROM attempts WHERE request_id = ?1))",
            request_id,
        )
        return sorted(entries, key=lambda entry: entry.time)

    def attempts(self, entry: Entry) -> list[RecordedAttempt]:
        statement = f"SELECT {', '.join(RecordedAttempt._fields)} FROM attempts WHERE failure = ?"
        return [
            RecordedAttempt(*row) for row in self.query(f"{statement} ORDER BY rowid", entry.id)
        ]

    def timeline(self, run: int) -> list[str]:
        rows = self.query("SELECT point FROM timeline WHERE run = ? ORDER BY position", run)
        return [point for (point,) in rows]

    def decisions(self, run: int) -> list[Decided]:
        statement = f"SELECT {', '.join(Decided._fields)} FROM decisions WHERE run = ?"
        return [Decided(*row) for row in self.query(f"{statement} ORDER BY rowid", run)]

    def sample(self, cause: str) -> SamplePage | None:
        rows = list(self.query("SELECT * FROM samples WHERE cause = ?", cause))
        return SamplePage(*rows[0]) if rows else None

    def request(self, entry: Entry) -> str | None:
        rows = list(self.query("SELECT request FROM requests WHERE id = ?", entry.id))
        return rows[0][0] if rows else None

    def _entries(self, condition: str, *parameters: object) -> Iterator[Entry]:
        for row in self.query(
            f"SELECT {_ENTRY_COLUMNS} FROM requests WHERE {condition}", *parameters
        ):
            if run := self.runs.get(row[1]):  # Else it began after the runs were read.
                state = row[-1] or (self._pending_state(run) if row[4] == PENDING else row[4])
                yield Entry(run.spider, state, *row)

    def _pending_state(self, run: RecordedRun) -> str:
        if run.id not in self._pending_states:
            # Scrapy saves a job's queue only at a clean stop, so one kill may have lost it.
            later = [r for r in self.runs.values() if r.job == run.job and r.id >= run.id]
            kept = run.job and run.jobdir and job_id(Path(run.jobdir)) == run.job
            state = IN_JOBDIR if kept and not any(r.cut_off for r in later) else INTERRUPTED
            self._pending_states[run.id] = RUNNING if run.alive else state
        return self._pending_states[run.id]
