"""Virtual time: whenever the event loop would sleep, the clock jumps to its next timer instead.

``install`` replaces the functions of ``time`` and must run before Scrapy is imported, since its
modules keep references to them. Each forked process then chooses ``run_virtual`` or ``run_real``.
Computing takes no virtual time, nor does work handed to a thread pool, so a crawl does the same
however busy the machine is. Other threads, such as the journal's writer, wait in real time.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import math
import selectors
import threading
import time
from collections.abc import Callable
from typing import Any

#: When virtual time begins, in epoch seconds. It is on the hour.
START = 1_800_000_000.0
#: The epoch time at which the monotonic clock shows zero.
BOOT = START - 1000
#: What a turn of the event loop takes, so that a wait of no length still moves the clock.
TICK = 1e-6

_real_time, _real_monotonic = time.time, time.monotonic
_real_counter, _real_thread_time = time.perf_counter, time.thread_time
_real_shift = _real_time() - _real_monotonic() - BOOT
#: The virtual monotonic clock, or None in real time.
_now: float | None = START - BOOT
_alarm_at = math.inf
_ring: Callable[[], object] | None = None


def install() -> None:
    """Replace the clock with one that stands still until a mode is chosen."""
    time.time = lambda: _real_time() if _now is None else _now + BOOT
    time.time_ns = lambda: int(time.time() * 1e9)
    time.monotonic = lambda: _real_monotonic() + _real_shift if _now is None else _now
    time.perf_counter = lambda: _real_counter() if _now is None else _now
    time.thread_time = lambda: _real_thread_time() if _now is None else 0.0


def run_real() -> None:
    global _now
    _now = None


def run_virtual(start: float) -> None:
    """From ``start`` in epoch seconds, put every event loop of this process in virtual time."""
    global _now
    _now = start - BOOT
    if time.time is _real_time:
        raise RuntimeError("The process was not forked from one that imported worlds.preload.")
    selectors.DefaultSelector = _JumpingSelector  # type: ignore[misc]
    _finish_executor_work_at_once()
    _adapt_twisted()


def set_alarm(moment: float, ring: Callable[[], object]) -> None:
    """Call ``ring`` when the clock reaches this epoch time, in place of any earlier alarm."""
    global _alarm_at, _ring
    _alarm_at, _ring = moment - BOOT, ring


def _jump(seconds: float) -> None:
    global _now, _alarm_at
    assert _now is not None
    _now = min(_now + seconds, max(_now, _alarm_at)) + TICK
    if _now >= _alarm_at and _ring:
        _alarm_at = math.inf
        _ring()


class _JumpingSelector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[Any]:
        # With no timer to jump to, only a thread or a signal can wake the loop.
        events = super().select(None if timeout is None else 0)
        _jump(0 if events or timeout is None else timeout)
        return events


class _WaitingExecutor(concurrent.futures.ThreadPoolExecutor):
    def submit(self, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        future = super().submit(*args, **kwargs)
        concurrent.futures.wait([future])
        return future


def _finish_executor_work_at_once() -> None:
    waiting, run = _WaitingExecutor(), asyncio.BaseEventLoop.run_in_executor

    def run_in_executor(loop: Any, executor: Any, *call: Any) -> asyncio.Future[Any]:
        return run(loop, waiting, *call)

    asyncio.BaseEventLoop.run_in_executor = run_in_executor  # type: ignore[assignment]


def _adapt_twisted() -> None:
    """The same for Twisted's thread pool, and for its own reactor, which has no asyncio loop."""
    from twisted.internet.base import ReactorBase
    from twisted.python.threadpool import ThreadPool

    call_in_thread = ThreadPool.callInThreadWithCallback

    def call_and_wait(pool: Any, on_result: Any, *args: Any, **kwargs: Any) -> None:
        done = threading.Event()

        def finish(*result: Any) -> None:
            try:
                if on_result:
                    on_result(*result)
            finally:
                done.set()

        if pool.started or pool.joined:
            call_in_thread(pool, finish, *args, **kwargs)
        else:  # a spider opens before the reactor has started its pool
            early = ThreadPool(0, 1)
            early.start()
            call_in_thread(early, finish, *args, **kwargs)
            early.stop()
        if not pool.joined:
            done.wait()

    def main_loop(reactor: Any) -> None:
        while reactor._started:
            reactor.runUntilCurrent()
            reactor.doIteration(0)
            idle = reactor.running and not reactor.threadCallQueue
            _jump((reactor.timeout() or 0) if idle else 0)

    ThreadPool.callInThreadWithCallback = call_and_wait  # type: ignore[assignment]
    ReactorBase.mainLoop = main_loop  # type: ignore[assignment]
