"""What ``scrapy report`` does."""

from __future__ import annotations

import sys
from pathlib import Path

from scrapy_resilience.journal.reader import Reader, find_journals, select_runs
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.masking import printable
from scrapy_resilience.monitoring.report.findings import gather
from scrapy_resilience.monitoring.report.page import render
from scrapy_resilience.sqlite import StorageError


def write_report(
    places: list[Path], spider: str | None, run: str, output: str, *, name_journals: bool
) -> int:
    readers, errors = [], []
    for path in find_journals(places, spider):
        try:
            reader = Reader(path)
            readers += [reader] if reader.runs else []
        except StorageError as error:  # One bad file must not hide the others.
            errors.append(str(error))
    if runs := select_runs(readers, spider, run):
        page = render(gather(readers, runs), name_journals=name_journals, warnings=errors)
        _write(page.encode(), output, places)
    elif not errors:
        which = f"run {run}" if run.isdecimal() else "run"
        whose = f" of {spider}" if spider else ""
        errors.append(f"No {which}{whose} is recorded in {', '.join(map(str, places))}.")
    if errors:
        raise JournalError(" ".join(errors))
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
