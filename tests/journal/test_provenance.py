"""Credentials that no name or shape gives away, only the way in which a crawl uses them."""

import base64
import json
import os
import xmlrpc.client
from pathlib import Path
from urllib.parse import urlencode
from uuid import UUID, uuid4

import pytest
from scrapy import Request, Spider
from scrapy.exceptions import CloseSpider

from scrapy_resilience.journal.encoder import Encoder
from tests.harness import Reply
from tests.journal import planted
from tests.journal.test_codec import CONTEXT

#: The other secrets stay in ``planted``, since a replay looks through the spiders' module.
IN_CODE = "h7Kp2Zx9Qm4Lr8Tw3Bn6"
IDS = [str(UUID(int=17**31 + 19**29 * n)) for n in range(4)]


def packed(*values):
    return base64.b64encode(json.dumps(values).encode()).decode()


def rpc(url, *params):
    return Request(url, method="PUT", body=json.dumps({"method": "list", "params": params}))


class Given(Spider):
    name = "given"

    async def start(self):
        from_file = Path("key").read_text()
        for n in range(3):
            yield Request(f"{self.base}/v6/{from_file}/{n}")
        for n in range(3):
            yield Request(f"{self.base}/packed?{urlencode({'d': packed(n, IN_CODE)})}")
        yield Request(f"{self.base}/home?t={from_file}", self.home)

    def home(self, response):
        yield Request(f"{self.base}/code?{urlencode({'guid': IN_CODE})}")
        yield Request(f"{self.base}/argument/{self.x}", cb_kwargs={"x": self.x})
        yield Request(f"{self.base}/feed/private-{IN_CODE}.ics")
        yield rpc(f"{self.base}/json", "ann", os.environ["SHOP_P"])
        body = xmlrpc.client.dumps(("ann", self.settings["SHOP_X"]), "wp.getPosts")
        yield Request(f"{self.base}/xml", method="PUT", body=body)

    def parse(self, response, x=None):
        yield {"x": x}


class Issued(Spider):
    name = "issued"

    async def start(self):
        yield Request(f"{self.base}/home")

    def parse(self, response):
        for product in IDS:
            url = f"{self.base}/item/{product}?t={response.text}&w={planted.WORD}"
            yield Request(url, self.item, meta={"run": self._job})

    def item(self, response):
        yield {"url": response.url}


class Raising(Spider):
    name = "raising"

    async def start(self):
        yield Request(f"{self.base}/first")

    def parse(self, response):
        self.word = response.text.split()[0]
        yield Request(f"{self.base}/second", self.stop)
        raise ValueError(f"{self.word} and {planted.RANDOM} were refused by Http11ClientFactory")

    def stop(self, response):
        raise CloseSpider(f"{self.word} and {planted.RANDOM} have expired")


@pytest.fixture
def shop(project, serve, monkeypatch):
    """A site that quotes the requests that it refuses, which are all but ``/home``."""

    def answer(hit):
        if site.status and not hit.path.startswith("/home"):
            problem = {"title": "No", "detail": f"no such thing: {hit.path} {hit.body.decode()}"}
            return Reply(site.status, problem, {"Content-Type": "application/problem+json"})
        return Reply(body=site.text, headers={"Content-Type": "text/plain"})

    site = serve(answer)
    site.status, site.text = 404, planted.RANDOM
    Path("key").write_text(planted.UUID)
    monkeypatch.setenv("SHOP_P", planted.WORD)
    project.configure(SPIDER_MODULES=[__name__], SHOP_X=planted.PHRASE)
    return site


def shown(project):
    return project.failures("--json").out + project.report()


def sent(site):
    return sorted((hit.path, hit.body) for hit in site.hits if not hit.path.startswith("/home"))


def test_a_given_key_is_not_stored_and_a_replay_finds_it(project, shop):
    project.crawl("given", base=shop.url, x=planted.HEX)
    text, first = project.written().decode("latin-1") + shown(project), sent(shop)
    assert len(project.lost()) == len(first) == 11
    secrets = (IN_CODE, planted.PHRASE[:9], planted.HEX, planted.UUID, planted.WORD)
    assert packed(1, IN_CODE)[8:24] not in text
    assert [secret for secret in secrets if secret in text] == []
    shop.status = None
    shop.hits.clear()
    assert {"x": planted.HEX} in project.replay("given", base=shop.url, x=planted.HEX).items
    assert sent(shop) == first


@pytest.mark.slow
@pytest.mark.parametrize(("status", "is_sent"), [(404, False), (401, True)])
def test_another_value_is_taken_only_for_one_that_was_refused(project, shop, status, is_sent):
    shop.status = status
    project.crawl("given", base=shop.url, x=planted.HEX)
    shop.status = None
    shop.hits.clear()
    replay = project.replay("given", base=shop.url, x=planted.RANDOM)
    assert [path for path, _ in sent(shop) if "argument" in path] == [
        f"/argument/{planted.RANDOM}"
    ] * is_sent
    assert ("no fresh value" in replay.out) != is_sent


def test_what_stays_the_same_is_not_shown_but_is_replayed(project, shop, monkeypatch):
    monkeypatch.delenv("SHOP_P")
    project.crawl("issued", base=shop.url, _job=uuid4().hex)
    urls, first = [row["url"] for row in project.lost()], sent(shop)
    assert sorted(urls) == sorted(f"{shop.url}/item/{product}?t=***&w=***" for product in IDS)
    assert planted.RANDOM not in shown(project)
    assert planted.WORD not in shown(project)
    shop.status = None
    shop.hits.clear()
    project.replay("issued", base=shop.url, _job=uuid4().hex)
    assert sent(shop) == first


def test_a_token_from_mid_crawl_is_in_no_exception_or_finish_reason(project, shop, monkeypatch):
    monkeypatch.delenv("SHOP_P")
    shop.status, shop.text = None, f"{planted.WORD} {planted.RANDOM}"
    project.crawl("raising", base=shop.url)
    text = project.written().decode("latin-1") + shown(project)
    assert "ValueError: *** and *** were refused by Http11ClientFactory" in text
    assert "*** and *** have expired" in text
    assert planted.RANDOM not in text
    assert planted.WORD not in text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot sign in with Gecko417!", "cannot sign in with ***"),
        ("REVOKED_Zx81KpQ3mLr7Tw2Bn5Hc", "***"),
        ("bad key wJalrXU/K7MDE/bPxRf+iCY3zQ", "bad key ***"),
        ("ERR_HTTP2_PROTOCOL_ERROR", None),
        ("getStoreByCity failed at 2027-01-02T13:00:00Z near -37.727008,-38.020238", None),
        ("'NoneType' object has no attribute 'utf8mb4' in /srv/app/spiders/shop2.py", None),
    ],
)
def test_an_errors_text_loses_what_may_be_a_key_and_an_id_does_not(text, expected):
    shown = Encoder(Request("data:,"), CONTEXT).shown
    assert shown(text) == (expected or text)
    assert shown(IDS[1], is_id=True) == IDS[1]
