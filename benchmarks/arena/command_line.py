"""What run.py and fleet.py share: common options, a run's folder, and the exit status."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

import keys
from clients import addon_location
from processes import HERE, STOP, ServerError, dependencies, peer_dependencies
from report import failures
from scores import Json

STARTUP_SECONDS = 10


def common_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--only", metavar="NAME,..", help="run these scenarios only")
    add("--repeat", type=positive, default=1, metavar="N", help="print the median of N runs")
    add("--jobs", type=positive, default=1, metavar="N", help="crawls run at once")
    add("--python", default=sys.executable, metavar="PATH", help="a Python that has Scrapy")
    add("--timeout", type=positive, metavar="S", help="one limit for every crawl")
    add("--keep", type=Path, metavar="DIR", help="copy logs and feeds here")
    add("--json", action="store_true", help="print JSON instead of tables")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def choose(
    parser: argparse.ArgumentParser, what: str, given: str, known: Collection[str]
) -> list[str]:
    names = list(known if given == "all" else dict.fromkeys(given.split(",")))
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown {what} {unknown[0]!r}; choose from {', '.join(known)}")
    return names


def load_scenarios(parser: argparse.ArgumentParser, suite: Path) -> dict[str, Json]:
    if not (suite / "scenarios.json").is_file():
        parser.error(f"no scenarios.json in {suite}")
    deps = dependencies(suite)
    if not all(map(Path.exists, (deps / "ready", deps / "debian", peer_dependencies() / "ready"))):
        parser.error(f"first run: sh {HERE / 'setup.sh'} --suite {suite}")
    return {s["name"]: s for s in json.loads((suite / "scenarios.json").read_text())}


def find_python(parser: argparse.ArgumentParser, given: str, needs_addon: bool) -> str:
    if not (found := shutil.which(given)):
        parser.error(f"cannot run {given}")
    python = str(Path(found).absolute())  # not resolved: a venv's Python is a link
    if needs_addon:
        if not (location := addon_location(python)):
            parser.error(f"{python} cannot import scrapy_resilience")
        print(f"Measuring {location}", file=sys.stderr)
    return python


def time_limit(args: argparse.Namespace, scenario: Json) -> float:
    """Every client gets the same multiple of the ideal time."""
    return args.timeout or args.patience * scenario["ideal_seconds"] + STARTUP_SECONDS


def in_fresh_folder(
    scenario: Json,
    label: str,
    keep: Path | None,
    play: Callable[[Path], str],
    judge: Callable[[Path], Json],
) -> Json:
    """Play one run, which returns its status, and judge the folder that it leaves."""
    with tempfile.TemporaryDirectory(prefix="arena-") as folder:
        work = Path(folder)
        with keys.watch(keys.of(scenario), work) as leaks:
            try:
                status = "interrupted" if STOP.is_set() else play(work)
            except ServerError as error:
                status = "no-server"
                print(error, file=sys.stderr)
        if not STOP.is_set():
            print(f"{scenario['name']}, {label}: {status}", file=sys.stderr)
        run = {"status": status, "leaks": sorted(leaks), **judge(work)}
        if keep:
            shutil.copytree(work, keep / scenario["name"] / label, dirs_exist_ok=True)
        return run


def conclude(results: list[Json], tables: str, as_json: bool) -> int:
    print(json.dumps(results, indent=1) if as_json else tables, flush=True)
    if STOP.is_set():
        return 130
    failed = failures(results)
    for line in failed:
        print(line, file=sys.stderr)
    return int(bool(failed))
