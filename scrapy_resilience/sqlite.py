"""The one way to open a private, versioned SQLite database.

A ``Schema`` describes a kind of file. Opening one creates or migrates it, and leaves alone
whatever is not ours, is damaged or is newer than this release. Everything here blocks.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


class StorageError(Exception):
    """A file cannot be used. The message is for the user, and names the file."""


class StorageBusy(StorageError):
    """Another process is writing."""


@dataclass(frozen=True, kw_only=True)
class Schema:
    #: What messages call the file, such as "journal".
    noun: str
    #: Four bytes that tell this kind of file from any other SQLite database.
    application_id: bytes
    #: SQL statements, separated by semicolons. The first step makes version 1 of an empty file,
    #: and each later one migrates to the next version. A released step is never edited.
    steps: tuple[str, ...]
    page_size: int = 4096
    #: Every page of a file up to this many bytes is checked before it is written to.
    checked_size: int = 0

    @contextlib.contextmanager
    def explained(self, path: Path) -> Iterator[None]:
        """Turn the errors of SQLite and of the disk into a ``StorageError``."""
        try:
            yield
        except sqlite3.OperationalError as error:
            kind = StorageBusy if is_busy(error) else StorageError
            raise kind(f"The {self.noun} {path} cannot be used: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise self.damaged(path, str(error)) from error
        except OSError as error:
            message = f"The {self.noun} {path} cannot be used: {error.strerror}."
            raise StorageError(message) from error

    def damaged(self, path: Path, sign: str) -> StorageError:
        return StorageError(
            f"The {self.noun} {path} is damaged or is not a {self.noun} ({sign}). It was left as"
            " it is; move it away to start a new one."
        )

    def open_for_writing(
        self, path: Path, *, busy_seconds: float = 2, patience: float = 10
    ) -> sqlite3.Connection:
        """A connection in autocommit mode to a file of the latest version.

        Opening waits up to ``patience`` seconds for other processes, and each later statement
        up to ``busy_seconds``.
        """
        deadline = time.monotonic() + patience
        while True:
            try:
                with self.explained(path):
                    return self._open_for_writing(path, busy_seconds)
            except StorageBusy:
                # SQLite's own timeout does not cover two processes that both switch to WAL.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def open_for_reading(self, path: Path) -> sqlite3.Connection:
        """A connection that shows the latest version's tables, and never changes the file."""
        with self.explained(path), contextlib.ExitStack() as stack:
            db = stack.enter_context(contextlib.closing(_connect_read_only(path)))
            if self._version(db, path) == len(self.steps):
                stack.pop_all()
                return db
            copy = temporary()
            db.backup(copy)
            self._migrate(copy, path)
            return copy

    def _open_for_writing(self, path: Path, busy_seconds: float) -> sqlite3.Connection:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives the -wal and -shm files the mode of this one. An existing file is not
        # opened here: closing it would release the locks of this process's other connections.
        with contextlib.suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        with contextlib.closing(_connect_read_only(path)) as db:
            version = self._version(db, path)
            checked = version and path.stat().st_size <= self.checked_size
            if checked and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self.damaged(path, "its pages are inconsistent")
        with contextlib.ExitStack() as stack:
            db = _connect(path.absolute().as_uri(), busy_seconds)
            stack.callback(db.close)
            db.execute(f"PRAGMA page_size = {self.page_size}")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            if version < len(self.steps):
                self._migrate(db, path)
            stack.pop_all()
            return db

    def _version(self, db: sqlite3.Connection, path: Path) -> int:
        """0 for an empty file."""
        application, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes a file of one byte for an empty database.
        if not (application or version or tables) and path.stat().st_size != 1:
            return 0
        if application != self._application_number or version < 1:
            raise self.damaged(path, "it has other contents")
        if version > len(self.steps):
            raise StorageError(
                f"The {self.noun} {path} was written by a newer release of scrapy-resilience"
                f" (schema version {version}; this release knows {len(self.steps)}). It was left"
                " as it is; upgrade scrapy-resilience to use it."
            )
        return int(version)

    def _migrate(self, db: sqlite3.Connection, path: Path) -> None:
        with transaction(db):
            # Read under the lock: another process may have done the work meanwhile.
            for step in self.steps[self._version(db, path) :]:
                for statement in step.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA application_id = {self._application_number}")
            db.execute(f"PRAGMA user_version = {len(self.steps)}")

    @property
    def _application_number(self) -> int:
        return int.from_bytes(self.application_id, "big")


def is_busy(error: sqlite3.Error) -> bool:
    return "locked" in str(error)


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def temporary() -> sqlite3.Connection:
    """An empty database on disk, which is deleted when it is closed."""
    return _connect("", 0)


def checkpoint(path: Path) -> None:
    """Move as much of the write-ahead log into the file as needs no lock."""
    with contextlib.closing(_connect(f"{path.absolute().as_uri()}?mode=rw", 5)) as db:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _connect(uri: str, busy_seconds: float) -> sqlite3.Connection:
    db = sqlite3.connect(
        uri, uri=True, timeout=busy_seconds, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA trusted_schema = OFF")
    return db


def _connect_read_only(path: Path) -> sqlite3.Connection:
    # Reading in WAL mode creates files beside the database, which a read-only disk refuses.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return _connect(f"{path.absolute().as_uri()}?{'immutable=1' if frozen else 'mode=ro'}", 10)
