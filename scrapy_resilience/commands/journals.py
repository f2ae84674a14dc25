"""What the commands over journals share."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
from abc import abstractmethod
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.conf import feed_process_params_from_cli

from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.journal.journals import ALL, JOB, LAST
from scrapy_resilience.journal.reader import Filters
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.masking import printable
from scrapy_resilience.origins import parse_host
from scrapy_resilience.settings import journal_folder
from scrapy_resilience.sqlite import StorageError

#: The exit status for a journal or a setting that cannot be used; 1 is a failed ``--check``.
UNUSABLE = 2


def _run(value: str) -> str:
    if value not in (LAST, JOB, ALL) and not value.isdecimal():
        raise argparse.ArgumentTypeError("use a run's number, last, job or all")
    return value


def _host(value: str) -> str:
    """What is no host would match nothing, and so pass a ``--check``."""
    if parse_host(value) is None:
        raise argparse.ArgumentTypeError("use a host, host:port or an origin, without a path")
    return value


def reject_options(args: list[str], prefix: str = "-") -> None:
    """Scrapy passes unknown options on as arguments. A mistyped --dry-run must start no replay."""
    if unknown := [arg for arg in args if arg.startswith(prefix)]:
        # Its value may be a proxy's password.
        raise UsageError(f"unrecognized option: {printable(unknown[0].partition('=')[0])}")


def add_filter_options(parser: argparse.ArgumentParser) -> None:
    kinds = [kind.value for kind in Kind if kind is not Kind.OK] + ["barren"]
    options: tuple[tuple[str, str, dict[str, Any]], ...] = (
        ("--code", "error code or HTTP status", {}),
        ("--kind", "kind of failure", {"choices": kinds}),
        ("--host", "host and its subdomains", {"type": _host}),
    )
    for option, meaning, more in options:
        text = f"only this {meaning} (may be repeated)"
        parser.add_argument(option, action="append", default=[], help=text, **more)


def filters_from(options: argparse.Namespace) -> Filters:
    return Filters(codes=options.code, kinds=options.kind, hosts=options.host)


def feeds_from(options: argparse.Namespace, settings: BaseSettings) -> dict[str, Any]:
    """The feeds of ``-o`` and ``-O`` alone. Scrapy would add the configured ones."""
    formats = Settings({"FEED_EXPORTERS": settings.getdict("FEED_EXPORTERS")})
    feeds = feed_process_params_from_cli(
        formats, options.output or [], overwrite_output=options.overwrite_output
    )
    for uri, feed in feeds.items():
        # Under FEED_MODE, "create" would drop a replay's items and "overwrite" the crawl's.
        if options.output and (Path(uri).drive or urlsplit(uri).scheme in ("", "file", "stdout")):
            feed["mode"] = "append"
    return feeds


def journal_places(options: argparse.Namespace, settings: BaseSettings) -> list[Path]:
    """The files and folders in which to look for journals."""
    if missing := [path for path in options.journal if not path.exists()]:
        raise JournalError(f"There is no journal at {missing[0]}.")
    try:
        folder = journal_folder(settings)
    except ValueError as error:
        raise JournalError(f"{error}.") from error
    if not options.journal and folder is None:
        raise JournalError("RESILIENCE_JOURNAL turns the journal off. Name one with --journal.")
    return list(options.journal or [folder])


def names_journals(options: argparse.Namespace) -> bool:
    """Whether the commands that we suggest must be told where the journals are."""
    return bool(options.journal) or any(o.startswith("RESILIENCE_JOURNAL=") for o in options.set)


class JournalCommand(ScrapyCommand):
    requires_crawler_process = False
    settings: Settings
    #: None for a command that takes no ``--run``.
    default_run: str | None = None

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        text = "a journal file or a folder of them, in place of RESILIENCE_JOURNAL"
        parser.add_argument(
            "--journal", metavar="PATH", type=Path, action="append", default=[], help=text
        )
        if self.default_run:
            text = "a run's number, last, job or all (default: %(default)s)"
            parser.add_argument("--run", type=_run, default=self.default_run, help=text)

    @abstractmethod
    def execute(self, args: list[str], opts: argparse.Namespace) -> int:
        """Return the exit status."""

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        """With a message in place of a traceback for what the user can put right."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            self.exitcode = self.execute(args, opts)
        except StorageError as error:
            print(printable(str(error)), file=sys.stderr)
            self.exitcode = UNUSABLE
        except BrokenPipeError:  # As under ``| head``.
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.exitcode = 1
