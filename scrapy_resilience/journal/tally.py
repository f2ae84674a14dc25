"""What some runs lost. ``scrapy failures``, its check, the report and a replay all count here."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scrapy_resilience.journal.reader import Entry, Filters, Reader, RecordedRun
from scrapy_resilience.journal.records import DISMISSED, KNOWN
from scrapy_resilience.losses.gaps import (
    TAKEN_BACK,
    UNFINISHED,
    GapKind,
    unfinished_kind,
    was_cut_short,
)

#: A later run of the job goes on with what these left, and calls ``start()`` again.
_RESUMED = (GapKind.PAUSED, GapKind.HELD_BACK, GapKind.START)
#: In a replay these leave entries unresolved, and nothing else.
_ENTRIES_STAY = (GapKind.START, GapKind.ROBOTS, *TAKEN_BACK)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(slots=True)
class Group:
    """Entries with one state and one cause."""

    example: Entry
    reader: Reader
    count: int = 0


class OpenGap(NamedTuple):
    """Data that is still missing from a run, and that no entry stands for."""

    run: RecordedRun
    #: A ``GapKind``, or one that a later release has stored.
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.run.spider}, run {self.run.id}: {self.text}"


class Tally:
    def __init__(
        self,
        selection: Sequence[tuple[Reader, list[RecordedRun]]],
        filters: Filters,
        *,
        to_the_end: bool,
    ) -> None:
        """With ``to_the_end``, a job that was merely paused does not pass."""
        self.selection, self.filters, self._to_the_end = selection, filters, to_the_end
        self.runs = sorted((run for _, runs in selection for run in runs), key=lambda r: r.started)
        self._groups: dict[tuple[object, ...], Group] = {}
        #: Lost requests that a replay would send, by their journal and spider.
        self._replayable: Counter[tuple[Reader, str]] = Counter()
        #: Lost requests that a replay leaves out, and those whose items it may repeat.
        self.unreplayable = self.may_have_run = self.partly_scraped = 0
        for reader, entry in self.entries(resolved=True):
            self._add(reader, entry)
        self.gaps = [gap for r, runs in selection for run in runs for gap in _open_gaps(r, run)]

    def entries(self, *, resolved: bool) -> Iterator[tuple[Reader, Entry]]:
        for reader, runs in self.selection:
            for entry in reader.entries(self.filters, [run.id for run in runs], resolved=resolved):
                yield reader, entry

    def _add(self, reader: Reader, entry: Entry) -> None:
        key = (entry.state, entry.status, entry.kind, entry.code)
        group = self._groups.get(key) or self._groups.setdefault(key, Group(entry, reader))
        group.count += 1
        if not entry.lost:
            return
        if entry.unreplayable:
            self.unreplayable += 1
        elif entry.may_have_run:
            self.may_have_run += 1
        else:
            self._replayable[reader, entry.spider] += 1
            self.partly_scraped += entry.partly_scraped

    @property
    def groups(self) -> list[Group]:
        """The largest first."""
        return sorted(self._groups.values(), key=lambda group: -group.count)

    @property
    def lost(self) -> int:
        return sum(group.count for group in self._groups.values() if group.example.lost)

    @property
    def known(self) -> list[Group]:
        """The losses that fail no check."""
        return [group for group in self.groups if group.example.state in (KNOWN, DISMISSED)]

    @property
    def failed(self) -> int:
        """Those that have got through since, or may yet, included."""
        return sum(group.count for group in self._groups.values())

    @property
    def incomplete(self) -> bool:
        return any(self._to_the_end or gap.kind != GapKind.PAUSED for gap in self.gaps)

    @property
    def passes(self) -> bool:
        return not self.lost and not self.incomplete

    def elsewhere(self) -> Counter[str]:
        """The lost requests of the journals' other runs, by spider."""
        lost: Counter[str] = Counter()
        for reader, runs in self.selection:
            others = sorted(reader.runs.keys() - {run.id for run in runs})
            lost.update(e.spider for e in reader.entries(self.filters, others) if e.lost)
        return lost

    def replay_commands(self, *, name_journals: bool) -> Iterator[tuple[int, str]]:
        """How many requests each command sends. It lacks the option for its output."""
        for (reader, spider), count in self._replayable.items():
            if (target := reader.replay_target(spider)) is not None:
                place = ["--journal", str(reader.path)] if name_journals else []
                yield count, shlex.join(["scrapy", "replay", *target, *place])

    def replay_notes(self) -> Iterator[str]:
        if self.unreplayable:
            yield f"{self.unreplayable:,} could not be stored: see scrapy replay --dry-run."
        if self.may_have_run:
            yield f"{self.may_have_run:,} may have been carried out: see --include-unknown."
        if self.partly_scraped:
            yield f"{self.partly_scraped:,} may have given some items, which a replay gives again."
        for reader, spider in self._replayable:
            if reader.replay_target(spider) is None:
                yield (
                    f"A replay cannot import {spider}. Define it at the top level of a file, and"
                    ' start any crawl there under if __name__ == "__main__".'
                )


def _open_gaps(reader: Reader, run: RecordedRun) -> Iterator[OpenGap]:
    gaps = _gaps(reader, run)
    later = [other for other in reader.runs.values() if other.id > run.id] if gaps else []
    if any(_fills_gaps(reader, other, run) for other in later):
        return
    resumed = run.job and any(other.job == run.job for other in later)
    for kind, text in gaps.items():
        if not (resumed and kind in _RESUMED):
            yield OpenGap(run, kind, text)


def _gaps(reader: Reader, run: RecordedRun) -> dict[str, str]:
    if run.cut_off:
        return {GapKind.KILLED: "No end is recorded, so what it had queued is unknown."}
    gaps = dict(run.gaps or {})
    if run.command == "replay":
        gaps = {kind: text for kind, text in gaps.items() if kind not in _ENTRIES_STAY}
    if run.gaps is None and run.job and was_cut_short(reason := run.finish_reason or ""):
        # Version 1 of the journal did not say whether the job had work left.
        gaps[unfinished_kind(reason)] = UNFINISHED
    if run.given_up and not gaps:
        # Once all that it lost has been fetched, nothing is missing.
        nothing_recorded = not run.job and run.command == "crawl" and not run.counts.get("lost")
        if nothing_recorded or any(entry.lost for entry in reader.entries(Filters(), [run.id])):
            gaps[GapKind.GIVEN_UP] = f"It was given up as {run.finish_reason}."
    return gaps


def _fills_gaps(reader: Reader, later: RecordedRun, run: RecordedRun) -> bool:
    """Whether ``later`` ends a crawl that began afresh after ``run``, and went all the way."""
    first = reader.runs.get(later.since, later)
    return (
        later.command == "crawl"
        and later.spider == run.spider
        and (run.command == "replay" or run.arguments in (None, first.arguments))
        and later.since > run.id
        and first.started >= run.updated
        and later.finish_reason is not None
        and not was_cut_short(later.finish_reason)
        and not later.gaps
    )
