"""Requests that the user's code gave up on, through Scrapy's ``get_retry_request()``.

That function returns None, logs the request and counts ``retry/max_reached``. Where the line goes
to another logger or is switched off, only the count shows that something is missing.
"""

from __future__ import annotations

from logging import LogRecord
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy import signals as scrapy_signals

from scrapy_resilience.crawl import state
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses.ledger import Ledger, message_of
from scrapy_resilience.losses.logs import LogTap, argument
from scrapy_resilience.policy.routes import ROBOTS_TXT

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

LOGGER = "scrapy.downloadermiddlewares.retry"


class RetryWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        #: Given up by a middleware ahead of ours, which may yet retry or record them.
        self._undecided: WeakKeyDictionary[Request, Diagnosis] = WeakKeyDictionary()
        self._lines = 0
        self._tap = LogTap(LOGGER, "", self._logged)

    def close(self) -> None:
        self._tap.close()
        # Without any line, the add-on's own may be switched off. It has recorded those requests.
        known = self._lines or self._ledger.stat("resilience/lost")
        if (unknown := self._ledger.stat("retry/max_reached") - known) > 0:
            self._ledger.unrecorded(unknown, "get_retry_request() gave up unseen")

    def _logged(self, record: LogRecord) -> None:
        ours = getattr(record, "spider", None) is self._crawler.spider
        if not ours or not record.getMessage().startswith("Gave up retrying"):
            return
        self._lines += 1
        request = argument(record, "request")
        # The add-on logs such a line too, and a crawl can do without robots.txt.
        if record.funcName != "get_retry_request" or request.url.endswith(ROBOTS_TXT):
            return
        detail = f"get_retry_request() gave up: {message_of(argument(record, 'reason'))}"
        diagnosis = Diagnosis(kind=Kind.TRANSIENT, code="RetriesExhausted", detail=detail)
        if state.DIAGNOSIS in request.meta:
            self._ledger.unscraped(request, diagnosis)
        else:
            self._undecided[request] = diagnosis
            self._crawler.signals.connect(self._received, scrapy_signals.response_received)

    def _received(self, request: Request) -> None:
        if diagnosis := self._undecided.pop(request, None):
            self._ledger.unscraped(request, diagnosis)
