"""Replaying a spider of scrapy-redis, whose start requests are other workers' too."""

import json

import pytest
from scrapy_redis.spiders import RedisSpider

from tests.fleet.conftest import server  # noqa: F401

pytestmark = pytest.mark.virtual_time


class Worker(RedisSpider):
    name = "worker"

    async def start(self):
        for request in self.start_requests():
            yield request

    def parse(self, response):
        yield {"path": response.url.rpartition("/")[2]}


def test_a_replay_takes_nothing_off_the_list(project, flaky, server):  # noqa: F811
    def push(path):
        server.client.rpush("worker:start_urls", json.dumps({"url": f"{site.url}/{path}"}))

    site, key = flaky({"/lost": 404}), "k3y-0123456789"
    project.configure(
        SPIDER_MODULES=[__name__], REDIS_URL=server.url, MAX_IDLE_TIME_BEFORE_CLOSE=5, API_KEY=key
    )
    push(f"lost?api_key={key}")
    project.crawl("worker")
    site.mend()
    push("next")
    assert project.replay("worker").items == [{"path": f"lost?api_key={key}"}]
    assert server.client.llen("worker:start_urls") == 1
