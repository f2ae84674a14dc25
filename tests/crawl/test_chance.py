"""Failures that heal on a retry."""

import pytest

from tests.crawl.servers import lines
from tests.crawl.websites import Reader, assert_complete, by_chance, gaps, page
from tests.harness import DROP, crawl
from worlds.limiters import Bucket
from worlds.sites import CHALLENGE, FORBIDDEN, NOTICE

pytestmark = pytest.mark.virtual_time


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure",
    [500, DROP, 429, FORBIDDEN, CHALLENGE, NOTICE],
    ids=["500", "drop", "429", "403", "challenge", "notice"],
)
def test_no_page_is_lost_to_chance(serve, failure):
    flaky = by_chance(0.3, failure)
    # Only a real page can show that a notice is none.
    site = serve(lambda hit: flaky(hit) if hit.index else page(hit))
    result = crawl(Reader, urls=site.urls(120))
    assert_complete(result, site.urls(120))
    assert result.seconds < 45


@pytest.mark.slow
def test_the_odds_are_reported(serve):
    site = serve(by_chance(0.5, 500))
    result = crawl(Reader, urls=site.urls(150))
    assert_complete(result, site.urls(150))
    said = result.stats[f"resilience/conclusions/{site.url}"]
    assert 25 <= int(said.removeprefix("fails about ").partition("%")[0]) <= 65
    assert len(lines(result, "INFO", "of requests by chance")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "meta", "most"),
    [
        ({"RETRY_TIMES": 1}, {}, 2),
        ({"RETRY_TIMES": 2}, {}, 3),
        ({}, {"max_retry_times": 1}, 2),
        ({}, {"dont_retry": True}, 1),
        ({"RETRY_ENABLED": False}, {}, 1),
    ],
    ids=str,
)
def test_the_users_number_of_retries_wins(serve, settings, meta, most):
    flaky = by_chance(0.3, 500)
    site = serve(lambda hit: 500 if hit.number == 80 else flaky(hit))
    result = crawl(Reader, settings, urls=[{"url": url, "meta": meta} for url in site.urls(100)])
    assert sorted(result.urls + result.failed) == sorted(site.urls(100))
    assert site.counts["/page/80"] == most
    assert {site.counts[url.removeprefix(site.url)] for url in result.failed} == {most}


@pytest.mark.slow
@pytest.mark.parametrize("failure", [500, DROP, FORBIDDEN], ids=["500", "drop", "403"])
def test_a_trial_of_slowing_down_adds_nothing_to_the_users_retries(serve, failure):
    flaky = by_chance(0.5, failure)
    # A run of failures is a closure, which gives attempts back.
    site = serve(lambda hit: flaky(hit) if hit.index > 8 and hit.index % 9 else page(hit))
    result = crawl(Reader, {"RETRY_TIMES": 1}, urls=site.urls(200))
    assert sorted(result.urls + result.failed) == sorted(site.urls(200))
    attempts = [site.counts[url.removeprefix(site.url)] for url in result.failed]
    assert min(attempts) == 2 and attempts.count(2) > 0.85 * len(attempts)


def test_the_users_backoff_wins(serve):
    flaky = by_chance(0.3, 500)
    site = serve(lambda hit: 500 if hit.number == 80 and hit.attempt < 4 else flaky(hit))
    settings = {"RESILIENCE_BACKOFF_START": 4, "RESILIENCE_BREAKER_FAILURES": 20}
    assert_complete(crawl(Reader, settings, urls=site.urls(100)), site.urls(100))
    waits = gaps([hit for hit in site.hits if hit.number == 80][:4])
    assert all(wait >= least for wait, least in zip(waits, [2, 4, 8], strict=True))


def test_a_write_gets_no_extra_tries_where_reads_heal(serve):
    flaky = by_chance(0.3, 500)
    site = serve(lambda hit: 500 if hit.method == "POST" else flaky(hit))
    crawl(Reader, urls=[*site.urls(80), {"url": f"{site.url}/orders", "method": "POST"}])
    assert site.counts["/orders"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.5, 1, 2])
@pytest.mark.parametrize("latency", [0.02, 0.1])
def test_a_rate_that_allows_no_burst_is_not_taken_for_chance(serve, rate, latency):
    bucket = Bucket(1, rate)
    site = serve(lambda hit: page(hit, latency) if bucket.admit(hit.time, "").allowed else 503)
    result = crawl(Reader, urls=site.urls(80))
    assert_complete(result, site.urls(80))
    assert len(site.hits) < 80 + 40  # two tests of the rate are among them
    assert result.seconds < 80 / rate / 0.75


@pytest.mark.slow
@pytest.mark.parametrize(("burst", "rate", "latency"), [(1, 10, 0.5), (3, 10, 0.5), (1, 5, 2)])
def test_a_small_bucket_behind_slow_pages_is_not_taken_for_a_cap(serve, burst, rate, latency):
    bucket = Bucket(burst, rate)
    site = serve(lambda hit: page(hit, latency) if bucket.admit(hit.time, "").allowed else 503)
    result = crawl(Reader, urls=site.urls(300))
    assert_complete(result, site.urls(300))
    assert len(site.hits) < 300 + 100
    assert result.seconds < max(300 / rate, 300 * latency / 8) / (0.4 if burst > 1 else 0.25)


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [FORBIDDEN, 500, 503], ids=["403", "500", "503"])
def test_a_steady_rate_is_not_taken_for_chance(serve, refusal):
    bucket = Bucket(10, 2)
    site = serve(lambda hit: page(hit) if bucket.admit(hit.time, "").allowed else refusal)
    result = crawl(Reader, urls=site.urls(200))
    assert_complete(result, site.urls(200))
    assert len(site.hits) < 200 + 100
    assert result.seconds < 190 / 2 / 0.7
