"""Refusals that are told by their words, on a host that no table knows."""

import pytest

from tests.diagnosis.build import read

LIMITED = [
    "Max calls per sec rate limit reached (5/sec)",
    "Max rate limit '100' exceeded with in '20' secs",
    "You are over your rate limit please upgrade your account!",
    "You have run out of API credits for the current minute.",
    "You've exceeded the maximum requests per minute, please wait or upgrade",
    "EAPI:Rate limit exceeded",
    "Too many visits!",
    "Too many API calls",
    "Requests too frequent",
    "Quota limit exceeded",
    "The hourly limit of 1000 credits for demo has been exceeded",
    "Hourly API request limit exceeded. The daily limit is 10000.",
    "Rate limit exceeded. Upgrade for 10000 requests per day.",
    "CUQPS_HAS_EXCEEDED_THE_LIMIT",
    "RateLimited",
    "Zu viele Anfragen",
    "请求过于频繁",
    "此key每秒请求量已达到上限",
]
SPENT = [
    "Your monthly usage limit has been reached. Please upgrade your plan.",
    "You've hit the monthly limit",
    "You have reached the request limit for the day",
    "You have used all your requests for today",
    "Daily API request limit exceeded. Please try again tomorrow.",
    "Daily limit reached. Upgrade for 300 requests per minute.",
    "Max daily quota reached",
    "Rate limit exceeded: 100 per 1 day",
    "Too many requests. Your plan allows 100 requests per 24 hours.",
    "daily request count exceeded, request rate limited",
    "Your account has run out of searches.",
    "No API calls remaining",
    "USER_DAILY_QUERY_OVER_LIMIT",
    "此key每日调用量已达到上限",
]
NEITHER = [
    "No records found",
    "The limit parameter exceeds the maximum of 100",
    "Page limit exceeded",
    "Request size limit exceeded",
    "Too many results, narrow your search",
    "Too many requests in batch",
    "The storage quota has been exceeded",
    "Credit limit exceeded",
    "Insufficient balance",
    "Out of stock today",
    "3 out of 10 requests failed",
    "Out of memory while serving requests",
    "Too many hits, narrow your search",
    "The period exceeds the 30 day limit",
    "The range exceeds the limit of a month",
    "Daily withdrawal limit exceeded",
    "The exchange rate is over a day old",
    "Date exceeds the range of the daily series",
    "Unknown city. Your rate limit is 100 requests per day.",
    "Invalid symbol. You will be blocked if you exceed the rate limit.",
    "Invalid symbol. The rate limit has not been exceeded.",
    "You are close to reaching your daily limit",
]
MESSAGES = {
    **dict.fromkeys(LIMITED, "rate_limited"),
    **dict.fromkeys(SPENT, "quota"),
    **dict.fromkeys(NEITHER),
}
ENVELOPES = [
    lambda text: {"status": "error", "message": text},
    lambda text: {"status": "0", "message": "NOTOK", "result": text},
    lambda text: {"Response": "False", "Error": text},
    lambda text: {"Response": "Error", "Message": text, "HasWarning": False, "Data": {}},
    lambda text: {"success": False, "error": {"code": 104, "info": text}},
    lambda text: {"requestId": "1", "success": False, "errors": [{"code": "6", "message": text}]},
    lambda text: {"error": [text]},
    lambda text: {"error": True, "reason": text},
    lambda text: {"error": 29, "message": text},
    lambda text: {"stat": "fail", "code": 9, "message": text},
    lambda text: {"retCode": 10006, "retMsg": text, "result": {}, "time": 1780000000},
    lambda text: {"data": None, "code": "50011", "msg": text},
    lambda text: {"status": {"value": 19, "message": text}},
    lambda text: {"status_code": 40202, "status_message": text, "cost": 0, "tasks": None},
    lambda text: {"jsonrpc": "2.0", "id": 1, "error": {"code": -32005, "message": text}},
    lambda text: {"get": "teams", "errors": {"requests": text}, "results": 0, "response": []},
    lambda text: {"data": None, "errors": [{"message": text}]},
]
RECORDS = [
    lambda text: {"id": 7, "status": "failed", "error": text},
    lambda text: {"status": "failed", "message": text, "job": "sync"},
    lambda text: {"status": "error", "message": text, "created_at": "2026-05-01"},
    lambda text: {"status": 429, "error": text, "url": "https://example.org/"},
    lambda text: {"level": "error", "code": 429, "message": text},
    lambda text: {"type": "sync", "status": "failed", "message": text},
    lambda text: {"status": "failed", "message": f"Payment failed: {text}"},
    lambda text: {"status": "error", "message": f"The upstream feed said: {text}"},
    lambda text: {"status": "ok", "message": text},
    lambda text: {"status": "degraded", "message": text},
    lambda text: {"status": "ok", "data": {"status": "failed", "message": text}},
    lambda text: {"status": "error", "message": text, "data": [{"id": 1}]},
    lambda text: {"status": "success", "error": text},
    lambda text: {"status": {"code": 200, "message": text}},
    lambda text: {"status": {"indicator": "minor", "description": text}},
    lambda text: {"status": "1", "message": "OK", "result": text},
    lambda text: {"code": 0, "msg": text},
    lambda text: {"code": 200, "result": text},
    lambda text: {"success": True, "error": text},
    lambda text: {"error": None, "result": text},
    lambda text: {"error": False, "message": text},
    lambda text: {"error": "0", "message": text},
    lambda text: {"message": text},
    lambda text: {"note": text},
    lambda text: {"result": text},
    lambda text: {"error": {"message": text, "first_seen": "2026-05-01"}},
    lambda text: {"errors": [{"code": 1, "message": text}, {"code": 2, "message": "Not found"}]},
    lambda text: {"errors": {"limited": text, "missing": "Not found"}},
    lambda text: {"error": {"limited": text, "missing": "Not found"}},
    lambda text: [{"status": "failed", "message": text}],
]


@pytest.mark.parametrize(("text", "kind"), MESSAGES.items())
def test_in_any_envelope_of_a_200(text, kind):
    bodies = [envelope(text) for envelope in ENVELOPES]
    assert [body for body in bodies if read(200, body=body).kind != (kind or "ok")] == []


@pytest.mark.parametrize(("text", "kind"), MESSAGES.items())
def test_on_an_error_status(text, kind):
    plainly = {400: "permanent", 403: "auth", 429: "rate_limited", 503: "transient"}
    found = {status: read(status, body={"message": text}).kind for status in plainly}
    if text.startswith(("Insufficient balance", "Credit limit", "Unknown city")):
        plainly[429] = "quota"
    assert found == (dict.fromkeys(plainly, kind) if kind else plainly)
    assert read(404, body={"message": text}).kind == "permanent"


@pytest.mark.parametrize("text", LIMITED + SPENT)
def test_the_same_words_in_a_record_are_data(text):
    bodies = [record(text) for record in RECORDS]
    assert [body for body in bodies if read(200, body=body).kind != "ok"] == []


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        *((path, "ok") for path in ("status", "v2/status.json", "healthz", "codes/429", "logs?a")),
        *((path, "ok") for path in ("jobs/7", "v1/tasks/a1b2/result", "poll?job_id=7")),
        *((path, "ok") for path in ("search?size=9&q=rate+limit+exceeded", "too-many-requests")),
        *((path, "rate_limited") for path in ("jobs?page=2", "products/7", "a?b=/status")),
    ],
)
def test_a_report_of_how_something_else_fared(path, kind):
    body = {"status": "failed", "error": "Rate limit exceeded"}
    assert read(200, body=body, url=f"https://status.example.com/{path}").kind == kind


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"result": "error", "error-type": "quota-reached"}, "quota"),
        ({"success": False, "code": "RATE_LIMITED", "message": "Sorry"}, "rate_limited"),
        ({"status": "THROTTLED", "results": []}, "rate_limited"),
        ({"code": 429, "msg": "Sorry"}, "rate_limited"),
        ({"Information": "Thank you! Our standard API rate limit is 25 per day."}, "quota"),
    ],
)
def test_codes_in_a_200(body, kind):
    assert read(200, body=body).kind == kind


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (401, "Request limit reached!", "quota"),
        (402, "API limit exceeded", "quota"),
        (401, "API rate limit exceeded", "rate_limited"),
        (401, "Too many failed login attempts", "auth"),
        (403, "Request limit reached!", "rate_limited"),
    ],
)
def test_a_limit_on_the_key_is_its_allowance(status, message, kind):
    assert read(status, body={"error": message}).kind == kind


@pytest.mark.parametrize(
    ("names", "window"),
    [
        ("X-Requests-Limit X-Requests-Remaining", None),
        ("X-Api-Limit X-Api-Limit-Remaining", None),
        ("X-Acme-Calls-Limit X-Acme-Calls-Left", None),
        ("X-Daily-Limit X-Daily-Remaining", 86400),
        ("X-Limit-Per-Second X-Remaining-This-Second", 1),
        ("X-Requests-Max-Minute X-Requests-Available-Minute", 60),
        ("RateLimit-HourlyLimit RateLimit-Remaining", 3600),
    ],
)
def test_counters_under_other_spellings(names, window):
    (found,) = read(200, dict(zip(names.split(), (10, 4), strict=True))).windows
    assert (found.limit, found.remaining, found.window) == (10, 4, window)


@pytest.mark.parametrize(
    "name",
    """
    X-Remaining X-Remaining-Count X-Items-Remaining X-Articles-Remaining-Month X-Days-Remaining
    X-Request-Time-Remaining X-Request-Size-Remaining X-Request-Count X-Request-Limit X-Ttl
    X-Acme-Error-Limit-Remain X-Api-Key-Expires X-Api-Available
    """.split(),  # noqa: SIM905
)
def test_headers_that_count_something_else(name):
    assert read(200, {name: 0}).windows == read(429, {name: 0}).windows == ()
