"""Crawl real applications with and without the add-on. Exits with 1 on a miss."""

from __future__ import annotations

import argparse
import signal
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from .crawl import addon_folder
from .dokuwiki import DokuWiki
from .gitea import Gitea
from .mediawiki import MediaWiki
from .scenarios import HEALTHY, TROUBLES, Bench, Result
from .trac import Trac

APPLICATIONS = {app.__name__.lower(): app for app in (DokuWiki, MediaWiki, Gitea, Trac)}
SCENARIOS = [*HEALTHY, *TROUBLES]
COLUMNS = [
    *("Application", "Scenario", "Crawls", "Items", "Missing", "Extra"),
    *("Requests, plain", "Requests, add-on", "Seconds, plain", "Seconds, add-on", "Result"),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.apps", description=__doc__)
    add = parser.add_argument
    add("--apps", nargs="+", choices=list(APPLICATIONS), default=list(APPLICATIONS))
    add("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    add("--repeat", type=int, default=5, help="crawls of each client on a healthy site (5)")
    add("--repeat-trouble", type=int, default=1, help="crawls in each other scenario (1)")
    add("--untimed", action="store_true", help="judge items and requests, but not time")
    add("--timeout", type=float, default=300, help="seconds after which a crawl is killed (300)")
    add("--keep", type=Path, metavar="DIR", help="a new folder for each crawl's logs and items")
    args = parser.parse_args()
    if min(args.repeat, args.repeat_trouble) < 1:
        parser.error("repeats must be 1 or more")
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists, and the add-on would remember its crawls")
    if set(args.scenarios) == {"login"}:
        args.apps = [name for name in args.apps if APPLICATIONS[name].login]
        if not args.apps:
            parser.error("none of these applications is crawled logged in")
    return args


def span(values: Iterable[float], digits: int) -> str:
    low, *_, high = (f"{value:.{digits}f}" for value in sorted(list(values) * 2))
    return low if low == high else f"{low} to {high}"


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_result(result: Result) -> None:
    clients = result.plain, result.addon
    print_row(
        [
            *(result.app, result.scenario, len(result.addon)),
            *(result.plain[0].items.total(), result.missing(), result.extra()),
            *(span((len(run.hits) for run in runs), 0) for runs in clients),
            *(span((run.seconds for run in runs), 1) for runs in clients),
            f"**{', '.join(result.misses)}**" if result.misses else "ok",
        ]
    )


def measure(bench: Bench, args: argparse.Namespace) -> Iterable[Result]:
    for scenario in dict.fromkeys(args.scenarios):
        if scenario in TROUBLES:
            yield bench.troubled(scenario, args.repeat_trouble)
        elif scenario != "login" or bench.app.login:
            yield bench.healthy(scenario, args.repeat, timed=not args.untimed)


def main() -> int:
    args = parse_arguments()
    # The servers have process groups of their own, so a signal must let us end them.
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda signum, _: sys.exit(128 + signum))
    print(f"The add-on in {addon_folder()}\n")
    print_row(COLUMNS)
    print_row("---" for _ in COLUMNS)
    missed = False
    with tempfile.TemporaryDirectory(prefix="crawls-") as scratch:
        for name in dict.fromkeys(args.apps):
            with APPLICATIONS[name].running() as app:
                bench = Bench(app, (args.keep or Path(scratch)) / name, args.timeout)
                for result in measure(bench, args):
                    print_result(result)
                    missed |= bool(result.misses)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
