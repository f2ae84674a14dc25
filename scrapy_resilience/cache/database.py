"""The cache's file. Scrapy calls a storage on the event loop, so nothing here waits for a lock."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
from pathlib import Path

from scrapy_resilience.cache.entries import CacheEntry
from scrapy_resilience.sqlite import Schema, StorageError, checkpoint, is_busy

TABLE = """
CREATE TABLE responses (
    fingerprint BLOB PRIMARY KEY, time REAL NOT NULL, status INTEGER NOT NULL, head BLOB NOT NULL,
    compressed INTEGER NOT NULL, holes TEXT, body BLOB NOT NULL
)
"""
COLUMNS = ", ".join(CacheEntry._fields)
#: Seconds to wait for another process's write: in a crawl, and at its start and end.
BRIEFLY, PATIENTLY = 0.005, 10.0
#: After finding the file locked, entries collect in memory for this long.
RETRY_AFTER = 0.1
MAX_HELD_BYTES = 64 * 2**20
#: A thread moves the log into the file, which syncs the disk, after this many bytes.
CHECKPOINT_BYTES = 4 * 2**20
#: Pages in the log at which SQLite does so itself, as writes have left the thread no gap.
LONGEST_LOG = 16_000
PAGE_SIZE = 8192
CACHE = Schema(noun="cache", application_id=b"ScRc", steps=(TABLE,), page_size=PAGE_SIZE)


class Database:
    def __init__(self, path: Path) -> None:
        self._db = CACHE.open_for_writing(path, busy_seconds=BRIEFLY, patience=PATIENTLY)
        self._db.execute(f"PRAGMA wal_autocheckpoint = {LONGEST_LOG}")
        #: Entries that wait for another process to finish writing.
        self._held: dict[bytes, CacheEntry] = {}
        self._held_bytes = 0
        self._retry_at = 0.0
        self._path, self._logged = path.absolute(), 0
        self._checkpointer: threading.Thread | None = None

    def get(self, key: bytes) -> CacheEntry | None:
        if held := self._held.get(key):
            return held
        statement = f"SELECT {COLUMNS} FROM responses WHERE fingerprint = ?"
        rows = self._db.execute(statement, (key,)).fetchall()
        return CacheEntry(*rows[0]) if rows else None

    def put(self, key: bytes, entry: CacheEntry) -> None:
        full = self._held_bytes > MAX_HELD_BYTES
        if not full:
            self._held[key] = entry
            self._held_bytes += len(entry.head) + len(entry.body)
        if time.monotonic() >= self._retry_at and not self._flush():
            self._retry_at = time.monotonic() + RETRY_AFTER
        if full and self._held:
            raise StorageError("another process keeps it locked")
        if full:
            self.put(key, entry)

    def _flush(self) -> bool:
        """False if the file is locked. After any other error the entries are dropped."""
        try:
            self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if is_busy(error):
                return False
            self._held, self._held_bytes = {}, 0
            raise
        self._logged += self._held_bytes + 2 * PAGE_SIZE  # the index changes too
        held, self._held, self._held_bytes = self._held, {}, 0
        with self._db:
            self._db.executemany(
                f"REPLACE INTO responses (fingerprint, {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(key, *entry) for key, entry in held.items()],
            )
        busy = self._checkpointer and self._checkpointer.is_alive()
        if self._logged > CHECKPOINT_BYTES and not busy:
            self._logged = 0
            self._checkpointer = threading.Thread(target=self._checkpoint, daemon=True)
            self._checkpointer.start()
        return True

    def _checkpoint(self) -> None:
        # A fault of the disk shows again, and is reported, at the next write.
        with contextlib.suppress(sqlite3.Error):
            checkpoint(self._path)

    def close(self) -> None:
        if self._checkpointer:
            self._checkpointer.join()
        with contextlib.closing(self._db):
            self._db.execute(f"PRAGMA busy_timeout = {int(PATIENTLY * 1000)}")
            if self._held and not self._flush():
                raise StorageError("another process keeps it locked")
