"""How a crawl ends that cannot go on."""

import math
import time
from pathlib import Path

import pytest
import scrapy

from scrapy_resilience import signals
from scrapy_resilience.crawl import directory
from scrapy_resilience.crawl.scrapy_api import HAS_ERROR_FLAG
from tests.crawl.servers import lines, spell
from tests.crawl.spiders import AllAtOnce
from tests.harness import Pages, Reply, crawl, scrapy_command, start_crawl

pytestmark = pytest.mark.virtual_time


class Forgetful(Pages):
    async def start(self):
        directory.MAX_IDLE = 4  # reached within a short crawl
        async for request in super().start():
            yield request


def test_more_hosts_than_are_kept_in_memory_that_all_turn_to_401_end_the_crawl(serve):
    def answer(hit):
        return None if hit.path == "/page/0" and hit.attempt == 1 else 401

    sites = [serve(answer, host=f"site{n}.example") for n in range(30)]
    urls = [f"{site.url}/page/{n}" for n in range(4) for site in sites]
    result = crawl(Forgetful, {"RESILIENCE_GIVE_UP_AFTER": 1}, urls=urls)
    assert result.reason == "circuit_open"
    assert (len(result.urls), result.stats["resilience/lost"]) == (30, 30 * 3)


@pytest.mark.slow
def test_a_spent_route_and_then_a_failing_host_are_each_reported(serve):
    searches, down = [], spell(50, math.inf, 500)

    def answer(hit):
        if failure := down(hit):
            return failure
        searches.extend([hit] * (hit.route == "search"))
        limit, used = (3, len(searches)) if hit.route == "search" else (5000, hit.index + 1)
        values = {"Limit": limit, "Remaining": max(0, limit - used), "Reset": 86400 - int(hit.at)}
        headers = {f"X-RateLimit-{name}": value for name, value in values.items()}
        return Reply(429 if used > limit else 200, headers=headers, delay=1)

    site = serve(answer, host="api.example.com")
    result = crawl(urls=site.urls(5) + site.urls(10, "search") + site.urls(100)[5:])
    route, host = lines(result, "ERROR", "Giving up on")
    assert f"Giving up on {site.url} on /search/*: its quota is spent" in route
    assert f"Giving up on {site.url}: it keeps failing" in host
    assert len(result.urls) + len(result.failed) == 110


class SlowToRecord(AllAtOnce):
    """Its 3,000 requests take as long to record as 40,000 would, on any machine."""

    async def start(self):
        self.crawler.signals.connect(self.lost, signals.request_lost)
        async for request in super().start():
            yield request

    def lost(self):
        time.sleep(0.004)


@pytest.mark.slow
@pytest.mark.real_time
def test_ctrl_c_does_not_go_through_a_large_queue_after_a_single_failure(serve):
    site = serve(lambda hit: Reply(500 if hit.index == 3 else 200, delay=0.2))
    run = start_crawl(SlowToRecord, urls=site.urls(3000))
    result = run.until(lambda: len(site.hits) > 12).interrupt().wait()
    assert result.reason == "shutdown"
    assert result.stats["resilience/left"] - result.stats["resilience/unrecorded"] <= 500
    assert len(lines(result, "WARNING", "were not recorded, to stop quickly")) == 1


SPIDER = """
import scrapy
from scrapy.core import downloader

{change}

class Spider(scrapy.Spider):
    name = "spider"
    start_urls = {urls}
"""


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ("del downloader.Downloader.get_slot_key", "get_slot_key"),
        ("del downloader.Slot", "Slot"),
    ],
)
@pytest.mark.parametrize("queue", ["scrapy_resilience.", "scrapy.pqueues.Scrapy"])
def test_a_scrapy_that_lacks_a_part_stops_the_crawl_and_is_named(serve, change, part, queue):
    site = serve()
    Path("spider.py").write_text(SPIDER.format(change=change, urls=site.urls(5)))
    addon = '-sADDONS={"scrapy_resilience.Addon": 100}'
    result = scrapy_command(
        "runspider", "spider.py", addon, f"-sSCHEDULER_PRIORITY_QUEUE={queue}PriorityQueue"
    )
    if HAS_ERROR_FLAG:  # older versions let nothing set the exit code
        assert result.exit_code != 0
    assert f"cannot run on Scrapy {scrapy.__version__}, which lacks" in result.log
    assert part in result.log
    assert site.hits == []
