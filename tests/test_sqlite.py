import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import pytest

from scrapy_resilience.sqlite import Schema, StorageBusy, StorageError

FILE = Path("odd? #folder/notes.sqlite3")
FIRST = Schema(noun="notebook", application_id=b"Note", steps=("CREATE TABLE notes (text)",))
SECOND = replace(
    FIRST, steps=(*FIRST.steps, "ALTER TABLE notes ADD size; UPDATE notes SET size = length(text)")
)


def write(schema, statement="SELECT 1", **options):
    with closing(schema.open_for_writing(FILE, **options)) as db:
        return db.execute(statement).fetchall()


def read(schema):
    with closing(schema.open_for_reading(FILE)) as db:
        return db.execute("SELECT * FROM notes").fetchall()


def test_a_new_file_is_private_and_in_wal_mode():
    with closing(SECOND.open_for_writing(FILE)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        paths = [FILE.parent, *FILE.parent.iterdir()]
        assert [path.stat().st_mode & 0o077 for path in paths] == [0] * 4


def test_reading_an_old_file_leaves_it_and_writing_migrates_it():
    write(FIRST, "INSERT INTO notes VALUES ('abc')")
    before = FILE.read_bytes()
    assert read(SECOND) == [("abc", 3)]
    assert FILE.read_bytes() == before
    assert write(SECOND, "SELECT * FROM notes") == [("abc", 3)]
    with pytest.raises(StorageError, match=r"notebook .*notes\.sqlite3 .* newer release"):
        read(FIRST)


def test_an_empty_file_reads_as_empty_tables():
    FILE.parent.mkdir()
    FILE.touch()
    assert (read(SECOND), FILE.read_bytes()) == ([], b"")


def test_a_failed_migration_changes_nothing():
    write(FIRST, "INSERT INTO notes VALUES ('abc')")
    with pytest.raises(StorageError, match="no such table"):
        write(replace(SECOND, steps=(*SECOND.steps, "DROP TABLE missing")))
    assert read(FIRST) == [("abc",)]


def test_many_create_one_file_at_once():
    start = Barrier(6)

    def add(n):
        start.wait()
        write(SECOND, f"INSERT INTO notes VALUES ('', {n})", busy_seconds=60, patience=60)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    assert sorted(size for _, size in read(SECOND)) == list(range(6))


def test_a_lock_holds_up_only_a_migration():
    write(FIRST)
    with closing(sqlite3.connect(FILE)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert write(FIRST, busy_seconds=0, patience=0) == [(1,)]
        with pytest.raises(StorageBusy):
            write(SECOND, busy_seconds=0, patience=0)


@pytest.mark.parametrize("contents", [b"x", b"junk" * 999, None])
@pytest.mark.parametrize("use", [read, write])
def test_another_kind_of_file_is_left_alone(contents, use):
    write(replace(FIRST, application_id=b"Else"))
    if contents:
        FILE.write_bytes(contents)
    before = FILE.read_bytes()
    with pytest.raises(StorageError, match="not a notebook"):
        use(FIRST)
    assert FILE.read_bytes() == before
