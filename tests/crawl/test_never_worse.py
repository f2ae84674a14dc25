"""Spiders and middlewares of kinds that work in plain Scrapy, and must keep working."""

import random

import pytest
import scrapy
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import DontCloseSpider
from scrapy.http import Response

from tests.crawl.servers import wait_for
from tests.crawl.spiders import Files
from tests.crawl.websites import page
from tests.harness import REFUSE, Pages, Reply, crawl, start_crawl
from worlds.handler import sleep

pytestmark = pytest.mark.virtual_time


class Middleware:
    @classmethod
    def from_crawler(cls, crawler):
        made = cls()
        made.crawler = crawler
        return made


def with_middleware(cls, **settings):
    return {"DOWNLOADER_MIDDLEWARES": {cls: 650}, **settings}


class LogsInAgain(Middleware):
    async def process_response(self, request, response):
        if response.status != 401:
            return response
        await self.crawler.engine.download_async(scrapy.Request(response.urljoin("/login")))
        return request.replace(dont_filter=True)


def test_a_middleware_can_download_while_it_holds_a_response(serve):
    site = serve(lambda hit: 401 if hit.path == "/page/3" and hit.attempt == 1 else None)
    settings = with_middleware(LogsInAgain, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert crawl(urls=site.urls(8), settings=settings).urls == site.urls(8)


class FetchesItself(Middleware):
    async def process_request(self, request):
        self.crawler.stats.inc_value("now")
        self.crawler.stats.max_value("most", self.crawler.stats.get_value("now"))
        await sleep(1)
        self.crawler.stats.inc_value("now", -1)
        return Response(request.url)


def test_a_middleware_that_fetches_by_itself_keeps_its_concurrency(serve):
    result = crawl(urls=serve().urls(40), settings=with_middleware(FetchesItself))
    assert (len(result.urls), result.stats["most"]) == (40, 16)


class NeedsMeta(Middleware):
    def process_request(self, request):
        request.headers["Account"] = str(request.meta["account"])


@pytest.mark.parametrize("account", ["text", ["a", "list"]])
def test_a_middleware_that_needs_the_spiders_meta_is_no_outage(serve, account):
    site = serve(lambda hit: 500 if "bad" in hit.path else None)
    urls = site.urls(10) + site.urls(15, "bad") + site.urls(10, "more")
    requests = [{"url": url, "meta": {"account": account}} for url in urls]
    result = crawl(urls=requests, settings=with_middleware(NeedsMeta))
    assert (len(result.urls), result.reason) == (20, "finished")


class RetriesWithNewUrl(Pages):
    handle_httpstatus_list = [403]

    def parse(self, response):
        changed = response.request.replace(url=response.url + "x")
        yield get_retry_request(changed, spider=self)


def test_a_spiders_own_count_of_retries_is_kept(serve):
    site = serve(lambda hit: 403)
    crawl(RetriesWithNewUrl, {"CLOSESPIDER_PAGECOUNT": 10}, urls=site.urls(1))
    assert len(site.hits) == 3


class TriesOnceMore(Pages):
    def failed(self, failure):
        yield failure.request.copy()


def test_an_errback_can_send_a_retried_request_again(serve):
    site = serve(lambda hit: 500 if hit.attempt <= 3 else None)
    result = crawl(TriesOnceMore, {"RETRY_TIMES": 2}, urls=site.urls(1))
    assert (result.urls, result.stats["resilience/lost"]) == (site.urls(1), 0)


def forbids_bad(hit):
    return 403 if "bad" in hit.path else 404 if "robots" in hit.path else None


def test_a_long_run_of_forbidden_posts_costs_no_good_one(serve):
    site = serve(forbids_bad)
    urls = site.urls(10) + site.urls(130, "bad") + site.urls(20, "more")
    result = crawl(urls=[{"url": url, "method": "POST"} for url in urls])
    assert (len(result.urls), result.reason) == (30, "finished")


def test_a_long_run_of_forbidden_files_costs_no_good_one(serve):
    pages, media = serve(), serve(forbids_bad, host="127.0.0.2")
    files = media.urls(10) + media.urls(130, "bad") + media.urls(20, "more")
    result = crawl(Files, urls=pages.urls(1), files=files)
    assert len(result.items[0]["files"]) == 30


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 500])
def test_links_that_work_only_once_are_no_outage(serve, status):
    site = serve(lambda hit: status if "bad" in hit.path else 403 if hit.attempt > 1 else None)
    urls = site.urls(10) + site.urls(30, "bad") + site.urls(10, "more")
    assert len(crawl(urls=urls).urls) == 20


def test_broken_first_pages_and_a_broken_robots_txt_cost_no_good_page(serve):
    site = serve(lambda hit: None if "page" in hit.path else 500)
    assert len(crawl(urls=site.urls(40, "bad") + site.urls(20)).urls) == 20


@pytest.mark.parametrize("path", ["/page/20", "/robots.txt"])
def test_one_urls_wait_of_a_day_does_not_give_up_the_host(serve, path):
    site = serve(lambda hit: wait_for(86400) if hit.path == path else None)
    result = crawl(urls=site.urls(40), settings={"ROBOTSTXT_OBEY": True})
    assert result.urls == sorted(url for url in site.urls(40) if url != site.url + path)
    assert result.reason == "finished"


def test_endless_refusals_that_the_spider_handles_reach_it(serve):
    site = serve(lambda hit: 429)
    result = crawl(urls=site.urls(20), settings={"HTTPERROR_ALLOW_ALL": True})
    assert (len(result.urls), result.reason) == (20, "finished")


class FedWhenIdle(Pages):
    async def start(self):
        self.crawler.signals.connect(self.feed, scrapy.signals.spider_idle)
        async for request in super().start():
            yield request

    def feed(self):
        if self.batches:
            for url in self.batches.pop(0):
                self.crawler.engine.crawl(scrapy.Request(url))
            raise DontCloseSpider


def test_a_dead_host_does_not_close_a_spider_that_waits_for_more(serve):
    dead = serve(lambda hit: REFUSE).urls(8)
    result = crawl(FedWhenIdle, urls=dead, batches=[[], serve().urls(5)])
    assert (len(result.urls), result.reason) == (5, "finished")


def test_a_refusal_is_checked_once_the_crawl_is_no_longer_held(serve):
    """The only proxy fails, which holds the whole crawl, as a page meets its third refusal."""

    def answer(hit):
        refusals = site.answered(429)
        if len(refusals) >= 3 and hit.time < refusals[2].time + 120:
            return Reply(407, headers={"Proxy-Authenticate": "Basic"})
        return 429 if hit.path == "/page/5" else None

    site = serve(answer)
    result = crawl(urls=site.urls(10), settings={"RESILIENCE_PROXIES": ["http://proxy.test:3128"]})
    assert (len(result.urls), result.failed) == (9, [f"{site.url}/page/5"])
    assert result.stats["resilience/proxies/outages"] == 1


def test_handled_refusals_of_some_pages_use_up_their_retries(serve):
    failing = {3: 402, 5: 403, 7: 500, 9: 429}
    site = serve(lambda hit: Reply(failing.get(hit.number // 10, 200), hit.path, delay=0.1))
    settings = {"HTTPERROR_ALLOW_ALL": True, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}
    result = start_crawl(settings=settings, urls=site.urls(100)).wait(300)
    assert result.urls == sorted(site.urls(100))
    assert max(site.counts[f"/page/{n}"] for n in range(70, 100)) == 3


class AsksAgain(Pages):
    """Reads a list that the server steps through, one part for each request."""

    def parse(self, response):
        yield {"part": int(response.text[:3])}
        if int(response.text[:3]) < 40:
            yield response.request.replace(dont_filter=True)


def test_a_url_that_the_spider_asks_for_again_gets_no_request_of_ours(serve):
    def answer(hit):
        rows = 1 if hit.index % 10 == 9 else 500
        return Reply(200, f"{hit.index:3}" + "<row>" * rows, {"Content-Type": "text/html"})

    site = serve(answer)
    result = crawl(AsksAgain, urls=[f"{site.url}/results"])
    assert [item.get("part") for item in result.items] == list(range(41))


def stock_count(hit):
    count = random.Random(hit.number * 100 + int(hit.at)).randrange(30)
    return Reply(200, {"in_stock": count}, delay=0.2)


def some_get_results(hit):
    empty = hit.number % 4 == 3 and (hit.attempt == 1 or hit.number < 100)
    return Reply(200, "No results", {"Content-Type": "text/html"}, 0.1) if empty else page(hit)


@pytest.mark.slow
@pytest.mark.parametrize("answer", [stock_count, some_get_results])
def test_a_shared_answer_that_changes_for_one_page_doubles_no_other(serve, answer):
    site = serve(answer)
    assert crawl(urls=site.urls(300)).urls == sorted(site.urls(300))


class KnowsTheNotice(Pages):
    def parse(self, response):
        again = response.request.replace(dont_filter=True)
        yield again if response.body == b"wait" else {"url": response.url}


def test_a_notice_that_the_spider_retries_by_itself_doubles_no_page(serve):
    notice = Reply(200, "wait", {"Content-Type": "text/html"}, 0.1)
    site = serve(lambda hit: notice if hit.number > 20 and hit.attempt < 3 else page(hit))
    assert crawl(KnowsTheNotice, urls=site.urls(100)).urls == sorted(site.urls(100))


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["login", "cookie"])
def test_a_round_trip_for_a_cookie_costs_nothing(serve, gate):
    def answer(hit):
        if hit.route == gate:
            back = {"Location": f"/page/{hit.number}?checked", "Set-Cookie": "seen=1; Path=/"}
            return Reply(302, "", back, 0.1)
        if hit.route == "page" and "Cookie" not in hit.headers:
            return Reply(302, "", {"Location": f"/{gate}/?next={hit.path}"}, 0.1)
        return page(hit)

    site = serve(answer)
    result = crawl(urls=site.urls(200))
    assert sorted(url.removesuffix("?checked") for url in result.urls) == sorted(site.urls(200))
    assert not result.stats.get("resilience/lost")
    assert result.seconds < 15


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 410])
def test_a_short_page_whose_link_works_only_once_is_not_lost(serve, status):
    def answer(hit):
        short = Reply(200, f"Page {hit.number}", {"Content-Type": "text/html"}, 0.1)
        return status if hit.attempt > 1 else short if hit.number % 10 == 4 else page(hit)

    site = serve(answer)
    result = crawl(urls=site.urls(200))
    assert result.urls == sorted(site.urls(200))
    assert not result.stats.get("resilience/lost")


class LogsInAtTheForm(Pages):
    def parse(self, response):
        if "/login" not in response.url:
            yield {"url": response.url}
            return
        back = response.meta["redirect_urls"][0]
        yield scrapy.Request(response.urljoin("/login"), method="POST", body=back, dont_filter=True)


@pytest.mark.slow
def test_a_spider_that_logs_in_by_itself_loses_nothing_and_waits_only_once(serve):
    def answer(hit):
        if hit.method == "POST":
            cookie = f"since={hit.time}; Path=/"
            return Reply(302, "", {"Location": hit.body.decode(), "Set-Cookie": cookie})
        since = float(hit.headers.get("Cookie", "since=0").removeprefix("since="))
        if hit.route == "page" and hit.time > since + 20:
            return Reply(302, "", {"Location": f"/login/?next={hit.path}"})
        return page(hit, 1) if hit.route == "page" else Reply(200, "<form>Log in</form>")

    site = serve(answer)
    result = crawl(LogsInAtTheForm, urls=site.urls(500))
    assert result.urls == sorted(site.urls(500))
    assert not result.stats.get("resilience/lost")
    assert result.log.count(" resumes after ") <= 1
    assert result.stats.get("resilience/retries", 0) < 100


class StartsAtHome(Pages):
    async def start(self):
        yield scrapy.Request(f"{self.home}/0", self.browse)

    def browse(self, response):
        step = int(response.url[-1]) + 1
        if step < 4:
            yield scrapy.Request(f"{self.home}/{step}", self.browse)
        else:
            yield from map(scrapy.Request, self.urls)


@pytest.mark.slow
def test_slow_pages_behind_quick_first_ones_get_the_users_concurrency(serve):
    site = serve(lambda hit: page(hit, 5 if hit.route == "page" else 0.1))
    result = crawl(StartsAtHome, urls=site.urls(400), home=f"{site.url}/home")
    assert len(result.urls) == 400
    assert site.hits[-1].time - site.hits[-161].time < 1.15 * 160 / 8 * 5


class BuildsAnew(Pages):
    async def start(self):
        for url in self.urls:
            yield scrapy.Request(url, self.parse, errback=self.again)

    def again(self, failure):
        yield scrapy.Request(failure.request.url, self.parse, dont_filter=True)


def test_a_page_that_an_errback_gets_with_a_new_request_is_not_lost(serve):
    def respond(hit):
        return 400 if hit.number == 7 or (hit.number == 5 and hit.attempt == 1) else page(hit)

    site = serve(respond)
    result = crawl(BuildsAnew, urls=site.urls(20))
    assert len(result.urls) == 19
    assert (result.stats["resilience/lost"], result.stats["resilience/recovered"]) == (1, 1)


@pytest.mark.parametrize(
    "odd", [Reply(200, "ok"), Reply(200, "x" * 5000, delay=8)], ids=["short", "slow"]
)
def test_a_post_that_may_write_is_not_sent_again_once_it_has_worked(serve, odd):
    site = serve(lambda hit: odd if hit.body.endswith(b"=30") else Reply(200, hit.body * 500))
    posts = [{"url": f"{site.url}/form", "method": "POST", "body": f"n={n}"} for n in range(40)]
    assert len(crawl(urls=posts).urls) == len(site.hits) == 40


class DownloadsInStart(Pages):
    async def start(self):
        for url in self.urls:
            response = await self.crawler.engine.download_async(scrapy.Request(url))
            yield {"url" if response.status == 200 else "failed": url}


def test_a_challenge_is_returned_to_the_code_that_downloads_it(serve):
    challenge = Reply(403, "Just a moment...", {"cf-mitigated": "challenge"})
    site = serve(lambda hit: challenge if hit.number == 3 else page(hit))
    result = crawl(DownloadsInStart, urls=site.urls(20))
    assert (len(result.urls), result.failed) == (19, [f"{site.url}/page/3"])
    assert result.stats["resilience/lost"] == 1


@pytest.mark.parametrize("status", [429, 503])
def test_one_files_own_wait_of_an_hour_does_not_hold_its_item(serve, status):
    later = Reply(status, "Later", {"Retry-After": 3600})
    pages = serve()
    media = serve(lambda hit: later if hit.number == 7 else page(hit), host="127.0.0.2")
    result = crawl(Files, urls=pages.urls(1), files=media.urls(20))
    assert (len(result.items[0]["files"]), result.stats["resilience/lost"]) == (19, 1)
    assert result.seconds < 40


def test_a_wait_that_all_files_are_told_is_kept(serve):
    def answer(hit):
        closed = hit.index >= 7 and hit.at < 600
        return Reply(503, "Later", {"Retry-After": 600}) if closed else page(hit)

    pages, media = serve(), serve(answer, host="127.0.0.2")
    result = crawl(Files, urls=pages.urls(1), files=media.urls(20))
    assert len(result.items[0]["files"]) == 20


class AwaitsEach(Pages):
    async def start(self):
        for url in self.urls:
            response = await self.crawler.engine.download_async(scrapy.Request(url))
            if response.status == 200:
                yield {"url": url}


def test_one_urls_wait_does_not_hold_a_spider_that_only_awaits(serve):
    later = Reply(503, "Later", {"Retry-After": 3600})
    site = serve(lambda hit: later if hit.number == 3 else page(hit))
    assert len(start_crawl(AwaitsEach, urls=site.urls(20)).wait(90).urls) == 19


class Paginates(Pages):
    def parse(self, response):
        yield {"url": response.url}
        chain, number = map(int, response.url.split("/")[-2:])
        if number < 39:
            yield response.follow(f"/{chain}/{number + 1}")


@pytest.mark.slow
def test_more_chains_of_pages_than_connections_take_turns(serve):
    site = serve(lambda hit: page(hit, 1))
    result = crawl(Paginates, urls=[f"{site.url}/{chain}/0" for chain in range(10)])
    assert len(result.urls) == 400
    assert result.seconds < 1.2 * 400 / 8
