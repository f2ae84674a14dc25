"""What ``scrapy failures`` does."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings

from scrapy_resilience.journal import amending
from scrapy_resilience.journal.display import (
    body_excerpt,
    entry_record,
    history_lines,
    history_record,
    tally_lines,
    tally_record,
    timestamp,
    to_json,
)
from scrapy_resilience.journal.journals import Journals
from scrapy_resilience.journal.reader import Entry, Filters, Reader
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.journal.tally import Tally, count_of
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.masking import printable


def _show(lines: Iterable[str]) -> None:
    # A journal may come from another machine, so its text is cleaned again here.
    for line in lines:
        print(printable(line))


class Listing:
    def __init__(self, journals: Journals, *, as_json: bool, name_journals: bool) -> None:
        self._journals, self._as_json, self._name_journals = journals, as_json, name_journals

    def show_history(self, request_id: str) -> int:
        found = [
            (r, entry) for r in self._journals.readers for entry in r.history(request_id.strip())
        ]
        if self._as_json:
            print(to_json({"requests": [history_record(*pair) for pair in found]}))
        else:
            for index, pair in enumerate(found):
                _show([*([""] if index else []), *history_lines(*pair)])
        self._journals.raise_errors()
        if not found:
            print(printable(f"No failed request has the ID {request_id}."), file=sys.stderr)
        return 0 if found else 1

    def entries(
        self, request_id: str | None, run: str, filters: Filters
    ) -> Iterable[tuple[Reader, Entry]]:
        journals = self._journals
        journals.raise_errors()
        if request_id:
            return [(r, entry) for r in journals.readers for entry in r.history(request_id.strip())]
        return journals.tally(run, filters).entries(resolved=True)

    def dismiss(self, entries: Iterable[tuple[Reader, Entry]]) -> int:
        count = amending.dismiss(entries)
        print(f"Dismissed {count_of(count, 'lost request')}.")
        return 0 if count else 1

    def accept(self, run: str) -> int:
        self._journals.raise_errors()
        gaps = [g for g in self._journals.tally(run, Filters()).gaps if g.kind == GapKind.SHORT]
        for gap in gaps:
            amending.accept(gap.run)
        _show([f"Accepted as usual: {gap}" for gap in gaps] or ["No such run was short."])
        return 0 if gaps else 1

    def sample(self, entries: Iterable[tuple[Reader, Entry]], file: Path) -> int:
        counts = Counter((entry.lost, reader, entry.cause.name) for reader, entry in entries)
        ranked = sorted(counts, key=lambda key: (not key[0], -counts[key]))
        sample = next(filter(None, (reader.sample(cause) for _, reader, cause in ranked)), None)
        if sample is None:
            print("No page was kept for these requests.", file=sys.stderr)
            return 1
        if any(file.resolve() == reader.path for reader in self._journals.readers):
            raise JournalError(f"{file} is a journal. Name another file for the page.")
        try:
            # It may show an account's data, so it is as private as the journal.
            with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
                out.write(sample.page)
        except OSError as error:
            raise JournalError(
                f"The page cannot be written to {file}: {error.strerror}."
            ) from error
        _show([f"Wrote {file}: {sample.cause}, from {sample.url} at {timestamp(sample.time)}"])
        return 0

    def show_runs(
        self,
        run: str,
        filters: Filters,
        feeds: dict[str, Any],
        settings: BaseSettings,
        *,
        check: bool,
        since: float | None,
    ) -> int:
        journals = self._journals
        tally = journals.tally(run, filters)
        runs = tally.runs
        if since is not None and not any(recorded.started >= since for recorded in runs):
            journals.raise_errors()
            raise JournalError(journals.nothing_recorded(run, f" since {timestamp(since)}"))
        if not runs:
            journals.raise_errors()
            message = journals.nothing_recorded(run)
            if check or run.isdecimal():
                raise JournalError(message)
            print(printable(message), file=sys.stderr if self._as_json or feeds else sys.stdout)
        if feeds:
            from scrapy_resilience.journal.export import export

            export(_rows(tally), feeds, settings, runs[0].spider if runs else "none")
        stdout_is_free = "stdout:" not in feeds
        if stdout_is_free and self._as_json:
            _print_json(tally)
        elif stdout_is_free and runs:
            _show(tally_lines(tally, name_journals=self._name_journals))
        journals.raise_errors()
        return 1 if check and not tally.passes else 0


def _rows(tally: Tally) -> Iterator[dict[str, Any]]:
    for reader, entry in tally.entries(resolved=False):
        if entry.lost:
            row = entry_record(entry, len(reader.attempts(entry)))
            yield {**row, "body": body_excerpt(reader, entry)}


def _print_json(tally: Tally) -> None:
    """One document, written row by row: there may be millions."""
    print(to_json(tally_record(tally)).removesuffix("}"), end=', "requests": [')
    for index, row in enumerate(_rows(tally)):
        print("," if index else "", to_json(row), sep="\n", end="")
    print("]}")
