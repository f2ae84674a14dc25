"""The journals, jobs and memory of sites that commit ae3d7c9 wrote open whole."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from scrapy_resilience.history.status import status_of_file
from scrapy_resilience.journal.schema import JOURNAL
from tests.harness import crawl
from tests.stored.shop import BANNING, PLANS, SHOP, Job, Many, Nightly

pytestmark = pytest.mark.virtual_time

STORED = Path(__file__).parent / "ae3d7c9"
#: A few minutes after they were written.
NOW = 1_798_898_400


def tables(path):
    """Every row, as a dict of the columns that it has."""
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        names = [
            name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        return {name: [dict(row) for row in db.execute(f"SELECT * FROM {name}")] for name in names}


@pytest.mark.parametrize(
    "stored",
    sorted(STORED.parent.glob("*/journal/*.sqlite3")),
    ids=lambda p: f"{p.parts[-3]}-{p.stem}",
)
def test_migrating_a_journal_of_either_release_keeps_every_row(stored):
    path = Path(shutil.copy(stored, "."))
    before = tables(path)
    JOURNAL.open_for_writing(path).close()
    after = tables(path)
    assert before["runs"]
    assert after["harvests"] == []
    for name, rows in before.items():
        assert [
            {key: new[key] for key in old} for old, new in zip(rows, after[name], strict=True)
        ] == rows


def test_the_journals_are_read_as_they_are(project):
    lost = {(row["url"], row["state"]) for row in project.lost("--spider", "shop")}
    assert lost == {
        (f"{SHOP}/gone", "failed"),
        (f"{SHOP}/down", "failed"),
        (f"{SHOP}/order", "unknown"),
    }
    assert project.gaps("--spider", "nightly") == ["paused"]
    assert BANNING in project.report("many")
    statuses = [status_of_file(name, project.journal(name), NOW) for name in ("many", "shop")]
    assert [(s.state, s.items, s.lost) for s in statuses] == [("ok", 200, 0), ("lost", 2, 3)]
    for stored in (STORED / "journal").iterdir():
        assert (project.folder / stored.name).read_bytes() == stored.read_bytes()


def test_the_journal_is_replayed(project, sites):
    replay = project.replay("shop", "--include-unknown", key="n3w-k3y-9876543210fedcba")
    assert replay.urls == [f"{SHOP}/{name}" for name in ("down", "gone", "order")]
    assert project.failures("--spider", "shop", "--run", "all", "--check").exit_code == 0


def test_the_job_is_resumed(project, sites):
    result = crawl(Job, {"JOBDIR": "job", "RESILIENCE_JOURNAL": str(project.folder)}, resumed=True)
    assert result.urls == [*(f"{PLANS}/plan/{n}" for n in range(3)), f"{SHOP}/flaky"]
    assert project.failures("--spider", "job", "--run", "all", "--check").exit_code == 0


def test_the_recurring_job_goes_on_and_its_part_is_not_taken_for_the_usual(project, sites):
    settings = {"JOBDIR": "nightly", "RESILIENCE_RECURRING_JOB": True}
    assert crawl(Nightly, settings, mended=True).urls == [f"{SHOP}/late"]
    assert project.sql("nightly", "SELECT standing FROM harvests") == [("cut",)]
    assert project.replay("nightly", mended=1).urls == [f"{SHOP}/down", f"{SHOP}/odd"]
    assert project.failures("--spider", "nightly", "--run", "all", "--check").exit_code == 0


def test_the_memory_of_sites_is_read_and_kept(project, sites):
    (before,) = tables(project.folder / "sites.db")["limits"]
    assert before["scope"] == BANNING
    assert "sites.db" not in crawl(urls=[f"{SHOP}/fine"]).log
    assert tables(project.folder / "sites.db")["limits"][0].items() >= before.items()
    result = crawl(Many)
    assert len(result.urls) == 200
    assert "WARNING" not in result.log
