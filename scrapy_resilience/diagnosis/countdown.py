"""The commonest budget, read without reading again what the response before it said.

From one success to the next only ``Remaining`` changes, and about once a second the reset. So
``WindowReader`` reads the other headers once, and its window is reused with the new count.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from scrapy_resilience.diagnosis.header_names import Countdown
from scrapy_resilience.diagnosis.headers import MAX_VALUE_LENGTH, ResponseHeaders
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.values import Clock, epoch
from scrapy_resilience.diagnosis.vendors import Vendor
from scrapy_resilience.diagnosis.windows import WindowReader

_MAX_DIGITS = 14


def read_countdown(
    countdown: Countdown, headers: ResponseHeaders, now: float | None, vendor: Vendor
) -> RateLimit | None:
    """The window, or None if its values are not plain and need the whole reader."""
    left, terms = headers.values(countdown.remaining, countdown.terms)
    if not left.isdigit() or len(left) > _MAX_DIGITS or len(terms) > MAX_VALUE_LENGTH:
        return None
    known, moment = _read_terms(countdown, vendor, terms)
    if known is None:
        return None
    window = known.copy()
    window["remaining"] = float(left)
    if moment:
        window["reset_in"], window["reset_on_clock"] = headers.clock(now).until(moment)
    return RateLimit.of(window)


@lru_cache(maxsize=1024)
def _read_terms(
    countdown: Countdown, vendor: Vendor, terms: bytes
) -> tuple[dict[str, Any] | None, str | None]:
    """The window's fields, and its reset if that is a time, which comes nearer by itself."""
    values = terms.split(b"\n")
    if len(values) != len(countdown.terms) or b"," in terms:
        return None, None
    raw = {name: [value] for name, value in zip(countdown.terms, values, strict=True)}
    headers = ResponseHeaders({**raw, countdown.remaining: [b"0"]})
    windows = WindowReader(headers, Clock(0.0), vendor, refused=False).read()
    reset = headers.text(countdown.reset) if countdown.reset else None
    if len(windows) != 1:
        return None, None
    return vars(windows[0]), None if epoch(reset) is None else reset
