"""The commonest budget, read without reading again what the response before it said.

From one response to the next only ``Remaining`` changes, and about once a second the reset. So
``WindowReader`` reads the other headers once, and its window is reused with the new count.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

from scrapy_resilience.diagnosis.header_names import Layout
from scrapy_resilience.diagnosis.headers import MAX_VALUE_LENGTH, ResponseHeaders, lines_of
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.values import epoch
from scrapy_resilience.diagnosis.vendors import Vendor
from scrapy_resilience.diagnosis.windows import WindowReader

_MAX_DIGITS = 14


def read_windows(headers: ResponseHeaders, vendor: Vendor, *, refused: bool) -> list[RateLimit]:
    """What ``WindowReader`` gives, which is asked anew only if the values are not plain."""
    if names := headers.layout.countdown:
        left, *terms = map(b",".join, map(partial(lines_of, headers.raw), names))
        if left.isdigit() and len(left) <= _MAX_DIGITS and sum(map(len, terms)) < MAX_VALUE_LENGTH:
            known, moment = _read_terms(headers.layout, vendor, *terms)
            if known:
                window = {**known, "remaining": float(left)}
                if moment:
                    window["reset_in"], window["reset_on_clock"] = headers.clock().until(moment)
                return [RateLimit.of(window)]
    return WindowReader(headers, vendor, refused=refused).read()


@lru_cache(maxsize=1024)
def _read_terms(
    layout: Layout, vendor: Vendor, *terms: bytes
) -> tuple[dict[str, Any] | None, str | None]:
    """The window's fields, and its reset if that is a time, which comes nearer by itself."""
    raw = {name: [value] for name, value in zip(layout.countdown, (b"0", *terms), strict=True)}
    headers = ResponseHeaders(raw, 0.0)
    windows = WindowReader(headers, vendor, refused=False).read()
    if len(windows) != 1 or b"," in b"".join(terms):
        return None, None
    header = layout.families[0].fields.get("reset")
    reset = headers.text(header.name) if header else None
    return vars(windows[0]), None if epoch(reset) is None else reset
