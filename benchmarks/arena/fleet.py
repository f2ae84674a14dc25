"""Run several workers of the add-on against one limiter, with and without a real Redis."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import clients
import command_line
from processes import HERE, HOST, free_port, listener, serve, stop_on_signals, wait_for
from report import figure, key_rows, table
from scores import Json, combine, complete_lines, score, server_log

MODES = ("redis", "no-redis", "worker-killed", "redis-restarted")
SCENARIOS = "express-legacy,express-draft8,flask-fixed,flask-moving"
PATIENCE = 7
# Every write and a last dump, uncompressed, for the search for keys.
PERSISTENCE = ["--appendonly", "yes", "--save", "3600 1", "--rdbcompression", "no"]


def redis_server(
    scenario: Json, port: int, folder: Path
) -> contextlib.AbstractContextManager[None]:
    folder.mkdir()
    argv = ["redis-server", "--bind", HOST, "--port", str(port)]
    argv += PERSISTENCE if scenario.get("keys") else ["--save", ""]
    return listener(argv, folder / "redis", {}, port)


def play(args: argparse.Namespace, scenario: Json, mode: str, work: Path) -> str:
    port = free_port()
    url = "" if mode == "no-redis" else f"redis://{HOST}:{port}"
    limit = command_line.time_limit(args, scenario)
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(contextlib.ExitStack())
        redis.enter_context(redis_server(scenario, port, work / "redis"))
        base = stack.enter_context(serve(HERE, scenario, work))
        workers = {}
        for number in range(args.workers):
            folder = work / str(number)
            folder.mkdir()
            command = clients.client_command("addon", args.python, scenario, folder)
            command += ["-s", f"RESILIENCE_REDIS_URL={url}"]
            wanted = clients.urls(scenario, base, range(number, scenario["items"], args.workers))
            workers[folder] = stack.enter_context(clients.start(command, scenario, wanted, folder))

        def midway() -> bool:
            ended = all(worker.poll() is not None for worker in workers.values())
            return ended or len(complete_lines(work / "server.out")) > scenario["items"] / 2.2

        deadline = time.monotonic() + limit
        wait_for(midway, limit)
        if mode == "worker-killed":
            workers.pop(work / "0").kill()
        elif mode == "redis-restarted":
            redis.close()
            time.sleep(3)
            redis.enter_context(redis_server(scenario, port, work / "redis-again"))
        return clients.outcome(workers, deadline - time.monotonic())


def judge(scenario: Json, workers: int, mode: str, work: Path) -> Json:
    survivors = range(mode == "worker-killed", workers)
    lines = [line for n in survivors for line in complete_lines(work / str(n) / "feed.jsonl")]
    (work / "feed.jsonl").write_text("".join(f"{line}\n" for line in lines))
    passed = [line.path for line in server_log(work) if line.status == 200]
    shares = Counter(int(path.rpartition("/")[2]) % workers for path in passed[: len(passed) // 2])
    return {
        **score(scenario, work, (n for n in range(scenario["items"]) if n % workers in survivors)),
        "smallest": min(shares[n] for n in survivors) / max(1, shares.total()),
    }


def measure(args: argparse.Namespace, scenario: Json, mode: str) -> Json:
    steps = partial(play, args, scenario, mode), partial(judge, scenario, args.workers, mode)
    runs = [
        command_line.in_fresh_folder(scenario, f"{mode}-{repeat}", args.keep, *steps)
        for repeat in range(1, args.repeat + 1)
    ]
    return combine(scenario, f"addon, {mode}", runs)


def fleet_row(result: Json) -> Json:
    return {
        "scenario": result["scenario"],
        "client": result["client"],
        "lost": result["lost"],
        "dups": result["duplicates"],
        "refused": f"{result['refused_share']:.1%}",
        "speed": figure(result["speed"]),
        "smallest share": f"{median(run['smallest'] for run in result['runs']):.0%}",
        "status": result["status"],
    }


def arguments() -> argparse.Namespace:
    parser = command_line.common_parser(__doc__)
    parser.add_argument("--modes", metavar="MODE,..", help=", ".join(MODES))
    parser.add_argument("--keys", action="store_true", help="two workers on the key scenarios")
    args = parser.parse_args()
    known = command_line.load_scenarios(parser, HERE)
    only, modes, args.workers, args.patience = SCENARIOS, "all", 4, PATIENCE
    if args.keys:
        only = ",".join(name for name, scenario in known.items() if scenario.get("keys"))
        modes, args.workers = "redis", 2
    names = command_line.choose(parser, "scenario", args.only or only, known)
    args.scenarios = [known[name] for name in names]
    args.modes = command_line.choose(parser, "mode", args.modes or modes, MODES)
    args.python = command_line.find_python(parser, args.python, needs_addon=True)
    return args


def main() -> int:
    args = arguments()
    stop_on_signals()
    with ThreadPoolExecutor(args.jobs) as pool:
        pairs = product(args.scenarios, args.modes)
        results = list(pool.map(lambda pair: measure(args, *pair), pairs))
    parts = [fleet_row(result) for result in results], key_rows(results)
    tables = "\n\n".join(table(rows) for rows in parts if rows)
    return command_line.conclude(results, tables, args.json)


if __name__ == "__main__":
    sys.exit(main())
