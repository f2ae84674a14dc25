"""The journals that a command reads together, and its choice among their runs."""

from __future__ import annotations

from pathlib import Path

from scrapy_resilience.journal.reader import Entry, Filters, Reader, RecordedRun, find_journals
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.journal.tally import Tally
from scrapy_resilience.sqlite import StorageError

#: What ``--run`` takes besides a number.
LAST, JOB, ALL = "last", "job", "all"


class Journals:
    def __init__(self, places: list[Path], spider: str | None) -> None:
        self._places, self._spider = places, spider
        self.readers: list[Reader] = []
        #: One bad file must not hide the others, so these are raised last.
        self.errors: list[str] = []
        for path in find_journals(places, spider):
            try:
                reader = Reader(path)
                self.readers += [reader] if reader.runs else []
            except StorageError as error:
                self.errors.append(str(error))

    def raise_errors(self) -> None:
        if self.errors:
            raise JournalError(" ".join(self.errors))

    def tally(self, run: str, filters: Filters) -> Tally:
        runs = select_runs(self.readers, self._spider, run)
        selection = [(r, [run for run in runs if run.journal == r.path]) for r in self.readers]
        return Tally(selection, filters, to_the_end=run in (JOB, ALL))

    def history(self, request_id: str) -> list[tuple[Reader, Entry]]:
        return [(r, entry) for r in self.readers for entry in r.history(request_id.strip())]

    def nothing_recorded(self, run: str, when: str = "") -> str:
        which = f"run {run}" if run.isdecimal() else "run"
        whose = f" of {self._spider}" if self._spider else ""
        return f"No {which}{whose}{when} is recorded in {', '.join(map(str, self._places))}."


def select_runs(readers: list[Reader], spider: str | None, run: str) -> list[RecordedRun]:
    """For "last" and "job", each journal has its say, of the last spider and those beside it."""
    runs = [r for reader in readers for r in reader.runs.values() if spider in (None, r.spider)]
    if run == ALL or not runs:
        return runs
    if run not in (LAST, JOB):
        return [r for r in runs if str(r.id) == run]
    latest = max(runs, key=lambda r: r.started)
    spiders = {r.spider for r in runs if r is latest or r.outlasts(latest.started)}
    choose = Reader.last_runs if run == LAST else Reader.last_job
    return [r for reader in readers for r in choose(reader) if r.spider in spiders]
