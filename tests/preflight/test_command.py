import json
import os
import time
from pathlib import Path

import pytest
import scrapy

from tests.harness import HANG, Reply, Site, start_command
from tests.harness.network import Network
from tests.harness.runner import REACTORS
from tests.preflight.skipping import skip, skipping
from tests.proxies.servers import (
    CHALLENGE,
    EXIT_ADDRESS,
    PASSWORD,
    Hanging,
    Target,
    Tinyproxy,
    dead_proxy,
    since_2_20,
)
from tests.proxies.test_crawls import Picky

schemes = pytest.mark.parametrize("scheme", ["http", "https"])


def start_preflight(*argv):
    reactor = REACTORS[os.environ.get("TEST_REACTOR", "asyncio")]
    chosen = [f"-s{name}={'' if value is None else value}" for name, value in reactor.items()]
    if not Network.current:  # Load must not make a verdict. A test's own options override these.
        chosen += [f"-sRESILIENCE_PREFLIGHT_{name}=80000" for name in ("DEADLINE", "SLOW_MS")]
        chosen += ["-sRESILIENCE_PREFLIGHT_TIMEOUT=100"]
    return start_command("preflight", *argv, *chosen)


def preflight(*argv):
    result = start_preflight(*argv).wait()
    assert PASSWORD not in result.out + result.log
    assert "Traceback" not in result.log
    return result, result.out and json.loads(result.out)


@pytest.mark.slow
@schemes
def test_200_and_429_and_a_slow_200_are_critical(start, scheme):
    replies = {"/limited": Reply(429, headers={"Retry-After": 90}), "/slow": Reply(delay=0.4)}
    site, proxy = start(Target, lambda hit: replies.get(hit.path), scheme), start(Tinyproxy)
    urls = [f"{site.url}/{path}" for path in ("ok", "limited", "slow")]
    result, report = preflight(*urls, "--proxy", proxy.url, "-L", "DEBUG")
    assert (result.exit_code, report["status"], report["success_rate"]) == (4, "CRITICAL", 0.67)
    assert (report["limited"], report["retry_after_s"]) == (3, 90)
    assert report["latency_ms"]["p95"] >= 400
    assert list(report["recommended"].values()) == [1, 90, 90, 5]
    assert [target["ok"] for target in report["targets"]] == [3, 0, 3]
    assert [(p["proxy"], p["state"]) for p in report["proxies"]] == [(proxy.name, "good")]
    assert (list(site.counts.values()), site.peers) == ([3, 3, 3], {EXIT_ADDRESS})
    assert "CRITICAL: a rate limit refused 3 of 9 probes" in result.log


@pytest.mark.slow
@schemes
def test_a_pool_of_which_half_hangs(start, scheme):
    site, real = start(Target, scheme=scheme), start(Tinyproxy, users=12)
    stages = ["connect", "silent", "tls", "body"]
    hanging = [start(Hanging, stages[n % 4]) for n in range(12)]
    pairs = zip(hanging, real.urls, strict=True)
    Path("proxies.txt").write_text("".join(f"{bad.url}\n{good}\n" for bad, good in pairs))
    result, report = preflight(site.url, "--proxies", "proxies.txt", *skipping(100, (24, 12)))
    assert [proxy["state"] for proxy in report["proxies"]] == ["bad", "good"] * 12
    assert (result.exit_code, report["success_rate"]) == (3, 0.5)
    assert (len(site.hits), site.peers) == (12, {EXIT_ADDRESS})
    assert (report["timed_out"], report["cut_off"], report["skipped"]) == (12, 0, 0)


def test_the_deadline_cuts_off_sockets_that_hang(start):
    urls = [start(Hanging, stage).name for stage in ("connect", "silent", "body")]
    urls += [start(Hanging).name.replace("http", "https"), start(Site).url]
    argv = ["--deadline", 100, "--timeout", 600, "--probes", 1, *skipping(100, (5, 1))]
    result, report = preflight(*urls, *argv)
    assert [target["cut_off"] for target in report["targets"]] == [1, 1, 1, 1, 0]
    assert (result.exit_code, report["success_rate"]) == (4, 0.2)


class Blocking:
    def process_request(self, request):
        skip(100)
        time.sleep(600)


def test_the_deadline_holds_when_the_event_loop_is_blocked(start):
    middleware = json.dumps({f"{__name__}.Blocking": 100})
    argv = ["--deadline", 100, "-s", f"DOWNLOADER_MIDDLEWARES={middleware}"]
    result, report = preflight(start(Site).url, *argv)
    assert (result.exit_code, report["cut_off"], report["skipped"]) == (4, 1, 2)


PROJECT = """
import scrapy
from scrapy.downloadermiddlewares.retry import RetryMiddleware

class Signer:
    def process_request(self, request):
        print("signing")
        request.headers["X-Signature"] = "signed"

class Stubborn:
    def process_response(self, request, response):
        return request.copy() if response.status == 500 else response

class Destructive:
    def __init__(self):
        open("pipeline-ran", "w").close()

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"DEFAULT_REQUEST_HEADERS": {"X-Shop": "yes"}}

ADDONS = {"scrapy_resilience.Addon": 100}
SPIDER_MODULES = ["shop"]
USER_AGENT = "shop-bot"
DOWNLOADER_MIDDLEWARES = {Signer: 400, Stubborn: 500}
ITEM_PIPELINES = EXTENSIONS = {Destructive: 1}
FEEDS = {"items.json": {"format": "json", "overwrite": True}}
JOBDIR = "job"
HTTPCACHE_ENABLED = ROBOTSTXT_OBEY = AUTOTHROTTLE_ENABLED = True
RESILIENCE_PREFLIGHT = "targets.txt"
RESILIENCE_PROXIES = "proxies.txt"
"""


def test_in_a_project_it_uses_the_headers_and_touches_nothing(start):
    replies = {"/old": Reply(301, headers={"Location": "/new"}), "/broken": 500}
    site = start(Target, lambda hit: replies.get(hit.path))
    files = {
        "scrapy.cfg": "[settings]\ndefault = shop\n",
        "shop.py": PROJECT,
        "items.json": "[1]",
        "targets.txt": f"\ufeff# mine\r\n{site.url}/old\r\n\r\n{site.url[7:]}/broken\r\n",
        "proxies.txt": start(Tinyproxy).url,
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    result, report = preflight("--spider", "shop")
    assert (result.exit_code, report["success_rate"]) == (3, 0.5)
    assert (site.counts, site.peers) == ({"/old": 3, "/new": 3, "/broken": 3}, {EXIT_ADDRESS})
    names = ("User-Agent", "X-Signature", "X-Shop")
    sent = {(hit.method, *map(hit.headers.get, names)) for hit in site.hits}
    assert sent == {("GET", "shop-bot", "signed", "yes")}
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == set(files)
    assert Path("items.json").read_text() == "[1]"


@pytest.mark.virtual_time
def test_it_keeps_within_the_budget_and_reports_it(start):
    def answer(hit):
        budget = {"Limit": 60, "Remaining": 1 - hit.index, "Reset": 30}
        return Reply(headers={f"X-RateLimit-{name}": value for name, value in budget.items()})

    site = start(Site, answer)
    result, report = preflight(f"{site.url}/a?api_key={PASSWORD}", f"{site.url}/b")
    assert (result.exit_code, report["status"], report["schema_version"]) == (0, "HEALTHY", 1)
    assert (len(site.hits), report["skipped"]) == (2, 4)
    assert report["budget"] == {"limit": 60, "remaining": 0, "reset_in_s": 30}


@pytest.mark.virtual_time
def test_challenges_are_not_rate_limits(start):
    replies = {
        "/a": CHALLENGE,
        "/b": Reply(202, headers={"x-amzn-waf-action": "challenge"}),
        "/c": Reply(429, headers={"x-vercel-mitigated": "challenge"}),
        "/d": Reply(302, headers={"Location": "/_sec/cp_challenge/verify"}),
    }
    site = start(Site, lambda hit: replies.get(hit.path))
    _, report = preflight(*(site.url + path for path in replies), "--probes", 1)
    assert (report["blocked"], report["limited"], len(site.hits)) == (4, 0, 4)
    assert report["vendors"] == ["akamai", "aws_waf", "cloudflare", "vercel"]


@schemes
def test_a_dead_target_is_not_laid_to_the_proxies(start, scheme):
    real = start(Tinyproxy)
    proxies = [real.url, real.url.replace("user0", "nobody"), dead_proxy()]
    target = f"{scheme}://{dead_proxy().rpartition('@')[2]}/"
    _, report = preflight(target, *(f"--proxy={url}" for url in proxies), "-L", "DEBUG")
    assert [proxy["state"] for proxy in report["proxies"]] == ["unknown", "bad", "bad"]
    assert report["latency_ms"]["mean"] is None


@pytest.mark.virtual_time
def test_a_middlewares_error_is_not_laid_to_the_proxy(start):
    middleware = json.dumps({f"{Picky.__module__}.Picky": 600})
    argv = ["--proxy", start(Site).url, "--probes", 1, f"-sDOWNLOADER_MIDDLEWARES={middleware}"]
    _, report = preflight(f"{start(Site).url}/picky", *argv)
    assert (report["failed"], report["proxies"][0]["state"]) == (1, "good")


@pytest.mark.virtual_time
def test_five_redirects_are_followed_from_a_url_with_credentials(start):
    def answer(hit):
        left = int(hit.path[1:])
        return Reply(302, headers={"Location": f"/{left - 1}"}) if left else None

    login = f"bob:{PASSWORD}@" if scrapy.version_info >= (2, 20) else ""
    url = start(Site, answer).url.replace("//", f"//{login}")
    _, report = preflight(f"{url}/5", f"{url}/6", "--probes", 1)
    assert [target["errors"] for target in report["targets"]] == [{}, {"TooManyRedirects": 1}]


@pytest.mark.slow
@since_2_20
def test_no_probe_times_out_waiting_for_a_connection(start, monkeypatch):
    monkeypatch.setenv("TEST_REACTOR", "none")
    proxies = [start(Hanging), start(Hanging), start(Hanging), start(Site)]
    argv = [f"--proxy={proxy.url}" for proxy in proxies]
    argv += ["-sCONCURRENT_CONNECTIONS_PER_HANDLER=2", *skipping(100, (2, 0), (4, 1))]
    result, report = preflight(start(Site).url, *argv)
    assert [proxy["state"] for proxy in report["proxies"]] == ["bad", "bad", "bad", "good"]
    assert "is lower than" not in result.log
    assert "Unclosed" not in result.log


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "name a URL"),
        (["127.0.0.1:9", "--deadline", "soon"], "RESILIENCE_PREFLIGHT_DEADLINE is wrong"),
        (["127.0.0.1:9", "--proxies", f"bob:{PASSWORD}@127.0.0.1:9"], "cannot read the file"),
        (["127.0.0.1:9", f"--proxi3s=bob:{PASSWORD}@127.0.0.1:9"], "unrecognized option"),
        (["127.0.0.1:9", "--proxy", f"socks5://bob:{PASSWORD}@127.0.0.1:9"], "cannot use socks5"),
    ],
)
def test_misuse(argv, message):
    result, report = preflight(*argv)
    assert (result.exit_code, report) == (2, "")
    assert message in result.log


def test_ctrl_c_gives_no_verdict(start):
    site = start(Site, lambda hit: HANG)
    run = start_preflight(site.url, "--timeout", 600, "--deadline", 600)
    result = run.until(lambda: site.hits).interrupt().wait()
    assert (result.exit_code, result.out) == (130, "")
