"""Requests that the user's code gave up on, through Scrapy's ``get_retry_request()``.

That function returns None, logs the request and counts ``retry/max_reached``. Where the line goes
to another logger, only the count shows that something is missing.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from logging import LogRecord
from weakref import WeakKeyDictionary

import scrapy
from scrapy import Request
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler

from scrapy_resilience.crawl.extension import ROBOTS_TXT, state
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses.ledger import Ledger, message_of
from scrapy_resilience.losses.logs import LogTap

logger = logging.getLogger(__name__)

#: Crawlers in one process share the logger.
_TAP = LogTap("scrapy.downloadermiddlewares.retry")
#: How Scrapy's line begins, and the add-on's own, for a request that it has recorded itself.
GAVE_UP, OWN_LINE = "Gave up retrying", "Gave up retrying <"


class RetryWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        #: Given up by a middleware ahead of ours, which may yet retry or record them.
        self._undecided: WeakKeyDictionary[Request, Diagnosis] = WeakKeyDictionary()
        self._known = 0
        self._warned = False
        _TAP.add(self._logged)

    def close(self) -> None:
        _TAP.remove(self._logged)
        unknown = self._ledger.stat("retry/max_reached") - self._known
        self._ledger.unrecorded(unknown, "get_retry_request() gave up unseen")

    def _logged(self, record: LogRecord) -> None:
        line, spider = str(record.msg), getattr(record, "spider", None)
        if not line.startswith(GAVE_UP) or spider is not self._crawler.spider:
            return
        arguments = record.args if isinstance(record.args, Mapping) else {}
        if line.startswith(OWN_LINE):
            self._known += 1
        elif isinstance(request := arguments.get("request"), Request):
            self._known += 1
            if not request.url.endswith(ROBOTS_TXT):  # A crawl can do without it.
                self._gave_up(request, arguments.get("reason"))
        elif not self._warned:
            self._warned = True
            logger.warning(
                "On Scrapy %s, requests that get_retry_request() gives up on are counted but not"
                " recorded. Upgrade scrapy-resilience.",
                scrapy.__version__,
            )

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
