"""Losses that Scrapy itself shows only in its log are found whatever is logged."""

import logging
from pathlib import Path

import pytest
import scrapy
from scrapy.core.scheduler import Scheduler
from scrapy.core.scraper import Scraper
from scrapy.crawler import Crawler
from scrapy.logformatter import LogFormatter
from scrapy.utils.request import RequestFingerprinter

from scrapy_resilience.losses import retrying
from tests.harness import Reply, crawl, free_port, scrapy_command
from tests.harness.runner import ADDON, QUIET, run_command, run_crawl, start
from tests.journal.spiders import Fragile, fail_if_broken, path_of

pytestmark = pytest.mark.virtual_time

RETRY = "scrapy.downloadermiddlewares.retry"
LOGGERS = ("scrapy.core.engine", "scrapy.core.scraper", "scrapy.utils.signal", RETRY)


class Silences:
    """As ``LOG_LEVELS`` does, which Scrapy has only from 2.20."""

    def __init__(self):
        for name in LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)


class Disables:
    def __init__(self):
        logging.disable()


SILENCE = [
    {"LOG_LEVELS": dict.fromkeys(LOGGERS, "CRITICAL")},
    {"DOWNLOADER_MIDDLEWARES": {f"{__name__}.Silences": 0}},
    {"DOWNLOADER_MIDDLEWARES": {f"{__name__}.Disables": 0}},
]


@pytest.fixture
def site(serve):
    moves = {"/moved": Reply(302, headers={"Location": "/b"}), "/down": 500}
    return serve(lambda hit: moves.get(hit.path) or Reply(body="/a /b" * (hit.path == "/")))


def lost(project, site):
    return sorted((row["url"].removeprefix(site.url), row["state"]) for row in project.lost())


@pytest.mark.parametrize("silence", SILENCE)
def test_they_are_found_with_the_log_silenced(project, site, silence):
    project.configure(**silence)
    Path("broken").write_text("start /c\nclose\nexport /b\nretry /a")
    result = project.crawl("fragile", base=site.url, paths="/a,/b,/down,/c")
    assert sorted(project.gaps()) == ["feed", "pipeline", "start"]
    assert lost(project, site) == [("/a", "unscraped"), ("/down", "failed")]
    if "LOG_LEVELS" not in silence or scrapy.version_info >= (2, 20):
        assert "Gave up retrying" not in result.log


def test_the_log_is_left_as_it_was(site):
    Path("broken").write_text("retry /a")
    result = crawl(Fragile, {"RETRY_TIMES": 1}, base=site.url, paths="/a")
    assert result.log.count("DEBUG: Retrying") == result.log.count("ERROR: Gave up retrying") == 1


@pytest.mark.real_time
def test_an_export_that_fails_says_so(project, site):
    project.configure(LOG_LEVELS={"scrapy.extensions.feedexport": "CRITICAL"})
    project.crawl("fragile", base=site.url, paths="/down")
    result = scrapy_command("failures", "-o", f"ftp://127.0.0.1:{free_port()}/lost.jsonl")
    assert (result.exit_code, "Connection refused" in result.log) == (2, True)


class Full(Scheduler):
    def enqueue_request(self, request):
        fail_if_broken("scheduler", path_of(request))
        return super().enqueue_request(request)


@pytest.mark.parametrize("first", ["/", "/moved"], ids=["a link", "a redirect"])
def test_a_request_that_the_scheduler_cannot_take_is_replayed(project, site, first):
    project.configure(SCHEDULER=f"{__name__}.Full")
    Path("broken").write_text("scheduler /b")
    project.crawl("fragile", base=site.url, paths=first)
    assert "unsent" in dict(lost(project, site)).values()
    Path("broken").unlink()
    replay = project.replay("fragile", "-y", base=site.url, paths=first)
    assert {"path": "/b", "n": 1} in replay.items
    assert project.passes("all")


class Choosy(RequestFingerprinter):
    def fingerprint(self, request):
        fail_if_broken("fingerprint", path_of(request))
        return super().fingerprint(request)


def test_one_without_a_fingerprint_is_a_gap(project, site):
    project.configure(REQUEST_FINGERPRINTER_CLASS=f"{__name__}.Choosy")
    Path("broken").write_text("fingerprint /b")
    project.crawl("fragile", base=site.url)
    assert project.gaps() == ["unrecorded"]


class Brittle(LogFormatter):
    def scraped(self, item, response, spider):
        fail_if_broken("format", item["path"])


def test_an_item_that_a_log_formatter_keeps_from_the_feed_is_missed(project, site):
    project.configure(LOG_FORMATTER=f"{__name__}.Brittle")
    Path("broken").write_text("format /a\nformat item")
    result = project.crawl("fragile", base=site.url, paths="item,/a,/b")
    assert {item["path"] for item in result.items} == {"/b"}
    assert (lost(project, site), project.gaps()) == ([("/a", "unscraped")], ["pipeline"])


def run_with_another_line(files, base):
    def get_retry_request(request, *, spider, logger=None, **options):
        spider.crawler.stats.inc_value("retry/max_reached")
        logger = logger or logging.getLogger(RETRY)
        logger.error("Gave up retrying %s", request, extra={"spider": spider})

    retrying.get_retry_request = get_retry_request
    Fragile.parse = lambda self, response: get_retry_request(response.request, spider=self)
    run_crawl(files, Fragile, QUIET | ADDON, {"base": base})


def test_a_scrapy_that_words_its_line_otherwise_is_noticed(site):
    log = start(run_with_another_line, site.url).wait().log
    assert "gives up on are counted but not recorded" in log
    assert "1 request is missing and unrecorded" in log


def run_with_another_call(files, argv):
    for name in ("crawl", "crawl_async"):
        method = getattr(Crawler, name)
        method = getattr(method, "__wrapped__", method)
        method.__code__ = method.__code__.replace(co_name="run")
    run_command(files, argv)


def test_runs_whose_arguments_cannot_be_found_fill_no_gap(project, site):
    project.configure(**QUIET)
    for broken, paths in (("start /b", "/b"), ("", "/a")):
        Path("broken").write_text(broken)
        argv = ["crawl", "fragile", f"-abase={site.url}", f"-apaths={paths}"]
        assert "arguments cannot be found" in start(run_with_another_call, argv).wait().log
    assert project.gaps("--run", "all") == ["start"]


def run_with_another_scraper(files, base):
    del Scraper.start_itemproc_async
    run_crawl(files, Fragile, QUIET | ADDON, {"base": base})


def test_a_scrapy_without_a_call_that_is_watched_does_not_start(site):
    result = start(run_with_another_scraper, site.url).wait()
    assert "which lacks Scraper.start_itemproc_async." in result.log
    assert site.hits == []
