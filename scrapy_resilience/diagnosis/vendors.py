"""What statuses, error codes and particular vendors mean. Tables, and their look-ups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import InitVar, dataclass, field
from functools import lru_cache
from typing import NamedTuple

from scrapy_resilience.diagnosis.messages import said_in
from scrapy_resilience.diagnosis.model import Kind
from scrapy_resilience.diagnosis.values import DAY, HOUR, host_of
from scrapy_resilience.patterns import regex


class Meaning(NamedTuple):
    kind: Kind
    #: The vendor says that even a write may be sent again.
    repeatable: bool = False
    #: The vendor's documented wait, for a response that names none.
    wait: float | None = None


LIMITED = Meaning(Kind.RATE_LIMITED)
LIMITED_FOR_A_MINUTE = Meaning(Kind.RATE_LIMITED, wait=60.0)
QUOTA = Meaning(Kind.QUOTA)
TRANSIENT = Meaning(Kind.TRANSIENT)
RETRYABLE = Meaning(Kind.TRANSIENT, repeatable=True)
PERMANENT = Meaning(Kind.PERMANENT)
AUTH = Meaning(Kind.AUTH)
BLOCKED = Meaning(Kind.BLOCKED)

_NOT_ALPHANUMERIC = regex(r"[\W_]+")


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """One spelling for ``RATE_LIMITED``, ``rate-limited`` and ``rateLimited``."""
    return _NOT_ALPHANUMERIC.sub("", name).lower()


def _table(codes: Mapping[Meaning, str]) -> dict[str, Meaning]:
    return {plain(code): meaning for meaning, names in codes.items() for code in names.split()}


def first_known(codes: Iterable[str], table: Mapping[str, Meaning]) -> Meaning | None:
    return next(filter(None, map(table.get, map(plain, codes))), None)


_STATUSES = {
    **dict.fromkeys((401, 403, 407, 511), Kind.AUTH),
    **dict.fromkeys((420, 429), Kind.RATE_LIMITED),
    **dict.fromkeys((408, 425), Kind.TRANSIENT),
    # Server errors that the same request will meet again. 525 and 526 are an origin's bad TLS.
    **dict.fromkeys((501, 505, 506, 508, 510, 525, 526), Kind.PERMANENT),
}


def kind_of_status(status: int) -> Kind:
    if status < 400:
        return Kind.OK
    return _STATUSES.get(status) or (Kind.TRANSIENT if 500 <= status < 600 else Kind.PERMANENT)


#: Codes that mean the same whoever sends them. Others are read by their words, so a limit's code is
#: here only if those don't show it, or if it is common: an alert names no code but these.
COMMON_CODES = _table(
    {
        LIMITED: """
            rate_limited rate_limit_exceeded too_many_requests throttled
            maxlag throttle_violation graphql_rate_limit RESOURCE_EXHAUSTED
            EC2Throttled ProvisionedThroughputExceeded activityLimitReached
            policies.ratelimit.QuotaViolation
        """,
        QUOTA: """
            QUOTA_EXCEEDED quota_exhausted quota_reached insufficient_quota usage-capped
            UsageCapExceeded usage_limit_reached billing_hard_limit_reached
            enforced_spend_limit_reached
        """,
        RETRYABLE: """
            overloaded_error lock_timeout PriorRequestNotComplete RequestTimeout
            TransactionInProgress IDPCommunicationError idempotency_key_in_use
        """,
        AUTH: """
            invalid_grant invalid_client invalid_token unauthorized_client invalid_api_key
            API_KEY_INVALID keyInvalid keyExpired authentication_error UNAUTHENTICATED
            expired_token token_expired InvalidClientTokenId UnrecognizedClient InvalidAccessKeyId
            invalid_access_token access_token_expired INVALID_SESSION_ID
        """,
        PERMANENT: "card_error card_declined",
    }
)


@lru_cache(maxsize=256)
def meaning_of_code(code: str) -> Meaning | None:
    """What a code means from any vendor: by the table, or else by the words in it."""
    name = plain(code).removesuffix("exception")
    if name in COMMON_CODES:
        return COMMON_CODES[name]
    said = said_in(code.removesuffix("Exception"))
    if said.no_credit:
        return QUOTA
    if said.limited or name.endswith(("ratelimitexceeded", "ratelimited", "throttled")):
        return QUOTA if said.period == "long" else LIMITED
    return None


#: Whole problem types, whose last word alone would mislead.
PROBLEM_TYPES = {
    # For a policy of any length, however short.
    "https://iana.org/assignments/http-problem-types#quota-exceeded": LIMITED,
    "https://iana.org/assignments/http-problem-types#abnormal-usage-detected": LIMITED,
    "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity": RETRYABLE,
}


#: A vendor's own wording, which says more than the code or the statuses that it comes with.
_PHRASES = (
    # Amazon's Selling Partner API, whose "QuotaExceeded" is a bucket that refills by the second.
    ((429,), "exceeded your quota for the requested resource", LIMITED),
    # OpenAI and those that copy it: the request is larger than the whole budget.
    ((413, 429), "request too large for", PERMANENT),
    # Alpha Vantage, which recites its terms and does not say that they were broken.
    ((200,), "our standard api rate limit is", QUOTA),
    ((200,), "our standard api call frequency is", LIMITED),
    ((400,), "you have reached your specified", QUOTA),  # Anthropic's spend limit.
    ((429,), "plan upgrade required", PERMANENT),  # OpenAlex, for a paid filter.
    ((403,), "requires moderation", PERMANENT),  # OpenRouter, about the input.
    ((508,), "resource limit is reached", RETRYABLE),  # CloudLinux, on shared hosts.
    ((409,), "outstanding for this idempotency-key", RETRYABLE),  # The IETF's draft.
)


def meaning_of_phrase(status: int, prose: str) -> Meaning | None:
    found = (m for statuses, text, m in _PHRASES if status in statuses and text in prose.lower())
    return next(found, None) if prose else None


#: How the message begins in a GraphQL answer that has no data, for a fault of the server's.
GRAPHQL_FAULTS = (
    "Something went wrong while executing your query",  # GitHub
    "Internal error. Looks like something went wrong on our end",  # Shopify
)


@dataclass(slots=True, eq=False)
class Vendor:
    #: Known by one of these domains, or by a problem type on one of them.
    domains: str = ""
    #: Its error codes, by what they mean.
    listed: InitVar[Mapping[Meaning, str] | None] = None
    #: Known on any host by this member of its errors, in the spelling of plain().
    signature: str = ""
    #: Known on any host by this part of a path.
    path: str = ""
    #: The member that holds its code, if that is none of the usual ones.
    code_member: str = ""
    statuses: Mapping[int, Meaning] = field(default_factory=dict)
    #: The length of a window whose headers don't state it.
    window: float | None = None
    #: Seconds per unit of a bare number in a reset or an interval.
    time_unit: float = 1.0
    #: The size of a budget of which the headers state only the part that is used.
    weight_limit: float = 6000
    #: An error envelope in a 200 is a failure if its code is in ``codes``.
    fails_with_200: bool = False
    codes: Mapping[str, Meaning] = field(init=False)

    def __post_init__(self, listed: Mapping[Meaning, str] | None) -> None:
        self.codes = _table(listed or {})


UNKNOWN = Vendor()
CLOUDFLARE = Vendor("", {LIMITED: "1015", BLOCKED: "1005 1006 1007 1008 1009 1010 1012 1020 1106"})
MEDIAWIKI_CODES = _table(
    {
        LIMITED: "maxlag ratelimited",
        RETRYABLE: "readonly cirrussearch-too-busy-error cirrussearch-regex-too-busy-error",
        TRANSIENT: """internal_api_error_DBConnectionError internal_api_error_DBQueryError
            internal_api_error_DBQueryTimeoutError""",
    }
)
SLACK = Vendor(
    "slack.com",
    {
        LIMITED: "ratelimited rate_limited",
        AUTH: "invalid_auth not_authed account_inactive token_revoked token_expired",
        RETRYABLE: "service_unavailable",
        TRANSIENT: "internal_error fatal_error request_timeout",
    },
    fails_with_200=True,
)
STACK_EXCHANGE = Vendor(
    "api.stackexchange.com",
    {
        AUTH: "access_token_required access_denied key_required access_token_compromised",
        RETRYABLE: "temporarily_unavailable",
        TRANSIENT: "internal_error",
    },
)
_BINANCE = {LIMITED: "-1003 -1015", RETRYABLE: "-1008", TRANSIENT: "-1001 -1006 -1007"}
_VENDORS = (
    Vendor(
        "anyhunt.app",
        {
            LIMITED_FOR_A_MINUTE: "RATE_LIMITED",
            LIMITED: "CONCURRENT_PROCESSING_LIMIT_EXCEEDED",
            QUOTA: "QUOTA_EXCEEDED PAYMENT_REQUIRED",
            AUTH: "UNAUTHORIZED FORBIDDEN",
            RETRYABLE: """PAGE_TIMEOUT BROWSER_ERROR NETWORK_ERROR INTERNAL_ERROR
                SCRAPE_TIMEOUT SCRAPE_FAILED NAVIGATION_ERROR""",
            # Its 403s among these are about the page to scrape, not about our key.
            PERMANENT: """INVALID_URL URL_NOT_ALLOWED INVALID_PARAMETER SELECTOR_NOT_FOUND NOT_FOUND
                BLOCKED_URL ACCESS_DENIED CONTENT_EXTRACTION_FAILED URL_VALIDATION_FAILED
                PAGE_NOT_FOUND JOB_NOT_FOUND BAD_REQUEST CONFLICT VALIDATION_ERROR""",
        },
    ),
    Vendor("api.unsplash.com", window=HOUR),
    Vendor("imagekit.io", time_unit=0.001),
    Vendor("api.openalex.org", window=DAY),
    Vendor(
        "openrouter.ai",
        # Once a model has begun, the status is sent as the code of a 200.
        {QUOTA: "402", TRANSIENT: "408 500 502 503 504"},
        statuses={402: QUOTA},
        fails_with_200=True,
    ),
    *(
        Vendor(f"sellingpartnerapi-{region}.amazon.com", {LIMITED: "QuotaExceeded"})
        for region in ("na", "eu", "fe")
    ),
    Vendor("amazonaws.com", {LIMITED: "LimitExceededException"}),
    Vendor("fapi.binance.com dapi.binance.com", _BINANCE, weight_limit=2400),
    Vendor("binance.com binance.us binance.vision", _BINANCE),
    # ArcGIS, which most of its users host themselves.
    Vendor(
        "", {AUTH: "498 499", TRANSIENT: "502 503 504"}, path="/rest/services/", fails_with_200=True
    ),
    Vendor(
        "restapi.amap.com",
        {
            LIMITED: "10004 10014 10015 10019 10020 10021",
            QUOTA: "10003 10044 40000",
            AUTH: "10001",
            RETRYABLE: "10016",
        },
        signature="infocode",
        code_member="infocode",
        fails_with_200=True,
    ),
    Vendor(
        "api.map.baidu.com",
        # Not 1, "internal error", which is also its answer for an address that it doesn't know.
        {LIMITED: "401 402", QUOTA: "4 301 302", AUTH: "3 5 101 102 210 211 240"},
        code_member="status",
        fails_with_200=True,
    ),
    Vendor(
        "api.vk.com api.vk.ru",
        {LIMITED: "6 9 32", QUOTA: "29", AUTH: "5 27 28", TRANSIENT: "1 10", BLOCKED: "14"},
        signature="requestparams",
        fails_with_200=True,
    ),
    Vendor(
        "api.weixin.qq.com",
        {LIMITED_FOR_A_MINUTE: "45011", QUOTA: "45009", AUTH: "40001 40014 42001", TRANSIENT: "-1"},
        fails_with_200=True,
    ),
    Vendor("salesforce.com force.com", {QUOTA: "REQUEST_LIMIT_EXCEEDED"}),
    Vendor("api.x.com api.twitter.com", {LIMITED: "88", AUTH: "32 89 215", RETRYABLE: "130"}),
    Vendor(
        "graph.facebook.com graph.instagram.com",
        {
            LIMITED: "4 17 32 613 80000 80001 80002 80003 80004 80005 80006 80008 80009 80014",
            AUTH: "102 190",
            TRANSIENT: "2",
        },
        signature="fbtraceid",
    ),
    Vendor(
        "maps.googleapis.com",
        {AUTH: "REQUEST_DENIED", TRANSIENT: "UNKNOWN_ERROR"},
        fails_with_200=True,
    ),
    SLACK,
    STACK_EXCHANGE,
)
_BY_DOMAIN = {domain: vendor for vendor in _VENDORS for domain in vendor.domains.split()}
_ON_ANY_HOST = [vendor for vendor in _VENDORS if vendor.path or vendor.signature]
#: Buckets that are counted in points.
POINT_BUCKETS = frozenset({"graphql"})


def vendor_at(url: str) -> Vendor:
    return _vendor_at(url[: url.find("/", 8) + 1] or url)


@lru_cache(maxsize=1024)
def _vendor_at(origin: str) -> Vendor:
    host = host_of(origin)
    while host and host not in _BY_DOMAIN:
        host = host.partition(".")[2]
    return _BY_DOMAIN.get(host, UNKNOWN)


def vendor_of_error(url: str, member: Callable[[str], object]) -> Vendor:
    """The vendor by its domain, or else by its path or by a member of the error."""
    if (known := vendor_at(url)).domains:
        return known
    for vendor in _ON_ANY_HOST:
        if (vendor.path and vendor.path in url) or (vendor.signature and member(vendor.signature)):
            return vendor
    return UNKNOWN
