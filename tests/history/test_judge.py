from collections import Counter

import pytest

from scrapy_resilience.history.census import MAX_COUNTED, Census
from scrapy_resilience.history.harvest import MAX_FIELDS, MAX_ROUTES, Harvest, RouteCounts
from scrapy_resilience.history.judge import WEEK, Usual
from tests.history import nights


@pytest.fixture(scope="module")
def scores():
    return nights.score(range(216), first_broken=WEEK)


@pytest.mark.slow
def test_under_one_in_a_hundred_healthy_nights_raises_an_alarm(scores):
    assert nights.share(scores, ["nothing"]) < 0.01


@pytest.mark.parametrize("what", nights.BREAKAGES)
def test_what_breaks_is_caught_that_night(scores, what):
    assert nights.share(scores, [what]) >= 0.95


def run(**routes):
    counts = {f"shop.example/{name}/*": RouteCounts(n, n, n, n) for name, n in routes.items()}
    return Harvest(items=sum(routes.values()), routes=counts)


def short(past, now, **options):
    return [found.text for found in Usual(past).shortfalls(now, **options)]


def test_a_news_spider_may_have_three_items_but_not_none():
    past = [run(news=n) for n in (41, 12, 30, 5, 50, 22, 17, 35)]
    assert short(past, run(news=3)) == []
    assert short(past, run()) == ["`/news/*` gave 0 items from 0 pages; it usually gives 22."]


def test_one_bad_night_that_was_learnt_does_not_excuse_none():
    past = [run(news=n) for n in (100, 98, 102, 99, 101, 2, 100, 97, 103)]
    assert short(past, run()) == ["`/news/*` gave 0 items from 0 pages; it usually gives 100."]


def test_items_that_have_moved_to_another_route_are_not_missing():
    assert short([run(product=400, brand=50)] * 9, run(p=400, brand=50)) == []


def test_items_that_a_pipeline_drops_are_missing():
    now = run(product=400)
    now.items = 0
    assert short([run(product=400)], now) == ["It gave 0 items; it usually gives 400."]


def test_one_worker_of_several_is_judged_only_by_its_shares():
    past, barren = [run(product=400)] * 9, run(product=90)
    assert short(past, barren, whole=False) == []
    barren.routes["shop.example/product/*"] = RouteCounts(90)
    assert short(past, barren, whole=False)


def test_runs_from_before_the_spider_worked_do_not_blind_it():
    assert short([run(), run(), run(product=400)], run())


@pytest.mark.parametrize(
    ("pages", "gone", "allowed"), [(130, 20, True), (100, 50, False), (50, 1, False)]
)
def test_only_a_large_first_crawl_may_have_dead_links_and_not_many(pages, gone, allowed):
    first = run(product=pages)
    first.gone = gone
    assert Usual([]).allows_gone(first) == allowed


def count(routes, item=lambda n: {"n": n}):
    census, harvest = Census(), Harvest()
    for n, route in enumerate(routes):
        name = census.name(route)
        census.item(item(n), "parse")
        census.first_item(name, f"https://{route}/{n}", item(n))
        census.page(name, 1, 0, again=False)
    harvest.add(census.harvest(), str)
    return census, harvest


def letters(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


@pytest.mark.parametrize("pages", [3, 1500])
def test_pages_with_names_of_their_own_make_one_route(pages):
    _, harvest = count(["a.example/", *(f"a.example/tea/{letters(n)}" for n in range(pages))])
    assert {name: route.pages for name, route in harvest.routes.items()} == {
        "a.example/": 1,
        "a.example/tea/*": pages,
    }


def test_a_broad_crawl_stays_bounded_and_loses_no_count():
    routes = (f"h{n // 4}.example/{letters(n)}/x" for n in range(20_000))
    census, harvest = count(routes, lambda n: {"title": "x", f"key {n}": 1})
    assert len(census.routes) <= 3 * MAX_COUNTED + 1
    assert len(harvest.routes) <= MAX_ROUTES
    assert len(harvest.filled["parse"]) <= MAX_FIELDS
    assert harvest.pages == 20_000
    assert harvest.filled["parse"]["title"] == pytest.approx(20_000, abs=23)
    assert Harvest.from_json(harvest.to_json()) == harvest


def test_zero_and_false_fill_a_field_and_blanks_do_not():
    item = {"zero": 0, "no": False, "none": None, "blank": " ", "list": [], "text": "x"}
    assert count(["a.example/"], lambda n: item)[1].filled == {
        "parse": Counter(zero=1, no=1, text=1)
    }


@pytest.mark.parametrize(
    ("title", "is_short"),
    [
        (lambda n: "Sign in" if n > 30 else letters(n), True),
        (lambda n: "Always the same", False),
        (lambda n: "No results" if n % 5 else letters(n), False),
    ],
)
def test_alike_items_are_news_only_in_a_row_and_after_others(title, is_short):
    def item(n):
        return {"url": f"https://a.example/p/*/{n}", "id": n, "title": [title(n)]}

    assert bool(short([], count(["a.example/p/*"] * 100, item)[1])) == is_short


@pytest.mark.parametrize("first", range(300, 304))
@pytest.mark.parametrize("alike", [19, 20])
@pytest.mark.parametrize("name", [str, lambda text: [text, "tea"]])
def test_a_run_of_alike_items_is_counted_exactly_late_in_a_crawl(first, alike, name):
    def item(n):
        return {"id": n, "title": name("Sign in" if 0 <= n - first < alike else letters(n))}

    _, harvest = count(["a.example/p/*"] * 400, item)
    assert harvest.routes["a.example/p/*"].streak == alike
    assert bool(short([], harvest)) == (alike == 20)


@pytest.mark.parametrize(
    ("size", "is_short"),
    [(4096, False), (0, True), (None, True), ("Sign in", True), ([1, 2], True)],
)
def test_items_that_their_urls_name_may_be_of_one_size(size, is_short):
    def item(n):
        return {"path": f"p/*/{n}", "size": 1000 + n if n < 70 else size, "type": "file"}

    assert bool(short([], count(["a.example/p/*"] * 100, item)[1])) == is_short


@pytest.mark.parametrize("healthy", [1, 2, 10])
def test_a_bad_share_that_was_learnt_does_not_hide_a_worse_one(healthy):
    def night(items):
        return Harvest(items=items, routes={"a.example/p/*": RouteCounts(104, *[items] * 3)})

    past = [*[night(104)] * healthy, night(64)]
    assert short(past, night(24))
    assert not short(past, night(60))
