"""The connection to Redis: one stream that all workers write to and read, in two threads."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from scrapy_resilience.crawl import clock
from scrapy_resilience.fleet.events import Message, Wait

TIMEOUT = 2.0
#: How long a read waits for news, and the pause between tries while Redis is away.
BLOCK, RECONNECT = 0.5, 0.5
#: Clocks drift, so Redis's is read again this often.
RESYNC = 60.0
#: Events that Redis keeps, and how many of them a new worker learns from.
STREAM_LENGTH, CATCH_UP = 10_000, 2_000


class Link:
    def __init__(self, url: str, prefix: str, lifetime: float) -> None:
        """Connect, or raise a RedisError or ValueError. Keys live ``lifetime`` after a write."""
        # Ours come last, since the URL may carry options that were meant for another client.
        options = {
            **parse_url(url),  # type: ignore[no-untyped-call]
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            # A claim that is written twice would hold a permit that nobody uses.
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "decode_responses": False,
        }
        self._redis: Any = redis.Redis(connection_pool=redis.ConnectionPool(**options))
        self._stream, self._waits = f"{prefix}:events:1", f"{prefix}:waits:1"
        self._lifetime = int(lifetime)
        self._outbox: queue.SimpleQueue[Message | Wait | None] = queue.SimpleQueue()
        self._stopping, self._broken = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        #: Redis's clock less ours.
        self.offset = self._synced = 0.0
        self._cursor = self._join()

    def _join(self) -> bytes:
        """Read the clock, and prove that we may write and read. Gives the place to read on from."""
        self._sync_clock()
        pipe = self._redis.pipeline()
        pipe.xadd(self._stream, {"join": ""}, maxlen=STREAM_LENGTH)
        self._add_wait(pipe, Wait("", 0.0))  # it is long over, and so is removed at once
        pipe.expire(self._stream, self._lifetime)
        cursor = bytes(pipe.execute()[0])
        self._redis.xread({self._stream: cursor}, count=1)
        return cursor

    def _sync_clock(self) -> None:
        trips = []
        for _ in range(3):
            before = clock.now()
            seconds, microseconds = self._redis.time()
            after = self._synced = clock.now()
            trips.append((after - before, seconds + microseconds / 1e6 - (before + after) / 2))
        self.offset = min(trips)[1]

    def past(self) -> tuple[list[Message], list[Wait]]:
        """What happened before we joined, and the waits that still hold."""
        entries = self._redis.xrevrange(self._stream, max=self._cursor, count=CATCH_UP)
        now = clock.now() + self.offset
        waits = self._redis.zrangebyscore(self._waits, now, "+inf", withscores=True)
        return decode(entries[::-1]), [Wait(scope.decode(), until) for scope, until in waits]

    def start(
        self, received: Callable[[list[Message]], object], status: Callable[[str | None], object]
    ) -> None:
        """Both are called in a thread; ``status`` with the error, or None when Redis is back."""
        self._threads = [
            threading.Thread(target=self._write, name="resilience-redis-writer", daemon=True),
            threading.Thread(
                target=self._read, args=(received, status), name="resilience-redis", daemon=True
            ),
        ]
        for thread in self._threads:
            thread.start()

    def send(self, message: Message | Wait) -> None:
        self._outbox.put(message)

    def reconnect(self) -> None:
        self._broken.set()

    def stop(self) -> None:
        """Write what is left. This blocks for up to the timeout."""
        self._stopping.set()
        self._outbox.put(None)
        if self._threads:
            self._threads[0].join(TIMEOUT)

    def _write(self) -> None:
        while True:
            batch = [self._outbox.get()]
            while not self._outbox.empty():
                batch.append(self._outbox.get())
            try:
                if not self._broken.is_set():
                    self._write_batch([message for message in batch if message])
            except (redis.RedisError, OSError):
                self._broken.set()
            if None in batch:
                return

    def _write_batch(self, batch: list[Message | Wait]) -> None:
        pipe = self._redis.pipeline(transaction=False)
        for message in batch:
            if isinstance(message, Message):
                pipe.xadd(self._stream, {"event": message.encode()}, maxlen=STREAM_LENGTH)
            else:
                self._add_wait(pipe, message)
        pipe.expire(self._stream, self._lifetime)
        pipe.execute()

    def _add_wait(self, pipe: Any, wait: Wait) -> None:
        pipe.zadd(self._waits, {wait.scope: wait.until})
        pipe.zremrangebyscore(self._waits, "-inf", clock.now() + self.offset)
        pipe.expire(self._waits, self._lifetime)

    def _read(
        self, received: Callable[[list[Message]], object], status: Callable[[str | None], object]
    ) -> None:
        while not self._stopping.is_set():
            try:
                if self._broken.is_set():
                    status("it stopped taking writes")
                    # After a failover, open connections still lead to the old primary.
                    self._redis.connection_pool.disconnect(inuse_connections=False)
                    self._cursor = self._join()
                    self._broken.clear()
                    status(None)
                elif clock.now() > self._synced + RESYNC:
                    self._sync_clock()
                reply = self._redis.xread({self._stream: self._cursor}, block=int(BLOCK * 1000))
                if reply and not self._stopping.is_set():
                    entries = reply[0][1]
                    self._cursor = entries[-1][0]
                    received(decode(entries))
            except (redis.RedisError, OSError) as error:
                self._broken.set()
                status(str(error))
                self._stopping.wait(RECONNECT)
        self._threads[0].join(TIMEOUT)
        self._redis.connection_pool.disconnect()


def decode(entries: list[tuple[bytes, dict[bytes, bytes]]]) -> list[Message]:
    events = []
    for entry_id, values in entries:
        # An entry's ID begins with the millisecond at which Redis received it.
        with suppress(KeyError, TypeError, ValueError):
            events.append(Message.decode(values[b"event"], int(entry_id.split(b"-")[0]) / 1000))
    return events
