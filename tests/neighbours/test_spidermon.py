"""Spidermon's monitors see the add-on's finish reason and its final stats."""

import re

import pytest

from tests.crawl.servers import limited, spell, wait_for
from tests.harness import crawl
from tests.neighbours.support import require_package
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time
SETTINGS = {
    "EXTENSIONS": {"spidermon.contrib.scrapy.extensions.Spidermon": 500},
    "SPIDERMON_ENABLED": True,
    "SPIDERMON_SPIDER_CLOSE_MONITORS": ["tests.neighbours.monitors.Suite"],
    "SPIDERMON_MAX_ERRORS": 0,
    "SPIDERMON_MAX_RETRIES": 0,
    "SPIDERMON_MAX_LOST": 0,
}


@pytest.fixture(autouse=True)
def installed():
    require_package("spidermon")


def failed_monitors(result):
    verdicts = dict(re.findall(r"\[Spidermon\] (.+?)/.*\.\.\. (\w+)", result.log))
    assert len(verdicts) == 4
    return {name for name, verdict in verdicts.items() if verdict not in ("OK", "SKIPPED")}


@pytest.mark.parametrize("trouble", ["limit", "outage"])
def test_trouble_that_is_waited_out_fails_no_monitor(serve, trouble):
    site = serve(limited(Fixed(10, 2)) if trouble == "limit" else spell(5, 10, 500))
    result = crawl(urls=site.urls(20), settings=SETTINGS)
    assert result.urls == sorted(site.urls(20))
    assert failed_monitors(result) == set()


def test_a_page_that_is_given_up_fails_the_stock_monitors_as_it_would_without_the_addon(serve):
    site = serve(lambda hit: 500 if hit.path == "/page/1" else None)
    result = crawl(urls=site.urls(3), settings=SETTINGS)
    assert failed_monitors(result) == {"Error Count Monitor", "Retry Count monitor", "LostMonitor"}
    assert result.seconds < 60


def test_a_spent_quota_fails_the_finish_reason_monitor(serve):
    result = crawl(urls=serve(lambda hit: wait_for(86400)).urls(20), settings=SETTINGS)
    assert result.reason == "quota_exhausted"
    assert {"Finish Reason Monitor", "LostMonitor"} <= failed_monitors(result)


def test_requests_left_waiting_are_counted_before_the_monitors_run(serve):
    site = serve(lambda hit: wait_for(600))
    result = crawl(urls=site.urls(20), settings={**SETTINGS, "CLOSESPIDER_TIMEOUT": 2})
    assert "Expecting 'resilience/lost' to be '<=' to '0.0'. Current value: '20" in result.log
