"""Write the stored files with whichever release is imported. README.md says how."""

import asyncio
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import TextResponse
from shop import KEY, Job, Many, Nightly, Shop


def budget(name, remaining):
    reset = int(time.time()) + 1800
    values = {"Resource": name, "Limit": 100, "Remaining": remaining, "Reset": reset}
    return {f"X-RateLimit-{field}": str(value) for field, value in values.items()}


class Sites:
    """A download handler that answers for every site."""

    lazy = False
    attempts = Counter()
    times, banned_until = [], 0

    def is_banned(self):
        """For 5 s, after over 50 requests in 5 s."""
        now = time.time()
        if now >= self.banned_until:
            self.times = [*(at for at in self.times if at > now - 5), now]
            if len(self.times) > 50:
                self.banned_until = now + 5
        return now < self.banned_until

    async def download_request(self, request):
        route = request.url.split("/")[3].partition("?")[0]
        self.attempts[route] += 1
        status, headers = {
            "flaky": (500 if self.attempts[route] == 1 else 200, {}),
            "gone": (404, {}),
            "down": (502, {}),
            "order": (500, {}),
            "plan": (429, {"Retry-After": "1200"}),
            "search": (200, budget("search", 0)),
            "home": (200, budget("core", 99)),
            "repo": (200, budget("core", 90)),
        }.get(route, (200, {}))
        if route == "page":
            await asyncio.sleep(0.02)
            status = 403 if self.is_banned() else 200
        headers["X-Request-Id"] = f"{route}-{self.attempts[route]}"
        body = f"żółw at {request.url} " * 20
        return TextResponse(request.url, status, headers, body, encoding="utf-8")

    async def close(self):
        pass


COMMON = {
    "ADDONS": {"scrapy_resilience.Addon": 100},
    "DOWNLOAD_HANDLERS": {"https": Sites},
    "RESILIENCE_JOURNAL": "journal",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
}
SETTINGS = {
    Shop: {
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_GZIP": True,
        "HTTPCACHE_DIR": str(Path("cache").absolute()),
        "HTTPCACHE_STORAGE": "scrapy_resilience.cache.SqliteCacheStorage",
    },
    Job: {
        "JOBDIR": "job",
        "CLOSESPIDER_TIMEOUT": 5,
        "RESILIENCE_BACKOFF_START": 600,
        "RESILIENCE_BACKOFF_CAP": 600,
    },
    Nightly: {"JOBDIR": "nightly", "RESILIENCE_RECURRING_JOB": True, "CLOSESPIDER_TIMEOUT": 15},
    Many: {},
}

if __name__ == "__main__":
    spider = {spider.name: spider for spider in SETTINGS}[sys.argv[1]]
    process = AsyncCrawlerProcess(COMMON | SETTINGS[spider])
    process.crawl(spider, key=KEY)
    process.start()
    with closing(sqlite3.connect(f"journal/{spider.name}.sqlite3")) as db:
        if db.execute("PRAGMA user_version").fetchone() > (1,):
            db.execute("UPDATE runs SET target = json_array(spider)")
        db.executescript("UPDATE runs SET jobdir = spider WHERE jobdir IS NOT NULL; VACUUM")
    for unwanted in (*Path().glob("*/requests.seen*"), *Path().glob("*/*.lock")):
        unwanted.unlink()
