"""Crawl the named worlds and print the scores. Exits with 1 if the add-on misses a goal."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, median

from worlds import stacks, suite
from worlds.model import UNFINISHED, Score, World
from worlds.play import CLIENTS, play

SUITES = {"basic": suite.WORLDS, "stacks": stacks.WORLDS}
WORLDS = suite.WORLDS | stacks.WORLDS
#: Bounds for worlds that set none of their own.
MOST = {"refused": 0.07, "junk": 0, "repeats": 0}
#: Speed and refusals are judged by a suite's mean, so that no rule is added for one world's sake.
#: A single world misses only below this share of its goal, or above this many times its refusals.
LEAST_OF_GOAL, TIMES_REFUSED = 0.5, 3
MEAN_REFUSED = 0.03


@dataclass(frozen=True)
class Summary:
    """Of several seeds. Up to ``repeats`` they are the worst run's, and the rest are medians."""

    items: float
    whole: bool
    junk: int
    repeats: int
    seconds: float
    speed: float
    refused: float
    sent: float
    bans: float
    unfinished: list[str]

    @classmethod
    def of(cls, runs: list[Score], world: World) -> Summary:
        return cls(
            items=min(run.got / run.wanted for run in runs),
            whole=all(run.whole for run in runs),
            junk=max(run.junk for run in runs),
            repeats=max(run.repeats for run in runs),
            seconds=median(run.seconds for run in runs),
            speed=median(run.seconds and world.ideal / run.seconds for run in runs),
            refused=median(run.sent and run.refused / run.sent for run in runs),
            sent=median(run.sent for run in runs),
            bans=median(run.bans for run in runs),
            unfinished=sorted({run.reason for run in runs}.intersection(UNFINISHED)),
        )

    def misses(self, world: World) -> list[str]:
        bounds = {**MOST, "bans": world.most_bans, **world.most}
        bounds["refused"] *= TIMES_REFUSED
        over = [name for name, most in bounds.items() if getattr(self, name) > most]
        short = ["items"] * (not self.whole) + ["speed"] * (self.speed < LEAST_OF_GOAL * world.goal)
        return over + short + self.unfinished

    def __str__(self) -> str:
        notes = [f"{self.speed:.2f}" if self.whole else f"{self.items:.1%} of items"]
        notes += [f"{self.refused:.0%} refused"] * (self.refused >= 0.005)
        notes += [
            f"{count:g} {name}"
            for name in ("bans", "repeats", "junk")
            if (count := getattr(self, name))
        ]
        return ", ".join(notes + self.unfinished)


def mean_speed(summaries: Iterable[Summary]) -> float:
    return mean(one.speed * one.whole for one in summaries)


def table(rows: dict[str, dict[str, Summary]], misses: dict[str, list[str]]) -> str:
    clients = list(next(iter(rows.values())))
    lines = [["World", "Goal", *clients, "Misses"], ["---"] * (len(clients) + 3)]
    for name, row in rows.items():
        goal, missed = f"{WORLDS[name]().goal:.2f}", ", ".join(misses.get(name, []))
        lines.append([f"`{name}`", goal, *map(str, row.values()), missed])
    columns = [[row[client] for row in rows.values()] for client in clients]
    whole = [f"{sum(one.whole for one in column)} of {len(column)}" for column in columns]
    speeds = [f"{mean_speed(column):.2f}" for column in columns]
    lines += [
        ["Every page in", "", *whole, ""],
        ["Mean speed, 0 if pages were lost", "", *speeds, ""],
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m worlds", description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="basic")
    parser.add_argument("--only", help="names of worlds of either suite, with commas between them")
    parser.add_argument("--mean", type=float, default=0, help="the add-on's least mean speed")
    parser.add_argument("--client", default="addon", help=f"all, or some of {','.join(CLIENTS)}")
    parser.add_argument("--seeds", type=int, default=1, help="the add-on's crawls; others get one")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--json", type=Path, help="also write the scores to this file")
    parser.add_argument("--trace", action="store_true", help="show each request and log line")
    args = parser.parse_args()
    args.only = args.only or ",".join(SUITES[args.suite])
    for option, known in ("only", WORLDS), ("client", CLIENTS):
        text = getattr(args, option)
        setattr(args, option, list(known) if text == "all" else text.split(","))
        if unknown := set(getattr(args, option)).difference(known):
            parser.error(f"--{option}: {unknown.pop()} is not one of {', '.join(known)}")
    if min(args.seeds, args.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    return args


def main() -> bool:
    args = parse_arguments()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    rows: dict[str, dict[str, Summary]] = {name: {} for name in args.only}
    with ThreadPoolExecutor(1 if args.trace else args.jobs) as pool:
        cells = {
            (name, client): [
                pool.submit(play, WORLDS[name], client, name=name, seed=seed, trace=args.trace)
                for seed in (seeds if client == "addon" else seeds[:1])
            ]
            for name in rows
            for client in args.client
        }
        for (name, client), runs in cells.items():
            rows[name][client] = Summary.of([run.result() for run in runs], WORLDS[name]())
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1, default=asdict))
    judged = {name: row["addon"] for name, row in rows.items() if "addon" in row}
    misses = {name: summary.misses(WORLDS[name]()) for name, summary in judged.items()}
    missed = [name for name in misses if misses[name]]
    print(table(rows, misses))
    if not judged:
        return True
    speed, refused = mean_speed(judged.values()), mean(one.refused for one in judged.values())
    held = f"{len(judged) - len(missed)}/{len(judged)} hold"
    print(f"mean {speed:.2f}, {refused:.1%} refused, {held}", *missed, sep="; ")
    return not missed and speed >= args.mean and refused <= MEAN_REFUSED


if __name__ == "__main__":
    sys.exit(not main())
