"""Living with Scrapy's other components."""

import gzip
import json

import pytest
import scrapy

from tests.crawl.servers import limited, spell, wait_for
from tests.crawl.spiders import Files
from tests.harness import Pages, Reply, crawl, start_crawl
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time

CACHE = {"HTTPCACHE_ENABLED": True}


def test_a_redirect_is_paced_by_the_host_it_leads_to(serve):
    target = serve(limited(Fixed(8, 60)), host="127.0.0.2")
    source = serve(lambda hit: Reply(302, headers={"Location": target.url + hit.path}))
    assert crawl(urls=source.urls(15)).urls == sorted(target.urls(15))
    assert len(target.hits) == len(source.hits) == 15


def test_redirects_spend_the_budget_they_show(serve):
    answer = limited(Fixed(10, 60))

    def redirecting(hit):
        reply = answer(hit)
        if reply.status == 200 and "old" in hit.path:
            reply.status, reply.headers["Location"] = 301, hit.path.replace("old", "new")
        return reply

    site = serve(redirecting)
    assert len(crawl(urls=site.urls(8, "old")).urls) == 8
    assert not site.answered(429)


def test_the_redirect_of_a_retried_request_is_still_filtered(serve):
    def answer(hit):
        if hit.path != "/same":
            return 500 if hit.attempt == 1 else Reply(302, headers={"Location": "/same"})
        return None

    site = serve(answer)
    assert crawl(urls=site.urls(3)).urls == [f"{site.url}/same"]


def test_a_refused_robots_txt_is_fetched_again_and_obeyed(serve):
    def answer(hit):
        if hit.path == "/robots.txt":
            return wait_for(60) if hit.attempt == 1 else Reply(body="User-agent: *\nDisallow: /no")
        return None

    site = serve(answer)
    settings = {"ROBOTSTXT_OBEY": True}
    if scrapy.version_info < (2, 15):  # it gives the rules to only one of the requests that wait
        settings["CONCURRENT_REQUESTS_PER_DOMAIN"] = 1
    result = crawl(urls=site.urls(5) + site.urls(5, "no"), settings=settings)
    assert result.urls == site.urls(5)
    assert len(site.hits) == 7
    assert "resilience/lost" not in result.stats


@pytest.mark.parametrize("status", [404, 429, 500])
def test_a_robots_txt_that_always_fails_costs_no_page(serve, status):
    site = serve(lambda hit: status if hit.path == "/robots.txt" else None)
    result = crawl(urls=site.urls(10), settings={"ROBOTSTXT_OBEY": True})
    assert result.urls == site.urls(10)
    assert "resilience/lost" not in result.stats


def test_a_waiting_robots_txt_holds_up_neither_other_hosts_nor_a_stop(serve):
    waiting = [serve(lambda hit: wait_for(600), host=f"127.0.3.{n}") for n in range(1, 21)]
    healthy = serve()
    urls = [url for site in waiting for url in site.urls(3)] + healthy.urls(30)
    run = start_crawl(urls=urls, settings={"ROBOTSTXT_OBEY": True})
    result = run.until(lambda: len(healthy.hits) == 31, timeout=20).interrupt().wait(timeout=3)
    assert {hit.path for site in waiting for hit in site.hits} == {"/robots.txt"}
    assert result.stats["resilience/lost/unsent"] == 60


@pytest.mark.parametrize("counters", [True, False])
def test_media_downloads_are_paced_and_retried(serve, counters):
    pages, media = serve(), serve(limited(Fixed(15, 60), counters=counters), host="127.0.0.2")
    result = crawl(Files, urls=pages.urls(1), files=media.urls(40))
    assert len(result.items[0]["files"]) == 40
    assert len(media.answered(429)) <= (0 if counters else 12)


def test_waiting_media_ends_at_a_stop_and_is_recorded(serve):
    pages, media = serve(), serve(limited(Fixed(10, 600)), host="127.0.0.2")
    run = start_crawl(Files, urls=pages.urls(1), files=media.urls(30))
    result = run.until(" waits ").interrupt().wait(timeout=3)
    assert len(media.hits) == 10
    assert result.stats["resilience/lost/unsent"] == 20


def test_failures_are_not_cached_and_cache_hits_cost_nothing(serve):
    throttled = json.dumps({"errors": [{"message": "x", "extensions": {"code": "THROTTLED"}}]})
    zipped = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
    first = {
        "/page/1": Reply(429),
        "/page/2": Reply(500),
        "/page/3": Reply(200, gzip.compress(throttled.encode()), zipped),
    }
    site = serve(lambda hit: first.get(hit.path) if hit.attempt == 1 else None)
    assert len(crawl(urls=site.urls(10), settings=CACHE).urls) == 10
    site.hits.clear()
    again = crawl(urls=site.urls(10), settings={**CACHE, "RESILIENCE_LIMITS": {"127.0.0.1": "1/h"}})
    assert (len(again.urls), site.hits) == (10, [])
    assert "resilience/retries" not in again.stats


def test_a_refusal_cached_by_plain_scrapy_is_replaced(serve):
    site = serve(lambda hit: 429 if hit.attempt == 1 else None)
    crawl(urls=site.urls(2), settings={**CACHE, "ADDONS": {}})
    assert crawl(urls=site.urls(2), settings=CACHE).urls == site.urls(2)
    assert crawl(urls=site.urls(2), settings={**CACHE, "ADDONS": {}}).urls == site.urls(2)
    assert len(site.hits) == 4


def test_revalidation_spends_budget_and_serves_the_stored_page(serve):
    def answer(hit):
        status = 304 if hit.headers["If-None-Match"] else 200
        return Reply(status, b"" if status == 304 else b"ok", {"ETag": "1"})

    site = serve(answer)
    settings = {**CACHE, "HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy"}
    crawl(urls=site.urls(20), settings=settings)
    result = crawl(urls=site.urls(20), settings=settings)
    assert [item["status"] for item in result.items] == [200] * 20
    assert len(site.answered(304)) == result.stats["resilience/responses/ok"] == 20


@pytest.mark.parametrize(
    "settings",
    [
        {"DOWNLOAD_DELAY": 2},
        {"AUTOTHROTTLE_ENABLED": True, "DOWNLOAD_DELAY": 2},
    ],
)
def test_delays_remain_and_no_request_sits_in_the_downloader_through_a_refusal(serve, settings):
    site = serve(spell(4, 120, wait_for(120)))
    assert len(crawl(urls=site.urls(8), settings=settings).urls) == 8
    assert site.hits[4].time - site.hits[0].time > 4
    assert sum(0 < hit.time - site.hits[4].time < 120 for hit in site.hits) <= 1


@pytest.mark.parametrize(("slots", "most"), [(1, 3), (4, 12)])
def test_concurrency_is_used_and_not_exceeded(serve, slots, most):
    site = serve(lambda hit: Reply(delay=5))
    urls = [
        {"url": url, "meta": {"download_slot": str(n % slots)}}
        for n, url in enumerate(site.urls(8 * most // 2))
    ]
    crawl(urls=urls, settings={"CONCURRENT_REQUESTS_PER_DOMAIN": 3})
    times = [hit.time for hit in site.hits]
    assert max(sum(start <= t < start + 5 for t in times) for start in times) == most


class Lazy(Pages):
    async def start(self):
        async for request in super().start():
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(scrapy.signals.scheduler_empty)
            self.crawler.stats.inc_value("started")
            yield request


def test_a_lazy_start_stays_lazy_while_the_scope_waits(serve):
    site = serve(limited(Fixed(5, 600)))
    result = crawl(Lazy, {"CLOSESPIDER_TIMEOUT": 120}, urls=site.urls(2000))
    assert result.stats["started"] < 50
    assert result.reason == "closespider_timeout"


def test_a_lazy_start_is_read_to_its_end(serve):
    site = serve(limited(Fixed(60, 60)))
    assert len(crawl(Lazy, urls=site.urls(150)).urls) == 150


def test_priorities_and_order_are_those_of_plain_scrapy(serve):
    orders = []
    for addons in ({"ADDONS": {}}, {}):
        site = serve()
        crawl(Tree, {"CONCURRENT_REQUESTS": 1, **addons}, urls=[f"{site.url}/"])
        orders.append([hit.path for hit in site.hits])
    assert orders[0] == orders[1] == ["/", "/c", "/e", "/d", "/b", "/a"]


class Tree(Pages):
    def parse(self, response):
        for name in "abcde":
            request = response.follow(name, self.leaf, priority=name == "c")
            self.crawler.engine.crawl(request)

    def leaf(self, response):
        pass


def test_local_files_and_data_urls_pass_untouched(tmp_path):
    (tmp_path / "page.txt").write_text("text")
    urls = ["data:,text", (tmp_path / "page.txt").as_uri()]
    result = crawl(urls=[*urls, (tmp_path / "missing.txt").as_uri()])
    assert (result.urls, len(result.failed)) == (urls, 1)


class AbortsOnChallenge:
    def process_response(self, request, response):
        if response.status == 403:
            raise scrapy.exceptions.CloseSpider("blocked")
        return response


def test_a_request_for_which_a_middleware_raises_close_spider_is_recorded(serve):
    challenge = Reply(403, headers={"cf-mitigated": "challenge"})
    site = serve(lambda hit: challenge if hit.number == 3 else None)
    settings = {"DOWNLOADER_MIDDLEWARES": {f"{__name__}.AbortsOnChallenge": 620}}
    result = crawl(urls=site.urls(6), settings=settings)
    assert site.counts["/page/3"] == 1
    assert result.stats["resilience/lost/failed"] == 1


def test_a_robots_txt_that_redirects_to_a_failing_page_holds_up_nothing(serve):
    answers = {"/robots.txt": Reply(302, headers={"Location": "/away"}), "/away": 503}
    site = serve(lambda hit: answers.get(hit.path))
    result = crawl(urls=site.urls(5), settings={"ROBOTSTXT_OBEY": True})
    assert (result.urls, result.seconds < 20) == (site.urls(5), True)
