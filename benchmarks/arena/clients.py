"""The clients: their settings, their commands, and how a crawl ended.

Each reads urls.txt in its own folder, and writes a line to feed.jsonl for each item.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
from pathlib import Path

import keys
from processes import (
    HERE,
    HOST,
    STOP,
    environment,
    last_words,
    peer_dependencies,
    process,
    wait_for,
)
from scores import Json

COMMON_SETTINGS: Json = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "ITEM_PIPELINES": {"spider.SaveAtOnce": 100},
}
SCRAPY_CLIENTS: dict[str, Json] = {
    "addon": {"ADDONS": {"scrapy_resilience.Addon": 100}},
    "stock": {},
    "autothrottle": {"AUTOTHROTTLE_ENABLED": True},
    "recipe": {
        "RETRY_TIMES": 10,
        "DOWNLOADER_MIDDLEWARES": {
            "scrapy.downloadermiddlewares.retry.RetryMiddleware": None,
            "spider.PauseOn429": 550,
        },
    },
    "tuned": {"RETRY_TIMES": 10, "DOWNLOAD_DELAY_JITTER": 0},
}
PEERS = ("crawlee", "scrapling")
CLIENTS = (*SCRAPY_CLIENTS, *PEERS)

KEY_POOL = f"""
import os
values = ["Bearer " + key for key in os.environ["ARENA_KEYS"].split()]
RESILIENCE_KEYS = {{"{HOST}": {{"header": "Authorization", "values": values}}}}
JOBDIR = "job"
"""


def settings_module(name: str, scenario: Json) -> str:
    settings = COMMON_SETTINGS | SCRAPY_CLIENTS[name]
    if name == "tuned":
        if rate := scenario.get("sustained_per_second"):
            settings["DOWNLOAD_DELAY"] = 1 / rate
        settings |= scenario.get("tuned", {})
    pool = ""
    if scenario.get("keys") and name == "addon":
        pool = KEY_POOL
    elif scenario.get("keys"):
        others = settings.get("DOWNLOADER_MIDDLEWARES", {})
        settings["DOWNLOADER_MIDDLEWARES"] = {**others, "spider.RotateKeys": 543}
    return "".join(f"{setting} = {value!r}\n" for setting, value in settings.items()) + pool


def client_command(name: str, python: str, scenario: Json, work: Path) -> list[str]:
    if name in PEERS:
        return [str(peer_dependencies() / "venv/bin/python"), str(HERE / f"peers/with_{name}.py")]
    (work / "arena_settings.py").write_text(settings_module(name, scenario))
    # This makes the folder a project, so that the journal and what is learnt stay in it.
    (work / "scrapy.cfg").write_text("[settings]\ndefault = arena_settings\n")
    return [python, "-m", "scrapy", "runspider", str(HERE / "spider.py")]


def addon_location(python: str) -> str:
    """Ask the clients' Python, from a folder that has no checkout in it, which add-on it has."""
    ask = "import importlib.util as u; print(u.find_spec('scrapy_resilience').origin)"
    answer = subprocess.run(
        [python, "-c", ask], cwd=HERE, env=environment(), capture_output=True, text=True
    )
    return "" if answer.returncode else str(Path(answer.stdout.strip()).parent)


def urls(scenario: Json, base: str, numbers: range) -> list[str]:
    paths = scenario["paths"]
    items = [paths[n % len(paths)].format(n=n) for n in numbers]
    return [base + path for path in (*items, *scenario.get("failing_paths", ()))]


def start(
    command: list[str], scenario: Json, wanted: list[str], work: Path
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    (work / "urls.txt").write_text("\n".join(wanted))
    env = {"SCRAPY_SETTINGS_MODULE": "arena_settings", "TMPDIR": str(work)}
    return process(command, work / "client", env | keys.environment(scenario))


def outcome(children: dict[Path, subprocess.Popen[bytes]], timeout: float) -> str:
    """Wait for the clients, given by their folders, and say how their crawl ended."""
    if not wait_for(lambda: all(child.poll() is not None for child in children.values()), timeout):
        return "interrupted" if STOP.is_set() else "timeout"
    for work, child in children.items():
        if child.returncode:
            print(last_words(work / "client"), file=sys.stderr)
            return "crashed"
    return "ok"


def crawl(command: list[str], scenario: Json, base: str, work: Path, timeout: float) -> str:
    with start(command, scenario, urls(scenario, base, range(scenario["items"])), work) as child:
        return outcome({work: child}, timeout)
