import contextlib
import json
import re
import shlex
import sqlite3
from pathlib import Path

import pytest
from parsel import Selector

from scrapy_resilience.journal import store
from scrapy_resilience.journal.records import Ended, Sampled
from scrapy_resilience.monitoring.report import findings
from scrapy_resilience.monitoring.report.writing import write_report
from tests.crawl.servers import limited, spell, wait_for
from tests.harness import crawl, eventually, runner, scrapy_command, start_crawl
from tests.monitoring.browser import open_page
from tests.monitoring.support import problem
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time
KEY = "k3y0123456789abcdef"
MARKUP = '</script><img src=x onerror="document.title=1"><!--'


@pytest.fixture
def journal(serve, tmp_path_factory):
    """A crawl through a limit, an outage, a page that recovers and two that are lost."""
    # The outage outlasts a wait for the window, so that a sample finds the breaker open.
    limit, outage = limited(Fixed(15, 60)), spell(22, 120, 500)

    def answer(hit):
        reply = limit(hit)
        if hit.path.startswith("/gone"):
            return problem("GONE", 404, f"{MARKUP} for {KEY}", f"gone-{hit.path[6]}")
        if hit.path == "/flaky" and hit.attempt < 3:
            return problem("BUSY", 502, request_id=f"flaky-{hit.attempt}")
        return outage(hit) or reply

    site, folder = serve(answer), tmp_path_factory.mktemp("worker's journal")
    urls = [f"{site.url}/gone/{n}?api_key={KEY}" for n in range(2)] + [f"{site.url}/flaky"]
    crawl(urls=urls + site.urls(45), settings={"RESILIENCE_JOURNAL": str(folder)})
    return folder / "pages.sqlite3"


@pytest.fixture
def small_journal(serve):
    """Two pages that are lost, one that recovers, and one that is healthy."""

    def answer(hit):
        if hit.path.startswith("/gone"):
            return problem("GONE", 404, request_id=f"gone-{hit.path[6]}")
        return 502 if (hit.path, hit.attempt) == ("/flaky", 1) else None

    site = serve(answer)
    urls = [f"{site.url}/{path}" for path in ("fine", "gone/0", "gone/1", "flaky")]
    crawl(urls=urls, settings={"RESILIENCE_JOURNAL": "first"})
    return Path("first/pages.sqlite3")


def report(*arguments, status=0):
    result = scrapy_command("report", *arguments)
    assert result.exit_code == status
    return Selector(Path("scrapy-report.html").read_text())


def tiles(page):
    return dict(zip(page.css("dt::text").getall(), page.css("dd::text").getall(), strict=True))


def test_the_page_has_the_runs_timeline_causes_and_replay_command(journal):
    page = report("--journal", journal)
    assert (tiles(page)["Good responses"], tiles(page)["Requests lost"]) == ("46", "2")
    assert len(page.css("figure")) == 4
    for shape in ("rect.ok", "rect.failed", "rect.paused", "rect.open", "polygon.band"):
        assert page.css(shape), shape
    cells = page.css(".causes tbody tr")[0].css("::text").getall()
    assert cells == ["2", "0", "404 permanent GONE", f"{MARKUP} for ***"]
    command = shlex.split(page.css(".replay code::text").get())
    assert command[:5] == ["scrapy", "replay", runner.__file__, "--journal", str(journal)]
    assert KEY not in page.get()
    assert not page.css("[src], [href], img")


@pytest.mark.slow
def test_in_a_browser_it_searches_and_keeps_a_servers_text_as_text(journal, tmp_path):
    write_report([journal], None, "last", "page.html", name_journals=False)
    listed = "[...document.querySelectorAll('details')].map(row => row.innerText)"
    with open_page(tmp_path / "page.html") as browser:
        assert len(browser.evaluate(listed)) > 3
        assert browser.evaluate("document.querySelector('svg').clientWidth") > 600
        assert browser.evaluate(
            "getComputedStyle(document.querySelector('.ok')).getPropertyValue('--color')"
        )
        browser.type("#search", " FLAKY-1 ")  # an earlier attempt's ID
        (found,) = browser.evaluate(listed)
        assert "got through on a retry" in found
        browser.evaluate("document.querySelector('button.cause').click()")
        assert len(browser.evaluate(listed)) == 2
        browser.type("#search", "gone-1")
        (found,) = browser.evaluate(listed)
        assert MARKUP in found
        assert browser.evaluate("[document.title, document.images.length]") == [
            "pages: crawl report",
            0,
        ]
        assert browser.requested() == [(tmp_path / "page.html").as_uri()]
        assert not browser.errors()


def test_several_workers_are_one_report_even_beside_a_damaged_journal(serve, small_journal):
    site = serve(lambda hit: 404 if hit.path == "/page/0" else None)
    crawl(urls=site.urls(5), settings={"RESILIENCE_JOURNAL": "second"})
    Path("second/other.sqlite3").write_text("junk" * 100)
    page = report("--journal", small_journal, "--journal", "second", status=2)
    assert (tiles(page)["Good responses"], tiles(page)["Requests lost"]) == ("6", "3")
    assert len(page.css(".replay")) == len(page.css(".runs tbody tr")) == 2
    assert "other.sqlite3 is damaged" in page.css(".warning::text").get()


def points(path):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db,
    ):
        return db.execute("SELECT run, point FROM timeline ORDER BY run, position").fetchall()
    return []


def test_a_run_that_was_killed_in_a_wait_is_shown_as_far_as_it_got(serve):
    site = serve(lambda hit: wait_for(600) if hit.index else None)
    run = start_crawl(urls=site.urls(4))
    run.after(60)
    eventually(lambda: len(points(".scrapy/resilience/pages.sqlite3")) > 3)
    run.interrupt(9).wait()
    page = report("pages")
    assert page.css(".badge::text").get() == "no end recorded"
    assert page.css("rect.paused")
    assert tiles(page)["Items"] == "1"
    assert (
        page.css(".replay code::text").get() == f"scrapy replay {runner.__file__} -o replayed.jsonl"
    )


def test_a_healthy_run_without_a_timeline(serve):
    crawl(urls=serve().urls(2), settings={"RESILIENCE_TIMELINE": False})
    out = scrapy_command("report", "-o", "-").out
    assert out.startswith("<!doctype html>")
    assert "No request failed." in out
    assert "no timeline for 1 run" in out


def test_what_cannot_be_reported_is_said(small_journal):
    journal, before = small_journal, small_journal.read_bytes()
    for arguments, message in (
        ([], "No run is recorded"),
        (["--journal", journal, "--run", "7"], "No run 7 is recorded"),
        (["--journal", journal, "-o", "."], "cannot be written"),
        (["--journal", journal, "-o", journal], "is a journal"),
    ):
        result = scrapy_command("report", *arguments)
        assert (result.exit_code, message in result.log) == (2, True)
    assert journal.read_bytes() == before
    assert not Path("scrapy-report.html").exists()


def test_past_its_limit_the_list_keeps_lost_requests_and_says_so(small_journal, monkeypatch):
    monkeypatch.setattr(findings, "MAX_LISTED", 2)
    write_report([small_journal], None, "last", "page.html", name_journals=False)
    page = Selector(Path("page.html").read_text())
    assert {row["id"] for row in json.loads(page.css("#data::text").get())} == {"gone-0", "gone-1"}
    assert re.search(r"holds 2 of \d+ failed requests", page.get())


def test_points_are_replaced_and_only_the_last_runs_keep_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEEP_TIMELINES", 2)
    for _ in range(3):
        run = store.Store(tmp_path / "j.sqlite3", "s", replay=False, jobdir=None, started=0)
        run.write([Sampled(0, ["a", "b", "c"]), Sampled(1, ["d"]), Ended("finished", {})], b"")
        run.close()
    assert points("j.sqlite3") == [(2, "a"), (2, "d"), (3, "a"), (3, "d")]
