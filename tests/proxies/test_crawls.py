"""A ``Site`` serves as a proxy for plain HTTP where a test needs to script its answers."""

import base64
import gzip
from pathlib import Path

import pytest
import scrapy
from scrapy.http import Response

from scrapy_resilience.policy.symptoms import SAMPLES
from tests.crawl.servers import spell
from tests.harness import (
    DROP,
    HANG,
    Pages,
    Reply,
    Site,
    crawl,
    free_port,
    scrapy_command,
    start_crawl,
)
from tests.harness.network import Network
from tests.proxies.servers import (
    CHALLENGE,
    EXIT_ADDRESS,
    PASSWORD,
    Target,
    Tinyproxy,
    dead_proxy,
    since_2_20,
)

QUICK = {"RESILIENCE_BACKOFF_START": 0.02, "RESILIENCE_BREAKER_PAUSE": 0.05}
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS": 1}
SECRETS = [PASSWORD, base64.b64encode(f"user0:{PASSWORD}".encode()).decode()]
schemes = pytest.mark.parametrize("scheme", ["http", "https"])


def pool(*proxies, **settings):
    urls = [getattr(proxy, "url", proxy) for proxy in proxies]
    return {**({} if Network.current else QUICK), "RESILIENCE_PROXIES": urls, **settings}


def stat(result, name):
    return result.stats.get(f"resilience/{name}", 0)


def assert_no_secret(result):
    files = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    written = repr((result.log, result.out, result.items, result.stats, files))
    assert not [secret for secret in SECRETS if secret in written]


class Watching(Pages):
    """Also yields what a spider can see of the proxy, and notes the breakers' changes."""

    @classmethod
    def from_crawler(cls, crawler, *args, **kwargs):
        from scrapy_resilience import signals

        spider = super().from_crawler(crawler, *args, **kwargs)
        crawler.signals.connect(spider.breaker_changed, signals.breaker_changed)
        return spider

    def breaker_changed(self, scope, state):
        self.crawler.stats.get_stats().setdefault("breakers", []).append((scope, state))

    def parse(self, response):
        seen = repr((response.meta, response.request.headers))
        yield {"url": response.url, "via": response.meta.get("resilience_proxy"), "seen": seen}


@pytest.mark.slow
@schemes
def test_losing_half_the_pool_midway_loses_no_item(start, scheme):
    proxies = [start(Tinyproxy) for _ in range(6)]

    def answer(hit):
        if hit.index == 20:
            proxies[0].kill()
            proxies[2].kill()
            proxies[4].freeze()

    site = start(Target, answer, scheme)
    settings = pool(*proxies, DOWNLOAD_TIMEOUT=2, RETRY_TIMES=0, JOBDIR="job")
    result = crawl(Watching, settings, urls=site.urls(60))
    assert result.urls == sorted(site.urls(60))
    assert site.peers == {EXIT_ADDRESS}
    assert (stat(result, "proxies/up") <= 3, stat(result, "lost")) == (True, 0)
    assert "breakers" not in result.stats
    assert_no_secret(result)


class Everything(Watching):
    async def start(self):
        await self.crawler.engine.download_async(scrapy.Request(f"{self.site}/aside"))
        yield scrapy.Request(f"{self.site}/moved")
        yield {"file_urls": [f"{self.site}/file.bin"]}


@schemes
def test_nothing_goes_out_directly_and_no_password_is_kept(start, scheme, monkeypatch):
    bystander = start(Site)
    monkeypatch.setenv(f"{scheme}_proxy", bystander.url)
    moved = Reply(302, headers={"Location": "/page"})
    site = start(Target, lambda hit: moved if hit.path == "/moved" else None, scheme)
    good = start(Tinyproxy)
    wrong_password = good.url.replace("user0", "nobody")
    settings = pool(dead_proxy(), wrong_password, good.name, good, JOBDIR="job")
    settings |= {"ROBOTSTXT_OBEY": True, "HTTPCACHE_ENABLED": True, "FILES_STORE": "files"}
    settings["HTTPCACHE_DIR"] = str(Path("cache").absolute())
    settings["ITEM_PIPELINES"] = {"scrapy.pipelines.files.FilesPipeline": 1}
    result = crawl(Everything, settings, site=site.url)
    assert set(site.counts) == {"/robots.txt", "/aside", "/moved", "/page", "/file.bin"}
    assert (site.peers, bystander.hits) == ({EXIT_ADDRESS}, [])
    assert not [hit for hit in site.hits if "Proxy-Authorization" in hit.headers]
    assert [item["via"] for item in result.items if "via" in item] == [f"{good.name}#3"]
    assert (stat(result, "proxies/up"), stat(result, "lost")) == (1, 0)
    assert_no_secret(result)


@pytest.mark.slow
@schemes
def test_a_dead_target_does_not_bench_the_pool(start, scheme):
    proxy, site = start(Tinyproxy, users=4), start(Target, scheme=scheme)
    dead = [f"{scheme}://127.0.0.1:{port}/{n}" for port in [free_port()] for n in range(4)]
    result = crawl(settings=pool(*proxy.urls, RESILIENCE_GIVE_UP_AFTER=1), urls=dead + site.urls(8))
    assert (result.urls, result.failed) == (sorted(site.urls(8)), dead)
    assert stat(result, "proxies/benched") == 0
    assert_no_secret(result)


def test_the_crawl_waits_while_all_are_down_and_resumes(start):
    proxy = start(Tinyproxy)
    site = start(Target, lambda hit: proxy.kill() if hit.index == 5 else None)
    run = start_crawl(Watching, pool(proxy, dead_proxy()), urls=site.urls(30))
    run.until(lambda: "No proxy works" in run.log)
    proxy.start()
    result = run.wait()
    assert (result.urls, site.peers) == (sorted(site.urls(30)), {EXIT_ADDRESS})
    assert result.stats["breakers"] == [(None, "open"), (None, "closed")]


class UntilCarried(Watching):
    """Asks for its page again until the proxy ``awaited`` has carried it."""

    def parse(self, response):
        yield from super().parse(response)
        if response.meta["resilience_proxy"] != self.awaited:
            yield scrapy.Request(response.url, errback=self.failed, dont_filter=True)


def test_a_tunnel_that_hung_comes_back(start):
    slow, good = start(Tinyproxy), start(Tinyproxy)
    slow.freeze()
    site = start(Target, lambda hit: Reply(delay=0.05), "https")
    settings = pool(slow, good, DOWNLOAD_TIMEOUT=1, **ONE_AT_A_TIME)
    run = start_crawl(UntilCarried, settings, urls=site.urls(1), awaited=slow.name)
    run.until(lambda: f"{slow.name} is benched" in run.log)
    slow.thaw()
    result = run.wait()
    assert (result.failed, result.items[-1]["via"]) == ([], slow.name)


@pytest.mark.virtual_time
def test_a_pool_that_never_works_is_given_up(start):
    site = start(Site)
    settings = pool(dead_proxy(), dead_proxy(), ROBOTSTXT_OBEY=True)
    result = crawl(settings=settings, urls=site.urls(20))
    assert (result.reason, site.hits) == ("circuit_open", [])
    assert (result.failed, stat(result, "lost")) == (sorted(site.urls(20)), 20)
    assert "no proxy works" in result.log
    assert_no_secret(result)


@pytest.mark.virtual_time
def test_ctrl_c_while_all_are_down_keeps_the_job(start):
    site = start(Site)
    settings = {"RESILIENCE_PROXIES": [dead_proxy()], "JOBDIR": "job", "ROBOTSTXT_OBEY": True}
    run = start_crawl(settings=settings, urls=site.urls(5))
    stopped = run.until(lambda: "No proxy works" in run.log).interrupt().wait()
    assert (stopped.reason, site.hits) == ("shutdown", [])
    assert_no_secret(stopped)
    resumed = crawl(settings=pool(start(Site), JOBDIR="job"), urls=site.urls(5))
    assert resumed.urls == sorted(site.urls(5))


@pytest.mark.virtual_time
def test_challenged_and_broken_proxies_are_benched(start):
    page = b"<html><title>Just a moment...</title><script>window._cf_chl_opt={}</script></html>"
    answers = [
        CHALLENGE,
        Reply(200, gzip.compress(page), {"Content-Encoding": "gzip", "Content-Type": "text/html"}),
        Reply(302, headers={"Location": "https://geo.captcha-delivery.com/captcha/"}),
        Reply(407),
        Reply(502),
        DROP,
    ]
    bad = [start(Site, lambda hit, answer=answer: answer) for answer in answers]
    good, urls = start(Site), start(Site).urls(60)
    result = crawl(Watching, pool(good, *bad, **ONE_AT_A_TIME), urls=urls)
    assert result.urls == sorted(urls)
    assert {item["via"] for item in result.items} == {good.url}
    assert (stat(result, "proxies/up"), stat(result, "proxies/restored")) == (1, 0)
    assert "a challenge by cloudflare" in result.log
    assert "a challenge by datadome" in result.log
    # A bad proxy may get a scope and a breaker of its own, but the host's stays closed.
    opened = {scope.partition(" via ")[2] for scope, _ in result.stats.get("breakers", ())}
    assert opened <= {proxy.url for proxy in bad}


@pytest.mark.virtual_time
def test_bad_urls_cannot_burn_the_pool(start):
    bad = {"challenge": CHALLENGE, "drop": DROP, "407": 407}
    proxies = [start(Site, lambda hit: bad.get(hit.path.rpartition("/")[2])) for _ in range(9)]
    site = start(Site)
    urls = site.urls(9) + [f"{site.url}/{name}" for name in bad] + site.urls(9, "later")
    order = {"SCHEDULER_START_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}
    result = crawl(settings=pool(*proxies, **ONE_AT_A_TIME, **order), urls=urls)
    assert (len(result.urls), len(result.failed)) == (18, 3)
    assert stat(result, "proxies/benched") == 0
    # It moves five times, and is then retried only to see whether such challenges pass.
    sent = sum(proxy.counts[f"{site.url}/challenge"] for proxy in proxies)
    assert 1 + 5 <= sent <= 1 + 5 + SAMPLES


@pytest.mark.virtual_time
def test_a_host_that_challenges_every_proxy_does_not_burn_the_queue(start):
    proxies, site = [start(Site, lambda hit: CHALLENGE) for _ in range(3)], start(Site)
    result = crawl(settings=pool(*proxies), urls=site.urls(120))
    assert (result.reason, len(result.failed), site.hits) == ("circuit_open", 120, [])
    assert stat(result, "lost/unsent") > 80
    assert stat(result, "proxies/benched") == 0


@pytest.mark.virtual_time
def test_a_pool_that_hangs_for_a_while_loses_nothing(start):
    hangs = spell(7, 300, HANG)
    proxies, site = [start(Site, hangs) for _ in range(3)], start(Site)
    result = crawl(Watching, pool(*proxies, DOWNLOAD_TIMEOUT=10), urls=site.urls(60))
    assert (result.urls, site.hits) == (sorted(site.urls(60)), [])
    assert "keeps failing" in result.log
    assert (None, "open") in result.stats["breakers"]


@pytest.mark.virtual_time
def test_a_write_moves_only_if_it_never_left(start):
    dropping, good, url = start(Site, lambda hit: DROP), start(Site), start(Site).url
    write = {"url": f"{url}/orders", "method": "POST", "body": "add=1"}
    result = crawl(settings=pool(dead_proxy(), good, RETRY_ENABLED=False), urls=[write])
    assert (result.urls, [hit.body for hit in good.hits]) == ([write["url"]], [b"add=1"])
    result = crawl(settings=pool(dropping, good), urls=[write | {"url": f"{url}/again"}])
    assert (dropping.counts[f"{url}/again"], good.counts[f"{url}/again"]) == (1, 0)
    assert stat(result, "lost/unknown") == 1


def test_the_users_own_choice_is_left_alone(start):
    ours, theirs, site = start(Site), start(Site, lambda hit: CHALLENGE), start(Site)
    urls = [
        {"url": f"{site.url}/theirs", "meta": {"proxy": theirs.url}},
        {"url": f"{site.url}/direct", "meta": {"proxy": None}},
        {"url": f"{site.url}/browser", "meta": {"playwright": True}},
        f"ftp://127.0.0.1:{free_port()}/file",
    ]
    result = crawl(settings=pool(ours), urls=urls)
    assert (ours.hits, list(site.counts)) == ([], ["/direct"])
    assert 1 <= theirs.counts[f"{site.url}/theirs"] <= 1 + SAMPLES
    assert [item.get("error") for item in result.items].count("NotSupported") == 2


class Direct:
    """A download handler that says nothing about proxies."""

    lazy = True

    async def download_request(self, request):
        return Response(request.url)

    async def close(self):
        pass


class Obedient(Direct):
    supports_proxies = True


@since_2_20
def test_a_named_handler_must_be_known_to_use_the_pool(start):
    site = start(Site)
    metas = {
        "unknown": {"download_handler": "unknown"},
        "allowed": {"download_handler": "unknown", "proxy": None},
        "known": {"download_handler": "known"},
        "usual": {"download_handler": "http"},
    }
    urls = [{"url": f"{site.url}/{path}", "meta": meta} for path, meta in metas.items()]
    handlers = {"unknown": Direct, "known": Obedient}
    result = crawl(settings=pool(start(Site), DOWNLOAD_HANDLERS_BY_NAME=handlers), urls=urls)
    assert (result.failed, len(result.urls), site.hits) == ([f"{site.url}/unknown"], 3, [])


@since_2_20
def test_proxy_headers_do_not_displace_the_pools_credentials(start):
    site, proxy = start(Target, scheme="https"), start(Tinyproxy)
    meta = {"proxy_headers": {"Proxy-Authorization": "Basic eDp5", "X-Country": "de"}}
    result = crawl(Watching, pool(proxy), urls=[{"url": site.url, "meta": meta}])
    assert (result.failed, stat(result, "proxies/benched")) == ([], 0)
    assert "X-Country" in result.items[0]["seen"]


@since_2_20
def test_a_proxy_may_be_reached_over_tls(start):
    proxy, site = start(Target, scheme="https"), start(Site)
    result = crawl(settings=pool(proxy), urls=site.urls(1))
    assert (result.urls, list(proxy.counts), site.hits) == (site.urls(1), site.urls(1), [])


class Picky:
    def process_response(self, request, response):
        if request.url.endswith("/picky"):
            raise ConnectionRefusedError("by the middleware's own database")
        return response


@since_2_20
@pytest.mark.virtual_time
def test_an_answer_that_a_middleware_rejects_is_not_laid_to_the_proxy(start):
    replies = {
        "gzip": Reply(200, b"\x1f\x8bdamaged", {"Content-Encoding": "gzip"}),
        "json": Reply(200, "{", {"Content-Type": "application/json"}),
    }
    proxies = [start(Site, lambda hit: replies.get(hit.path.rpartition("/")[2])) for _ in range(2)]
    urls = [f"{site.url}/{path}" for site in [start(Site)] for path in (*replies, "picky")]
    settings = pool(*proxies, DOWNLOADER_MIDDLEWARES={Picky: 970}, RETRY_TIMES=0)
    settings |= {"DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS": True, "JSONVALIDATION_ENABLED": True}
    result = crawl(settings=settings, urls=urls)
    assert (stat(result, "proxies/benched"), stat(result, "proxies/moves")) == (0, 0)
    kinds = {item["error"]: item["kind"] for item in result.items}
    assert (kinds["DecompressionError"], kinds["JSONDecodeError"]) == ("transient", "transient")


@pytest.mark.parametrize(("budget", "delivered"), [("shared", 4), ("per_address", 12)])
@pytest.mark.virtual_time
def test_the_budget_is_shared_unless_it_is_per_address(start, budget, delivered):
    proxies, site = [start(Site) for _ in range(3)], start(Site)
    settings = pool(dead_proxy(), *proxies, RESILIENCE_PROXY_BUDGET=budget)
    settings["RESILIENCE_LIMITS"] = {"127.0.0.1": "4/day"}
    result = crawl(settings=settings, urls=site.urls(20))
    hits = [len(proxy.hits) for proxy in proxies]
    assert len(result.urls) == sum(hits) == delivered
    assert max(hits) <= 4
    assert len(result.urls) + len(result.failed) == 20


def test_a_wrong_entry_stops_the_start(start):
    site = start(Site)
    Path("one.py").write_text(
        f"import scrapy\nclass One(scrapy.Spider):\n name = 'one'\n start_urls = {site.urls(1)}"
    )
    addon = '-sADDONS={"scrapy_resilience.Addon": 100}'
    proxies = f"-sRESILIENCE_PROXIES={site.url},user:{PASSWORD}@nowhere"
    result = scrapy_command("runspider", "one.py", addon, proxies)
    assert "RESILIENCE_PROXIES is wrong: entry 2: expected host:port" in result.log
    assert (site.hits, PASSWORD in result.log) == ([], False)
