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
    shop.products = 100
    for first, count, expected in ((0, 3, None), (10, 4, True), (20, 16, False)):
        shop.pages = dict.fromkeys(products(first + count, first), Reply(404))
        night()
        assert expected in (None, project.failures("--check").exit_code == 0)


@pytest.mark.parametrize(("dead", "expected"), [(20, True), (50, False)])
def test_a_first_large_crawl_may_have_some_dead_links(project, shop, night, dead, expected):
    shop.products, shop.pages = 150, dict.fromkeys(products(dead), Reply(404))
    night()
    assert (passes(project), known(project)) == (expected, [(dead, 404)] * expected)


@pytest.mark.parametrize(("path", "expected"), [("/signin", True), ("/product/500", False)])
def test_a_link_to_an_http_login_is_a_dead_link(project, shop, night, path, expected):
    shop.products = 150
    shop.pages = {path: Reply(401), "/product/1": html(f'<h1>Tea</h1><a href="{path}"></a>')}
    night(spider="crawler")
    assert passes(project) == expected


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
