"""Requests that cost more than one."""

import json
import math

import pytest

from tests.harness import Reply, crawl
from worlds.limiters import Bucket, Fixed

pytestmark = pytest.mark.virtual_time

COSTS = {"cheap": 1, "dear": 20}


def mixed(site, rounds):
    routes = ("cheap", "cheap", "dear", "cheap", "cheap", "cheap")
    return [f"{site.url}/{route}/{n}" for n, route in enumerate(routes * rounds)]


def test_each_routes_cost_is_learnt_from_the_counters(serve):
    points = Fixed(110, 60)

    def answer(hit):
        allowed, limit, remaining, reset = points.admit(hit.time, hit.route, COSTS[hit.route])
        values = {"Limit": limit, "Remaining": remaining, "Reset": math.ceil(reset - hit.time)}
        headers = {f"X-RateLimit-{name}": value for name, value in values.items()}
        return Reply(200 if allowed else 429, headers=headers, delay=0.05)

    site = serve(answer)
    result = crawl(urls=mixed(site, 15))
    assert result.urls == sorted(mixed(site, 15))
    assert not site.answered(429)
    assert result.seconds < 200  # 375 points take four windows


def test_shopifys_bucket_is_kept_to(serve):
    points, refused = Bucket(1000, 50), []

    def answer(hit):
        allowed, limit, remaining, _ = points.admit(hit.time, hit.route, 152)
        status = {"maximumAvailable": limit, "currentlyAvailable": remaining, "restoreRate": 50}
        cost = {"requestedQueryCost": 152, "actualQueryCost": 152 if allowed else None}
        refused.extend([] if allowed else [hit])
        throttled = {"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}
        body = {"data": {"n": hit.index}} if allowed else throttled
        extensions = {"cost": {**cost, "throttleStatus": status}}
        return Reply(body={**body, "extensions": extensions}, delay=0.2)

    site = serve(answer, host="shop.myshopify.com", scheme="https")
    queries = [json.dumps({"query": f"{{ product(id: {n}) {{ title }} }}"}) for n in range(40)]
    url = f"{site.url}/admin/api/2025-01/graphql.json"
    post = {"url": url, "method": "POST", "headers": {"X-Shopify-Access-Token": "shpat_q7Zr2Xw9Lp"}}
    result = crawl(urls=[{**post, "body": query} for query in queries])
    assert (len(result.urls), len(site.hits), refused) == (40, 40, [])
    assert result.seconds < 1.1 * points.ideal(40 * 152, 0)


def test_binances_used_weight_is_kept_to(serve):
    weight = Fixed(6000, 60, aligned=True)

    def answer(hit):
        cost = 250 if hit.route == "dear" else 25
        allowed, limit, remaining, reset = weight.admit(hit.time, hit.route, cost)
        headers = {"X-MBX-USED-WEIGHT-1M": limit - remaining}
        if not allowed:
            headers["Retry-After"] = math.ceil(reset - hit.time)
        return Reply(200 if allowed else 429, [hit.index], headers, delay=0.05)

    site = serve(answer, host="api.binance.com", scheme="https")
    result = crawl(urls=mixed(site, 35))
    assert (len(result.urls), site.answered(429)) == (210, [])
    assert result.seconds < 140  # 13,125 take three windows
