"""Run crawlers against real servers and rate limiters on loopback, and score them server-side."""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import command_line
from clients import CLIENTS, client_command, crawl
from processes import HERE, serve, stop_on_signals
from report import tables
from scores import Json, combine, score

PATIENCE = 6
QUICK_PATIENCE = 3
QUICK_CLIENTS = "addon,stock,autothrottle,tuned,crawlee,scrapling"


def play(args: argparse.Namespace, scenario: Json, client: str, repeat: int) -> Json:
    """Run one client against a fresh server."""

    def one_crawl(work: Path) -> str:
        with serve(args.suite, scenario, work) as base:
            command = client_command(client, args.python, scenario, work)
            return crawl(command, scenario, base, work, command_line.time_limit(args, scenario))

    label, judge = f"{client}-{repeat}", partial(score, scenario)
    return command_line.in_fresh_folder(scenario, label, args.keep, one_crawl, judge)


def arguments() -> argparse.Namespace:
    parser = command_line.common_parser(__doc__)
    add = parser.add_argument
    add("--suite", type=Path, default=HERE, metavar="DIR", help="folder with scenarios.json")
    add("--client", metavar="NAME,..", help=f"{', '.join(CLIENTS)}, or all; default addon")
    add("--quick", action="store_true", help="the summary from a few scenarios, with the peers")
    args = parser.parse_args()

    args.suite = args.suite.resolve()
    known = command_line.load_scenarios(parser, args.suite)
    only, clients, args.patience = "all", "addon", PATIENCE
    if args.quick:
        only = ",".join(name for name, scenario in known.items() if scenario.get("quick"))
        clients, args.patience = QUICK_CLIENTS, QUICK_PATIENCE
    names = command_line.choose(parser, "scenario", args.only or only, known)
    args.scenarios = [known[name] for name in names]
    args.clients = command_line.choose(parser, "client", args.client or clients, CLIENTS)
    args.python = command_line.find_python(parser, args.python, "addon" in args.clients)
    return args


def main() -> int:
    args = arguments()
    stop_on_signals()
    pairs = list(product(args.scenarios, args.clients))
    longest_first = sorted(range(len(pairs)), key=lambda n: -pairs[n][0]["ideal_seconds"])
    with ThreadPoolExecutor(args.jobs) as pool:
        # Round by round, so that a busy spell on the machine spoils at most one run of a pair.
        rounds = [
            {n: pool.submit(play, args, *pairs[n], repeat) for n in longest_first}
            for repeat in range(1, args.repeat + 1)
        ]
    results = [
        combine(*pair, [runs[n].result() for runs in rounds]) for n, pair in enumerate(pairs)
    ]
    return command_line.conclude(results, tables(results), args.json)


if __name__ == "__main__":
    sys.exit(main())
