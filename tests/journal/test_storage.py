import resource
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from threading import Barrier

import pytest
from scrapy.settings import Settings

from scrapy_resilience.journal.config import masked_names
from scrapy_resilience.journal.schema import JOURNAL
from scrapy_resilience.settings import journal_folder
from scrapy_resilience.sqlite import StorageError
from tests.harness import Pages, Reply, crawl, scrapy_command
from tests.harness.runner import STUCK

pytestmark = pytest.mark.virtual_time


def many(count, route):
    return ",".join(f"/{route}{n}" for n in range(count))


def warnings(result):
    return [line for line in result.log.splitlines() if "WARNING: The journal" in line]


@pytest.mark.real_time
def test_a_killed_crawl_leaves_its_pending_requests_for_replay(project, flaky):
    site = flaky({"/wait": Reply(429, headers={"Retry-After": 600})})
    run = project.start("crawl", "links", base=site.url, paths="/wait")
    run.until(lambda: site.hits and project.failures().out.count("still being retried"))
    assert project.failures("--check").exit_code == 0
    assert "still working on it" in project.replay("links", base=site.url).out
    run.interrupt(signal.SIGKILL).wait()
    assert [row["state"] for row in project.lost()] == ["interrupted"]
    assert project.gaps() == ["killed"]
    site.mend()
    assert project.replay("links", base=site.url).items == [{"path": "/wait"}]


def test_a_request_in_jobdir_is_left_to_the_job_while_the_job_exists(project, flaky):
    site = flaky({"/wait": Reply(429, headers={"Retry-After": 600})})
    run = project.start("crawl", "links", "-sJOBDIR=job", base=site.url, paths="/wait")
    run.until(lambda: site.hits).after(1).interrupt().wait()
    site.mend()
    assert "waiting in JOBDIR" in project.replay("links", base=site.url).out
    assert not site.hits
    Path("job").rename("deleted")
    assert project.replay("links", base=site.url).items == [{"path": "/wait"}]


@pytest.mark.real_time
def test_two_runs_write_at_once(project, serve):
    both = Barrier(2)  # Neither run ends before the other has begun.

    def answer(hit):
        if hit.index == 5:
            both.wait(STUCK)
        return 404

    sites = [serve(answer), serve(answer)]
    runs = [project.start("crawl", "links", base=site.url, paths=many(10, "p")) for site in sites]
    assert [warnings(run.wait()) for run in runs] == [[], []]
    assert len({row["url"] for row in project.lost()}) == 20
    assert [path.stat().st_mode & 0o077 for path in (project.folder, project.journal("links"))] == [
        0,
        0,
    ]


@pytest.mark.real_time
def test_a_locked_journal_holds_up_neither_the_crawl_nor_its_records(project, serve):
    site = serve(lambda hit: 404)
    project.crawl("links", base=site.url, paths="/first")
    with closing(sqlite3.connect(project.journal("links"))) as db:
        db.execute("BEGIN IMMEDIATE")
        run = project.start("crawl", "links", base=site.url, paths=many(5, "p"))
        run.until(lambda: "Closing spider" in run.log)
    assert not warnings(run.wait())
    assert len(project.lost()) == 5


class OnAFullDisk(Pages):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, -1))

    def failed(self, failure):
        pass


@pytest.mark.real_time
def test_a_full_disk_is_one_warning(serve):
    site = serve(lambda hit: 404 if "bad" in hit.path else None)
    urls = site.urls(50, "bad" * 650) + site.urls(5)
    result = crawl(OnAFullDisk, {"LOG_LEVEL": "WARNING"}, urls=urls)
    assert len(result.urls) == 5
    assert len(warnings(result)) == 1
    assert "no end recorded" in scrapy_command("failures").out


def test_an_unwritable_folder_is_one_warning(serve):
    Path("file").touch()
    site = serve(lambda hit: 404 if "0" in hit.path else None)
    result = crawl(settings={"RESILIENCE_JOURNAL": "file/journal"}, urls=site.urls(3))
    assert (len(result.urls), len(warnings(result))) == (2, 1)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


SPOILS = [
    (lambda path: overwrite(path, 60, (99).to_bytes(4, "big")), "newer release"),
    (lambda path: overwrite(path, 68, b"else"), "not a journal"),
    (lambda path: path.write_text("notes\n" * 100), "damaged"),
    (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
    (lambda path: overwrite(path, 4096, b"\xff" * 20000), "damaged"),
]


def test_a_newer_or_damaged_journal_is_left_as_it_is(project, flaky):
    site, path = flaky({"/bad": 404}), project.journal("links")
    project.crawl("links", base=site.url, paths="/bad")
    sound = path.read_bytes()
    for spoil, message in SPOILS:
        path.write_bytes(sound)
        spoil(path)
        before, refused = path.read_bytes(), project.failures()
        assert (refused.exit_code, message in refused.log) == (2, True)
        with pytest.raises(StorageError, match=message):
            JOURNAL.open_for_writing(path)
        assert path.read_bytes() == before

    result = project.crawl("links", base=site.url, paths="/bad,/good")
    assert result.items == [{"path": "/good"}]
    assert ["damaged" in warning for warning in warnings(result)] == [True]
    refused = project.replay("links", base=site.url)
    assert (refused.exit_code, "damaged" in refused.log) == (2, True)
    assert "Traceback" not in refused.log
    assert path.read_bytes() == before


def test_old_resolved_entries_are_pruned_and_unresolved_ones_stay(project, flaky):
    site = flaky({"/x": 404, "/y": 404})
    project.crawl("links", base=site.url, paths="/x,/y,/z")
    site.mend()
    project.crawl("links", base=site.url, paths="/x")
    project.sql("links", "UPDATE requests SET time = 1, resolved = resolved - 31 * 86400")
    project.sql("links", "UPDATE runs SET started = 1, updated = 2, ended = 2")
    project.crawl("links", base=site.url, paths="/z")
    assert project.sql("links", "SELECT url FROM requests") == [(f"{site.url}/y",)]
    assert project.sql("links", "SELECT count(*) FROM attempts") == [(1,)]
    assert project.sql("links", "SELECT id FROM runs") == [(1,), (3,)]
    project.replay("links", base=site.url)
    project.crawl("links", base=site.url, paths="/z")
    assert project.sql("links", "SELECT * FROM done") == []


@pytest.mark.parametrize("value", [None, "", "None", 0, "0", False, "false", "False", "off"])
def test_it_can_be_turned_off(value):
    assert journal_folder(Settings({"RESILIENCE_JOURNAL": value})) is None


@pytest.mark.parametrize("value", [1, "1", True, "true", "True"])
def test_turning_it_on_names_no_folder(value):
    assert journal_folder(Settings({"RESILIENCE_JOURNAL": value})) == journal_folder(Settings())


def test_the_default_folder_needs_no_scrapy_cfg(monkeypatch):
    monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "tests.journal")
    assert journal_folder(Settings()) == Path.cwd() / ".scrapy" / "resilience"


@pytest.mark.parametrize(
    ("read", "name", "value"),
    [
        (journal_folder, "RESILIENCE_JOURNAL", 3),
        (journal_folder, "RESILIENCE_JOURNAL", "s3://bucket/journal"),
        (masked_names, "RESILIENCE_JOURNAL_MASK", ["token"]),
        (masked_names, "RESILIENCE_JOURNAL_MASK", {"token": "yes"}),
    ],
)
def test_a_wrong_value_names_its_setting(read, name, value):
    with pytest.raises(ValueError, match=name):
        read(Settings({name: value}))


def test_fetch_keeps_no_journal(project, serve):
    site = serve(lambda hit: 404)
    scrapy_command("fetch", site.url)
    assert site.hits
    assert not project.folder.exists()
