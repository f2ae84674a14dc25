"""Scrapy's generic spiders, and two crawlers in one process."""

import gzip
import json
import os
import pickle
from pathlib import Path

import pytest
from scrapy import signals
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from tests.crawl.servers import limited, spell, wait_for
from tests.harness import Pages, crawl, scrapy_command
from tests.harness.runner import ADDON, QUIET, REACTORS, start
from tests.neighbours.support import html
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time


class Links(CrawlSpider):
    name = "links"
    rules = [Rule(LinkExtractor(), "found", follow=True, errback="failed")]

    def found(self, response):
        yield {"url": response.url}

    def failed(self, failure):
        yield {"failed": failure.request.url}


class Sitemap(SitemapSpider):
    name = "sitemap"

    def parse(self, response):
        yield {"url": response.url}


class OtherPages(Pages):
    name = "other"


def test_a_crawl_spider_gets_each_page_once_through_an_outage_and_a_refusal(serve):
    outage = spell(8, 10, 500)

    def answer(hit):
        if (hit.path, hit.attempt) == ("/", 1):
            return wait_for(1)
        links = html(*(f"/page/{n}" for n in range(25)), "/gone")
        return outage(hit) or (404 if hit.path == "/gone" else links)

    site = serve(answer)
    result = crawl(Links, {"JOBDIR": "job"}, start_urls=[f"{site.url}/"])
    assert (result.urls, result.failed) == (sorted(site.urls(25)), [f"{site.url}/gone"])
    assert site.hits[1].time - site.hits[0].time >= 1
    assert "scheduler/unserializable" not in result.stats


def test_a_sitemap_spider_survives_failing_sitemaps_and_keeps_to_the_limit(serve):
    limit = limited(Fixed(5, 2))

    def listing(root, entry, urls):
        entries = "".join(f"<{entry}><loc>{url}</loc></{entry}>" for url in urls)
        return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'

    def answer(hit):
        maps = {
            "/robots.txt": f"Sitemap: {site.url}/index.xml",
            "/index.xml": listing("sitemapindex", "sitemap", [f"{site.url}/part.xml.gz"]),
            "/part.xml.gz": gzip.compress(listing("urlset", "url", site.urls(10)).encode()),
        }
        reply = limit(hit)
        if hit.path in maps and reply.status == 200:
            reply.status, reply.body = (502, "") if hit.attempt == 1 else (200, maps[hit.path])
        return reply

    site = serve(answer)
    result = crawl(Sitemap, sitemap_urls=[f"{site.url}/robots.txt"])
    assert result.urls == sorted(site.urls(10))
    assert (len(site.hits), site.answered(429)) == (16, [])


def run_together(files, jobs):
    settings = {**QUIET, **ADDON, **REACTORS[os.environ.get("TEST_REACTOR", "asyncio")]}
    process = (AsyncCrawlerProcess if settings.get("TWISTED_REACTOR", 1) else CrawlerProcess)(
        {**settings, "RESILIENCE_JOURNAL": "journals"}
    )
    crawlers, items = [process.create_crawler(spider) for spider, _ in jobs], []

    def collect(item):
        items.append(item)

    for crawler, (_, urls) in zip(crawlers, jobs, strict=True):
        crawler.signals.connect(collect, signals.item_scraped)
        process.crawl(crawler, urls=urls)
    process.start()
    stats = [crawler.stats.get_stats() for crawler in crawlers]
    (files / "result").write_bytes(pickle.dumps((items, stats)))


def test_one_crawler_giving_up_leaves_the_other_running(serve):
    spent, flaky = serve(lambda hit: wait_for(86400)), serve(spell(5, 10, 500))
    result = start(run_together, [(Pages, spent.urls(20)), (OtherPages, flaky.urls(20))]).wait()
    assert (result.failed, result.urls) == (sorted(spent.urls(20)), sorted(flaky.urls(20)))
    assert [stats["finish_reason"] for stats in result.stats] == ["quota_exhausted", "finished"]
    assert [stats.get("resilience/lost", 0) for stats in result.stats] == [20, 0]
    assert Path("journals/pages.sqlite3").exists()


def test_two_crawlers_of_one_spider_share_a_limit_and_a_journal_without_loss(serve):
    limit = limited(Fixed(6, 2))
    site = serve(lambda hit: 404 if "gone" in hit.path else limit(hit))
    jobs = [(Pages, site.urls(6, name) + site.urls(1, f"gone-{name}")) for name in "ab"]
    result = start(run_together, jobs).wait()
    assert result.urls == site.urls(6, "a") + site.urls(6, "b")
    listed = scrapy_command("failures", "--journal", "journals", "--json")
    assert sorted(lost["url"] for lost in json.loads(listed.out)["requests"]) == result.failed
    assert len(result.failed) == 2
