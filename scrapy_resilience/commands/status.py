"""``scrapy status``."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from scrapy.exceptions import UsageError
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_resilience.commands.journals import (
    UNUSABLE,
    JournalCommand,
    journal_places,
    names_journals,
    reject_options,
)
from scrapy_resilience.history.status import status_of_file, table_lines, worst_first
from scrapy_resilience.journal.config import journal_file, spider_of
from scrapy_resilience.journal.display import to_json
from scrapy_resilience.journal.reader import find_journals
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.settings import journal_folder


class Command(JournalCommand):
    def syntax(self) -> str:
        return "[options] [spider ...]"

    def short_desc(self) -> str:
        return "Show how each spider's last crawl went, the worst first"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--json", action="store_true", help="print JSON")
        text = "exit with 1 if a spider lacks data, is overdue or has never run"
        parser.add_argument("--check", action="store_true", help=text)

    def execute(self, args: list[str], opts: argparse.Namespace) -> int:
        reject_options(args)
        journals = self._journals(opts)
        if unknown := [name for name in args if name not in journals]:
            raise UsageError(f"no spider is called {unknown[0]}")
        if not journals:
            raise JournalError("There is no spider here, and no journal.")
        now = time.time()
        statuses = worst_first(status_of_file(n, journals[n], now) for n in args or journals)
        if opts.json:
            print(to_json({"spiders": [status.record() for status in statuses]}))
        else:
            print(*table_lines(statuses), sep="\n")
        if statuses[0].state == "unreadable":
            return UNUSABLE
        return int(opts.check and not statuses[0].passes)

    def _journals(self, opts: argparse.Namespace) -> dict[str, Path]:
        """Each spider's file. Where the project has no spiders, the journals name them."""
        places, loader = journal_places(opts, self.settings), get_spider_loader(self.settings)
        if opts.journal or not loader.list():
            return {spider_of(path): path for path in find_journals(places)}
        journals = {}
        for name in loader.list():
            folder = places[0]
            own = loader.load(name).custom_settings or {}
            if "RESILIENCE_JOURNAL" in own and not names_journals(opts):
                if (own_folder := journal_folder(Settings(own))) is None:
                    continue
                folder = own_folder
            journals[name] = journal_file(folder, name)
        return journals
