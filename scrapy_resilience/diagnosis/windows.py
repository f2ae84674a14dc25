"""The windows that a response's headers state, and which of them binds."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from scrapy_resilience.diagnosis import structured, values
from scrapy_resilience.diagnosis.header_names import RATIOS, Family
from scrapy_resilience.diagnosis.headers import MAX_VALUES, ResponseHeaders, split
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.structured import Policy, read_policies
from scrapy_resilience.diagnosis.values import DAY, MINUTE, count, duration, number, period
from scrapy_resilience.diagnosis.vendors import POINT_BUCKETS, Vendor
from scrapy_resilience.patterns import regex

#: Families that may only repeat one of the response's other windows.
_GENERAL_NAMES = ("x-ratelimit", "ratelimit")
#: Strava's "Usage: 15min,daily". Both windows start on the clock, in UTC.
_USAGE_WINDOWS = (15 * MINUTE, DAY)
#: No list has "000" as a member, so the comma of "5,000" groups digits.
_GROUPED_DIGITS = regex(r"\d{1,3}(?:,\d{3})*,0\d\d")


class WindowReader:
    """Reads the windows of one response."""

    def __init__(self, headers: ResponseHeaders, vendor: Vendor, *, refused: bool) -> None:
        self._headers, self._vendor, self._refused = headers, vendor, refused
        self._clock = headers.clock()

    def read(self) -> list[RateLimit]:
        layout = self._headers.layout
        windows: list[RateLimit] = []
        for family in layout.families:
            windows += filter(self._is_usable, self._read_family(family))
        if "bucket" in layout.named and self._headers.get("bucket") in POINT_BUCKETS:
            windows = [replace(window, counts_requests=False) for window in windows]
        for header in layout.ratios:
            name = header.decode().lower().replace("_", "-")
            windows += structured.read_ratios(self._headers.text(header), name, RATIOS[name])
        return merge(windows) if len(windows) > 1 else windows

    def _is_usable(self, window: RateLimit) -> bool:
        if window.limit is None and window.remaining is None:
            return self._refused and window.reset_in is not None
        return window.limit != 0  # Brave's way to say "unlimited".

    def _read_family(self, family: Family) -> list[RateLimit]:
        text = self._headers.text
        fields = {role: text(header.name) for role, header in family.fields.items()}
        policies = read_policies(fields.pop("policy")) if "policy" in fields else ()
        named: list[RateLimit] = []
        if bare := fields.pop("bare", None):
            if pairs := structured.read_pairs(bare):
                fields = pairs | fields
            elif "=" in bare and not family.label and not bare[0].isdigit():
                named = structured.read_named_windows(bare, policies, self._clock)
            elif fields or family.window or not family.label:
                fields.setdefault("limit", bare)
        windows: list[RateLimit] = []
        if fields:
            windows, policies = self._read_columns(family, fields, policies)
        if not (named or policies):
            return windows
        windows = named + windows
        return windows + _unreported(policies, windows, family)

    def _read_columns(
        self, family: Family, fields: dict[str, str], policies: tuple[Policy, ...]
    ) -> tuple[list[RateLimit], tuple[Policy, ...]]:
        """Read one window from each position of lists such as ``Limit: 1, 15000``."""
        if "," not in "".join(fields.values()):
            return [self._read_window(family, fields, policies, family.name)], policies
        if any(map(_GROUPED_DIGITS.fullmatch, fields.values())):
            fields = {role: re.sub(r",(?=\d{3}\b)", "", value) for role, value in fields.items()}
        columns = {role: split(value) for role, value in fields.items()}
        limits = columns.get("limit", [])
        size = len(columns.get("remaining") or columns.get("used") or [""])
        if any(";" in limit for limit in limits[size:]):
            policies += read_policies(",".join(limits[size:]))  # Envoy and the early drafts.
        else:
            size = max(size, len(limits))
        windows: list[RateLimit] = []
        for index in range(size):
            row = {role: each[index] for role, each in columns.items() if index < len(each)}
            name = f"{family.name}#{index + 1}" if index else family.name
            # Two policies may have one limit, so the position decides where it can.
            preferred = policies[index : index + 1] if size == len(policies) else ()
            windows.append(self._read_window(family, row, preferred + policies, name))
        return self._with_usage_contract(family, windows), policies

    def _read_window(
        self, family: Family, row: dict[str, str], policies: tuple[Policy, ...], name: str
    ) -> RateLimit:
        limit, length = _amount(row.get("limit"))
        if limit is not None and limit < 0:
            limit = None
        remaining, other_length = self._remaining(row, limit)
        own_length, refill_rate = self._timing(family, row, limit)
        length = length or other_length or own_length
        cost = count(row["cost"]) if "cost" in row else None
        counts_requests = family.counts_requests and cost in (None, 1)
        if limit is not None and (policy := next((p for p in policies if p.limit == limit), None)):
            length = length or policy.window
            counts_requests = counts_requests and policy.counts_requests
            if policy.limits_concurrency:
                return RateLimit()
            if len(set(policies)) > 1 or policy.name:
                # The fields follow whichever policy is nearest to its limit.
                name = _policy_name(policy, family)
        length = length or self._vendor.window
        reset_in, on_clock = self._reset(family, row, length)
        return RateLimit(
            limit, remaining, reset_in, length, name, on_clock, counts_requests, cost, refill_rate
        )

    def _remaining(
        self, row: dict[str, str], limit: float | None
    ) -> tuple[float | None, float | None]:
        remaining, length = _amount(row.get("remaining"))
        if remaining is not None:
            if remaining >= 0:
                return remaining, length
            # Below zero is overdrawn on a refusal. Elsewhere it may as well mean "unlimited".
            return (0.0 if self._refused and limit else None), length
        used, length = _amount(row.get("used"))
        if limit is None or used is None or used < 0:
            return None, length
        return max(limit - used, 0.0), length

    def _timing(
        self, family: Family, row: dict[str, str], limit: float | None
    ) -> tuple[float | None, float | None]:
        """The window's length, and the rate at which it refills."""
        length = family.window
        if stated := row.get("window"):
            unit = family.fields["window"].unit or self._vendor.time_unit
            length = duration(stated, unit) or period(stated.strip().lower()) or length
        if limit and "refill" in row and (refill := count(row["refill"])):
            # A token bucket, whose interval is that of one refill and not of the whole limit.
            rate = refill / (length or 1.0)
            return duration(limit / rate), count(rate)
        return length, None

    def _reset(
        self, family: Family, row: dict[str, str], length: float | None
    ) -> tuple[float | None, bool]:
        for role in ("reset_after", "reset", "reset_date"):
            if role not in row:
                continue
            header = family.fields.get(role)
            unit = header.unit if header else None
            seconds, on_clock = self._clock.until(row[role], unit or self._vendor.time_unit)
            if seconds is None:
                continue
            if seconds >= 100 and not unit and seconds == number(row[role]):
                seconds = self._in_seconds(seconds, length)
            return seconds, on_clock
        return None, False

    def _in_seconds(self, reset: float, length: float | None) -> float:
        """Take a bare number for milliseconds where the response shows that it must be."""
        if length and reset > 10 * length and reset / 1000 <= length:
            return reset / 1000
        wait = self._headers.retry_after() if self._refused and not length else None
        return reset / 1000 if wait == math.ceil(reset / 1000) and reset > 1000 else reset

    def _with_usage_contract(self, family: Family, windows: list[RateLimit]) -> list[RateLimit]:
        used = family.fields.get("used")
        if not used or not used.name.lower().endswith(b"ratelimit-usage") or len(windows) != 2:
            return windows
        now = self._clock.server_time()
        return [
            replace(window, window=length, reset_in=length - now % length, reset_on_clock=True)
            if window.reset_in is None
            else window
            for window, length in zip(windows, _USAGE_WINDOWS, strict=True)
        ]


def used_weight(headers: ResponseHeaders, vendor: Vendor, *, refused: bool) -> list[RateLimit]:
    """Binance's budget for the minute on the clock. Its size is not in the response."""
    stated, limit = headers.get("used_weight"), vendor.weight_limit
    if not stated or (used := count(stated)) is None or (used > limit and not refused):
        return []
    reset_in = MINUTE - headers.clock().server_time() % MINUTE
    return [RateLimit(limit, max(limit - used, 0.0), reset_in, MINUTE, "weight", True, False)]


def _amount(text: str | None) -> tuple[float | None, float | None]:
    """The number and the window's length in ``100``, ``100;w=60``, ``100:60`` or ``100/min``."""
    if text is None:
        return None, None
    if (plain := number(text)) is not None:
        return plain, None
    if ";" in text:
        policies = read_policies(text.strip())
        return (policies[0].limit, policies[0].window) if policies else (None, None)
    for separator in (":", "/", " per "):
        amount, found, length = text.lower().partition(separator)
        if found and (separator == ":" or number(length) is None):
            return number(amount), values.parse_duration(length) or None
    # AspNetCoreRateLimit's Limit header holds the window's length alone.
    return None, duration(text) or None


def _policy_name(policy: Policy, family: Family) -> str:
    return policy.name or f"{family.name};w={policy.window or 0:.0f}"


def _unreported(
    policies: tuple[Policy, ...], windows: list[RateLimit], family: Family
) -> list[RateLimit]:
    """Policies that came without a counter are windows too."""
    names = {window.name for window in windows}
    sizes = {(window.limit, window.window) for window in windows}
    found = []
    for policy in policies:
        name, limit, length, counts_requests, limits_concurrency = policy
        reported = name in names if name else (limit, length) in sizes
        if length and not (limits_concurrency or reported):
            name = _policy_name(policy, family)
            found.append(RateLimit(limit, None, None, length, name, False, counts_requests))
    return found


def merge(windows: Sequence[RateLimit]) -> list[RateLimit]:
    """Make one of a window that is stated twice, as Kong and express-rate-limit do."""
    merged: list[RateLimit] = []
    for window in sorted(windows, key=_is_general):
        twin = next((i for i, other in enumerate(merged) if _repeats(window, other)), None)
        if twin is not None:
            merged[twin] = combine(merged[twin], window)
        elif any(other.name == window.name for other in merged):
            merged.append(replace(window, name=f"{window.name}#{len(merged) + 1}"))
        else:
            merged.append(window)
    return merged[:MAX_VALUES]


def _is_general(window: RateLimit) -> bool:
    return window.name.partition("#")[0] in _GENERAL_NAMES


def _repeats(window: RateLimit, other: RateLimit) -> bool:
    return (
        (_is_general(window) or window.name == other.name)
        and (window.limit, window.remaining) == (other.limit, other.remaining)
        and (None in (window.window, other.window) or window.window == other.window)
        and (
            window.reset_in is None
            or other.reset_in is None
            or abs(window.reset_in - other.reset_in) <= 2
        )
    )


def combine(window: RateLimit, other: RateLimit) -> RateLimit:
    """Fill the gaps in ``window`` from another statement of it."""
    timed = window
    # A reset that doesn't depend on two clocks is the better one.
    if other.reset_in is not None and (window.reset_in is None or window.reset_on_clock):
        timed = other
    return replace(
        window,
        limit=other.limit if window.limit is None else window.limit,
        remaining=other.remaining if window.remaining is None else window.remaining,
        window=window.window or other.window,
        reset_in=timed.reset_in,
        reset_on_clock=timed.reset_on_clock,
    )


def binding(windows: Sequence[RateLimit]) -> RateLimit | None:
    """The spent window that ends last, or else the one that allows the lowest rate."""
    if len(windows) < 2:
        return windows[0] if windows else None
    return min(windows, key=_tightness)


def _tightness(window: RateLimit) -> tuple[int, float]:
    horizon = window.window if window.reset_in is None else window.reset_in
    if window.remaining == 0:
        return 0, -(horizon or 0.0)
    rank = 1 if window.counts_requests else 3
    if window.remaining is None:
        return rank + 1, (window.limit or math.inf) / (window.window or MINUTE)
    return rank, window.remaining / (MINUTE if horizon is None else max(horizon, 0.001))
