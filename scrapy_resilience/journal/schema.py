"""The journal's tables."""

from scrapy_resilience.sqlite import Schema, StorageError

TABLES = """
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, spider TEXT NOT NULL, command TEXT NOT NULL,
    started REAL NOT NULL, updated REAL NOT NULL, ended REAL, finish_reason TEXT, counts TEXT,
    since INTEGER, job TEXT, jobdir TEXT
);
CREATE TABLE requests (
    id TEXT PRIMARY KEY, run INTEGER NOT NULL, since INTEGER NOT NULL, time REAL NOT NULL,
    outcome TEXT NOT NULL, request_id TEXT, status INTEGER, kind TEXT, code TEXT, detail TEXT,
    identity INTEGER NOT NULL, method TEXT NOT NULL, url TEXT NOT NULL, host TEXT NOT NULL,
    callback TEXT, repeatable INTEGER NOT NULL, unreplayable TEXT, resolved REAL, resolution TEXT,
    request TEXT
);
CREATE INDEX requests_by_run ON requests (run, resolved);
CREATE INDEX requests_by_identity ON requests (identity, resolved);
CREATE INDEX requests_by_resolved ON requests (resolved, since);
CREATE TABLE attempts (
    failure TEXT NOT NULL, run INTEGER NOT NULL, time REAL NOT NULL,
    request_id TEXT NOT NULL, status INTEGER, kind TEXT, code TEXT, detail TEXT
);
CREATE INDEX attempts_by_failure ON attempts (failure);
CREATE INDEX attempts_by_request_id ON attempts (request_id);
CREATE TABLE timeline (
    run INTEGER NOT NULL, position INTEGER NOT NULL, point TEXT NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE TABLE done (run INTEGER NOT NULL, identities BLOB NOT NULL);
CREATE INDEX done_by_run ON done (run)
"""

TO_VERSION_2 = """
ALTER TABLE runs ADD gaps TEXT;
ALTER TABLE runs ADD findings TEXT;
ALTER TABLE runs ADD target TEXT;
ALTER TABLE runs ADD arguments TEXT;
ALTER TABLE requests ADD page INTEGER
"""

TO_VERSION_3 = """
ALTER TABLE runs ADD given TEXT;
ALTER TABLE runs ADD logins TEXT;
CREATE TABLE harvests (
    run INTEGER PRIMARY KEY, since INTEGER NOT NULL, job TEXT, started REAL NOT NULL,
    series TEXT NOT NULL, standing TEXT NOT NULL, items INTEGER NOT NULL, usual INTEGER,
    counts TEXT NOT NULL
);
CREATE TABLE samples (
    cause TEXT PRIMARY KEY, time REAL NOT NULL, url TEXT NOT NULL, page BLOB NOT NULL
);
CREATE TABLE decisions (
    run INTEGER NOT NULL, time REAL NOT NULL, scope TEXT, action TEXT NOT NULL,
    rule TEXT NOT NULL, measured TEXT NOT NULL, threshold TEXT NOT NULL
);
CREATE INDEX decisions_by_run ON decisions (run)
"""
JOURNAL = Schema(
    noun="journal",
    application_id=b"ScRe",
    steps=(TABLES, TO_VERSION_2, TO_VERSION_3),
    # Checking every page of a larger file would keep a crawl's first records waiting.
    checked_size=64 * 2**20,
)


class JournalError(StorageError):
    """A command cannot do with a journal what was asked. The message is for the user."""
