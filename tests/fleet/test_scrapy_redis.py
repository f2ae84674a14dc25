"""scrapy-redis's scheduler, which bypasses our queue."""

import json
import os

import pytest
from scrapy_redis.spiders import RedisSpider

from tests.crawl.servers import limited, lines, wait_for
from tests.harness import Pages, crawl, start_crawl
from worlds.handler import sleep
from worlds.limiters import Fixed

# Its scheduler talks to Redis in the event loop, so virtual time stands still meanwhile.
pytestmark = pytest.mark.virtual_time


def shared_queue(server, queue="PriorityQueue"):
    return {
        "REDIS_URL": server.url,
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "SCHEDULER_QUEUE_CLASS": f"scrapy_redis.queue.{queue}",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
    }


class CountsDequeues(Pages):
    async def start(self):
        stats = self.crawler.stats
        async for request in super().start():
            if request.url.endswith("/149"):
                stats.set_value(
                    "dequeued_during_start", stats.get_value("scheduler/dequeued/redis")
                )
            yield request


STARVES = pytest.mark.xfail(
    strict=os.environ.get("TEST_REACTOR") != "twisted",  # whose order of events can spare it
    reason="Redis sorts equal priorities by their bytes, so one deferred request of the healthy"
    " host stays behind those of the waiting host",
)


@pytest.mark.slow
@pytest.mark.parametrize("queue", [pytest.param("PriorityQueue", marks=STARVES), "FifoQueue"])
def test_a_waiting_host_starves_no_other_and_a_stop_returns_its_requests(serve, server, queue):
    waiting, healthy = serve(limited(Fixed(10, 600))), serve(host="127.0.0.2")
    settings = shared_queue(server, queue)
    run = start_crawl(CountsDequeues, settings, urls=waiting.urls(150) + healthy.urls(50))
    run.until(lambda: len(healthy.hits) == 50, timeout=5)
    size = server.client.zcard if queue == "PriorityQueue" else server.client.llen
    run.until(lambda: size("pages:requests") > 100)  # they are left for other workers
    first = run.interrupt().wait(timeout=3)
    assert (len(waiting.hits), size("pages:requests")) == (10, 140)
    assert "resilience/lost" not in first.stats
    # A round of 16 deferrals for each new start request would keep the healthy host's unread.
    assert first.stats["dequeued_during_start"] < 5 * 150

    waiting.answer = lambda hit: None
    second = crawl(settings=settings)
    assert sorted(first.urls + second.urls) == sorted(waiting.urls(150) + healthy.urls(50))


class OutlastsTheQuota(Pages):
    async def start(self):
        async for request in super().start():
            if request.url.endswith("/100"):
                while not self.crawler.stats.get_value("resilience/given_up/quota_exhausted"):
                    await sleep(1)
                await sleep(5)
            yield request


@pytest.mark.slow
@pytest.mark.parametrize("told_by", ["server", "setting"])
def test_a_spent_quota_leaves_the_rest_in_the_shared_queue(serve, server, monkeypatch, told_by):
    site = serve(lambda hit: wait_for(86400) if hit.index >= 20 else None)
    settings = shared_queue(server)
    if told_by == "setting":
        # This reactor gives no timer a turn between a request's return and its next dequeuing.
        monkeypatch.setenv("TEST_REACTOR", "twisted")
        settings["RESILIENCE_LIMITS"] = {"127.0.0.1": "20/day"}
    result = crawl(OutlastsTheQuota, settings, urls=site.urls(200))
    assert result.reason == "quota_exhausted"
    assert (len(result.urls), result.failed) == (20, [])
    assert server.client.zcard("pages:requests") == 180


class NeverEnds(Pages):
    async def start(self):
        async for request in super().start():
            yield request
        await sleep(86400)


def test_a_start_that_never_ends_is_left_with_a_warning(serve, server):
    site = serve(lambda hit: wait_for(86400) if hit.index else None)
    result = crawl(NeverEnds, shared_queue(server), urls=site.urls(3))
    assert result.reason == "quota_exhausted"
    assert len(lines(result, "WARNING", "start() has not ended")) == 1


class FromRedis(RedisSpider):
    name = "from_redis"
    max_idle_time = 1

    def parse(self, response):
        yield {"url": response.url}


@pytest.mark.slow
@pytest.mark.real_time
def test_redis_spiders_share_the_work_and_the_budget(serve, server):
    site = serve(limited(Fixed(20, 1)))
    server.client.rpush("from_redis:start_urls", *(json.dumps({"url": u}) for u in site.urls(60)))
    runs = [start_crawl(FromRedis, shared_queue(server) | server.settings) for _ in range(2)]
    assert sorted(url for run in runs for url in run.wait().urls) == sorted(site.urls(60))
    assert len(site.answered(429)) <= 2  # what goes before a worker's first answer is not claimed
