"""Crawl a mock site and a mock API without and with the add-on, then report what failed."""

import random
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from mock_api import Anyhunt, Gazette, MockServer, Window

PROJECT = Path(__file__).resolve().parent
SCRAPY = [sys.executable, "-m", "scrapy"]
LOGS = PROJECT / ".scrapy" / "demo"
REPORT = LOGS / "report.html"

LIMIT, WINDOW = 40, 2
OUTAGE_START, OUTAGE_LENGTH = 2.5, 4
GOOD = [f"articles/{n}" for n in range(234)] + ["once/PAGE_TIMEOUT", "once/BROWSER_ERROR"]
BAD = ["always/SELECTOR_NOT_FOUND", "always/PAGE_NOT_FOUND", "always/NETWORK_ERROR"]
ARTICLES, SITE_LIMIT, SITE_WINDOW, BAN = 180, 50, 3, 3
Figures = dict[str, int]


def crawl(spider: str, server: MockServer, *options: str, addon: bool) -> tuple[int, int]:
    """The items and the seconds of one crawl. It remembers nothing of an earlier demo."""
    log = LOGS / f"{spider}-{'addon' if addon else 'plain'}.log"
    feed = LOGS / "items.jsonl"
    setting = "RESILIENCE_MEMORY=0" if addon else "ADDONS={}"
    arguments = ["-a", f"base_url={server.url}", "-s", setting, "-O", str(feed), *options]
    started = time.monotonic()
    with server, log.open("wb") as stderr:
        if subprocess.call([*SCRAPY, "crawl", spider, *arguments], cwd=PROJECT, stderr=stderr):
            sys.exit(f"The crawl failed; see {log}")
    return len(feed.read_bytes().splitlines()), round(time.monotonic() - started)


def crawl_site(addon: bool) -> Figures:
    site = Gazette(Window(SITE_LIMIT, SITE_WINDOW), BAN, ARTICLES)
    server = MockServer(site)
    items, seconds = crawl("news", server, addon=addon)
    return {
        f"Items (of {ARTICLES} articles)": items,
        "Bans": site.bans,
        "Requests refused (403)": server.statuses[403],
        "Requests in all": server.statuses.total(),
        "Seconds": seconds,
    }


def crawl_api(addon: bool) -> Figures:
    api = Anyhunt(Window(LIMIT, WINDOW))
    server = MockServer(api, outage=(OUTAGE_START, OUTAGE_LENGTH))
    paths, urls = GOOD + BAD, LOGS / "urls.txt"
    random.Random(0).shuffle(paths)
    urls.write_text("".join(f"https://example.com/{path}\n" for path in paths))
    items, seconds = crawl("anyhunt", server, "-a", f"urls={urls}", addon=addon)
    return {
        f"Items (of {len(GOOD)} good pages)": items,
        "Pages that failed": len(paths) - items,
        "Requests refused (429)": api.window.refused,
        "Requests into the outage": server.statuses[503],
        "Requests in all": server.statuses.total(),
        "Seconds": seconds,
    }


def compare(run: Callable[[bool], Figures]) -> None:
    """Each run has a fresh mock, which counts all but the items."""
    say("Crawling ...\n")
    plain, resilient = run(False), run(True)
    row = "{:<28}{:>14}{:>18}".format
    say(row("", "Plain Scrapy", "With the add-on"))
    for measure in plain:
        say(row(measure, plain[measure], resilient[measure]))


def say(text: str) -> None:
    print(text, flush=True)  # before a child writes to the same pipe


def main() -> int:
    LOGS.mkdir(parents=True, exist_ok=True)
    say('Each spider runs twice, the second time with ADDONS = {"scrapy_resilience.Addon": 100}.')
    say(
        f"\n1. A local site states no limit. Past {SITE_LIMIT} requests in {SITE_WINDOW} s, it"
        f" answers a bare 403 for {BAN} s."
    )
    compare(crawl_site)
    log = (LOGS / "news-addon.log").read_text()
    for conclusion in re.findall(r"INFO: (\S+ (?:allows|bans after) about .*)", log)[-1:]:
        say(f"\nFrom the log: {conclusion}")
    say(
        f"\n2. A local API states its limit of {LIMIT} requests in {WINDOW} s, and goes down for"
        f" {OUTAGE_LENGTH} s in mid-crawl.\nOf {len(GOOD + BAD)} pages, {len(BAD)} are broken for"
        " good."
    )
    compare(crawl_api)

    say("\n$ scrapy failures")
    status = subprocess.call([*SCRAPY, "failures"], cwd=PROJECT)
    say("\n$ scrapy report")
    status = subprocess.call([*SCRAPY, "report", "-o", str(REPORT)], cwd=PROJECT) or status
    say(f"\nThe logs are in {LOGS}")
    return status


if __name__ == "__main__":
    sys.exit(main())
