"""Features that came with Scrapy 2.20 must work as they do without the add-on."""

import gc
import signal
from pathlib import Path

import pytest
import scrapy

from tests.crawl.servers import limited, spell, wait_for
from tests.crawl.spiders import AllAtOnce
from tests.harness import HANG, Pages, Reply, crawl, start_crawl
from worlds.limiters import Fixed

pytestmark = [
    pytest.mark.virtual_time,
    pytest.mark.skipif(scrapy.version_info < (2, 20), reason="needs Scrapy 2.20"),
]


def test_bodies_written_to_files_are_paced_and_none_is_overwritten(serve):
    counted = limited(Fixed(8, 60))
    site = serve(lambda hit: 500 if "bad" in hit.path else counted(hit))
    urls = site.urls(12) + site.urls(8, "bad")
    requests = [{"url": url, "meta": {"body_file": f"{n}.bin"}} for n, url in enumerate(urls)]
    result = crawl(urls=requests)
    assert result.urls == sorted(site.urls(12))
    assert not site.answered(429)
    assert {file.read_bytes() for file in Path().glob("*.bin")} == {b"ok"}


@pytest.mark.parametrize(
    "queue", [{}, {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}]
)
def test_a_delayed_request_does_not_hold_up_its_host(serve, queue):
    site = serve()
    delayed = {"url": f"{site.url}/late", "meta": {"delay": 600}}
    later = {**delayed, "url": f"{site.url}/late?again", "priority": -1}
    last = {"url": f"{site.url}/last", "priority": -2}
    settings = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, **queue}
    run = start_crawl(urls=[delayed, *site.urls(5), later, last], settings=settings)
    run.until(lambda: len(site.hits) == 6, timeout=5).interrupt().wait()
    assert "/late" not in site.counts


class Awaits(Pages):
    async def parse(self, response):
        for n in range(3):
            inner = await scrapy.Request(f"{response.url}/{n}", meta={"delay": 5})
            yield {"url": inner.url, "status": inner.status}


def test_awaited_requests_are_paced_and_retried(serve):
    counted = limited(Fixed(6, 60))
    site = serve(lambda hit: 500 if hit.path == "/page/1/1" and hit.attempt == 1 else counted(hit))
    result = crawl(Awaits, urls=site.urls(3))
    assert [item["status"] for item in result.items] == [200] * 9
    assert not site.answered(429)


@pytest.mark.parametrize(
    "broken", [{"Content-Type": "application/json"}, {"Content-Encoding": "gzip"}]
)
def test_a_body_that_another_middleware_rejects_is_retried(serve, broken):
    site = serve(lambda hit: Reply(body=b'{"cut": ', headers=broken) if hit.attempt == 1 else None)
    settings = {"JSONVALIDATION_ENABLED": True, "DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS": True}
    result = crawl(urls=site.urls(3), settings=settings)
    assert (result.urls, len(site.hits)) == (site.urls(3), 6)
    assert result.stats["resilience/delivered"] == 3


def test_a_killed_job_resumes_from_its_synced_state(serve):
    site = serve(spell(5, 1e9, wait_for(600)))
    queues = ("SCHEDULER_DISK_QUEUE", "SCHEDULER_START_DISK_QUEUE")
    settings = {"JOBDIR": "job", "JOBDIR_SYNC_EVERY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    settings |= dict.fromkeys(queues, "scrapy.squeues.PickleFifoSQLiteQueue")
    run = start_crawl(AllAtOnce, settings, urls=site.urls(20))
    run.until(lambda: " waits " in run.log and "Retrying" in run.log)
    run.interrupt(signal.SIGKILL).wait()
    site.answer = lambda hit: None
    assert len(crawl(settings=settings).urls) >= 13  # two may have been in the downloader


class Mixed(Pages):
    def parse(self, response):
        if response.url.endswith("/0"):
            yield response.follow("/on-disk", self.parse, priority=5)
            yield response.follow("/in-memory", lambda response: None, priority=1)
            yield response.follow("/first", self.parse, priority=9)


def test_priorities_hold_across_the_queues_in_memory_and_on_disk(serve):
    site = serve()
    crawl(Mixed, {"JOBDIR": "job", "CONCURRENT_REQUESTS": 1}, urls=site.urls(1))
    assert [hit.path for hit in site.hits][-2:] == ["/on-disk", "/in-memory"]


class Measures(Pages):
    async def start(self):
        gc.disable()
        async for request in super().start():
            yield request

    def closed(self, reason):
        self.crawler.stats.set_value("held", self.crawler.engine.response_active_size)


def test_no_response_is_kept_alive_to_count_against_the_size_limit(serve, monkeypatch):
    # On the other reactor, Twisted keeps the frames that any middleware's exception came through.
    monkeypatch.setenv("TEST_REACTOR", "asyncio")
    body = b"x" * 10_000
    replies = {
        "page": Reply(body=body),
        "gone": Reply(404, body),
        "broken": Reply(500, body),
        "blocked": Reply(403, body, {"cf-mitigated": "challenge"}),
        "busy": Reply(429, body),
    }
    site = serve(lambda hit: replies[hit.path.split("/")[1] if hit.attempt == 1 else "page"])
    urls = [
        url
        for group in zip(*(site.urls(4, name) for name in replies), strict=True)
        for url in group
    ]
    assert crawl(Measures, urls=urls).stats["held"] <= len(body)


def test_a_fast_stop_records_the_downloads_that_it_drops(serve):
    site = serve(lambda hit: HANG)
    run = start_crawl(urls=[*site.urls(2), {"url": f"{site.url}/orders", "method": "POST"}])
    run.until(lambda: len(site.hits) == 3).interrupt()
    result = run.until("Closing spider").interrupt().wait(timeout=3)
    assert all(hit.cancelled for hit in site.hits)
    assert [result.stats[f"resilience/lost/{how}"] for how in ("cancelled", "unknown")] == [2, 1]
    assert "Traceback" not in result.log


class Sitemaps(scrapy.spiders.SitemapSpider):
    name = "sitemaps"

    def parse(self, response):
        yield {"url": response.url}


def test_a_spiders_own_request_for_robots_txt_can_be_retried(serve):
    def answer(hit):
        if hit.path == "/robots.txt":
            return 429 if hit.attempt == 1 else Reply(body=f"Sitemap: {site.url}/map.xml")
        return Reply(body=f"<urlset><url><loc>{site.url}/page</loc></url></urlset>")

    site = serve(answer)
    settings = {"ROBOTSTXT_OBEY": True}
    result = crawl(Sitemaps, settings, sitemap_urls=[f"{site.url}/robots.txt"])
    assert result.urls == [f"{site.url}/page"]
