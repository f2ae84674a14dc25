"""Bounded reads of one response's headers."""

from __future__ import annotations

from collections.abc import Callable

from scrapy_resilience.diagnosis.header_names import MAX_HEADERS, layout_of, layout_of_many
from scrapy_resilience.diagnosis.model import MAX_ID_LENGTH
from scrapy_resilience.diagnosis.values import Clock, count, one_line
from scrapy_resilience.patterns import regex

MAX_VALUE_LENGTH = 1024
#: Of a repeated header or a list, no more values than these are read.
MAX_VALUES = 16

# Any comma but the one after the weekday of an HTTP date.
_SEPARATOR = regex(r"(?<![A-Za-z]{3}),|,(?! ?\d\d?[ -][A-Za-z]{3})")
# Past Headers.__getitem__, which normalises the name again and drops all lines but one.
lines_of: Callable[[dict[bytes, list[bytes]], bytes], list[bytes]] = dict.__getitem__


def split(text: str) -> list[str]:
    return _SEPARATOR.split(text)[:MAX_VALUES] if "," in text else [text]


class ResponseHeaders:
    __slots__ = ("layout", "now", "raw")

    def __init__(self, raw: dict[bytes, list[bytes]], now: float | None) -> None:
        self.raw, self.now = raw, now
        self.layout = layout_of(tuple(raw)) if len(raw) <= MAX_HEADERS else layout_of_many(raw)

    def text(self, name: bytes) -> str:
        """All the header's lines, joined by commas."""
        lines = lines_of(self.raw, name)
        joined = lines[0] if len(lines) == 1 else b",".join(lines[:MAX_VALUES])
        return joined[:MAX_VALUE_LENGTH].decode("latin-1")

    def get(self, role: str) -> str | None:
        """The first line of the header that plays this role."""
        name = self.layout.named.get(role)
        lines = lines_of(self.raw, name) if name else None
        return lines[0][:MAX_VALUE_LENGTH].decode("latin-1") if lines else None

    def identifier(self, role: str) -> str | None:
        text = self.get(role)
        return one_line(text, MAX_ID_LENGTH) if text else None

    def clock(self) -> Clock:
        return Clock(self.now, self.get("date"))

    def has_age(self) -> bool:
        return any(map(count, split(self.text(self.layout.named["age"]))))

    def retry_after(self) -> float | None:
        """The longest wait stated. ``retry-after-ms`` is the same wait, stated more exactly."""
        waits: dict[bool, float] = {}
        for name, unit in self.layout.waits:
            exact = unit is not None and unit < 1
            for value in split(self.text(name)):
                seconds = self.clock().until(value, unit or 1.0)[0]
                if seconds is not None:
                    waits[exact] = max(seconds, waits.get(exact, 0.0))
        return waits.get(True, waits.get(False))
