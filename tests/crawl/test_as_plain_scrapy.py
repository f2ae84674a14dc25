"""What a project gets from plain Scrapy, it gets with the add-on."""

import json
from random import Random

import pytest

from tests.harness import Pages, Reply, crawl

pytestmark = pytest.mark.virtual_time


def challenging(status):
    """Three attempts in ten, and the same ones for every client."""
    headers = {"cf-mitigated": "challenge", "Server": "cloudflare", "Content-Type": "text/html"}

    def answer(hit):
        unlucky = Random(f"{hit.path} {hit.attempt}").random() < 0.3
        return Reply(status, "Just a moment...", headers) if unlucky else None

    return answer


class RetriesForbidden:
    def process_response(self, request, response):
        return request.replace(dont_filter=True) if response.status == 403 else response


@pytest.mark.slow
def test_the_projects_middleware_sees_challenges(serve):
    site = serve(challenging(403))
    settings = {"DOWNLOADER_MIDDLEWARES": {RetriesForbidden: 543}}
    result = crawl(settings=settings, urls=site.urls(100))
    assert result.urls == sorted(site.urls(100))
    assert "100 of 100 requests succeeded" in result.log
    assert result.seconds < 60


def test_a_challenge_on_429_costs_no_page_that_plain_scrapy_gets(serve):
    site = serve(challenging(429))
    plain = crawl(settings={"ADDONS": {}}, urls=site.urls(100))
    site.counts.clear()
    assert len(plain.urls) > 90
    assert set(crawl(urls=site.urls(100)).urls) >= set(plain.urls)


class DumpsMeta(Pages):
    def parse(self, response):
        yield {"url": response.url, "meta": json.dumps(response.meta)}


def test_meta_can_be_written_as_json(serve):
    def answer(hit):
        if hit.attempt == 1 and hit.number % 5 == 0:
            return 503
        headers = {"X-RateLimit-Limit": 100, "X-RateLimit-Remaining": 99 - hit.index}
        return Reply(headers=headers)

    site = serve(answer)
    assert crawl(DumpsMeta, urls=site.urls(20)).urls == sorted(site.urls(20))


@pytest.mark.parametrize("pages", [1, 15])
def test_dead_hosts_are_logged_at_the_give_up_level(serve, pages):
    site = serve()
    dead = [f"http://dead{n}.example/{page}" for n in range(3) for page in range(pages)]
    result = crawl(settings={"RETRY_GIVE_UP_LOG_LEVEL": "WARNING"}, urls=site.urls(10) + dead)
    assert (result.urls, result.failed) == (site.urls(10), sorted(dead))
    assert "log_count/ERROR" not in result.stats
    assert result.stats["log_count/WARNING"] >= 3


@pytest.mark.parametrize(
    ("path", "settings", "sent"),
    [
        ("/stores/getAllStores", {}, 2),
        ("/stores", {}, 2),
        ("/stores", {"RESILIENCE_STRICT_POSTS": True}, 1),
        ("/search", {"RESILIENCE_STRICT_POSTS": True}, 2),
        ("/cart/add", {}, 1),
    ],
)
def test_an_anonymous_post_is_repeated_after_a_502_unless_it_may_write(serve, path, settings, sent):
    site = serve(lambda hit: 502 if hit.method == "POST" and hit.attempt == 1 else None)
    post = {"url": site.url + path, "method": "POST", "body": '{"country": "DE"}'}
    result = crawl(settings=settings, urls=[post])
    assert (site.counts[path], len(result.urls), len(result.failed)) == (sent, sent - 1, 2 - sent)
