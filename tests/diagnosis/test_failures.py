import pytest
from scrapy.settings.default_settings import RETRY_HTTP_CODES

from tests.diagnosis.build import NOW, counters, http_date, read


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        ("ok", [200, 202, 204, 301, 304]),
        ("auth", [401, 403, 407]),
        ("permanent", [400, 402, 404, 409, 410, 422, 451, 501, 526, 998]),
        ("rate_limited", [429]),
        ("transient", [*set(RETRY_HTTP_CODES) - {429}, 520, 529]),
    ],
)
def test_status_alone(kind, statuses):
    for status in statuses:
        found = read(status)
        assert (found.kind, found.status, found.explicit) == (kind, status, False)
        assert found.repeatable is (status in (408, 429, 503))


ANYHUNT = {
    "permanent": "INVALID_URL:400 URL_NOT_ALLOWED:400 URL_NOT_ALLOWED:403 INVALID_PARAMETER:400"
    " SELECTOR_NOT_FOUND:400 NOT_FOUND:404 BAD_REQUEST:400 CONFLICT:409 VALIDATION_ERROR:422"
    " BLOCKED_URL:403 ACCESS_DENIED:403 CONTENT_EXTRACTION_FAILED:422 URL_VALIDATION_FAILED:400"
    " PAGE_NOT_FOUND:404 JOB_NOT_FOUND:404",
    "auth": "UNAUTHORIZED:401 FORBIDDEN:403",
    "rate_limited": "RATE_LIMITED:429 TOO_MANY_REQUESTS:429 RATE_LIMIT_EXCEEDED:429"
    " CONCURRENT_LIMIT_EXCEEDED:429 FINALIZE_RATE_LIMIT_EXCEEDED:429"
    " REINDEX_RATE_LIMIT_EXCEEDED:429 CONCURRENT_PROCESSING_LIMIT_EXCEEDED:503",
    "quota": "QUOTA_EXCEEDED:429 QUOTA_EXCEEDED:402 PAYMENT_REQUIRED:402",
    "transient": "PAGE_TIMEOUT:504 BROWSER_ERROR:500 NETWORK_ERROR:500 NETWORK_ERROR:502"
    " INTERNAL_ERROR:500 SCRAPE_TIMEOUT:504 SCRAPE_FAILED:502 NAVIGATION_ERROR:502"
    " SERVICE_UNAVAILABLE:503 BAD_GATEWAY:502 GATEWAY_TIMEOUT:504 STORAGE_ERROR:500"
    " UNKNOWN_ERROR:500",
}


def anyhunt(code, status, headers=(), **members):
    body = {"type": f"https://anyhunt.app/errors/{code}", "status": status, "code": code}
    return read(status, headers, body | members, url="http://127.0.0.1:8000/scrape")


@pytest.mark.parametrize("kind", ANYHUNT)
def test_every_anyhunt_code_on_any_host(kind):
    unpromised = ("BAD_GATEWAY", "GATEWAY_TIMEOUT", "STORAGE_ERROR", "UNKNOWN_ERROR")
    for code, status in (pair.split(":") for pair in ANYHUNT[kind].split()):
        found = anyhunt(code, int(status))
        repeatable = kind not in ("permanent", "auth") and code not in unpromised
        assert (found.code, found.kind, found.repeatable) == (code, kind, repeatable)


def test_anyhunts_default_wait_yields_to_any_stated_time():
    silent = anyhunt("RATE_LIMITED", 429)
    assert (silent.retry_after, silent.wait_assumed) == (60, True)
    assert anyhunt("RATE_LIMITED", 429, details={"retryAfter": 2}).retry_after == 2
    assert anyhunt("RATE_LIMITED", 429, counters(5, 0, 2)).retry_after is None


def test_anyhunts_contract_is_not_other_servers():
    assert not read(500, body={"code": "INTERNAL_ERROR"}).repeatable


def test_a_window_in_headers_and_body_is_one_window():
    details = {"limit": 5, "remaining": 0, "resetAt": "2026-05-28T20:26:41.500Z"}
    (window,) = anyhunt("RATE_LIMITED", 429, counters(5, 0, NOW + 2), details=details).windows
    assert (window.name, window.reset_in) == ("x-ratelimit", 1.5)


def google(code, **error):
    return {"error": {"code": code, "message": "No.", **error}}


IETF_QUOTA = {
    "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
    "title": "x",
}
SALESFORCE = "https://acme.my.salesforce.com/"

# status, headers, body, kind, code
BODIES = [
    (
        403,
        {},
        google(403, errors=[{"reason": "dailyLimitExceeded"}]),
        "quota",
        "dailyLimitExceeded",
    ),
    (403, {}, google(403, errors=[{"reason": "forbidden"}]), "auth", "forbidden"),
    (429, {}, [google(429, status="RESOURCE_EXHAUSTED")], "rate_limited", "RESOURCE_EXHAUSTED"),
    (
        400,
        {},
        google(400, status="INVALID_ARGUMENT", details=[{"reason": "API_KEY_INVALID"}]),
        "auth",
        "INVALID_ARGUMENT",
    ),
    (
        400,
        {"x-amzn-ErrorType": "ThrottlingException:http://internal.example.com/"},
        "",
        "rate_limited",
        "ThrottlingException",
    ),
    (
        400,
        {},
        '<ErrorResponse xmlns="urn:a"><Error><Type>Sender</Type><Code>Throttling</Code></Error>'
        "</ErrorResponse>",
        "rate_limited",
        "Throttling",
    ),
    (
        503,
        {},
        "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>",
        "rate_limited",
        "RequestLimitExceeded",
    ),
    (403, {}, {"__type": "RequestThrottled"}, "rate_limited", "RequestThrottled"),
    (509, {"x-amzn-RequestId": "1"}, "", "rate_limited", None),
    (400, {}, {"__type": "a#ValidationException"}, "permanent", "ValidationException"),
    (400, {}, "<Error><Code>RequestTimeout</Code></Error>", "transient", "RequestTimeout"),
    (429, {}, {"errorType": "RATE_LIMIT", "policyName": "DAILY"}, "quota", "RATE_LIMIT"),
    (429, {}, IETF_QUOTA | {"violated-policies": ["burst"]}, "rate_limited", None),
    (429, {}, IETF_QUOTA | {"violated-policies": ["daily"]}, "quota", None),
    (
        429,
        {"RateLimit-Policy": '"p";q=9;w=86400'},
        IETF_QUOTA | {"violated-policies": ["p"]},
        "quota",
        None,
    ),
    (
        429,
        {},
        {"code": "quota_exceeded", "message": "9 per minute"},
        "rate_limited",
        "quota_exceeded",
    ),
    (413, {}, {"code": "quota_exceeded"}, "permanent", "quota_exceeded"),
    (429, {}, {"message": "You have exceeded the MONTHLY quota for Requests"}, "quota", None),
    (429, {}, "Limit exceeded: 10 per minute, 1000 per day", "rate_limited", None),
    (429, {}, "Too many requests. See our monthly plans.", "rate_limited", None),
    (429, {}, "Too many requests. Upgrade for a higher daily limit.", "rate_limited", None),
    (429, {"Retry-After": 2}, "Daily limit exceeded", "rate_limited", None),
    (429, {}, "<html><body><p>Daily limit exceeded</p></body></html>", "rate_limited", None),
    (402, {}, {"error": "Insufficient credits"}, "quota", None),
    (402, {}, {"message": "No credit card on file"}, "permanent", None),
    (402, {}, "<html><title>Subscribe to read</title></html>", "permanent", None),
    (403, {}, "Rate Limit Exceeded", "rate_limited", None),
    (403, {}, {"errors": ["Rate Limit Exceeded"]}, "rate_limited", None),
    (403, {}, {"detail": "Authentication credentials were not provided."}, "auth", None),
    (400, {}, {"message": "rate_limit must be a number"}, "permanent", None),
    (400, {}, {"errors": [{"name": "rate_limit", "reason": "not a number"}]}, "permanent", None),
    (422, {}, {"detail": [{"type": "missing", "msg": "Required"}]}, "permanent", "missing"),
    (403, {}, {"status": 403, "error": "Forbidden", "path": "/"}, "auth", None),
    (429, {}, {"detail": {"code": "insufficient_quota"}}, "quota", "insufficient_quota"),
    (429, {}, {"ok": False, "error": "ratelimited"}, "rate_limited", "ratelimited"),
    (429, {}, {"error": {"type": "rate_limit_error"}}, "rate_limited", "rate_limit_error"),
    (429, {}, {"error": {"code": "lock_timeout"}}, "transient", "lock_timeout"),
    (409, {"x-should-retry": "true"}, "", "transient", None),
    (401, {"x-should-retry": "false"}, "", "auth", None),
    (429, {"Stripe-Should-Retry": "false"}, "", "rate_limited", None),
    (503, {"x-envoy-ratelimited": "true"}, "", "rate_limited", None),
    (403, {"Retry-After": 60}, "", "rate_limited", None),
    (403, counters(9, 0), "", "rate_limited", None),
    (403, counters(9, 1), "", "auth", None),
    (503, counters(9, 0), "", "rate_limited", None),
    (404, counters(9, 0), "", "permanent", None),
    (401, counters(9, 0), "", "auth", None),
    (500, counters(9, 0), "", "transient", None),
    (429, {"X-RateLimit-Remaining-Day": 0}, "", "quota", None),
    (
        429,
        {"X-RateLimit-Remaining-Day": 1, "X-RateLimit-Remaining-Hour": 0},
        "",
        "rate_limited",
        None,
    ),
    (429, counters(9, 0, NOW + 9 * 86400), "", "quota", None),
    (429, {"X-RateLimit-Limit": "200,2000", "X-RateLimit-Usage": "9,2001"}, "", "quota", None),
]


@pytest.mark.parametrize(("status", "headers", "body", "kind", "code"), BODIES)
def test_kind_and_code(status, headers, body, kind, code):
    found = read(status, headers, body)
    assert (found.kind, found.code) == (kind, code)


@pytest.mark.parametrize(
    ("message", "kind"),
    [("Limit exceeded.", "quota"), ("ConcurrentPerOrgLongTxn Limit exceeded.", "rate_limited")],
)
def test_salesforce_has_one_code_for_two_limits(message, kind):
    body = [{"errorCode": "REQUEST_LIMIT_EXCEEDED", "message": message}]
    assert read(403, body=body, url=SALESFORCE).kind == kind


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"Retry-After": "2.5"}, "", 2.5),
        ({"Retry-After": NOW + 9}, "", 9),
        ({"Retry-After": http_date(-9)}, "", 0),
        ([("Retry-After", http_date(9)), ("Retry-After", http_date(4))], "", 9),
        ({"Retry-After-short": 1, "Retry-After-long": 9}, "", 9),
        ({"x-ms-retry-after-ms": 250}, "", 0.25),
        ({"X-Rate-Limit-Retry-After-Seconds": 9}, "", 9),
        ({"Retry-After": 2}, {"retry_after": 1.2}, 1.2),
        ({"Retry-After": 2}, {"retry_after": 1200}, 2),
        ({}, {"error": {"retryAfterMs": 1500}}, 1.5),
        ({}, {"parameters": {"retry_after": 9}}, 9),
        ({}, {"detail": "Request was throttled. Expected available in 9 seconds."}, 9),
        ({}, {"error": {"message": "Please try again in 1m2.5s."}}, 62.5),
        ({}, "Retry in 3 months", None),
    ],
)
def test_wait(headers, body, wait):
    assert read(429, headers, body).retry_after == wait


@pytest.mark.parametrize(
    ("status", "kind"), [(403, "auth"), (500, "transient"), (503, "transient")]
)
def test_flask_limiters_standing_retry_after_is_no_wait(status, kind):
    found = read(status, {"Retry-After": 3000, **counters(100, 99, NOW + 3001)})
    assert (found.kind, found.retry_after, found.explicit) == (kind, None, False)


def test_explicit_needs_more_than_the_status():
    assert not read(429, body="Too Many Requests").explicit
    assert not read(503, body="<html><title>503 Service Unavailable</title></html>").explicit
    assert read(503, {"Retry-After": 5}).explicit
    assert read(429, counters(9, 0)).explicit


def test_cloudflare_cannot_vouch_for_a_write():
    found = read(524, body={"cloudflare_error": True, "retryable": True})
    assert (found.kind, found.repeatable) == ("transient", False)


def test_openrouters_copy_of_its_headers():
    body = {"error": {"code": 429, "metadata": {"headers": counters(20, 0, (NOW + 9) * 1000)}}}
    assert read(429, body=body).rate_limit.reset_in == 9


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"CF-Ray": "edge", "X-Request-Id": "wanted"}, ""),
        ({"client-request-id": "ours", "x-ms-request-id": "wanted"}, ""),
        ({"CF-Ray": "edge"}, {"error": {"innerError": {"request-id": "wanted"}}}),
        ({"CF-Ray": "edge"}, {"correlationId": "wanted"}),
        ({"CF-Ray": "wanted"}, ""),
    ],
)
def test_request_id(headers, body):
    assert read(500, headers, body).request_id == "wanted"


def test_problem_keeps_extensions_and_drops_wrongly_typed_members():
    body = {"type": 7, "title": "No", "status": "429", "balance": [30]}
    found = read(403, {"Content-Type": "application/problem+json"}, body)
    assert (found.problem, found.kind) == ({"title": "No", "balance": [30]}, "auth")


def test_problem_in_xml():
    body = (
        '<?xml version="1.0" encoding="ISO-8859-1"?><problem xmlns="urn:ietf:rfc:7807">'
        "<title>Épuisé</title><status>403</status><accounts><i>a</i><i>b</i></accounts></problem>"
    )
    found = read(403, body=body.encode("latin-1"))
    assert found.problem == {"title": "Épuisé", "status": 403, "accounts": ["a", "b"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark(encoding):
    assert read(429, body='{"code": "QUOTA_EXCEEDED"}'.encode(encoding)).kind == "quota"


def test_an_ordinary_error_is_no_problem_document():
    assert read(404, body={"detail": "Not found."}).problem is None


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Your credit balance is too low to access the API.", "quota"),
        (401, "You have exceeded your monthly API call limit.", "quota"),
        (403, "You have exhausted the API Credits available in this cycle.", "quota"),
        (429, "Insufficient credits. Please top up.", "quota"),
        (429, "You have run out of API credits for the current minute.", "rate_limited"),
        (403, "Quota exceeded", "rate_limited"),
        (403, "Out of call volume quota. Quota will be replenished in 07:33:20.", "rate_limited"),
        (403, "The user's storage quota has been exceeded.", "auth"),
        (400, "Insufficient balance for this order.", "permanent"),
        (400, "No credits were found for this film.", "permanent"),
    ],
)
def test_spent_credits_are_told_by_the_message(status, message, kind):
    assert read(status, body={"error": message}).kind == kind


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        *(
            (
                500,
                {"fault": {"detail": {"errorcode": f"policies.ratelimit.{name}"}}},
                "rate_limited",
            )
            for name in ("SpikeArrestViolation", "QuotaViolation")
        ),
        (403, "<h1>Developer Over Rate</h1>", "rate_limited"),
        (418, {"code": -1003, "msg": "Way too many requests; IP banned."}, "rate_limited"),
        (418, "I'm a teapot", "permanent"),
        (400, {"error": {"message": "Too many requests in batch message."}}, "permanent"),
    ],
)
def test_gateways_that_refuse_with_other_statuses(status, body, kind):
    assert read(status, body=body).kind == kind


def test_a_repeated_body_is_read_with_its_own_headers_host_and_problem():
    body = {"title": "No", "status": 403, "code": "REQUEST_DENIED", "extra": {"a": 1}}
    first = read(403, {"X-Request-Id": "1"}, body, url="https://maps.googleapis.com/")
    first.problem["extra"].clear()
    second = read(403, {"X-Request-Id": "2", "Retry-After": 5}, body)
    assert (first.kind, first.request_id) == ("auth", "1")
    assert (second.kind, second.request_id, second.problem) == ("rate_limited", "2", body)
