"""diagnose(): from a response to its Diagnosis."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import lru_cache
from typing import Any

from scrapy.http import Response

from scrapy_resilience.diagnosis import challenges, successes, trailers, unfinished, vendors
from scrapy_resilience.diagnosis.countdown import read_windows
from scrapy_resilience.diagnosis.documents import MARKUP, MAX_BODY_BYTES
from scrapy_resilience.diagnosis.failures import Failure
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.model import Diagnosis, Kind, is_unprocessed
from scrapy_resilience.diagnosis.notices import notice_in_page
from scrapy_resilience.diagnosis.vendors import Vendor, kind_of_status, plain, vendor_at
from scrapy_resilience.diagnosis.windows import binding, used_weight

logger = logging.getLogger(__name__)

_OK = Kind.OK  # Looking a member up on an Enum is slow before Python 3.12.
#: Statuses that a page's title overrules.
_NOTICE_STATUSES = frozenset({200, 202, 203, 400, 401, 403, 405, 406, 500, 503})


def diagnose(response: Response, now: float | None = None) -> Diagnosis:
    """Say what a response means. ``now`` is when it arrived, in epoch seconds.

    What can't be read is ignored, so at worst the response is judged by its status.
    """
    try:
        return _diagnose(response, now)
    except Exception:  # A fault of ours must not end a crawl.
        logger.debug("Judged a %s response by its status alone", response.status, exc_info=True)
        return _by_status(response.status)


@lru_cache(maxsize=128)
def _by_status(status: int) -> Diagnosis:
    kind = kind_of_status(status)
    return Diagnosis(kind=kind, status=status, repeatable=is_unprocessed(kind, status))


def _diagnose(response: Response, now: float | None) -> Diagnosis:
    # A response that ``meta["body_file"]`` had written to disk has no body.
    headers, body = ResponseHeaders(response.headers, now), getattr(response, "body", b"")
    has_signs = response.status >= 300 or headers.layout.may_fail or MARKUP.match(body)
    found = _by_signs(response, headers, body) if has_signs else _by_data(response, headers, body)
    if "cached" in response.flags or ("age" in headers.layout.named and headers.has_age()):
        wait = None if found.kind is _OK else found.retry_after
        return replace(found, cached=True, windows=(), rate_limit=None, retry_after=wait)
    return found


def _by_signs(response: Response, headers: ResponseHeaders, body: bytes) -> Diagnosis:
    """By its status, a header or a page's markup."""
    status, layout, is_markup = response.status, headers.layout, MARKUP.match(body)
    challenger = challenges.challenge_in_headers(headers, status, body) if layout.may_fail else None
    if status >= 400:
        challenger = challenger or challenges.challenge_in_error(body, headers, status)
    elif status >= 300 and "location" in layout.named:
        challenger = challenger or challenges.challenge_at(headers.get("location"))
    elif is_markup:
        challenger = challenger or challenges.challenge_in_page(body, headers, response.url)
    meaning = vendors.BLOCKED if challenger else None
    if not meaning and is_markup and status in _NOTICE_STATUSES and len(body) <= MAX_BODY_BYTES:
        meaning = notice_in_page(response, body, headers)
    if not meaning and status < 400 and "mediawiki_error" in layout.named:
        meaning = vendors.MEDIAWIKI_CODES.get(plain(headers.get("mediawiki_error") or ""))
    if meaning or status >= 400:
        return Failure(response, headers, body).diagnose(meaning, challenger)
    return _success(response, headers) if is_markup else _by_data(response, headers, body)


def _by_data(response: Response, headers: ResponseHeaders, body: bytes) -> Diagnosis:
    """Every healthy answer of an API passes here, so each look begins with a cheap test."""
    is_whole = "content_length" in headers.layout.named and not response.flags
    may_lack = response.status == 202 or not is_whole
    if may_lack and (lack := unfinished.lack_of(response, body, headers)):
        failure = Failure(response, headers, body).diagnose(vendors.TRANSIENT)
        return replace(failure, code=lack, detail=unfinished.DETAILS[lack])
    vendor = vendor_at(response.url)
    error = successes.error_envelope(response, body, headers, vendor)
    if error and (meaning := successes.meaning_of_envelope(error, headers, vendor, response.url)):
        return Failure(response, headers, body).diagnose(meaning)
    tail = body[-trailers.TRAILER_BYTES :]
    has_trailer = b'"quota_remaining"' in tail or b'"throttleStatus"' in tail
    found = _success(response, headers, vendor, tail if has_trailer else b"")
    if error is None:
        return found
    # Still a success, but the user's rules may know better.
    code, detail = next(iter(error.codes()), None), next(iter(error.messages), None)
    return replace(found, code=code, detail=detail)


def _success(
    response: Response, headers: ResponseHeaders, vendor: Vendor | None = None, tail: bytes = b""
) -> Diagnosis:
    """``tail`` is the end of the body, if that may hold a budget."""
    layout = headers.layout
    if not (layout.states_budget or layout.id_role or tail):
        return _by_status(response.status)
    found: dict[str, Any] = {"kind": _OK, "status": response.status}
    if layout.id_role:
        found["request_id"] = headers.identifier(layout.id_role) or headers.identifier("trace_id")
    if layout.states_budget or tail:
        vendor = vendor or vendor_at(response.url)
        windows = read_windows(headers, vendor, refused=False)
        budget, backoff = trailers.trailing_budget(tail, vendor) if tail else (None, None)
        if budget:
            windows.append(budget)
        found["rate_limit"] = binding(windows)
        # The weight's size is only assumed: it paces the crawl, but is not the server's limit.
        if "used_weight" in layout.named:
            windows += used_weight(headers, vendor, refused=False)
        found["windows"] = tuple(windows)
        if layout.waits or tail:
            found["retry_after"] = headers.retry_after() if backoff is None else backoff
        if "bucket" in layout.named:
            found["bucket"] = headers.identifier("bucket")
    return Diagnosis.of(found)
