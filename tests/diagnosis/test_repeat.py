import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from twisted.internet.error import DNSLookupError

from scrapy_resilience.diagnosis import Rules, diagnose_exception
from scrapy_resilience.diagnosis.repeat import MAX_REMEMBERED, Repeats, is_harmless, is_lasting
from scrapy_resilience.masking.submissions import MAX_BODY
from tests.diagnosis.build import URL, read
from tests.diagnosis.writes import ANONYMOUS, KEY, LOGIN, WITH_A_CREDENTIAL

TIMEOUT = diagnose_exception(TimeoutError())


def post(path, body="", method="POST", **options):
    body = body if isinstance(body, str) else json.dumps(body)
    return Request(f"https://example.com{path}", method=method, body=body, **options)


def short(value):
    return str(value)[:32]


def safe(path="/orders", body="", diagnosis=TIMEOUT, strict=False, **options):
    return Repeats({"GET", "PUT"}, strict=strict).is_safe(post(path, body, **options), diagnosis)


def strictly_safe(path, body):
    return safe(path, body, strict=True)


def test_method_and_key():
    assert safe(method="PUT")
    assert safe(headers={"idempotency-key": "1"})
    assert not safe()
    assert not safe(method="DELETE")
    assert not safe(headers={"Idempotency-Key": ""})


def test_the_users_word_wins():
    ruled = Rules({"TimeoutError": "transient"}).apply(TIMEOUT, URL)
    assert safe(meta={"resilience_idempotent": True})
    assert safe(diagnosis=ruled)
    assert not safe(diagnosis=ruled, meta={"resilience_idempotent": False})
    assert not safe(method="GET", meta={"resilience_idempotent": False})


@pytest.mark.parametrize(
    "diagnosis",
    [
        diagnose_exception(DNSLookupError()),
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
    assert strictly_safe("/graphql", {"query": document}) is expected
    assert strictly_safe("/graphql", document) is expected


def test_graphql_batches_and_forms():
    query, mutation = {"query": "{ a }"}, {"query": "mutation { b }"}
    assert strictly_safe("/api", [query, query])
    assert strictly_safe("/api", "query=%7B+a+%7D")
    assert not strictly_safe("/api", [query, mutation])
    assert not strictly_safe("/api", [query, {"id": "hash"}])
    assert not strictly_safe("/api", [])
    assert not safe("/search", mutation)
    assert not strictly_safe("/query", {"extensions": {"persistedQuery": {"sha256Hash": "1"}}})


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
    assert strictly_safe(path, {"q": "shoes"})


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
    ids=short,
)
def test_not_plainly_a_read(path, body):
    assert not strictly_safe(path, body)


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        *((path, body, {}) for path, body in ANONYMOUS),
        *WITH_A_CREDENTIAL,
        ("/survey", "page=2&q7=yes", {}),
        ("/shop", "page=2&sku=a&qty=1", {}),
        ("/api", {"order": {"sku": "a"}}, {}),
        ("/threads", "title=Hello&body=A+first+post", {}),
        ("/api", "name=Ann&tel=5550100", {}),
        ("/api", {"type": "ADD_ITEM", "id": 1}, {}),
        ("/api/buyToken", "", {}),
        ("/login/2fa/login", "otp=123456", {}),
        ("/db/query", {"query": "CREATE (n:Person)"}, KEY),
        ("/a", "x", {"Content-Type": "image/png"}),
        ("/a", "", {"SOAPAction": '"http://example.com/DeleteRow"'}),
        ("/a", "request=%7B%22action%22%3A%22save%22%7D", {}),
        ("/a", "a=" + "b" * MAX_BODY, {}),
        ("/r%C3%A9server", "", {}),
    ],
    ids=short,
)
def test_no_write_is_repeated(path, body, headers):
    assert not safe(path, body, headers=headers)
    assert not safe(path, body, headers=headers, strict=True)


SILENT = [
    ("/api/stores", ""),
    ("/backend/ubicaciones.php", "ciudad=Lima&order=name&submit=Submit"),
    ("/blog/how-to-add-a-new-column", "tab=2"),
    ("/Stores.aspx", "__VIEWSTATE=a&ctl00%24OrderPanel%24btnGo=Go"),
    ("/graphql", {"extensions": {"persistedQuery": {"sha256Hash": "1"}}}),
    ("/stores", {"code": "DE", "paymentMethod": "transfer", "message": None, "update": False}),
    ("/calendario", "calendar[_token]=3f9c1d7ab2e84c60&calendar[day]=3"),
    ("/stores", "csrf_token=3f9c1d7ab2e84c60&_token=3f9c1d7ab2e84c60&key=name"),
]


@pytest.mark.parametrize(("path", "body"), SILENT, ids=short)
def test_a_post_that_shows_nothing_is_repeated_only_if_anonymous(path, body):
    assert safe(path, body)
    assert not safe(path, body, headers=KEY)
    assert not safe(path, body, strict=True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/stores/getAllStores", ""),
        ("/api/conversations.list", ""),
        ("/orders/find", {"email": "ann@example.com"}),
        ("/order/api/getstores", ""),
        ("/api/GetUpdateTime", ""),
        ("/reviews", {"product": 7, "page": 2}),
        ("/v1/things", {"cursor": None}),
        ("/v1/things", {"limit": 100}),
        ("/v1/things", {"lat": 1, "lng": 2, "kind": "atm", "lang": "en"}),
        ("/wp-admin/admin-ajax.php", "action=get_markers"),
        ("/rpc", {"jsonrpc": "2.0", "method": "eth_getLogs"}),
        ("/graphql", {"operationName": "GetCart", "extensions": {}}),
        ("/ws", "<s:Envelope xmlns:s='s'><s:Body><m:ListOrders/></s:Body></s:Envelope>"),
        ("/Search.aspx", "__VIEWSTATE=a&__EVENTTARGET=gvOrders&__EVENTARGUMENT=Page%242"),
        ("/a", '--b\r\nContent-Disposition: form-data; name="page"\r\n\r\n2\r\n--b--'),
        ("/oauth/token", "grant_type=client_credentials&client_secret=3f9c1d7ab2e84c60"),
        ("/1.1/guest/activate.json", ""),
        ("/auth/token", ""),
        ("/users/sign_in", "email=ann%40example.com&password=hunter22"),
    ],
    ids=short,
)
def test_a_read_or_a_token_is_repeated_with_a_credential_too(path, body):
    assert safe(path, body)
    assert safe(path, body, headers=KEY)
    assert not safe(path, body, strict=True)
    assert not safe(path, body, meta={"resilience_idempotent": False})


@pytest.mark.parametrize(
    ("options", "anonymous"),
    [
        ({"headers": {"Cookie": "PHPSESSID=3f9c1d7ab2e84c60; shop_session=3f9c1d7ab2e8"}}, True),
        ({"headers": {"X-CSRF-Token": "3f9c1d7ab2e84c60", "X-Store": "berlin"}}, True),
        ({"headers": {"Proxy-Authorization": "Basic YTpi"}}, True),
        ({"cookies": {"country": "DE"}}, True),
        ({"headers": LOGIN}, False),
        ({"headers": {"Cookie": "a=b; wordpress_logged_in_3f=ann"}}, False),
        ({"cookies": {"PHPSESSID": "3f9c1d7ab2e84c60"}}, False),
        ({"cookies": [{"name": "sessionid", "value": "3f9c1d7ab2e84c60"}]}, False),
    ],
)
def test_what_counts_as_a_credential(options, anonymous):
    assert safe("/things", **options) is anonymous


def test_a_sessions_cookie_is_a_credential_after_a_login():
    repeats = Repeats(())
    request = post("/things", headers={"Cookie": "PHPSESSID=3f9c1d7ab2e84c60"})
    repeats.observe(post("/language", "lang=de"), 302)
    repeats.observe(post("/login", "user=ann&password=wrong"), 401)
    assert repeats.is_safe(request, TIMEOUT)
    repeats.observe(post("/", "user=ann&password=hunter22"), 302)
    assert not repeats.is_safe(request, TIMEOUT)
    assert repeats.is_safe(request.replace(url="https://example.org/things"), TIMEOUT)


@pytest.mark.parametrize("status", [201, 303])
def test_an_answer_marks_its_route_as_a_write(status):
    repeats = Repeats(())
    for path in ("/shelves/1/things?a=1", "/ajax?action=pin", "/search"):
        repeats.observe(post(path), status)
    repeats.observe(post("/stores"), 200)
    for path in ("/shelves/22/things", "/ajax?action=pin&id=2"):
        assert not repeats.is_safe(post(path), TIMEOUT)
        assert repeats.is_safe(post(path, meta={"resilience_idempotent": True}), TIMEOUT)
    for path in ("/stores", "/ajax?action=markers", "/search"):
        assert repeats.is_safe(post(path), TIMEOUT)


def test_only_the_latest_routes_are_remembered():
    repeats, kept, forgotten = Repeats(()), post("/kept"), post("/forgotten")
    repeats.observe(kept, 201)
    repeats.observe(forgotten, 201)
    for number in range(MAX_REMEMBERED):
        repeats.observe(kept if number == 9 else kept.replace(url=f"http://h{number}.test"), 201)
    assert not repeats.is_safe(kept, TIMEOUT)
    assert repeats.is_safe(forgotten, TIMEOUT)


@settings(max_examples=40)
@given(st.sampled_from([body for _, body in ANONYMOUS]), st.integers(0, 80), st.binary(max_size=9))
def test_no_damage_to_a_body_hides_the_action_in_the_path(body, cut, noise):
    request = post("/cart/add", body)
    assert not Repeats(()).is_safe(request.replace(body=request.body[:cut] + noise), TIMEOUT)


@pytest.mark.parametrize(
    "path",
    [
        *("/cart/add/1", "/logout", "/account/sign-out", "/p?action=delete&id=1", "/posts/7/like"),
        *("/?add-to-cart=7", "/unsubscribe/3f9c", "/poll/vote?o=2", "/addtocart.php", "/?logout"),
        *("/email/confirm/3f9c", "/graphql?query=mutation%7Ba%7D", "/deconnexion", "/buy/7"),
    ],
)
def test_a_get_that_acts_is_not_harmless(path):
    assert not is_harmless(post(path, method="GET"))


@pytest.mark.parametrize(
    "path",
    [
        *("/", "/orders?page=2&order=asc", "/posts/7/comments", "/blog/how-to-add-a-new-column"),
        *("/address", "/updates", "/search?q=delete", "/w/api.php?action=query", "/item/3?key=a"),
    ],
)
def test_a_page_is_harmless(path):
    assert is_harmless(post(path, method="GET"))
    assert is_harmless(post(path, method="HEAD"))
    assert not is_harmless(post(path))
    assert not is_harmless(post(path, method="GET", meta={"resilience_idempotent": False}))


@pytest.mark.parametrize(
    ("ending", "lasting"),
    [
        ("?X-Amz-Expires=300&X-Amz-Signature=3f", False),
        ("?Policy=a&Signature=b&Key-Pair-Id=c", False),
        ("?X-Goog-Signature=3f", False),
        ("?sv=2024-11-04&se=2026-05-01&sig=3f", False),
        ("?__token__=exp=1780000000~hmac=3f", False),
        ("/exp=1780000000~acl=a~hmac=3f/a.mp4", False),
        ("?md5=3f&expires=1780000000", False),
        ("?_wpnonce=3f", False),
        ("?one_time_token=3f", False),
        ("", True),
        ("?api_key=3f9c1d7ab2e84c60&token=3f9c1d7ab2e84c60", True),
        ("/signature?design=1&q=expires", True),
    ],
)
def test_links_that_do_not_last(ending, lasting):
    assert is_lasting(f"https://example.com/a{ending}") is lasting
