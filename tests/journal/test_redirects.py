"""A callback raises on a page that was reached by a redirect."""

from pathlib import Path

import pytest

from tests.harness import Pages, Reply, crawl

pytestmark = pytest.mark.virtual_time


def moving(moves, links=""):
    def answer(hit):
        if hit.path in moves:
            return Reply(302, headers={"Location": moves[hit.path]})
        return Reply(body=links if hit.path == "/list" else "page")

    return answer


def test_the_wanted_page_is_replayed_through_the_same_redirects(project, serve):
    site = serve(moving({"/a": "/b", "/b": "/c"}))
    Path("callback-is-broken").touch()
    project.crawl("links", base=site.url, paths="/a")
    assert [entry["url"] for entry in project.lost()] == [f"{site.url}/a"]
    project.replay("links", base=site.url)
    assert [entry["url"] for entry in project.lost("--run", "all")] == [f"{site.url}/a"]
    Path("callback-is-broken").unlink()
    assert project.replay("links", base=site.url).items == [{"path": "/c"}]
    assert project.passes("all")


class Fails(Pages):
    def parse(self, response):
        if not response.text.startswith("/"):
            raise ValueError("no price")
        yield from response.follow_all(response.text.split(), meta=response.meta)


def test_redirects_that_came_along_with_meta_are_not_the_pages_own(project, serve):
    site = serve(moving({"/start": "/list", "/b": "/c"}, links="/a /b"))
    crawl(Fails, {"RESILIENCE_JOURNAL": project.folder}, urls=[f"{site.url}/start"])
    assert sorted(entry["url"] for entry in project.lost()) == [f"{site.url}/a", f"{site.url}/b"]


def test_a_post_that_redirects_to_its_result_is_not_what_is_recorded(project, serve):
    site = serve(moving({"/order": "/receipt"}))
    post = {"url": f"{site.url}/order", "method": "POST"}
    crawl(Fails, {"RESILIENCE_JOURNAL": project.folder}, urls=[post])
    (entry,) = project.lost()
    assert (entry["method"], entry["url"]) == ("GET", f"{site.url}/receipt")
