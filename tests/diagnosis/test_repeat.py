import json

import pytest
from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadTimeoutError

from scrapy_resilience.diagnosis import Repeats, Rules, diagnose_exception
from tests.diagnosis.build import URL, read

TIMEOUT = diagnose_exception(DownloadTimeoutError())


def safe(path="/orders", body="", diagnosis=TIMEOUT, method="POST", **options):
    body = body if isinstance(body, str) else json.dumps(body)
    request = Request(f"https://example.com{path}", method=method, body=body, **options)
    return Repeats({"GET", "PUT"}).is_safe(request, diagnosis)


def test_method_and_key():
    assert safe(method="PUT")
    assert safe(headers={"idempotency-key": "1"})
    assert not safe()
    assert not safe(method="DELETE")
    assert not safe(headers={"Idempotency-Key": ""})


def test_the_users_word_wins():
    ruled = Rules({"DownloadTimeoutError": "transient"}).apply(TIMEOUT, URL)
    assert safe(meta={"resilience_idempotent": True})
    assert safe(diagnosis=ruled)
    assert not safe(diagnosis=ruled, meta={"resilience_idempotent": False})
    assert not safe(method="GET", meta={"resilience_idempotent": False})


@pytest.mark.parametrize(
    "diagnosis",
    [
        diagnose_exception(CannotResolveHostError()),
        *map(read, (401, 407, 408, 429, 503)),
        read(400, body={"__type": "ThrottlingException"}),
        read(403, {"cf-mitigated": "challenge"}),
    ],
)
def test_what_was_not_processed_may_always_be_repeated(diagnosis):
    assert safe(diagnosis=diagnosis, meta={"resilience_idempotent": False})


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ("{ shop { name } }", True),
        ("query ($a: In = {}) { a(b: $a) }", True),
        ("query Q($a: In = {b: 1}) @live { a(b: $a) { ...F } } fragment F on A { id }", True),
        ('# mutation {\nquery { mutation(note: "} mutation {") }', True),
        ('query { a(text: """ \\""" } mutation { """) }', True),
        ("mutation { pay }", False),
        ("# query\n\ufeff, mutation Pay { pay }", False),
        ('query A { a(b: "#") } mutation B { pay }', False),
        ("subscription { paid }", False),
        ("fragment F on A { id }", False),
        ("query { unfinished", False),
        ("DELETE FROM orders", False),
        ('{"a": 1}', False),
        ("{}", False),
        ("", False),
    ],
)
def test_graphql(document, expected):
    assert safe("/graphql", {"query": document}) is expected
    assert safe("/graphql", document) is expected


def test_graphql_batches_and_forms():
    query, mutation = {"query": "{ a }"}, {"query": "mutation { b }"}
    assert safe("/api", [query, query])
    assert safe("/api", "query=%7B+a+%7D")
    assert not safe("/api", [query, mutation])
    assert not safe("/api", [query, {"id": "hash"}])
    assert not safe("/api", [])
    assert not safe("/search", mutation)
    assert not safe("/query", {"extensions": {"persistedQuery": {"sha256Hash": "1"}}})


@pytest.mark.parametrize(
    "path",
    [
        "/search",
        "/v2/search/?page=2",
        "/shop/_msearch",
        "/api/productSearch",
        "/places:searchText",
        "/search/results",
        "/search.php",
        "/databases/1/query",
        "/1/indexes/*/queries",
    ],
)
def test_search_endpoint(path):
    assert safe(path, {"q": "shoes"})


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/research", ""),
        ("/saved-search", ""),
        ("/searches", ""),
        ("/search/alerts", ""),
        ("/orders?from=search", ""),
        ("/Search.aspx", "__VIEWSTATE=a&__EVENTTARGET=grid&__EVENTARGUMENT=Page%242"),
        ("/query", {"sql": "INSERT INTO t VALUES (1)"}),
        ("/query", {"sql": "\nDELETE\nFROM t"}),
        ("/query?q=DROP%20TABLE%20t", ""),
        ("/contact/query", "name=Ann&message=Hello"),
        ("/orders", "{ item: shoes }"),
        ("/api", "[" * 100_000),
    ],
    ids=lambda value: str(value)[:24],
)
def test_not_plainly_a_read(path, body):
    assert not safe(path, body)
