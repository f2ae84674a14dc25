import re

import pytest
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.statscollectors import StatsCollector

from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.monitoring.progress import _budget
from scrapy_resilience.monitoring.progress import lines as progress_lines
from scrapy_resilience.monitoring.survey import MAX_SCOPES, Survey
from scrapy_resilience.policy.limits import Ration, Window
from scrapy_resilience.policy.snapshot import Budget
from tests.crawl.servers import limited, lines, spell
from tests.harness import Reply, crawl
from tests.monitoring.support import daily_quota
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time


def test_a_limited_scope_gets_a_line_and_a_healthy_one_none(serve):
    slow, healthy = serve(limited(Fixed(10, 100))), serve(lambda hit: Reply(delay=50))
    result = crawl(urls=slow.urls(25) + healthy.urls(10))
    found = lines(result, "INFO", "Progress:")
    line = (
        rf"{slow.url}: 0 of 10 left, resets in [\d.]+ s; breaker closed; 15 waiting;"
        r" done in [\d.]+ (s|min), at \d\d:\d\d:\d\d$"
    )
    assert any(re.search(line, text) for text in found)
    assert not any(healthy.url in text for text in found)


def test_an_outage_shows_the_breaker_and_its_cause(serve):
    site = serve(spell(5, 300, 500))
    result = crawl(urls=site.urls(60))
    found = lines(result, "INFO", "breaker open (last failure: 500), next try in")
    assert found
    assert not any("done in" in line for line in found)


def test_a_queue_beyond_the_daily_quota_is_reported_before_the_quota_is_spent(serve):
    site = serve(daily_quota(40))
    result = crawl(urls=site.urls(100), settings={"LOGSTATS_INTERVAL": 0})
    (line,) = lines(result, "WARNING", "does not fit in the quota")
    assert "resets in 14 h" in line
    assert "not be sent in this run" in line
    assert result.log.index(line) < result.log.rindex("Crawled (200)")
    assert not lines(result, "INFO", "Progress:")


def test_a_slow_refill_is_not_rounded_to_nothing():
    shown = [_budget(Budget(rate=per_day / 86400), 0) for per_day in (86400, 480, 5)]
    assert shown == ["refills at 60/min", "refills at 20/h", "refills at 5/day"]


def test_very_many_scopes_are_surveyed_in_slices_and_summed_up():
    crawler = Crawler(Spider, {"RESILIENCE_JOURNAL": None})
    crawler.stats = StatsCollector(crawler)
    scopes = Controller.of(crawler).scopes
    for n in range(5000):
        origin = f"https://host{n}.example"
        scope = scopes.home(origin, origin)
        scope.policy.keep_to((Ration((Window(10, 60),)),))
        scope.reserved = ["/"] * (30 if n == 2500 else 1)
    survey, overviews, turns = Survey(crawler), [], 0
    survey.listeners.append(overviews.append)
    while not overviews:
        next(survey._work)
        turns += 1
    assert turns > 1
    assert len(overviews[0].scopes) == MAX_SCOPES
    found = list(progress_lines(overviews[0], 0))
    assert len(found) == 6
    assert found[0].startswith("https://host2500.example: 10 of 10 left")
    assert found[-1].startswith("4,995 more limited or failing, with 4,995 waiting; the last done")
