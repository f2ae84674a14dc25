"""RESILIENCE_LIMITS, as people write it."""

import pytest

from tests.crawl.spiders import Chain
from tests.crawl.websites import gaps
from tests.harness import crawl

pytestmark = pytest.mark.virtual_time

SPELLINGS = ["API.example.com", "https://api.example.com/", "api.example.com:443"]


def test_a_window_can_be_given_in_milliseconds(serve):
    site = serve()
    result = crawl(urls=site.urls(11), settings={"RESILIENCE_LIMITS": {"127.0.0.1": "1/500ms"}})
    assert result.urls == sorted(site.urls(11))
    assert min(gaps(site.hits)) > 0.499
    assert site.hits[-1].at < 6


@pytest.mark.parametrize("key", SPELLINGS)
def test_any_spelling_of_a_host_limits_the_crawl(serve, key):
    site = serve(host="api.example.com", scheme="https")
    crawl(urls=site.urls(5), settings={"RESILIENCE_LIMITS": {key: "2/minute"}})
    assert [hit.at // 59.9 for hit in site.hits] == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("key", [*SPELLINGS, "*.example.com"])
def test_any_spelling_of_a_host_limits_the_preflight(serve, key):
    site = serve(host="api.example.com", scheme="https")
    settings = {"RESILIENCE_LIMITS": {key: "2/minute"}, "RESILIENCE_PREFLIGHT": site.urls(1, "up")}
    result = crawl(urls=site.urls(3), settings=settings)
    assert result.urls == site.urls(3)
    assert site.hits[0].route == "up"
    times = [hit.time for hit in site.hits]
    assert min(later - earlier for earlier, later in zip(times, times[2:], strict=False)) > 59.9


@pytest.mark.slow
def test_a_limit_keeps_its_count_while_its_idle_host_is_forgotten(serve):
    api = serve(host="api.example.com")
    others = [serve(host=f"site{n}.test").urls(1)[0] for n in range(300)]
    urls = api.urls(8)
    limits = {"RESILIENCE_LIMITS": {"api.example.com": "5/hour"}}
    crawl(Chain, urls=urls[:4] + others + urls[4:], settings=limits)
    assert [hit.at // 3599 for hit in api.hits] == [0] * 5 + [1] * 3
