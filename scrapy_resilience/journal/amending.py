"""The user's own word on a journal: dismissing losses, and accepting a new normal."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from scrapy_resilience.journal.reader import Entry, Reader, RecordedRun
from scrapy_resilience.journal.records import BARREN, DISMISSED, USUAL
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.journal.store import set_short_gap
from scrapy_resilience.sqlite import transaction

_RESOLVE = "UPDATE requests SET resolved = ?, resolution = ? WHERE resolved IS NULL AND"


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[sqlite3.Connection]:
    with (
        contextlib.closing(JOURNAL.open_for_writing(path, busy_seconds=10)) as db,
        JOURNAL.explained(path),
        transaction(db),
    ):
        yield db


def dismiss(entries: Iterable[tuple[Reader, Entry]]) -> int:
    """Return how many of the entries were lost."""
    ids: dict[Path, list[str]] = defaultdict(list)
    for reader, entry in entries:
        if entry.lost:
            ids[reader.path].append(entry.id)
    for path, own in ids.items():
        with _writing(path) as db:
            db.executemany(f"{_RESOLVE} id = ?", ((time.time(), DISMISSED, id) for id in own))
    return sum(map(len, ids.values()))


def accept(run: RecordedRun) -> None:
    """Learn from a short run, whose barren pages are then no loss."""
    with _writing(run.journal) as db:
        db.execute("UPDATE harvests SET standing = ? WHERE run = ?", (USUAL, run.id))
        set_short_gap(db, run.id, None)
        db.execute(f"{_RESOLVE} since = ? AND outcome = ?", (time.time(), USUAL, run.since, BARREN))
