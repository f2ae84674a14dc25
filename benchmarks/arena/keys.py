"""API keys for the scenarios that need them, and the search for keys in what a crawl wrote.

The keys reach servers and clients only through the environment. So the arena itself puts none in
a file, and one that is found in a crawl's folder was written by the client.
"""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path

from scores import Json


@functools.cache
def key(number: int) -> str:
    """No vendor's prefix, so a client can't tell a key by its looks."""
    return secrets.token_hex(16)


def of(scenario: Json) -> list[str]:
    return [key(number) for number in range(scenario.get("keys", 0))]


def environment(scenario: Json) -> dict[str, str]:
    return {"ARENA_KEYS": " ".join(of(scenario))}


def files_with(keys: list[str], folder: Path) -> set[str]:
    found = set()
    # os.walk, unlike rglob, passes over a folder that the crawl has just deleted.
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(FileNotFoundError):
            content = path.read_bytes()
            if any(key.encode() in content for key in keys):
                found.add(str(path.relative_to(folder)))
    return found


@contextlib.contextmanager
def watch(keys: list[str], folder: Path) -> Iterator[set[str]]:
    """Collect the files that hold a key, each second and at the end.

    One look at the end would miss JOBDIR's queue and SQLite's write-ahead log, which are deleted.
    """
    found: set[str] = set()
    done = threading.Event()

    def look() -> None:
        while keys and not done.wait(1):
            found.update(files_with(keys, folder))

    watcher = threading.Thread(target=look)
    watcher.start()
    try:
        yield found
    finally:
        done.set()
        watcher.join()
        if keys:
            found.update(files_with(keys, folder))
