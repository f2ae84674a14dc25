"""Find what setup.sh installed, and start and end the arena's processes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import keys
from scores import Json

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
STOP = threading.Event()


class ServerError(RuntimeError):
    """A server did not start, which is no client's fault."""


def cache_folder(*pins: Path) -> Path:
    cache = Path(os.environ.get("ARENA_CACHE") or Path.home() / ".cache/resilience-arena")
    return cache.resolve() / hashlib.sha256(b"".join(map(Path.read_bytes, pins))).hexdigest()[:12]


def dependencies(suite: Path) -> Path:
    return cache_folder(suite / "package.json", suite / "requirements.txt")


def peer_dependencies() -> Path:
    return cache_folder(HERE / "peers/requirements.txt")


def stop_on_signals() -> None:
    """Children have process groups of their own, so a signal must let us end them."""
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda *_: STOP.set())


def environment() -> dict[str, str]:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "no_proxy": HOST}
    env["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # or Scrapy's cookies download that list
    if search := env.get("PYTHONPATH"):  # children run in other folders
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))
    return env


@contextlib.contextmanager
def process(argv: list[str], stem: Path, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Run argv in a process group of its own, and end that group on the way out."""
    env = {**environment(), **env}
    with stem.with_suffix(".out").open("ab") as out, stem.with_suffix(".err").open("ab") as err:
        child = subprocess.Popen(
            argv, cwd=stem.parent, env=env, stdout=out, stderr=err, start_new_session=True
        )
    try:
        yield child
    finally:
        for signum in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signum)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(2)


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if STOP.wait(0.05) or time.monotonic() > deadline:
            return False
    return True


def free_port() -> int:
    with socket.socket() as free:
        free.bind((HOST, 0))
        return free.getsockname()[1]


def listening(port: int) -> bool:
    """Connect without sending a request, so that no quota is spent."""
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def last_words(stem: Path) -> str:
    tail = stem.with_suffix(".err").read_text(errors="replace").splitlines()[-5:]
    return "\n".join([f"{stem.name} failed", *tail])


@contextlib.contextmanager
def listener(argv: list[str], stem: Path, env: dict[str, str], port: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            server = stack.enter_context(process(argv, stem, env))
        except OSError as error:
            raise ServerError(error) from error
        wait_for(lambda: server.poll() is not None or listening(port), 30)
        if server.poll() is not None or not listening(port):
            raise ServerError(last_words(stem))
        yield


@contextlib.contextmanager
def serve(suite: Path, scenario: Json, work: Path) -> Iterator[str]:
    """Start the scenario's server and yield its base URL."""
    port = free_port()
    deps = dependencies(suite)
    fields = {"servers": suite / "servers", "python": deps / "venv/bin/python"}
    argv = [word.format(**fields) for word in scenario["start"].split()]
    env = {"PORT": str(port), "ARENA_DEPS": str(deps), "NODE_PATH": str(deps / "node_modules")}
    with listener(argv, work / "server", env | keys.environment(scenario), port):
        yield f"http://{HOST}:{port}"
