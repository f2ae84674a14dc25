"""Broad crawls."""

from collections import Counter

import pytest

from scrapy_resilience.crawl import directory
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.waiting import queue
from tests.crawl.spiders import AllAtOnce
from tests.harness import REFUSE, Reply, crawl

pytestmark = pytest.mark.virtual_time


class Counting(AllAtOnce):
    async def start(self):
        queue.MAX_LANES = directory.MAX_IDLE = 4  # reached within a short crawl
        async for request in super().start():
            yield request

    def parse(self, response):
        yield {"url": response.url, "scopes": len(list(Controller.of(self.crawler).scopes))}


def three_pages_on_each(serve, hosts):
    sites = [serve(lambda hit: Reply(delay=0.1), host=f"site{n}.test") for n in range(hosts)]
    return [url for site in sites for url in site.urls(3)]


def test_hosts_that_wait_their_turn_have_no_scope_yet(serve):
    urls = three_pages_on_each(serve, 50)
    result = crawl(Counting, {"CONCURRENT_REQUESTS": 4}, urls=urls)
    assert result.urls == sorted(urls)
    assert max(item["scopes"] for item in result.items) < 25


@pytest.mark.parametrize("addons", [{"scrapy_resilience.Addon": 100}, {}], ids=["add-on", "plain"])
def test_hosts_that_wait_their_turn_are_kept_in_the_job(serve, addons):
    urls, job = three_pages_on_each(serve, 20), {"JOBDIR": "job", "CONCURRENT_REQUESTS": 2}
    first = crawl(Counting, {**job, "CLOSESPIDER_PAGECOUNT": 5}, urls=urls)
    second = crawl(settings={**job, "ADDONS": addons}, urls=[])
    assert len(first.urls) < 20
    assert sorted(first.urls + second.urls) == sorted(urls)


def test_a_host_that_never_answers_gets_only_scrapys_retries(serve):
    tried = Counter()

    def dead(hit):
        tried[hit.host] += 1
        return REFUSE

    urls = three_pages_on_each(serve, 10)
    urls[::10] = [serve(dead, host=f"dead{n}.test").urls(1)[0] for n in range(3)]
    result = crawl(urls=urls)
    assert (len(result.urls), len(result.failed), result.reason) == (27, 3, "finished")
    assert list(tried.values()) == [3] * 3
