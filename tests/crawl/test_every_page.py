"""Trouble that passes costs no page, however little of the site shows that it is trouble."""

import pytest
import scrapy

from tests.harness import REFUSE, Pages, Reply, crawl
from worlds import generated
from worlds.limiters import Fixed
from worlds.sites import CHALLENGE, FOREIGN_NOTICE, html

pytestmark = pytest.mark.virtual_time

INFO = {"LOG_LEVEL": "INFO"}


def page(hit):
    body = html(hit.path, "Some text. " * (200 + hit.number * 37 % 300))
    return Reply(200, body, {"Content-Type": "text/html"}, delay=0.1)


def for_a_while(seconds, status, begins):
    """Answer with ``status`` for ``seconds``, from the first hit that ``begins`` it."""
    start = None

    def answer(hit):
        nonlocal start
        if start is None and begins(hit):
            start = hit.time
        return status if start is not None and hit.time < start + seconds else page(hit)

    return answer


def assert_every_page(result, urls):
    assert (result.failed, result.urls, result.reason) == ([], sorted(urls), "finished")


@pytest.mark.slow
@pytest.mark.parametrize("status", [502, 429, 403])
def test_a_silent_cache_does_not_hide_that_its_origin_is_shut(serve, status):
    origin = for_a_while(15, status, lambda hit: hit.index >= 40)
    kept = {"/": Reply(200, "Welcome"), "/robots.txt": Reply(200, "")}

    def cache(hit):
        reply = kept.get(hit.bare_path) or origin(hit)
        if reply != status:
            kept[hit.bare_path] = reply
        return reply

    urls = serve(cache).urls(160)
    assert_every_page(crawl(settings=INFO, urls=urls), urls)


class Pagination(Pages):
    async def start(self):
        yield scrapy.Request(self.urls[0], errback=self.failed)

    def parse(self, response):
        yield from super().parse(response)
        for url in self.urls[self.urls.index(response.url) + 1 :][:1]:
            yield scrapy.Request(url, errback=self.failed)


@pytest.mark.parametrize(("number", "status", "seconds"), [(0, 502, 15), (12, 503, 10)])
def test_the_page_that_all_others_follow_from_is_waited_for(serve, number, status, seconds):
    """The rest of the site works meanwhile."""
    failing = for_a_while(seconds, status, lambda hit: True)
    urls = serve(lambda hit: failing(hit) if hit.number == number else page(hit)).urls(20)
    assert_every_page(crawl(Pagination, urls=urls), urls)


@pytest.mark.slow
@pytest.mark.parametrize(("status", "penalty"), [(429, 0), (403, 120)], ids=["limit", "ban"])
def test_a_route_with_a_limit_of_its_own_is_not_lost(serve, status, penalty):
    limiter = Fixed(8, 60, penalty=penalty)

    def answer(hit):
        refused = hit.route == "search" and not limiter.admit(hit.time, hit.route).allowed
        return status if refused else page(hit)

    site = serve(answer)
    urls = [f"{site.url}/{'page' if n % 10 else 'search'}/{n}" for n in range(300)]
    assert_every_page(crawl(settings=INFO, urls=urls), urls)
    assert max(hit.at for hit in site.hits if hit.route == "page") < 60


def test_pages_that_redirect_to_a_cookie_page_and_back_arrive(serve):
    """Plain Scrapy drops the way back as a duplicate."""

    def answer(hit):
        if hit.route == "cookie":
            cookie = f"seen{hit.number}=1; Path=/"
            return Reply(302, "", {"Location": f"/page/{hit.number}", "Set-Cookie": cookie})
        if f"seen{hit.number}=" in hit.headers.get("Cookie", ""):
            return page(hit)
        return Reply(302, "", {"Location": f"/cookie/{hit.number}"})

    urls = serve(answer).urls(5)
    assert_every_page(crawl(urls=urls), urls)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(6041, id="a limit shown by dropped connections"),
        pytest.param(6094, id="hosts down at the start, and one that dies"),
        pytest.param(5009, id="half of all connections drop"),
        pytest.param(120009, id="odd hosts"),
        pytest.param(120082, id="a redirect from the start"),
        pytest.param(130080, id="all hosts are down, and every chain has failed"),
        pytest.param(130072, id="a route goes down beside broken pages of another"),
    ],
)
def test_a_generated_world_gives_every_page(seed):
    score = generated.crawl(seed, "addon")
    assert (score.got, score.doubled, score.reason) == (score.wanted, 0, "finished")


def test_a_proof_for_which_no_page_is_free_is_not_waited_for():
    score = generated.crawl(140228, "addon")
    assert score.whole
    assert score.seconds < 300


def test_a_key_is_banned_once_at_most():
    assert generated.crawl(6072, "addon", key=True).bans <= 1


@pytest.mark.slow
def test_hosts_under_a_private_suffix_do_not_answer_for_each_other(serve):
    limited = [
        serve(for_a_while(7200, 429, lambda hit: hit.index), host=f"limited{n}.vercel.app")
        for n in range(20)
    ]
    healthy = [serve(page, host=f"healthy{n}.vercel.app") for n in range(30)]
    wanted = [url for site in healthy for url in site.urls(3)]
    urls = [url for site in limited for url in site.urls(5)] + wanted
    result = crawl(settings=INFO, urls=urls)
    assert set(wanted) - set(result.urls) == set()
    assert max(site.hits[-1].time for site in healthy) - limited[0].hits[0].time < 30


class Products(Pages):
    """Yields nothing for a page that is no product, but counts it."""

    def parse(self, response):
        if b"Some text" in response.body:
            yield {"url": response.url}
        else:
            self.crawler.stats.inc_value("sold_out")


SOLD_OUT = Reply(200, html("Gone", "No longer sold. " * 30), delay=0.1)


@pytest.mark.slow
def test_a_few_empty_pages_do_not_hide_a_spell_of_notices(serve):
    spell = for_a_while(40, FOREIGN_NOTICE, lambda hit: hit.index >= 100)
    site = serve(lambda hit: SOLD_OUT if hit.number in (20, 30, 40, 50) else spell(hit))
    assert len(crawl(Products, urls=site.urls(300)).urls) == 296


@pytest.mark.slow
@pytest.mark.parametrize("gone", [range(50, 300, 50), range(260, 300)], ids=["scattered", "last"])
def test_a_callback_sees_an_empty_page_once_however_often_it_is_fetched(serve, gone):
    site = serve(lambda hit: SOLD_OUT if hit.number in gone else page(hit))
    result = crawl(Products, INFO, urls=site.urls(300))
    assert len(site.hits) > 300
    assert (len(result.urls), result.stats["sold_out"]) == (300 - len(gone), len(gone))
    assert ("has stopped giving data" in result.log) == (len(gone) > 5)
    assert "yielded nothing, unlike most pages of their routes" in result.log


def test_a_moved_page_that_meets_a_challenge_is_not_dropped_as_a_duplicate(serve):
    def answer(hit):
        if hit.path == "/page/20":
            return Reply(301, headers={"Location": "/moved/20"})
        return CHALLENGE if hit.path == "/moved/20" and hit.attempt == 1 else page(hit)

    site = serve(answer)
    result = crawl(urls=site.urls(40))
    assert_every_page(result, [url.replace("page/20", "moved/20") for url in site.urls(40)])


@pytest.mark.slow
def test_held_answers_that_fill_the_downloader_do_not_hang_the_crawl():
    score = generated.crawl(120023, "addon")
    assert (score.reason, score.unaccounted) == ("finished", 0)


def test_a_form_that_redirects_to_its_own_address_does_not_double_that_page(serve):
    site = serve(
        lambda hit: Reply(302, headers={"Location": "/"}) if hit.method == "POST" else page(hit)
    )
    result = crawl(LinksHome, urls=[{"url": f"{site.url}/", "method": "POST"}])
    assert (result.urls, len(site.hits)) == ([f"{site.url}/"], 2)


class LinksHome(Pages):
    def parse(self, response):
        yield {"url": response.url}
        yield response.follow("/")


def test_a_restart_is_not_learnt_as_a_ban(serve):
    site = serve(for_a_while(15, REFUSE, lambda hit: hit.index >= 40))
    urls = site.urls(600)
    result = crawl(urls=[{"url": url, "headers": {"Authorization": "Bearer k"}} for url in urls])
    assert_every_page(result, urls)
    assert result.seconds < 40


def test_a_404_from_a_server_that_is_going_down_is_fetched_again(serve):
    outage = for_a_while(15, 502, lambda hit: hit.index >= 40)
    site = serve(lambda hit: Reply(404, delay=0.3) if hit.index == 42 else outage(hit))
    assert_every_page(crawl(urls=site.urls(100)), site.urls(100))


@pytest.mark.slow
def test_a_chain_that_is_lost_to_a_maintenance_page_stays_lost_when_others_recover(serve):
    away = for_a_while(15, Reply(302, headers={"Location": "/maintenance"}), lambda hit: True)

    def answer(hit):
        if hit.path == "/maintenance":
            return Reply(503, delay=0.5)
        if hit.path == "/c/3":
            return Reply(302, headers={"Location": "/maintenance"})
        return away(hit) if hit.number == 3 else page(hit)

    site = serve(answer)
    result = crawl(Chains, urls=[f"{site.url}/{chain}/0" for chain in "abc"])
    assert [url[-3] for url in result.urls if url.endswith("/5")] == ["a", "b"]
    assert result.stats["resilience/lost"] == 1


class Chains(Pages):
    def parse(self, response):
        yield from super().parse(response)
        if (number := int(response.url[-1])) < 5:
            yield response.follow(str(number + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "warm"), [(Reply(502, delay=0.005), 4), (502, 2), (REFUSE, 5)], ids=str
)
def test_pages_from_a_silent_cache_do_not_make_an_outage_the_other_pages_own(serve, failure, warm):
    outage = for_a_while(15, failure, lambda hit: hit.index >= 60)

    def answer(hit):
        cached = hit.bare_path == "/" or hit.number % warm == 0
        return Reply(200, hit.path, delay=0.2) if cached else outage(hit)

    site = serve(answer)
    result = crawl(settings=INFO, urls=site.urls(300))
    assert_every_page(result, site.urls(300))
    assert result.stats.get("resilience/breaker/canaries", 0) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("warm", [(), range(0, 120, 4)], ids=["no cache", "a silent cache"])
def test_pages_that_are_sent_to_a_maintenance_page_from_the_start_all_arrive(serve, warm):
    def answer(hit):
        if hit.path == "/maintenance":
            return Reply(503, delay=0.05)
        away = hit.at < 20 and hit.number not in warm
        return Reply(302, headers={"Location": "/maintenance"}, delay=0.05) if away else page(hit)

    urls = serve(answer).urls(120)
    result = crawl(urls=urls)
    assert (result.urls, result.stats["resilience/lost"]) == (sorted(urls), 0)
