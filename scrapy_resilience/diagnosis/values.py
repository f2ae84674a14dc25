"""Counts, durations, times and text as servers write them. What is absurd reads as None."""

from __future__ import annotations

import re
import time
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from functools import lru_cache

from scrapy_resilience.patterns import regex

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
#: No budget lasts much more than a year.
MAX_SECONDS = 400 * DAY
MAX_COUNT = 1e15

_MAX_TIME_LENGTH = 64
#: September 2001 as an epoch, and 31 years as a duration, so the two can't be confused.
_FIRST_EPOCH = 1e9
#: ``Date`` is rounded down to a second, so a smaller difference says nothing about the clocks.
_MAX_SKEW = 1.5

UNITS = {
    word: seconds
    for words, seconds in {
        "ns": 1e-9,
        "us µs": 1e-6,
        "ms msec millis millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": MINUTE,
        "h hr hrs hour hours": HOUR,
        "d day days": DAY,
        "week weeks": 7 * DAY,
        "month months": 30 * DAY,
        "year years": 365 * DAY,
    }.items()
    for word in words.split()
}
_ADVERBS = {
    "secondly": "second",
    "minutely": "minute",
    "hourly": "hour",
    "daily": "day",
    "weekly": "week",
    "monthly": "month",
    "yearly": "year",
}

_DURATION = regex(r"(?:\d+(?:\.\d+)? ?[a-zµ]+ ?)+")
_DURATION_PART = regex(r"(\d+(?:\.\d+)?) ?([a-zµ]+)")
_STOPWATCH = regex(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_ISO_TIME = regex(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(\.\d+)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?", re.I
)
_HOST = regex(r"[^:/?#]+://(?:[^/?#]*@)?(\[[^\]/]*\]|[^:/?#]*)")


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        return None
    try:
        found = float(value)
    except (ValueError, OverflowError):
        return None
    return found if -MAX_COUNT < found < MAX_COUNT else None


def count(value: object) -> float | None:
    found = number(value)
    return found if found is not None and found >= 0 else None


def duration(value: object, unit: float = 1.0) -> float | None:
    """Seconds in ``30`` (of ``unit``), ``6m0s``, ``2 minutes`` or ``00:00:03``."""
    seconds = number(value)
    if seconds is not None:
        seconds *= unit
    elif isinstance(value, str) and len(value) <= _MAX_TIME_LENGTH:
        seconds = _spelt_duration(value.strip().lower())
    return seconds if seconds is not None and 0 <= seconds <= MAX_SECONDS else None


def _spelt_duration(text: str) -> float | None:
    if match := _STOPWATCH.fullmatch(text):
        return int(match[1]) * HOUR + int(match[2]) * MINUTE + float(match[3])
    parts = _DURATION_PART.findall(text) if _DURATION.fullmatch(text) else []
    if not parts or any(unit not in UNITS for _, unit in parts):
        return None
    return sum(float(amount) * UNITS[unit] for amount, unit in parts)


def parse_duration(text: str) -> float | None:
    """Seconds in ``500ms``, ``2m30s``, ``10 minutes``, ``90`` or a unit alone, as in ``hour``."""
    text = text.strip().lower()
    return UNITS.get(_ADVERBS.get(text, text)) or duration(text)


def period(word: str) -> float | None:
    """The length of a window called ``minute``, ``daily`` or ``24hour``."""
    word = _ADVERBS.get(word, word)
    if word[:1].isdigit():
        return None if word.isdigit() else duration(word) or None
    return UNITS.get(word) if len(word) > 2 else None


@lru_cache(maxsize=64)
def _timestamp(text: str) -> float | None:
    """Epoch seconds of an RFC 3339 or HTTP date. One without a zone is in UTC."""
    try:
        if match := _ISO_TIME.fullmatch(text):
            # Python 3.10 reads neither "Z" nor fractions of any length.
            zone = f"{match[3] or '+00'}:{match[4] or '00'}"
            return datetime.fromisoformat(match[1] + zone).timestamp() + float(match[2] or 0)
        found = parsedate_to_datetime(text)
        return found.replace(tzinfo=found.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError, IndexError):
        return None


def epoch(value: object) -> float | None:
    """Epoch seconds of a date, or of an epoch in seconds, milli-, micro- or nanoseconds."""
    if not isinstance(value, (str, int, float)):
        return None
    try:
        found = float(value)
    except (ValueError, OverflowError):
        fits = isinstance(value, str) and len(value) <= _MAX_TIME_LENGTH
        return _timestamp(str(value).strip()) if fits else None
    for scale in (1.0, 1e3, 1e6, 1e9):
        if _FIRST_EPOCH <= found / scale < 10 * _FIRST_EPOCH:
            return found / scale
    return None


class Clock:
    """Turns the times in one response into seconds from now."""

    __slots__ = ("_date", "_now")

    def __init__(self, now: float | None, date: str | None = None) -> None:
        self._now = time.time() if now is None else now
        self._date = date

    def server_time(self) -> float:
        stated = _timestamp(self._date[:_MAX_TIME_LENGTH]) if self._date else None
        if stated is None or abs(stated - self._now) <= _MAX_SKEW:
            return self._now
        return stated

    def until(self, value: object, unit: float = 1.0) -> tuple[float | None, bool]:
        """Seconds until a time or a duration ends, and whether it was a whole clock second."""
        moment = epoch(value)
        if moment is None:
            return duration(value, unit), False
        seconds = moment - self.server_time()
        if abs(seconds) > MAX_SECONDS:
            seconds = moment - self._now  # It may be the Date header that is absurd.
        if seconds > MAX_SECONDS:
            return None, False
        return max(seconds, 0.0), moment % 1 == 0


def one_line(text: str, max_length: int) -> str | None:
    """A server's text, cut short and without control characters or lone surrogates."""
    text = text[:max_length]
    if not text.isprintable():
        text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text.strip() or None


def host_of(url: str) -> str:
    # Several times faster than urlsplit, and never raises.
    match = _HOST.match(url)
    return match[1].lower().rstrip(".") if match else ""


def in_domain(host: str, domain: str) -> bool:
    return host == domain or host.endswith("." + domain)
