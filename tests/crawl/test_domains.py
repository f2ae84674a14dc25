"""One limit for many hosts, and hosts that only look alike."""

import pytest

from tests.crawl.servers import limited, lines
from tests.crawl.websites import Banning, Reader, assert_complete, page
from tests.harness import crawl
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time


def in_turn(sites, each):
    return [url for row in zip(*(site.urls(each) for site in sites), strict=True) for url in row]


@pytest.mark.slow
@pytest.mark.parametrize(("domain", "refusal"), [("example.com", 429), ("example.co.uk", 403)])
def test_a_limit_that_hosts_share_is_noticed(serve, domain, refusal):
    ban = Banning(50, 30, 60, refusal)
    urls = in_turn([serve(ban, host=f"shop{n}.{domain}") for n in range(30)], 6)
    result = crawl(Reader, urls=urls)
    assert_complete(result, urls)
    assert lines(result, "DEBUG", f"*.{domain}: pause")
    assert len(ban.refused) < 80
    assert len(ban.bans) <= 3


def test_hosts_that_each_state_a_limit_stay_apart(serve):
    sites = [serve(limited(Fixed(10, 60)), host=f"shop{n}.example.com") for n in range(5)]
    result = crawl(urls=in_turn(sites, 20))
    assert result.urls == sorted(in_turn(sites, 20))
    assert not any(site.answered(429) for site in sites)
    assert result.seconds < 70


@pytest.mark.slow
def test_hosts_that_each_ban_by_their_own_count_are_not_held_to_one(serve):
    sites = [serve(Banning(15, 30, 30, 429), host=f"shop{n}.example.com") for n in range(5)]
    result = crawl(Reader, urls=in_turn(sites, 45))
    assert_complete(result, in_turn(sites, 45))
    assert result.seconds < 210  # under one limit of 15 they would take 420


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["example.com", "co.uk"])
def test_hosts_that_are_closed_do_not_hold_up_an_open_one(serve, suffix):
    closed = [serve(Banning(5, 30, 600, 429), host=f"shop{n}.{suffix}") for n in range(4)]
    healthy = serve(lambda hit: page(hit, delay=2), host=f"www.{suffix}")
    urls = in_turn(closed, 9) + healthy.urls(40)
    result = crawl(Reader, urls=urls)
    assert set(result.urls) >= set(healthy.urls(40))
    assert healthy.hits[-1].time - closed[0].hits[0].time < 30


def test_a_wildcard_states_one_limit_for_all_its_hosts_and_no_other(serve):
    hosts = ("a.example.com", "b.example.com", "c.eu.example.com")
    sites, other = [serve(host=host) for host in hosts], serve(host="notexample.com")
    urls = in_turn([*sites, other], 12)
    result = crawl(urls=urls, settings={"RESILIENCE_LIMITS": {"*.example.com": "10/minute"}})
    assert result.urls == sorted(urls)
    times = sorted(hit.time for site in sites for hit in site.hits)
    assert min(later - earlier for earlier, later in zip(times, times[10:], strict=False)) > 59.9
    assert result.seconds < 190
    assert other.hits[-1].at < 5


def test_a_host_with_a_limit_of_its_own_keeps_to_the_wildcard_too(serve):
    shop, api = serve(host="shop.example.com"), serve(host="api.example.com")
    limits = {"*.example.com": "10/minute", "api.example.com": "2/minute"}
    urls = in_turn([shop, api], 4) + shop.urls(12)[4:]
    assert crawl(urls=urls, settings={"RESILIENCE_LIMITS": limits}).urls == sorted(urls)
    assert api.hits[2].at > 59.9
    times = sorted(hit.time for hit in shop.hits + api.hits)
    assert times[10] - times[0] > 59.9


def test_a_host_keeps_the_users_limit_when_the_others_of_its_domain_are_joined(serve):
    ban = Banning(50, 30, 60, 429)
    shops = in_turn([serve(ban, host=f"shop{n}.example.com") for n in range(30)], 3)
    api = serve(host="api.example.com")
    limits = {"RESILIENCE_LIMITS": {"api.example.com": "2/minute"}}
    result = crawl(Reader, urls=api.urls(8) + shops, settings=limits)
    assert lines(result, "DEBUG", "*.example.com: pause")
    assert [hit.at // 59.9 for hit in api.hits] == [0, 0, 1, 1, 2, 2, 3, 3]
