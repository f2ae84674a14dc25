"""Downloads that hang, and those that only take long."""

import random

import pytest

from tests.crawl.spiders import Chain
from tests.crawl.websites import Reader, assert_complete, by_chance, gaps, page
from tests.harness import HANG, crawl
from worlds.limiters import Bucket

pytestmark = pytest.mark.virtual_time


def hanging(*numbers):
    return lambda hit: HANG if hit.number in numbers and hit.attempt == 1 else page(hit)


def most_at_once(site):
    spans = [(hit.time, hit.cancelled or hit.time + 0.1) for hit in site.hits]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


@pytest.mark.parametrize("hung", [(20, 50, 99), (0,), range(30, 38)], ids=str)
def test_hung_requests_are_got_past_in_seconds(serve, hung):
    site = serve(hanging(*hung))
    result = crawl(Reader, urls=site.urls(100))
    assert_complete(result, site.urls(100))
    assert result.seconds < 20


@pytest.mark.parametrize("slots", [1, 8])
@pytest.mark.parametrize("slow", [{"delay": 150}, {"transfer": 90}], ids=["page", "download"])
def test_what_is_honestly_slow_is_not_lost(serve, slow, slots):
    site = serve(lambda hit: page(hit, **slow) if hit.number == 20 else page(hit))
    result = crawl(Reader, {"CONCURRENT_REQUESTS_PER_DOMAIN": slots}, urls=site.urls(40))
    assert_complete(result, site.urls(40))
    assert site.counts["/page/20"] <= (1 if "transfer" in slow else 4)
    assert result.seconds < 1.15 * 150 + 30


@pytest.mark.parametrize(
    ("special", "settings"),
    [
        ({"method": "POST", "body": "item=1"}, {}),
        ({"method": "DELETE"}, {}),
        ({"path": "/cart/add/1"}, {}),
        ({"meta": {"resilience_idempotent": False}}, {}),
        ({"meta": {"dont_retry": True}}, {}),
        ({"meta": {"zyte_api_automap": True}}, {}),
        ({}, {"ZYTE_SMARTPROXY_ENABLED": True}),
        ({"meta": {"playwright": True}}, {}),
    ],
    ids=["post", "delete", "action", "marked", "dont_retry", "billed", "all billed", "browser"],
)
def test_a_late_request_that_costs_something_is_sent_once(serve, special, settings):
    special = dict(special)
    path = special.pop("path", "/orders")
    site = serve(lambda hit: page(hit, delay=100 if hit.path == path else 0.1))
    urls = site.urls(20)
    result = crawl(Reader, settings, urls=[*urls, {"url": site.url + path, **special}])
    assert_complete(result, [*urls, site.url + path])
    assert site.counts[path] == 1


@pytest.mark.parametrize("setting", ["CONCURRENT_REQUESTS", "CONCURRENT_REQUESTS_PER_DOMAIN"])
@pytest.mark.parametrize("most", [1, 2])
def test_retries_of_stalls_keep_within_the_users_concurrency(serve, setting, most):
    site = serve(hanging(10, 25, 40))
    result = crawl(Reader, {setting: most}, urls=site.urls(60))
    assert_complete(result, site.urls(60))
    assert most_at_once(site) == most
    assert result.seconds < 40


def test_retries_of_stalls_keep_the_users_delay(serve):
    site = serve(hanging(10, 11, 29))
    settings = {"DOWNLOAD_DELAY": 1, "RANDOMIZE_DOWNLOAD_DELAY": False}
    result = crawl(Reader, settings, urls=site.urls(30))
    assert_complete(result, site.urls(30))
    assert min(gaps(site.hits)) > 0.99
    assert result.seconds < 33 + 15


@pytest.mark.parametrize("after", [0, 10])
def test_a_hung_proxy_is_got_past_in_seconds(serve, after):
    through_it = []

    def answer(hit):
        through_it.extend([hit] * ("hung" in hit.proxy))
        return HANG if "hung" in hit.proxy and len(through_it) > after else page(hit)

    site = serve(answer, host="example.com")
    proxies = [f"http://{name}.test:3128" for name in ("one", "hung", "three")]
    result = crawl(Reader, {"RESILIENCE_PROXIES": proxies}, urls=site.urls(150))
    assert_complete(result, site.urls(150))
    assert after < len(through_it) < after + 15
    assert result.seconds < 20


def test_a_slow_page_of_a_route_that_may_be_a_cursor_is_not_broken_off(serve):
    site = serve(lambda hit: page(hit, 100 if hit.number == 20 else 0.1))
    assert crawl(Chain, urls=site.urls(30)).urls == sorted(site.urls(30))
    assert len(site.hits) == 30


def test_a_stall_is_broken_off_after_three_times_the_slowest_page(serve):
    site = serve(lambda hit: page(hit, 170 if (hit.number, hit.attempt) == (99, 1) else 5))
    result = crawl(Reader, urls=site.urls(100))
    assert_complete(result, site.urls(100))
    assert gaps([hit for hit in site.hits if hit.number == 99]) == [pytest.approx(15, abs=1)]
    assert (len(site.hits), result.stats["resilience/stalls/broken_off"]) == (101, 1)


@pytest.mark.slow
def test_the_end_of_an_outage_that_hangs_many_requests_is_noticed(serve):
    dice = random.Random(1)
    site = serve(lambda hit: HANG if 5 < hit.at < 50 else page(hit, dice.lognormvariate(-1, 0.3)))
    wide = {"CONCURRENT_REQUESTS": 32, "CONCURRENT_REQUESTS_PER_DOMAIN": 32}
    result = crawl(Reader, wide, urls=site.urls(500))
    assert_complete(result, site.urls(500))
    assert result.seconds < 200  # no retry of a stall came quickly, so one timeout is sat out


def test_a_probe_that_hangs_does_not_prolong_a_refusal(serve):
    def answer(hit):
        refusals = site.answered(503)
        if hit.index >= 30 and (not refusals or hit.at < refusals[0].at + 0.3):
            return 503
        return HANG if refusals and site.hits[-2] is refusals[-1] else page(hit)

    site = serve(answer)
    result = crawl(Reader, urls=site.urls(200))
    assert_complete(result, site.urls(200))
    assert result.stats["resilience/stalls/broken_off"] == 1
    assert result.seconds < 30


def test_hangs_among_refusals_cost_no_page(serve):
    bucket, hangs = Bucket(10, 3), by_chance(0.2, HANG)
    site = serve(lambda hit: hangs(hit) if bucket.admit(hit.time, "").allowed else 503)
    assert_complete(crawl(Reader, urls=site.urls(100)), site.urls(100))


def test_slow_pages_that_are_the_probes_of_an_outage_arrive(serve):
    def answer(hit):
        return 503 if 5 < hit.at < 45 else page(hit, delay=18 if hit.number >= 20 else 0.1)

    sites = [serve(answer, host=f"shop{n}.example.com") for n in range(4)]
    urls = [url for site in sites for url in site.urls(21)]
    assert_complete(crawl(Reader, urls=urls), urls)


@pytest.mark.parametrize("refusals", [3, 4])
def test_a_stall_is_never_a_pages_last_attempt(serve, refusals):
    def answer(hit):
        if hit.number == 30 and hit.attempt <= refusals + 1:
            return 429 if hit.attempt <= refusals else HANG
        return page(hit)

    site = serve(answer)
    assert_complete(crawl(Reader, urls=site.urls(100)), site.urls(100))
    assert site.counts["/page/30"] == refusals + 2
