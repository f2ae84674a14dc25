"""Score a crawl from the server's log and the feed."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

Json = dict[str, Any]
REFUSALS = (401, 403, 429, 502, 503, 504)


class LogLine(NamedTuple):
    arrived: float
    status: int
    path: str
    taken: float


def complete_lines(path: Path) -> list[str]:
    return path.read_text().split("\n")[:-1] if path.exists() else []


def server_log(work: Path) -> list[LogLine]:
    return [
        LogLine(float(arrived), int(status), path, float(taken[0]) if taken else 0.0)
        for arrived, status, path, *taken in map(str.split, complete_lines(work / "server.out"))
    ]


def score(scenario: Json, work: Path, wanted: Iterable[int] | None = None) -> Json:
    """Speed is for the scenario's whole job, so it is None if any item is missing."""
    everything = set(range(scenario["items"]))
    wanted = everything if wanted is None else set(wanted)
    log = server_log(work)
    refused = sum(line.status in REFUSALS for line in log)
    numbers = [json.loads(line).get("n") for line in complete_lines(work / "feed.jsonl")]
    numbers = [n for n in numbers if n in everything]
    first = min((line.arrived for line in log), default=0.0)
    seconds = max((line.arrived + line.taken for line in log), default=0.0) - first
    ideal = scenario["ideal_seconds"]
    if log and (window := scenario.get("clock_window_seconds")):
        ideal += window - first % window
    return {
        "got": len(set(numbers)),
        "lost": len(wanted - set(numbers)),
        "duplicates": len(numbers) - len(set(numbers)),
        "requests": len(log),
        "refused": refused,
        "refused_share": round(refused / len(log), 4) if log else 0.0,
        "unauthorized": sum(line.status == 401 for line in log),
        "seconds": round(seconds, 2),
        "ideal_seconds": round(ideal, 2),
        "speed": round(ideal / seconds, 3) if set(numbers) == everything and seconds else None,
    }


def best_case(run: Json) -> float:
    """A crawl that was cut off could have done no better than to finish at that moment."""
    if run["status"] == "timeout" and not run["speed"]:
        return min(1.0, run["ideal_seconds"] / max(run["seconds"], run["ideal_seconds"]))
    return run["speed"] or 0.0


def combine(scenario: Json, client: str, runs: list[Json]) -> Json:
    """Take the median of the runs, but the worst for items: a median would hide a rare loss."""
    speeds = [run["speed"] for run in runs]
    measures = ("requests", "refused", "refused_share", "unauthorized", "seconds", "ideal_seconds")
    return {
        "scenario": scenario["name"],
        "counters": scenario.get("counters", False),
        "keys": scenario.get("keys", 0),
        "client": client,
        "status": next((run["status"] for run in runs if run["status"] != "ok"), "ok"),
        "wanted": scenario["items"],
        "got": min(run["got"] for run in runs),
        "lost": max(run["lost"] for run in runs),
        "duplicates": max(run["duplicates"] for run in runs),
        "leaks": sorted({path for run in runs for path in run["leaks"]}),
        **{key: median(run[key] for run in runs) for key in measures},
        "speed": None if None in speeds else median(speeds),
        "mean_speed": mean(speed or 0.0 for speed in speeds),
        "best_case_speed": mean(map(best_case, runs)),
        "runs": runs,
    }


def faults(result: Json) -> list[str]:
    found = {
        result["status"]: result["status"] != "ok",
        f"{result['lost']} items lost": result["lost"],
        f"{result['duplicates']} items doubled": result["duplicates"],
        f"a key in {', '.join(result['leaks'])}": result["leaks"],
    }
    return [fault for fault, happened in found.items() if happened]
