import json
import signal
from pathlib import Path

import pytest

from tests.harness import Reply, eventually
from tests.history.conftest import html, paths, products

pytestmark = pytest.mark.virtual_time


def gaps(project):
    return [gap["text"] for gap in json.loads(project.failures("--json").out)["gaps"]]


@pytest.mark.slow
def test_a_changed_template_fails_until_just_its_pages_are_replayed(project, shop, night):
    shop.pages["/product/7"] = html("Sold out")
    good = night()
    assert project.passes()
    shop.name_tag = "h3"
    text = "`/product/*` gave 0 items from 10 pages; it usually gives 9."
    for _ in range(2):  # It does not become usual.
        short = night()
        assert (gaps(project), project.passes()) == ([text], False)
    assert f"The crawl is incomplete. {text}" in short.log
    assert "100%" not in short.log

    assert project.replay("shop").items == []
    assert (shop.sent(), project.passes(), len(project.lost())) == (products(10), False, 10)
    Path("mended").touch()
    replay = project.replay("shop")
    assert shop.sent() == products(10)
    assert paths(short, replay) == paths(good)
    assert project.passes()
    assert project.passes("all")
    assert "Nothing to replay" in project.replay("shop").out


def test_pages_that_give_links_but_no_item_are_replayed_without_their_links(project, shop, night):
    def template(tag):
        for n in range(10):
            page = f'<{tag}>Tea {n}</{tag}><a href="/product/{(n + 1) % 10}"></a><a href="/dead">'
            shop.pages[f"/product/{n}"] = html(page)

    shop.pages["/dead"] = Reply(404)
    template("h1")
    good = night(spider="crawler")
    template("h3")
    short = night(spider="crawler")
    Path("mended").touch()
    assert paths(short, project.replay("crawler")) == paths(good)
    assert shop.sent() == products(10)
    assert project.passes("all")


def test_a_list_that_gives_no_links_is_replayed_with_all_behind_it(project, shop, night):
    good = night()
    shop.link_class = "card"
    night()
    assert gaps(project)[0].startswith(
        "`/product/*` gave 0 items from 0 pages; it usually gives 10."
    )
    assert [row["url"] for row in project.lost()] == [f"{shop.url}/"]
    Path("mended").touch()
    assert paths(project.replay("shop")) == paths(good)
    assert project.passes("all")


def test_an_empty_field_fails_until_it_is_accepted(project, shop, night):
    shop.reviews = 0
    night()
    shop.price_tag = "i"
    night()
    assert gaps(project) == ["`price` is empty in 100% of items; usually 0%."]
    assert "scrapy failures --spider shop --accept" in project.failures().out
    assert project.failures("--accept").exit_code == 0
    assert project.passes()
    assert project.failures("--accept").exit_code == 1
    night()
    assert project.passes("all")


@pytest.mark.slow
def test_half_the_items_are_short_whatever_other_runs_got_and_may_be_accepted(project, shop, night):
    night(), night()
    night("-sCLOSESPIDER_ITEMCOUNT=2", "-sCONCURRENT_REQUESTS=1")
    assert project.gaps() == []  # A run that is cut short is neither judged nor learnt.
    shop.products = 3
    night(currency="PLN")
    assert project.passes()  # Other arguments have a usual of their own.
    shop.products = 5
    night()
    assert gaps(project) == ["`/product/*` gave 5 items from 5 pages; it usually gives 10."]
    project.failures("--accept")
    night()
    assert project.passes()


def test_a_run_that_is_short_by_its_losses_is_whole_after_their_replay(project, shop, night):
    night(), night()
    shop.pages = dict.fromkeys(products(7), Reply(400))
    night()
    assert project.gaps() == ["short"]
    shop.pages = {}
    project.replay("shop")
    assert project.passes()
    assert project.sql("shop", "SELECT standing, items FROM harvests") == [("usual", 12)] * 3


def test_the_runs_of_a_job_are_judged_together(project, shop, night):
    night(), night()
    night("-sJOBDIR=job", "-sCLOSESPIDER_ITEMCOUNT=5", "-sCONCURRENT_REQUESTS=1")
    night("-sJOBDIR=job")
    assert project.passes("job")
    assert project.sql("shop", "SELECT standing, items FROM harvests") == [("usual", 12)] * 3
    night("-sJOBDIR=job")  # It is finished, so Scrapy filters out every link.
    assert project.gaps() == ["short"]


def test_a_page_that_comes_twice_counts_once(project, shop, night):
    shop.site.answer = lambda hit: (
        html("Wait") if hit.route == "product" and hit.attempt == 1 else shop.answer(hit)
    )
    night("-sRETRY_TIMES=2")
    ((counts,),) = project.sql("shop", "SELECT counts FROM harvests")
    assert json.loads(counts)["routes"]["shop.example/product/*"][:4] == [10] * 4
    assert "no. " not in counts


def test_a_barren_page_that_then_gives_its_item_counts_once(project, serve):
    site = serve(lambda hit: html("<h1>Tea</h1>" if hit.attempt > 1 else ""))
    project.crawl("twice", base=site.url)
    ((counts,),) = project.sql("twice", "SELECT counts FROM harvests")
    assert [route[:4] for route in json.loads(counts)["routes"].values()] == [[1] * 4]


def test_items_that_turn_alike_are_a_gap_on_the_first_night(project, shop, night):
    shop.products, shop.reviews = 32, 0
    shop.site.answer = lambda hit: (
        html(f"<h2>Sign in</h2>{' ' * hit.index}") if hit.index > 10 else shop.answer(hit)
    )
    night("-sCONCURRENT_REQUESTS=1", careless=1)
    assert gaps(project) == [
        "`/product/*` gave 22 items in a row that are alike in all but their URL."
    ]
    shop.site.answer, shop.name_tag = shop.answer, "h3"
    night(careless=1)
    assert project.gaps() == ["short"]


@pytest.mark.parametrize("spider", ["shop", "crawler"])
def test_a_start_url_that_redirects_off_the_site_is_a_gap(project, shop, night, serve, spider):
    parked = serve(lambda hit: html("For sale"), host="parking.example")
    shop.pages["/"] = Reply(301, headers={"Location": parked.url})
    night(spider=spider)
    assert gaps(project) == ["Every start URL redirects off the site."]


def test_a_redirect_within_the_site_or_to_its_new_home_is_none(project, shop, night, serve):
    for host, spider in (("www.shop.example", "crawler"), ("new.example", "shop")):
        home = serve(shop.answer, host=host)
        shop.site.answer = lambda hit, home=home: Reply(301, headers={"Location": home.url + "/"})
        assert len(night(spider=spider).items) == 12
        assert project.passes()


def test_a_rerun_of_a_killed_job_that_fetches_nothing_is_a_gap(project, shop, night):
    shop.pages = dict.fromkeys(products(10), Reply(delay=50))
    # Scrapy buffers the requests that it has seen, and a long crawl has written them.
    night("-sJOBDIR=other")
    run = project.start("crawl", "shop", "-sJOBDIR=job", base=shop.url).until(lambda: shop.hits)
    eventually(lambda: len(project.sql("shop", "SELECT 1 FROM runs")) == 2)
    run.interrupt(signal.SIGKILL).wait()
    for seen in Path("other").glob("requests.seen*"):
        Path("job", seen.name).write_bytes(seen.read_bytes())
    assert "its queue is lost" in night("-sJOBDIR=job").log
    assert project.gaps() == ["killed"]


def test_a_rerun_of_a_killed_job_that_fetches_all_again_is_none(project, shop, night):
    run = project.start("crawl", "twice", "-sJOBDIR=job", base=shop.url).until(lambda: shop.hits)
    eventually(lambda: Path("job/resilience-journal.id").exists())
    eventually(lambda: project.sql("twice", "SELECT 1 FROM runs"))
    run.interrupt(signal.SIGKILL).wait()
    assert len(night("-sJOBDIR=job", spider="twice").items) == 2
    assert project.passes()


@pytest.mark.parametrize(("body", "kinds"), [("%PDF-1.7", []), ("\n<!DOCTYPE html><p>", ["media"])])
def test_a_web_page_that_is_stored_as_a_pdf_is_a_gap(project, shop, night, body, kinds):
    shop.pages = {"/a.pdf": Reply(body=body), "/c.svg": Reply(body="<?xml ?><svg></svg>")}
    result = night(spider="files")
    assert project.gaps() == kinds
    assert (f"stored in place of {shop.url}/a.pdf" in result.log) == bool(kinds)


def test_a_3xx_that_is_not_followed_is_a_loss(project, shop, night):
    shop.pages = dict.fromkeys(products(6), Reply(302)) | {"/review/0": Reply(304)}
    assert "7 of 13 requests succeeded" in night().log
    assert {(row["status"], row["code"]) for row in project.lost()} == {(302, "Unfollowed")}
    shop.pages = {}
    assert paths(project.replay("shop")) == products(6)


def test_a_3xx_that_the_spider_asks_for_is_none(project, shop, night):
    shop.pages = dict.fromkeys(products(6), html("", 302))
    night("-sHTTPERROR_ALLOW_ALL=1")
    assert project.passes()


def test_a_redirect_within_a_site_that_has_a_port_is_no_gap(project, shop, serve):
    site = serve(shop.answer, host="shop.example", port=8080)
    shop.pages["/"] = Reply(302, headers={"Location": "/product/1"})
    project.crawl("crawler", base=site.url)
    assert site.counts["/product/1"] == 1
    assert project.gaps() == []
