"""Outages, broken pages and dead hosts."""

import math
import random

import pytest

from tests.crawl.servers import lines, spell
from tests.crawl.spiders import Chain
from tests.harness import DROP, HANG, REFUSE, Pages, Reply, crawl
from worlds.clock import START

pytestmark = pytest.mark.virtual_time


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure", [503, 500, DROP, REFUSE, HANG], ids=["503", "500", "drop", "refuse", "hang"]
)
def test_an_outage_loses_nothing_and_few_requests_go_into_it(serve, failure):
    site = serve(spell(50, 600, failure))
    result = crawl(urls=site.urls(150))
    assert result.urls == sorted(site.urls(150))
    assert len(site.hits) - len(site.answered(200)) < 60
    assert result.stats["resilience/breaker/opened"] == result.stats["resilience/breaker/closed"]
    assert lines(result, "INFO", "resumes")
    assert 1 <= len(lines(result, "INFO", "keeps failing")) <= 4  # long pauses are told too
    assert "log_count/ERROR" not in result.stats


@pytest.mark.parametrize("status", [500, 503])
def test_a_crawl_of_one_page_at_a_time_survives_an_outage(serve, status):
    site = serve(spell(5, 300, status))
    assert crawl(Chain, urls=site.urls(10)).urls == sorted(site.urls(10))


def test_an_outage_at_the_start_is_waited_out(serve):
    site = serve(spell(0, 20, 502))
    assert len(crawl(urls=site.urls(30)).urls) == 30


@pytest.mark.slow
@pytest.mark.parametrize("status", [500, 503, 401])
@pytest.mark.parametrize("first", [0, 40])
def test_a_run_of_broken_pages_costs_no_good_one(serve, status, first):
    site = serve(lambda hit: status if "bad" in hit.path else 404 if "robots" in hit.path else 200)
    good, bad = site.urls(80), site.urls(60, "bad")
    result = crawl(urls=good[:first] + bad + good[first:])
    assert (result.urls, result.failed, result.reason) == (sorted(good), sorted(bad), "finished")
    assert len(site.answered(status)) <= (70 if status == 401 else 200)


def test_stray_failures_cost_only_seconds(serve):
    dice = random.Random(1)
    site = serve(lambda hit: 503 if hit.attempt == 1 and dice.random() < 0.1 else None)
    result = crawl(urls=site.urls(200))
    assert len(result.urls) == 200
    assert result.seconds < 15  # until some have healed, they may be nginx's refusals


@pytest.mark.slow
def test_dead_hosts_cost_no_good_page_and_do_not_close_the_spider(serve):
    site = serve()
    dead = [f"http://127.0.1.{n}/{page}" for n in range(1, 41) for page in range(n % 8)]
    result = crawl(urls=dead[:70] + site.urls(50) + dead[70:])
    assert (len(result.urls), result.failed, result.reason) == (50, sorted(dead), "finished")


@pytest.mark.slow
@pytest.mark.parametrize("after", [0, 20])
def test_a_revoked_key_closes_the_spider(serve, after):
    site = serve(spell(after, math.inf, 401))
    result = crawl(urls=site.urls(300))
    assert result.reason == "circuit_open"
    assert len(result.failed) == result.stats["resilience/lost"] == 300 - after
    assert len(site.answered(401)) < (60 if after else 130)
    assert len(lines(result, "ERROR", "Giving up on")) == 1


def test_a_wrong_key_on_a_small_job_is_not_reported_as_finished(serve):
    site = serve(lambda hit: 401)
    assert crawl(urls=site.urls(12)).reason == "circuit_open"


@pytest.mark.slow
def test_when_no_host_answers_the_whole_crawl_waits(serve):
    arrivals = []

    def answer(hit):
        arrivals.append(hit.time)
        return DROP if len(arrivals) > 30 and hit.time < arrivals[30] + 600 else None

    sites = [serve(answer, host=f"127.0.2.{n}") for n in range(1, 41)]
    urls = [url for site in sites for url in site.urls(2)]
    result = crawl(urls=urls)
    assert result.urls == sorted(urls)
    assert len(arrivals) < len(urls) + 120


def test_a_canary_is_a_new_visitors_get_whose_answer_goes_nowhere(serve):
    site = serve(lambda hit: 404 if hit.method == "GET" else 500)
    post = {
        "method": "POST",
        "meta": {"resilience_idempotent": True},
        "headers": {"Authorization": "Zq8wK3pLx0Vb7Nm2"},
        "cookies": {"session": "1"},
    }
    result = crawl(urls=[{"url": url, **post} for url in site.urls(10)])
    [canary] = [hit for hit in site.hits if hit.method == "GET"]
    assert canary.path.startswith("/?_=")
    assert not {"authorization", "cookie"} & set(map(str.lower, canary.headers))
    assert result.stats["resilience/breaker/canaries"] == 1
    assert len(result.items) == result.stats["resilience/lost"] == 10


def test_a_challenge_reaches_the_errback_and_not_the_callback(serve):
    challenges = {
        "/page/0": Reply(202, "", {"x-amzn-waf-action": "challenge"}),
        "/page/1": Reply(302, "", {"Location": "https://geo.captcha-delivery.com/captcha/?c=1"}),
    }
    site = serve(lambda hit: challenges.get(hit.path))
    result = crawl(urls=site.urls(3))
    assert result.urls == [f"{site.url}/page/2"]
    failures = [(item["error"], item["kind"]) for item in result.items if "failed" in item]
    assert failures == [("Blocked", "blocked")] * 2
    assert {hit.origin for hit in site.hits} == {site.url}
    assert max(site.counts.values()) <= 15


class Billed(Pages):
    zyte_smartproxy_enabled = True


def test_a_spider_that_turns_a_paid_proxy_on_sends_no_canary(serve):
    site = serve(spell(10, math.inf, 500))
    result = crawl(Billed, urls=site.urls(40))
    assert result.reason == "circuit_open"
    assert {hit.route for hit in site.hits} == {"page"}
    assert "resilience/breaker/canaries" not in result.stats


def test_an_outage_at_the_start_is_waited_out_with_a_key_too(serve):
    site = serve(spell(0, 20, DROP))
    requests = [{"url": url, "headers": {"X-Api-Key": "k7Qw2Zr9Lp4x"}} for url in site.urls(30)]
    assert crawl(urls=requests).urls == sorted(site.urls(30))


@pytest.mark.slow
@pytest.mark.parametrize("dead", [1, 3])
def test_dead_hosts_do_not_hide_the_end_of_a_network_outage(serve, dead):
    def until(end, failure):
        return lambda hit: failure if 1 < hit.at < end else Reply(delay=0.3)

    gone = [serve(until(math.inf, REFUSE), host=f"gone{n}.test") for n in range(dead)]
    sites = [serve(until(200, DROP), host=f"site{n}.test") for n in range(4)]
    result = crawl(urls=[url for site in gone + sites for url in site.urls(40)])
    assert set(result.urls) >= {url for site in sites for url in site.urls(40)}


@pytest.mark.slow
@pytest.mark.parametrize("front", [500, 429])
def test_any_answer_to_the_canary_shows_that_the_network_is_up(serve, front):
    api = serve(lambda hit: front if hit.bare_path == "/" else None, host="api.test")
    dead = [serve(lambda hit: REFUSE, host=f"dead{n}.test").urls(1)[0] for n in range(100)]
    good = [serve(host=f"good{n}.test").urls(1)[0] for n in range(20)]
    result = crawl(urls=api.urls(5) + dead + good)
    assert (len(result.urls), result.reason) == (25, "finished")


@pytest.mark.slow
def test_dead_hosts_do_not_take_every_probe_of_the_network(serve):
    def live(hit):
        return DROP if 3 < hit.time - START < 200 else Reply(delay=0.3)

    sites = [serve(live if n % 5 else lambda hit: REFUSE, host=f"site{n}.test") for n in range(300)]
    result = crawl(urls=[url for site in sites for url in site.urls(2)])
    assert (len(result.urls), result.reason) == (480, "finished")
    served = [hit.time - START for site in sites for hit in site.answered(200)]
    assert min(at for at in served if at > 200) < 310


def test_a_probe_that_was_broken_off_does_not_make_an_outage_a_ban(serve):
    def answer(hit):
        since = hit.time - site.hits[30].time if hit.index >= 30 else math.inf
        return 502 if since < 60 else Reply(delay=25 if since < 180 else 0.2)

    site = serve(answer)
    result = crawl(urls=site.urls(100))
    assert len(result.urls) == 100
    assert result.stats["resilience/stalls/broken_off"]
    assert "bans after" not in result.log
