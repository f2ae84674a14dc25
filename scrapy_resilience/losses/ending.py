"""What the way in which a crawl closed says about its data."""

from __future__ import annotations

from scrapy.crawler import Crawler

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.crawl.extension import lasting_jobdir
from scrapy_resilience.losses.gaps import (
    GIVEN_UP,
    UNFINISHED,
    GapKind,
    has_queue,
    unfinished_kind,
    was_cut_short,
)
from scrapy_resilience.losses.ledger import Ledger


def has_work_left(crawler: Crawler, reason: str) -> bool:
    """Once the scheduler has closed: whether another run would go on where this one stopped."""
    folder = lasting_jobdir(crawler)
    if not folder:
        return crawler.settings.getbool("SCHEDULER_PERSIST") and was_cut_short(reason)
    if was_cut_short(reason):
        return scrapy_api.has_unread_start(crawler) or has_queue(folder)
    return reason == "finished" and has_queue(folder)


def judge_ending(crawler: Crawler, ledger: Ledger, reason: str, *, error: bool) -> None:
    if has_work_left(crawler, reason):
        ledger.gap(unfinished_kind(reason), UNFINISHED)
    elif was_cut_short(reason) and scrapy_api.has_unread_start(crawler):
        ledger.gap(GapKind.START, "start() had not ended, and its further requests are unknown.")
    # Only newer Scrapy has a finish reason for this.
    tried = ledger.stat("resilience/delivered") or ledger.stat("resilience/lost")
    if reason == "robotstxt_denied" or (ledger.stat("robotstxt/forbidden") and not tried):
        ledger.gap(GapKind.ROBOTS, "robots.txt forbids every start request.")
    elif error and reason not in GIVEN_UP and not ledger.gaps:
        ledger.gap(GapKind.ERROR, "The crawl was closed as failed.")
