"""Requests that the user's code gave up on, through Scrapy's ``get_retry_request()``.

That function returns None, logs the request and counts ``retry/max_reached``. Where the line goes
to another logger, only the count shows that something is missing.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from logging import LogRecord
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import scrapy
from scrapy import Request
from scrapy import signals as scrapy_signals
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.statscollectors import DummyStatsCollector

from scrapy_resilience.crawl.extension import ROBOTS_TXT, state
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses.ledger import Ledger, message_of
from scrapy_resilience.losses.logs import LogTap

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

#: Crawlers in one process share the logger.
_TAP = LogTap("scrapy.downloadermiddlewares.retry")
#: How the add-on's own line begins, for a request that it has recorded itself.
OWN_LINE = "Gave up retrying"


class RetryWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        #: Given up by a middleware ahead of ours, which may yet retry or record them.
        self._undecided: WeakKeyDictionary[Request, Diagnosis] = WeakKeyDictionary()
        self._known = 0
        sample = _sample_line(crawler)
        self._format = sample and sample.msg
        if not (sample and isinstance(_arguments(sample).get("request"), Request)):
            logger.warning(
                "On Scrapy %s, requests that get_retry_request() gives up on are counted but not"
                " recorded. Upgrade scrapy-resilience.",
                scrapy.__version__,
            )
        _TAP.add(self._logged)

    def close(self) -> None:
        _TAP.remove(self._logged)
        unknown = self._ledger.stat("retry/max_reached") - self._known
        self._ledger.unrecorded(unknown, "get_retry_request() gave up unseen")

    def _logged(self, record: LogRecord) -> None:
        if getattr(record, "spider", None) is not self._crawler.spider:
            return
        if record.msg != self._format:
            self._known += str(record.msg).startswith(OWN_LINE)
        elif isinstance(request := _arguments(record).get("request"), Request):
            self._known += 1
            if not request.url.endswith(ROBOTS_TXT):  # A crawl can do without it.
                self._gave_up(request, _arguments(record).get("reason"))

    def _gave_up(self, request: Request, reason: object) -> None:
        detail = f"get_retry_request() gave up: {message_of(reason)}"
        diagnosis = Diagnosis(kind=Kind.TRANSIENT, code="RetriesExhausted", detail=detail)
        if state.DIAGNOSIS in request.meta:
            self._ledger.unscraped(request, diagnosis)
        else:
            self._undecided[request] = diagnosis
            self._crawler.signals.connect(self._received, scrapy_signals.response_received)

    def _received(self, request: Request) -> None:
        if diagnosis := self._undecided.pop(request, None):
            self._ledger.unscraped(request, diagnosis)


def _sample_line(crawler: Crawler) -> LogRecord | None:
    """What this Scrapy logs as it gives up, from a trial that no log or stat gets to see."""
    records: list[LogRecord] = []
    private = logging.Logger("sample")
    vars(private).update(isEnabledFor=lambda level: True, handle=records.append)
    stand_in = SimpleNamespace(settings=crawler.settings, stats=DummyStatsCollector(crawler))
    spider: Any = SimpleNamespace(crawler=stand_in)
    with suppress(Exception):  # The caller warns.
        get_retry_request(Request("data:,"), spider=spider, max_retry_times=0, logger=private)
    return records[-1] if records else None


def _arguments(record: LogRecord) -> Mapping[str, object]:
    return record.args if isinstance(record.args, Mapping) else {}
