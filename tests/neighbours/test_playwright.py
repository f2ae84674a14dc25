"""scrapy-playwright, with the chromium on PATH."""

import shutil

import pytest
import scrapy

from tests.crawl.servers import QUICK, limited, wait_for
from tests.harness import DROP, Pages, Reply, crawl, start_crawl
from tests.neighbours.support import CHALLENGE, html, pages, require, require_package
from worlds.limiters import Fixed

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def browser():
    require_package("scrapy_playwright", reactors=["asyncio"])
    chromium = require(shutil.which("chromium"), "chromium")
    return {
        **QUICK,
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": chromium, "args": OFFLINE},
        "CONCURRENT_REQUESTS_PER_DOMAIN": 2,
        "LOG_LEVEL": "INFO",
    }


def in_browser(urls, **meta):
    return [{"url": url, "meta": {"playwright": True, **meta}} for url in urls]


class LivePages(Pages):
    """Uses and closes each page, as scrapy-playwright's manual says to."""

    async def parse(self, response):
        page = response.meta["playwright_page"]
        yield {"url": page.url}
        await page.close()

    async def failed(self, failure):
        if page := failure.request.meta.get("playwright_page"):
            await page.close()
        for item in super().failed(failure):
            yield item


class OnePage(Pages):
    """Visits its URLs in one page, whose state must last."""

    async def start(self):
        yield scrapy.Request(**in_browser(self.urls[:1], playwright_include_page=True)[0])

    async def parse(self, response, n=0):
        page = response.meta["playwright_page"]
        visits = await page.evaluate("sessionStorage.visits = +(sessionStorage.visits || 0) + 1")
        yield {"url": response.url, "visits": visits}
        if n + 1 < len(self.urls):
            meta = {"playwright": True, "playwright_include_page": True, "playwright_page": page}
            yield scrapy.Request(self.urls[n + 1], meta=meta, cb_kwargs={"n": n + 1})


def test_pages_keep_to_the_rate_limit(serve, browser):
    limit = limited(Fixed(3, 3))
    site = serve(lambda hit: limit(hit) if "page" in hit.path else 404)
    result = crawl(urls=in_browser(site.urls(7)), settings=browser)
    assert result.urls == sorted(site.urls(7))
    assert [hit.status for hit in pages(site)] == [200] * 7
    assert result.stats["playwright/page_count"] == result.stats["playwright/page_count/closed"]


@pytest.mark.parametrize(("failure", "robots"), [(Reply(500), True), (DROP, False)])
def test_an_outage_loses_nothing_and_nothing_goes_around_the_browser(
    serve, browser, failure, robots
):
    site = serve(lambda hit: failure if hit.index >= 4 else None)
    settings = {**browser, "ROBOTSTXT_OBEY": robots, "RESILIENCE_BREAKER_PAUSE": 1}
    run = start_crawl(urls=in_browser(site.urls(12)), settings=settings).until(" waits ")
    site.answer = lambda hit: None
    result = run.wait()
    assert site.counts["/robots.txt"] == robots
    assert result.urls == sorted(site.urls(12))
    assert len([hit for hit in pages(site) if hit.status == 200]) == 12
    assert all("Sec-Fetch-Mode" in hit.headers for hit in pages(site))


def test_a_selector_that_never_appears_is_not_taken_for_an_outage(serve, browser):
    from scrapy_playwright.page import PageMethod

    site = serve(lambda hit: html())
    methods = [PageMethod("wait_for_selector", "#missing", timeout=50)]
    result = crawl(urls=in_browser(site.urls(2), playwright_page_methods=methods), settings=browser)
    assert result.failed == sorted(site.urls(2))
    assert len(pages(site)) == 2


def test_nothing_goes_around_the_browsers_proxy(serve, browser):
    site, proxy = serve(), serve(lambda hit: Reply(500, "broken"))
    options = {"proxy": {"server": proxy.url, "bypass": "<-loopback>"}}
    urls = in_browser(site.urls(6), playwright_context_kwargs=options)
    result = crawl(urls=urls, settings={**browser, "RETRY_TIMES": 0})
    assert result.failed == sorted(site.urls(6))
    assert proxy.hits
    assert [hit.path for hit in site.hits] == []


def test_retries_that_wait_do_not_use_up_the_pages(serve, browser):
    site = serve(lambda hit: 503 if hit.attempt == 1 and hit.path[-1] in "0167" else html())
    urls = in_browser(site.urls(8), playwright_include_page=True)
    settings = {**browser, "PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": 2, "RESILIENCE_BACKOFF_START": 1}
    result = crawl(LivePages, urls=urls, settings=settings)
    assert result.urls == sorted(site.urls(8))
    assert len(pages(site)) == 12


def test_a_page_that_the_spider_passes_on_survives_a_retry(serve, browser):
    site = serve(lambda hit: 503 if (hit.path, hit.attempt) == ("/page/1", 1) else html())
    result = crawl(OnePage, urls=site.urls(3), settings=browser)
    assert [item["visits"] for item in result.items] == [1, 2, 3]
    assert result.stats["playwright/page_count"] == 1


def test_a_job_stopped_during_a_wait_keeps_requests_that_had_live_pages(serve, browser):
    site = serve(lambda hit: wait_for(2) if hit.path == "/page/1" else html())
    urls = in_browser(site.urls(4), playwright_include_page=True)
    settings = {**browser, "JOBDIR": "job", "LOG_LEVEL": "DEBUG", "RETRY_TIMES": 100}
    run = start_crawl(LivePages, settings, urls=urls)
    first = run.until("Retrying <GET").interrupt().wait()
    site.answer = lambda hit: html()
    second = crawl(LivePages, settings, urls=[])
    assert site.urls(2)[1] in second.urls
    assert sorted(first.urls + second.urls) == sorted(site.urls(4))


def test_a_challenge_reaches_the_errback_which_can_close_its_page(serve, browser):
    site = serve(lambda hit: CHALLENGE if hit.path == "/page/0" else html())
    urls = in_browser(site.urls(3), playwright_include_page=True)
    result = crawl(
        LivePages, urls=urls, settings={**browser, "PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": 1}
    )
    assert {"failed": site.urls(1)[0], "error": "Blocked", "kind": "blocked"} in result.items
    assert result.urls == site.urls(3)[1:]
    assert result.stats["resilience/lost"] == 1
    assert "log_count/ERROR" not in result.stats


def test_a_lost_page_is_replayed_in_the_browser_with_its_page_methods(serve, browser, project):
    site = serve(lambda hit: 500 if (hit.path, hit.attempt) == ("/page/1", 1) else html())
    project.configure(**browser, SPIDER_MODULES=["tests.neighbours.spiders"])
    assert project.crawl("rendered", site=site.url).urls == site.urls(1)
    assert project.replay("rendered").items == [{"url": site.urls(2)[1], "title": "rendered"}]
