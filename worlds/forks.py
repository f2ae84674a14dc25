"""Processes forked from one that has imported Scrapy already, which saves a second for each."""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.forkserver
import os
from multiprocessing.context import ForkServerContext
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def forks(*preload: str) -> ForkServerContext:
    """The context to start processes from. Each must choose a mode in ``worlds.clock``."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["worlds.preload", *preload, "worlds.freeze"])
    # The server would look for its modules in the current folder, and pass over those it misses.
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with mock.patch.dict(os.environ, PYTHONPATH=path, PYTHONHASHSEED="0"):
        multiprocessing.forkserver.ensure_running()
    return context
