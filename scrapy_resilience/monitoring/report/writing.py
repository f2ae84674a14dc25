"""What ``scrapy report`` does."""

from __future__ import annotations

import sys
from pathlib import Path

from scrapy_resilience.journal.journals import Journals
from scrapy_resilience.journal.reader import Filters, find_journals
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.masking import printable
from scrapy_resilience.monitoring.report.findings import gather
from scrapy_resilience.monitoring.report.page import render


def write_report(
    places: list[Path], spider: str | None, run: str, output: str, *, name_journals: bool
) -> int:
    journals = Journals(places, spider)
    tally = journals.tally(run, Filters())
    if tally.runs:
        page = render(gather(tally), name_journals=name_journals, warnings=journals.errors)
        _write(page.encode(), output, places)
    journals.raise_errors()
    if not tally.runs:
        raise JournalError(journals.nothing_recorded(run))
    return 0


def _write(page: bytes, output: str, places: list[Path]) -> None:
    if output == "-":
        sys.stdout.buffer.write(page)
        return
    path = Path(output).expanduser().absolute()
    if path.resolve() in find_journals(places):
        raise JournalError(f"{path} is a journal. Name another file for the report.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page)
    except OSError as error:
        raise JournalError(f"The report cannot be written to {path}: {error.strerror}.") from error
    print(printable(f"Wrote {path}"))
