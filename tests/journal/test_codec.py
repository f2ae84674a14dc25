import datetime as dt
import json
import sys
import tempfile
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import attrs
import pytest
import scrapy
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http.request import NO_CALLBACK
from scrapy.linkextractors import LinkExtractor
from scrapy.settings import Settings
from scrapy.spiders import CrawlSpider, Rule
from scrapy.utils.request import RequestFingerprinter

from scrapy_resilience.diagnosis import Diagnosis, Kind, RateLimit
from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.identity import Identities
from scrapy_resilience.journal.routes import route_name
from scrapy_resilience.journal.rules import describe_rule, restore_rule
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.masking.names import Names
from scrapy_resilience.replay.credentials import _combine
from scrapy_resilience.replay.decoder import Decoder

URL = "https://api.example/v1"


class Book(scrapy.Item):
    title = scrapy.Field()
    parts = scrapy.Field()


@dataclass(frozen=True)
class Frozen:
    price: int
    doubled: int = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "price", self.price + 1)
        object.__setattr__(self, "doubled", self.price * 2)


@attrs.define
class Converted:
    _cents: int = attrs.field(converter=lambda euros: euros * 100)


class Colour(Enum):
    RED = "red"


Point = namedtuple("Point", "x y")


def hidden(method):
    def wrapper(self, response):
        return method(self, response)

    return wrapper


class Shop(scrapy.Spider):
    name = "shop"
    settings = Settings()

    @hidden
    def decorated(self, response):
        pass


SPIDER = Shop()
CONTEXT = EncodingContext(SPIDER.settings, SPIDER, Names())


def encode(request):
    return json.loads(Encoder(request, CONTEXT).encode(logged_in=False))


def decode(stored):
    return Decoder(stored, SPIDER, lambda hole: None).request()


def comes_back(request):
    return decode(encode(request)).to_dict() | {"id": 0} == request.to_dict() | {"id": 0}


@pytest.mark.parametrize(
    "value",
    [
        Book(title="名", parts=[Book(title="a"), Frozen(1)]),
        Converted(2),
        Diagnosis(kind=Kind.OK, windows=(RateLimit(9, 8),)),
        {1: "a", (2, 3): {"$": "item"}, "none": None},
        [b"\xff\x00", {1}, frozenset({2}), Point(1, 2), Colour.RED, float("inf"), 10**30, ""],
        [OrderedDict(a=1), Counter("aa"), defaultdict(list, a=[1]), Decimal("1.10"), uuid4()],
        [dt.datetime.now(dt.timezone.utc), dt.date.today(), dt.timedelta(-1, 2, 3), Path("a")],
        {
            "key": "product-17",
            "sort_key": f"{0x9F8E7D6C5B4A:x}",
            "next_token": "9f8e7d6c",
            "auth": False,
        },
    ],
)
def test_values_come_back_as_they_were(value):
    again = decode(encode(Request(URL, meta={"v": value}, cb_kwargs={"v": value})))
    assert repr(again.meta["v"]) == repr(again.cb_kwargs["v"]) == repr(value)


@settings(max_examples=30)
@given(st.binary(), st.text("a1 =&%\"'\\<>{}\0\n\x85é页\u202e\U0001f600"))
def test_any_body_and_text_come_back(body, text):
    stored = encode(Request(URL, method="POST", body=body, meta={"text": text}))
    if "masked" not in json.dumps(stored):
        again = decode(stored)
        assert (again.body, again.meta["text"]) == (body, text)


def test_a_decorated_callback_is_found():
    assert decode(encode(Request(URL, SPIDER.decorated))).callback == SPIDER.decorated


def test_what_belongs_to_an_attempt_is_not_stored():
    transient = {"retry_times": 2, "download_slot": "api.example", "download_timeout": 180.0}
    transient |= {"skip_dupefilter_once": True, "_httpcache_downloading": b"1"}
    meta = {**transient, "resilience_state": {"a": 1}, "resilience_diagnosis": object(), "depth": 2}
    headers = {
        "User-Agent": SPIDER.settings["USER_AGENT"],
        "Traceparent": "00-abcdef",
        "X-Shop": 12,
    }
    again = decode(encode(Request(URL, meta=meta, headers=headers)))
    assert (again.meta, dict(again.headers.items())) == ({"depth": 2}, {b"X-Shop": [b"12"]})


def test_a_header_that_is_suppressed_or_repeated_comes_back():
    accept = [SPIDER.settings["DEFAULT_REQUEST_HEADERS"]["Accept"], "text/csv"]
    assert comes_back(Request(URL, headers={"User-Agent": None, "Accept": accept}))


def test_what_scrapy_chose_is_chosen_again():
    with tempfile.NamedTemporaryFile() as file:
        meta = {"body_file": file.name, "download_slot": "::1", "_download_slot_stamp": "::1"}
    assert decode(encode(Request(URL, meta=meta))).meta == {"body_file": True}
    assert comes_back(Request(URL, meta={"body_file": "books.zip", "download_slot": "mine"}))


@pytest.mark.parametrize("form", [dict, list, scrapy.http.Headers])
def test_proxy_headers_are_masked_as_headers_are(form):
    headers = form([(b"X-Odd", b"s3cr3t-1"), ("X-Country", "sweden")])
    stored = encode(Request(URL, meta={"proxy_headers": headers, "ftp_user": "s3cr3t-2"}))
    assert "s3cr3t" not in json.dumps(stored)
    assert decode(stored).meta == {"proxy_headers": {"X-Country": "sweden"}}


def test_a_header_that_the_hook_spells_otherwise_is_replaced():
    stale, fresh = Request(URL, headers={"X-Key": "old"}), Request(URL, headers={"x-key": "new"})
    assert _combine(stale, fresh, stale).headers.getlist("X-Key") == [b"new"]


@pytest.mark.skipif(not hasattr(Rule(), "name"), reason="rules have names from Scrapy 2.20")
@pytest.mark.parametrize(
    ("edited", "name"),
    [
        ([("/a", "b"), ("/a", "a")], "a"),
        ([("/b", "b"), ("/other", "a")], "a"),
        ([("/b", "b"), ("/a", "renamed")], "renamed"),
    ],
)
def test_a_rule_is_found_by_its_name_or_gets_its_new_one(edited, name):
    def spider(rules):
        return CrawlSpider("site", rules=[Rule(LinkExtractor(url), name=n) for url, n in rules])

    meta = {"rule": 0, "rule_name": "a"}
    restore_rule(spider(edited), describe_rule(spider([("/a", "a")]), 0), meta)
    assert meta == {"rule": 1, "rule_name": name}


def test_copies_of_a_credential_are_masked_too():
    key = "s3cr3t/Value"
    request = Request(
        f"{URL}/s3cr3t%2FValue",
        headers={"X-Api-Key": key, "Referer": f"{URL}?token=0therS3cr3t"},
        meta={
            "redirect_urls": [f"{URL}?sig=th1rdS3cr3t"],
            "item": Book(title=f"for {key}"),
            key: 1,
        },
    )
    assert "s3cr3t" not in json.dumps(encode(request)).lower()


@pytest.mark.parametrize(
    ("url", "without"),
    [
        ("https://me:hunter22@api.example/v1?a=1", f"{URL}?a=1"),
        (f"{URL}?api_key=hunter22&a=1&secret=hunter22", f"{URL}?a=1"),
        (f"{URL};jsessionid=hunter22?password=hunter22", URL),
    ],
)
def test_no_placeholder_is_left_in_a_url(url, without):
    stored = encode(Request(url))
    assert "hunter22" not in json.dumps(stored)
    assert decode(stored).url == without


CIRCULAR = []
CIRCULAR += [CIRCULAR, CIRCULAR]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"meta": {"page": {"lock": object()}}}, "meta:page.lock is a object"),
        ({"meta": {"loop": CIRCULAR}}, "circular"),
        ({"body": "password=x&" * 501}, "over 500"),
        ({"callback": NO_CALLBACK}, "pipeline"),
        ({"errback": print}, "errback is not a method"),
        ({"body": b"x" * (2**20 + 1)}, "over 1 MiB"),
        ({"body": b"x", "headers": {"Content-Encoding": "gzip"}}, "compressed"),
        ({"body": "password=x", "encoding": "utf-16"}, "utf-16"),
    ],
)
def test_what_cannot_be_stored_says_why(options, reason):
    with pytest.raises(Unreplayable, match=reason):
        encode(Request(URL, **options))


@pytest.mark.parametrize("tag", ["item", "enum", "namedtuple"])
@pytest.mark.parametrize("name", ["this:s", "os:mkdir", "pathlib:Path", "tests.nowhere:Item"])
def test_a_journal_can_name_no_other_code(tag, name):
    value = {"$": tag, "class": name, "fields": {"path": "made"}, "value": "made"}
    with pytest.raises(Unreplayable, match="class"):
        decode({**encode(Request(URL)), "meta": {"v": value}})
    with pytest.raises(Unreplayable, match="class"):
        decode({**encode(Request(URL)), "class": name})
    assert "this" not in sys.modules


class ByLanguage:
    def fingerprint(self, request):
        return request.url.encode() + request.headers["Accept-Language"]


def test_identity():
    def identity(url, fingerprinter=None, **options):
        identities = Identities(Names(), CONTEXT.sources, fingerprinter or RequestFingerprinter())
        return identities.of(Request(url, **options))

    assert identity(f"{URL}?a=1&b=2&api_key=x#top") == identity(f"{URL}?api_key=y&b=2&a=1")
    assert identity(URL, body='{"password": "x"}') == identity(URL, body='{"password": "y"}')
    assert identity(URL) == identity(URL.replace("//", "//me:hunter22@"))
    assert identity(URL) == identity(URL, meta={"download_handler": "https"})
    different = [
        identity(URL, meta={"download_handler": "browser"}),
        *(identity(f"{URL}?token=9f8e7d6c5b4{n}") for n in range(2)),
        *(identity(URL, body=f'{{"page": {n}}}') for n in range(2)),
        *(identity(URL, method=method) for method in ("GET", "HEAD")),
        *(identity(URL, ByLanguage(), headers={"Accept-Language": x}) for x in ("de", "fr")),
    ]
    assert len(set(different)) == len(different)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_password_with_a_slash_is_masked(scheme):
    stored = encode(Request(URL, meta={"proxy": f"{scheme}me:Zq9/hunter2@proxy.example:8"}))
    assert stored["meta"]["proxy"]["$"] == "masked"


@pytest.mark.parametrize(
    ("name", "values"), [("client_id", (42, 43)), ("clientId", (7, 8)), ("has_password", (0, 1))]
)
def test_a_number_or_a_flag_under_a_credentials_name_is_data(name, values):
    identities = Identities(Names(), CONTEXT.sources, RequestFingerprinter())
    requests = [Request(f"{URL}?{name}={value}", meta={name: value}) for value in values]
    requests += [Request(URL, body=json.dumps({name: value})) for value in values]
    assert len(set(map(identities.of, requests))) == 4
    for request in requests:
        assert comes_back(request)


def test_headers_copied_from_a_browser_and_an_apps_name_are_kept():
    headers = {"authority": "api.example", "path": "/v1/books", "HX-Target": "results"}
    request = Request(URL, headers=headers, cb_kwargs={"app_id": "com.example.music"})
    assert comes_back(request)
    assert "hunter22" not in json.dumps(encode(Request(URL, headers={"path": "/?pwd=hunter22"})))


@pytest.mark.parametrize(
    "netloc", ["a.example", "Ann:p@ss@A.Example.:81", "[::1]:80", "10.0.0.1", "a.example?b=c@d", ""]
)
def test_a_routes_host_is_the_one_that_journals_hold_already(netloc):
    assert route_name(f"http://{netloc}") == f"{urlsplit(f'//{netloc}').hostname or ''}/"
