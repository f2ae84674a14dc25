"""The thread that takes records off the event loop and writes them in batches."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from scrapy_resilience.journal.records import Record
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.journal.store import Store
from scrapy_resilience.sqlite import StorageBusy, StorageError

logger = logging.getLogger(__name__)

#: Well under the second of records that a killed process may lose.
FLUSH_SECONDS = 0.25
BATCH = 5000
#: How long another process may keep the journal locked, during the crawl and at its close.
PATIENCE = 120
PATIENCE_AT_CLOSE = 10


class Writer:
    def __init__(self, path: Path, open_store: Callable[[], Store]) -> None:
        self._path, self._open_store = path, open_store
        self._store: Store | None = None
        self._records: deque[Record] = deque()
        self._done: deque[int] = deque()
        self._closing = threading.Event()
        #: False once the journal has proved unusable. Nothing should be added then.
        self.working = True
        self.add = self._records.append
        self.add_done = self._done.append
        self._thread = threading.Thread(target=self._work, name="resilience-journal", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Block until everything is written."""
        self._closing.set()
        self._thread.join()

    def _work(self) -> None:
        try:
            self._write([], [])
            while not self._closing.wait(FLUSH_SECONDS):
                self._flush()
            self._flush()
        except Exception as error:
            self.working = False
            self._records.clear()
            self._done.clear()
            expected = isinstance(error, StorageError)
            logger.warning(
                "%s The crawl goes on, but its failures are not recorded.",
                error if expected else f"The journal {self._path} cannot be used.",
                exc_info=not expected,
            )
        finally:
            if self._store:
                with contextlib.suppress(StorageError), JOURNAL.explained(self._path):
                    self._store.close()

    def _flush(self) -> None:
        while self._records or self._done:
            done = [self._done.popleft() for _ in range(len(self._done))]
            count = min(len(self._records), BATCH)
            self._write([self._records.popleft() for _ in range(count)], done)
            if count < BATCH:
                return

    def _write(self, records: list[Record], done: list[int]) -> None:
        began = time.monotonic()
        while True:
            try:
                with JOURNAL.explained(self._path):
                    self._store = self._store or self._open_store()
                    self._store.write(records, done)
                return
            except StorageBusy:
                patience = PATIENCE_AT_CLOSE if self._closing.is_set() else PATIENCE
                if time.monotonic() - began > patience:
                    raise
                time.sleep(0.05)
