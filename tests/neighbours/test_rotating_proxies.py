"""scrapy-rotating-proxies, with tinyproxy."""

import pytest

from tests.crawl.servers import QUICK, limited, lines, spell, wait_for
from tests.harness import crawl
from tests.neighbours.support import require, require_package
from tests.proxies.servers import EXIT_ADDRESS, Target, Tinyproxy, dead_proxy, find_tinyproxy
from worlds.limiters import Fixed


@pytest.fixture
def start():
    require_package("rotating_proxies", reactors=["asyncio", "twisted"])
    require(find_tinyproxy(), "tinyproxy")
    servers = []

    def start(cls, *args):
        servers.append(cls(*args))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def rotating(proxies, **settings):
    middlewares = {
        "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
        "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
    }
    return {
        **QUICK,
        "DOWNLOADER_MIDDLEWARES": middlewares,
        "ROTATING_PROXY_LIST": proxies,
        **settings,
    }


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_dead_proxies_lose_nothing_and_leave_the_hosts_breaker_closed(start, scheme):
    site = start(Target, lambda hit: None, scheme)
    proxies = [start(Tinyproxy).url, *(dead_proxy() for _ in range(12))]
    result = crawl(urls=site.urls(40), settings=rotating(proxies))
    assert result.urls == sorted(site.urls(40))
    assert site.peers == {EXIT_ADDRESS}
    assert "resilience/breaker/opened" not in result.stats


def test_the_rate_limit_is_kept_so_that_no_proxy_is_taken_for_banned(start):
    site = start(Target, limited(Fixed(8, 2)))
    result = crawl(urls=site.urls(10), settings=rotating([start(Tinyproxy).url]))
    assert result.urls == sorted(site.urls(10))
    assert len(site.hits) == 10
    assert "proxies/dead" not in result.stats


def test_an_outage_loses_nothing(start):
    site = start(Target, spell(10, 3, 500))
    proxies = [start(Tinyproxy).url for _ in range(2)]
    result = crawl(urls=site.urls(40), settings=rotating(proxies))
    assert result.urls == sorted(site.urls(40))
    assert site.peers == {EXIT_ADDRESS}


def test_the_canary_is_not_tied_to_a_proxy_that_has_died(start):
    """The last good page came through a proxy that then dies, as a run of broken pages begins."""
    first, second = start(Tinyproxy), start(Tinyproxy)
    second.kill()

    def answer(hit):
        if "bad" in hit.path and first.process.poll() is None:
            first.kill()
            second.start()
        return 500 if "bad" in hit.path else None

    site = start(Target, answer)
    good, bad = site.urls(10), site.urls(8, "bad")
    settings = rotating([first.url, second.url], CONCURRENT_REQUESTS=1, RESILIENCE_GIVE_UP_AFTER=3)
    result = crawl(urls=good + [{"url": url, "priority": -9} for url in bad], settings=settings)
    assert (result.urls, result.failed, result.reason) == (good, bad, "finished")


def test_a_broken_page_gets_as_many_attempts_as_without_the_addon(start):
    ours, plain = (start(Target, lambda hit: 500 if "bad" in hit.path else None) for _ in range(2))
    settings = rotating([start(Tinyproxy).url], RETRY_TIMES=2)
    result = crawl(urls=ours.urls(3) + ours.urls(1, "bad"), settings=settings)
    crawl(urls=plain.urls(3) + plain.urls(1, "bad"), settings={**settings, "ADDONS": {}})
    assert ours.counts["/bad/0"] == plain.counts["/bad/0"] == 8
    assert result.failed == ours.urls(1, "bad")


def test_the_start_says_that_a_second_pool_is_not_used(start):
    site, proxy = start(Target), start(Tinyproxy)
    settings = rotating([proxy.url], RESILIENCE_PROXIES=[dead_proxy()])
    result = crawl(urls=site.urls(3), settings=settings)
    assert result.urls == site.urls(3)
    assert "ROTATING_PROXY_LIST" in lines(result, "WARNING", "RESILIENCE_PROXIES")[0]


def test_addresses_that_the_host_has_banned_do_not_stop_the_others(start):
    """Each site plays a proxy, along with the host as that proxy sees it."""
    working, banned = start(Target), [start(Target, lambda hit: wait_for(86400)) for _ in range(3)]
    urls = start(Target).urls(40)
    result = crawl(urls=urls, settings=rotating([site.url for site in [working, *banned]]))
    assert (result.urls, result.reason) == (sorted(urls), "finished")
    assert any(site.hits for site in banned)


def test_a_refusal_that_every_address_gets_is_waited_out(start):
    site = start(Target, spell(10, 2, wait_for(2)))
    result = crawl(urls=site.urls(60), settings=rotating([start(Tinyproxy).url for _ in range(3)]))
    assert result.urls == sorted(site.urls(60))
    assert len(site.answered(429)) <= 32


@pytest.mark.virtual_time
@pytest.mark.parametrize("broken", [11, 15, 20])
def test_no_page_waits_for_a_dead_proxy_that_the_plugin_keeps_choosing(start, serve, broken):
    """Broken pages make it drop the good proxy, until it has seen the dead one fail too."""
    site = serve(lambda hit: 500 if "bad" in hit.path else None)
    urls = site.urls(10) + site.urls(broken, "bad") + site.urls(10, "late")
    requests = [{"url": url, "priority": -n} for n, url in enumerate(urls)]
    settings = rotating(["http://good.example:1", "http://127.0.0.1:1"], CONCURRENT_REQUESTS=1)
    result = crawl(urls=requests, settings=settings)
    assert result.failed == sorted(site.urls(broken, "bad"))
    assert result.seconds < 60
