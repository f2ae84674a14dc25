"""Weighing what a failed response says, to decide its kind and its wait."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from scrapy.http import Response

from scrapy_resilience.diagnosis import vendors
from scrapy_resilience.diagnosis.bodies import bare_code, read_error
from scrapy_resilience.diagnosis.countdown import read_windows
from scrapy_resilience.diagnosis.documents import MAX_BODY_BYTES, tamed
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.messages import Said, said_in
from scrapy_resilience.diagnosis.model import (
    MAX_CODE_LENGTH,
    REFUSALS,
    Diagnosis,
    Kind,
    RateLimit,
    is_unprocessed,
    states_a_reset,
)
from scrapy_resilience.diagnosis.repeat import has_idempotency_key
from scrapy_resilience.diagnosis.values import DAY, HOUR, duration, one_line
from scrapy_resilience.diagnosis.vendors import Meaning, Vendor
from scrapy_resilience.diagnosis.windows import binding, combine, used_weight
from scrapy_resilience.patterns import regex

#: Statuses that limiters refuse with. A 404 that took the last of a budget is still a 404.
_REFUSAL_STATUSES = frozenset({403, 420, 429, 503, 509})
#: Statuses on which a code for a quota is believed. Elsewhere it is about storage, or one upload.
_QUOTA_STATUSES = _REFUSAL_STATUSES | {400, 401, 402, 418}
#: Client errors that are about the page or the request, whatever their words.
_PLAIN_STATUSES = frozenset({404, 407, 408, 410, 413, 414, 431})

_SAYS_SECONDARY_LIMIT = regex(r"secondary rate|abuse detection", re.I)
_SAYS_WAIT = regex(
    r"(?:available|again|retry|wait)(?: in| after| for)? "
    r"((?:\d+(?:\.\d+)? ?(?:ms|milliseconds?|seconds?|secs?|minutes?|mins?|hours?|[smh])"
    r"(?![a-z]) ?){1,3})",
    re.I,
)
_SAYS_WHEN = regex(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC")
#: A reader's allowance, which bars some pages of a site and leaves the others open.
_SAYS_PAYWALL = regex(r"\b(?:articles?|stor(?:y|ies)|reading|paywall)\b", re.I)
_SAYS_API = regex(r"\b(?:api|requests?|calls?|quota|rate)\b", re.I)
_SAYS_RATE = regex(r"\brate|too many", re.I)
_LONG_POLICY = regex(r"day|daily|week|month|year", re.I)
_SHORT_POLICY = regex(r"second|minute|hour", re.I)
_TYPE_SEPARATOR = regex(r"[/#:]")


def _is_spent(window: RateLimit) -> bool:
    """Whether the window has too little left for a request that was refused."""
    left = window.remaining
    return left == 0 or (left is not None and left < (window.cost or 0))


class Failure:
    """The evidence in one failed response."""

    def __init__(self, response: Response, headers: ResponseHeaders, raw: bytes) -> None:
        self._status, self._request, self._headers = response.status, response.request, headers
        raw = raw if len(raw) <= MAX_BODY_BYTES else b""
        self._body = body = read_error(raw, headers.get("content_type"), response.status)
        self._clock = headers.clock()
        self._problem_type: str = body.problem.get("type", "") if body.problem else ""
        self._vendor = self._find_vendor(response.url)
        self._codes = self._find_codes()
        self._prose = " | ".join(body.messages[:8])
        self._windows = self._read_windows(headers, refused=response.status == 429)
        self._wait = self._stated_wait()

    def _said(self) -> Said:
        return said_in(*self._body.messages[:8], *self._codes[:8])

    def _may_be_paywall(self) -> bool:
        """A quota ends the crawl of a whole host, so a reader's allowance must not pass for one."""
        is_about_readers = self._body.is_web_page or _SAYS_PAYWALL.search(self._prose)
        return bool(is_about_readers and not _SAYS_API.search(self._prose))

    def diagnose(self, known: Meaning | None = None, challenger: str | None = None) -> Diagnosis:
        """``known`` is the meaning, where the caller recognised the response already."""
        meaning = (
            known
            or vendors.meaning_of_phrase(self._status, self._prose)
            or self._by_code()
            or self._by_signs()
        )
        explicit = meaning is not None
        meaning = meaning or Meaning(vendors.kind_of_status(self._status))
        if advised := self._by_advice(meaning):
            meaning, explicit = advised, True
        kind, windows, wait = meaning.kind, self._windows, self._wait
        if kind in REFUSALS:
            windows = self._windows_of_refusal()
            wait = self._spoken_wait() if wait is None else wait
            kind = self._kind_of_refusal(kind, windows, wait)
            explicit = explicit or kind is not meaning.kind
        elif wait is not None and self._wait_echoes_reset():
            wait = None
        assumed = meaning.wait is not None and wait is None and not states_a_reset(windows)
        if kind is Kind.BLOCKED and self._vendor is vendors.CLOUDFLARE:
            challenger = challenger or "cloudflare"
        return Diagnosis(
            kind=kind,
            status=self._status,
            code=self._codes[0] if self._codes else None,
            detail=next(iter(self._body.messages), None),
            request_id=self._request_id(),
            retry_after=meaning.wait if assumed else wait,
            wait_assumed=assumed,
            rate_limit=binding(windows),
            windows=tuple(windows),
            bucket=self._headers.identifier("bucket"),
            problem=tamed(self._body.problem),
            vendor=challenger,
            repeatable=meaning.repeatable or is_unprocessed(kind, self._status),
            explicit=explicit or (wait is not None and self._status in (429, 503)),
        )

    def _find_vendor(self, url: str) -> Vendor:
        if self._body.from_cloudflare:
            return vendors.CLOUDFLARE
        if self._problem_type and (vendor := vendors.vendor_at(self._problem_type[:256])).domains:
            return vendor
        return vendors.vendor_of_error(url, self._body.member)

    def _find_codes(self) -> list[str]:
        stated = self._headers.get("code") or self._headers.get("mediawiki_error") or ""
        code = stated and one_line(bare_code(stated), MAX_CODE_LENGTH)
        in_body = self._body.codes(self._vendor.code_member)
        return [code, *in_body] if code else in_body

    def _request_id(self) -> str | None:
        return (
            self._body.identifier("requestid")
            or self._headers.identifier("request_id")
            or self._body.identifier("traceid", "correlationid", "fbtraceid")
            or self._headers.identifier("trace_id")
            or self._body.identifier("rayid")
        )

    def _read_windows(self, headers: ResponseHeaders, *, refused: bool) -> list[RateLimit]:
        windows = read_windows(headers, self._vendor, refused=refused)
        windows += used_weight(headers, self._vendor, refused=refused)
        return [*windows, self._body.point_bucket] if self._body.point_bucket else windows

    def _stated_wait(self) -> float | None:
        header, body = self._headers.retry_after(), self._body.retry_after(self._clock)
        # The header can only hold the body's figure rounded up.
        if header is None or (body is not None and 0 < header - body < 1):
            return body
        return header

    def _spoken_wait(self) -> float | None:
        if match := _SAYS_WHEN.search(self._prose):
            return self._clock.until(f"{match[1]}T{match[2]}")[0]
        match = _SAYS_WAIT.search(self._prose)
        return duration(match[1]) if match else None

    def _wait_echoes_reset(self) -> bool:
        """Flask-Limiter puts its window's end in the Retry-After of every response."""
        return any(
            window.remaining
            and window.reset_on_clock
            and abs((window.reset_in or 0) - (self._wait or 0)) <= 2
            for window in self._windows
        )

    def _by_code(self) -> Meaning | None:
        if self._problem_type in vendors.PROBLEM_TYPES:
            return vendors.PROBLEM_TYPES[self._problem_type]
        type_name = _TYPE_SEPARATOR.split(self._problem_type[-MAX_CODE_LENGTH:].rstrip("/"))[-1]
        codes = list(filter(None, (*self._codes[:8], type_name)))
        if own := vendors.first_known(codes, self._vendor.codes):
            return own
        for code in codes:
            if (meaning := vendors.meaning_of_code(code)) and self._fits_status(meaning):
                return meaning
        return self._vendor.statuses.get(self._status)

    def _fits_status(self, meaning: Meaning) -> bool:
        """A common code counts only on a status that it is known to come with."""
        if meaning.kind is Kind.QUOTA:
            return self._status in _QUOTA_STATUSES
        if meaning.kind is Kind.AUTH:
            return self._status in (400, 401, 403)
        if meaning.kind is Kind.TRANSIENT:  # A gateway's "RequestTimeout" was processed.
            return self._status not in (500, 502, 504)
        return self._status not in _PLAIN_STATUSES

    def _by_signs(self) -> Meaning | None:
        """Tell a refusal that has no known code by its headers or its message."""
        status = self._status
        if status == 409 and self._request and has_idempotency_key(self._request):
            # The first copy is still being processed, unless a code names another conflict.
            return None if self._codes else vendors.RETRYABLE
        spent = any(window.remaining == 0 for window in self._windows)
        may_refuse = status in _REFUSAL_STATUSES or (status < 500 and status not in _PLAIN_STATUSES)
        if may_refuse and (meaning := self._by_words(refills=bool(spent or self._wait))):
            return meaning
        if (
            self._headers.get("refused")
            or (spent and status in _REFUSAL_STATUSES)
            or (status in (403, 418) and self._wait and not self._wait_echoes_reset())
            or (status == 509 and b"X-Amzn-Requestid" in self._headers.raw)
        ):
            return vendors.LIMITED
        return None

    def _by_words(self, *, refills: bool) -> Meaning | None:
        status, said = self._status, self._said()
        if _SAYS_SECONDARY_LIMIT.search(self._prose):
            return vendors.LIMITED_FOR_A_MINUTE
        if self._may_be_paywall():
            is_limited = said.limited and said.period != "long"
            return vendors.LIMITED if is_limited and status not in (401, 429) else None
        if said.no_credit or (said.no_balance and status in (402, 429)):
            comes_back = refills or _SHORT_POLICY.search(self._prose)
            return vendors.LIMITED if comes_back and status != 402 else vendors.QUOTA
        if status == 429 or not said.limited:
            return None
        # "Pay" and "this key is no good" are said of an allowance, not of a pace.
        is_allowance = status in (401, 402) and not (refills or _SAYS_RATE.search(self._prose))
        return vendors.QUOTA if is_allowance else vendors.LIMITED

    def _by_advice(self, meaning: Meaning) -> Meaning | None:
        """Follow ``Stripe-Should-Retry`` and ``"retryable"``, which override the status."""
        if meaning.kind not in (Kind.TRANSIENT, Kind.PERMANENT):
            return None
        header = (self._headers.get("should_retry") or "").strip().lower()
        advice = {"true": True, "false": False}.get(header, self._body.member("retryable"))
        if advice is True:
            # Cloudflare can't know whether the origin behind it processed a write.
            return vendors.TRANSIENT if self._body.from_cloudflare else vendors.RETRYABLE
        return vendors.PERMANENT if advice is False else None

    def _windows_of_refusal(self) -> list[RateLimit]:
        windows = self._read_windows(self._headers, refused=True)
        copied = self._body.member("headers")
        if not windows and isinstance(copied, dict):  # By a gateway, into the body.
            raw = {name.encode(): [str(value).encode()] for name, value in tamed(copied).items()}
            windows = self._read_windows(ResponseHeaders(raw, self._headers.now), refused=True)
        stated = self._body.window(self._clock)
        if stated is None:
            return windows
        for index, window in enumerate(windows):
            if stated.limit in (None, window.limit) and window.remaining in (0, None):
                windows[index] = combine(window, stated)
                return windows
        if stated.remaining is None and windows:
            stated = replace(stated, remaining=0.0)  # It is the one that refused, so it binds.
        return [*windows, stated]

    def _kind_of_refusal(
        self, kind: Kind, windows: Sequence[RateLimit], wait: float | None
    ) -> Kind:
        """A budget of a day or more is a quota. That gives a host up, so it takes evidence."""
        policies = [*self._body.periods(), self._headers.get("period") or ""]
        spent = [w for w in windows if _is_spent(w) or (w.name and w.name in policies)]
        if any(max(window.window or 0, window.reset_in or 0) >= DAY for window in spent):
            return Kind.QUOTA
        if any(map(_LONG_POLICY.search, policies)):
            return Kind.QUOTA
        if any(map(_SHORT_POLICY.search, policies)):
            return Kind.RATE_LIMITED
        period = self._said().period
        if period == "short":
            return Kind.RATE_LIMITED
        waits = [wait, *(window.window or window.reset_in for window in spent)]
        ends_soon = any(seconds is not None and seconds <= HOUR for seconds in waits)
        # A message that lists both kinds of limit doesn't say which one was broken.
        return (
            Kind.QUOTA if period == "long" and not (ends_soon or self._may_be_paywall()) else kind
        )
