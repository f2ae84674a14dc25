"""Headers that pack a whole window, or several, into one value."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import http_sf

from scrapy_resilience.diagnosis.headers import MAX_VALUES
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.values import MAX_ID_LENGTH, Clock, count, duration, one_line
from scrapy_resilience.patterns import regex

_PARAMETER = regex(r'(?<![\w-])([\w-]+) ?= ?"?([^;,"\s]*)')
_QUOTED_NAME = regex(r'(?:^|;) *"([^"]*)"')
_RATIO = regex(r"(?:^|[;,]) *(?:([\w-]+)=)?(\d+) ?/ ?(\d+)")


class Policy(NamedTuple):
    name: str | None
    limit: float | None
    window: float | None
    unit: str = "requests"

    def as_window(self, name: str) -> RateLimit:
        return RateLimit(
            limit=self.limit, window=self.window, name=name, counts_requests=self.counts_requests
        )

    @property
    def counts_requests(self) -> bool:
        return self.unit in ("requests", "request")

    @property
    def limits_concurrency(self) -> bool:
        return "concurrent" in self.unit


def _members(text: str) -> list[tuple[str, Mapping[str, Any]]]:
    """Each member of a list, with its parameters."""
    try:
        parsed: Any = http_sf.parse(text.encode("latin-1"), tltype="list")
        return [(str(item), parameters) for item, parameters in parsed[:MAX_VALUES]]
    except ValueError:
        # Hugging Face's '"fixed window";"api";q=500' is not a structured field.
        return [
            (["", *_QUOTED_NAME.findall(member)][-1] or member.split(";")[0], _pairs(member))
            for member in text.split(",")[:MAX_VALUES]
        ]


def _pairs(text: str) -> dict[str, str]:
    return dict(_PARAMETER.findall(text.lower()))


def _first(parameters: Mapping[str, Any], *names: str) -> object:
    # As text, which also turns a structured field's Decimal into something float() is given.
    return next((str(parameters[name]) for name in names if name in parameters), None)


@lru_cache(maxsize=256)
def read_policies(text: str) -> tuple[Policy, ...]:
    """Read ``100;w=60`` (up to draft 07) and ``"name";q=100;w=60`` (from draft 08)."""
    policies = []
    for item, parameters in _members(text):
        quota = _first(parameters, "q", "l")
        policies.append(
            Policy(
                name=None if quota is None else one_line(item, MAX_ID_LENGTH),
                limit=count(item if quota is None else quota),
                window=duration(_first(parameters, "w", "window")) or None,
                unit=str(parameters.get("qu", "requests")),
            )
        )
    return tuple(policies)


def read_named_windows(text: str, policies: tuple[Policy, ...], clock: Clock) -> list[RateLimit]:
    """Read ``"name";r=5;t=30`` (from draft 08), with the policy of the same name."""
    by_name = {policy.name: policy for policy in policies}
    windows = []
    for item, parameters in _members(text):
        name = one_line(item, MAX_ID_LENGTH) or ""
        policy = by_name.get(name) or Policy(name, None, None)
        if policy.limits_concurrency:
            continue
        reset_in, on_clock = clock.until(_first(parameters, "t", "w"))
        windows.append(
            RateLimit(
                limit=policy.limit,
                remaining=count(_first(parameters, "r", "a")),
                reset_in=reset_in,
                window=policy.window,
                name=name,
                reset_on_clock=on_clock,
                counts_requests=policy.counts_requests,
            )
        )
    return windows


def read_pairs(text: str) -> dict[str, str]:
    """The fields in ``limit=9, remaining=5, reset=30`` (draft 07) and in Zendesk's variant."""
    pairs = _pairs(text)
    if "remaining" not in pairs and "limit" not in pairs:
        return {}
    spellings = {"limit": "total", "remaining": "remaining", "reset": "resets"}
    return {
        name: value
        for name, other in spellings.items()
        if (value := pairs.get(name, pairs.get(other))) is not None
    }


def read_ratios(text: str, name: str, window: float | None) -> list[RateLimit]:
    """Read Shopify's ``29/40`` and Salesforce's ``api-usage=1200/15000``: used of limit."""
    windows = []
    for label, used_text, limit_text in _RATIO.findall(text)[:MAX_VALUES]:
        used, limit = count(used_text), count(limit_text)
        if used is not None and limit:
            remaining = max(limit - used, 0.0)
            windows.append(RateLimit(limit, remaining, None, window, label[:MAX_ID_LENGTH] or name))
    return windows
