"""``scrapy failures``."""

from __future__ import annotations

import argparse
import functools
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from scrapy.exceptions import UsageError

from scrapy_resilience.commands.journals import (
    JournalCommand,
    add_filter_options,
    feeds_from,
    filters_from,
    journal_places,
    names_journals,
    reject_options,
)
from scrapy_resilience.journal import listing
from scrapy_resilience.journal.display import tally_lines, timestamp
from scrapy_resilience.journal.journals import Journals
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.masking import printable


def _moment(text: str) -> float:
    try:
        if text.replace(".", "", 1).isdecimal():
            return datetime.fromtimestamp(float(text)).timestamp()
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        raise argparse.ArgumentTypeError("use epoch seconds, or 2027-01-04T02:00") from None


class Command(JournalCommand):
    default_run = "last"

    def syntax(self) -> str:
        return "[options] [REQUEST_ID]"

    def short_desc(self) -> str:
        return "Show the requests that the last run lost, or one request's history"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--spider", metavar="NAME", help="only this spider")
        add_filter_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.add_argument("--check", action="store_true", help="exit with 1 if data is missing")
        text = "exit with 2 if no run began since TIME (epoch seconds or ISO 8601)"
        parser.add_argument("--since", metavar="TIME", type=_moment, help=text)
        action = parser.add_mutually_exclusive_group().add_argument
        text = "write the page that was kept for the commonest cause, or for the request's"
        action("--sample", metavar="FILE", type=Path, help=text)
        action("--dismiss", action="store_true", help="let these lost requests fail no check")
        action("--accept", action="store_true", help="take a short run for the new normal")
        text = "the lost requests to a file or feed URI (FILE.jsonl, FILE.csv, URI:FORMAT)"
        feed = functools.partial(parser.add_argument, metavar="URI", action="append")
        feed("-o", "--output", help=f"append {text}")
        feed("-O", "--overwrite-output", help=f"write {text}")

    def execute(self, args: list[str], opts: argparse.Namespace) -> int:
        if args[:1] == ["--"]:  # Before an ID that starts with a dash.
            args = args[1:]
        else:
            reject_options(args, "--")
        if len(args) > 1:
            raise UsageError("give one request ID at most")
        feeds = feeds_from(opts, self.settings)
        if feeds and args:
            raise UsageError("a request's history cannot be exported; use --json")
        acts = opts.sample or opts.dismiss or opts.accept
        if acts and (feeds or opts.check or opts.json or opts.since is not None):
            raise UsageError("--sample, --dismiss and --accept cannot check, export or print JSON")
        if opts.accept and (args or opts.code or opts.kind or opts.host):
            raise UsageError("--accept takes a whole run, and no request ID or filter")
        journals = Journals(journal_places(opts, self.settings), opts.spider)
        if acts:
            journals.raise_errors()
            if opts.accept:
                return listing.accept(journals.tally(opts.run, filters_from(opts)))
            entries = (
                journals.history(args[0])
                if args
                else journals.tally(opts.run, filters_from(opts)).entries(resolved=True)
            )
            if opts.dismiss:
                return listing.dismiss(entries)
            return listing.write_sample(entries, opts.sample, journals)
        try:
            if args:
                return listing.show_history(journals, args[0], as_json=opts.json)
            return self._show_runs(journals, opts, feeds)
        finally:
            journals.raise_errors()

    def _show_runs(
        self, journals: Journals, opts: argparse.Namespace, feeds: dict[str, Any]
    ) -> int:
        tally = journals.tally(opts.run, filters_from(opts))
        runs = tally.runs
        if opts.since is not None and not any(run.started >= opts.since for run in runs):
            raise JournalError(
                journals.nothing_recorded(opts.run, f" since {timestamp(opts.since)}")
            )
        if not runs:
            journals.raise_errors()
            message = journals.nothing_recorded(opts.run)
            if opts.check or opts.run.isdecimal():
                raise JournalError(message)
            print(printable(message), file=sys.stderr if opts.json or feeds else sys.stdout)
        if feeds:  # Late, because Scrapy imports every command on each invocation.
            from scrapy_resilience.journal.export import export

            export(listing.rows(tally), feeds, self.settings, runs[0].spider if runs else "none")
        if "stdout:" not in feeds and opts.json:
            listing.print_json(tally)
        elif "stdout:" not in feeds and runs:
            listing.show(tally_lines(tally, name_journals=names_journals(opts)))
        return int(opts.check and not tally.passes)
