"""Stopping in a wait, and resuming from JOBDIR."""

import pytest
import scrapy

from tests.crawl.servers import limited, spell, wait_for
from tests.crawl.spiders import AllAtOnce
from tests.harness import Pages, Reply, crawl, start_crawl
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time

JOB = {"JOBDIR": "job"}
PLAIN = {"ADDONS": {}}


def stop_when(run, text):
    return run.until(text).interrupt().wait(timeout=3)


@pytest.mark.parametrize(
    ("trouble", "sign"),
    [
        (wait_for(600), "it refuses requests"),
        (Reply(500), "it keeps failing"),
        (Reply(500, headers={"Retry-After": 4}), "Retrying"),
    ],
    ids=["wait", "breaker", "backoff"],
)
@pytest.mark.parametrize("resume_with", [{}, PLAIN], ids=["addon", "plain"])
def test_a_stopped_job_loses_and_doubles_nothing(serve, network, trouble, sign, resume_with):
    site = serve(spell(10, 600, trouble))
    first = stop_when(start_crawl(urls=site.urls(40), settings=JOB), sign)
    network.sleep(600)
    second = crawl(urls=site.urls(40), settings=JOB | resume_with)
    assert sorted(first.urls + second.urls) == sorted(site.urls(40))
    assert "resilience/lost" not in first.stats


def test_a_resumed_job_still_honours_the_servers_wait(serve):
    site = serve(limited(Fixed(8, 1800)))
    first = stop_when(start_crawl(urls=site.urls(16), settings=JOB), " waits ")
    second = crawl(urls=site.urls(16), settings=JOB)
    assert (len(first.urls), len(second.urls), len(site.hits)) == (8, 8, 16)


@pytest.mark.parametrize("queue", ["DownloaderAwarePriorityQueue", "ScrapyPriorityQueue"])
def test_a_job_begun_without_the_addon_resumes_with_it(serve, queue):
    sites = serve(lambda hit: Reply(delay=1)), serve(lambda hit: Reply(delay=1))
    urls = sites[0].urls(40) + sites[1].urls(40)
    settings = {"CLOSESPIDER_ITEMCOUNT": 10, "SCHEDULER_PRIORITY_QUEUE": f"scrapy.pqueues.{queue}"}
    first = crawl(urls=urls, settings=JOB | PLAIN | settings)
    second = crawl(urls=urls, settings=JOB)
    assert second.stats["scheduler/dequeued/disk"] > 10
    assert sorted(first.urls + second.urls) == sorted(urls)


def test_the_requests_of_a_given_up_scope_stay_in_the_job(serve, network):
    site = serve(spell(5, 86400, wait_for(86400)))
    first = crawl(urls=site.urls(30), settings=JOB)
    assert (first.reason, first.failed, first.stats["resilience/kept"]) == (
        "quota_exhausted",
        [],
        25,
    )
    network.sleep(86400)
    assert sorted(first.urls + crawl(urls=site.urls(30), settings=JOB).urls) == sorted(
        site.urls(30)
    )


def test_without_a_job_what_was_waiting_is_recorded(serve):
    site = serve(spell(3, 600, wait_for(600)))
    run = start_crawl(urls=site.urls(20), settings={"CONCURRENT_REQUESTS": 1})
    stats = stop_when(run, " waits ").stats
    refused = len(site.answered(429))
    assert stats["resilience/lost/cancelled"] == refused <= 2
    assert stats["resilience/lost/unsent"] == 17 - refused


def test_a_healthy_crawl_that_is_cut_short_has_lost_nothing(serve):
    result = crawl(AllAtOnce, {"CLOSESPIDER_ITEMCOUNT": 20}, urls=serve().urls(200))
    assert len(result.urls) < 200
    assert "resilience/lost" not in result.stats
    assert result.stats["resilience/left"] == result.stats["scheduler/enqueued"] - len(result.urls)


class Unstorable(Pages):
    async def start(self):
        yield scrapy.Request(self.urls[0], lambda response: None)


def test_a_retry_that_cannot_be_stored_in_the_job_is_recorded(serve):
    site = serve(lambda hit: Reply(500, headers={"Retry-After": 600}))
    result = stop_when(start_crawl(Unstorable, JOB, urls=site.urls(1)), "Retrying")
    assert result.stats["resilience/lost/cancelled"] == 1
    assert "Traceback" not in result.log


def test_a_retry_that_cannot_be_stored_in_the_job_is_still_sent(serve):
    site = serve(lambda hit: 500 if hit.attempt == 1 else None)
    crawl(Unstorable, JOB, urls=site.urls(1))
    assert [hit.status for hit in site.hits] == [500, 200]


class Stubborn(Pages):
    def failed(self, failure):
        yield from super().failed(failure)
        if self.copies:
            yield failure.request.replace(dont_filter=True)
        else:
            yield scrapy.Request(failure.request.url, errback=self.failed, dont_filter=True)


@pytest.mark.parametrize("copies", [True, False])
def test_an_errback_that_yields_the_request_again_cannot_keep_the_crawl_open(serve, copies):
    site = serve(lambda hit: wait_for(86400))
    result = crawl(Stubborn, urls=site.urls(10), copies=copies)
    assert result.reason == "quota_exhausted"
    assert set(result.failed) == set(site.urls(10))
