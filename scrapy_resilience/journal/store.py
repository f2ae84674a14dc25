"""Write one run into a journal file. Blocking: only the writer's thread calls this."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import struct
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from scrapy_resilience.journal.config import JOB_FILE, lock_file
from scrapy_resilience.journal.records import (
    CUT,
    PENDING,
    USUAL,
    Cause,
    Decided,
    Ended,
    Failed,
    Fetched,
    Harvested,
    Noted,
    Record,
    Resolved,
    Sampled,
    SamplePage,
    Sending,
    Stored,
)
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.losses.gaps import REPLAY_FINISHED, TAKEN_BACK, GapKind
from scrapy_resilience.signals import Outcome
from scrapy_resilience.sqlite import transaction

KEEP_SECONDS = 30 * 86400
#: The latest runs that keep their timeline.
KEEP_TIMELINES = 100
#: The latest harvests that are kept: of each series and standing, and in all.
KEEP_HARVESTS, KEEP_ALL_HARVESTS = 28, 2000
KEEP_SAMPLES = 100
#: The most entries that one run prunes, so that other writers are not kept waiting.
PRUNE_LIMIT = 50_000
# A thread must win the interpreter back from a busy event loop after each row that it executes
# singly, so rows go many to a statement.
ROWS_PER_STATEMENT = 500


def _kept_if(condition: str, columns: Iterable[str]) -> str:
    return ", ".join(f"{name} = iif({condition}, {name}, excluded.{name})" for name in columns)


_COLUMNS = ("id", "run", "since", "time", "outcome", *Cause._fields, *Stored._fields)
# A loss without a diagnosis keeps its last attempt's cause. The request stays as first stored,
# before retries changed it, unless it has since been redirected or tied to its page.
_UPSERT = f"""
INSERT INTO requests ({", ".join(_COLUMNS)}) VALUES {{}} ON CONFLICT (id) DO UPDATE SET
    run = excluded.run, time = excluded.time, outcome = excluded.outcome,
    resolved = NULL, resolution = NULL,
    {_kept_if("excluded.kind IS NULL", Cause._fields)},
    {_kept_if("identity = excluded.identity AND excluded.page IS NULL", Stored._fields)}
"""


def job_id(jobdir: Path) -> str | None:
    try:
        return (jobdir / JOB_FILE).read_text(errors="replace")
    except OSError:
        return None


def set_short_gap(db: sqlite3.Connection, run: int, text: str | None) -> None:
    for (stored,) in db.execute("SELECT gaps FROM runs WHERE id = ?", (run,)).fetchall():
        gaps = json.loads(stored or "{}") | {GapKind.SHORT.value: text}
        left = json.dumps({kind: text for kind, text in gaps.items() if text})
        db.execute("UPDATE runs SET gaps = ? WHERE id = ?", (left, run))


class Store:
    def __init__(
        self,
        path: Path,
        spider: str,
        *,
        replay: bool,
        jobdir: Path | None,
        started: float,
        target: Sequence[str] | None = None,
        arguments: str | None = None,
    ) -> None:
        """``target`` and ``arguments`` are as in ``RecordedRun``."""
        self._replay, self._started = replay, started
        self._harvests: list[Harvested] = []
        self._db = JOURNAL.open_for_writing(path)
        self._job = self._claim_job(jobdir) if jobdir else None
        with transaction(self._db):
            command, folder = "replay" if replay else "crawl", jobdir and str(jobdir)
            found_by = json.dumps(target)
            self.run = self._db.execute(
                "INSERT INTO runs (spider, command, started, updated, job, jobdir, target,"
                " arguments) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (spider, command, started, started, self._job, folder, found_by, arguments),
            ).lastrowid
            (self._since,) = self._db.execute(
                "SELECT min(since) FROM runs WHERE job = ?", (self._job,)
            ).fetchone()
            self._since = self._since or self.run
            self._db.execute("UPDATE runs SET since = ? WHERE id = ?", (self._since, self.run))
            self._lock = FileLock(lock_file(path, str(self.run)), mode=0o600, timeout=1)
            self._lock.acquire()
        self._has_backlog = self._db.execute(
            "SELECT 1 FROM requests WHERE resolved IS NULL"
        ).fetchone()

    @staticmethod
    def _claim_job(jobdir: Path) -> str | None:
        with contextlib.suppress(OSError):
            if not job_id(jobdir):
                (jobdir / JOB_FILE).write_text(uuid.uuid4().hex)
        return job_id(jobdir)

    def write(self, records: Sequence[Record], done: Sequence[int]) -> None:
        """Apply a batch whole or not at all. ``done`` is the identities of answered requests."""
        with transaction(self._db):
            self._db.execute("UPDATE runs SET updated = ? WHERE id = ?", (time.time(), self.run))
            self._add([record for record in records if isinstance(record, Failed)])
            self._settle(records)
            self._chart(record for record in records if isinstance(record, Sampled))
            self._note(records)
            fetched = [record.identity for record in records if isinstance(record, Fetched)]
            if done:
                packed = struct.pack(f">{len(done)}q", *done)
                self._db.execute("INSERT INTO done VALUES (?, ?)", (self.run, packed))
            self._resolve_earlier(fetched if self._replay else done, "fetched")
            if records and isinstance(records[-1], Ended):
                self._end(records[-1])

    def _many(self, statement: str, rows: Sequence[tuple[object, ...]], *first: object) -> None:
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            chunk = rows[start : start + ROWS_PER_STATEMENT]
            slots = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            self._db.execute(statement.format(slots), [*first, *(v for row in chunk for v in row)])

    def _add(self, failures: list[Failed]) -> None:
        self._many(
            _UPSERT,
            [
                (f.id, self.run, f.since or self._since, f.time, f.outcome, *f.cause, *f.stored)
                for f in failures
            ],
        )
        self._many(
            "INSERT INTO attempts VALUES {}",
            [(f.id, self.run, f.time, *f.cause) for f in failures if f.outcome == PENDING],
        )
        self._resolve_earlier({f.stored.identity for f in failures if f.supersedes}, "superseded")

    def _settle(self, records: Sequence[Record]) -> None:
        self._many(
            f"UPDATE requests SET outcome = '{PENDING}', run = ?"
            " WHERE outcome != 'unknown' AND id IN ({})",
            [(record.id,) for record in records if isinstance(record, Sending)],
            self.run,
        )
        last = {record.id: record for record in records if isinstance(record, Failed | Resolved)}
        resolved = [record for record in last.values() if isinstance(record, Resolved)]
        for resolution in {record.resolution for record in resolved}:
            self._many(
                "UPDATE requests SET resolved = ?, resolution = ? WHERE id IN ({})",
                [(record.id,) for record in resolved if record.resolution == resolution],
                time.time(),
                resolution,
            )

    def _chart(self, samples: Iterable[Sampled]) -> None:
        for first, points in samples:
            stale = "DELETE FROM timeline WHERE run = ? AND position >= ?"
            self._db.execute(stale, (self.run, first))
            rows = [(self.run, position, point) for position, point in enumerate(points, first)]
            self._many("INSERT INTO timeline VALUES {}", rows)

    def _note(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Harvested):
                self._harvests.append(record)
            elif isinstance(record, Decided):
                self._many("INSERT INTO decisions VALUES {}", [(self.run, *record)])
            elif isinstance(record, SamplePage):
                self._many("REPLACE INTO samples VALUES {}", [record])
            elif isinstance(record, Noted):
                statement = f"UPDATE runs SET {record.column} = ? WHERE id = ?"
                self._db.execute(statement, (json.dumps(record.value), self.run))

    def _keep(self, harvest: Harvested) -> None:
        *values, crawl, gap = harvest
        if crawl is None:  # It includes what the job's run before it got, if that was cut short.
            self._db.execute(
                f"DELETE FROM harvests WHERE job = ? AND standing = '{CUT}'", (self._job,)
            )
            row = (self.run, self._since, self._job, self._started, *values)
            self._many("REPLACE INTO harvests VALUES {}", [row])
        else:
            self._db.execute(
                "UPDATE harvests SET series = ?, standing = ?, items = ?, usual = ?, counts = ?"
                " WHERE run = ?",
                (*values, crawl),
            )
            if gap or harvest.standing == USUAL:
                set_short_gap(self._db, crawl, gap)

    def _resolve_earlier(self, identities: Iterable[int], resolution: str) -> None:
        # Within one run, equal requests may be meant as different ones: for two accounts, say.
        if self._has_backlog:
            self._many(
                "UPDATE requests INDEXED BY requests_by_identity SET resolved = ?, resolution = ?"
                " WHERE resolved IS NULL AND run != ? AND time <= ? AND identity IN ({})",
                [(identity,) for identity in identities],
                *(time.time(), resolution, self.run, self._started),
            )

    def _end(self, ended: Ended) -> None:
        now = time.time()
        self._db.execute(
            "UPDATE runs SET ended = ?, finish_reason = ?, counts = ?, gaps = ?, findings = ?"
            " WHERE id = ?",
            (
                now,
                ended.reason,
                *map(json.dumps, (ended.counts, ended.gaps, ended.findings)),
                self.run,
            ),
        )
        if ended.reason in ("finished", REPLAY_FINISHED):
            # The queue ran empty, so Scrapy dropped these on purpose, as it does a redirect to
            # a page already seen. Those taken over by a replay have no attempt in this run.
            self._db.execute(
                "UPDATE requests SET resolved = :now, resolution = 'dropped'"
                f" WHERE resolved IS NULL AND outcome = '{PENDING}' AND run IN"
                " (SELECT id FROM runs WHERE id = :run OR job = :job AND ended IS NOT NULL)"
                " AND run IN (SELECT run FROM attempts WHERE failure = requests.id)",
                {"now": now, "run": self.run, "job": self._job},
            )
        if self._replay and (texts := [ended.gaps[k] for k in TAKEN_BACK if k in ended.gaps]):
            self._take_back(texts[0])
        else:
            for harvest in self._harvests:
                self._keep(harvest)
        self._prune(now - KEEP_SECONDS)

    def _take_back(self, why: str) -> None:
        """Leave all that this replay fetched to the next one, links included."""
        self._db.execute(
            "UPDATE requests SET resolved = NULL, resolution = NULL, run = :run, detail = :why,"
            " outcome = :unscraped WHERE resolved >= :started"
            " AND (resolution IN ('replayed', 'fetched') OR resolution = 'retried' AND run = :run)",
            {
                "run": self.run,
                "why": why,
                "unscraped": Outcome.UNSCRAPED.value,
                "started": self._started,
            },
        )
        self._db.execute("DELETE FROM done WHERE run = ?", (self.run,))

    def _prune(self, horizon: float) -> None:
        old = f"SELECT id FROM requests WHERE resolved < ? ORDER BY resolved LIMIT {PRUNE_LIMIT}"
        self._db.execute(f"DELETE FROM attempts WHERE failure IN ({old})", (horizon,))
        self._db.execute(f"DELETE FROM requests WHERE id IN ({old})", (horizon,))
        # A replay needs what was done since its entries' crawls began. A job or a live run may
        # yet add entries.
        self._db.execute(
            """
            WITH open AS (SELECT DISTINCT since FROM requests WHERE resolved IS NULL)
            DELETE FROM done WHERE run IN (
                SELECT id FROM runs WHERE since NOT IN open
                AND NOT (command = 'replay' AND id > ifnull((SELECT min(since) FROM open), id))
                AND (updated < :horizon OR ended IS NOT NULL AND job IS NULL
                     AND id < ifnull((SELECT min(since) FROM open), id + 1))
            )
            """,
            {"horizon": horizon},
        )
        stale = self._db.execute(
            "SELECT id FROM runs WHERE updated < ? AND id NOT IN (SELECT run FROM done)"
            " AND ended IS NOT NULL AND ifnull(gaps, '{}') = '{}'"
            " AND NOT EXISTS (SELECT 1 FROM requests WHERE run = runs.id)",
            (horizon,),
        ).fetchall()
        self._many("DELETE FROM runs WHERE id IN ({})", stale)
        for table in ("timeline", "decisions"):
            self._many(f"DELETE FROM {table} WHERE run IN ({{}})", stale)
            self._db.execute(
                f"DELETE FROM {table} WHERE run IN"
                " (SELECT id FROM runs ORDER BY updated DESC LIMIT -1 OFFSET ?)",
                (KEEP_TIMELINES,),
            )
        self._db.execute(
            "DELETE FROM samples WHERE time < ? OR cause IN"
            " (SELECT cause FROM samples ORDER BY time DESC LIMIT -1 OFFSET ?)",
            (horizon, KEEP_SAMPLES),
        )
        self._db.execute(
            """
            DELETE FROM harvests WHERE run IN (
                SELECT run FROM (
                    SELECT run, row_number() OVER (ORDER BY run DESC) AS place, row_number()
                    OVER (PARTITION BY series, standing ORDER BY run DESC) AS place_in_series
                    FROM harvests
                ) WHERE place > ? OR place_in_series > ?
            )
            """,
            (KEEP_ALL_HARVESTS, KEEP_HARVESTS),
        )

    def close(self) -> None:
        self._db.close()
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)
