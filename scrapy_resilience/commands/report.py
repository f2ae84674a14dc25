"""``scrapy report``."""

from __future__ import annotations

import argparse

from scrapy.exceptions import UsageError

from scrapy_resilience.commands.journals import (
    JournalCommand,
    journal_places,
    names_journals,
    reject_options,
)


class Command(JournalCommand):
    default_run = "last"

    def syntax(self) -> str:
        return "[options] [spider]"

    def short_desc(self) -> str:
        return "Write an HTML page with the last run's timeline and failures"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--spider", metavar="NAME", help="only this spider")
        text = "the file to write, or - for standard output (default: %(default)s)"
        parser.add_argument(
            "-o", "--output", metavar="FILE", default="scrapy-report.html", help=text
        )

    def execute(self, args: list[str], opts: argparse.Namespace) -> int:
        # Late, because Scrapy imports every command on each invocation.
        from scrapy_resilience.monitoring.report.writing import write_report

        reject_options(args)
        if len(args) + bool(opts.spider) > 1:
            raise UsageError("name one spider at most")
        places, spider = journal_places(opts, self.settings), args[0] if args else opts.spider
        return write_report(
            places, spider, opts.run, opts.output, name_journals=names_journals(opts)
        )
