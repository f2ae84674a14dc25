"""Have a client crawl a world, in a process of its own."""

from __future__ import annotations

import os
import resource
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from worlds.forks import forks
from worlds.model import CRASHED, STUCK, Score, World

CLIENTS = ("addon", "plain", "autothrottle", "template", "tuned")
#: A crawl that spins ends after this much CPU, and one that blocks after this much real time.
CPU_SECONDS, REAL_SECONDS = 120, 1800


def play(
    build: Callable[[], World], client: str, *, name: str, seed: int = 0, trace: bool = False
) -> Score:
    """``build`` must be picklable. ``name`` and ``seed`` decide the site's luck."""
    world = build()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scrapy.cfg").touch()
        # Only the add-on learns from one night for the next.
        for night in range(world.nights if client == "addon" else 1):
            options = {"name": name, "seed": seed, "night": night, "trace": trace}
            score = _fork(folder, build, client, options)
    return score if isinstance(score, Score) else Score(score, world.pages)


def _fork(*arguments: Any) -> Score | str:
    context = forks("worlds.crawl")
    near, far = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(far, *arguments), daemon=True)
    with near:
        with far:
            process.start()
        if not near.poll(REAL_SECONDS):
            process.kill()
            return STUCK
        try:
            outcome: Score | str = near.recv()
        except EOFError:
            outcome = CRASHED
        process.join()
    return outcome


def _child(
    pipe: Connection, folder: str, build: Callable[[], World], client: str, options: dict[str, Any]
) -> None:
    from worlds.crawl import crawl  # the parent has no need of Scrapy

    def stop_spinning(*_: object) -> None:
        pipe.send(STUCK)
        os._exit(1)

    signal.signal(signal.SIGXCPU, stop_spinning)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 5))
    os.chdir(folder)
    crawl(build, client, report=pipe.send, **options)
