"""Time, timers and waiting, on any of Scrapy's event loops."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar, cast

from scrapy.utils.asyncio import CallLaterResult, call_later, is_asyncio_available
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorFromThreads
from twisted.python.failure import Failure

T = TypeVar("T")
logger = logging.getLogger(__name__)

POLL = 0.25
_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Epoch seconds that never jump, so they suit both deadlines in ``JOBDIR`` and intervals."""
    return time.monotonic() + _EPOCH


def from_any_thread() -> Callable[..., object]:
    """A function with which other threads can have the event loop make a call."""
    if is_asyncio_available():
        return asyncio.get_event_loop().call_soon_threadsafe
    from twisted.internet import reactor

    return cast("IReactorFromThreads", reactor).callFromThread


class Alarm:
    """Calls ``ring`` once, at the earliest moment that it has been set for."""

    __slots__ = ("_at", "_call", "_ring")

    def __init__(self, ring: Callable[[], object]) -> None:
        self._ring = ring
        self._at = math.inf
        self._call: CallLaterResult | None = None

    def set(self, moment: float) -> None:
        if moment < self._at:
            self.cancel()
            self._at = moment
            self._call = call_later(max(0.0, moment - now()), self._fire)

    def cancel(self) -> None:
        if self._call:
            self._call.cancel()
        self._call, self._at = None, math.inf

    def _fire(self) -> None:
        self._call, self._at = None, math.inf
        self._ring()


class Promise(Generic[T]):
    """A result that one coroutine waits for. Only the first that is given counts."""

    __slots__ = ("_deferred",)

    def __init__(self) -> None:
        self._deferred: Deferred[T] = Deferred()

    def keep(self, result: T) -> None:
        if not self._deferred.called:
            self._deferred.callback(result)

    def wait(self) -> Awaitable[T]:
        return maybe_deferred_to_future(self._deferred)


class Event:
    """Wakes everything that is waiting for it, each time that it fires."""

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting: list[Promise[None]] = []

    def wait(self) -> Awaitable[None]:
        promise: Promise[None] = Promise()
        self.waiting.append(promise)
        return promise.wait()

    def fire(self) -> None:
        waiting, self.waiting = self.waiting, []
        for promise in waiting:
            promise.keep(None)


async def sleep(seconds: float) -> None:
    done: Promise[None] = Promise()
    call_later(seconds, done.keep, None)
    await done.wait()


class Tasks:
    """Coroutines that run in the background until they end or are cancelled."""

    def __init__(self) -> None:
        self._running: set[Deferred[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = deferred_from_coro(coroutine)
        self._running.add(task)
        task.addBoth(self._ended, task)

    def cancel(self) -> None:
        running, self._running = self._running, set()
        for task in running:
            task.cancel()

    def _ended(self, result: object, task: Deferred[Any]) -> None:
        if task in self._running:
            self._running.remove(task)
            if isinstance(result, Failure):
                logger.error("A task of the add-on's has failed", exc_info=result.value)


class Shutdown:
    """Nothing announces a shutdown until the requests in flight are done, so it is looked for."""

    def __init__(self, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._alarm = Alarm(self._look)
        self._listeners: dict[Callable[[], object], None] = {}

    def call_on(self, listener: Callable[[], object]) -> None:
        self._listeners[listener] = None
        self._alarm.set(now() + POLL)

    def forget(self, listener: Callable[[], object]) -> None:
        self._listeners.pop(listener, None)
        if not self._listeners:
            self._alarm.cancel()

    def _look(self) -> None:
        self._alarm.set(now() + POLL)
        for listener in list(self._listeners) if self._is_closing() else ():
            listener()
