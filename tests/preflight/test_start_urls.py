from pathlib import Path

import pytest

from tests.harness import Reply
from tests.preflight.test_command import preflight, start_preflight
from tests.proxies.servers import PASSWORD

pytestmark = pytest.mark.virtual_time

PROJECT = """
import itertools, os, socket, sqlite3, subprocess
import scrapy
from pydispatch import dispatcher
from scrapy import Request, signals

ADDONS = {{"scrapy_resilience.Addon": 100}}
SPIDER_MODULES = ["project"]
URL = {url!r}

class Signer:
    @classmethod
    def from_crawler(cls, crawler):
        cls.crawler = crawler
        return cls()

    def process_request(self, request):
        request.headers["X-Shop"] = getattr(self.crawler.spider, "shop", "")

DOWNLOADER_MIDDLEWARES = {{Signer: 400}}

class Shop(scrapy.Spider):
    name = shop = "shop"
    start_urls = [URL + "/a", URL + "/b"]

    def parse(self, response):
        open("parsed", "w")

    def closed(self, reason):
        open("closed", "w")

class Busy(Shop):
    name = "busy"

    def __init__(self, section, api_key):
        self.section, self.api_key = section, api_key
        dispatcher.connect(self.closed, signals.spider_closed)

    async def start(self):
        yield {{"an": "item"}}
        yield Request(URL + "/orders", method="POST")
        yield Request(URL + "/logout")
        yield Request(URL + "/file?signature=1")
        yield Request(URL + "/next", meta={{"resilience_idempotent": False}})
        yield Request(URL + "/billed", meta={{"zyte_api": {{}}}})
        self.crawler.engine.crawl(Request(URL + "/vote", method="POST"))
        for n in itertools.count():
            assert not self.crawler.engine.needs_backout()
            url = f"{{URL}}/{{self.api_key}}/{{self.section}}/{{n}}"
            yield Request(url, headers={{"X-Own": "yes"}}, cookies={{"store": "7"}})

class Doing(Shop):
    name = "doing"

    async def start(self):
        eval(self.code)
        yield Request(URL)
        await self.crawler.signals.wait_for(signals.scheduler_empty)

class Writer(Shop):
    name = "writer"

    def __init__(self):
        open("kept", "w")

class Poster(Shop):
    name = "poster"

    async def start(self):
        yield Request(URL + "/search", method="POST")
"""


@pytest.fixture
def site(serve):
    site = serve(
        lambda hit: Reply(302, headers={"Location": "/login"}) if hit.path == "/b" else None
    )
    Path("scrapy.cfg").write_text("[settings]\ndefault = project\n")
    Path("project.py").write_text(PROJECT.format(url=site.url))
    Path("kept").write_text("kept")
    yield site
    left = {path.name for path in Path().iterdir()} - {"__pycache__"}
    assert (left, Path("kept").read_text()) == ({"scrapy.cfg", "project.py", "kept"}, "kept")


def test_start_urls_are_probed_at_the_projects_pace_and_a_login_wall_fails(site):
    result, report = preflight("--spider", "shop", "-sDOWNLOAD_DELAY=1")
    assert (result.exit_code, report["status"]) == (3, "DEGRADED")
    assert [(t["url"], t["errors"]) for t in report["targets"]] == [
        (f"{site.url}/a", {}),
        (f"{site.url}/b", {"login wall": 2}),
    ]
    times = [hit.at for hit in site.hits if hit.path != "/login"]
    assert times == pytest.approx([0, 1, 2, 3], abs=0.05)


def test_of_an_endless_start_only_a_harmless_sample_is_sent(site):
    result, report = preflight("--spider=busy", "-a", "section=toys", "-a", f"api_key={PASSWORD}")
    assert result.exit_code == 0
    assert [t["url"] for t in report["targets"]] == [f"{site.url}/***/toys/{n}" for n in range(5)]
    assert list(site.counts.values()) == [3] * 5
    sent = {(h.method, *map(h.headers.get, ("X-Own", "X-Shop", "Cookie"))) for h in site.hits}
    assert sent == {("GET", "yes", "shop", "store=7")}


def test_a_long_delay_still_leaves_each_start_url_a_probe(site):
    preflight("--spider=busy", "-asection=toys", "-aapi_key=", "-sDOWNLOAD_DELAY=1.5")
    assert list(site.counts.values()) == [1] * 5


def test_a_start_that_waits_is_probed_as_far_as_it_got(site):
    result, _ = preflight("--spider=doing", "-a", "code=open('kept').read()")
    assert (result.exit_code, site.counts) == (0, {"/": 3})


def test_ctrl_c_while_start_waits_gives_no_verdict(site):
    run = start_preflight("--spider=doing", "-acode=0", "--deadline=600")
    result = run.after(1).interrupt().wait(timeout=5)
    assert (result.exit_code, result.out, site.hits) == (130, "", [])


def test_a_named_target_runs_no_code_of_the_spiders(site):
    result, _ = preflight(f"{site.url}/a", "--spider=writer")
    assert (result.exit_code, site.counts) == (0, {"/a": 3})


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["writer"], "does not let it write a file"),
        (["doing", "-acode=os.remove('kept')"], "change a file"),
        (["doing", "-acode=socket.socket(socket.AF_UNIX).connect('queue')"], "connect to a server"),
        (["doing", "-acode=sqlite3.connect('queue')"], "open a database"),
        (["doing", "-acode=subprocess.run(['touch', 'ran'])"], "run a program"),
        (["doing", "-acode=self.crawler.engine.download_async(Request(URL))"], "let it download"),
        (["shop", "-sZYTE_API_TRANSPARENT_MODE=1"], "has each request billed"),
        (["poster"], "no GET that is harmless"),
        (["busy"], "required positional arguments: 'section'"),
        (["busy", "-a", PASSWORD], "use -a NAME=VALUE"),
    ],
)
def test_nothing_is_sent_or_done_for_a_spider_without_a_safe_start(site, argv, message):
    result, report = preflight("--spider", *argv)
    assert (result.exit_code, report, site.hits) == (2, "", [])
    assert message in result.log
