"""What ``scrapy failures`` does."""

from __future__ import annotations

import os
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from scrapy_resilience.journal.display import (
    body_excerpt,
    entry_record,
    history_lines,
    history_record,
    tally_record,
    timestamp,
    to_json,
)
from scrapy_resilience.journal.journals import Journals
from scrapy_resilience.journal.reader import Entry, Reader
from scrapy_resilience.journal.records import BARREN, DISMISSED, USUAL
from scrapy_resilience.journal.schema import JOURNAL, JournalError
from scrapy_resilience.journal.store import set_short_gap
from scrapy_resilience.journal.tally import Tally, count_of
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.masking import printable
from scrapy_resilience.sqlite import transaction

_RESOLVE = "UPDATE requests SET resolved = ?, resolution = ? WHERE resolved IS NULL AND"


def show(lines: Iterable[str]) -> None:
    # A journal may come from another machine, so its text is cleaned again here.
    for line in lines:
        print(printable(line))


def show_history(journals: Journals, request_id: str, *, as_json: bool) -> int:
    found = journals.history(request_id)
    if as_json:
        print(to_json({"requests": [history_record(*pair) for pair in found]}))
    else:
        for index, pair in enumerate(found):
            show([*([""] if index else []), *history_lines(*pair)])
    if not found and not journals.errors:
        print(printable(f"No failed request has the ID {request_id}."), file=sys.stderr)
    return 0 if found else 1


@contextmanager
def _writing(path: Path) -> Iterator[sqlite3.Connection]:
    db = JOURNAL.open_for_writing(path, busy_seconds=10)
    with closing(db), JOURNAL.explained(path), transaction(db):
        yield db


def dismiss(entries: Iterable[tuple[Reader, Entry]]) -> int:
    ids: dict[Path, list[str]] = defaultdict(list)
    for reader, entry in entries:
        if entry.lost:
            ids[reader.path].append(entry.id)
    for path, own in ids.items():
        with _writing(path) as db:
            db.executemany(f"{_RESOLVE} id = ?", ((time.time(), DISMISSED, id) for id in own))
    print(f"Dismissed {count_of(sum(map(len, ids.values())), 'lost request')}.")
    return 0 if ids else 1


def accept(tally: Tally) -> int:
    """Learn from the short runs, whose barren pages are then no loss."""
    gaps = [gap for gap in tally.gaps if gap.kind == GapKind.SHORT]
    for run, _, _ in gaps:
        with _writing(run.journal) as db:
            db.execute("UPDATE harvests SET standing = ? WHERE run = ?", (USUAL, run.id))
            set_short_gap(db, run.id, None)
            barren = f"{_RESOLVE} since = ? AND outcome = ?"
            db.execute(barren, (time.time(), USUAL, run.since, BARREN))
    show([f"Accepted as usual: {gap}" for gap in gaps] or ["No such run was short."])
    return 0 if gaps else 1


def write_sample(entries: Iterable[tuple[Reader, Entry]], file: Path, journals: Journals) -> int:
    counts = Counter((entry.lost, reader, entry.cause.name) for reader, entry in entries)
    ranked = sorted(counts, key=lambda key: (not key[0], -counts[key]))
    sample = next(filter(None, (reader.sample(cause) for _, reader, cause in ranked)), None)
    if sample is None:
        print("No page was kept for these requests.", file=sys.stderr)
        return 1
    if any(file.resolve() == reader.path for reader in journals.readers):
        raise JournalError(f"{file} is a journal. Name another file for the page.")
    try:
        # It may show an account's data, so it is as private as the journal.
        with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            out.write(sample.page)
    except OSError as error:
        raise JournalError(f"The page cannot be written to {file}: {error.strerror}.") from error
    show([f"Wrote {file}: {sample.cause}, from {sample.url} at {timestamp(sample.time)}"])
    return 0


def rows(tally: Tally) -> Iterator[dict[str, Any]]:
    for reader, entry in tally.entries(resolved=False):
        if entry.lost:
            row = entry_record(entry, len(reader.attempts(entry)))
            yield {**row, "body": body_excerpt(reader, entry)}


def print_json(tally: Tally) -> None:
    """One document, written row by row: there may be millions."""
    print(to_json(tally_record(tally)).removesuffix("}"), end=', "requests": [')
    for index, row in enumerate(rows(tally)):
        print("," if index else "", to_json(row), sep="\n", end="")
    print("]}")
