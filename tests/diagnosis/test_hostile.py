import copy
import json
import math
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_resilience.diagnosis import diagnose, responses
from scrapy_resilience.diagnosis.documents import MAX_BODY_BYTES
from scrapy_resilience.diagnosis.values import MAX_SECONDS
from tests.diagnosis.build import counters, read, response
from tests.diagnosis.test_cases import CASES

ABSURD = ["NaN", "inf", "-inf", "1e99", "-5", "9" * 5000, "", "soon", "9999-12-31T00:00:00Z"]
ABSURD += ["Fri, 31 Dec 9999 23:59:59 GMT", "99999999999d", "2026-13-45T99:00:00Z", "\x00"]


@pytest.mark.parametrize("value", ABSURD, ids=lambda value: ascii(value[:20]))
def test_absurd_numbers_are_ignored(value):
    headers = {"Retry-After": value, "Age": value, **counters(value, value, value)}
    for status, kind in ((200, "ok"), (403, "auth"), (429, "rate_limited")):
        found = read(status, headers, {"retry_after": value, "details": {"resetAt": value}})
        assert (found.kind, found.retry_after, found.windows) == (kind, None, ())


def test_negative_remaining_is_spent_only_when_the_server_refuses():
    assert read(200, counters(9, -1, 30)).rate_limit.remaining is None
    assert read(403, counters(9, -1, 30)).kind == "auth"
    assert read(429, counters(9, -1, 30)).rate_limit.remaining == 0


BODIES = {
    "deep-json": "[" * 60_000,
    "deep-valid-json": '{"error":' * 900 + "1" + "}" * 900,
    "deep-xml": "<a>" * 9000 + "</a>" * 9000,
    "entities": '<!DOCTYPE e [<!ENTITY a "QUOTA_EXCEEDED">]><Error><Code>&a;</Code></Error>',
    "huge-integer": '{"code": ' + "9" * 9000 + "}",
    "not-finite": '{"title": "x", "status": 500, "retry_after": NaN, "limit": 1e999}',
    "surrogates": '{"title": "\\ud800", "code": "\\udfff", "requestId": "a\\ud800", "status": 500}',
    "truncated": '{"code": "QUOTA_EXCEEDED", "detail": "Mon',
    "binary": bytes(range(256)) * 9,
    "wrong-types": '{"error": [[]], "errors": 1, "code": {}, "details": [1], "message": [{}]}',
    "many-errors": json.dumps({"errors": [{}] * 15_000}),
    "open-titles": "<title" * 10_000,
}


def amounts_of(window):
    return window.limit, window.remaining, window.cost, window.refill_rate


def check_is_tame(found):
    assert pickle.loads(pickle.dumps(found)) == copy.deepcopy(found) == found
    json.dumps(found.problem, allow_nan=False, ensure_ascii=False).encode()
    for text in (found.code, found.detail, found.request_id, found.bucket):
        assert text is None or (text.isprintable() and len(text) <= 500)
    assert len({window.name for window in found.windows}) == len(found.windows) <= 17
    for seconds in (found.retry_after, *(s for w in found.windows for s in (w.reset_in, w.window))):
        assert seconds is None or 0 <= seconds <= MAX_SECONDS
    for amount in (n for window in found.windows for n in amounts_of(window)):
        assert amount is None or 0 <= amount < math.inf


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_hostile_body_is_judged_by_status(body):
    for status, kind in ((200, "ok"), (429, "rate_limited"), (500, "transient")):
        found = read(status, {"Content-Type": "application/problem+json"}, body)
        assert (found.kind, found.retry_after) == (kind, None)
        check_is_tame(found)


@pytest.mark.parametrize("charset", ["hex", "rot13", "idna", "punycode", "undefined", "zlib"])
def test_charset_that_is_not_for_text(charset):
    headers = {"Content-Type": f"application/json; charset={charset}", "Retry-After": 3}
    assert read(429, headers, '{"a": "é"}').retry_after == 3


def test_size_limit():
    body = b'{"code": "QUOTA_EXCEEDED"}'
    assert read(429, body=body.ljust(MAX_BODY_BYTES)).kind == "quota"
    assert read(429, body=body.ljust(MAX_BODY_BYTES + 1)).kind == "rate_limited"


def test_long_text_is_cut():
    body = {"code": "A" * 9000, "message": "b\x1b[2J\n" * 3000, "requestId": "c" * 9000}
    found = read(500, body=body)
    assert (found.code, found.request_id, found.detail[:7]) == (None, "c" * 200, "b [2J b")
    check_is_tame(found)


def test_floods_of_headers():
    names = [(f"X-RateLimit-Remaining-w{index}", 1) for index in range(5000)]
    repeats = [("X-RateLimit-Remaining", index) for index in range(5000)]
    for headers in (names, repeats):
        found = read(200, headers)
        assert (found.kind, len(found.windows)) == ("ok", 16)


def test_a_fault_of_ours_falls_back_on_the_status(monkeypatch):
    monkeypatch.setattr(responses, "Failure", None)
    found = diagnose(response(429, body={"code": "QUOTA_EXCEEDED"}))
    assert (found.kind, found.repeatable) == ("rate_limited", True)


KNOWN = [pair for case in CASES for pair in case["headers"]]
VALUES = st.one_of(
    st.sampled_from([value for _, value in KNOWN] + ABSURD),
    st.text('0123456789.,;=:/" -eqrtwms()?@%', max_size=20),
    st.integers().map(str),
    st.binary(max_size=12),
)
HEADERS = st.lists(
    st.tuples(st.sampled_from(sorted({name for name, _ in KNOWN})), VALUES), max_size=6
)
MEMBERS = st.sampled_from(
    "error errors code type title status detail details message retryAfter limit remaining used"  # noqa: SIM905
    " resetAt requestId ok data extensions __type headers metadata period restoreRate".split()
)
TEXTS = st.text("aZ19 .:/-\0\x1b\né页\u202e\ud800\U0001f600", max_size=9)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(MEMBERS, inner, max_size=5),
    max_leaves=12,
)


@settings(max_examples=100)
@given(st.sampled_from(CASES), HEADERS, st.none() | DOCUMENTS.map(json.dumps))
def test_any_mutation_of_a_real_response_is_tame(case, headers, body):
    headers = headers + [pair for pair in case["headers"] if pair[0] not in dict(headers)]
    check_is_tame(read(case["status"], headers, case["body"] if body is None else body))


@settings(max_examples=40)
@given(st.dictionaries(MEMBERS, DOCUMENTS), st.sampled_from([c["body"] for c in CASES]))
def test_a_body_that_holds_data_is_a_success(members, text):
    assert read(200, body={**members, "items": [text]}).kind == "ok"
