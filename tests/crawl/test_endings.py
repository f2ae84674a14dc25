"""A crawl ends when the user's limits say so, and soon where waiting cannot help."""

import pytest
from scrapy.core.downloader.handlers.http11 import TunnelError

from tests.harness import HANG, REFUSE, Pages, Reply, crawl
from tests.harness.remote import RemoteHandler

pytestmark = pytest.mark.virtual_time

PROXY = "proxy.example:3128"


@pytest.mark.parametrize("answered", [0, 20])
def test_closespider_timeout_does_not_wait_for_hung_downloads(serve, answered):
    site = serve(lambda hit: Reply(delay=0.1) if hit.index < answered else HANG)
    result = crawl(settings={"CLOSESPIDER_TIMEOUT": 30}, urls=site.urls(60))
    assert (result.reason, len(result.urls)) == ("closespider_timeout", answered)
    assert result.seconds < 30 + 15


@pytest.mark.parametrize("headers", [{"Retry-After": 120}, {}], ids=["stated", "unstated"])
def test_closespider_timeout_no_item_does_not_count_a_wait(serve, headers):
    site = serve(lambda hit: Reply(429, "", headers) if hit.index >= 20 and hit.at < 120 else None)
    result = crawl(settings={"CLOSESPIDER_TIMEOUT_NO_ITEM": 30}, urls=site.urls(40))
    assert (result.reason, result.urls) == ("finished", sorted(site.urls(40)))


class Idle(Pages):
    def parse(self, response):
        return []


def test_closespider_timeout_no_item_still_ends_a_crawl_that_yields_nothing(serve):
    site = serve(lambda hit: Reply(body=hit.path, delay=5))
    result = crawl(Idle, {"CLOSESPIDER_TIMEOUT_NO_ITEM": 30}, urls=site.urls(200))
    assert result.reason == "closespider_timeout_no_item"
    assert result.seconds < 30 + 15


class Tunnelling(RemoteHandler):
    """Reports a proxy's answer to CONNECT as Scrapy's own handler does."""

    async def download_request(self, request):
        response = await super().download_request(request)
        detail = {"status": response.status, "reason": b"Proxy Authentication Required"}
        raise TunnelError(f"Could not open CONNECT tunnel with proxy {PROXY} [{detail!r}]")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("reply", [REFUSE, Reply(407)], ids=["dead", "407"])
def test_a_proxy_that_does_not_work_ends_the_crawl_in_seconds_and_is_named(serve, reply, scheme):
    urls = serve(host="shop.example", scheme=scheme).urls(100)
    serve(lambda hit: reply, host="proxy.example", port=3128)
    meta = {"proxy": f"http://me:wrong-pass-1@{PROXY}"}
    settings = {"DOWNLOAD_HANDLERS": {"https": Tunnelling}, "LOG_LEVEL": "INFO"}
    result = crawl(settings=settings, urls=[{"url": url, "meta": meta} for url in urls])
    assert result.failed == sorted(urls)
    assert result.seconds < 20
    errors = [line for line in result.log.splitlines() if "[scrapy_resilience] ERROR" in line]
    assert any(PROXY in line for line in errors)
    assert "wrong-pass-1" not in result.log


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 403])
def test_a_key_that_is_wrong_from_the_start_costs_a_few_dozen_requests(serve, status):
    site = serve(lambda hit: Reply(status, "", delay=0.1), host="api.example", scheme="https")
    key = {"Authorization": "Bearer wrong-key-number-one"}
    result = crawl(settings={"DEFAULT_REQUEST_HEADERS": key}, urls=site.urls(300))
    assert len(site.hits) <= 60
    assert (result.failed, result.reason) == (sorted(site.urls(300)), "circuit_open")
