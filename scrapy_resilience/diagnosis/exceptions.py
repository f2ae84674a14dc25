"""Download exceptions, judged by type. Few need a look at the message."""

from __future__ import annotations

import asyncio
import re
import socket
import ssl
from dataclasses import replace

from OpenSSL import SSL
from twisted.internet import defer, error
from twisted.web import client, http

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.diagnosis.model import MAX_CODE_LENGTH, MAX_DETAIL_LENGTH, Diagnosis, Kind
from scrapy_resilience.diagnosis.values import one_line
from scrapy_resilience.patterns import regex

_PERMANENT = Diagnosis(kind=Kind.PERMANENT)
_UNREACHED = Diagnosis(kind=Kind.TRANSIENT, repeatable=True, never_sent=True)

# The first match wins: Twisted's timeouts are ConnectErrors, and Python's are OSErrors.
_MEANINGS: tuple[tuple[tuple[type[BaseException], ...], Diagnosis], ...] = (
    (
        (
            *scrapy_api.CANCELLED_ERRORS,
            defer.CancelledError,
            asyncio.CancelledError,
            error.ConnectingCancelledError,
        ),
        Diagnosis(kind=Kind.PERMANENT, cancelled=True),
    ),
    (
        (
            *scrapy_api.TIMEOUT_ERRORS,
            error.TimeoutError,
            error.TCPTimedOutError,
            defer.TimeoutError,
            asyncio.TimeoutError,
            TimeoutError,
        ),
        Diagnosis(kind=Kind.TRANSIENT, timed_out=True),
    ),
    (
        (
            *scrapy_api.UNRESOLVED_ERRORS,
            *scrapy_api.REFUSED_ERRORS,
            error.DNSLookupError,
            error.ConnectError,
            socket.gaierror,
            ConnectionRefusedError,
            ssl.SSLCertVerificationError,
        ),
        _UNREACHED,
    ),
    # What a file: URL raises.
    ((FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError), _PERMANENT),
    (
        (
            *scrapy_api.BROKEN_ERRORS,
            error.ConnectionClosed,
            client.ResponseFailed,
            client.RequestTransmissionFailed,
            client.PartialDownloadError,
            http.PotentialDataLoss,
            *scrapy_api.DAMAGED_ERRORS,
            SSL.Error,
            OSError,
        ),
        Diagnosis(kind=Kind.TRANSIENT),
    ),
)


# Only the navigation counts: a later step, such as waiting for a selector, fails by the page.
_NAVIGATION = regex(r"Page\.goto: (?:net::(ERR_\w+)|(NS_ERROR_\w+)|(Timeout) )")
_NAVIGATION_CODES = (
    ("CONNECTION_REFUSED|NAME_NOT_RESOLVED|UNKNOWN_HOST|UNREACHABLE|DISCONNECTED", _UNREACHED),
    ("(PROXY|TUNNEL)_CONNECTION_FAILED", _UNREACHED),
    ("Timeout|TIMEOUT|TIMED_OUT", Diagnosis(kind=Kind.TRANSIENT, timed_out=True)),
    ("_CONNECTION_|EMPTY_RESPONSE|NETWORK_CHANGED|_NET_RESET", Diagnosis(kind=Kind.TRANSIENT)),
)


# curl_cffi's errors, as scrapy-impersonate raises them, are OSErrors with one of libcurl's codes.
_CURL_CODES = (
    # The proxy or the host was not found or reached, or the handshake of SOCKS or TLS failed.
    ({5, 6, 7, 35, 60, 97}, _UNREACHED),
    ({28}, Diagnosis(kind=Kind.TRANSIENT, timed_out=True)),
    # A bad browser, URL, option or local file, or an answer over the size limit.
    ({0, 1, 3, 43, 48, 58, 63, 77}, _PERMANENT),
)
#: Some codes stand for failures both before and after the request has left.
_CURL_UNSENT = regex(
    r"CONNECT tunnel failed|Proxy CONNECT aborted|(Resolving|Connection) timed out after"
)


def curl_code(error: BaseException) -> int | None:
    return getattr(error, "code", None) if type(error).__module__.startswith("curl_cffi.") else None


def _curl_meaning(exception: BaseException, code: int) -> Diagnosis:
    meanings = (meaning for codes, meaning in _CURL_CODES if code in codes)
    meaning = next(meanings, Diagnosis(kind=Kind.TRANSIENT))
    unsent = _CURL_UNSENT.search(str(exception))
    return replace(_UNREACHED, timed_out=meaning.timed_out) if unsent else meaning


def causes(error: BaseException) -> list[BaseException]:
    """The error, and those that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _diagnose_navigation(exception: BaseException, detail: str) -> Diagnosis | None:
    found = type(exception).__module__.startswith("playwright.") and _NAVIGATION.match(detail)
    if not found:
        return None
    code = found[1] or found[2] or found[3]
    meanings = (meaning for codes, meaning in _NAVIGATION_CODES if re.search(codes, code))
    return replace(next(meanings, _PERMANENT), code=code[:MAX_CODE_LENGTH], detail=detail)


def _is_stalled_handshake(exception: BaseException) -> bool:
    """aiohttp's handler reports a TLS handshake that ran out of time as a refused connection."""
    origin = exception.__cause__ and exception.__cause__.__cause__
    return isinstance(origin, ConnectionAbortedError) and "is taking longer" in str(origin)


def diagnose_exception(exception: BaseException) -> Diagnosis:
    """Say what a failed download means. An exception of an unknown type is permanent."""
    meaning = next(
        (meaning for types, meaning in _MEANINGS if isinstance(exception, types)), _PERMANENT
    )
    if (code := curl_code(exception)) is not None:
        meaning = _curl_meaning(exception, code)
    if _is_stalled_handshake(exception):
        meaning = replace(meaning, timed_out=True)
    try:
        detail = one_line(str(exception), MAX_DETAIL_LENGTH)
    except Exception:  # A broken __str__ must not hide the failure itself.
        detail = None
    if detail and (navigation := _diagnose_navigation(exception, detail)):
        return navigation
    return replace(meaning, code=type(exception).__name__[:MAX_CODE_LENGTH], detail=detail)
