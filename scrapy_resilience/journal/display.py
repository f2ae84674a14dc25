"""Show a journal's contents as text and as JSON."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus

from scrapy_resilience.journal.reader import (
    IN_JOBDIR,
    RUNNING,
    Entry,
    Reader,
    RecordedAttempt,
    RecordedRun,
)
from scrapy_resilience.journal.records import BARREN, DISMISSED, KNOWN, USUAL, Cause
from scrapy_resilience.journal.tally import Group, Tally, count_of
from scrapy_resilience.losses.gaps import GapKind
from scrapy_resilience.masking import printable
from scrapy_resilience.masking.spans import MASK

#: A server may invent a code for each response.
SHOWN_CAUSES = 30
SHOWN_BODY = 200
SHOWN_RUNS = 10
STATES = {
    "failed": "failed",
    "timed_out": "timed out",
    "cancelled": "cancelled",
    "unknown": "outcome unknown",
    "unsent": "never sent",
    "unscraped": "answered, but not scraped",
    BARREN: "answered, but gave nothing",
    "interrupted": "interrupted",
    RUNNING: "still being retried",
    IN_JOBDIR: "waiting in JOBDIR",
    "retried": "got through on a retry",
    "replayed": "got through in a replay",
    "fetched": "fetched by a later run",
    "superseded": "tried again by a later run",
    "dropped": "dropped by Scrapy",
    USUAL: "as barren as is usual",
    KNOWN: "a known loss",
    DISMISSED: "dismissed",
}


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _clean(values: dict[str, Any]) -> dict[str, Any]:
    return {name: printable(v) if isinstance(v, str) else v for name, v in values.items()}


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def run_record(run: RecordedRun) -> dict[str, Any]:
    times = {"started": timestamp(run.started), "ended": timestamp(run.ended)}
    return _clean(
        {"spider": run.spider, "run": run.id, "command": run.command, **times}
        | {"finish_reason": run.finish_reason, "running": run.alive, "counts": run.counts}
        | {"journal": str(run.journal)}
    )


def attempt_record(attempt: RecordedAttempt) -> dict[str, Any]:
    return _clean({**attempt._asdict(), "time": timestamp(attempt.time)})


def entry_record(entry: Entry, attempts: int) -> dict[str, Any]:
    return _clean(
        {"request_id": entry.shown_id, "id": entry.id, "time": timestamp(entry.time)}
        | {"spider": entry.spider, "run": entry.run, "state": entry.state}
        | {"method": entry.method, "url": entry.url, "host": entry.host}
        | {"status": entry.status, "kind": entry.kind, "code": entry.code, "detail": entry.detail}
        | {"attempts": attempts, "callback": entry.callback, "unreplayable": entry.unreplayable}
    )


def body_excerpt(reader: Reader, entry: Entry) -> str | None:
    """The start of the stored body, which is all that tells one POST to an API from the next."""
    if entry.page is not None:  # What is stored is the page's request.
        return None
    try:
        body = json.loads(reader.request(entry) or "{}").get("body", "")
        parts = [body] if isinstance(body, str) else body["parts"]
        text = "".join(part if isinstance(part, str) else MASK for part in parts)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return None  # The record is damaged, as a replay will say.
    try:
        text = to_json(json.loads(text))  # Without escapes, so that any script can be read.
    except (ValueError, RecursionError):
        text = unquote_plus(text) if "=" in text and " " not in text else text
    text = printable(text)
    return f"{text[:SHOWN_BODY]}..." if len(text) > SHOWN_BODY else text or None


def cause_of(failure: Entry | RecordedAttempt) -> str:
    return Cause(None, failure.status, failure.kind, failure.code).name


def _lost_groups(tally: Tally) -> list[Group]:
    return [group for group in tally.groups if group.example.lost]


def _group_record(group: Group) -> dict[str, Any]:
    e = group.example
    cause = {"count": group.count, "state": e.state, "status": e.status, "kind": e.kind}
    return _clean(cause | {"code": e.code, "request_id": e.shown_id, "url": e.url})


def tally_record(tally: Tally) -> dict[str, Any]:
    causes, known = (list(map(_group_record, g)) for g in (_lost_groups(tally), tally.known))
    gaps = [
        _clean({"spider": run.spider, "run": run.id, "kind": kind, "text": text})
        for run, kind, text in tally.gaps
    ]
    runs = list(map(run_record, tally.runs))
    return {"runs": runs, "lost": tally.lost, "gaps": gaps, "causes": causes, "known": known}


def tally_lines(tally: Tally, *, name_journals: bool) -> Iterator[str]:
    """``name_journals`` is for journals that the commands we suggest would not find unaided."""
    if len(tally.runs) > SHOWN_RUNS:
        yield f"{count_of(len(tally.runs), 'run')}, of which the last were:"
    yield from map(_describe_run, tally.runs[-SHOWN_RUNS:])
    if tally.lost:
        yield f"{count_of(tally.lost, 'request')} lost."
    elif tally.passes:
        yield "No new loss." if tally.known else "No request lost."
    yield from gap_lines(tally)
    groups = _lost_groups(tally) + tally.known
    for group in groups[:SHOWN_CAUSES]:
        yield from _group_lines(group)
    yield from ([""] if groups else [])
    if rest := groups[SHOWN_CAUSES:]:
        yield f"{count_of(len(rest), 'rarer cause')} not shown; --json has all."
    others: Counter[str] = Counter()
    for group in tally.groups:
        listed = group.example.lost or group.example.state in (KNOWN, DISMISSED)
        others[group.example.state] += 0 if listed else group.count
    for state, count in (+others).most_common():
        yield f"{count:,} more failed at first: {STATES.get(state, state)}."
    places = [part for reader, _ in tally.selection for part in ("--journal", str(reader.path))]
    for spider, count in tally.elsewhere().items():
        options = ["--spider", spider, "--run", "all", *(places if name_journals else ())]
        yield f"{count:,} unresolved from other runs: scrapy failures {shlex.join(options)}"
    yield from tally.replay_notes()
    for spider in dict.fromkeys(gap.run.spider for gap in tally.gaps if gap.kind == GapKind.SHORT):
        options = ["--spider", spider, *(places if name_journals else ()), "--accept"]
        yield f"If that is the new normal: scrapy failures {shlex.join(options)}"
    for _, command in tally.replay_commands(name_journals=name_journals):
        yield f"To send them again: {command} -o FILE"


def gap_lines(tally: Tally) -> Iterator[str]:
    if len(tally.gaps) > SHOWN_RUNS:
        yield f"Incomplete in {len(tally.gaps):,} ways, of which the last are:"
    for gap in tally.gaps[-SHOWN_RUNS:]:
        yield f"Incomplete: {gap}"


def _group_lines(group: Group) -> Iterator[str]:
    entry = group.example
    yield ""
    yield f"{group.count:>7,}  {cause_of(entry)} ({STATES.get(entry.state, entry.state)})"
    if entry.detail:
        yield f"         {entry.detail[:300]}"
    yield f"         {entry.method} {entry.url}"
    if body := body_excerpt(group.reader, entry):
        yield f"         body {body}"
    yield f"         request ID {entry.shown_id}"


def _describe_run(run: RecordedRun) -> str:
    end = run.ending + (" (killed, or the journal could not be written)" if run.cut_off else "")
    items = f", {count_of(int(run.counts['items']), 'item')}" if "items" in run.counts else ""
    return f"{run.spider}, run {run.id} ({run.command}), {timestamp(run.started)}: {end}{items}"


def history_record(reader: Reader, entry: Entry) -> dict[str, Any]:
    attempts = reader.attempts(entry)
    more = {"body": body_excerpt(reader, entry), "history": list(map(attempt_record, attempts))}
    return entry_record(entry, len(attempts)) | more


def history_lines(reader: Reader, entry: Entry) -> Iterator[str]:
    yield f"{entry.method} {entry.url}"
    if body := body_excerpt(reader, entry):
        yield f"  body {body}"
    yield f"  {entry.spider}, run {entry.run}, callback {entry.callback}, entry {entry.id}"
    attempts = reader.attempts(entry)
    for attempt in attempts:
        yield f"  {timestamp(attempt.time)}  {cause_of(attempt)}  request ID {attempt.request_id}"
        if attempt.detail:
            yield f"      {attempt.detail}"
    if not attempts and entry.kind:
        verb = "ended in" if entry.outcome in ("unscraped", BARREN) else "held back by"
        yield f"  {verb} {cause_of(entry)}" + (f": {entry.detail}" if entry.detail else "")
    if entry.resolved and entry.outcome in STATES:
        yield f"  {timestamp(entry.time)}  {STATES[entry.outcome]}"
    yield f"  {timestamp(entry.resolved or entry.time)}  {STATES.get(entry.state, entry.state)}"
    if entry.unreplayable and not entry.resolved:
        yield f"  cannot be replayed: {entry.unreplayable}"
