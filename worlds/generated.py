"""Crawl generated worlds with plain Scrapy and with the add-on, and check that it is never worse.

Exits with 1 if it is. ``compare(seed).violations`` does the same for one world in a test.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from worlds.generator import STACKED, generate
from worlds.model import UNFINISHED, Score, World
from worlds.play import CLIENTS, play

#: Where plain Scrapy gets every page, the add-on may take this many times as long, and this more.
SLOWER, GRACE = 1.15, 30.0


@dataclass(frozen=True)
class Comparison:
    seed: int
    plain: Score
    addon: Score
    #: Every request carried an API key.
    key: bool = False

    @property
    def world(self) -> World:
        return generate(self.seed, key=self.key)

    @property
    def time_used(self) -> float:
        """The share of the time that the add-on is allowed; 0 where plain Scrapy sets no mark."""
        return self.plain.whole * self.addon.seconds / (SLOWER * self.plain.seconds + GRACE)

    @property
    def violations(self) -> list[str]:
        addon = self.addon
        checks = {
            "fewer pages": addon.got < self.plain.got,
            "doubled": addon.doubled > 0,
            "repeats": addon.repeats > 0,
            "bans": addon.bans > self.world.most_bans,
            addon.reason: addon.reason in UNFINISHED,
            "unaccounted": addon.unaccounted > 0,
            "slower": self.time_used > 1,
            # Either would make the other checks meaningless.
            "no mark": self.plain.reason in UNFINISHED
            or max(self.plain.got, addon.got) > addon.wanted,
        }
        return [name for name, violated in checks.items() if violated]

    @property
    def badness(self) -> tuple[bool, float, int, float]:
        """Pages count before bans, and those before time."""
        addon = self.addon
        pages = max(0, self.plain.got - addon.got) + addon.doubled + addon.unaccounted
        bans = max(0, addon.bans - self.world.most_bans)
        return (
            addon.reason in UNFINISHED,
            (pages + addon.repeats) / addon.wanted,
            bans,
            self.time_used,
        )

    def __str__(self) -> str:
        verdict = ", ".join(self.violations) or "no violation"
        scores = f"add-on {describe(self.addon)}; plain {describe(self.plain, accounts=False)}"
        return f"seed {self.seed}: {verdict}: {scores}\n    {self.world.description}"


def describe(score: Score, *, accounts: bool = True) -> str:
    notes = [f"{score.got}/{score.wanted} in {score.seconds:.0f} s"]
    notes += [score.reason] * (score.reason != "finished")
    names = ["doubled", "repeats", "junk", "bans", *["unaccounted"] * accounts]
    return ", ".join(notes + [f"{getattr(score, n)} {n}" for n in names if getattr(score, n)])


def crawl(seed: int, client: str, *, key: bool = False, trace: bool = False) -> Score:
    return play(partial(generate, seed, key=key), client, name="generated", seed=seed, trace=trace)


def compare(seed: int, *, key: bool = False) -> Comparison:
    return Comparison(seed, crawl(seed, "plain", key=key), crawl(seed, "addon", key=key), key)


def report(comparisons: list[Comparison]) -> None:
    violating = [one for one in comparisons if one.violations]
    print("Violations:", *violating, sep="\n")
    worst = sorted(comparisons, key=lambda one: one.badness, reverse=True)[:10]
    print("\nThe worst ten:", *worst, sep="\n")
    short = [str(one.seed) for one in comparisons if not one.addon.whole]
    print(f"\nThe add-on lacks pages that could be had in: {', '.join(short) or 'none'}")
    plain, addon = sum(one.plain.whole for one in comparisons), len(comparisons) - len(short)
    print(f"Every page in {addon} of {len(comparisons)} worlds with the add-on, {plain} without.")
    kinds = Counter(name for one in violating for name in one.violations)
    counts = [f"{count} {name}" for name, count in kinds.most_common()]
    print(f"{len(violating)} of {len(comparisons)} have a violation", *counts, sep="; ")


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m worlds.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0, help=f"from {STACKED}: more parts")
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a range")
    parser.add_argument("--key", action="store_true", help="send an API key in every world")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--trace", type=int, metavar="SEED", help="show each request and log line")
    parser.add_argument("--client", choices=CLIENTS, default="addon", help="the one to trace")
    args = parser.parse_args()
    if min(args.count, args.jobs) < 1:
        parser.error("--count and --jobs must be at least 1")
    if args.trace is not None:
        score = crawl(args.trace, args.client, key=args.key, trace=True)
        print(generate(args.trace, key=args.key).description, describe(score), sep="\n")
        return True
    seeds = args.seeds or range(args.first_seed, args.first_seed + args.count)
    with ThreadPoolExecutor(args.jobs) as pool:
        comparisons = list(pool.map(partial(compare, key=args.key), seeds))
    report(comparisons)
    return not any(one.violations for one in comparisons)


if __name__ == "__main__":
    sys.exit(not main())
