import json

import pytest
from scrapy import Request

from scrapy_resilience.diagnosis import RateLimit
from tests.diagnosis.build import NOW, URL, counters, read

AMAP = "https://restapi.amap.com/v3/geocode/geo"
ARCGIS = "https://gis.example.org/arcgis/rest/services/a/MapServer/0/query"
BAIDU = "https://api.map.baidu.com/geocoding/v3/"
OPENROUTER = "https://openrouter.ai/api/v1/chat/completions"
VK = "https://api.vk.com/method/users.get"
WECHAT = "https://api.weixin.qq.com/cgi-bin/user/get"


def error(code, message="x", **more):
    return {"error": {"code": code, "message": message, **more}}


def vk_error(code):
    return {"error": {"error_code": code, "error_msg": "x", "request_params": [{"key": "v"}]}}


def graphql_error(message, **extensions):
    return {"errors": [{"message": message, "extensions": extensions}]}


@pytest.mark.parametrize(
    ("url", "body", "kind"),
    [
        (
            AMAP,
            {"status": "0", "info": "USER_DAILY_QUERY_OVER_LIMIT", "infocode": "10044"},
            "quota",
        ),
        (URL, {"status": "0", "info": "ACCESS_TOO_FREQUENT", "infocode": "10004"}, "rate_limited"),
        (AMAP, {"status": "1", "info": "OK", "infocode": "10000", "count": "0", "pois": []}, "ok"),
        (AMAP, {"status": "0", "info": "INVALID_PARAMS", "infocode": "20000"}, "ok"),
        (ARCGIS, error(498, details=[]), "auth"),
        (ARCGIS, error(504, details=[]), "transient"),
        (ARCGIS, error(400, details=[]), "ok"),
        (BAIDU, {"status": 302, "message": "x"}, "quota"),
        (BAIDU, {"status": 1, "msg": "x", "results": []}, "ok"),
        (BAIDU, {"status": 401, "result": {"level": "x"}}, "ok"),
        (URL, {"status": 401, "message": "x"}, "ok"),
        (OPENROUTER, {**error(502), "user_id": "u1"}, "transient"),
        (OPENROUTER, {**error(502), "choices": [{"text": "x"}]}, "ok"),
        (URL, error(502), "ok"),
        (URL, error(429), "rate_limited"),
        (URL, {**error(429), "id": 7}, "ok"),
        (VK, vk_error(6), "rate_limited"),
        (URL, vk_error(5), "auth"),
        (VK, vk_error(29), "quota"),
        (VK, vk_error(14), "blocked"),
        (VK, vk_error(30), "ok"),
        (VK, {"response": [False], "execute_errors": [{"error_code": 6}]}, "ok"),
        (WECHAT, {"errcode": 45009, "errmsg": "x"}, "quota"),
        (WECHAT, {"errcode": 45011, "errmsg": "x"}, "rate_limited"),
        (WECHAT, {"errcode": 42001, "errmsg": "x"}, "auth"),
        (WECHAT, {"errcode": -1, "errmsg": "x"}, "transient"),
        (WECHAT, {"errcode": 0, "errmsg": "ok"}, "ok"),
        (URL, {"errcode": 45009, "errmsg": "x"}, "ok"),
        (URL, graphql_error("Throttled"), "rate_limited"),
        (URL, graphql_error("x", code="MAX_COST_EXCEEDED"), "permanent"),
        (URL, graphql_error("No such user", code="INTERNAL_SERVER_ERROR"), "ok"),
    ],
)
def test_sent_as_200(url, body, kind):
    assert read(200, body=body, url=url).kind == kind


@pytest.mark.parametrize(
    ("status", "url", "body", "kind"),
    [
        (
            429,
            URL,
            error("QuotaExceeded", "You exceeded your quota for the requested resource."),
            "rate_limited",
        ),
        (429, "https://sellingpartnerapi-eu.amazon.com/", error("QuotaExceeded"), "rate_limited"),
        (400, "https://a.amazonaws.com/", {"__type": "LimitExceededException"}, "rate_limited"),
        (400, URL, {"__type": "LimitExceededException"}, "permanent"),
        (400, URL, error(80004, fbtrace_id="A1"), "rate_limited"),
        (400, URL, error(80004), "permanent"),
        (403, OPENROUTER, error(403, "m requires moderation on P."), "permanent"),
        (429, URL, {"error": "Plan upgrade required"}, "permanent"),
        (429, URL, {"error": "You are over your API usage limits"}, "rate_limited"),
        (418, URL, "I'm a teapot", "permanent"),
        (508, URL, "<title>Loop Detected</title>", "permanent"),
        (412, URL, {"appId": "PX1", "blockScript": "/px/captcha.js"}, "blocked"),
    ],
)
def test_errors(status, url, body, kind):
    assert read(status, body=body, url=url).kind == kind


def test_a_rate_limit_that_akamai_serves_is_still_one():
    page = "<html><title>SEC.gov | Request Rate Threshold Exceeded</title></html>"
    assert read(403, {"Server": "AkamaiGHost"}, page).kind == "rate_limited"


@pytest.mark.parametrize(
    ("status", "members"),
    [
        (400, {"type": "invalid_request_error"}),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
        ),
    ],
)
def test_anthropics_spend_limit(status, members):
    whose = "specified " if status == 400 else ""
    message = (
        f"You have reached your {whose}API usage limits. "
        "You will regain access on 2026-06-01 at 00:00 UTC."
    )
    found = read(status, body={"type": "error", "error": {"message": message, **members}})
    assert (found.kind, found.retry_after) == ("quota", 1_780_272_000 - NOW)


def test_a_conflict_with_an_idempotency_key():
    keyed = Request(URL, method="POST", headers={"Idempotency-Key": "1"})
    assert read(409, request=keyed).kind == "transient"
    assert read(409, body={"title": "A request is outstanding for this Idempotency-Key"}).repeatable
    assert read(409, body=error("idempotency_key_in_use")).kind == "transient"
    assert read(409, body=error("duplicate_name"), request=keyed).kind == "permanent"
    assert read(422, request=keyed).kind == "permanent"
    assert read(409, request=Request(URL, method="POST")).kind == "permanent"


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (403, "<title>You have reached your monthly article limit</title>", "auth"),
        (402, "<title>You have used up your weekly free limit</title>", "permanent"),
        (403, "<title>Not enough credits</title>", "auth"),
        (429, "<title>Daily download limit reached</title>", "rate_limited"),
        (403, {"message": "You have reached your monthly article limit"}, "auth"),
        (403, "<title>Daily request limit exceeded</title>", "quota"),
        (403, {"message": "You have reached your monthly limit"}, "quota"),
    ],
)
def test_a_paywall_is_no_quota(status, body, kind):
    found = read(status, body=body)
    assert (found.kind, found.explicit) == (kind, kind == "quota")


def shopify_cost(actual):
    bucket = {"maximumAvailable": 1000.0, "currentlyAvailable": 102, "restoreRate": 50.0}
    cost = {"requestedQueryCost": 302, "actualQueryCost": actual, "throttleStatus": bucket}
    return {"extensions": {"cost": cost}}


@pytest.mark.parametrize("indent", [None, 2])
def test_shopifys_points(indent):
    page = {"data": {"products": ["x" * 100_000]}, **shopify_cost(46)}
    found = read(200, body=json.dumps(page, indent=indent))
    assert (found.kind, found.retry_after) == ("ok", None)
    assert found.rate_limit == RateLimit(1000, 102, None, 20, "query-cost", False, False, 46, 50)
    found = read(200, body={**graphql_error("x", code="THROTTLED"), **shopify_cost(None)})
    assert (found.kind, found.retry_after) == ("rate_limited", 4)
    assert found.windows == (RateLimit(1000, 102, None, 20, "query-cost", False, False, 302, 50),)


def test_points_inside_the_data_are_data():
    assert read(200, body={"data": {"log": shopify_cost(46)}}).windows == ()


@pytest.mark.parametrize(
    ("host", "status", "used", "left"),
    [
        ("api", 200, 12, [5988]),
        ("fapi", 200, 12, [2388]),
        ("api", 429, 6010, [0]),
        ("api", 200, 6010, []),
    ],
)
def test_binances_used_weight(host, status, used, left):
    found = read(status, {"X-MBX-USED-WEIGHT-1M": used}, url=f"https://{host}.binance.com/")
    assert [window.remaining for window in found.windows] == left
    for window in found.windows:
        assert (window.window, window.reset_in, window.counts_requests) == (60, -NOW % 60, False)


@pytest.mark.parametrize("name", ["X-RateLimit-Credits-Used", "X-RateLimit-Cost", "X-Request-Cost"])
def test_cost_in_a_header(name):
    (window,) = read(200, {**counters(100, 70), name: 10}).windows
    assert (window.remaining, window.cost, window.counts_requests) == (70, 10, False)


def test_credits_used_beside_their_own_limit_are_a_count():
    (window,) = read(
        200, {"X-RateLimit-Credits-Limit": 100, "X-RateLimit-Credits-Used": 10}
    ).windows
    assert (window.remaining, window.cost) == (90, None)


def test_a_stated_refill():
    headers = {"X-RateLimit-FillRate": 10, "X-RateLimit-Interval-Seconds": 2, **counters(60, 58)}
    assert read(200, headers).rate_limit.refill_rate == 5


def test_openalexs_day_is_spent_when_the_request_does_not_fit():
    headers = {**counters(10_000, 4, 12_800), "X-RateLimit-Credits-Required": 10}
    found = read(429, headers, url="https://api.openalex.org/works")
    assert (found.kind, found.rate_limit.cost) == ("quota", 10)
