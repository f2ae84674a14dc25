"""What has been learnt of sites, kept beside the journal for the next run.

It holds only scope names and numbers. Whatever goes wrong with the file is one warning.
"""

from __future__ import annotations

import logging
import sqlite3
from contextlib import closing
from dataclasses import astuple, replace
from pathlib import Path

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.policy.bracket import Lesson
from scrapy_resilience.sqlite import Schema, StorageError, transaction

FILE = "sites.db"
#: A limit that has not been met for this long is found out anew.
LIFETIME = 30 * 86400
MAX_SITES = 5000
SCHEMA = Schema(
    noun="memory of sites",
    application_id=b"SRms",
    steps=(
        """CREATE TABLE limits (
            scope TEXT PRIMARY KEY, met_at REAL NOT NULL, requests INTEGER NOT NULL,
            safe REAL NOT NULL, unsafe REAL NOT NULL, penalty REAL NOT NULL,
            lost INTEGER NOT NULL, runs INTEGER NOT NULL,
            CHECK (requests > 0 AND safe >= unsafe AND unsafe > 0 AND penalty >= 0)
        )""",
    ),
    checked_size=4_000_000,
)


class Memory:
    def __init__(self, folder: Path | None, reporter: Reporter) -> None:
        self.path = folder / FILE if folder else None
        self._reporter = reporter
        #: By scope: when its limit was last met, and what is known of it.
        self._known: dict[str, tuple[float, Lesson]] = {}
        self._changed: set[str] = set()
        self._tasks = clock.Tasks()
        self._saving = False
        self._saved = clock.Event()

    async def load(self) -> None:
        if self.path and self.path.exists():
            try:
                self._known = await scrapy_api.in_thread(_read, self.path, clock.now() - LIFETIME)
            except StorageError as error:
                self._give_up(error)

    @property
    def scopes(self) -> list[str]:
        return list(self._known)

    def recall(self, scope: str) -> Lesson | None:
        return self._known[scope][1] if scope in self._known else None

    def note(self, scope: str, lesson: Lesson | None) -> None:
        met_at, before = self._known.get(scope, (0.0, None))
        if lesson == before or self.path is None:
            return
        if lesson is None:
            del self._known[scope]
        else:
            met = before is None or (lesson.limit, lesson.lost) != (before.limit, before.lost)
            self._known[scope] = clock.now() if met else met_at, lesson
        self._changed.add(scope)
        if not self._saving:
            self._saving = True
            self._tasks.start(self._save())

    async def _save(self) -> None:
        try:
            while self._changed and self.path:
                changes = {scope: self._known.get(scope) for scope in self._changed}
                self._changed = set()
                await scrapy_api.in_thread(_write, self.path, changes, clock.now() - LIFETIME)
        except StorageError as error:
            self._give_up(error)
        finally:
            self._saving = False
            self._saved.fire()

    async def close(self) -> None:
        if self._saving:
            await self._saved.wait()

    def _give_up(self, error: StorageError) -> None:
        self.path = None
        self._reporter.log(logging.WARNING, "%s The crawl goes on without it.", error)


def _read(path: Path, since: float) -> dict[str, tuple[float, Lesson]]:
    query = "SELECT * FROM limits WHERE met_at > ? ORDER BY met_at DESC LIMIT ?"
    with closing(SCHEMA.open_for_reading(path)) as db, SCHEMA.explained(path):
        rows: list[sqlite3.Row] = db.execute(query, (since, MAX_SITES)).fetchall()
    if not all(isinstance(value, int | float) for row in rows for value in row[1:]):
        raise SCHEMA.damaged(path, "a limit is not a number")
    if not all(0 <= value < LIFETIME for row in rows for value in row[2:]):
        raise SCHEMA.damaged(path, "a limit is out of range")
    known = {str(scope): (met_at, Lesson(*numbers)) for scope, met_at, *numbers in rows}
    return {scope: (at, replace(old, runs=old.runs + 1)) for scope, (at, old) in known.items()}


def _write(path: Path, changes: dict[str, tuple[float, Lesson] | None], since: float) -> None:
    with closing(SCHEMA.open_for_writing(path)) as db, SCHEMA.explained(path), transaction(db):
        for scope, known in changes.items():
            db.execute("DELETE FROM limits WHERE scope = ? OR met_at <= ?", (scope, since))
            if known:
                row = (scope, known[0], *astuple(known[1]))
                db.execute("INSERT INTO limits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
