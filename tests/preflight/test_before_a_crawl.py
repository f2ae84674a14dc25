import pytest

from scrapy_resilience.crawl.controller import Controller
from tests.harness import HANG, Pages, Reply, Site, crawl, start_crawl
from tests.proxies.servers import CHALLENGE, dead_proxy
from tests.proxies.test_crawls import Watching, assert_no_secret, stat

pytestmark = pytest.mark.virtual_time


def probing(site, **settings):
    return {"RESILIENCE_PREFLIGHT": [f"{site.url}/health"], **settings}


@pytest.mark.slow
def test_healthy_probes_first_and_then_crawls(start):
    site = start(Site)
    result = crawl(Watching, probing(site, USER_AGENT="shop-bot"), urls=site.urls(5))
    assert [hit.path for hit in site.hits[:3]] == ["/health"] * 3
    assert {hit.headers["User-Agent"] for hit in site.hits} == {"shop-bot"}
    assert (result.urls, result.reason) == (site.urls(5), "finished")
    assert (stat(result, "preflight/status"), stat(result, "delivered")) == ("HEALTHY", 5)
    assert "breakers" not in result.stats


def test_critical_closes_before_the_first_request(start):
    site = start(Site, lambda hit: 429)
    result = crawl(settings=probing(site, ROBOTSTXT_OBEY=True), urls=site.urls(5))
    assert (result.reason, site.counts) == ("preflight_failed", {"/health": 3})
    assert (result.failed, stat(result, "lost/unsent")) == (site.urls(5), 5)


def test_a_login_wall_is_critical(start):
    site = start(Site, lambda hit: Reply(body='<html><form><input type="password"></form></html>'))
    result = crawl(settings=probing(site), urls=site.urls(5))
    assert (result.reason, site.counts) == ("preflight_failed", {"/health": 3})
    assert "login wall (3)" in result.log


def test_critical_leaves_the_job_for_the_next_run(start):
    site = start(Site, lambda hit: 500 if hit.index < 3 else None)
    settings = probing(site, JOBDIR="job")
    assert crawl(settings=settings, urls=site.urls(5)).reason == "preflight_failed"
    assert crawl(settings=settings, urls=[]).urls == site.urls(5)


def test_critical_waits_as_asked_and_probes_again(start):
    refusal = Reply(429, headers={"Retry-After": 600})
    site = start(Site, lambda hit: refusal if hit.index < 3 else None)
    settings = probing(site, RESILIENCE_PREFLIGHT_WAIT=900)
    result = crawl(Watching, settings, urls=site.urls(5))
    assert (result.urls, stat(result, "preflight/rounds")) == (site.urls(5), 2)
    assert site.hits[3].time - site.hits[2].time >= 600
    assert result.stats["breakers"] == [(None, "open"), (None, "closed")]


def test_ctrl_c_does_not_wait_for_probes(start):
    site = start(Site, lambda hit: HANG)
    settings = probing(site, RESILIENCE_PREFLIGHT_TIMEOUT=50, RESILIENCE_PREFLIGHT_DEADLINE=50)
    run = start_crawl(settings=settings, urls=site.urls(5))
    result = run.until(lambda: site.hits).interrupt().wait(timeout=3)
    assert (result.reason, list(site.counts)) == ("shutdown", ["/health"])
    assert "Traceback" not in result.log


class Cautious(Pages):
    def resilience_diagnose(self, response, diagnosis):
        caution = Controller.of(self.crawler).caution
        backoff = caution.backoff and (caution.backoff.start, caution.backoff.cap)
        response.meta["caution"] = (caution.concurrency, backoff, caution.retries)

    def parse(self, response):
        yield {"caution": response.meta["caution"]}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, [(4, (2, 30), 3), (None, None, None)]),
        (
            {"CONCURRENT_REQUESTS_PER_DOMAIN": 8, "RETRY_TIMES": 1, "RESILIENCE_BACKOFF_CAP": 9},
            [(None, (2, 9), None), (None, None, None)],
        ),
    ],
)
def test_degraded_is_cautious_until_the_crawl_proves_healthy(start, own, expected):
    site = start(Site, lambda hit: 500 if hit.index == 0 else None)
    result = crawl(Cautious, probing(site, **own), urls=site.urls(40))
    assert list(dict.fromkeys(item["caution"] for item in result.items)) == expected
    assert (stat(result, "preflight/status"), stat(result, "preflight/lifted")) == ("DEGRADED", 1)


def test_bad_proxies_start_out_benched(start):
    site, banned = start(Site), start(Site, lambda hit: CHALLENGE)
    good = [start(Site).url for _ in range(3)]
    proxies = [start(Site, lambda hit: HANG).url, banned.url, dead_proxy(), *good]
    settings = probing(site, RESILIENCE_PROXIES=proxies)
    result = crawl(Watching, settings, urls=site.urls(12))
    assert (len(result.urls), {item["via"] for item in result.items}) == (12, set(good))
    assert (stat(result, "proxies/benched"), stat(result, "proxies/moves")) == (3, 0)
    assert site.hits == []
    assert_no_secret(result)


def test_probes_count_against_the_budget(start):
    site = start(Site)
    settings = probing(site, RESILIENCE_LIMITS={"127.0.0.1": "5/day"})
    result = crawl(settings=settings, urls=site.urls(5))
    assert (len(site.hits), len(result.urls)) == (5, 2)
