"""Write the stored files with whichever release is imported. README.md says how."""

import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from scrapy.crawler import AsyncCrawlerProcess
from scrapy.http import TextResponse
from shop import KEY, Job, Shop


def budget(name, remaining):
    reset = int(time.time()) + 1800
    values = {"Resource": name, "Limit": 100, "Remaining": remaining, "Reset": reset}
    return {f"X-RateLimit-{field}": str(value) for field, value in values.items()}


class Sites:
    """A download handler that answers for every site."""

    lazy = False
    attempts = Counter()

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
}

if __name__ == "__main__":
    spider = {"shop": Shop, "job": Job}[sys.argv[1]]
    process = AsyncCrawlerProcess(COMMON | SETTINGS[spider])
    process.crawl(spider, key=KEY)
    process.start()
    with closing(sqlite3.connect(f"journal/{spider.name}.sqlite3")) as db:
        db.executescript("UPDATE runs SET jobdir = 'job' WHERE jobdir IS NOT NULL; VACUUM")
    Path("job/requests.seen").unlink(missing_ok=True)
