"""scrapy-impersonate, which downloads through libcurl, with real proxies."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.harness import DROP, Pages, Reply, crawl, eventually, free_port, scrapy_command
from tests.neighbours.support import pages, require_package
from tests.proxies.conftest import start
from tests.proxies.servers import EXIT_ADDRESS, PASSWORD, Hanging, Target, Tinyproxy, dead_proxy

__all__ = ["start"]

HANDLERS = dict.fromkeys(["http", "https"], "scrapy_impersonate.ImpersonateDownloadHandler")
SETTINGS = {"DOWNLOAD_HANDLERS": HANDLERS, "RESILIENCE_BACKOFF_START": 0.01}
SOCKS_PASSWORD = f"{PASSWORD}:/x"


@pytest.fixture(autouse=True)
def installed():
    require_package("scrapy_impersonate", reactors=["asyncio"])


class Socks:
    def __init__(self, scheme="socks5"):
        self.port = free_port()
        self.url = f"{scheme}://user:{quote(SOCKS_PASSWORD, safe='')}@127.0.0.1:{self.port}"
        listen = f"socks5://127.0.0.1:{self.port}/@{EXIT_ADDRESS}#user:{SOCKS_PASSWORD}"
        command = [sys.executable, "-m", "pproxy", "-l", listen]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self.listens)

    def listens(self):
        assert self.process.poll() is None, "pproxy has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


def posts(urls, browser="chrome", **arguments):
    """Writes, which are sent again only if they have surely not arrived."""
    meta = {"impersonate": browser, "impersonate_args": {"verify": False, **arguments}}
    meta["resilience_idempotent"] = False
    # No body: with one unread, tinyproxy's refusal of a login is a reset, which proves nothing.
    return [{"url": url, "method": "POST", "meta": meta} for url in urls]


BROKEN = {
    "dead": lambda start: dead_proxy(),
    "dead socks": lambda start: dead_proxy().replace("http", "socks5"),
    "wrong login": lambda start: start(Tinyproxy).url.replace(PASSWORD, "wrong"),
    "wrong socks login": lambda start: start(Socks).url.replace(PASSWORD, "wrong"),
    "unanswered": lambda start: start(Hanging, "connect").url,
}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("broken", BROKEN)
def test_no_post_is_lost_to_a_broken_proxy(start, broken, scheme):
    site = start(Target, scheme=scheme)
    proxies = [BROKEN[broken](start), start(Tinyproxy).url]
    requests = posts(site.urls(20), timeout=(2, 60))
    result = crawl(settings=SETTINGS | {"RESILIENCE_PROXIES": proxies}, urls=requests)
    assert result.urls == sorted(site.urls(20))
    assert len([hit for hit in site.hits if hit.method == "POST"]) == 20
    assert result.stats["resilience/proxies/benched"] >= 1
    assert PASSWORD not in result.log


def test_a_post_that_may_have_arrived_is_not_sent_again(start):
    site = start(Target, lambda hit: hit.method == "POST" and DROP, scheme="https")
    proxies = start(Tinyproxy, users=2).urls
    result = crawl(settings=SETTINGS | {"RESILIENCE_PROXIES": proxies}, urls=posts(site.urls(1)))
    assert len(pages(site)) == result.stats["resilience/lost/unknown"] == 1


def test_a_host_that_is_down_is_not_laid_to_the_proxy(start):
    settings = SETTINGS | {"RESILIENCE_PROXIES": [start(Tinyproxy).url]}
    result = crawl(settings=settings, urls=posts([f"https://127.0.0.1:{free_port()}/order"]))
    assert result.stats["resilience/lost/failed"] == 1
    assert "resilience/proxies/benched" not in result.stats


def test_without_a_proxy_a_refused_post_is_retried_and_a_wrong_browser_is_final():
    url = f"http://127.0.0.1:{free_port()}/order"
    refused = crawl(settings=SETTINGS, urls=posts([url]))
    assert refused.stats["resilience/retries"] >= 2
    wrong = crawl(settings=SETTINGS, urls=posts([url], browser="mosaic"))
    assert [item["kind"] for item in wrong.items] == ["permanent"]


class ShowsMeta(Pages):
    def parse(self, response):
        yield {"url": response.url, "meta": json.dumps(response.meta, default=str)}


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_socks_carries_every_request_and_only_the_spiders_pose_as_a_browser(start, scheme):
    robots = Reply(body="User-agent: *\nDisallow: /page/3")
    site = start(Target, lambda hit: hit.path == "/robots.txt" and robots)
    settings = {"RESILIENCE_PROXIES": [start(Socks, scheme).url], "ROBOTSTXT_OBEY": True}
    plain = f"{site.url}/plain"
    result = crawl(ShowsMeta, SETTINGS | settings, urls=[*posts(site.urls(4)), plain])
    assert result.urls == [*site.urls(3), plain]
    assert site.peers == {EXIT_ADDRESS}
    as_browser = [hit.path for hit in site.hits if "sec-ch-ua" in hit.headers]
    assert sorted(as_browser) == ["/page/0", "/page/1", "/page/2"]
    (meta,) = [json.loads(item["meta"]) for item in result.items if item.get("url") == plain]
    assert not {"impersonate", "impersonate_args", "proxy"} & set(meta)
    assert PASSWORD not in result.log + str(result.items)


def test_a_preflight_goes_through_socks(start, project):
    site = start(Target)
    Path("proxies.txt").write_text(start(Socks).url)
    project.configure(**SETTINGS)
    result = scrapy_command("preflight", site.url, "--proxies", "proxies.txt")
    assert (result.exit_code, site.peers) == (0, {EXIT_ADDRESS})
