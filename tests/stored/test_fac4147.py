"""A journal, a cache and a stopped job that commit fac4147 wrote open whole."""

import json
from pathlib import Path

import pytest

from tests.harness import crawl
from tests.stored.shop import API, KEY, PLANS, SHOP, Job, Shop

pytestmark = pytest.mark.virtual_time

STORED = Path(__file__).parent / "fac4147"
WAIT_ENDS = json.loads((STORED / "job/resilience.json").read_text())["waits"]["second-account"]
#: The server had asked for 1,200 s, and the job had been stopped after 5.
STOPPED = WAIT_ENDS - 1195
NOW = STOPPED + 60


def test_the_journal_is_read_as_it_is(project):
    lost = {(r["url"], r["state"], r["attempts"]) for r in project.lost("--spider", "shop")}
    assert lost == {
        (f"{SHOP}/gone", "failed", 1),
        (f"{SHOP}/down", "failed", 3),
        (f"{SHOP}/order", "unknown", 1),
    }
    assert "got through on a retry" in project.failures("--spider", "shop", "flaky-1").out
    assert "scrapy replay shop -o FILE" in project.failures("--spider", "shop").out
    page = project.report("shop")
    assert "<svg" in page
    assert "down-3" in page
    assert project.journal("shop").read_bytes() == (STORED / "journal/shop.sqlite3").read_bytes()


def test_the_journal_is_replayed(project, sites):
    replay = project.replay("shop", "--include-unknown", key="n3w-k3y-9876543210fedcba")
    assert sorted(replay.items, key=str) == [
        {"url": f"{SHOP}/down", "shelf": "('down', 7)", "day": "2026-12-24"},
        {"url": f"{SHOP}/gone", "shelf": "('gone', 7)", "day": "2026-12-24"},
        {"url": f"{SHOP}/order", "shelf": "None", "day": "None"},
    ]
    hits = sites[SHOP].hits  # Not /fine, which that crawl had done.
    assert sorted((hit.method, hit.path, json.loads(hit.body or "0")) for hit in hits) == [
        ("GET", "/down", 0),
        ("GET", "/gone", 0),
        ("POST", "/order", {"tea": "茶"}),
    ]
    assert {hit.headers["Authorization"] for hit in hits} == {"Bearer n3w-k3y-9876543210fedcba"}
    assert project.failures("--spider", "shop", "--run", "all", "--check").exit_code == 0


def test_the_cache_answers(project, sites):
    settings = {
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": str(Path("cache").absolute()),
        "HTTPCACHE_STORAGE": "scrapy_resilience.cache.SqliteCacheStorage",
    }
    result = crawl(Shop, settings, key=KEY)
    assert sorted(hit.path for hit in sites[SHOP].hits) == ["/down", "/order"]
    assert result.urls == [f"{SHOP}/{name}" for name in ("down", "fine", "flaky", "order")]
    url = f"{SHOP}/list?api_key={KEY}"
    listed = crawl(Text, settings, key=KEY)
    assert listed.items == [{"text": f"żółw at {url} " * 20}]


class Text(Shop):
    def parse(self, response):
        yield {"text": response.text}


def test_the_job_is_resumed(project, sites):
    assert "waiting in JOBDIR" in project.failures("--spider", "job").out
    assert project.gaps("--spider", "job") == ["paused"]
    result = crawl(Job, {"JOBDIR": "job", "RESILIENCE_JOURNAL": str(project.folder)}, resumed=True)
    received = {
        url: sorted(hit.path for hit in site.hits) for url, site in sites.items() if site.hits
    }
    assert received == {
        SHOP: ["/flaky"],
        API: ["/search/1", "/search/2", "/search/3"],
        PLANS: ["/plan/0", "/plan/1", "/plan/2"],
    }
    assert sites[SHOP].hits[0].time > STOPPED + 440  # Its backoff was 600 s, give or take 25%.
    assert sites[PLANS].hits[0].time >= WAIT_ENDS
    items = {item.pop("url"): item for item in result.items}
    assert len(items) == 7
    assert items[f"{SHOP}/flaky"] == {
        "note": "retried",
        "shelf": 7,
        "retry_times": 1,
        "resilience_scope": None,
    }
    assert {items[f"{PLANS}/plan/{n}"]["resilience_scope"] for n in range(3)} == {"second-account"}
    assert project.failures("--spider", "job", "--run", "all", "--check").exit_code == 0
    assert project.failures("--spider", "job", "flaky-1").out.endswith("got through on a retry\n")
