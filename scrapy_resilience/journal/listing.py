"""What ``scrapy failures`` does."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from scrapy_resilience.journal import amending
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
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.journal.tally import Tally, count_of
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.masking import printable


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


def dismiss(entries: Iterable[tuple[Reader, Entry]]) -> int:
    count = amending.dismiss(entries)
    print(f"Dismissed {count_of(count, 'lost request')}.")
    return 0 if count else 1


def accept(tally: Tally) -> int:
    gaps = [gap for gap in tally.gaps if gap.kind == GapKind.SHORT]
    for gap in gaps:
        amending.accept(gap.run)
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
