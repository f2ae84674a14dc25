"""Budgets that an API appends to the data of a successful JSON body."""

from __future__ import annotations

from typing import Any

from scrapy_resilience.diagnosis import documents
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.values import DAY, count, duration
from scrapy_resilience.diagnosis.vendors import STACK_EXCHANGE, Vendor
from scrapy_resilience.patterns import regex

#: Only the end of a body is looked at.
TRAILER_BYTES = 512

_FIRST_MEMBER = regex(rb'"(?:extensions|has_more|backoff|quota_max|quota_remaining)"')


def trailing_budget(tail: bytes, vendor: Vendor) -> tuple[RateLimit | None, float | None]:
    """The window and the wait, from Shopify's ``extensions`` or Stack Exchange's quota."""
    # The outermost object's members from the first known one on. Nested ones don't parse.
    rests = (
        "{" + tail[match.start() :].decode("latin-1") for match in _FIRST_MEMBER.finditer(tail)
    )
    members: dict[str, Any] = next(filter(None, (documents.parse(rest)[0] for rest in rests)), {})
    if isinstance(extensions := members.get("extensions"), dict):
        return point_bucket(extensions.get("cost")), None
    limit, remaining = count(members.get("quota_max")), count(members.get("quota_remaining"))
    if not limit or not (vendor is STACK_EXCHANGE or "has_more" in members):
        return None, None
    return RateLimit(limit, remaining, None, DAY, "quota"), duration(members.get("backoff"))


def point_bucket(cost: object) -> RateLimit | None:
    """The bucket in Shopify's ``extensions.cost``. A refused query has no actual cost."""
    if not isinstance(cost, dict) or not isinstance(status := cost.get("throttleStatus"), dict):
        return None
    names = ("maximumAvailable", "currentlyAvailable", "restoreRate")
    limit, remaining, rate = (count(status.get(name)) for name in names)
    actual = count(cost.get("actualQueryCost"))
    if remaining is None:
        return None
    return RateLimit(
        limit=limit,
        remaining=remaining,
        window=duration(limit / rate) if limit and rate else None,
        name="query-cost",
        counts_requests=False,
        cost=count(cost.get("requestedQueryCost")) if actual is None else actual,
        refill_rate=rate or None,
    )
