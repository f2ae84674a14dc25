"""What the journals say about the runs that a report covers."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from scrapy_resilience.history.status import SpiderStatus, status_of, worst_first
from scrapy_resilience.journal.display import cause_of
from scrapy_resilience.journal.reader import Entry, Reader, RecordedAttempt, RecordedRun
from scrapy_resilience.journal.records import Decided
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.journal.tally import Tally
from scrapy_resilience.monitoring.series import Point

#: Requests that the page lists, and attempts for each. The counts by cause cover all.
MAX_LISTED, MAX_ATTEMPTS = 20_000, 100


@dataclass(slots=True)
class CauseRow:
    example: Entry
    lost: int = 0
    #: Failed at first, but has got through or may yet.
    other: int = 0


@dataclass(slots=True)
class Findings:
    tally: Tally
    timelines: list[tuple[RecordedRun, list[Point]]] = field(default_factory=list)
    spiders: list[SpiderStatus] = field(default_factory=list)
    decisions: list[Decided] = field(default_factory=list)
    causes: dict[str, CauseRow] = field(default_factory=dict)
    listed: list[tuple[Entry, list[RecordedAttempt]]] = field(default_factory=list)


def gather(tally: Tally) -> Findings:
    findings = Findings(tally)
    for reader, runs in tally.selection:
        findings.timelines += [(run, points) for run in runs if (points := _points(reader, run))]
        findings.decisions += [each for run in runs for each in reader.decisions(run.id)]
    if len({run.spider for run in tally.runs}) > 1:
        now = time.time()
        statuses = (status_of(runs[-1].spider, r, now) for r, runs in tally.selection if runs)
        findings.spiders = worst_first(statuses)
    for group in tally.groups:
        row = findings.causes.setdefault(cause_of(group.example), CauseRow(group.example))
        if group.example.lost:
            row.lost += group.count
        else:
            row.other += group.count
    # Best first: lost after an attempt, so with a server's ID; not lost; never sent.
    ranks: list[list[tuple[Reader, Entry]]] = [[], [], []]
    for reader, entry in tally.entries(resolved=True):
        rank = ranks[2 if entry.outcome == "unsent" else int(not entry.lost)]
        if len(rank) < MAX_LISTED:
            rank.append((reader, entry))
    chosen = [pair for rank in ranks for pair in rank][:MAX_LISTED]
    chosen.sort(key=lambda pair: (not pair[1].lost, pair[1].outcome == "unsent", pair[1].time))
    findings.listed = [(entry, reader.attempts(entry)[-MAX_ATTEMPTS:]) for reader, entry in chosen]
    return findings


def _points(reader: Reader, run: RecordedRun) -> list[Point]:
    try:
        return [Point.from_json(text) for text in reader.timeline(run.id)]
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise JournalError(f"The journal {reader.path} has a damaged timeline.") from error
