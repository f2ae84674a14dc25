"""scrapy-zyte-api, against a loopback mock of the service."""

import json
from base64 import b64encode
from collections import Counter
from urllib.parse import urlsplit

import pytest

from scrapy_resilience.policy.symptoms import SAMPLES
from tests.crawl.servers import QUICK, limited, lines, spell
from tests.harness import Reply, crawl
from tests.neighbours.support import require_package
from worlds.limiters import Fixed


def __getattr__(name):
    """Zyte's retry policy without its waits, built only where the package is installed."""
    if name != "NO_WAITS":
        raise AttributeError(name)
    from tenacity import wait_none
    from zyte_api import RetryFactory

    class Factory(RetryFactory):
        throttling_wait = download_error_wait = undocumented_error_wait = wait_none()

    return Factory().build()


class Zyte:
    """``site`` is what the spider asks for. ``origin`` is the same site as the service sees it."""

    def __init__(self, serve, answer=lambda hit: None, errors=lambda path, attempt: None):
        self.site, self.origin, self.api = serve(), serve(answer), serve(self.extract)
        self.errors, self.calls = errors, Counter()

    def extract(self, hit):
        url = json.loads(hit.body)["url"]
        path = urlsplit(url).path
        self.calls[path] += 1
        if error := self.errors(path, self.calls[path]):
            return error
        reply = self.origin.receive("GET", path, {}, b"")
        headers = [{"name": name, "value": str(value)} for name, value in reply.headers.items()]
        answer = {"url": url, "statusCode": reply.status, "httpResponseHeaders": headers}
        return Reply(body={**answer, "httpResponseBody": b64encode(reply.body).decode()})

    def settings(self, position=500):
        return {
            **QUICK,
            "ADDONS": {"scrapy_resilience.Addon": 100, "scrapy_zyte_api.Addon": position},
            "ZYTE_API_URL": f"{self.api.url}/",
            "ZYTE_API_KEY": "not-a-key",
            "ZYTE_API_RETRY_POLICY": f"{__name__}.NO_WAITS",
        }

    def crawl(self, count, *, position=500, meta=None, **settings):
        urls = [{"url": url, "meta": meta} for url in self.site.urls(count)]
        return crawl(urls=urls, settings={**self.settings(position), **settings})


@pytest.fixture(autouse=True)
def installed():
    require_package("scrapy_zyte_api", reactors=["asyncio", "none"])


def problem(status, name):
    return Reply(status, {"type": name, "title": name, "status": status, "detail": "See type."})


@pytest.mark.parametrize("position", [50, 500], ids=["before ours", "after ours"])
def test_the_sites_rate_limit_is_kept_through_the_service(serve, position):
    zyte = Zyte(serve, limited(Fixed(8, 2)))
    result = zyte.crawl(10, position=position)
    assert result.urls == sorted(zyte.site.urls(10))
    assert (len(zyte.api.hits), zyte.site.hits) == (10, [])
    assert "SCHEDULER_PRIORITY_QUEUE is set" not in result.log


def test_the_services_errors_are_tried_as_often_as_without_the_addon(serve):
    errors = {
        "/page/0": problem(520, "/download/temporary-error"),
        "/page/1": problem(521, "/download/internal-error"),
        "/page/2": problem(400, "/request/invalid"),
    }

    def fail(path, attempt):
        throttled = path == "/page/3" and attempt < 3
        return problem(429, "/limits/over-user-limit") if throttled else errors.get(path)

    ours, plain = Zyte(serve, errors=fail), Zyte(serve, errors=fail)
    result = ours.crawl(6)
    plain.crawl(6, ADDONS={"scrapy_zyte_api.Addon": 500})
    assert ours.calls == plain.calls
    assert [ours.calls[f"/page/{n}"] for n in range(6)] == [4, 2, 1, 3, 1, 1]
    assert (result.failed, result.urls) == (ours.site.urls(3), ours.site.urls(6)[3:])
    assert result.stats["resilience/lost"] == 3


def test_a_stray_failure_of_the_site_is_retried_once(serve):
    zyte = Zyte(serve, lambda hit: 502 if (hit.path, hit.attempt) == ("/page/2", 1) else None)
    assert zyte.crawl(5).urls == zyte.site.urls(5)
    assert (len(zyte.api.hits), zyte.site.hits) == (6, [])


@pytest.mark.parametrize(
    "mode",
    [{}, {"ZYTE_API_TRANSPARENT_MODE": False, "meta": {"zyte_api_automap": True}}],
    ids=["transparent", "by meta"],
)
def test_an_outage_loses_nothing_and_no_canary_is_sent(serve, mode):
    zyte = Zyte(serve, spell(10, 3, 500))
    result = zyte.crawl(60, RESILIENCE_BREAKER_PAUSE=0.5, **mode)
    assert zyte.site.hits == []
    assert result.urls == sorted(zyte.site.urls(60))
    assert len(zyte.origin.answered(200)) == 60
    assert len(zyte.origin.answered(500)) < 40


@pytest.mark.parametrize("first", [0, 10])
def test_a_run_of_broken_pages_costs_no_good_one(serve, first):
    broken = {f"/page/{n}" for n in range(first, first + 20)}
    zyte = Zyte(serve, lambda hit: 500 if hit.path in broken else None)
    result = zyte.crawl(50)
    assert (len(result.urls), len(result.failed), result.reason) == (30, 20, "finished")
    assert len(zyte.origin.answered(500)) <= 80 + SAMPLES
    assert zyte.site.hits == []


def test_the_start_says_that_the_proxy_pool_is_not_used(serve):
    zyte, proxy = Zyte(serve), serve()
    result = zyte.crawl(3, RESILIENCE_PROXIES=[proxy.url])
    assert (result.urls, proxy.hits) == (zyte.site.urls(3), [])
    assert lines(result, "WARNING", "ZYTE_API_TRANSPARENT_MODE")


def test_a_wrong_key_closes_the_spider_with_the_plugins_reason(serve):
    zyte = Zyte(serve, errors=lambda path, attempt: problem(401, "/auth/key-not-found"))
    result = zyte.crawl(3)
    assert result.reason == "zyte_api_bad_key"
    assert set(zyte.calls.values()) == {1}


def test_what_the_service_failed_is_replayed_through_it(serve, project):
    down = {"/page/1": problem(520, "/download/temporary-error")}
    zyte = Zyte(serve, errors=lambda path, attempt: down.get(path))
    project.configure(**zyte.settings(), SPIDER_MODULES=["tests.neighbours.spiders"])
    assert project.crawl("plain", site=zyte.site.url).urls == zyte.site.urls(1)
    assert "/download/temporary-error" in project.failures().out
    down.clear()
    assert project.replay("plain", site=zyte.site.url).urls == zyte.site.urls(2)[1:]
    first, *_, replayed = (hit for hit in zyte.api.hits if b"/page/1" in hit.body)
    assert (json.loads(replayed.body), zyte.site.hits) == (json.loads(first.body), [])
