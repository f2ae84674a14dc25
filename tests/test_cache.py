import base64
import contextlib
import gzip
import ipaddress
import sqlite3
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.settings import Settings
from scrapy.utils.request import RequestFingerprinter

from scrapy_resilience.cache import SqliteCacheStorage, database
from scrapy_resilience.cache.entries import to_entry, to_response
from scrapy_resilience.masking import hide
from scrapy_resilience.masking.names import HIDDEN
from tests.harness import Reply, crawl, start_crawl

CACHE = {
    "HTTPCACHE_ENABLED": True,
    "HTTPCACHE_STORAGE": "scrapy_resilience.cache.SqliteCacheStorage",
}
FILE = Path(".scrapy/httpcache/pages.sqlite3")
URL = "https://api.example/items"
KEY, TOKEN, SESSION = "k3y+0123456789/abc", "t0ken9876543210fedcba", "5e55i0n0123456789abcdef"
SPIDER = SimpleNamespace(
    name="pages", crawler=SimpleNamespace(request_fingerprinter=RequestFingerprinter())
)


@contextlib.contextmanager
def opened(**settings):
    storage = SqliteCacheStorage(Settings(settings))
    storage.open_spider(SPIDER)
    try:
        yield SimpleNamespace(
            put=lambda request, response: storage.store_response(SPIDER, request, response),
            get=lambda request: storage.retrieve_response(SPIDER, request),
        )
    finally:
        storage.close_spider(SPIDER)


def execute(statement):
    with contextlib.closing(sqlite3.connect(FILE, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.virtual_time
def test_hits_spend_no_budget_and_refusals_and_challenges_are_not_stored(serve):
    challenge = Reply(403, "<title>Just a moment...</title>", {"cf-mitigated": "challenge"})
    first = {"/page/1": Reply(429), "/page/2": Reply(500), "/page/3": challenge}
    site = serve(lambda hit: first.get(hit.path) if hit.attempt == 1 else None)
    assert len(crawl(urls=site.urls(10), settings=CACHE).urls) == 10
    assert execute("SELECT status, count(*) FROM responses GROUP BY 1") == [(200, 10)]
    site.hits.clear()
    again = crawl(urls=site.urls(11), settings={**CACHE, "RESILIENCE_LIMITS": {"127.0.0.1": "2/h"}})
    assert (len(again.urls), [hit.path for hit in site.hits]) == (11, ["/page/10"])
    assert list(FILE.parent.iterdir()) == [FILE]
    assert FILE.stat().st_mode & 0o077 == 0


@pytest.mark.virtual_time
def test_the_rfc_policy_revalidates_without_the_addon(serve):
    def answer(hit):
        if hit.headers["If-None-Match"]:
            return Reply(304, b"")
        fresh = {"Cache-Control": "max-age=600"} if hit.path == "/page/0" else {}
        return Reply(headers={"ETag": "1", **fresh})

    site = serve(answer)
    policy = {"HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy", "ADDONS": {}}
    crawl(urls=site.urls(3), settings=CACHE | policy)
    result = crawl(urls=site.urls(3), settings=CACHE | policy)
    assert [item["status"] for item in result.items] == [200] * 3
    assert [hit.status for hit in site.hits] == [200, 200, 200, 304, 304]


def test_two_processes_fill_one_new_file(serve):
    site = serve()
    settings = CACHE | {"LOG_LEVEL": "WARNING"}
    runs = [start_crawl(urls=site.urls(30, route), settings=settings) for route in "ab"]
    assert not any("[scrapy_resilience" in run.wait().log for run in runs)
    assert execute("SELECT count(*) FROM responses") == [(60,)]
    assert execute("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("compress", [False, True])
def test_a_response_comes_back_as_it_was(compress):
    response = HtmlResponse(
        f"{URL}/moved",
        status=203,
        headers={"Set-Cookie": ["a=1", "b=2"], "X-Odd": b"\xff\x00", "X-Empty": ""},
        body="<p>żółw</p>" * 500,
        encoding="iso-8859-2",
        flags=["playwright"],
        ip_address=ipaddress.ip_address("127.0.0.1"),
        protocol="h2",
    )
    with opened(HTTPCACHE_GZIP=compress) as cache:
        cache.put(Request(URL), response)
    with opened() as cache:
        request = Request(URL)
        found = cache.get(request)
        assert cache.get(Request(URL, method="POST")) is None
    assert type(found) is HtmlResponse
    assert all(getattr(found, name) == getattr(response, name) for name in response.attributes)
    assert request.meta["cache_timestamp"] > 0
    assert execute("SELECT length(body) < 500 FROM responses") == [(compress,)]


def test_entries_expire_by_the_setting_of_the_run_that_reads_them():
    with opened() as cache:
        cache.put(Request(URL), Response(URL))
    execute("UPDATE responses SET time = time - 100")
    for seconds, hit in ((99, False), (200, True), (0, True)):
        with opened(HTTPCACHE_EXPIRATION_SECS=seconds) as cache:
            assert (cache.get(Request(URL)) is not None) == hit


def test_spiders_share_a_file_if_the_scope_says_so():
    with opened(HTTPCACHE_SCOPE="none"):
        assert FILE.with_stem("httpcache").exists()
    assert not FILE.exists()
    with pytest.raises(ValueError, match="HTTPCACHE_SCOPE"), opened(HTTPCACHE_SCOPE="domain"):
        pass


def signed_in(token=TOKEN):
    return Request(
        f"{URL}?api_key=k3y%2B0123456789%2Fabc",
        method="POST",
        body="user=ann&password=hunter2hunter2",
        headers={
            "Authorization": f"Bearer {token}",
            "Cookie": f"sessionid={SESSION}",
            "Proxy-Authorization": b"Basic " + base64.b64encode(b"ann:pr0xypass"),
        },
        meta={"proxy_headers": {"X-Proxy-Key": "pr0xykey"}},
    )


@pytest.mark.parametrize("zipped", [False, True])
def test_no_credential_is_stored_even_where_the_server_echoes_it(zipped):
    request = signed_in()
    body = f'{{"next": "{request.url}&page=2", "you": "{TOKEN} {KEY} hunter2hunter2"}}'.encode()
    headers = {"Link": f"<{request.url}&page=2>", "Set-Cookie": f"sessionid={SESSION}; Path=/"}
    headers |= {"Content-Type": "application/json", "Via": "pr0xykey"}
    sent = Response(request.url + "&seen=1", headers=headers, body=body)
    if zipped:
        sent = sent.replace(
            body=gzip.compress(body), headers=headers | {"Content-Encoding": "gzip"}
        )
    with opened() as cache:
        cache.put(request, sent)
        found = cache.get(signed_in())
        assert cache.get(signed_in("an0ther0123456789token")) is None
    assert (found.url, found.body, found.headers["Link"]) == (sent.url, body, sent.headers["Link"])
    assert "Content-Encoding" not in found.headers
    stored = FILE.read_bytes()
    assert b"page=2" in stored
    for secret in ("0123456789", TOKEN, SESSION, "hunter2", "pr0xy", "Basic"):
        assert secret.encode() not in stored


@patch.dict(HIDDEN, clear=True)
def test_a_pools_key_is_not_stored_although_the_request_does_not_have_it():
    hide(f"Bearer {TOKEN}")
    hide(KEY)
    headers = {"Link": f"<{URL}?k={quote(KEY, safe='')}>", "X-Seen": f"Bearer {TOKEN}"}
    sent = Response(URL, headers=headers, body=f"hello {TOKEN}".encode())
    with opened() as cache:
        cache.put(Request(URL), sent)
        found = cache.get(Request(URL))
        HIDDEN.clear()
        assert cache.get(Request(URL)) is None
    assert (found.body, found.headers) == (sent.body, sent.headers)
    stored = FILE.read_bytes()
    assert [part.encode() in stored for part in ("hello", TOKEN, "0123456789")] == [1, 0, 0]


def test_a_new_token_still_hits_what_did_not_echo_the_old_one():
    with opened() as cache:
        renewal = {"set-cookie": f"sessionid={SESSION}"}
        cache.put(signed_in(), TextResponse(signed_in().url, headers=renewal, body=b"data"))
        found = cache.get(signed_in("an0ther0123456789token"))
        assert (found.body, found.headers) == (b"data", {})


@given(
    st.lists(st.binary(max_size=5) | st.sampled_from([TOKEN.encode(), b"Bearer ", KEY.encode()]))
)
def test_cutting_credentials_out_changes_nothing(pieces):
    request, body = signed_in(), b"".join(pieces)
    entry = to_entry(request, Response(URL, headers={"X": body}, body=body), b"k", compress=False)
    found = to_response(request, entry, b"k")
    assert (found.body, found.headers["X"]) == (body, body)


def test_entries_are_held_while_another_process_writes(caplog, monkeypatch):
    monkeypatch.setattr(database, "MAX_HELD_BYTES", 2500)
    with opened() as cache, contextlib.closing(sqlite3.connect(FILE)) as other:
        other.execute("BEGIN IMMEDIATE")
        for n in range(6):
            cache.put(Request(f"{URL}/{n}"), Response(URL, body=b"x" * 1000))
        assert cache.get(Request(f"{URL}/0")).body == b"x" * 1000
    assert execute("SELECT count(*) FROM responses") == [(3,)]
    assert caplog.text.count("another process keeps it locked") == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: FILE.write_bytes(b"junk" * 999), "not a database"),
        (lambda: execute("PRAGMA application_id = 1"), "other contents"),
        (lambda: execute("PRAGMA user_version = 2"), "newer release"),
    ],
)
def test_an_unusable_file_is_one_warning_and_is_left_alone(caplog, spoil, message):
    with opened():
        pass
    spoil()
    before = FILE.read_bytes()
    with opened() as cache:
        cache.put(Request(URL), Response(URL))
        assert cache.get(Request(URL)) is None
    assert caplog.text.count(message) == 1
    assert FILE.read_bytes() == before


def test_a_damaged_entry_is_a_miss_and_is_replaced():
    with opened() as cache:
        cache.put(Request(URL), Response(URL))
        execute("UPDATE responses SET head = x'00'")
        assert cache.get(Request(URL)) is None
        cache.put(Request(URL), Response(URL, body=b"new"))
        assert cache.get(Request(URL)).body == b"new"
