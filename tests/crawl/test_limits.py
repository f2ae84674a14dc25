"""Rate limits, seen from the server and the spider."""

import itertools
import math

import pytest

from tests.crawl.servers import limited, lines, spell, wait_for
from tests.harness import Reply, crawl, start_crawl
from worlds.limiters import Fixed, PerRoute

pytestmark = pytest.mark.virtual_time


@pytest.mark.parametrize("window", [60, 3600])
def test_counters_are_followed_without_a_refusal(serve, window):
    site = serve(limited(Fixed(8, window)))
    result = crawl(urls=site.urls(24))
    assert result.urls == sorted(site.urls(24))
    assert len(site.hits) == 24
    assert result.seconds < 2 * window + 10
    assert len(lines(result, "INFO", "its rate limit is used up")) == 2
    assert len(lines(result, "INFO", "resumes after")) == 2
    assert "24 of 24 requests succeeded (100%)" in result.log
    assert "Warning" not in result.log.replace("Warning: Using a Twisted reactor other", "")


def test_retry_after_holds_the_whole_scope_and_one_request_goes_first(serve):
    site = serve(spell(0, 600, wait_for(600)))
    result = crawl(urls=site.urls(6), settings={"RETRY_TIMES": 0, "CONCURRENT_REQUESTS": 1})
    assert result.urls == sorted(site.urls(6))
    assert [hit.path for hit in site.answered(429)] == ["/page/0", "/page/2"]
    assert 600 <= site.hits[2].at < 660
    assert result.stats["retry/count"] == result.stats["resilience/recovered"] == 2


def test_a_count_with_no_reset_recovers_by_itself(serve):
    limiter = Fixed(4, 60)

    def answer(hit):
        allowed, limit, remaining, _ = limiter.admit(hit.time, "")
        headers = {"X-Ratelimit-Limit": limit, "X-Ratelimit-Remaining": remaining}
        return Reply(200 if allowed else 403, "" if allowed else "Rate Limit Exceeded", headers)

    site = serve(answer)
    assert crawl(urls=site.urls(12)).urls == sorted(site.urls(12))
    assert len(site.answered(403)) <= 16  # the length of the window has to be found by trying


@pytest.mark.parametrize(
    "settings", [{}, {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}]
)
def test_a_waiting_host_does_not_hold_up_its_neighbour(serve, settings):
    waiting, healthy = serve(limited(Fixed(8, 600))), serve(host="127.0.0.2")
    run = start_crawl(urls=waiting.urls(60) + healthy.urls(100), settings=settings)
    result = run.until(lambda: len(healthy.hits) == 100, timeout=20).interrupt().wait(timeout=3)
    assert len(waiting.hits) == 8
    assert result.reason == "shutdown"
    assert ("SCHEDULER_PRIORITY_QUEUE is set" in result.log) == bool(settings)


@pytest.mark.parametrize("mixed", [True, False])
def test_a_closed_route_does_not_block_the_others(serve, mixed):
    site = serve(limited(PerRoute(search=Fixed(8, 600), core=Fixed(100, 600))))
    routes = site.urls(30, "search"), site.urls(30, "core")
    urls = list(itertools.chain(*(zip(*routes, strict=True) if mixed else routes)))
    start_crawl(urls=urls).until(lambda: len(site.hits) == 38, timeout=20).interrupt().wait()
    assert not site.answered(429)


def test_each_chosen_scope_has_its_own_budget_and_its_name_is_not_leaked(serve):
    keys = ["sk_live_4eC39HqLyjWDarjtT1zdp7dc", "second-key"]
    limiters = {key: Fixed(8, 600) for key in keys}
    site = serve(lambda hit: limited(limiters[hit.headers["Key"]])(hit))
    urls = [
        {"url": url, "headers": {"Key": key}, "meta": {"resilience_scope": key}}
        for key, route in zip(keys, "ab", strict=True)
        for url in site.urls(10, route)
    ]
    run = start_crawl(urls=urls)
    result = run.until(lambda: run.log.count(" waits ") == 2).interrupt().wait()
    assert [hit.status for hit in site.hits] == [200] * 16
    assert "second-key waits" in result.log
    assert keys[0] not in result.log


def test_known_limits_are_kept_without_any_header(serve):
    site = serve()
    crawl(urls=site.urls(9), settings={"RESILIENCE_LIMITS": {"127.0.0.1": "4/minute"}})
    times = [hit.time for hit in site.hits]
    assert len(times) == 9
    assert min(later - earlier for earlier, later in zip(times, times[4:], strict=False)) > 59.9


def test_the_reserve_is_left_to_others(serve):
    site = serve(limited(Fixed(10, 600)))
    run = start_crawl(urls=site.urls(20), settings={"RESILIENCE_RESERVE": 0.3})
    run.until(" waits ").interrupt().wait()
    assert len(site.hits) == 7


def test_a_short_spell_of_refusals_loses_nothing(serve):
    site = serve(spell(20, 30, 429))
    assert crawl(urls=site.urls(120)).urls == sorted(site.urls(120))
    assert len(site.answered(429)) < 25


@pytest.mark.parametrize("refusal", [Reply(429), wait_for(30)])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_url_that_is_always_refused_fails_alone(serve, refusal, method):
    site = serve(lambda hit: refusal if hit.path == "/page/3" else None)
    result = crawl(urls=[{"url": url, "method": method} for url in site.urls(30)])
    assert result.failed == [f"{site.url}/page/3"]
    assert len(result.urls) == 29
    assert result.reason == "finished"


def test_endless_refusals_close_the_spider(serve):
    site = serve(spell(10, math.inf, 429))
    result = crawl(urls=site.urls(50))
    assert result.reason == "circuit_open"
    assert len(result.urls) == 10
    assert len(result.failed) == result.stats["resilience/lost"] == 40
    assert 3900 <= result.seconds < 4000  # long enough for a ban of an hour
    assert len(site.answered(429)) < 60
    assert len(lines(result, "ERROR")) == 1


@pytest.mark.parametrize(
    "reply",
    [
        Reply(429, {"status": 429, "title": "Spent", "code": "QUOTA_EXCEEDED"}),
        wait_for(86400),
        Reply(429, headers={"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2_000_000}),
    ],
)
def test_a_spent_quota_closes_the_spider_at_once(serve, reply):
    site = serve(spell(5, 86400, reply))
    result = crawl(urls=site.urls(50), settings={"CONCURRENT_REQUESTS": 1})
    assert result.reason == "quota_exhausted"
    assert len(site.hits) <= 7  # a control request confirms it
    assert len(result.urls) + len(result.failed) == 50
    assert {item["kind"] for item in result.items if "failed" in item} <= {"quota", "rate_limited"}


def test_a_quota_that_resets_soon_is_waited_for(serve):
    body = {"status": 429, "title": "Spent", "code": "QUOTA_EXCEEDED"}
    site = serve(spell(3, 1800, Reply(429, body, {"Retry-After": 1800})))
    assert len(crawl(urls=site.urls(10)).urls) == 10


def test_one_spent_host_leaves_the_others_running(serve):
    spent, others = serve(lambda hit: wait_for(86400)), [serve(), serve()]
    result = crawl(urls=spent.urls(20) + others[0].urls(20) + others[1].urls(20))
    assert (len(result.urls), len(result.failed), result.reason) == (40, 20, "finished")


@pytest.mark.parametrize("value", ["NaN", "1e99", "-5", "inf", "soon"])
def test_an_absurd_wait_does_not_stall_the_crawl(serve, value):
    names = ("Retry-After", "X-RateLimit-Reset", "X-RateLimit-Remaining", "X-RateLimit-Limit")
    headers = dict.fromkeys(names, value)
    site = serve(lambda hit: Reply(429 if hit.index == 2 else 200, headers=headers))
    result = crawl(urls=site.urls(10))
    assert (len(result.urls), result.seconds < 30) == (10, True)


@pytest.mark.parametrize(("headers", "refused"), [({}, 5), ({"X-Api-Key": "zk_q7Zr2Xw9Lp4V"}, 0)])
def test_a_tiny_budget_refuses_only_the_first_wave_which_with_a_key_is_one(serve, headers, refused):
    site = serve(limited(Fixed(3, 60)))
    result = crawl(urls=[{"url": url, "headers": headers} for url in site.urls(12)])
    assert (result.urls, len(site.answered(429))) == (sorted(site.urls(12)), refused)
    assert result.seconds < 3 * 60 + 10
