"""What one run has learnt of a site, in the runs that follow."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.crawl.servers import lines
from tests.crawl.websites import Banning, Reader, assert_complete, page
from tests.harness import crawl, start_crawl
from tests.stored.shop import BANNING
from tests.stored.test_ae3d7c9 import NOW, STORED

pytestmark = pytest.mark.virtual_time

DAY = 86400
FILE = Path("journal/sites.db")
SETTINGS = {"RESILIENCE_JOURNAL": "journal"}
RECALLED = "as an earlier run found"


@pytest.fixture
def site(serve):
    return serve(Banning(20, 30, 300), host="example.com")


@pytest.fixture
def night(site, network):
    """Crawl the site a day after the last time. The result has the number of ``bans``."""

    def run(pages=35, **settings):
        network.sleep(DAY)
        site.answer.bans.clear()
        result = crawl(Reader, SETTINGS | settings, urls=site.urls(pages))
        assert_complete(result, site.urls(pages))
        result.bans = len(site.answer.bans)
        return result

    return run


@pytest.mark.slow
def test_a_nightly_job_is_banned_only_in_its_first_runs(night, site):
    runs = [night(90) for _ in range(5)]
    assert runs[0].bans
    assert [run.bans for run in runs[3:]] == [0, 0]
    assert site.hits[-1].time - site.hits[-90].time < 90 / 20 * 60 + 10  # twice the true window
    assert not lines(runs[0], "INFO", RECALLED)
    [line] = lines(runs[-1], "INFO", RECALLED)
    assert line.endswith(f"To forget that, delete {FILE.absolute()}")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["deleted", "expired", "off"])
def test_it_is_forgotten(night, network, how):
    night()
    if how == "deleted":
        FILE.unlink()
    network.sleep(90 * DAY * (how == "expired"))
    later = night(RESILIENCE_MEMORY=how != "off")
    assert (later.bans, lines(later, "INFO", RECALLED)) == (1, [])


@pytest.mark.slow
def test_a_limit_that_has_been_lifted_does_not_slow_the_job_for_ever(night, site):
    night()
    site.answer.most = 10**6
    for _ in range(3):
        night(100)
    assert site.hits[-1].time - site.hits[-100].time < 5


@pytest.fixture
def upgraded(serve, network):
    """Serve the site of which version 0.2.0 has stored a limit of 100 requests in 15 s."""
    network.now = NOW
    FILE.parent.mkdir()
    shutil.copy(STORED / FILE, FILE)
    assert remembered() == {BANNING: 100}
    return lambda answer: serve(answer, host=BANNING.removeprefix("https://"), scheme="https")


def test_a_false_limit_of_an_earlier_version_slows_nothing_and_is_dropped(upgraded):
    site = upgraded(page)
    result = crawl(Reader, SETTINGS, urls=site.urls(500))
    assert_complete(result, site.urls(500))
    assert result.seconds < 1.15 * 500 * 0.14 / 8 + 1
    assert not lines(result, "INFO", RECALLED) + lines(result, "WARNING")
    assert remembered() == {}


@pytest.mark.slow
def test_a_true_limit_of_an_earlier_version_is_kept_to_once_it_has_been_met(upgraded, network):
    site = upgraded(Banning(100, 15, 9))
    for _ in range(2):
        result = crawl(Reader, SETTINGS, urls=site.urls(220))
        assert_complete(result, site.urls(220))
        assert len(site.answer.bans) == 1
        network.sleep(DAY)
    assert lines(result, "INFO", RECALLED)
    assert remembered() == {BANNING: 100}


def remembered():
    """By scope, the requests that its limit allows."""
    with closing(sqlite3.connect(FILE)) as db:
        return dict(db.execute("SELECT scope, requests FROM limits"))


def change(statement):
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute(statement)


DAMAGE = {
    "no database": lambda: FILE.write_bytes(b"not a database" * 100),
    "cut short": lambda: FILE.write_bytes(FILE.read_bytes()[:5000]),
    "text for a number": lambda: change("UPDATE limits SET requests = 'many'"),
    "endless window": lambda: change("UPDATE limits SET safe = 1e999"),
    "newer version": lambda: change("PRAGMA user_version = 999"),
    "a folder": lambda: (FILE.unlink(), FILE.mkdir()),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_one_warning(night, damage):
    night(25)
    DAMAGE[damage]()
    result = night(25)
    [warning] = lines(result, "WARNING")
    assert FILE.name in warning
    assert "Traceback" not in result.log


def test_a_folder_that_cannot_be_written_is_one_warning(night):
    Path("journal").write_text("a file, where the folder should be")
    result = night()
    assert len(lines(result, "WARNING", FILE.name)) == 1
    assert "Traceback" not in result.log


def test_two_processes_keep_what_each_has_learnt(serve):
    sites = [serve(Banning(20, 30, 60), host=host) for host in ("one.example", "two.example")]
    runs = [start_crawl(Reader, SETTINGS, urls=site.urls(40)) for site in sites]
    for run in runs:
        run.until("Spider opened")
    assert not any(lines(run.wait(), "WARNING") for run in runs)
    assert remembered() == {site.url: 20 for site in sites}


@pytest.mark.parametrize("scoped", [False, True])
def test_it_holds_no_credential(site, scoped):
    secret = "Zq8wK3pLx0Vb7Nm2"
    options = {
        "headers": {"Authorization": secret},
        "meta": {"resilience_scope": secret} if scoped else {},
    }
    base = f"http://me:{secret}@example.com/bot{secret}"
    crawl(
        Reader, SETTINGS, urls=[{"url": f"{base}/{n}?key={secret}", **options} for n in range(40)]
    )
    assert len(remembered()) == 1
    assert not any(secret.encode() in file.read_bytes() for file in FILE.parent.glob("sites.*"))
