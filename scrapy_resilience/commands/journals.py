"""The options and error handling that commands over journals share.

Scrapy imports every command on each invocation, so the journal's modules are imported late.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from scrapy.exceptions import UsageError
from scrapy.settings import Settings
from scrapy.utils.conf import feed_process_params_from_cli

from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.masking import printable
from scrapy_resilience.origins import parse_host

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

    from scrapy_resilience.journal.reader import Filters

#: The exit status for a journal or a setting that cannot be used; 1 is a failed ``--check``.
UNUSABLE = 2


def _run(value: str) -> str:
    if value not in ("last", "job", "all") and not value.isdecimal():
        raise argparse.ArgumentTypeError("use a run's number, last, job or all")
    return value


def _host(value: str) -> str:
    """What is no host would match nothing, and so pass a ``--check``."""
    if parse_host(value) is None:
        raise argparse.ArgumentTypeError("use a host, host:port or an origin, without a path")
    return value


def add_journal_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--journal",
        metavar="PATH",
        type=Path,
        action="append",
        default=[],
        help="a journal file or a folder of them, in place of RESILIENCE_JOURNAL",
    )


def add_journal_options(parser: argparse.ArgumentParser, *, default_run: str) -> None:
    add_journal_option(parser)
    parser.add_argument(
        "--run",
        type=_run,
        default=default_run,
        help=f"a run's number, last, job or all (default: {default_run})",
    )


def add_spider_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spider", metavar="NAME", help="only this spider")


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
    from scrapy_resilience.journal.reader import Filters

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
    from scrapy_resilience.journal.schema import JournalError
    from scrapy_resilience.settings import journal_folder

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


def exit_status(command: Callable[[], int]) -> int:
    """Run a command, with a message in place of a traceback for what the user can put right."""
    from scrapy_resilience.sqlite import StorageError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command()
    except StorageError as error:
        print(printable(str(error)), file=sys.stderr)
        return UNUSABLE
    except BrokenPipeError:  # As under ``| head``.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
