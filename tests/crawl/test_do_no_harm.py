"""On a healthy site the spider gets plain Scrapy's items, and the server little but its requests.

``HEALTHY_SITES=500`` in the environment tries more generated sites, and ``HEALTHY_SITES=500:900``
those of other seeds.
"""

import json
import os
import resource
from collections import Counter
from dataclasses import replace
from email.message import Message
from random import Random

import pytest

from tests.crawl import stateful
from tests.crawl.allowances import excess
from tests.crawl.stateful import SECTIONS, Exchange, Server, Shop, Visitor
from tests.harness import Pages, Reply, crawl
from worlds.messages import Hit

pytestmark = pytest.mark.virtual_time

SEEDS = range(*map(int, os.environ.get("HEALTHY_SITES", str(len(SECTIONS))).split(":")))
PLAIN = {"ADDONS": {}}
INFO = {"LOG_LEVEL": "INFO"}


@pytest.fixture
def compare(serve):
    """Crawl a shop with plain Scrapy and then with these settings, and assert no harm."""
    site = serve(host="shop.example", scheme="https")

    def visit(shop, settings):
        site.answer = server = Server(shop)
        site.hits.clear()
        result = crawl(Visitor, shop.settings | INFO | settings, sections=shop.sections)
        assert "Spider error processing" not in result.log
        return result, Counter(map(json.dumps, result.items)), server.log

    def run(shop, **settings):
        plain, wanted, plain_log = visit(shop, PLAIN)
        result, got, log = visit(shop, settings)
        assert wanted
        harm = {
            "missing": list((wanted - got).elements()),
            "extra": list((got - wanted).elements()),
            "requests": excess(log, plain_log, shop),
        }
        assert {kind: (len(some), some[:5]) for kind, some in harm.items() if some} == {}, shop
        assert result.reason == "finished"
        return plain, result

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_site_comes_to_no_harm(compare, seed):
    compare(Shop.drawn(seed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[:: len(SECTIONS) // 2 + 1])
def test_a_generated_site_gives_plain_scrapy_the_same_in_another_order(compare, seed):
    queue = "scrapy.squeues.FifoMemoryQueue"
    compare(Shop.drawn(seed), **PLAIN, SCHEDULER_MEMORY_QUEUE=queue, CONCURRENT_REQUESTS=3)


# Sites on which a guess about a page, a request of our own or a second copy would do harm.


def test_products_in_one_template_with_a_live_count_are_not_doubled(compare):
    _, result = compare(Shop([stateful.Products(120)]))
    assert len(result.items) == 120


@pytest.mark.slow
def test_searches_without_results_are_no_limit(compare):
    nothing = frozenset(Random(0).sample(range(100), 40))
    shop = Shop([stateful.Searches(100, odd=nothing)])
    for _night in range(2):
        plain, result = compare(shop)
        assert len(result.items) == 60
        assert result.seconds < 1.15 * plain.seconds + 1


@pytest.mark.slow
@pytest.mark.parametrize("section", [stateful.Stores, stateful.KeptSearches])
def test_a_get_that_changes_the_session_is_not_repeated(compare, section):
    _, result = compare(Shop([section(5, rounds=12)]))
    assert len({item["fact"] for item in result.items}) == 5 * 12


@pytest.mark.parametrize("section", [stateful.ScrollByPost, stateful.Scroll])
@pytest.mark.parametrize("oddity", [{"last": 1}, {"slow": 25}], ids=["short", "slow"])
def test_a_scroll_loses_no_batch(compare, section, oddity):
    _, result = compare(Shop([section(30, chained=True, **oddity)]))
    assert len(result.items) == 30


def test_scrolls_side_by_side_lose_no_batch(compare):
    """Their route looks independent, but the spider asks for each URL again and again."""
    _, result = compare(Shop([stateful.Scroll(10, chained=True, slow=8, slices=6)]))
    assert len(result.items) == 6 * 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("carrier", "chained"), [("spider", False), ("cookies", False), ("middleware", True)]
)
def test_a_token_is_renewed_in_the_errback_within_seconds(compare, carrier, chained):
    plain, result = compare(Shop([stateful.ExpiringToken(90, chained, 30, carrier)]))
    assert len(result.urls) == 90
    assert result.seconds < 1.15 * plain.seconds + 2 * 10


@pytest.mark.parametrize("failing", ["by chance", "for good"])
def test_a_post_that_writes_and_answers_500_is_stored_three_times_at_most(serve, failing):
    def answer(hit):
        unlucky = hit.body == b"text=20" or Random(hit.index).random() < 0.3
        return 500 if (unlucky if failing == "by chance" else hit.index > 10) else None

    site = serve(answer)
    post = {"url": f"{site.url}/entries", "method": "POST"}
    result = crawl(urls=[{**post, "body": f"text={n}"} for n in range(40)])
    assert len(result.items) == 40
    assert max(Counter(hit.body for hit in site.hits if hit.method == "POST").values()) <= 3


class Weighed(Pages):
    def closed(self, reason):
        self.crawler.stats.set_value("peak", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def test_many_urls_that_give_the_same_file_are_not_kept_in_memory(serve):
    def answer(hit):
        rows = "1,2\n" * (2**18 + max(0, 10 - hit.number))
        return Reply(200, rows, {"Content-Type": "text/csv"}, 0.1)

    site = serve(answer)
    plain, result = (crawl(Weighed, more, urls=site.urls(150)) for more in (PLAIN, {}))
    assert result.urls == plain.urls
    assert result.stats["peak"] < 1.3 * plain.stats["peak"]


@pytest.mark.slow
def test_one_spell_of_403s_does_not_slow_the_nights_after_it(serve, network):
    def answer(hit):
        return 403 if hit.index >= 60 and hit.at < 1200 else stateful.page(hit.path, delay=0.1)

    site = serve(answer, host="shop.example")
    job = {"settings": {"RESILIENCE_JOURNAL": "journal", **INFO}, "urls": site.urls(150)}
    assert crawl(**job).urls == sorted(site.urls(150))
    for _night in range(2):
        network.sleep(86400)
        result = crawl(**job)
        assert result.urls == sorted(site.urls(150))
        assert result.seconds < 10  # plain Scrapy takes 3


# The allowances themselves.


def got(path, status=200, *, method="GET", header=None, waited=None, **traits):
    headers = Message()
    if header:
        headers[header] = "x"
    hit = Hit(method, path, headers, b"", 0, status=status, cancelled=waited)
    return Exchange(hit, hit.route, **{"independent": True, **traits})


GOOD = [got(f"/p/{n}") for n in range(10)]
MIXED = [got(f"/p/{n}", barren=n % 3 == 1) for n in range(21)]
BARREN, FAILED, POSTED = got("/p/x", barren=True), got("/p/x", 500), got("/w", 500, method="POST")
IN_A_CHAIN = replace(BARREN, independent=False)


@pytest.mark.parametrize(
    ("plain", "more", "fault"),
    [
        (GOOD, [GOOD[0]], "sent again"),
        (GOOD, [got("/robots.txt")], "not the spider's"),
        ([FAILED], [FAILED] * 5, None),
        ([POSTED] * 3, [POSTED], "more attempts"),
        ([*GOOD, BARREN], [BARREN], None),
        ([*MIXED, BARREN], [BARREN], "sent again"),
        ([BARREN], [BARREN], "sent again"),
        ([*GOOD, IN_A_CHAIN], [IN_A_CHAIN], "sent again"),
        ([FAILED], [got("/p/x", waited=10)], None),
        ([FAILED], [got("/p/x", waited=9)], "broken off"),
        ([FAILED], [got("/p/x", waited=60, independent=False)], "broken off"),
        ([FAILED], [got("/?1"), FAILED, got("/?2")], None),
        ([FAILED], [got("/"), got("/")], "no trouble"),
        ([*GOOD, BARREN], [got("/")], None),
        ([BARREN], [got("/")], "no trouble"),
        ([FAILED], [got("/", header="Cookie")], "no new visitor"),
    ],
)
def test_what_is_allowed(plain, more, fault):
    faults = excess(plain + more, plain, Shop([]))
    assert [fault in one for one in faults] == [True] * bool(fault)
