"""What ``scrapy failures`` does."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings

from scrapy_resilience.journal.display import (
    Summary,
    body_excerpt,
    entry_record,
    history_lines,
    history_record,
    to_json,
)
from scrapy_resilience.journal.reader import Filters, Reader, Run, find_journals, select_runs
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.masking import printable
from scrapy_resilience.sqlite import StorageError


def _show(lines: Iterable[str]) -> None:
    # A journal may come from another machine, so its text is cleaned again here.
    for line in lines:
        print(printable(line))


class Listing:
    def __init__(
        self, places: list[Path], spider: str | None, *, as_json: bool, options: str
    ) -> None:
        """``options`` are those that the commands we suggest need to find the same journals."""
        self._options = options
        self._places, self._spider, self._as_json = places, spider, as_json
        self._readers: list[Reader] = []
        self._errors: list[StorageError] = []
        for path in find_journals(places, spider):
            try:
                reader = Reader(path)
                self._readers += [reader] if reader.runs else []
            except StorageError as error:  # One bad file must not hide the others.
                self._errors.append(error)

    def _raise_errors(self) -> None:
        if self._errors:
            raise JournalError(" ".join(map(str, self._errors)))

    def show_history(self, request_id: str) -> int:
        found = [(r, entry) for r in self._readers for entry in r.history(request_id.strip())]
        if self._as_json:
            print(to_json({"requests": [history_record(*pair) for pair in found]}))
        else:
            for index, pair in enumerate(found):
                _show([*([""] if index else []), *history_lines(*pair)])
        self._raise_errors()
        if not found:
            print(printable(f"No failed request has the ID {request_id}."), file=sys.stderr)
        return 0 if found else 1

    def show_runs(
        self,
        run: str,
        filters: Filters,
        feeds: dict[str, Any],
        settings: BaseSettings,
        *,
        check: bool,
    ) -> int:
        runs = select_runs(self._readers, self._spider, run)
        if not runs:
            self._raise_errors()
            which = f"run {run}" if run.isdecimal() else "run"
            whose = f" of {self._spider}" if self._spider else ""
            message = f"No {which}{whose} is recorded in {', '.join(map(str, self._places))}."
            if check or run.isdecimal():
                raise JournalError(message)
            print(printable(message), file=sys.stderr if self._as_json or feeds else sys.stdout)
        summary = self._summarize(runs, filters)
        if feeds:
            from scrapy_resilience.journal.export import export

            export(self._rows(runs, filters), feeds, settings, runs[0].spider if runs else "none")
        stdout_is_free = "stdout:" not in feeds
        if stdout_is_free and self._as_json:
            self._print_json(summary, self._rows(runs, filters))
        elif stdout_is_free and runs:
            _show(summary.lines())
        self._raise_errors()
        return 1 if check and not summary.passes else 0

    def _by_reader(self, runs: list[Run]) -> Iterator[tuple[Reader, list[int]]]:
        for reader in self._readers:
            yield reader, [run.id for run in runs if run.journal == reader.path]

    def _summarize(self, runs: list[Run], filters: Filters) -> Summary:
        summary = Summary(runs, options=self._options)
        for reader, ids in self._by_reader(runs):
            summary.add(reader.entries(filters, ids, resolved=True))
            others = [run for run in reader.runs if run not in ids]
            summary.elsewhere.update(e.spider for e in reader.entries(filters, others) if e.lost)
        return summary

    def _rows(self, runs: list[Run], filters: Filters) -> Iterator[dict[str, Any]]:
        for reader, ids in self._by_reader(runs):
            for entry in reader.entries(filters, ids):
                if entry.lost:
                    row = entry_record(entry, len(reader.attempts(entry)))
                    yield {**row, "body": body_excerpt(reader, entry)}

    @staticmethod
    def _print_json(summary: Summary, rows: Iterable[dict[str, Any]]) -> None:
        """One document, written row by row: there may be millions."""
        print(to_json(summary.record()).removesuffix("}"), end=', "requests": [')
        for index, row in enumerate(rows):
            print("," if index else "", to_json(row), sep="\n", end="")
        print("]}")
