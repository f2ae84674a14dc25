"""The Crawl-delay is that of the agent which the site sees."""

from itertools import pairwise

import pytest

from tests.harness import Reply, crawl

pytestmark = pytest.mark.virtual_time

KEEP = {"ROBOTSTXT_OBEY": True, "RESILIENCE_CRAWL_DELAY": True}
ROBOTS = Reply(
    body="User-agent: slowbot\nCrawl-delay: 7\n\nUser-agent: quickbot\nCrawl-delay: 1\n\n"
    "User-agent: *\nCrawl-delay: 3\n"
)


class Renames:
    def process_request(self, request):
        request.headers["User-Agent"] = "SlowBot/2"


@pytest.mark.parametrize(
    ("agents", "settings", "delay"),
    [
        ([None], {}, 3),
        ([None], {"USER_AGENT": "SlowBot/2"}, 7),
        ([None], {"DEFAULT_REQUEST_HEADERS": {"User-Agent": "SlowBot/2"}}, 7),
        ([None], {"DOWNLOADER_MIDDLEWARES": {Renames: 543}}, 7),
        (["SlowBot/2"], {}, 7),
        (["QuickBot/2"], {}, 1),
        (["SlowBot/2", "QuickBot/2"], {}, 7),
        (["SlowBot/2"], {"ROBOTSTXT_USER_AGENT": "quickbot"}, 1),
    ],
)
def test_each_agent_gets_its_own_delay_and_several_the_longest(serve, agents, settings, delay):
    site = serve(lambda hit: ROBOTS if hit.path == "/robots.txt" else None)
    requests = [
        {"url": url, "headers": agent and {"User-Agent": agent}}
        for url, agent in zip(site.urls(12), agents * 12, strict=False)
    ]
    assert len(crawl(settings=KEEP | settings, urls=requests).urls) == 12
    gaps = [later.time - hit.time for hit, later in pairwise(site.hits[1:])]
    assert gaps == pytest.approx([delay] * 11, abs=0.5)
