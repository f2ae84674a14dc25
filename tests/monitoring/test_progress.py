import re
from types import SimpleNamespace

import pytest
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.statscollectors import StatsCollector

from scrapy_resilience.monitoring.progress import _budget
from scrapy_resilience.monitoring.progress import lines as progress_lines
from scrapy_resilience.monitoring.survey import MAX_SCANNED, MAX_SCOPES, Survey
from scrapy_resilience.policy.limits import Window
from scrapy_resilience.policy.snapshot import Budget
from tests.crawl.servers import limited, lines, spell
from tests.harness import Reply, crawl
from tests.monitoring.support import daily_quota
from tests.policy.simulation import new_scope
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
    site = serve(spell(5, 130, 500))
    result = crawl(urls=site.urls(25))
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


def crowd(hosts, limited_every):
    """A survey of hosts with one request each, but for a limited one with 30."""
    crawler = Crawler(Spider, {"RESILIENCE_JOURNAL": None})
    crawler.stats = StatsCollector(crawler)
    survey, looks = Survey(crawler), []
    scope = new_scope(Window(10, 60))

    def view(name, now):
        looks.append(name)
        queued = 30 if name == "630" else 1
        words = {"name": name, "cause": "", "conclusion": "", "waiting_since": None}
        if int(name) % limited_every:
            return None
        return SimpleNamespace(queued=queued, snapshot=scope.snapshot({"/": queued}, now), **words)

    survey.core.scope_names, survey.core.view = lambda: list(map(str, range(hosts))), view
    return survey, looks


@pytest.mark.parametrize("hosts", [1000, 20_000])
def test_a_survey_looks_at_as_few_scopes_however_many_there_are(hosts):
    survey, looks = crowd(hosts, limited_every=5)
    overviews = [survey.look() for _ in range(3)]
    assert len(looks) <= 3 * (MAX_SCOPES + MAX_SCANNED)
    assert len(overviews[-1].scopes) == 2 * MAX_SCOPES
    assert overviews[-1].busy == pytest.approx(hosts / 5, rel=0.25)


@pytest.mark.parametrize(
    ("every", "rest"), [(1, "about "), (90, "7 more limited or failing, with 7")]
)
def test_the_busiest_scope_is_found_in_turn_and_the_others_are_summed_up(every, rest):
    survey, _ = crowd(1000, every)
    *_, overview = (survey.look() for _ in range(21))
    first, *_, last = found = list(progress_lines(overview, 0))
    assert (len(found), first.partition(",")[0]) == (6, "630: 10 of 10 left")
    assert last.startswith(rest)
    assert "the last done" in last
