"""What each response header is for, worked out from its name once and then remembered."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from scrapy_resilience.diagnosis.values import DAY, UNITS, period
from scrapy_resilience.patterns import regex

#: Of the headers that mean something to us, no more than these are read.
MAX_HEADERS = 64
_MAX_NAME_LENGTH = 100
#: Classifying a new name takes microseconds, so a flood of them is cut short.
_MAX_SCANNED = 1000

#: Headers that announce a challenge: the values that do so, and the vendor.
CHALLENGES = {
    "cf-mitigated": (("challenge", "block"), "cloudflare"),
    "x-amzn-waf-action": (("challenge", "captcha", "block"), "aws_waf"),
    "x-vercel-mitigated": (("challenge", "deny"), "vercel"),
    "sg-captcha": (("challenge",), "siteground"),
}
#: Headers that are read by name, and the role of each.
_NAMED = {
    **{name: name for name in ("age", "date", "location", "server", "x-dd-b", *CHALLENGES)},
    **dict.fromkeys(("stripe-should-retry", "x-should-retry"), "should_retry"),
    **dict.fromkeys(("x-amzn-errortype", "x-amzn-query-error", "x-ms-error-code"), "code"),
    "content-type": "content_type",
    "content-length": "content_length",
    "mediawiki-api-error": "mediawiki_error",
    "x-envoy-ratelimited": "refused",
    "x-rate-limit-problem": "period",
    "x-mbx-used-weight-1m": "used_weight",
}
#: Headers of the form ``used/limit``, and the length of their window.
RATIOS = {"x-shopify-shop-api-call-limit": None, "sforce-limit-info": DAY}
#: Waits whose name doesn't show their unit.
_WAIT_UNITS = {"x-amz-retry-after": 0.001}

_REQUEST_ID = regex(r"(?<!client-)req(?:uest)?-?id$")
_TRACE_ID = regex(
    r"(?:correlation|trace|transaction|request)-?id$|^cf-ray$|^x-amz-cf-id$|^x-vercel-id$"
)
_RETRY_AFTER = regex(r"(?:^|-)retry-?(?:after|in)(?:-(.+))?$")
_BUDGET = regex(
    r"rate-?limit(?:ing|s)?|throttl(?:e|ing)|quota"
    r"|(?<=day)limit|(?<=min)limit|(?<=-)limit(?=-24hour)"
)
#: What a counter may count, in a name without "ratelimit" such as ``X-Requests-Remaining``.
_COUNTED = frozenset({"api", "call", "calls", "credits", "req", "request", "requests"})
_NO_COUNTER = regex(r"time-(?:remain|left)|api-available$")
#: Such names are one family whatever they begin with.
_PLAIN_STEM = ("x", "count")
#: Counters whose name says nothing: those of ip-api.com.
_ABBREVIATED = {"x-rl": "remaining", "x-ttl": "reset"}
#: Limits that are announced but not enforced, or that are not on a rate. A reserve that is drawn on
#: after the budget, which may well be empty. The budget once more, in money.
_IGNORED = regex(
    r"(?:^|-)beta-|concurren|nearlimit|requested(?!-tokens)|storage|disk"
    r"|prepaid|one-?time|overage|-usd\b"
)
#: What one request costs, as the label and the only field of a family.
_COST_FAMILIES = {"cost:bare", "credits:used", "credits required:bare", "requested tokens:bare"}
#: Spellings of several words, and field names run together with their window's.
_RESPELT = (
    (regex(r"resets?-?(?:after|in)\b"), "resetafter"),
    (regex(r"\bresets?at\b"), "reset"),
    (regex(r"burst-capacity"), "limit"),
    (regex(r"(?:fill|replenish|refill)-?rate"), "refill"),
    (regex(r"\b(user|client|app|[a-z]+ly)(limit|remaining|reset|min)\b"), r"\1-\2"),
    (regex(r"\btoday\b"), "day"),
)
_FIELDS = {
    word: name
    for name, words in {
        "limit": "limit max maximum total allowed allotted quota capacity",
        "remaining": "remaining remain left available",
        "used": "used usage observed count current consumed",
        "reset": "reset resets expiry expires",
        "reset_after": "resetafter",
        "reset_date": "resettime",
        "window": "window interval period duration",
        "refill": "refill",
        "policy": "policy",
        "bucket": "resource bucket name group",
    }.items()
    for word in words.split()
}
_FILLERS = frozenset({"x", "time", "at", "per", "this", "in", "epoch", "timestamp", "utc"})
_TIME_FIELDS = frozenset({"reset", "reset_after", "window"})
_COUNTER_FIELDS = frozenset({"limit", "remaining", "used", "reset", "reset_after"})
_TIME_UNITS = frozenset({"ms", "millis", "milliseconds", "s", "sec", "secs", "seconds"})
_COSTS = frozenset(
    {"token", "tokens", "bytes", "points", "complexity", "cost", "credits", "characters"}
    | {"units", "bandwidth"}
)


class Header(NamedTuple):
    name: bytes
    #: Seconds per unit of a bare number, where the name states it.
    unit: float | None = None


class Family:
    """Headers that describe one budget, such as ``X-RateLimit-*-Minute``."""

    def __init__(self, stem: tuple[str, ...], label: tuple[str, ...]) -> None:
        #: ``label`` has the words that follow "ratelimit", besides the field's own.
        self.name, self.label = "-".join(stem + label), label
        self.window = next(filter(None, map(period, stem + label)), None)
        self.counts_requests = _COSTS.isdisjoint(stem + label)
        self.fields: dict[str, Header] = {}


#: By stem and label.
_Families = dict[tuple[tuple[str, ...], tuple[str, ...]], Family]


@dataclass(slots=True, eq=False)
class Layout:
    """Where to find what, in every response that has these header names."""

    named: dict[str, bytes] = field(default_factory=dict)
    families: list[Family] = field(default_factory=list)
    ratios: list[bytes] = field(default_factory=list)
    waits: list[Header] = field(default_factory=list)
    #: Some header may announce a challenge or an error, whatever the status.
    may_fail: bool = False
    #: Some header states a window or a wait.
    states_budget: bool = False
    #: If the only budget is one plain counter: its ``Remaining``, then the headers of its terms.
    countdown: tuple[bytes, ...] = ()
    #: The role that gives a success its ID.
    id_role: str | None = None


class _Role(NamedTuple):
    role: str
    unit: float | None = None
    #: For the field of a budget: the words up to "ratelimit", and the others after it.
    stem: tuple[str, ...] = ()
    label: tuple[str, ...] = ()


@lru_cache(maxsize=4096)
def _role_of(header: bytes) -> _Role | None:
    name = header.decode("latin-1").lower().replace("_", "-")
    if name in _NAMED:
        return _Role(_NAMED[name])
    if name in RATIOS:
        return _Role("ratio")
    if name == "x-request-cost":
        return _Role("bare", None, ("x", "ratelimit"), ("cost",))
    if len(name) > _MAX_NAME_LENGTH or _IGNORED.search(name):
        return None
    if _REQUEST_ID.search(name):
        return _Role("request_id")
    if _TRACE_ID.search(name):
        return _Role("trace_id")
    if match := _RETRY_AFTER.search(name):
        return _Role("wait", UNITS[match[1]] if match[1] in _TIME_UNITS else _WAIT_UNITS.get(name))
    if match := _BUDGET.search(name):
        return _budget_role(name[: match.start()], match[0], name[match.end() :])
    if name in _ABBREVIATED:
        return _Role(_ABBREVIATED[name], None, _PLAIN_STEM)
    return _counter_role(name)


def _counter_role(name: str) -> _Role | None:
    """A field with no "ratelimit", if the rest of its name is only what is counted, or when."""
    role = _budget_role("", "", re.sub(r"\blimit-(?=remain|left|used|reset)", "", name))
    if not role.label or role.role not in _COUNTER_FIELDS or _NO_COUNTER.search(name):
        return None
    # "Days-Remaining" counts time itself.
    unknown = [w for w in role.label if w not in _COUNTED and (w[-1] == "s" or not period(w))]
    has_vendors_prefix = unknown == [role.label[0]] and not _COUNTED.isdisjoint(role.label)
    return role._replace(stem=_PLAIN_STEM) if not unknown or has_vendors_prefix else None


def _budget_role(before: str, marker: str, after: str) -> _Role:
    for pattern, replacement in _RESPELT:
        before, after = pattern.sub(replacement, before), pattern.sub(replacement, after)
    stem = [word for word in before.split("-") if word]
    label = [word for word in after.split("-") if word and word not in _FILLERS]
    role = "bare"
    for words in (label, stem):
        if word := next((word for word in words if word in _FIELDS), None):
            words.remove(word)
            role = _FIELDS[word]
            break
    unit = None
    if role in _TIME_FIELDS and label and label[-1] in _TIME_UNITS:
        unit = UNITS[label.pop()]
    if role == "bucket":
        return _Role(role)
    return _Role(role, unit, (*stem, marker.replace("-", "")), tuple(label))


@lru_cache(maxsize=512)
def layout_of(names: tuple[bytes, ...]) -> Layout:
    # A site sends the same names with each page. Many sites share those that mean something.
    return _layout(tuple(filter(_role_of, names)))


def layout_of_many(names: Iterable[bytes]) -> Layout:
    return _layout(tuple(filter(_role_of, islice(names, _MAX_SCANNED)))[:MAX_HEADERS])


@lru_cache(maxsize=512)
def _layout(names: tuple[bytes, ...]) -> Layout:
    layout = Layout()
    families: _Families = {}
    # Sorted, so that nothing depends on the order in which a server sends its headers.
    for name in sorted(names, key=lambda n: (n.lower() != b"x-request-id", len(n), n.lower())):
        role = _role_of(name)
        if role is None:
            continue
        if role.stem:
            family = families.setdefault((role.stem, role.label), Family(role.stem, role.label))
            family.fields.setdefault(role.role, Header(name, role.unit))
        elif role.role == "ratio":
            layout.ratios.append(name)
        elif role.role == "wait":
            layout.waits.append(Header(name, role.unit))
        else:
            layout.named.setdefault(role.role, name)
    _join(families)
    layout.families = sorted(families.values(), key=lambda family: family.name)
    others = bool(layout.ratios or layout.waits or "used_weight" in layout.named)
    layout.states_budget = others or bool(families)
    only = layout.families[0].fields if len(families) == 1 and not others else {}
    if "remaining" in only and only.keys().isdisjoint(("bare", "reset_after", "reset_date")):
        terms = [header.name for role, header in only.items() if role not in ("remaining", "used")]
        bucket = filter(None, [layout.named.get("bucket")])
        layout.countdown = (only["remaining"].name, *terms, *bucket)
    layout.id_role = next(filter(layout.named.get, ("request_id", "trace_id")), None)
    layout.may_fail = any(map(layout.named.get, (*CHALLENGES, "x-dd-b", "mediawiki_error")))
    return layout


def _join(families: _Families) -> None:
    """Join the families that are parts of one budget, and drop those that are none."""
    for (stem, label), family in list(families.items()):
        # BigCommerce counts in "-Requests-Left" and times in "-Time-Reset-Ms".
        counters = families.get((stem, ("requests",)))
        if counters and not label and family.fields.keys() <= _TIME_FIELDS:
            counters.fields = family.fields | counters.fields
            del families[stem, label]
        elif ":".join([" ".join(label), *family.fields]) in _COST_FAMILIES:
            if budget := families.get((stem, ())):
                (budget.fields["cost"],) = family.fields.values()
            del families[stem, label]
        elif stem == _PLAIN_STEM:
            # A page's size is a "limit" too, and a cache has a TTL. Only a budget counts down.
            if "remaining" not in family.fields and not family.fields.keys() >= {"limit", "used"}:
                del families[stem, label]
        elif family.window and family.fields.keys() == {"limit"}:
            # Yelp names the period in "-DailyLimit", and not in "-Remaining".
            rest = families.get((stem, ()))
            if rest and "remaining" in rest.fields and not rest.fields.keys() & {"limit", "bare"}:
                family.fields |= families.pop((stem, ())).fields
