import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.diagnosis.build import NOW, URL, counters, http_date, read


def lines(text):
    return [line.strip().split(": ", 1) for line in text.split("|")]


def shapes(found):
    return {(w.limit, w.remaining, w.reset_in, w.window) for w in found.windows}


# Each window is (limit, remaining, reset_in, window).
DIALECTS = {
    "draft-07": (
        "RateLimit: limit=10, remaining=4, reset=7 | RateLimit-Policy: 10;w=60",
        {(10, 4, 7, 60)},
    ),
    "draft-06-extra-policy": (
        "RateLimit-Limit: 10 | RateLimit-Remaining: 4 | RateLimit-Reset: 1"
        "| RateLimit-Policy: 10;w=1, 500;w=3600",
        {(10, 4, 1, 1), (500, None, None, 3600)},
    ),
    "draft-08-extra-policy": (
        'RateLimit: "a";r=4;t=1 | RateLimit-Policy: "a";q=10;w=1, "b";q=500;w=3600',
        {(10, 4, 1, 1), (500, None, None, 3600)},
    ),
    "draft-08-token-names": (
        "RateLimit: burst;r=4;t=1 | RateLimit-Policy: burst;q=10;w=2",
        {(10, 4, 1, 2)},
    ),
    "draft-10-concurrency": (
        'RateLimit: "a";r=4;t=1, "c";r=0'
        '| RateLimit-Policy: "a";q=10;w=1, "c";q=2;qu="concurrent-requests"',
        {(10, 4, 1, 1)},
    ),
    "policy-alone": ("RateLimit-Policy: 10;w=60", {(10, None, None, 60)}),
    "express-legacy-and-standard": (
        f"X-RateLimit-Limit: 10 | X-RateLimit-Remaining: 4 | X-RateLimit-Reset: {NOW + 8}"
        '| RateLimit: "10-in-1min"; r=4; t=7 | RateLimit-Policy: "10-in-1min"; q=10; w=60',
        {(10, 4, 7, 60)},
    ),
    "kong": (
        "X-RateLimit-Limit-Second: 5 | X-RateLimit-Remaining-Second: 4"
        "| X-RateLimit-Limit-Day: 900 | X-RateLimit-Remaining-Day: 800"
        "| RateLimit-Limit: 5 | RateLimit-Remaining: 4 | RateLimit-Reset: 1",
        {(5, 4, 1, 1), (900, 800, None, 86400)},
    ),
    "envoy": (
        'x-ratelimit-limit: 10, 10;w=1;name="per-ip", 1000;w=3600'
        "| x-ratelimit-remaining: 7 | x-ratelimit-reset: 1",
        {(10, 7, 1, 1), (1000, None, None, 3600)},
    ),
    "nestjs-named": (
        "X-RateLimit-Limit-short: 3 | X-RateLimit-Remaining-short: 2 | X-RateLimit-Reset-short: 1"
        "| X-RateLimit-Limit-long: 99 | X-RateLimit-Remaining-long: 9 | X-RateLimit-Reset-long: 50",
        {(3, 2, 1, None), (99, 9, 50, None)},
    ),
    "hubspot-daily": (
        "X-HubSpot-RateLimit-Daily: 1000 | X-HubSpot-RateLimit-Daily-Remaining: 7"
        "| X-HubSpot-RateLimit-Max: 100 | X-HubSpot-RateLimit-Remaining: 93"
        "| X-HubSpot-RateLimit-Interval-Milliseconds: 10000",
        {(1000, 7, None, 86400), (100, 93, None, 10)},
    ),
    "crossref": (
        "X-Rate-Limit-Limit: 5 | X-Rate-Limit-Interval: 1s | X-Concurrency-Limit: 1",
        {(5, None, None, 1)},
    ),
    "atlassian-bucket-takes-12-s-to-fill": (
        "X-RateLimit-Limit: 60 | X-RateLimit-Remaining: 58 | X-RateLimit-FillRate: 5"
        "| X-RateLimit-Interval-Seconds: 1",
        {(60, 58, None, 12)},
    ),
    "spring-cloud-gateway": (
        "X-RateLimit-Remaining: 19 | X-RateLimit-Burst-Capacity: 20"
        "| X-RateLimit-Replenish-Rate: 10 | X-RateLimit-Requested-Tokens: 1",
        {(20, 19, None, 2)},
    ),
    "jira-beta-is-not-enforced": (
        'Beta-RateLimit: "a";r=0;t=9 | X-Beta-RateLimit-Remaining: 0 | Beta-Retry-After: 9',
        set(),
    ),
    "brave-zero-is-unlimited": (
        "X-RateLimit-Limit: 20, 0 | X-RateLimit-Remaining: 19, 0 | X-RateLimit-Reset: 1, 1419704"
        "| X-RateLimit-Policy: 20;w=1, 0;w=2592000",
        {(20, 19, 1, 1)},
    ),
    "brave-long-relative-reset": (
        "X-RateLimit-Limit: 1, 2000 | X-RateLimit-Remaining: 0, 9 | X-RateLimit-Reset: 1, 1419704",
        {(1, 0, 1, None), (2000, 9, 1419704, None)},
    ),
    "strava-read-limit": (
        "X-ReadRateLimit-Limit: 100,1000 | X-ReadRateLimit-Usage: 10,20",
        {(100, 90, 200, 900), (1000, 980, 12800, 86400)},
    ),
    "riot": (
        "X-App-Rate-Limit: 20:1,100:120 | X-App-Rate-Limit-Count: 1:1,88:120",
        {(20, 19, None, 1), (100, 12, None, 120)},
    ),
    "salesforce-per-app": (
        "Sforce-Limit-Info: api-usage=25/5000; per-app-api-usage=17/250(appName=sample)",
        {(5000, 4975, None, 86400), (250, 233, None, 86400)},
    ),
    "docker-hub": (
        "ratelimit-limit: 100;w=21600 | ratelimit-remaining: 64;w=21600",
        {(100, 64, None, 21600)},
    ),
    "words-in-another-order": (
        "X-Rate-Limit-Requests-Left: 9 | X-Rate-Limit-Requests-Quota: 150"
        "| X-Rate-Limit-Time-Reset-Ms: 1500 | X-Rate-Limit-Time-Window-Ms: 30000",
        {(150, 9, 1.5, 30)},
    ),
    "words-run-together": (
        f"X-RateLimit-UserLimit: 50 | X-RateLimit-UserRemaining: 9"
        f"| X-RateLimit-UserReset: {NOW + 5}",
        {(50, 9, 5, None)},
    ),
    "period-before-limit": (
        "X-DayLimit-Remaining: 4000 | X-MinLimit-Remaining: 59",
        {(None, 4000, None, 86400), (None, 59, None, 60)},
    ),
    "x-24-hours": (
        "x-app-limit-24hour-limit: 17 | x-app-limit-24hour-remaining: 3",
        {(17, 3, None, 86400)},
    ),
    "vendor-prefix-and-used": (
        "X-Acme-Ratelimit: 60 | X-Acme-Ratelimit-Used: 15",
        {(60, 45, None, None)},
    ),
    "grouped-digits": (
        "X-RateLimit-Limit: 5,000 | X-RateLimit-Remaining: 4,999",
        {(5000, 4999, None, None)},
    ),
    "underscores": ("X_RATELIMIT_LIMIT: 9 | X_RATELIMIT_REMAINING: 8", {(9, 8, None, None)}),
    "limit-with-period": (
        "X-RateLimit-Limit: 100/minute | X-RateLimit-Remaining: 8",
        {(100, 8, None, 60)},
    ),
    "period-in-limit": (
        "X-Rate-Limit-Limit: 1m | X-Rate-Limit-Remaining: 8",
        {(None, 8, None, 60)},
    ),
    "reset-larger-than-window-is-ms": (
        "X-RateLimit-Remaining: 8 | X-RateLimit-Reset: 45000 | X-RateLimit-Period: 60",
        {(None, 8, 45, 60)},
    ),
    "concurrency-is-no-window": (
        "X-Sentry-Rate-Limit-ConcurrentLimit: 5 | X-RateLimit-Concurrent-Remaining: 0",
        set(),
    ),
    "other-headers-of-a-limiter": (
        "X-RateLimit-Scope: user | X-RateLimit-Cost: 1 | RateLimit-Reason: burst"
        "| X-Limit: 20 | X-Total-Count: 0 | docker-ratelimit-source: 192.0.2.1",
        set(),
    ),
}


@pytest.mark.parametrize(("headers", "expected"), DIALECTS.values(), ids=DIALECTS)
def test_dialect(headers, expected):
    found = read(200, lines(headers))
    assert shapes(found) == expected
    assert len({window.name for window in found.windows}) == len(found.windows) == len(expected)
    assert (found.kind, found.retry_after) == ("ok", None)
    assert read(200, lines(headers)[::-1]).windows == found.windows


@pytest.mark.parametrize(
    ("reset", "seconds", "on_clock"),
    [
        (30, 30, False),
        ("0.5", 0.5, False),
        ("1m30.5s", 90.5, False),
        ("20ms", 0.02, False),
        ("2 minutes", 120, False),
        ("00:01:03", 63, False),
        (NOW + 30, 30, True),
        (NOW + 30.25, 30.25, False),
        ((NOW + 30) * 1000 + 250, 30.25, False),
        ((NOW + 30) * 10**6, 30, True),
        (NOW - 30, 0, True),
        (http_date(30), 30, True),
        ("Thursday, 28-May-26 20:27:10 GMT", 30, True),
        ("2026-05-28T20:27:10Z", 30, True),
        ("2026-05-28T20:27Z", 20, True),
        ("2026-05-28 20:27:10 UTC", 30, True),
        ("2026-05-28T22:27:10+0200", 30, True),
        ("2026-05-28T20:27:10.2500000Z", 30.25, False),
    ],
)
def test_reset_in_every_unit(reset, seconds, on_clock):
    window = read(200, counters(10, 5, reset)).rate_limit
    assert (window.reset_in, window.reset_on_clock) == (pytest.approx(seconds), on_clock)


@pytest.mark.parametrize(("skew", "expected"), [(-1, 30), (1, 30), (-300, 330), (20, 10)])
def test_date_counts_only_when_the_clocks_differ(skew, expected):
    found = read(200, {"Date": http_date(skew), **counters(10, 5, NOW + 30)})
    assert found.rate_limit.reset_in == expected


def test_absurd_date_leaves_our_clock_in_charge():
    found = read(200, {"Date": http_date(-NOW), **counters(10, 5, NOW + 30)})
    assert found.rate_limit.reset_in == 30


def test_retry_after_shows_that_reset_is_in_milliseconds():
    found = read(429, {"Retry-After": 90, **counters(10, 0, 89_500)})
    assert (found.kind, found.rate_limit.reset_in) == ("rate_limited", 89.5)


def test_names_follow_the_policy_that_the_fields_report():
    def names(limit):
        found = read(200, {**counters(limit, 3, 1), "X-RateLimit-Policy": "10;w=1, 500;w=3600"})
        return {window.limit: window.name for window in found.windows}

    assert names(10) == names(500)
    assert len(set(names(10).values())) == 2


def test_windows_with_equal_counters_stay_apart():
    headers = "X-RateLimit-Limit-Minute: 9 | X-RateLimit-Remaining-Minute: 8"
    found = read(200, lines(f"{headers}|{headers.replace('Minute', 'Hour')}"))
    assert shapes(found) == {(9, 8, None, 60), (9, 8, None, 3600)}


def test_spent_tokens_bind_but_do_not_count_requests():
    headers = (
        "x-ratelimit-remaining-requests: 5 | x-ratelimit-reset-requests: 1s"
        "| x-ratelimit-remaining-tokens: 0 | x-ratelimit-reset-tokens: 9s"
    )
    found = read(429, lines(headers))
    assert (found.rate_limit.reset_in, found.rate_limit.counts_requests) == (9, False)
    assert [window.counts_requests for window in found.windows] == [True, False]


@pytest.mark.parametrize(
    ("header", "name", "counts_requests"),
    [
        ("X-RateLimit-Resource", "search", True),
        ("X-RateLimit-Resource", "graphql", False),
        ("X-RateLimit-Bucket", "b7c1", True),
        ("RateLimit-Name", "throttle_api", True),
    ],
)
def test_bucket(header, name, counts_requests):
    found = read(200, {header: name, **counters(10, 5)})
    assert (found.bucket, found.rate_limit.counts_requests) == (name, counts_requests)


def test_a_contract_applies_to_its_own_host_only():
    assert read(200, counters(50, 9), url="https://api.unsplash.com/").rate_limit.window == 3600
    for url in ("https://api.unsplash.com.example.org/", "https://api.unsplash.com@example.org/"):
        assert read(200, counters(50, 9), url=url).rate_limit.window is None


@pytest.mark.parametrize(("headers", "flags"), [({"Age": 5}, None), ({}, ["cached"])])
def test_a_cache_teaches_nothing(headers, flags):
    headers = {**headers, **counters(10, 0, 30), "Retry-After": 30}
    success, refusal = read(200, headers, flags=flags), read(403, headers, flags=flags)
    assert (success.cached, success.windows, success.retry_after) == (True, (), None)
    assert (refusal.kind, refusal.rate_limit, refusal.retry_after) == ("rate_limited", None, 30)


def test_age_zero_is_fresh():
    found = read(200, {"Age": 0, **counters(10, 5)})
    assert (found.cached, found.rate_limit.remaining) == (False, 5)


TERMS = {
    "Limit": ["60", "0", "-1", "5,000", "60;w=60", "1, 100", "20/min", ""],
    "Used": ["3", "3, 4"],
    "Reset": ["30", "30000", "6m0s", NOW + 30, (NOW + 30) * 1000 + 5, NOW - 5, http_date(9), "x"],
    "Policy": ["60;w=60", "60;w=1, 900;w=3600"],
    "Resource": ["core", "graphql"],
    "Interval": ["60"],
    "Cost": ["1", "5"],
}


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([(n, v) for n in TERMS for v in TERMS[n]]), max_size=4),
    st.lists(st.sampled_from(["0", "7", "7.5", "-1", "7, 8", "9" * 15]), min_size=2, max_size=2),
    st.sampled_from([URL, "https://api.unsplash.com/", "https://api.imagekit.io/"]),
)
def test_reused_terms_give_what_the_whole_reader_gives(terms, counts, url):
    for elapsed, left in enumerate(counts):
        headers = [(f"X-RateLimit-{name}", value) for name, value in [*terms, ("Remaining", left)]]
        reused = read(200, headers, url=url, now=NOW + elapsed)
        # A wait sends a response through the whole reader.
        whole = read(200, [*headers, ("Retry-After", "never")], url=url, now=NOW + elapsed)
        assert reused == whole
