"""Budgets that an API appends to the data of a successful JSON body."""

from __future__ import annotations

from typing import Any

from scrapy_resilience.diagnosis import documents
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.values import DAY, count, duration
from scrapy_resilience.patterns import regex

#: Only the end of a body is looked at.
TRAILER_BYTES = 512

_FIRST_MEMBER = regex(rb'"(?:extensions|has_more|backoff|quota_max|quota_remaining)"')


def may_have_budget(body: bytes) -> bool:
    return (
        body.find(b'"quota_remaining"', -TRAILER_BYTES) >= 0
        or body.find(b'"throttleStatus"', -TRAILER_BYTES) >= 0
    )


def trailing_budget(
    body: bytes, *, is_stack_exchange: bool
) -> tuple[RateLimit | None, float | None]:
    """The window and the wait, from Shopify's ``extensions`` or Stack Exchange's quota."""
    members = _last_members(body[-TRAILER_BYTES:])
    if isinstance(extensions := members.get("extensions"), dict):
        return point_bucket(extensions.get("cost")), None
    limit, remaining = count(members.get("quota_max")), count(members.get("quota_remaining"))
    if not limit or not (is_stack_exchange or "has_more" in members):
        return None, None
    return RateLimit(limit, remaining, None, DAY, "quota"), duration(members.get("backoff"))


def _last_members(tail: bytes) -> dict[str, Any]:
    """The outermost object's members from the first known one on. Nested ones don't parse."""
    for match in _FIRST_MEMBER.finditer(tail):
        members, _ = documents.parse("{" + tail[match.start() :].decode("latin-1"))
        if isinstance(members, dict):
            return members
    return {}


def point_bucket(cost: object) -> RateLimit | None:
    """The bucket in Shopify's ``extensions.cost``. A refused query has no actual cost."""
    if not isinstance(cost, dict) or not isinstance(status := cost.get("throttleStatus"), dict):
        return None
    limit, remaining = (
        count(status.get("maximumAvailable")),
        count(status.get("currentlyAvailable")),
    )
    rate, actual = count(status.get("restoreRate")) or None, count(cost.get("actualQueryCost"))
    if remaining is None:
        return None
    return RateLimit(
        limit=limit,
        remaining=remaining,
        window=duration(limit / rate) if limit and rate else None,
        name="query-cost",
        counts_requests=False,
        cost=count(cost.get("requestedQueryCost")) if actual is None else actual,
        refill_rate=rate,
    )
