"""``scrapy preflight``. Scrapy imports every command on each invocation, so imports are late."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError
from scrapy.utils.conf import arglist_to_dict

from scrapy_resilience.commands.journals import reject_options
from scrapy_resilience.masking import printable
from scrapy_resilience.settings import (
    PREFLIGHT_DEADLINE,
    PREFLIGHT_PROBES,
    PREFLIGHT_TIMEOUT,
    check,
)

if TYPE_CHECKING:
    from scrapy.settings import Settings

    from scrapy_resilience.proxies.proxy import Proxy

T = TypeVar("T")

OPTIONS = {
    "probes": (PREFLIGHT_PROBES, "N", "probes of each target"),
    "timeout": (PREFLIGHT_TIMEOUT, "SECONDS", "time for one probe"),
    "deadline": (PREFLIGHT_DEADLINE, "SECONDS", "time for the whole command"),
}


class Command(ScrapyCommand):
    default_settings = {"LOG_LEVEL": "WARNING"}

    def syntax(self) -> str:
        return "[options] [URL ...]"

    def short_desc(self) -> str:
        return "Probe targets and proxies, and say whether a crawl should start"

    def long_desc(self) -> str:
        return (
            f"{self.short_desc()}. Prints JSON, and exits with 0 for HEALTHY, 3 for DEGRADED,"
            " 4 for CRITICAL and 2 for misuse. Without arguments it takes RESILIENCE_PREFLIGHT"
            " and RESILIENCE_PROXIES, or else the start URLs of --spider."
        )

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        for option, metavar, text in (
            ("--targets", "FILE", "a file with a URL on each line"),
            ("--proxy", "URL", "a proxy to probe through"),
            ("--proxies", "FILE", "a file with a proxy on each line"),
        ):
            text = f"{text} (may be repeated)"
            parser.add_argument(option, metavar=metavar, action="append", default=[], help=text)
        for name, (setting, metavar, text) in OPTIONS.items():
            text = f"{text} (default: {setting.default})"
            parser.add_argument(f"--{name}", metavar=metavar, help=text)
        text = "use this spider's settings, and its start URLs if no target is named"
        parser.add_argument("--spider", metavar="NAME", help=text)
        text = "set spider argument (may be repeated)"
        parser.add_argument("-a", metavar="NAME=VALUE", action="append", default=[], help=text)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        super().process_options(args, opts)
        assert self.settings is not None
        for name, (setting, _, _) in OPTIONS.items():
            if (value := getattr(opts, name)) is not None:
                self.settings.set(setting.name, value, priority="cmdline")
        # Whatever the project prints must not end up in the JSON.
        self._out, sys.stdout = sys.stdout, sys.stderr

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from scrapy_resilience.preflight.config import PreflightConfig
        from scrapy_resilience.preflight.rehearsal import Rehearsal
        from scrapy_resilience.preflight.standalone import Standalone, process_began
        from scrapy_resilience.proxies.config import PoolConfig
        from scrapy_resilience.proxies.proxy import numbered

        began, process = process_began(), self.crawler_process
        assert process is not None
        reject_options(args)
        settings = process.settings
        spidercls = None
        if opts.spider:
            if opts.spider not in process.spider_loader.list():
                raise UsageError(f"no spider is called {printable(opts.spider)}")
            spidercls = process.spider_loader.load(opts.spider)
            spidercls.update_settings(settings)
        try:
            targets, proxies = _targets(args, opts.targets), _proxies(opts, settings)
            for name, given in (("RESILIENCE_PREFLIGHT", targets), ("RESILIENCE_PROXIES", proxies)):
                if given:
                    settings.set(name, None, priority="cmdline")
            check(settings)
            config = PreflightConfig.from_settings(settings)
            pool = PoolConfig.from_settings(settings)
        except ValueError as error:
            raise UsageError(printable(str(error))) from None
        config = config._replace(targets=targets or config.targets)
        if not (config.targets or spidercls):
            raise UsageError("name a URL or a --spider, or set RESILIENCE_PREFLIGHT")
        if not all("=" in argument for argument in opts.a):
            raise UsageError("Invalid -a value, use -a NAME=VALUE", print_help=False)
        if opts.a and config.targets:
            raise UsageError("-a is for a --spider's start URLs, but a target is named instead")
        rehearsal = None
        if spidercls and not config.targets:
            rehearsal = Rehearsal(spidercls, arglist_to_dict(opts.a))
        standalone = Standalone(config, numbered(proxies) or pool.proxies, self._out, began)
        self.exitcode = standalone.run(process, rehearsal, per_address=pool.per_address)


def _targets(args: list[str], files: list[str]) -> tuple[str, ...]:
    from scrapy_resilience.lists import names_file, read_file
    from scrapy_resilience.preflight.config import few_enough, parse_target

    targets: list[str] = []
    for number, arg in enumerate(args, 1):
        if names_file(arg):
            targets += read_file(Path(arg), parse_target, "URLs")
        else:
            targets.append(_parsed(arg, parse_target, f"URL {number}"))
    for file in files:
        targets += read_file(Path(file), parse_target, "URLs")
    return few_enough(targets)


def _proxies(opts: argparse.Namespace, settings: Settings) -> list[Proxy]:
    from scrapy_resilience.lists import read_file
    from scrapy_resilience.proxies.config import proxy_parser

    parse = proxy_parser(settings)
    given = [_parsed(text, parse, f"--proxy {number}") for number, text in enumerate(opts.proxy, 1)]
    for file in opts.proxies:
        given += read_file(Path(file), parse, "proxies")
    return given


def _parsed(text: str, parse: Callable[[str], T], place: str) -> T:
    try:
        return parse(text.strip())
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
