"""``scrapy failures``."""

from __future__ import annotations

import argparse
from datetime import datetime
from pathlib import Path

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from scrapy_resilience.commands.journals import (
    add_filter_options,
    add_journal_options,
    add_spider_option,
    exit_status,
    feeds_from,
    filters_from,
    journal_places,
    names_journals,
    reject_options,
)


def _moment(text: str) -> float:
    try:
        if text.replace(".", "", 1).isdecimal():
            return datetime.fromtimestamp(float(text)).timestamp()
        return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    except (ValueError, OverflowError, OSError):
        raise argparse.ArgumentTypeError("use epoch seconds, or 2027-01-04T02:00") from None


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] [REQUEST_ID]"

    def short_desc(self) -> str:
        return "Show the requests that the last run lost, or one request's history"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add_spider_option(parser)
        add_journal_options(parser, default_run="last")
        add_filter_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.add_argument("--check", action="store_true", help="exit with 1 if data is missing")
        parser.add_argument(
            "--since",
            metavar="TIME",
            type=_moment,
            help="exit with 2 if no run began since TIME (epoch seconds or ISO 8601)",
        )
        action = parser.add_mutually_exclusive_group().add_argument
        text = "write the page that was kept for the commonest cause, or for the request's"
        action("--sample", metavar="FILE", type=Path, help=text)
        action("--dismiss", action="store_true", help="let these lost requests fail no check")
        action("--accept", action="store_true", help="take a short run for the new normal")
        for options, verb in (
            (("-o", "--output"), "append"),
            (("-O", "--overwrite-output"), "write"),
        ):
            text = (
                f"{verb} the lost requests to a file or feed URI (FILE.jsonl, FILE.csv, URI:FORMAT)"
            )
            parser.add_argument(*options, metavar="URI", action="append", help=text)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from scrapy_resilience.journal.journals import Journals
        from scrapy_resilience.journal.listing import Listing

        settings = self.settings
        assert settings is not None
        if args[:1] == ["--"]:  # Before an ID that starts with a dash.
            args = args[1:]
        else:
            reject_options(args, "--")
        if len(args) > 1:
            raise UsageError("give one request ID at most")
        feeds = feeds_from(opts, settings)
        if feeds and args:
            raise UsageError("a request's history cannot be exported; use --json")
        acts = opts.sample or opts.dismiss or opts.accept
        if acts and (feeds or opts.check or opts.json or opts.since is not None):
            raise UsageError("--sample, --dismiss and --accept cannot check, export or print JSON")
        if opts.accept and (args or opts.code or opts.kind or opts.host):
            raise UsageError("--accept takes a whole run, and no request ID or filter")

        def command() -> int:
            journals = Journals(journal_places(opts, settings), opts.spider)
            listing = Listing(journals, as_json=opts.json, name_journals=names_journals(opts))
            if opts.accept:
                return listing.accept(opts.run)
            if acts:
                entries = listing.entries(args[0] if args else None, opts.run, filters_from(opts))
                return (
                    listing.dismiss(entries)
                    if opts.dismiss
                    else listing.sample(entries, opts.sample)
                )
            if args:
                return listing.show_history(args[0])
            return listing.show_runs(
                opts.run, filters_from(opts), feeds, settings, check=opts.check, since=opts.since
            )

        self.exitcode = exit_status(command)
