"""diagnose(): from a response to its Diagnosis."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import lru_cache
from typing import Any

from scrapy.http import Response

from scrapy_resilience.diagnosis import challenges, successes, trailers, unfinished, vendors
from scrapy_resilience.diagnosis.bodies import ErrorBody
from scrapy_resilience.diagnosis.countdown import read_countdown
from scrapy_resilience.diagnosis.documents import MARKUP, MAX_BODY_BYTES, body_of, decode
from scrapy_resilience.diagnosis.failures import Failure
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.model import (
    Diagnosis,
    Kind,
    is_unprocessed,
)
from scrapy_resilience.diagnosis.notices import notice_in_page
from scrapy_resilience.diagnosis.values import Clock
from scrapy_resilience.diagnosis.vendors import Meaning, Vendor, kind_of_status, plain, vendor_at
from scrapy_resilience.diagnosis.windows import WindowReader, binding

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
    headers, body, status = ResponseHeaders(response.headers), body_of(response), response.status
    layout = headers.layout
    if layout.may_be_challenge and (
        challenger := challenges.challenge_in_headers(headers, status, body)
    ):
        diagnosis = _failure(response, headers, now, vendors.BLOCKED, challenger)
    else:
        diagnosis = _by_body(response, body, headers, now)
    if "cached" in response.flags or ("age" in layout.named and headers.has_age()):
        wait = None if diagnosis.kind is Kind.OK else diagnosis.retry_after
        return replace(diagnosis, cached=True, windows=(), rate_limit=None, retry_after=wait)
    return diagnosis


def _by_body(
    response: Response, body: bytes, headers: ResponseHeaders, now: float | None
) -> Diagnosis:
    """Every healthy response passes here, so each kind of body gets only the looks it needs."""
    status, url = response.status, response.url
    is_markup = MARKUP.match(body) is not None
    if status >= 400:
        challenger = challenges.challenge_in_error(body, headers, status)
    elif status >= 300 and "location" in headers.layout.named:
        challenger = challenges.challenge_at(headers.get("location"))
    else:
        challenger = challenges.challenge_in_page(body, headers, url) if is_markup else None
    if challenger:
        return _failure(response, headers, now, vendors.BLOCKED, challenger)
    may_be_notice = is_markup and status in _NOTICE_STATUSES and len(body) <= MAX_BODY_BYTES
    notice = notice_in_page(response, body, headers) if may_be_notice else None
    if notice or status >= 400:
        return _failure(response, headers, now, notice)
    if "mediawiki_error" in headers.layout.named and (
        meaning := vendors.MEDIAWIKI.codes.get(plain(headers.get("mediawiki_error") or ""))
    ):
        return _failure(response, headers, now, meaning)
    if is_markup:
        return _success(status, headers, now, url)
    if status == 202 and unfinished.is_pending(response, headers):
        return _unfinished(response, headers, now, "empty_202", "The result is not ready")
    if status < 300 and unfinished.is_cut_json(response, body, headers):
        return _unfinished(response, headers, now, "truncated_json", "The body was cut short")
    vendor = vendor_at(url)
    envelope = successes.error_envelope(response, body, headers, vendor)
    if envelope and (meaning := successes.meaning_of_envelope(envelope, headers, vendor, url)):
        return _failure(response, headers, now, meaning)
    trailer = body if trailers.may_have_budget(body) else None
    diagnosis = _success(status, headers, now, url, vendor, trailer)
    if envelope is None:
        return diagnosis
    # Still a success, but the user's rules may know better.
    code, detail = next(iter(envelope.codes()), None), next(iter(envelope.messages()), None)
    return replace(diagnosis, code=code, detail=detail)


def _failure(
    response: Response,
    headers: ResponseHeaders,
    now: float | None,
    meaning: Meaning | None = None,
    challenger: str | None = None,
) -> Diagnosis:
    raw, content_type = body_of(response), headers.get("content_type")
    text = decode(raw, content_type) if len(raw) <= MAX_BODY_BYTES else ""
    body = ErrorBody(text, content_type, response.status)
    return Failure(response, headers, body, headers.clock(now)).diagnose(meaning, challenger)


def _unfinished(
    response: Response, headers: ResponseHeaders, now: float | None, code: str, detail: str
) -> Diagnosis:
    return replace(_failure(response, headers, now, vendors.TRANSIENT), code=code, detail=detail)


def _success(
    status: int,
    headers: ResponseHeaders,
    now: float | None,
    url: str,
    vendor: Vendor | None = None,
    trailer: bytes | None = None,
) -> Diagnosis:
    """``trailer`` is the body, if it may end in a budget."""
    layout = headers.layout
    if not (layout.states_budget or layout.id_role or trailer):
        return _by_status(status)
    found: dict[str, Any] = {"kind": _OK, "status": status}
    if layout.id_role:
        found["request_id"] = headers.identifier(layout.id_role) or headers.identifier("trace_id")
    if layout.states_budget or trailer:
        vendor = vendor or vendor_at(url)
        countdown = None if trailer else layout.countdown
        if countdown and (window := read_countdown(countdown, headers, now, vendor)):
            found["rate_limit"], found["windows"] = window, (window,)
        else:
            found |= _budget(headers, headers.clock(now), vendor, trailer)
        if "bucket" in layout.named:
            found["bucket"] = headers.identifier("bucket")
    return Diagnosis.of(found)


def _budget(
    headers: ResponseHeaders, clock: Clock, vendor: Vendor, trailer: bytes | None
) -> dict[str, Any]:
    reader = WindowReader(headers, clock, vendor, refused=False)
    windows, wait = reader.read(), headers.retry_after(clock)
    if trailer:
        is_stack_exchange = vendor is vendors.STACK_EXCHANGE
        budget, backoff = trailers.trailing_budget(trailer, is_stack_exchange=is_stack_exchange)
        windows += [budget] if budget else []
        wait = wait if backoff is None else backoff
    rate_limit = binding(windows)
    # Its size is only assumed, so it paces the crawl but is not reported as the server's limit.
    if weight := reader.used_weight():
        windows.append(weight)
    return {"retry_after": wait, "rate_limit": rate_limit, "windows": tuple(windows)}
