"""Which entries a replay sends, and which links it leaves alone.

Both lists are in a temporary database on disk, so that memory does not grow with the journal.
"""

from __future__ import annotations

import pickle
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from hashlib import sha256
from typing import Any

from scrapy import Request

from scrapy_resilience.journal.logins import Way, step_of
from scrapy_resilience.journal.reader import IN_JOBDIR, RUNNING, Entry, Filters, Reader
from scrapy_resilience.journal.records import DISMISSED, KNOWN
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.sqlite import temporary

#: Later than any run, so that no link to the request is followed.
_ALWAYS = 2**62


def _obstacle(entry: Entry, include_unknown: bool) -> str | None:
    if entry.state == RUNNING:
        return f"run {entry.run} is still working on it"
    if entry.state == IN_JOBDIR:
        return "it is waiting in JOBDIR; resume the crawl"
    if entry.may_have_run and not include_unknown:
        return "the server may have carried it out; --include-unknown sends it anyway"
    return entry.unreplayable


class Plan:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.size = 0
        #: The first run of the newest crawl that has entries in the plan.
        self.since = 0
        self._oldest = _ALWAYS
        self._turns: Counter[int] = Counter()
        self.wants_credentials = False
        #: Whether one of its crawls had sent a password, and the ways to their logins.
        self.logs_in = False
        self.ways: set[Way] = set()
        self.partly_scraped = 0
        self._db = temporary()
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE plan (turn INTEGER, id TEXT, PRIMARY KEY (turn, id)) WITHOUT ROWID;
            CREATE TABLE wanted (identity INTEGER PRIMARY KEY);
            CREATE TABLE files (page INTEGER, id TEXT, url TEXT, PRIMARY KEY (page, id));
            CREATE TABLE done (identity INTEGER, run INTEGER);
            CREATE TABLE items (digest BLOB PRIMARY KEY, since INTEGER) WITHOUT ROWID;
            BEGIN;  -- Never committed, since nothing else reads it.
            """
        )

    def select(
        self,
        filters: Filters,
        runs: set[int],
        skip: Callable[[Entry, str], None],
        *,
        include_unknown: bool,
        but: Collection[int] = (),
    ) -> None:
        """``but`` has the first runs of crawls to leave out."""
        crawls = set()
        with JOURNAL.explained(self.reader.path):
            for entry in self.reader.entries(Filters()):
                obstacle = _obstacle(entry, include_unknown)
                selected = filters.match(entry) and entry.run in runs and entry.since not in but
                if selected and obstacle:
                    skip(entry, obstacle)
                elif selected:
                    self._add(entry)
                    crawls.add(entry.since)
                # A link must not send it either, unless that is the only way to get it.
                if (selected and not obstacle) or obstacle != entry.unreplayable:
                    self._db.execute("INSERT INTO done VALUES (?, ?)", (entry.identity, _ALWAYS))
            self._queue_pages()
        for ways in (ways for since in crawls for ways in self._logins(since)):
            self.logs_in = self.wants_credentials = True
            self.ways |= {tuple(way) for way in ways if isinstance(way, list)}

    def _logins(self, since: int) -> list[list[Any]]:
        """A crawl that broke at its login, or just after, has not seen the way: an earlier has."""
        noted = self.reader.noted("logins", since)
        if not noted or any(noted):
            return noted
        statement = (
            "SELECT max(since) FROM runs WHERE since < ?1 AND logins != '[]'"
            " AND arguments IN (SELECT arguments FROM runs WHERE since = ?1)"
        )
        ((earlier,),) = self.reader.query(statement, since)
        return self.reader.noted("logins", earlier) if earlier else noted

    def _add(self, entry: Entry) -> None:
        if entry.page is None:
            self._queue(entry)
            self.partly_scraped += entry.partly_scraped
            self._db.execute("INSERT OR IGNORE INTO wanted VALUES (?)", (entry.identity,))
        else:
            self._db.execute(
                "INSERT INTO files VALUES (?, ?, ?)", (entry.page, entry.id, entry.url)
            )
        self.since = max(self.since, entry.since)
        self._oldest = min(self._oldest, entry.since)
        self.wants_credentials = self.wants_credentials or self._has_holes(entry)

    def _queue(self, entry: Entry) -> None:
        # Hosts take turns, so that one that makes us wait is not all there is to send.
        self._turns[lane := hash(entry.host) % 1024] += 1
        self._db.execute("INSERT INTO plan VALUES (?, ?)", (self._turns[lane], entry.id))
        self.size += 1

    def _queue_pages(self) -> None:
        """One entry for each page that lacks files, unless the page is being sent anyway."""
        statement = "SELECT min(id) FROM files WHERE page NOT IN wanted GROUP BY page"
        for (id,) in self._db.execute(statement):
            if entry := self.reader.entry(id):
                self._queue(entry)
        self._db.execute("INSERT OR IGNORE INTO wanted SELECT page FROM files")

    def files_of(self, entry: Entry) -> list[str]:
        """If the entry is a file's, the URLs of all those that its page is sent for."""
        rows = self._db.execute("SELECT url FROM files WHERE page = ?", (entry.page,))
        return [url for (url,) in rows]

    def _has_holes(self, entry: Entry) -> bool:
        text = self.reader.request(entry) or ""
        return entry.kind == "auth" or '"masked"' in text or '"login"' in text

    def load_done(self) -> None:
        with JOURNAL.explained(self.reader.path):
            statement = "SELECT run, identities FROM done WHERE run >= ?"
            for run, blob in self.reader.query(statement, self._oldest):
                identities = struct.iter_unpack(">q", blob[: len(blob) // 8 * 8])
                self._db.executemany(f"INSERT INTO done VALUES (?, {run:d})", identities)
            # A link to a known loss would make it a new one.
            statement = "SELECT identity, ? FROM requests WHERE resolution IN (?, ?) AND since >= ?"
            known = self.reader.query(statement, _ALWAYS, KNOWN, DISMISSED, self._oldest)
            self._db.executemany("INSERT INTO done VALUES (?, ?)", known)
            self._db.execute("CREATE INDEX done_by_identity ON done (identity, run)")

    def __iter__(self) -> Iterator[Entry]:
        for (id,) in self._db.execute("SELECT id FROM plan ORDER BY turn"):
            if entry := self.reader.entry(id):
                yield entry

    def wants(self, identity: int) -> bool:
        statement = "SELECT 1 FROM wanted WHERE identity = ?"
        return self._db.execute(statement, (identity,)).fetchone() is not None

    def is_done(self, identity: int, since: int) -> bool:
        """What an earlier crawl did does not count: this crawl would have done it again."""
        statement = "SELECT 1 FROM done WHERE identity = ? AND run >= ?"
        return self._db.execute(statement, (identity, since)).fetchone() is not None

    def is_repeated(self, item: object, page: Request, since: int) -> bool:
        """Whether such a page of another crawl has given this very item in this replay.

        Where cursors are new each time, only their items show that two crawls lost the same pages.
        """
        if self._oldest == self.since:
            return False
        try:
            digest = sha256(pickle.dumps((step_of(page.method, page.url), item))).digest()
        except Exception:  # A class of the user's may raise anything.
            return False
        self._db.execute("INSERT OR IGNORE INTO items VALUES (?, ?)", (digest, since))
        statement = "SELECT since != ? FROM items WHERE digest = ?"
        return bool(self._db.execute(statement, (since, digest)).fetchone()[0])
