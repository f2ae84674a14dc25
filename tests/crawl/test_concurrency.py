"""Finding how many requests a small server takes at once, below a high ceiling."""

import heapq

import pytest

from tests.crawl.websites import Reader, assert_complete, by_chance, page
from tests.harness import DROP, Reply, crawl

pytestmark = pytest.mark.virtual_time

HIGH = {"CONCURRENT_REQUESTS": 64, "CONCURRENT_REQUESTS_PER_DOMAIN": 64}
#: The share of the ideal speed that is promised, and the seconds that finding it may take besides.
SPEED, SEARCH = 0.85, 5


class Busy:
    """Answers by ``reply(hit, others)``, given the number of requests that it is working on."""

    def __init__(self, reply):
        self.reply, self.ends = reply, []

    def __call__(self, hit):
        self.ends = [end for end in self.ends if end > hit.time]
        reply = self.reply(hit, len(self.ends))
        self.ends.append(hit.time + reply.delay)
        return reply


@pytest.mark.parametrize(
    "refusal", [Reply(503), Reply(429), Reply(403), DROP], ids=["503", "429", "403", "drop"]
)
def test_a_cap_on_connections_is_found(serve, refusal):
    site = serve(Busy(lambda hit, others: page(hit, delay=1) if others < 3 else refusal))
    result = crawl(Reader, HIGH, urls=site.urls(120))
    assert_complete(result, site.urls(120))
    assert result.seconds < 120 / 3 / SPEED + SEARCH
    assert len(site.hits) < 2 * 120
    assert "3 requests at once" in result.stats[f"resilience/conclusions/{site.url}"]


def test_a_small_pool_behind_an_impatient_gateway_is_not_flooded(serve):
    free_at = [0.0] * 2

    def answer(hit):
        done = max(hit.time, free_at[0]) + 0.5
        heapq.heapreplace(free_at, done)  # the work is done even if the gateway gives up
        return page(hit, delay=done - hit.time) if done - hit.time < 2 else Reply(504, delay=2)

    site = serve(answer)
    result = crawl(Reader, HIGH, urls=site.urls(300))
    assert_complete(result, site.urls(300))
    assert result.seconds < 300 / 4 / SPEED + SEARCH


@pytest.mark.slow
def test_a_server_that_only_gets_slower_is_given_less(serve):
    site = serve(Busy(lambda hit, others: page(hit, delay=0.3 * max(1, (others + 1) / 4) ** 2)))
    result = crawl(Reader, HIGH, urls=site.urls(600))
    assert_complete(result, site.urls(600))
    assert result.seconds < 3 * 600 * 0.3 / 4  # at the ceiling it takes 16 times the ideal


def test_a_strong_server_gets_the_whole_ceiling_beside_a_weak_one(serve):
    crowds = []
    weak = serve(Busy(lambda hit, others: page(hit, 1) if others < 2 else Reply(503)), "weak.test")
    strong = serve(Busy(lambda hit, others: crowds.append(others + 1) or page(hit, 1)), "big.test")
    urls = weak.urls(30) + strong.urls(300)
    assert_complete(crawl(Reader, HIGH | {"CONCURRENT_REQUESTS_PER_DOMAIN": 32}, urls=urls), urls)
    assert max(crowds) == 32
    assert strong.hits[-1].at < 300 / 32 / SPEED + SEARCH


@pytest.mark.slow
def test_a_cap_is_kept_through_failures_that_come_by_chance(serve):
    flaky = by_chance(0.15, Reply(502, delay=0.4), lambda hit: page(hit, delay=0.4))
    site = serve(Busy(lambda hit, others: flaky(hit) if others < 3 else Reply(503)))
    result = crawl(Reader, HIGH, urls=site.urls(400))
    assert_complete(result, site.urls(400))
    assert len(site.answered(503)) < 60
    assert result.seconds < 400 / 0.85 * 0.44 / 3 / 0.6


@pytest.mark.slow
def test_a_slow_server_that_thrashes_is_followed_below_the_first_crowd(serve):
    site = serve(Busy(lambda hit, others: page(hit, delay=max(1, (others + 1) / 2) ** 2)))
    result = crawl(Reader, urls=site.urls(600))
    assert "2 requests at once" in result.stats[f"resilience/conclusions/{site.url}"]


@pytest.mark.parametrize(("count", "ceiling", "waves"), [(8, 8, 1), (200, 64, 4)])
def test_a_short_job_on_a_healthy_site_takes_no_more_waves_than_it_must(
    serve, count, ceiling, waves
):
    site = serve(lambda hit: Reply(delay=0.5))
    settings = {"CONCURRENT_REQUESTS": ceiling, "CONCURRENT_REQUESTS_PER_DOMAIN": ceiling}
    assert len(crawl(settings=settings, urls=site.urls(count)).urls) == count
    assert site.hits[-1].at // 0.5 == waves - 1
