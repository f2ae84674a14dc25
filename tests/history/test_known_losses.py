import json

import pytest

from tests.harness import Reply
from tests.history.conftest import html, products

pytestmark = pytest.mark.virtual_time


def known(project):
    return [(c["count"], c["status"]) for c in json.loads(project.failures("--json").out)["known"]]


def passes(project):
    return project.failures("--check", "--run", "all").exit_code == 0


def test_a_dead_link_is_listed_but_fails_only_when_it_is_new(project, shop, night):
    night()
    shop.pages["/product/3"] = Reply(410)
    night()
    assert not passes(project)
    project.replay("shop")
    assert not passes(project)
    for _ in range(2):
        night()
        assert (passes(project), known(project)) == (True, [(1, 410)])
    assert f"GET {shop.url}/product/3" in project.failures().out
    assert "Nothing to replay" in project.replay("shop").out


def test_new_dead_links_pass_while_their_share_is_usual(project, shop, night):
    shop.products = 40
    for first, count, expected in ((0, 2, None), (10, 3, True), (20, 12, False)):
        shop.pages = dict.fromkeys(products(first + count, first), Reply(404))
        night()
        assert expected in (None, project.failures("--check").exit_code == 0)


def test_a_first_large_crawl_may_have_some_dead_links_and_a_login_is_one(project, shop, night):
    shop.products, shop.pages = 110, dict.fromkeys(products(5), Reply(404))
    links = '<h1>Tea</h1><a href="/signin"></a><a href="/product/500"></a>'
    shop.pages |= {"/signin": Reply(401), "/product/500": Reply(401), "/product/7": html(links)}
    night(spider="crawler")
    assert sorted(known(project)) == [(1, 401), (5, 404)]
    assert [row["url"] for row in project.lost()] == [f"{shop.url}/product/500"]


def test_a_site_that_is_all_gone_is_never_a_known_loss(project, shop, night):
    shop.pages["/"] = Reply(404)
    night(), night()
    assert not passes(project)


def test_any_other_loss_can_be_dismissed_for_as_long_as_it_lasts(project, shop, night):
    shop.pages = {"/product/1": Reply(400), "/product/2": Reply(451), "/product/3": Reply(451)}
    night()
    assert "Dismissed 2 lost requests" in project.failures("--dismiss", "--code", "451").out
    (left,) = project.lost()
    assert project.failures(left["request_id"], "--dismiss").exit_code == 0
    assert project.failures("--dismiss").exit_code == 1
    assert passes(project)
    night(), night()
    assert (passes(project), sorted(known(project))) == (True, [(1, 400), (2, 451)])
    broken, shop.pages = shop.pages, {}
    night()
    shop.pages = broken
    night()
    assert len(project.lost()) == 3
