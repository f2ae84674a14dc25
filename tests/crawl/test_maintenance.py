"""A site that redirects everything to a maintenance page for a while, and serves that with 200."""

import pytest

from tests.crawl.spiders import Chain
from tests.crawl.websites import page
from tests.harness import Pages, Reply, crawl
from worlds.sites import REAL, html

pytestmark = pytest.mark.virtual_time


def moved(target):
    return Reply(302, headers={"Location": target}, delay=0.05)


def in_maintenance(inner=page, *, since=1, until=9, target="/maintenance.html"):
    def answer(hit):
        if hit.path == target:
            return Reply(body=html("Shop", "Nous revenons."))
        return moved(target) if since < hit.at < until else inner(hit)

    return answer


class Extracts(Pages):
    def parse(self, response):
        if REAL in response.text:
            yield {"url": response.url}


class Paginates(Chain):
    def parse(self, response):
        if REAL in response.text:
            yield from super().parse(response)


def test_a_pagination_goes_on_afterwards(serve):
    urls = serve(in_maintenance()).urls(30)
    result = crawl(Paginates, urls=urls)
    assert (result.urls, result.stats["resilience/lost"]) == (sorted(urls), 0)


def test_short_links_arrive_and_teach_no_limit(serve):
    def shop(hit):
        return moved(f"/post{hit.number}/") if hit.route == "page" else page(hit)

    site = serve(in_maintenance(shop, until=13))
    result = crawl(Extracts, urls=site.urls(150))
    assert result.urls == sorted(f"{site.url}/post{n}/" for n in range(150))
    assert result.stats["resilience/lost"] == 0
    assert "bans after" not in result.log


@pytest.mark.parametrize(
    ("path", "body", "outcome"),
    [("/search", "q={}", "failed"), ("/comments/add", "comment={}", "unknown")],
)
def test_posts_are_recorded_and_not_sent_again(serve, path, body, outcome):
    site = serve(in_maintenance(since=0.5))
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    posts = [
        {"url": site.url + path, "method": "POST", "headers": form, "body": body.format(n)}
        for n in range(80)
    ]
    result = crawl(Extracts, urls=posts)
    assert site.counts[path] == 80
    assert 0 < result.stats[f"resilience/lost/{outcome}"] == 80 - len(result.urls)
    assert result.stats["resilience/lost"] == 80 - len(result.urls)


@pytest.mark.parametrize(("path", "lost"), [("/search", 1), ("/logout", 0)])
def test_a_post_that_is_sent_to_the_login_form_is_lost_if_it_reads(serve, path, lost):
    site = serve(lambda hit: page(hit) if hit.path == "/login" else moved("/login"))
    post = {"url": site.url + path, "method": "POST", "cookies": {"session": "k7Qw2Zr9Lp4x"}}
    form = {"headers": {"Content-Type": "application/x-www-form-urlencoded"}, "body": "q=1" * lost}
    assert crawl(urls=[post | form]).stats.get("resilience/lost", 0) == lost
