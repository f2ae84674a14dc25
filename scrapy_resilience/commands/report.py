"""``scrapy report``."""

from __future__ import annotations

import argparse

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from scrapy_resilience.commands.journals import (
    add_journal_options,
    add_spider_option,
    exit_status,
    journal_places,
    names_journals,
    reject_options,
)


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "[options] [spider]"

    def short_desc(self) -> str:
        return "Write an HTML page with the last run's timeline and failures"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add_spider_option(parser)
        add_journal_options(parser, default_run="last")
        parser.add_argument(
            "-o",
            "--output",
            metavar="FILE",
            default="scrapy-report.html",
            help="the file to write, or - for standard output (default: %(default)s)",
        )

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from scrapy_resilience.monitoring.report.writing import write_report

        settings = self.settings
        assert settings is not None
        reject_options(args)
        if len(args) + bool(opts.spider) > 1:
            raise UsageError("name one spider at most")
        spider = args[0] if args else opts.spider
        self.exitcode = exit_status(
            lambda: write_report(
                journal_places(opts, settings),
                spider,
                opts.run,
                opts.output,
                name_journals=names_journals(opts),
            )
        )
