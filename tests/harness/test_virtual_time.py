"""The test bed itself, with plain Scrapy."""

import asyncio
import signal
import time
from pathlib import Path

import pytest
import scrapy
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.threads import deferToThread

from tests.harness import (
    DROP,
    HANG,
    REFUSE,
    Pages,
    Reply,
    Site,
    crawl,
    free_port,
    scrapy_command,
    start_crawl,
)
from tests.harness.network import Network
from tests.harness.runner import REACTORS

pytestmark = pytest.mark.virtual_time
PLAIN = {"ADDONS": {}, "RETRY_ENABLED": False}


@pytest.mark.parametrize("reactor", REACTORS)
def test_hours_pass_on_each_reactor_and_in_the_log(serve, monkeypatch, reactor):
    if reactor == "none" and scrapy.version_info < (2, 15):
        pytest.skip("needs Scrapy 2.15")
    monkeypatch.setenv("TEST_REACTOR", reactor)
    site = serve(lambda hit: Reply(delay=3600))
    settings = {"CONCURRENT_REQUESTS": 1, "DOWNLOAD_TIMEOUT": 4000}
    result = crawl(urls=site.urls(2), settings=PLAIN | settings)
    assert result.urls == site.urls(2)
    assert 7200 < result.seconds < 7206
    closed = time.strftime("%Y-%m-%d %H:%M", time.localtime(site.hits[0].time + 7200))
    assert result.log.splitlines()[-1].startswith(closed)


def test_the_same_crawl_takes_the_same_course(serve):
    courses = []
    for site in serve(), serve():
        crawl(urls=site.urls(20), settings=PLAIN | {"DOWNLOAD_DELAY": 1})
        courses.append([(hit.path, pytest.approx(hit.at, abs=1e-4)) for hit in site.hits])
    assert courses[0] == [(hit.path, hit.at) for hit in site.hits]


def test_the_whole_request_reaches_the_site(serve):
    site = serve(host="api.example.com", scheme="https")
    request = {"url": f"{site.url}/a?b=1#c", "method": "PUT", "body": "text", "headers": {"K": "v"}}
    crawl(urls=[{**request, "meta": {"proxy": "http://proxy.test:3128"}}], settings=PLAIN)
    (hit,) = site.hits
    assert (hit.method, hit.path, hit.body, hit.headers["k"]) == ("PUT", "/a?b=1", b"text", "v")
    assert hit.proxy == "http://proxy.test:3128"


TROUBLES = {
    "/drop": DROP,
    "/hang": HANG,
    "/big": Reply(body="x" * 500),
    "/gone": Reply(404),
    "/short": Reply(headers={"Content-Length": 9, "Connection": "close"}),
}


def test_downloads_fail_as_on_a_real_socket(serve, monkeypatch, request):
    monkeypatch.setenv("TEST_REACTOR", "asyncio")

    def errors(site):
        urls = [site.url + path for path in TROUBLES] + [f"http://127.0.0.1:{free_port()}/refuse"]
        requests = [{"url": url, "meta": {"download_maxsize": 100}} for url in urls]
        requests[1]["meta"]["download_timeout"] = 0.2
        result = crawl(urls=requests, settings=PLAIN)
        return {item["failed"].rpartition("/")[2]: item["error"] for item in result.items}

    virtual = errors(serve(lambda hit: TROUBLES[hit.path]))
    monkeypatch.setattr(Network, "current", None)
    real = Site(lambda hit: TROUBLES[hit.path])
    request.addfinalizer(real.stop)
    assert virtual == errors(real)


def test_a_site_sees_refused_attempts_and_clients_that_hang_up(serve):
    replies = [HANG, Reply(body="x" * 100, transfer=300), Reply(transfer=100), REFUSE]
    site = serve(lambda hit: replies[hit.number])
    result = crawl(urls=[*site.urls(4), "http://unknown.test/"], settings=PLAIN)
    assert (result.urls, len(result.failed)) == ([f"{site.url}/page/2"], 4)
    waited = {hit.number: hit.cancelled and round(hit.cancelled - hit.time) for hit in site.hits}
    assert waited == {0: 180, 1: 180, 2: None, 3: None}


def test_a_crawl_stops_at_a_moment_or_a_log_line_and_resumes_a_day_later(serve, network):
    site = serve(lambda hit: Reply(delay=10))
    settings = PLAIN | {"JOBDIR": "job", "CONCURRENT_REQUESTS": 1}
    first = start_crawl(urls=site.urls(9), settings=settings).after(25).interrupt().wait()
    assert (first.reason, len(first.urls), round(first.seconds)) == ("shutdown", 3, 30)
    network.sleep(86400)
    run = start_crawl(urls=site.urls(9), settings=settings).until("Crawled (200)")
    assert len(site.hits) == 4
    assert site.hits[3].at == pytest.approx(86430, abs=1)
    assert run.interrupt(signal.SIGKILL).wait().exit_code == -signal.SIGKILL


def test_a_crawl_that_does_not_end_fails_its_test(serve):
    run = start_crawl(urls=serve(lambda hit: HANG).urls(1), settings=PLAIN)
    with pytest.raises(AssertionError, match="still running after 60 s"):
        run.wait(timeout=60)


IMPORTED = time.time()


class TellsItsAge(Pages):
    async def start(self):
        yield {"age": time.time() - IMPORTED}


@pytest.mark.real_time
def test_a_spiders_module_is_imported_on_the_crawls_clock():
    result = crawl(TellsItsAge, PLAIN)
    assert 0 <= result.items[0]["age"] <= result.seconds


class Threads(Pages):
    async def parse(self, response):
        await maybe_deferred_to_future(deferToThread(time.sleep, 0.02))
        await asyncio.to_thread(time.sleep, 0.02)
        yield {"url": response.url}


def test_work_in_a_thread_takes_no_virtual_time(serve, monkeypatch):
    monkeypatch.setenv("TEST_REACTOR", "asyncio")
    result = crawl(Threads, PLAIN, urls=serve().urls(1))
    assert (len(result.urls), result.seconds < 1) == (1, True)


def test_the_journal_is_written_and_read(serve):
    Path("scrapy.cfg").touch()
    site = serve(lambda hit: 500 if hit.number == 3 else None)
    crawl(urls=site.urls(5))
    assert f"{site.url}/page/3" in scrapy_command("failures", "--json").out
