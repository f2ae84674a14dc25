"""Putting the page together."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from importlib.resources import files
from typing import Any

from scrapy_resilience.history.status import HEADINGS, RECENT, SpiderStatus
from scrapy_resilience.journal.display import STATES, cause_of, gap_lines
from scrapy_resilience.journal.reader import Entry, RecordedAttempt, RecordedRun
from scrapy_resilience.journal.records import Decided
from scrapy_resilience.journal.tally import count_of
from scrapy_resilience.masking import printable
from scrapy_resilience.monitoring.report.charts import Charts, duration
from scrapy_resilience.monitoring.report.columns import align
from scrapy_resilience.monitoring.report.findings import Findings
from scrapy_resilience.monitoring.report.markup import Markup, tag

MAX_CAUSES, MAX_RUNS, MAX_DECISIONS, MAX_NAMES = 30, 50, 300, 5
MAX_DETAIL = 300


def render(findings: Findings, *, name_journals: bool, warnings: Sequence[str] = ()) -> str:
    """``name_journals`` is for journals that ``scrapy replay`` would not find by itself."""
    style, script = (
        files("scrapy_resilience.monitoring.report").joinpath(name).read_text(encoding="utf-8")
        for name in ("report.css", "report.js")
    )
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    names = dict.fromkeys(run.spider for run in findings.tally.runs)
    spiders = ", ".join(names) if len(names) <= MAX_NAMES else count_of(len(names), "spider")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{spiders}: crawl report"),
        tag("style", Markup(style)),
    )
    main = tag(
        "main",
        _header(findings, spiders),
        _spiders(findings.spiders),
        *(tag("p", warning, class_="warning") for warning in warnings),
        *(tag("p", line, class_="warning gap") for line in gap_lines(findings.tally)),
        tag("dl", *_tiles(findings), class_="tiles"),
        tag("section", tag("h2", "Timeline"), *_timeline(findings)),
        _conclusions(findings.tally.runs),
        _decisions(findings.decisions),
        _keys(findings.tally.runs),
        tag("section", tag("h2", "Failures by cause"), *_causes(findings, name_journals)),
        *_requests(findings),
        _runs(findings.tally.runs),
    )
    body = tag("body", main, tag("script", Markup(script)))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _moment(seconds: float, zone: str = "") -> str:
    return f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S{zone}}"


def _header(findings: Findings, spiders: str) -> Markup:
    tally, runs = findings.tally, findings.tally.runs
    badge = "badge bad" if tally.incomplete else "badge good" if tally.passes else "badge mixed"
    which = f"Run {runs[0].id} ({runs[0].command})" if len(runs) == 1 else f"{len(runs):,} runs"
    seconds = max(run.ended or run.updated for run in runs) - runs[0].started
    return tag(
        "header",
        tag("h1", spiders),
        tag("span", ", ".join(dict.fromkeys(run.ending for run in runs)), class_=badge),
        tag("p", f"{which} · {_moment(runs[0].started, ' %Z')} · {duration(seconds)}"),
    )


def _tiles(findings: Findings) -> Iterator[Markup]:
    def tile(label: str, value: str, style: str = "") -> Markup:
        return tag("div", tag("dt", label), tag("dd", value), class_=style)

    last = {(run.journal, run.id): points[-1] for run, points in findings.timelines}

    def total(name: str) -> float:
        # A run that is going on, or was killed, has no final counts.
        return sum(
            run.counts.get(name, getattr(last.get((run.journal, run.id)), name, 0))
            for run in findings.tally.runs
        )

    whole = len(last) == len(findings.tally.runs)
    lost = findings.tally.lost
    yield tile("Items", f"{total('items'):,.0f}")
    if whole:
        yield tile("Good responses", f"{total('ok'):,.0f}")
    yield tile("Requests lost", f"{lost:,}", "loss" if lost else "")
    yield tile("Retries", f"{total('retries'):,.0f}")
    if whole:
        yield tile("Refused by a limit", f"{total('refused'):,.0f}")
        yield tile("Time waited", duration(total("waited")))


def _note(text: str) -> Markup:
    return tag("p", text, class_="note")


def _timeline(findings: Findings) -> Iterator[Markup]:
    if findings.timelines:
        yield from Charts(align(findings.timelines)).figures()
    if missing := len(findings.tally.runs) - len(findings.timelines):
        yield _note(f"The journal has no timeline for {count_of(missing, 'run')}.")


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]], style: str) -> Markup:
    """A cell that is ``Markup`` is a whole ``td``."""
    cells = ([each if isinstance(each, Markup) else tag("td", each) for each in r] for r in rows)
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    return tag("table", head, tag("tbody", *(tag("tr", *row) for row in cells)), class_=style)


def _section(title: str, headings: list[str], rows: list[Any], style: str) -> Markup:
    """Nothing, if there are no rows."""
    return tag("section", tag("h2", title), _table(headings, rows, style)) if rows else Markup()


def _spiders(statuses: list[SpiderStatus]) -> Markup:
    rows = []
    for status in statuses:
        name, state, *rest = status.cells
        state = tag("td", state, class_="" if status.passes else "bad")
        rows.append((name, state, *rest, tag("td", _bars(status))))
    return _section("Spiders", [*HEADINGS, "Items in recent runs"], rows, "spiders")


def _bars(status: SpiderStatus) -> Markup:
    """The last run is on the right. One with no items still has a mark."""
    most, bars = max([1, *status.recent]), []
    for place, items in enumerate(status.recent, RECENT - len(status.recent)):
        height = max(1.0, 20 * items / most)
        style = "failed" if place == RECENT - 1 and status.state == "short" else "ok"
        shape = {"x": 6 * place, "y": 20 - height, "width": 5, "height": height}
        bars.append(tag("rect", tag("title", count_of(items, "item")), class_=style, **shape))
    return tag("svg", *bars, viewBox=f"0 0 {6 * RECENT} 20", role="img", aria_label="Recent runs")


def _decisions(decisions: list[Decided]) -> Markup:
    last = sorted(decisions, key=lambda each: each.time)[-MAX_DECISIONS:]
    rows = [(_moment(each.time), each.scope or "The whole crawl", *each[2:]) for each in last]
    headings = ["Time", "Scope", "Action", "Rule", "Measured", "Threshold"]
    return _section("Decisions", headings, rows, "decisions")


def _causes(findings: Findings, name_journals: bool) -> Iterator[Markup]:
    ranked = sorted(findings.causes.items(), key=lambda item: (-item[1].lost, -item[1].other))
    if not ranked:
        yield _note("No request failed.")
        return
    rows = (
        (
            tag("td", f"{cause.lost:,}", class_="loss" if cause.lost else "zero"),
            tag("td", f"{cause.other:,}", class_="" if cause.other else "zero"),
            tag("td", tag("button", name, class_="cause", title="List these requests")),
            str(cause.example.detail or "")[:MAX_DETAIL],
        )
        for name, cause in ranked[:MAX_CAUSES]
    )
    yield _table(["Lost", "Not lost", "Cause", "The server said, for example"], rows, "causes")
    if rarer := len(ranked[MAX_CAUSES:]):
        yield _note(f"{count_of(rarer, 'rarer cause')} not shown. Search for them below.")
    for count, command in findings.tally.replay_commands(name_journals=name_journals):
        label = f"Send {count_of(count, 'lost request')} again"
        code = tag("code", f"{command} -o replayed.jsonl")
        yield tag("p", tag("span", label), code, class_="replay")
    yield from map(_note, findings.tally.replay_notes())


def _conclusions(runs: list[RecordedRun]) -> Markup:
    """A later run's word on a scope replaces an earlier one's."""
    latest = {
        name.removeprefix("conclusions/"): text
        for run in runs
        for name, text in run.findings.items()
        if name.startswith("conclusions/")
    }
    rows = list(latest.items())
    return _section("What the crawl learnt", ["Scope", "Conclusion"], rows, "conclusions")


def _keys(runs: list[RecordedRun]) -> Markup:
    sent: Counter[int] = Counter()
    states: dict[int, object] = {}
    for name, value in (pair for run in runs for pair in run.findings.items()):
        if found := re.fullmatch(r"keys/([0-9]{1,9})/(sent|state)", name):
            number, is_count = int(found[1]), found[2] == "sent"
            sent[number] += value if is_count and isinstance(value, int) else 0
            if not is_count:
                states[number] = value
    rows = [(n, f"{sent[n]:,}", states.get(n, "")) for n in sorted(sent)]
    return _section("Keys", ["Key", "Sent", "State"], rows, "keys")


def _requests(findings: Findings) -> Iterator[Markup]:
    if not findings.listed:
        return
    notes = []
    if (listed := len(findings.listed)) < findings.tally.failed:
        text = f"This page holds {listed:,} of {findings.tally.failed:,} failed requests."
        notes.append(_note(f"{text} For any other, run: scrapy failures REQUEST_ID"))
    # With no "<" in it, the data cannot end its element or open a comment.
    data = json.dumps([_row(*pair) for pair in findings.listed], separators=(",", ":"))
    hint = "Request ID, URL, code or message"
    yield tag(
        "section",
        tag("h2", "Failed requests"),
        tag("input", id="search", type="search", placeholder=hint, aria_label=hint),
        tag("p", id="count", class_="note", role="status"),
        tag("div", id="requests"),
        tag("button", "Show more", id="more"),
        tag("noscript", "The list needs JavaScript. scrapy failures --json has the same."),
        *notes,
        tag("script", Markup(data.replace("<", "\\u003c")), id="data", type="application/json"),
    )


def _text(value: object, longest: int = 2000) -> str:
    return printable(str(value or "")[:longest])


def _row(entry: Entry, attempts: list[RecordedAttempt]) -> dict[str, object]:
    return {
        "id": _text(entry.shown_id),
        "entry": _text(entry.id),
        "request": _text(f"{entry.method} {entry.url}"),
        "cause": _text(cause_of(entry)),
        "state": _text(STATES.get(entry.state, entry.state)),
        "lost": entry.lost,
        "unreplayable": _text(entry.unreplayable if entry.lost else ""),
        "attempts": [
            [_moment(a.time), _text(a.request_id), _text(cause_of(a)), _text(a.detail, MAX_DETAIL)]
            for a in attempts
        ],
    }


def _runs(runs: list[RecordedRun]) -> Markup:
    rows = []
    for run in runs[-MAX_RUNS:] if len(runs) > 1 else ():
        items = f"{run.counts['items']:,}" if "items" in run.counts else ""
        rows.append(
            (f"{run.spider} {run.id}", _moment(run.started), run.ending, items, run.journal)
        )
    title = "Runs" if len(runs) <= MAX_RUNS else f"The last {MAX_RUNS} runs"
    return _section(title, ["Run", "Started", "End", "Items", "Journal"], rows, "runs")
