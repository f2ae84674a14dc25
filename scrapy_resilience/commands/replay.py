"""``scrapy replay``."""

from __future__ import annotations

import argparse
import sys

from scrapy.commands import BaseRunSpiderCommand
from scrapy.exceptions import UsageError

from scrapy_resilience.commands.journals import (
    JournalCommand,
    add_filter_options,
    feeds_from,
    filters_from,
    journal_places,
    reject_options,
)
from scrapy_resilience.journal.journals import select_runs
from scrapy_resilience.journal.reader import Reader, find_journals
from scrapy_resilience.journal.schema import JournalError


class Command(JournalCommand, BaseRunSpiderCommand):
    requires_crawler_process = True
    default_run = "all"

    def syntax(self) -> str:
        return "[options] <spider>"

    def short_desc(self) -> str:
        return "Send a spider's unresolved requests again"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add_filter_options(parser)
        for options, text in (
            (["--dry-run"], "list what would be sent, and send nothing"),
            (["-y", "--yes"], "do not ask before sending items through pipelines"),
            (["--include-unknown"], "also send writes that the server may have carried out"),
        ):
            parser.add_argument(*options, action="store_true", help=text)

    def execute(self, args: list[str], opts: argparse.Namespace) -> int:
        # Late, because Scrapy imports every command on each invocation.
        from scrapy_resilience.replay.loading import load_spider
        from scrapy_resilience.replay.runner import Runner, alone

        reject_options(args)
        if len(args) != 1:
            raise UsageError("name one spider")
        process = self.crawler_process
        assert process is not None
        crawler = process.create_crawler(load_spider(process, args[0]))
        name = opts.spargs.get("name", crawler.spidercls.name)
        places = journal_places(opts, crawler.settings)
        files = find_journals(places, name)
        if len(files) > 1:
            raise JournalError("A replay takes one journal at a time.")
        if not files:
            print(f"Nothing to replay: {name} has no journal in {places[0]}.")
            return 0
        feeds = feeds_from(opts, crawler.settings)
        with alone(files[0], needed=not opts.dry_run):
            reader = Reader(files[0])
            runs = [run.id for run in select_runs([reader], name, opts.run)]
            if not runs and (reader.runs or opts.run.isdecimal()):
                raise JournalError(f"{reader.path} has no such run of {name}.")
            out = sys.stderr if "stdout:" in feeds else sys.stdout
            runner = Runner(reader, crawler, opts.spargs, out)
            runner.select(filters_from(opts), runs, include_unknown=opts.include_unknown)
            return runner.dry_run() if opts.dry_run else runner.run(process, feeds, yes=opts.yes)
