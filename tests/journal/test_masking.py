import base64
import json
import re
import struct
from hashlib import sha256
from random import Random
from string import ascii_letters, digits
from unittest.mock import patch
from urllib.parse import quote, quote_plus, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.utils.request import RequestFingerprinter

from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.identity import Identities
from scrapy_resilience.masking import (
    credential_of,
    fields,
    has_login,
    hide,
    inference,
    mask_url,
    printable,
    scrub,
    shown_name,
)
from scrapy_resilience.masking.names import HIDDEN, Names
from scrapy_resilience.masking.shapes import is_opaque
from tests.journal.planted import GLUED_OR_WRAPPED, LOOKALIKES, PLANTED, SITE
from tests.journal.test_codec import CONTEXT, SPIDER, comes_back, encode

SECRET = "Zq8/x+V3 &w9Lm"
URL = "https://api.example/v1"


@pytest.mark.parametrize(
    "name",
    re.findall(
        r"\S+",
        """api_key apiKey APIKEY key token access_token client_id client_secret password passwd
    user%5Bpassword%5D X-Amz-Signature X-Amz-Credential sig appid auth subscription-key hapikey
    jwt PHPSESSID session_id csrfmiddlewaretoken wskey password2""",
    ),
)
def test_credential_parameters_are_masked(name):
    assert mask_url(f"{URL}?a=1&{name}=f00dFace99&b=2") == f"{URL}?a=1&{name}=***&b=2"


@pytest.mark.parametrize(
    "query",
    [
        *(
            f"{name}=CAoQAA9x8f00dFace99"
            for name in re.findall(
                r"\S+",
                """pageToken next_token nextPageToken continuationToken $skiptoken cursor
            sort_key idempotency_key author keyword keywords token_type passenger design
            resumptionToken max_tokens""",
            )
        ),
        "key=created_at",
        "key=PROJ-1234",
        "session=2023-2024",
        "token=2",
        "email=a@b.example",
    ],
)
def test_ordinary_parameters_stay(query):
    assert mask_url(f"{URL}?{query}") == f"{URL}?{query}"


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("http://me:p@ss@proxy.example:8/a@b", "http://***@proxy.example:8/a@b"),
        ("me:pass@proxy.example:8", "***@proxy.example:8"),
        ("http://me:p/a?s#s@proxy.example:8", "http://***@proxy.example:8"),
        ("http://api.example:8/to/a@b.example:9", "http://api.example:8/to/a@b.example:9"),
        (f"{URL};jsessionid=A1B2?x=1", f"{URL};jsessionid=***?x=1"),
        (f"{URL}#access_token=abc", f"{URL}#access_token=***"),
        (
            f"{URL}?u=http%3A%2F%2Fb%2F%3Fapi_key%3Dabc1%26p%3D2",
            f"{URL}?u=http%3A%2F%2Fb%2F%3Fapi_key%3D***%26p%3D2",
        ),
        (f"{URL}?v=%7B%22apiKey%22%3A%22abc1%22%7D", f"{URL}?v=%7B%22apiKey%22%3A%22***%22%7D"),
        (f"{URL}/bot123456:{'a' * 35}/getMe", f"{URL}/bot***/getMe"),
        ("http://[broken?password=x", "http://[broken?password=***"),
    ],
)
def test_other_places_in_a_url(url, masked):
    assert mask_url(url) == masked


BASIC = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
CARRIERS = {
    "query": {"url": f"{URL}?{urlencode({'api_key': SECRET})}"},
    "userinfo": {"url": f"https://me:{quote(SECRET, safe='')}@api.example/"},
    "unlisted header": {"headers": {"X-Anything": SECRET}},
    "basic": {"headers": {"Authorization": BASIC}},
    "proxy header": {"headers": {"Proxy-Authorization": BASIC}},
    "referer": {"headers": {"Referer": f"{URL}?api_key={quote(SECRET, safe='')}"}},
    "cookies": {"cookies": {"sid": SECRET}},
    "cookie header": {"headers": {"Cookie": f"a=1; sid={quote(SECRET)}"}},
    "form": {"body": urlencode({"user": "me", "password": SECRET})},
    "json": {"body": json.dumps({"a": [{"clientSecret": SECRET}]})},
    "json container": {"body": json.dumps({"credentials": {"b": SECRET}})},
    "json pair": {"body": json.dumps([{"name": "Authorization", "value": SECRET}])},
    "json in json": {"body": json.dumps({"variables": json.dumps({"password": SECRET})})},
    "graphql": {"body": json.dumps({"query": f'{{ login(password: "{SECRET}") }}'})},
    "xml": {"body": f"<a><w:Password t='1'>{SECRET.replace('&', '&amp;')}</w:Password></a>"},
    "multipart": {
        "body": f'--b\r\nContent-Disposition: form-data; name="pwd"\r\n\r\n{SECRET}\r\n--b--'
    },
    "meta": {"meta": {"a": {"auth": ("me", SECRET)}}},
    "proxy": {"meta": {"proxy": f"me:{quote(SECRET, safe='')}@proxy.example:1"}},
    "cb_kwargs": {"cb_kwargs": {"api_key": SECRET.encode()}},
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_an_echo_is_scrubbed_in_any_encoding(carrier):
    request = Request(**{"url": URL, **CARRIERS[carrier]})
    for echo in (SECRET, quote(SECRET), quote(SECRET, safe=""), SECRET.replace("&", "&amp;")):
        assert scrub(f"密钥{echo}无效", request) == "密钥***无效"


def test_a_truncated_echo_is_scrubbed():
    request = Request(URL, headers={"Authorization": "Bearer abcdef0123456789abcdef"})
    assert scrub("bad key abcdef0123456…", request) == "bad key ***…"


def test_short_values_do_not_eat_the_text():
    request = Request(URL, cookies={"lang": "en", "sid": "1"}, meta={"password": "test"})
    assert scrub("the latest 1 entry: test", request) == "the latest 1 entry: ***"


def test_printable_keeps_scripts_and_drops_escapes():
    text = "\x1b[31m配额\x1b]0;title\x07 क्\u200cष\r\nnext\x9b\u202e\x00\ud800"
    assert printable(text) == "配额 क्\u200cष next"


@given(
    st.lists(st.sampled_from([*"\"'\\%=&?:@/<>{}[] \n\x1b\udc80a1", "key", "auth"])).map("".join)
)
def test_no_text_raises(text):
    request = Request(URL, body=text.encode(errors="surrogateescape"), meta={"password": text})
    assert printable(scrub(text, request) + mask_url(text)).isprintable()


KEY, OTHER_KEY = "4f9c1b7e2a8d4c03b6e5", "Qm7xT2kLp9Zr4VbN8sWd"
SIGV4 = "AWS4-HMAC-SHA256 Credential={key}/2026010{n}/eu/s3/aws4_request, Signature=ab{n}"
OAUTH1 = 'OAuth oauth_consumer_key="app", oauth_nonce="{n}", oauth_token="{key}"'


def carrying(place, template, key, n):
    text = template.format(key=key, n=n)
    return Request(text) if place == "url" else Request(f"{URL}/{n}", headers={place: text})


@pytest.mark.parametrize(
    ("place", "template"),
    [
        *((name, "{key}") for name in ("X-Api-Key", "PRIVATE-TOKEN", "Ocp-Apim-Subscription-Key")),
        *(("Authorization", t) for t in ("Bearer {key}", "AWS {key}:s{n}", SIGV4, OAUTH1)),
        ("Authorization", 'Digest username="{key}", nonce="{n}", response="f{n}"'),
        *(("url", URL + "?p={n}&" + name + "={key}") for name in ("key", "appid", "token")),
        ("url", URL + "?api_key={key}&signature=9f8e7d6c5b4{n}&pageToken=9f8e7d6c5b4{n}"),
        ("url", URL + "?X-Amz-Credential={key}%2F2026010{n}%2Feu&X-Amz-Signature=9f8e7d6c{n}"),
        ("url", "https://me:{key}@api.example/{n}"),
    ],
)
def test_requests_have_the_same_credential_if_they_have_the_same_key(place, template):
    first, again, other = (
        credential_of(carrying(place, template, key, n))
        for n, key in enumerate([KEY, KEY, OTHER_KEY])
    )
    assert "" != first == again != other


@pytest.mark.parametrize(
    ("place", "template"),
    [
        *((name, "{key}") for name in ("X-CSRF-Token", "Idempotency-Key", "X-Signature", "X-Id")),
        ("Proxy-Authorization", "Basic {key}"),
        ("Cookie", "access_token={key}"),
        ("Authorization", "Bearer null"),
        *(("url", f"{URL}?{name}={{key}}") for name in ("next_token", "sig", "sid", "_csrf")),
        ("url", URL + "?key=created_at&token=eyJwYWdlIjoyfQ&client_id=42&to=a@b.example"),
        ("url", URL + "/a.pdf?token={key}&expires=1790000000"),
    ],
)
def test_what_is_no_api_credential(place, template):
    assert credential_of(carrying(place, template, KEY, 0)) == ""


def test_a_password_is_the_same_wherever_scrapy_has_moved_it():
    header = {"Authorization": "Basic " + base64.b64encode(b"me:p@ss").decode()}
    meta = {"http_user": "me", "http_pass": "p@ss"}
    requests = [Request("https://me:p%40ss@api.example/"), Request(URL, meta=meta)]
    requests += [Request(URL, headers=header), Request(URL, headers=header, meta=meta)]
    assert {credential_of(request) for request in requests} == {"me:p@ss"}


@pytest.mark.parametrize(
    ("cookies", "expected"),
    [
        ("PHPSESSID=a1; JSESSIONID=b2; _ga=GA1.2; OptanonConsent=x; csrftoken=c3", False),
        ("logged_in=no; guest_token=a1; aws-waf-token=b2; author=me; ajs_user_id=c3", False),
        *(
            (f"_ga=1; {name}=a1b2", True)
            for name in (".ASPXAUTH", "wordpress_logged_in_9f", "remember_web", "user_session")
        ),
    ],
)
def test_a_login_is_told_from_a_visit(cookies, expected):
    given = dict(pair.split("=") for pair in cookies.split("; "))
    assert has_login(Request(URL, headers={"Cookie": cookies})) is expected
    # The spider can only have a session's ID from a login.
    assert has_login(Request(URL, cookies=given)) is (expected or "PHPSESSID" in given)
    assert has_login(Request(f"{URL}?api_key={KEY}", cookies=given))


@pytest.fixture
def nothing_hidden():
    with patch.dict(HIDDEN, clear=True):
        yield
    inference._remembered.cache_clear()
    fields._header_line.cache_clear()


def test_a_hidden_key_is_masked_where_no_request_carries_it(nothing_hidden):
    hide(SECRET)
    hide("")
    assert scrub(f"bad key {SECRET}.", Request(URL)) == "bad key ***."
    assert mask_url(f"{URL}/{quote(SECRET, safe='')}/a") == f"{URL}/***/a"


@pytest.mark.parametrize(
    "template", ["Bearer {}", " Client-ID  {} ", "Token token={}", 'key="{}", v=2', "Basic"]
)
def test_the_token_of_a_hidden_header_is_masked_alone(nothing_hidden, template):
    token = "abc0123456789defgh"
    hide(f"Basic {b64(f'ann:{token}')}" if template == "Basic" else template.format(token))
    assert scrub(f"Bearer of {token} is not ann", Request(URL)) == "Bearer of *** is not ann"
    assert token not in json.dumps(encode(Request(f"{URL}/{token}", meta={"echo": token})))
    assert token not in shown_name(token)


def b64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "respell",
    [
        str.upper,
        lambda key: "".join(f"%{ord(c):02x}" for c in key),
        lambda key: quote(quote(quote(key, safe=""))),
        lambda key: "".join(c if c.isalnum() else f"\\u{ord(c):04x}" for c in key),
        lambda key: "".join(c if c.isalnum() else f"&#{ord(c)};" for c in key),
        lambda key: key.encode().hex().upper(),
        *(lambda key, user=user: b64(f"{user}:{key}:") for user in ("a", "ab", "abc")),
    ],
)
def test_a_hidden_key_is_masked_in_any_spelling(nothing_hidden, respell):
    hide(SECRET)
    echo = respell(SECRET)
    shown = scrub(f"a%20b {echo} c", Request(URL))
    assert re.fullmatch(r"a%20b .{0,6}\*\*\*.{0,6} c", shown)
    assert echo[4:-4] not in json.dumps(encode(Request(URL, meta={"location": echo})))


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"https://{OTHER_KEY}.api.example/?api_key=x1"},
        {"url": f"{URL}/{OTHER_KEY}?q={OTHER_KEY}"},
        {"headers": {"Accept": OTHER_KEY, "Referer": f"{URL}/{OTHER_KEY}"}},
        {"cookies": {"locale": OTHER_KEY, OTHER_KEY: "a1b2c3d4"}},
        {"meta": {OTHER_KEY: {"password": "x"}, "resilience_scope": OTHER_KEY}},
        {"flags": [OTHER_KEY], "body": f"<a>{OTHER_KEY}</a>"},
    ],
)
def test_a_hidden_key_is_stored_nowhere(nothing_hidden, options):
    hide(OTHER_KEY)
    assert OTHER_KEY.lower() not in written(Request(**{"url": URL, **options})).lower()


def test_a_pools_keys_do_not_tell_requests_apart(nothing_hidden):
    hide(KEY)
    hide(OTHER_KEY)
    urls = [f"{URL}?a=1", f"{URL}?a=1&q={KEY}", f"{URL}?key={OTHER_KEY}&a=1"]
    assert len({identity(Request(url)) for url in urls}) == 1
    assert encode(Request(urls[1]))["url"]["parts"][1]["field"] == "url:q"


def written(request):
    encoder = Encoder(request, CONTEXT)
    return encoder.encode(logged_in=False) + encoder.shown_url() + mask_url(request.url)


def identity(request):
    return Identities(Names(), CONTEXT.sources, RequestFingerprinter()).of(request)


#: One request cannot tell these from data. test_provenance.py has what a crawl can.
UNDECIDABLE = {
    "parola",
    "second factor beside a password",
    "box beside a user",
    "key after the version",
}


@pytest.mark.parametrize("case", [case for case in PLANTED if case not in UNDECIDABLE])
def test_a_planted_credential_is_neither_stored_nor_shown(case):
    secret, request = PLANTED[case]
    text = written(request) + scrub(f"bad value {secret}.", request)
    for spelling in (secret, quote_plus(secret), json.dumps(secret)[1:-1]):
        assert spelling not in text


@pytest.mark.parametrize("case", GLUED_OR_WRAPPED)
def test_nor_is_one_whose_name_is_glued_or_which_is_wrapped(case):
    secret, request = GLUED_OR_WRAPPED[case]
    assert secret in request.url + request.body.decode()
    assert secret not in written(request)


@pytest.mark.parametrize("case", LOOKALIKES)
def test_a_lookalike_stays_replayable(case):
    request = LOOKALIKES[case]
    assert comes_back(request)
    assert mask_url(request.url) == request.url


@pytest.mark.parametrize(
    "query",
    [
        "u=2&p=48291",
        "p=summer-sale",
        "id=topic12&do=login&sectok=",
        f"authorId={KEY}",
        "state=eyJrZXkiOiJhMWIyYzNkNGU1In0",
    ],
)
def test_nor_do_their_lookalikes_stop_a_replay(query):
    assert comes_back(Request(f"{URL}?{query}"))


def test_identities_are_those_that_journals_hold_already():
    """If a case is added, take the new digest from the last release's code."""
    requests = [request for _, request in PLANTED.values()] + list(LOOKALIKES.values())
    packed = struct.pack(f">{len(requests)}q", *map(identity, requests))
    assert sha256(packed).hexdigest()[:16] == "8b5a0c157842f985"


def test_the_user_may_keep_what_is_inferred():
    _, request = PLANTED["JWT in a query"]
    context = EncodingContext(SPIDER.settings, SPIDER, Names({"t": False, "p": False}))
    assert Encoder(request, context).shown_url() == request.url
    login = Request(f"{SITE}/login?p=kept&q=masked")
    assert Encoder(login, context).shown_url() == f"{SITE}/login?p=kept&q=***"


def test_a_login_url_says_nothing_of_the_text_around_it():
    text = f"GET {SITE}/login?p=sunflower failed: reason=timeout"
    assert scrub(text, Request(URL)) == text.replace("sunflower", "***")


def test_a_password_in_any_language_means_that_cookies_may_hold_a_login():
    identities = Identities(Names(), CONTEXT.sources, RequestFingerprinter())
    identities.of(LOOKALIKES["postal pin in a form"])
    assert not identities.saw_login
    identities.of(PLANTED["senha"][1])
    assert identities.saw_login


@pytest.mark.parametrize(
    "name", ["github-1", "search", "api.example.com", "10.0.0.12:8080", "Shop EU 2", "key-2"]
)
def test_a_label_is_shown(name):
    assert shown_name(name) == name


@pytest.mark.parametrize(
    "name", [KEY, "k7Qx2", "xkqjzp", "secret1", "abc123", "4821-9930", "abcd efgh ijkl mnop"]
)
def test_a_name_that_may_be_a_key_is_hashed(name):
    assert re.fullmatch("scope-[0-9a-f]{10}", shown_name(name))
    assert shown_name(shown_name(name)) == shown_name(name)


def test_a_word_is_a_key_if_the_request_sends_it_or_it_is_hidden(nothing_hidden):
    meta = {"resilience_scope": "tulip"}
    assert "tulip" not in written(Request(URL, meta=meta, headers={"X-Api-Key": "tulip"}))
    assert shown_name("tulip") == "tulip"
    hide("tulip")
    assert shown_name("tulip").startswith("scope-")


@pytest.mark.parametrize("scope", ["Café Müller", "https://api.example/v2", 7, ("shop", 2)])
def test_a_scope_that_is_no_key_comes_back(scope):
    assert comes_back(Request(URL, meta={"resilience_scope": scope}))


@pytest.mark.parametrize("alphabet", ["0123456789abcdef", ascii_letters + digits + "-_"])
def test_random_keys_are_opaque_and_phrases_are_not(alphabet):
    chance = Random(1)
    keys = ["".join(chance.choices(alphabet, k=32)) for _ in range(500)]
    assert all(map(is_opaque, [*keys, "AB12-CD34-EF56-GH78"]))
    phrases = ["release_date_descending", "NorthRhineWestphalia", "iphone-15-pro-max-256gb"]
    assert not any(map(is_opaque, [*phrases, "2024-03-01T10:00:00Z"]))


@pytest.mark.parametrize("piece", ["1-", "login-", "v1", "pass_", "eyJ", "a=", "/key", "#pass"])
def test_no_repetition_makes_the_search_explode(piece):
    """A pattern that backtracks would not come back from this."""
    url = f"{SITE}/{piece * 40}x?{piece * 40}x=1"
    request = Request(url, method="POST", body=piece * 5000, meta={piece * 100: "value"})
    assert scrub("fine", request) == "fine"


def test_a_link_to_a_wikis_login_keeps_its_page():
    url = "https://wiki.example/doku.php?id=topic12&do=login"
    assert mask_url(url) == url
    assert "plum" not in mask_url(f"{url}&u=ann&p=plum-orchard")
