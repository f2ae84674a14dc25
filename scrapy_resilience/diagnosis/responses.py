"""diagnose(): from a response to its Diagnosis."""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from functools import lru_cache

from scrapy.http import Response

from scrapy_resilience.diagnosis import challenges, successes, trailers, unfinished, vendors
from scrapy_resilience.diagnosis.bodies import ErrorBody
from scrapy_resilience.diagnosis.documents import MAX_BODY_BYTES, body_of, decode
from scrapy_resilience.diagnosis.failures import Failure
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.model import (
    REFUSALS,
    UNPROCESSED_STATUSES,
    Diagnosis,
    Kind,
)
from scrapy_resilience.diagnosis.values import Clock, host_of
from scrapy_resilience.diagnosis.vendors import Meaning, Vendor, kind_of_status, plain, vendor_at
from scrapy_resilience.diagnosis.windows import WindowReader, binding

logger = logging.getLogger(__name__)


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
    repeatable = kind in REFUSALS or status in UNPROCESSED_STATUSES
    return Diagnosis(kind=kind, status=status, repeatable=repeatable)


def _diagnose(response: Response, now: float | None) -> Diagnosis:
    headers, body = ResponseHeaders(response.headers), body_of(response)
    if challenger := _challenger(response, body, headers):
        diagnosis = _failure(response, headers, now, vendors.BLOCKED, challenger)
    elif response.status >= 400:
        diagnosis = _failure(response, headers, now)
    else:
        diagnosis = _below_400(response, body, headers, now)
    if "cached" in response.flags or headers.has_age():
        wait = None if diagnosis.kind is Kind.OK else diagnosis.retry_after
        return replace(diagnosis, cached=True, windows=(), rate_limit=None, retry_after=wait)
    return diagnosis


def _challenger(response: Response, body: bytes, headers: ResponseHeaders) -> str | None:
    status = response.status
    if headers.layout.may_be_challenge and (
        vendor := challenges.challenge_in_headers(headers, status, body)
    ):
        return vendor
    if status < 300:
        return challenges.challenge_in_page(body, headers, response.url)
    if status < 400:
        return challenges.challenge_at(headers.get("location"))
    return challenges.challenge_in_error(body, headers, status)


def _below_400(
    response: Response, body: bytes, headers: ResponseHeaders, now: float | None
) -> Diagnosis:
    if response.status == 202 and unfinished.is_pending(response, headers):
        return _unfinished(response, headers, now, "empty_202", "The result is not ready")
    if response.status < 300 and unfinished.is_cut_json(response, body, headers):
        return _unfinished(response, headers, now, "truncated_json", "The body was cut short")
    vendor = vendor_at(host_of(response.url))
    envelope = successes.error_envelope(response, body, headers, vendor)
    meaning = None
    if "mediawiki_error" in headers.layout.named:
        meaning = vendors.MEDIAWIKI.codes.get(plain(headers.get("mediawiki_error") or ""))
    elif envelope:
        meaning = successes.meaning_of_envelope(envelope, headers, vendor, response.url)
    if meaning:
        return _failure(response, headers, now, meaning)
    diagnosis = _success(response.status, body, headers, now, vendor)
    if envelope is None:
        return diagnosis
    # Still a success, but the user's rules may know better.
    code, detail = next(iter(envelope.codes()), None), next(iter(envelope.messages()), None)
    return replace(diagnosis, code=code, detail=detail)


def _clock(headers: ResponseHeaders, now: float | None) -> Clock:
    return Clock(time.time() if now is None else now, headers.get("date"))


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
    return Failure(response, headers, body, _clock(headers, now)).diagnose(meaning, challenger)


def _unfinished(
    response: Response, headers: ResponseHeaders, now: float | None, code: str, detail: str
) -> Diagnosis:
    return replace(_failure(response, headers, now, vendors.TRANSIENT), code=code, detail=detail)


def _success(
    status: int, body: bytes, headers: ResponseHeaders, now: float | None, vendor: Vendor
) -> Diagnosis:
    layout = headers.layout
    request_id = headers.identifier("request_id") or headers.identifier("trace_id")
    tail = body[-trailers.TRAILER_BYTES :]
    has_trailer = trailers.may_have_budget(tail)
    has_weight = "used_weight" in layout.named
    if not (layout.families or layout.ratios or layout.waits or has_trailer or has_weight):
        if request_id is None:
            return _by_status(status)
        return Diagnosis(kind=Kind.OK, status=status, request_id=request_id)
    clock = _clock(headers, now)
    reader = WindowReader(headers, clock, vendor, refused=False)
    windows = reader.read()
    wait = headers.retry_after(clock) if layout.waits else None
    if has_trailer:
        is_stack_exchange = vendor is vendors.STACK_EXCHANGE
        budget, backoff = trailers.trailing_budget(tail, is_stack_exchange=is_stack_exchange)
        windows += [budget] if budget else []
        wait = wait if backoff is None else backoff
    rate_limit = binding(windows)
    # Its size is only assumed, so it paces the crawl but is not reported as the server's limit.
    if has_weight and (weight := reader.used_weight()):
        windows.append(weight)
    return Diagnosis(
        kind=Kind.OK,
        status=status,
        request_id=request_id,
        retry_after=wait,
        rate_limit=rate_limit,
        windows=tuple(windows),
        bucket=headers.identifier("bucket"),
    )
