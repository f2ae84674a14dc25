"""One odd answer must not stop a host. Plain Scrapy finishes each of these in seconds."""

import math
from statistics import median

import pytest
import scrapy

from tests.crawl.servers import spell, wait_for
from tests.crawl.websites import Reader, assert_complete, by_chance, page
from tests.harness import HANG, REFUSE, Reply, crawl
from worlds.sites import FORBIDDEN, html

pytestmark = pytest.mark.virtual_time

#: For how long the last few failing pages of a crawl may be waited for, and the crawl itself.
STRAGGLERS = 30 + 5


def crawl_with_bad_pages(serve, count, bad, reply, inner=page):
    """Only the bad ones fail."""
    site = serve(lambda hit: reply if hit.number in bad else inner(hit))
    urls = site.urls(count)
    result = crawl(Reader, urls=urls)
    assert result.urls == sorted(url for n, url in enumerate(urls) if n not in bad)
    assert result.failed == sorted(urls[n] for n in bad)
    assert (result.reason, result.stats["resilience/lost"]) == ("finished", len(bad))
    return site, result


def last_good_page(site):
    return max(hit.at for hit in site.answered(200) if hit.attempt == 1)


def test_one_paywalled_article_is_no_spent_quota(serve):
    paywall = Reply(403, html("You have reached your monthly article limit", "Subscribe"))
    _, result = crawl_with_bad_pages(serve, 100, [30], paywall)
    assert result.seconds < 10


@pytest.mark.parametrize("bad", [range(30, 40), range(5, 100, 10), range(10)], ids=str)
def test_ten_pages_that_ask_for_an_hour_hold_up_no_other(serve, bad):
    away = Reply(503, headers={"Retry-After": 3600})
    site, result = crawl_with_bad_pages(serve, 100, bad, away)
    assert last_good_page(site) < 10
    assert result.seconds < STRAGGLERS


@pytest.mark.slow
def test_a_few_pages_that_always_answer_429_do_not_pause_the_host_for_each(serve):
    site, result = crawl_with_bad_pages(serve, 300, range(20, 300, 50), wait_for(5))
    assert last_good_page(site) < 4 + 2 * 5
    assert result.seconds < last_good_page(site) + STRAGGLERS


@pytest.mark.parametrize(
    "headers",
    [
        {"X-RateLimit-Remaining": 0},
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Limit": 100, "X-RateLimit-Reset": 86400},
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Limit": 100, "X-RateLimit-Reset": 600},
        {"X-RateLimit-Remaining": 1, "X-RateLimit-Limit": 100, "X-RateLimit-Reset": 600},
        {"Retry-After": 120},
    ],
    ids=["none left", "none for a day", "none for minutes", "one left", "retry after"],
)
def test_a_warning_on_every_good_page_is_not_waited_for(serve, headers):
    site = serve(lambda hit: page(hit, headers=headers))
    result = crawl(Reader, urls=site.urls(60))
    assert_complete(result, site.urls(60))
    assert result.seconds < 15


def daily(limit, left, hit):
    values = {"Limit": limit, "Remaining": max(0, left), "Reset": math.ceil(86400 - hit.at)}
    return {f"X-RateLimit-{name}": value for name, value in values.items()}


def test_a_service_that_goes_on_serving_past_its_daily_count_is_crawled(serve):
    site = serve(lambda hit: page(hit, headers=daily(30, 29 - hit.index, hit)))
    result = crawl(Reader, urls=site.urls(80))
    assert_complete(result, site.urls(80))
    assert result.seconds < 15


def test_points_that_are_too_few_for_a_request_end_the_crawl_and_are_not_waited_for(serve):
    def answer(hit):
        if hit.index < 33:
            return page(hit, headers=daily(1000, 970 - 30 * hit.index, hit))
        return Reply(429, headers=daily(1000, 10, hit))

    site = serve(answer)
    result = crawl(Reader, urls=site.urls(50))
    assert (len(result.urls), len(result.failed), result.reason) == (33, 17, "quota_exhausted")
    assert result.seconds < STRAGGLERS
    assert len(site.answered(429)) < 5


class FindsLinksLater(Reader):
    def parse(self, response):
        yield from super().parse(response)
        if response.url.endswith("/index"):
            yield from (scrapy.Request(url, errback=self.failed) for url in self.links)


@pytest.mark.slow
@pytest.mark.parametrize("early", [3, 20])
def test_a_host_that_was_down_at_first_gets_the_links_that_come_later(serve, early):
    late = serve(lambda hit: 502 if hit.at < 8 else page(hit), host="late.example")
    index = serve(lambda hit: page(hit, delay=14), host="index.example")
    urls, links = [*late.urls(early, "early"), f"{index.url}/index"], late.urls(100)
    result = crawl(FindsLinksLater, urls=urls, links=links)
    assert set(result.urls) >= set(links)
    assert result.seconds < 14 + STRAGGLERS


def test_forbidden_first_pages_cost_none_of_the_rest(serve):
    _, result = crawl_with_bad_pages(serve, 220, range(150), FORBIDDEN)
    assert result.seconds < STRAGGLERS


def test_a_run_of_expired_links_costs_none_of_the_rest(serve):
    def answer(hit):
        expired = hit.route == "file" and (hit.attempt > 1 or "Expires=1&" in hit.path)
        return FORBIDDEN if expired else page(hit)

    site = serve(answer)
    urls = [
        f"{site.url}/file/{n}?Expires={1 if 30 <= n < 90 else 2 * 10**9}&Signature=c2ln{n:08}"
        for n in range(150)
    ]
    result = crawl(Reader, urls=urls)
    assert (result.urls, result.reason) == (sorted(urls[:30] + urls[90:]), "finished")
    assert result.seconds < STRAGGLERS
    assert all(site.counts[hit.path] == 1 for hit in site.answered(200))


def test_forbidden_pages_among_slow_ones_are_no_outage(serve):
    bad = [*range(20, 32), 50, 60]
    _, result = crawl_with_bad_pages(serve, 80, bad, FORBIDDEN, lambda hit: page(hit, delay=11))
    assert "keeps failing" not in result.log
    assert result.seconds < 1.15 * 9 * 11 + 30


@pytest.mark.slow
@pytest.mark.parametrize("status", [500, 503])
def test_a_site_that_fails_most_requests_by_chance_is_usually_crawled_at_speed(serve, status):
    """Now and then the failures pass for a limit, which costs minutes but no page."""
    times = []
    for seed in range(3):
        site = serve(by_chance(0.7, status, seed=seed))
        result = crawl(Reader, urls=site.urls(150))
        assert_complete(result, site.urls(150))
        times.append(result.seconds)
    assert median(times) < 60


@pytest.mark.slow
@pytest.mark.parametrize("death", [REFUSE, 503, HANG], ids=["refuses", "503", "hangs"])
def test_one_host_of_many_that_dies_does_not_keep_the_crawl_open(serve, death):
    dying = serve(spell(10, math.inf, death), host="dying.example")
    others = [url for n in range(9) for url in serve(host=f"site{n}.example").urls(15)]
    result = crawl(urls=dying.urls(20) + others)
    assert result.urls == sorted([*others, *(dying.url + hit.path for hit in dying.answered(200))])
    assert (result.reason, result.stats["resilience/lost"]) == ("finished", 10)
    assert result.seconds < STRAGGLERS + 180 * (death is HANG)  # a download may take that long


@pytest.mark.slow
@pytest.mark.parametrize("action", ["/cart/add/1", "/logout", "/vote?id=3&action=delete"])
def test_an_action_is_not_sent_again_to_see_if_the_site_works(serve, action):
    site = serve(lambda hit: page(hit) if hit.path == action else 500)
    crawl(Reader, urls=[site.url + action, *site.urls(20)])
    assert site.counts[action] == 1


@pytest.mark.parametrize("other", ["robots.txt", "gone", "plain"])
def test_a_constant_retry_after_is_not_waited_for_beside_answers_without_it(serve, other):
    def answer(hit):
        if hit.route in ("robots.txt", "gone"):
            return Reply(404)
        return page(hit, headers={"Retry-After": 300} if hit.route == "page" else {})

    site = serve(answer)
    urls = site.urls(60)
    if other != "robots.txt":
        urls[::20] = site.urls(3, other)
    result = crawl(Reader, {"ROBOTSTXT_OBEY": other == "robots.txt"}, urls=urls)
    assert result.urls == sorted(url for url in urls if "gone" not in url)
    assert result.seconds < 15


@pytest.mark.parametrize("window", ["", "-Day"])
def test_a_service_that_goes_on_serving_past_a_count_without_a_reset_is_crawled(serve, window):
    def answer(hit):
        values = {"Limit": 1000, "Remaining": max(0, 37 - hit.index)}
        return page(hit, headers={f"X-RateLimit-{n}{window}": v for n, v in values.items()})

    site = serve(answer)
    result = crawl(Reader, urls=site.urls(140))
    assert_complete(result, site.urls(140))
    assert result.seconds < 15


@pytest.mark.parametrize("number", range(28, 36))
def test_a_pages_own_long_wait_does_not_lengthen_a_brief_closure(serve, number):
    closing = spell(30, 2, 429)
    later = Reply(503, "Later", {"Retry-After": 3600}, 0.05)
    site = serve(lambda hit: [closing(hit), later][hit.number == number])
    result = crawl(urls=site.urls(100))
    assert len(result.urls) == 99
    assert result.seconds < 2 * STRAGGLERS
