"""The spider's hooks, retry() and request IDs on items."""

import dataclasses
import json
from urllib.parse import parse_qs, urlsplit

import pytest
import scrapy

from scrapy_resilience import retry
from tests.crawl.spiders import AllAtOnce
from tests.harness import Pages, Reply, crawl

pytestmark = pytest.mark.virtual_time


def busy_at_first(hit):
    return Reply(body="busy" if hit.attempt == 1 or hit.path == "/page/0" else "fine")


class SoftErrors(Pages):
    def resilience_diagnose(self, response, diagnosis):
        assert response.meta["download_slot"]
        if response.body == b"busy":
            return dataclasses.replace(diagnosis, kind="transient", code="BUSY")
        return None


class RetriesInCallback(Pages):
    def parse(self, response):
        if response.body == b"busy":
            yield retry(response, "BUSY")
        else:
            yield from super().parse(response)


@pytest.mark.parametrize(
    ("spider", "error"), [(SoftErrors, "SoftError"), (RetriesInCallback, "RetriesExhausted")]
)
@pytest.mark.parametrize("settings", [{}, {"HTTPCACHE_ENABLED": True, "JOBDIR": "job"}])
def test_a_soft_error_is_retried_and_then_reaches_the_errback(serve, spider, error, settings):
    site = serve(busy_at_first)
    result = crawl(spider, {"RETRY_TIMES": 2, **settings}, urls=site.urls(3))
    assert result.urls == site.urls(3)[1:]
    assert {"failed": site.urls(1)[0], "error": error, "kind": "transient"} in result.items
    assert site.counts["/page/0"] == 3
    assert result.stats["resilience/errors/BUSY"] == 5
    assert "2 of 3 requests succeeded" in result.log


class BrokenHook(Pages):
    def resilience_diagnose(self, response, diagnosis):
        return response.json()


def test_a_hook_that_raises_is_one_error_and_loses_nothing(serve):
    result = crawl(BrokenHook, urls=serve().urls(5))
    assert (len(result.urls), result.stats["log_count/ERROR"]) == (5, 1)


PLACES = {
    "header": lambda url, token: {"url": url, "headers": {"Token": token}},
    "query": lambda url, token: {"url": f"{url}?token={token}&x=1"},
    "cookie": lambda url, token: {"url": url, "cookies": {"token": token}},
    "json": lambda url, token: {"url": url, "method": "POST", "body": json.dumps({"token": token})},
}


def token_of(hit):
    query = parse_qs(urlsplit(hit.path).query)
    cookie = (hit.headers["Cookie"] or "").partition("token=")[2]
    body = json.loads(hit.body or "{}")
    return hit.headers["Token"] or query.get("token", [""])[0] or cookie or body.get("token")


class Renewing(Pages):
    async def start(self):
        for url in self.urls:
            yield scrapy.Request(errback=self.failed, **PLACES[self.place](url, "t0"))

    async def resilience_authorize(self, request):
        answer = await self.crawler.engine.download_async(scrapy.Request(self.login))
        return request.replace(**PLACES[self.place](request.url.split("?")[0], answer.text))


@pytest.mark.parametrize("place", PLACES)
def test_credentials_are_renewed_once_for_each_expiry(serve, place):
    state = {"token": "t0", "uses": 0}

    def answer(hit):
        if hit.path == "/login":
            state.update(token=f"t{hit.attempt}", uses=0)
            return Reply(body=state["token"], headers={"Content-Type": "text/plain"})
        state["uses"] += token_of(hit) == state["token"]
        return None if token_of(hit) == state["token"] and state["uses"] <= 25 else 401

    site = serve(answer)
    result = crawl(Renewing, urls=site.urls(60), place=place, login=f"{site.url}/login")
    assert len({url.split("?")[0] for url in result.urls}) == len(result.urls) == 60
    assert site.counts["/login"] == 2
    assert len(site.answered(401)) <= 30


def test_credentials_that_never_work_are_not_renewed_for_each_request(serve):
    site = serve(lambda hit: Reply(body="t1") if hit.path == "/login" else 401)
    result = crawl(Renewing, urls=site.urls(30), place="header", login=f"{site.url}/login")
    assert len(result.failed) == 30
    assert site.counts["/login"] <= 1 + result.seconds / 60


@dataclasses.dataclass
class Stamped:
    request_id: str = None


class Bare(scrapy.Item):
    pass


class ManyItems(Pages):
    def parse(self, response):
        yield from ({}, Stamped(), {"request_id": "own"}, Bare(), Bare())


def test_items_are_stamped_with_the_request_id(serve):
    site = serve(lambda hit: Reply(headers={"X-Request-Id": "r7"}))
    result = crawl(ManyItems, {"RESILIENCE_REQUEST_ID_FIELD": "request_id"}, urls=site.urls(1))
    assert result.items == [{"request_id": "r7"}, Stamped("r7"), {"request_id": "own"}, {}, {}]
    assert result.log.count("Bare has no writable field") == 1


def test_a_retry_that_meets_the_next_expiry_is_renewed_again(serve):
    def answer(hit):
        if hit.path == "/login":
            return Reply(body=f"t{hit.attempt}", headers={"Content-Type": "text/plain"})
        return 401 if hit.path == site.hits[0].path and token_of(hit) != "t2" else None

    site = serve(answer)
    arguments = {"urls": site.urls(4), "place": "header", "login": f"{site.url}/login"}
    result = crawl(RenewingAllAtOnce, {"CONCURRENT_REQUESTS": 1}, **arguments)
    assert (result.urls, site.counts["/login"]) == (site.urls(4), 2)


class RenewingAllAtOnce(AllAtOnce, Renewing):
    pass
