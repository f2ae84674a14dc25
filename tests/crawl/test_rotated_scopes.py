"""A middleware of the user's that gives each request the next key, and names its scope."""

import itertools

import pytest

from tests.crawl.servers import limited
from tests.harness import crawl
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time

KEYS = ("first", "second", "third")


class Rotating:
    keys = itertools.cycle(KEYS)

    def process_request(self, request, spider=None):
        request.headers["Key"] = request.meta["resilience_scope"] = next(self.keys)


@pytest.mark.parametrize(("limit", "windows"), [(1000, 0), (10, 2)])
def test_the_crawl_runs_on_all_keys_and_keeps_to_the_limit_of_each(serve, limit, windows):
    answers = {key: limited(Fixed(limit, 60)) for key in KEYS}
    site = serve(lambda hit: answers[hit.headers["Key"]](hit))
    result = crawl(urls=site.urls(80), settings={"DOWNLOADER_MIDDLEWARES": {Rotating: 500}})
    assert result.urls == sorted(site.urls(80))
    assert {hit.headers["Key"] for hit in site.hits} == set(KEYS)
    assert not site.answered(429)
    assert result.seconds < 60 * windows + 10
    assert result.stats["scheduler/enqueued"] < 3 * 80
