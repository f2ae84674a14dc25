"""Scrapy Cloud gives each job a JOBDIR that no later run will see."""

import pytest

from tests.harness import Reply, crawl

pytestmark = pytest.mark.virtual_time

CLOUD = {"JOBDIR": "jobdata-x1y2z3"}


@pytest.fixture(autouse=True)
def on_scrapy_cloud(monkeypatch):
    monkeypatch.setenv("SHUB_JOBKEY", "1/2/3")


def test_what_is_given_up_reaches_its_errbacks(serve):
    site = serve(lambda hit: hit.index >= 10 and Reply(429, headers={"Retry-After": 80000}))
    result = crawl(settings=CLOUD, urls=site.urls(50))
    assert (len(result.urls), len(result.failed), result.stats["resilience/lost"]) == (10, 40, 40)
    assert "resume it" not in result.log
    assert "in JOBDIR" not in result.log


def test_what_waits_at_a_stop_is_lost(serve):
    site = serve(lambda hit: hit.index >= 10 and Reply(429, headers={"Retry-After": 600}))
    result = crawl(settings=CLOUD | {"CLOSESPIDER_TIMEOUT": 60}, urls=site.urls(50))
    assert (len(result.urls), result.stats["resilience/lost"]) == (10, 40)
