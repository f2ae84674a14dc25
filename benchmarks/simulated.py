"""Long limits in simulated time: the real policy against models of GitHub and Unsplash.

    python -m benchmarks.simulated

Each row is the median of five seeds. Efficiency is the least time possible over the time taken.
"""

from __future__ import annotations

import math
from statistics import median
from typing import Any

from tests.policy.simulation import simulate
from worlds.limiters import Fixed

HOUR, MONTH = 3600, 30 * 86400
CONCURRENCY = 8
#: Name: limit, window, requests, header style, further options.
MODELS: dict[str, tuple[int, int, int, str, dict[str, Any]]] = {
    "5,000 an hour": (5000, HOUR, 12_000, "epoch", {}),
    "50 an hour, no reset, hour known": (50, HOUR, 500, "no_reset", {"window": HOUR}),
    "50 an hour, no reset": (50, HOUR, 500, "no_reset", {}),
    "10,000 a month": (10_000, MONTH, 12_000, "epoch", {}),
}
CONDITIONS: dict[str, dict[str, float]] = {
    "50 ms": {"latency": 0.05},
    "5 s": {"latency": 5},
    "clock 1.4 s behind": {"latency": 0.3, "skew": 1.4},
    "clock 1.4 s ahead": {"latency": 0.3, "skew": -1.4},
    "stranger": {"latency": 0.3, "stranger": 0.3},
}


def main() -> None:
    row = "{:<34}{:<20}{:>9}{:>8}{:>12}".format
    print(row("limit", "condition", "refused", "share", "efficiency"))
    for name, (limit, window, count, style, options) in MODELS.items():
        for condition, values in CONDITIONS.items():
            # The stranger is given as a share of the limit.
            extra = {**options, **values, "stranger": values.get("stranger", 0) * limit / window}
            runs = [simulate(Fixed(limit, window), count, style, seed=n, **extra) for n in range(5)]
            last_round = (count - 1) % limit * values["latency"] / CONCURRENCY
            least = (math.ceil(count / limit) - 1) * window + last_round
            refused, share = median(r.refused for r in runs), median(r.share for r in runs)
            efficiency = least / median(run.seconds for run in runs)
            print(row(name, condition, refused, f"{share:.2%}", f"{efficiency:.3f}"), flush=True)


if __name__ == "__main__":
    main()
