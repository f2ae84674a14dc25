import os
import shutil
from pathlib import Path

import pytest

from scrapy_resilience.monitoring import alerts, digest
from tests.crawl.servers import QUICK
from tests.harness import Reply

ROOT = Path(__file__).resolve().parents[2]


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if not found and os.environ.get("CI") == "true":
        pytest.fail(f"{names[0]} is not installed")
    return found or pytest.skip(f"{names[0]} is not installed")


class Unhurried:
    """An extension that sets the alerts' times within a crawl, so that load decides nothing."""

    @classmethod
    def from_crawler(cls, crawler):
        alerts.LAST_TIMEOUT = alerts.SHUTDOWN_TIMEOUT = crawler.settings.getfloat("LAST", 100)
        alerts.RETRY_PAUSE, digest.GATHER = 0.01, crawler.settings.getfloat("GATHER", 0.01)
        digest.SHORTEST_GAP = 0.01
        return cls()


def alerting(url, **settings):
    return {**QUICK, "EXTENSIONS": {Unhurried: 0}, "RESILIENCE_WEBHOOK_URL": url, **settings}


def daily_quota(left):
    """A server with ``left`` of its 1,000 requests a day."""

    def answer(hit):
        reset = hit.time - hit.at + 50_000
        values = {"Limit": 1000, "Remaining": max(0, left - hit.index - 1), "Reset": int(reset)}
        headers = {f"X-RateLimit-{name}": value for name, value in values.items()}
        return Reply(200 if hit.index < left else 429, headers=headers, delay=0.02)

    return answer


def problem(code, status=400, detail="", request_id="req-1"):
    headers = {"Content-Type": "application/problem+json", "X-Request-Id": request_id}
    return Reply(status, {"title": "No", "status": status, "code": code, "detail": detail}, headers)
