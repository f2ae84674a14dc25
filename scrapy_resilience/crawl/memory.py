"""What has been learnt of sites, kept beside the journal for the next run.

It holds only the names of scopes and routes, statuses and numbers.
Whatever goes wrong with the file is one warning.
"""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import astuple, replace
from pathlib import Path

from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.policy.window import Lesson
from scrapy_resilience.sqlite import Schema, StorageError, transaction

FILE = "sites.db"
#: A limit that has not been met for this long is found out anew.
LIFETIME = 30 * 86400
#: Before that, it is tested if it has not been met for this long, as are the pages' own answers.
TRUSTED = 7 * 86400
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
        """ALTER TABLE limits ADD COLUMN confirmed INTEGER NOT NULL DEFAULT 0;
        CREATE TABLE own_answers (
            scope TEXT NOT NULL, route TEXT NOT NULL, symptom TEXT NOT NULL, met_at REAL NOT NULL,
            PRIMARY KEY (scope, route, symptom)
        )""",
    ),
    checked_size=4_000_000,
)
#: Between a scope and one of its routes, in the name of a limit.
ON = " on "
_KEEP_LIMIT = """INSERT OR REPLACE INTO limits
    (scope, met_at, requests, safe, unsafe, penalty, confirmed, lost, runs)
    VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0)"""

#: By scope and circuit: when its limit was last met, and what is known of it.
Limits = dict[str, dict[str, tuple[float, Lesson]]]
#: By scope: routes and their symptoms.
OwnAnswers = dict[str, list[tuple[str, str]]]
Statement = tuple[str, tuple[object, ...]]


class Memory:
    def __init__(self, folder: Path | None, reporter: Reporter) -> None:
        self.path = folder / FILE if folder else None
        self._reporter = reporter
        self._limits: Limits = {}
        self._own_answers: OwnAnswers = {}
        self._changes: list[Statement] = []
        self._tasks = clock.Tasks()
        self._saving = False
        self._saved = clock.Event()

    async def load(self) -> None:
        if self.path and self.path.exists():
            try:
                stored = await scrapy_api.in_thread(_read, self.path, clock.now())
                self._limits, self._own_answers = stored
            except StorageError as error:
                self._give_up(error)

    @property
    def is_empty(self) -> bool:
        return not (self._limits or self._own_answers)

    def lessons(self, scope: str) -> dict[str, Lesson]:
        """By circuit."""
        return {name: lesson for name, (_, lesson) in self._limits.get(scope, {}).items()}

    def own_answers(self, scope: str) -> list[tuple[str, str]]:
        return self._own_answers.get(scope, [])

    def note(self, scope: str, route: str, lesson: Lesson | None) -> None:
        met_at, before = self._limits.get(scope, {}).get(route, (0.0, None))
        if lesson == before or self.path is None:
            return
        name = f"{scope}{ON}{route}" if route else scope
        if lesson is None:
            del self._limits[scope][route]
            self._change("DELETE FROM limits WHERE scope = ?", name)
            return
        if before is None or (lesson.limit, lesson.confirmed) != (before.limit, before.confirmed):
            met_at = clock.now()
        self._limits.setdefault(scope, {})[route] = met_at, lesson
        self._change(_KEEP_LIMIT, name, met_at, *astuple(lesson))

    def note_own_answer(self, scope: str, route: str, symptom: str) -> None:
        statement = "INSERT OR REPLACE INTO own_answers VALUES (?, ?, ?, ?)"
        self._change(statement, scope, route, symptom, clock.now())

    def _change(self, statement: str, *values: object) -> None:
        if self.path:
            self._changes.append((statement, values))
            if not self._saving:
                self._saving = True
                self._tasks.start(self._save())

    async def _save(self) -> None:
        try:
            while self._changes and self.path:
                changes, self._changes = self._changes, []
                await scrapy_api.in_thread(_write, self.path, changes, clock.now())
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


def _read(path: Path, now: float) -> tuple[Limits, OwnAnswers]:
    latest = "SELECT {} WHERE met_at > ? ORDER BY met_at DESC LIMIT ?".format
    columns = "scope, met_at, requests, safe, unsafe, penalty, confirmed FROM limits"
    with closing(SCHEMA.open_for_reading(path)) as db, SCHEMA.explained(path):
        rows = db.execute(latest(columns), (now - LIFETIME, MAX_SITES)).fetchall()
        query = latest("scope, route, symptom FROM own_answers")
        answers = db.execute(query, (now - TRUSTED, MAX_SITES)).fetchall()
    if not all(isinstance(value, int | float) for row in rows for value in row[1:]):
        raise SCHEMA.damaged(path, "a limit is not a number")
    if not all(0 <= value < LIFETIME for row in rows for value in row[2:]):
        raise SCHEMA.damaged(path, "a limit is out of range")
    limits: Limits = {}
    for name, met_at, *numbers in rows:
        lesson = Lesson(*numbers)
        scope, _, route = str(name).partition(ON)
        trusted = lesson if met_at > now - TRUSTED else replace(lesson, confirmed=0)
        limits.setdefault(scope, {})[route] = met_at, trusted
    own_answers: OwnAnswers = {}
    for scope, route, symptom in answers:
        own_answers.setdefault(str(scope), []).append((str(route), str(symptom)))
    return limits, own_answers


def _write(path: Path, changes: list[Statement], now: float) -> None:
    with closing(SCHEMA.open_for_writing(path)) as db, SCHEMA.explained(path), transaction(db):
        db.execute("DELETE FROM limits WHERE met_at <= ?", (now - LIFETIME,))
        db.execute("DELETE FROM own_answers WHERE met_at <= ?", (now - TRUSTED,))
        for statement, values in changes:
            db.execute(statement, values)
