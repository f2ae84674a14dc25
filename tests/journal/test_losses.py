"""Data that goes missing after the download, or before it, is never reported as success."""

import logging
from pathlib import Path

import pytest
import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.downloadermiddlewares.retry import get_retry_request

from tests.harness import Pages, Reply, crawl
from tests.harness.runner import ADDON, QUIET, start
from tests.journal.spiders import Fragile
from tests.test_addon import manual_setup

pytestmark = pytest.mark.virtual_time

PAGES = {"/": "/a /b", "/a": "/c"}
EVERY_ITEM = {(path, n) for path in ("/", "/a", "/b", "/c") for n in (0, 1)}
DOWNLOADS = "tests.journal.spiders.FragileDownloads"


@pytest.fixture
def site(flaky):
    return flaky({}, lambda hit: Reply(body=PAGES.get(hit.path, "leaf")))


def breaks(*parts):
    Path("broken").write_text("\n".join(parts))


def summary(result):
    (line,) = [line for line in result.log.splitlines() if "requests succeeded" in line]
    return line.partition("] ")[2]


def items(*results):
    return {(item["path"], item["n"]) for result in results for item in result.items}


@pytest.mark.parametrize(
    ("part", "position", "detail"),
    [
        ("callback", None, "The callback raised RuntimeError: callback is broken"),
        ("pipeline", None, "A pipeline raised RuntimeError: pipeline is broken"),
        ("retry", None, "get_retry_request() gave up: empty"),
        ("middleware-retry", 543, "get_retry_request() gave up: unspecified"),
        ("middleware-retry", 580, "get_retry_request() gave up: unspecified"),
    ],
)
def test_a_page_that_was_not_scraped_is_recorded_and_replayed(
    project, site, part, position, detail
):
    project.configure(RETRY_TIMES=1, DOWNLOADER_MIDDLEWARES={DOWNLOADS: position})
    breaks(f"{part} /a")
    first = project.crawl("fragile", base=site.url)
    assert summary(first).startswith("WARNING: ")
    assert "100%" not in summary(first)
    (lost,) = project.lost()
    assert (lost["url"], lost["state"], lost["detail"]) == (f"{site.url}/a", "unscraped", detail)
    assert "1 may have given some items" in project.failures().out
    breaks()
    site.mend()
    replay = project.replay("fragile", "-y", base=site.url)
    assert "will come again" in replay.out
    assert items(first, replay) == EVERY_ITEM
    assert [hit.path for hit in site.hits] == ["/a"] + ["/c"] * (part != "pipeline")
    assert project.passes("all")


def test_a_replay_has_what_the_request_carried_before_its_callback(project, site):
    breaks("callback")
    project.crawl("collecting", base=site.url, padding=60_000)
    project.replay("collecting", base=site.url)
    breaks()
    assert project.replay("collecting", base=site.url).items == [{"tags": ["first", "teas"]}]


def test_a_request_that_is_too_large_for_a_snapshot_is_still_recorded(project, site):
    breaks("callback")
    project.crawl("collecting", base=site.url, padding=70_000)
    assert [row["unreplayable"] for row in project.lost()] == [None]


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_summary_is_right_without_the_journal_or_the_addon(site, by_hand):
    breaks("callback /b", "pipeline /c", "drop /a")
    settings = {"ADDONS": {}, **manual_setup()} if by_hand else {}
    result = crawl(Fragile, {**settings, "RESILIENCE_JOURNAL": 0}, base=site.url)
    assert summary(result).startswith("WARNING: 2 of 4 requests succeeded (50%)")
    assert summary(result).endswith("Failures by code: RuntimeError: 2.")
    assert not Path(".scrapy").exists()


def test_a_write_whose_callback_raised_is_not_sent_again_unasked(project, serve):
    site = serve()
    project.crawl("careless", base=site.url)
    assert "--include-unknown" in project.replay("careless", base=site.url).out
    assert len(site.hits) == 1
    assert b"hunter2-hunter2" not in project.written()


def test_an_errback_that_raises_adds_no_second_loss(project, flaky):
    site = flaky({"/order": 404})
    assert "0 of 1 requests" in summary(project.crawl("careless", base=site.url))
    assert [row["status"] for row in project.lost()] == [404]


@pytest.mark.parametrize(
    ("broken", "options", "kind", "said"),
    [
        ("start /b", [], "start", "start() raised RuntimeError."),
        ("open", [], "start", "The spider could not be opened."),
        ("pipeline item", [], "pipeline", "on an item from start()."),
        ("close", [], "pipeline", "A pipeline raised RuntimeError as it closed."),
        ("export /b", [], "feed", "Writing a feed raised RuntimeError."),
        ("finish", [], "feed", "A feed was not stored."),
        ("", ["-o", "broken/under-a-file.csv"], "feed", "Writing a feed raised"),
        ("", ["-o", "unknown://bucket/items.csv"], "feed", "No feed was stored"),
        ("", ["-o", "%(unknown)s.csv"], "feed", "feed"),
        ("", ["-o", "full:items.csv"], "feed", "A feed was not stored."),
    ],
)
def test_what_no_request_stands_for_is_a_gap(project, site, broken, options, kind, said):
    project.configure(FEED_STORAGES={"full": "tests.journal.spiders.FullStorage"})
    breaks(broken)
    result = project.crawl("fragile", *options, base=site.url, paths="item,/a,/b")
    assert summary(result).startswith("WARNING: ")
    assert said in summary(result)
    assert "%" not in summary(result)
    assert project.gaps() == [kind]
    assert said in project.failures().out
    assert not project.passes()


def test_only_a_whole_new_crawl_fills_a_gap(project, site):
    breaks("start /b")
    project.crawl("fragile", "-sLOG_ENABLED=0", base=site.url, paths="/a,/b")
    breaks()
    assert "run the crawl again" in project.replay("fragile", "-y", base=site.url).out
    project.crawl("fragile", "-sCLOSESPIDER_PAGECOUNT=1", base=site.url, paths="/a,/b")
    assert project.gaps("--run", "1") == ["start"]
    project.crawl("fragile", base=site.url, paths="/a,/b")
    assert project.passes("all")


@pytest.mark.parametrize(("forbidden", "gaps"), [("/", ["robots"]), ("/b", [])])
def test_robots_txt_may_forbid_some_pages_but_not_all(project, site, forbidden, gaps):
    site.broken["/robots.txt"] = Reply(body=f"User-agent: *\nDisallow: {forbidden}")
    result = project.crawl("fragile", "-sROBOTSTXT_OBEY=1", base=site.url, paths="/a,/b")
    assert project.gaps() == gaps
    assert ("robots.txt forbids" in summary(result)) == bool(gaps) != project.passes()


def test_a_stop_before_the_end_of_start_is_a_gap(project, serve):
    breaks("lazy")
    project.crawl("photos", f"-sSITE={serve().url}", "-sCLOSESPIDER_PAGECOUNT=2")
    assert project.gaps() == ["start"]


def run_two(files, base):
    process = AsyncCrawlerProcess(QUIET | ADDON)
    process.crawl(Fragile, name="sound", base=base, paths="/a")
    process.crawl(Fragile, name="faulty", base=base, paths="/x,/y")
    process.start()


def test_a_spider_is_not_blamed_for_another_in_its_process(project, site):
    breaks("retry /x", "start /y")
    start(run_two, site.url).wait()
    assert project.failures("--spider", "sound", "--check").exit_code == 0
    assert project.gaps("--spider", "faulty") == ["start"]
    assert len(project.lost("--spider", "faulty")) == 1
    assert ".py:fragile -a name=faulty -o FILE" in project.failures("--spider", "faulty").out


class GivesUpQuietly(Pages):
    def parse(self, response):
        logger = logging.getLogger("mine")
        yield get_retry_request(response.request, spider=self, max_retry_times=0, logger=logger)


def test_retries_given_up_on_another_logger_are_counted(serve):
    site = serve(lambda hit: 500 if hit.number == 0 else None)
    result = crawl(GivesUpQuietly, urls=site.urls(3))
    assert "2 requests are missing and unrecorded" in summary(result)


class Handles500(Pages):
    handle_httpstatus_list = [500]


def test_a_status_that_the_spider_handles_is_no_loss(serve):
    site = serve(lambda hit: 500 if hit.number == 0 else None)
    result = crawl(Handles500, {"LOG_LEVEL": "INFO"}, urls=site.urls(3))
    assert summary(result).startswith("INFO: 3 of 3 requests succeeded (100%)")


@pytest.mark.skipif(scrapy.version_info < (2, 20), reason="new in Scrapy 2.20")
def test_a_crawl_that_is_closed_as_failed_does_not_pass(project, serve):
    project.crawl("aborting", base=serve().url)
    assert project.gaps() == ["error"]


GAZETTES = {"/": "/1.pdf /2.pdf /10.pdf /more", "/more": "/2.pdf /3.pdf"}


def whole(result):
    return sorted((item["page"], item["name"]) for item in result.items if item["whole"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [503, Reply(body=""), Reply(302, headers={"Location": "/gone.pdf"})],
    ids=["down", "empty", "redirected"],
)
def test_a_replay_gives_the_items_that_lacked_files_whole_and_no_others(project, flaky, fault):
    project.configure(RETRY_TIMES=1, MEDIA_ALLOW_REDIRECTS=True)
    broken = {"/1.pdf": fault, "/2.pdf": fault, "/gone.pdf": 404}
    site = flaky(broken, lambda hit: Reply(body=GAZETTES.get(hit.path, "%PDF")))
    first = project.crawl("gazettes", base=site.url)
    assert whole(first) == [("/", "/10.pdf"), ("/more", "/3.pdf")]
    assert "4 of 6 requests succeeded" in summary(first)
    lost = sorted(
        (row["url"].removeprefix(site.url), row["unreplayable"]) for row in project.lost()
    )
    assert lost == [("/1.pdf", None), ("/2.pdf", None), ("/2.pdf", None)]
    del site.broken["/1.pdf"]
    assert whole(project.replay("gazettes", "-y", base=site.url)) == [("/", "/1.pdf")]
    assert not project.passes("all")
    site.mend()
    last = project.replay("gazettes", "-y", base=site.url)
    assert whole(last) == [("/", "/2.pdf"), ("/more", "/2.pdf")]
    assert len(last.items) == 2
    assert sorted(hit.path for hit in site.hits) == ["/", "/2.pdf", "/more"]
    assert len(list(Path("files/full").iterdir())) == 4
    assert project.passes("all")


def test_a_file_that_its_page_no_longer_names_stays_unresolved(project, flaky):
    site = flaky(
        {"/1.pdf": 404}, lambda hit: Reply(body="/1.pdf" if hit.attempt == 1 else "/9.pdf")
    )
    project.crawl("gazettes", base=site.url)
    project.replay("gazettes", "-y", base=site.url)
    assert [row["url"] for row in project.lost("--run", "all")] == [f"{site.url}/1.pdf"]


def test_a_forbidden_file_is_no_loss(project, flaky):
    robots = Reply(body="User-agent: *\nDisallow: /1.pdf")
    site = flaky({"/robots.txt": robots}, lambda hit: Reply(body="/1.pdf"))
    assert len(project.crawl("gazettes", "-sROBOTSTXT_OBEY=1", base=site.url).items) == 1
    assert project.passes()


def run_side_by_side(files, urls):
    process = AsyncCrawlerProcess(QUIET | ADDON)
    for name, url in zip("ab", urls, strict=True):
        process.crawl(Pages, name=name, urls=[url])
    process.start()


@pytest.mark.parametrize("broken", [0, 1])
def test_the_check_covers_every_spider_that_ran_at_the_time(project, serve, broken):
    site = serve(lambda hit: 404 if hit.number == broken else None)
    start(run_side_by_side, site.urls(2)).wait()
    assert not project.passes()
    assert [lost["url"] for lost in project.lost()] == [site.urls(2)[broken]]
