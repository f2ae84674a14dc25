"""What virtual time leaves out: Scrapy's own download handlers, and signals to a sleeping loop."""

import pytest
import scrapy

from tests.crawl.servers import limited, lines, wait_for
from tests.crawl.spiders import AllAtOnce
from tests.harness import DROP, HANG, Reply, crawl, free_port, start_crawl
from tests.harness.runner import REACTORS
from worlds.limiters import Fixed


@pytest.fixture(autouse=True, params=REACTORS)
def reactor(request, monkeypatch):
    if request.param == "none" and scrapy.version_info < (2, 15):
        pytest.skip("needs Scrapy 2.15")
    monkeypatch.setenv("TEST_REACTOR", request.param)


@pytest.mark.slow
def test_a_wait_ends_and_failed_connections_are_told_apart(serve):
    troubles = {"/hang": HANG, "/big": Reply(body="x" * 500), "/write": DROP}
    broken = serve(lambda hit: troubles[hit.path])
    told = serve(lambda hit: None if hit.index else wait_for(1))
    once = {"dont_retry": True}
    urls = [
        {"url": f"{broken.url}/hang", "meta": {"download_timeout": 0.2, **once}},
        {"url": f"{broken.url}/big", "meta": {"download_maxsize": 100}},
        {"url": f"{broken.url}/write", "method": "POST"},
        {"url": f"http://127.0.0.1:{free_port()}/", "meta": once},
    ]
    result = crawl(urls=urls + told.urls(1))
    assert result.urls == told.urls(1)
    assert told.hits[1].at >= 1
    outcomes = ("timed_out", "cancelled", "unknown", "failed")
    assert [result.stats[f"resilience/lost/{outcome}"] for outcome in outcomes] == [1] * 4
    assert broken.counts["/write"] == 1
    assert "Warning" not in result.log.replace("Warning: Using a Twisted reactor other", "")


def test_ctrl_c_ends_a_wait_of_an_hour(serve):
    site = serve(limited(Fixed(8, 3600)))
    result = start_crawl(AllAtOnce, urls=site.urls(13)).until(" waits ").interrupt().wait()
    assert (result.reason, len(result.urls), len(site.hits)) == ("shutdown", 8, 8)
    assert result.stats["resilience/lost/unsent"] == 5
    assert len(lines(result, "INFO", "its rate limit is used up")) == 1
