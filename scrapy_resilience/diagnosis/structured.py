"""Headers that pack a whole window, or several, into one value."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from scrapy_resilience.diagnosis.headers import MAX_VALUES
from scrapy_resilience.diagnosis.model import MAX_ID_LENGTH, RateLimit
from scrapy_resilience.diagnosis.values import Clock, count, duration, one_line
from scrapy_resilience.patterns import regex

# Laxer than RFC 9651, which would turn down Hugging Face's '"fixed window";"api";q=500'.
_MEMBER = regex(r'(?:"[^"]*"|[^,])+')
_PARAMETER = regex(r'(?<![\w-])([\w-]+) ?= ?"?([^;,"\s]*)')
_QUOTED_NAME = regex(r'(?:^|;) *"([^"]*)"')
_RATIO = regex(r"(?:^|[;,]) *(?:([\w-]+)=)?(\d+) ?/ ?(\d+)")


class Policy(NamedTuple):
    name: str | None = None
    limit: float | None = None
    window: float | None = None
    counts_requests: bool = True
    limits_concurrency: bool = False


def _members(text: str) -> list[tuple[str, dict[str, str]]]:
    """Each member of a list, with its parameters."""
    return [
        (["", *_QUOTED_NAME.findall(member)][-1] or member.split(";")[0], _pairs(member))
        for member in _MEMBER.findall(text)[:MAX_VALUES]
    ]


def _pairs(text: str) -> dict[str, str]:
    return dict(_PARAMETER.findall(text.lower()))


@lru_cache(maxsize=256)
def read_policies(text: str) -> tuple[Policy, ...]:
    """Read ``100;w=60`` (up to draft 07) and ``"name";q=100;w=60`` (from draft 08)."""
    policies = []
    for item, given in _members(text):
        quota, unit = given.get("q", given.get("l")), given.get("qu", "requests")
        name, limit = (None, item) if quota is None else (one_line(item, MAX_ID_LENGTH), quota)
        length = duration(given.get("w", given.get("window"))) or None
        counts_requests = unit in ("requests", "request")
        policies.append(Policy(name, count(limit), length, counts_requests, "concurrent" in unit))
    return tuple(policies)


def read_named_windows(text: str, policies: tuple[Policy, ...], clock: Clock) -> list[RateLimit]:
    """Read ``"name";r=5;t=30`` (from draft 08), with the policy of the same name."""
    by_name = {policy.name: policy for policy in policies}
    windows = []
    for item, given in _members(text):
        name = one_line(item, MAX_ID_LENGTH) or ""
        _, limit, length, requests, limits_concurrency = by_name.get(name, Policy())
        remaining = count(given.get("r", given.get("a")))
        reset_in, on_clock = clock.until(given.get("t", given.get("w")))
        if not limits_concurrency:
            windows.append(RateLimit(limit, remaining, reset_in, length, name, on_clock, requests))
    return windows


def read_pairs(text: str) -> dict[str, str]:
    """The fields in ``limit=9, remaining=5, reset=30`` (draft 07) and in Zendesk's variant."""
    pairs = _pairs(text)
    spellings = {"total": "limit", "resets": "reset"}
    spellings |= {name: name for name in ("limit", "remaining", "reset")}
    found = {role: pairs[name] for name, role in spellings.items() if name in pairs}
    return found if "remaining" in pairs or "limit" in pairs else {}


def read_ratios(text: str, name: str, window: float | None) -> list[RateLimit]:
    """Read Shopify's ``29/40`` and Salesforce's ``api-usage=1200/15000``: used of limit."""
    windows = []
    for label, used_text, limit_text in _RATIO.findall(text)[:MAX_VALUES]:
        used, limit = count(used_text), count(limit_text)
        if used is not None and limit:
            remaining = max(limit - used, 0.0)
            windows.append(RateLimit(limit, remaining, None, window, label[:MAX_ID_LENGTH] or name))
    return windows
