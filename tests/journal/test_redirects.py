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


PASS = "/.within.website/x/cmd/anubis/api/pass-challenge"
HTML = {"Content-Type": "text/html"}


def anubis(path, status=200, refresh=""):
    script = '<script id="anubis_challenge" type="application/json">"4f1c"</script>'
    return Reply(status, f"<html><head>{refresh}{script}</head><body>{path}</body></html>", HTML)


def refreshing(hit):
    target = f"{PASS}?challenge=4f1c&amp;redir={hit.path}"
    return anubis(hit.path, refresh=f'<meta http-equiv="refresh" content="2; url={target}">')


def redirecting(hit):
    return Reply(302, headers={"Location": f"{PASS}?redir={hit.path}"})


@pytest.mark.parametrize(
    ("leads", "pages", "refusal"),
    [
        (refreshing, 1, anubis("Oh noes!")),
        (redirecting, 12, anubis("Oh noes!", 403)),
        (refreshing, 12, 500),
    ],
)
def test_the_page_is_recorded_and_not_the_challenge_that_it_led_to(
    project, serve, leads, pages, refusal
):
    site = serve(lambda hit: refusal if hit.path.startswith(PASS) else leads(hit))
    paths = [f"/page/{n}" for n in range(pages)]
    project.crawl("links", base=site.url, paths=",".join(paths))
    assert sorted(entry["url"] for entry in project.lost()) == sorted(site.urls(pages))
    site.answer = lambda hit: None
    replayed = project.replay("links", "-y", base=site.url).items
    assert sorted(item["path"] for item in replayed) == sorted(paths)
    assert project.passes("all")


@pytest.mark.parametrize(("answer", "recorded"), [(anubis("No", 403), 0), (404, 0), (503, 1)])
def test_a_target_on_another_host_is_recorded_only_if_it_may_heal(project, serve, answer, recorded):
    other = serve(lambda hit: answer, host="cdn.example")
    site = serve(moving({"/a": f"{other.url}/b"}))
    project.crawl("links", base=site.url, paths="/a")
    assert [entry["url"] for entry in project.lost()] == [
        [f"{site.url}/a", f"{other.url}/b"][recorded]
    ]


def test_a_get_that_acts_is_not_recorded_for_the_failure_of_its_target(project, serve):
    moves = moving({"/vote": "/thanks"})
    site = serve(lambda hit: 404 if hit.path == "/thanks" else moves(hit))
    vote = {"url": f"{site.url}/vote", "meta": {"resilience_idempotent": False}}
    crawl(Pages, {"RESILIENCE_JOURNAL": project.folder}, urls=[vote])
    assert [entry["url"] for entry in project.lost()] == [f"{site.url}/thanks"]


def test_a_replay_that_meets_the_challenge_again_keeps_the_page_once(project, serve):
    site = serve(lambda hit: 403 if hit.path.startswith(PASS) else refreshing(hit))
    project.crawl("links", base=site.url, paths="/a")
    project.replay("links", "-y", base=site.url)
    assert [entry["url"] for entry in project.lost("--run", "all")] == [f"{site.url}/a"]
