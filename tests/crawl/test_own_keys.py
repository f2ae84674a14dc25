"""Budgets follow the key and the proxy that a request carries, whoever put them there."""

import gc
import itertools
from collections import Counter
from types import ModuleType

import pytest
import scrapy

from scrapy_resilience.crawl import directory
from scrapy_resilience.crawl.controller import Controller
from tests.crawl.accounts import KEYS, counting, key_of, served
from tests.crawl.servers import wait_for
from tests.crawl.spiders import Chain
from tests.harness import REFUSE, Pages, Reply, crawl
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time

PROXIES = [f"http://proxy{n}.example:8080" for n in range(8)]


def spread(urls, keys=(None,), proxies=(None,)):
    return [
        {"url": url, "headers": key and {"X-Api-Key": key}, "meta": proxy and {"proxy": proxy}}
        for url, key, proxy in zip(urls, itertools.cycle(keys), itertools.cycle(proxies))
    ]


def through(middleware, **settings):
    return {"DOWNLOADER_MIDDLEWARES": {middleware: 543}, **settings}


def test_a_nearly_spent_key_does_not_hold_up_seven_others(serve, network):
    budgets = {key: Fixed(5000, 3600) for key in KEYS}
    site = serve(counting(budgets.get))
    budgets[KEYS[0]].admit(network.now, "page", cost=4990)
    urls = site.urls(150)
    result = crawl(urls=spread(urls[:80], KEYS) + spread(urls[80:], KEYS[1:]))
    assert result.urls == sorted(urls)
    assert (len(site.hits), result.seconds < 5) == (150, True)


def test_a_spent_key_holds_up_only_its_own_requests(serve):
    site = serve(counting(lambda key: Fixed(5 if key == KEYS[0] else 5000, 600)))
    result = crawl(urls=spread(site.urls(40), KEYS[:4]))
    assert result.urls == sorted(site.urls(40))
    assert not site.answered(429)
    assert [key_of(hit) for hit in site.hits if hit.at > 5] == [KEYS[0]] * 5
    assert result.seconds < 630


class SwitchesAll:
    key = KEYS[0]

    def process_request(self, request):
        request.headers["X-Api-Key"] = self.key

    def process_response(self, request, response):
        if response.status != 403:
            return response
        self.key = KEYS[1]
        return request.replace(dont_filter=True)


class SwitchesOne:
    def process_request(self, request):
        request.headers.setdefault("X-Api-Key", KEYS[0])

    def process_response(self, request, response):
        if response.status != 403:
            return response
        return request.replace(headers={"X-Api-Key": KEYS[1]}, dont_filter=True)


@pytest.mark.parametrize("spider", [Pages, Chain])
@pytest.mark.parametrize("middleware", [SwitchesAll, SwitchesOne])
def test_a_middleware_gets_the_403_on_which_it_turns_to_a_spare_key(serve, middleware, spider):
    site = serve(counting(lambda key: Fixed(30, 1800), refusal=403))
    result = crawl(spider, through(middleware), urls=site.urls(50))
    assert result.urls == sorted(site.urls(50))
    assert served(site) == {KEYS[0]: 30, KEYS[1]: 20}
    assert result.seconds < 30


def test_one_proxys_wait_holds_up_no_other(serve):
    def answer(hit):
        refused = "proxy3" in hit.proxy and hit.at < 600
        return wait_for(600 - int(hit.at)) if refused else Reply(delay=0.05)

    site = serve(answer)
    result = crawl(urls=spread(site.urls(120), proxies=PROXIES))
    assert result.urls == sorted(site.urls(120))
    assert sum(hit.at < 5 for hit in site.answered(200)) >= 105
    assert len(site.answered(429)) <= 4


class Rotates:
    def __init__(self):
        self.keys = itertools.cycle(KEYS[:3])

    def process_request(self, request):
        request.headers["X-Api-Key"] = next(self.keys)


def test_a_paid_key_that_is_rotated_with_free_ones_is_used_to_the_full(serve):
    site = serve(counting(lambda key: Fixed(50 if key == KEYS[0] else 5, 60)))
    result = crawl(settings=through(Rotates), urls=site.urls(170))
    assert result.urls == sorted(site.urls(170))
    assert len(site.answered(429)) <= 1
    assert result.seconds < 135  # three windows hold 180


@pytest.mark.parametrize(
    "carried",
    [{"keys": KEYS}, {"keys": KEYS[:2]}, {"keys": KEYS[:1], "proxies": PROXIES}],
    ids=["eight keys", "two keys", "one key, eight proxies"],
)
@pytest.mark.parametrize("window", [10, 600])
def test_a_budget_that_keys_or_proxies_share_is_kept(serve, carried, window):
    site = serve(counting(lambda _: Fixed(30, window), by=lambda hit: "account"))
    result = crawl(urls=spread(site.urls(90), **carried))
    assert result.urls == sorted(site.urls(90))
    assert not site.answered(429)
    assert result.seconds < 2.1 * window + 5


def test_proxies_that_are_counted_apart_need_no_setting(serve):
    site = serve(counting(lambda _: Fixed(10, 600), by=lambda hit: hit.proxy))
    result = crawl(urls=spread(site.urls(80), proxies=PROXIES))
    assert result.urls == sorted(site.urls(80))
    assert (len(site.hits), result.seconds < 10) == (80, True)


def objects_behind(root):
    """How many can be reached from it within the add-on's own classes and plain containers."""
    seen, todo = set(), [root]
    while todo:
        for found in gc.get_referents(todo.pop()):
            module = type(found).__module__.partition(".")[0]
            ours = module in ("scrapy_resilience", "builtins", "collections")
            data = not callable(found) and not isinstance(found, ModuleType)
            if ours and data and id(found) not in seen:
                seen.add(id(found))
                todo.append(found)
    return len(seen)


class Measuring(Pages):
    """Each request has a token or an address of its own."""

    async def start(self):
        directory.MAX_IDLE, directory.MAX_PARTS = 8, 16  # reached within a short crawl
        yield self.request(0)

    def request(self, n):
        (options,) = spread([self.urls[n]], **{self.fresh: [self.pattern.format(n)]})
        return scrapy.Request(**options, cb_kwargs={"n": n})

    def parse(self, response, n):
        if n in (299, len(self.urls) - 1):
            yield {"objects": objects_behind(Controller.of(self.crawler))}
        if n + 1 < len(self.urls):
            yield self.request(n + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fresh", "pattern"), [("keys", "zk_q7Zr2Xw9Lp4Vb8Nc{}"), ("proxies", "http://p{}.example:80")]
)
def test_state_stays_bounded_with_a_new_identity_on_every_request(serve, fresh, pattern):
    site = serve(counting(lambda _: Fixed(100, 3600), by=lambda hit: hit.index))
    result = crawl(Measuring, urls=site.urls(500), fresh=fresh, pattern=pattern)
    assert (len(site.hits), result.seconds < 100) == (500, True)
    early, late = (item["objects"] for item in result.items)
    assert late - early < 100


class RenewsItself(Pages):
    token = 0

    async def start(self):
        for url in self.urls:
            yield self.ask(url)

    def ask(self, url):
        options = {"headers": {"X-Api-Key": KEYS[self.token]}, "meta": {"token": self.token}}
        return scrapy.Request(url, errback=self.failed, dont_filter=True, **options)

    def renew(self, request):
        self.token += request.meta["token"] == self.token
        return self.ask(request.url)

    def parse(self, response):
        yield self.renew(response.request) if b"error" in response.body else {"url": response.url}

    def failed(self, failure):
        if hasattr(failure.value, "response"):
            yield self.renew(failure.request)


@pytest.mark.parametrize(("status", "seconds"), [(401, 30), (403, 240), (200, 240)])
def test_a_spider_gets_the_denial_on_which_it_renews_its_token(serve, status, seconds):
    uses = Counter()

    def answer(hit):
        uses[key_of(hit)] += 1
        denial = Reply(status, {"error": "Please sign in again"})
        return denial if uses[key_of(hit)] > 15 else Reply(200, hit.path * 200, delay=0.1)

    site = serve(answer)
    result = crawl(RenewsItself, urls=site.urls(60))
    assert result.urls == sorted(site.urls(60))
    assert result.seconds < seconds


def test_denied_keys_do_not_end_the_crawl_for_keys_that_are_untried(serve):
    site = serve(lambda hit: Reply(401, {"error": "invalid_token"}) if hit.number < 40 else None)
    result = crawl(urls=spread(site.urls(60), [f"{KEYS[0]}{n}" for n in range(60)]))
    assert result.urls == sorted(site.urls(60)[40:])


@pytest.mark.parametrize("failure", [REFUSE, 403], ids=["dead", "banned"])
def test_a_proxy_that_never_worked_is_not_waited_for_like_one_that_did(serve, failure):
    site = serve(lambda hit: failure if hit.proxy == PROXIES[0] else Reply(delay=0.1))
    result = crawl(urls=spread(site.urls(60), proxies=PROXIES[:3]))
    assert (len(result.urls), len(result.failed)) == (40, 20)
    assert result.seconds < 120


class TakesTheNext:
    used = 0

    def process_request(self, request):
        request.headers["X-Api-Key"] = KEYS[self.used]

    def process_response(self, request, response):
        if response.status != 403:
            return response
        self.used += request.headers["X-Api-Key"].decode() == KEYS[self.used]
        return request.replace(dont_filter=True)


@pytest.mark.parametrize(("spider", "at_once"), [(Chain, 8), (Pages, 1), (Pages, 8), (Pages, 64)])
def test_a_middleware_turns_to_one_spare_key_after_another(serve, spider, at_once):
    site = serve(counting(lambda key: Fixed(30, 1800), refusal=403))
    settings = through(TakesTheNext, CONCURRENT_REQUESTS=64, CONCURRENT_REQUESTS_PER_DOMAIN=at_once)
    result = crawl(spider, settings, urls=site.urls(110))
    assert result.urls == sorted(site.urls(110))
    assert result.seconds < 30
