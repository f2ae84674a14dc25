from pathlib import Path

import pytest

from tests.harness import Reply
from tests.history.conftest import PASSWORD, html, paths, products

pytestmark = pytest.mark.virtual_time
STOP = ("-sCLOSESPIDER_ITEMCOUNT=2", "-sCONCURRENT_REQUESTS=1")


@pytest.fixture
def stop(shop, night):
    """Log in, and stop with most of the products still queued."""
    shop.password, shop.reviews = PASSWORD, 0

    def crawl(**arguments):
        result = night(*STOP, spider="member", word=PASSWORD, **arguments)
        shop.sessions.clear()
        return result

    return crawl


def test_a_replay_logs_in_as_the_spider_did_or_refuses(project, shop, stop):
    stopped = stop()
    assert PASSWORD.encode() not in project.written()
    lost = len(project.lost())
    for given, why in (({}, "raises AttributeError"), ({"word": "wrong"}, "does not go on after")):
        replay = project.replay("member", **given)
        assert (replay.exit_code, replay.items) == (2, [])
        assert why in replay.log
        assert ("The crawl also had word" in replay.out) == (not given)
        assert not [path for path in shop.sent() if "product" in path]
        assert (len(project.lost()), project.passes()) == (lost, False)

    replay = project.replay("member", word=PASSWORD)
    assert paths(stopped, replay) == products(10)
    assert shop.sent() == sorted(["/", "/login", "/login", "/", *paths(replay)])
    assert project.passes("all")


@pytest.mark.slow
@pytest.mark.parametrize("careless", ["", "1"])
def test_login_forms_in_place_of_the_pages_resolve_nothing(project, shop, stop, careless):
    stopped = stop(checks="", careless=careless)
    lost = len(project.lost())
    project.replay("member", word="wrong")
    assert (len(project.lost()), project.passes()) == (lost, False)
    assert paths(stopped, project.replay("member", word=PASSWORD)) == products(10)
    assert project.passes("all")


def test_a_page_that_may_well_be_barren_is_resolved(project, shop, night):
    shop.pages = dict.fromkeys(products(3), html("Sold out")) | {"/product/9": Reply(400)}
    night()
    shop.pages["/product/9"] = html("Sold out")
    project.replay("shop")
    assert project.passes("all")


def test_crawls_with_other_arguments_are_replayed_apart(project, shop, night):
    for currency, products_, path in (("PLN", 6, "/product/5"), ("CHF", 3, "/product/2")):
        shop.products, shop.pages = products_, {path: Reply(400)}
        night(currency=currency, api_key=f"k3y-0123456789abcdef{currency}")
    assert b"k3y-" not in project.written()
    shop.pages = {}
    first, second = project.replay("shop"), project.replay("shop")
    assert "Run 1 had other arguments" in first.out
    assert [(i["path"], i["currency"]) for i in first.items + second.items] == [
        ("/product/2", "CHF"),
        ("/product/5", "PLN"),
    ]


class Listing:
    """Eight pages of five names, with a new cursor each time."""

    def __init__(self, project, shop):
        project.configure(SPIDER_MODULES=["tests.history.paging"])
        self.tag, self.links, self.refused = "h1", {}, None
        shop.site.answer = self.answer

    def answer(self, hit):
        if hit.bare_path != "/list":
            return html(f"<h1>{hit.path}</h1>")
        page = int(hit.path.partition("after=")[2].partition("-")[0] or 0)
        if page == self.refused:
            return Reply(400)
        names = "".join(f"<{self.tag}>{page}.{n}</{self.tag}>" for n in range(5))
        onward = f'<a class="link" href="/list?after={page + 1}-{hit.index}-{int(hit.time)}"></a>'
        return html(names + (onward if page < 7 else "") + self.links.get(page, ""))


@pytest.mark.slow
@pytest.mark.parametrize("unfiltered", ["", "1"])
def test_barren_pages_do_not_follow_their_fresh_cursors_again(project, shop, night, unfiltered):
    listing = Listing(project, shop)
    good = night(spider="pages", unfiltered=unfiltered)
    listing.tag = "h3"
    night(spider="pages", unfiltered=unfiltered)
    assert (project.replay("pages").items, len(shop.sent())) == ([], 8)
    Path("mended").touch()
    listing.refused = 3
    first = project.replay("pages")
    listing.refused = None
    assert paths(first, project.replay("pages")) == paths(good)
    assert len(shop.sent()) == 9
    assert project.passes("all")


def test_two_short_nights_with_fresh_cursors_give_each_item_once(project, shop, night):
    listing = Listing(project, shop)
    good = night(spider="pages")
    listing.tag = "h3"
    night(spider="pages"), night(spider="pages")
    Path("mended").touch()
    # Only the first night's cursor leads to this, so that its pages cannot just be left out.
    old = project.lost("--run", "2")[-1]["url"].removeprefix(shop.url)
    shop.site.answer = lambda hit: html("<h3>old</h3>") if hit.path == old else listing.answer(hit)
    assert paths(project.replay("pages")) == [*paths(good), "old"]
    assert project.lost("--run", "all") == []
    assert project.passes()


def test_a_barren_page_follows_the_links_that_only_the_mended_spider_finds(project, shop, night):
    listing = Listing(project, shop)
    listing.links = {
        2: '<a href="/extra/1"></a><a class="link" href="/extra/2"></a>',
        5: '<a href="/other/1"></a>',
    }
    good = night(spider="pages")
    listing.tag = "h3"
    short = night(spider="pages")
    Path("mended").touch()
    assert paths(short, project.replay("pages")) == sorted([*paths(good), "/extra/1", "/other/1"])


@pytest.mark.slow
def test_a_replay_logs_in_when_the_page_after_the_login_broke(project, shop, night):
    shop.password = PASSWORD
    good = night(spider="member", word=PASSWORD)
    shop.link_class = "card"
    night(spider="member", word=PASSWORD)
    shop.sessions.clear()
    assert "does not go on after the login" in project.replay("member", word=PASSWORD).log
    Path("mended").touch()
    assert paths(project.replay("member", word=PASSWORD)) == paths(good)
    assert project.passes("all")
