"""A site's Crawl-delay, and the user's DOWNLOAD_DELAY."""

import pytest

from tests.crawl.servers import limited, lines
from tests.crawl.websites import Reader, assert_complete, gaps, page
from tests.harness import Reply, crawl
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time

OBEY = {"ROBOTSTXT_OBEY": True}
KEEP = {**OBEY, "RESILIENCE_CRAWL_DELAY": True}


def asking_for(delay, inner=page):
    robots = Reply(body=f"User-agent: *\nCrawl-delay: {delay}\n")
    return lambda hit: robots if hit.path == "/robots.txt" else inner(hit)


def test_a_crawl_delay_is_mentioned_once_and_not_kept_unasked(serve):
    site = serve(asking_for(5))
    result = crawl(Reader, OBEY, urls=site.urls(20))
    assert len(lines(result, "INFO", "asks for a Crawl-delay of 5 s")) == 1
    assert result.seconds < 5


def test_a_crawl_delay_is_kept_from_the_first_page_without_slowing_other_hosts(serve):
    slow, other = serve(asking_for(5), host="slow.example"), serve(page, host="other.example")
    urls = slow.urls(30) + other.urls(30)
    result = crawl(Reader, KEEP, urls=urls)
    assert_complete(result, urls)
    assert min(gaps(slow.hits[1:])) > 4.99
    assert result.seconds < 30 * 5 + 5
    assert other.hits[-1].time - slow.hits[0].time < 3


@pytest.mark.parametrize("delay", ["86400", "1e30"])
def test_an_absurd_crawl_delay_is_capped_with_a_message(serve, delay):
    site = serve(asking_for(delay))
    result = crawl(Reader, KEEP, urls=site.urls(3))
    assert_complete(result, site.urls(3))
    assert len(lines(result, "WARNING", "capped at 60 s")) == 1
    assert 120 <= result.seconds < 190


@pytest.mark.parametrize("delay", ["-5", "nan", "soon"])
def test_a_crawl_delay_that_is_no_time_is_ignored(serve, delay):
    site = serve(asking_for(delay))
    result = crawl(Reader, KEEP, urls=site.urls(5))
    assert_complete(result, site.urls(5))
    assert result.seconds < 5


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "hints"), [(1000, 1), (70, 0), (None, 0)])
def test_a_download_delay_far_below_a_stated_budget_is_mentioned_once(serve, limit, hints):
    site = serve(limited(Fixed(limit, 60)) if limit else page)
    result = crawl(settings={"DOWNLOAD_DELAY": 1}, urls=site.urls(130))
    assert len(lines(result, "INFO", "DOWNLOAD_DELAY holds the crawl")) == hints
