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
_BROKEN = Diagnosis(kind=Kind.TRANSIENT)
_UNREACHED = Diagnosis(kind=Kind.TRANSIENT, repeatable=True, never_sent=True)
_TIMED_OUT = Diagnosis(kind=Kind.TRANSIENT, timed_out=True)
_CANCELLED = Diagnosis(kind=Kind.PERMANENT, cancelled=True)

# The first match wins: Twisted's timeouts are ConnectErrors, and Python's are OSErrors.
_MEANINGS: tuple[tuple[Diagnosis, tuple[type[BaseException], ...]], ...] = (
    (_CANCELLED, scrapy_api.CANCELLED_ERRORS),
    (_CANCELLED, (defer.CancelledError, asyncio.CancelledError, error.ConnectingCancelledError)),
    (_TIMED_OUT, (*scrapy_api.TIMEOUT_ERRORS, asyncio.TimeoutError, TimeoutError)),
    (_TIMED_OUT, (error.TimeoutError, error.TCPTimedOutError, defer.TimeoutError)),
    (_UNREACHED, (*scrapy_api.UNRESOLVED_ERRORS, error.DNSLookupError, socket.gaierror)),
    (_UNREACHED, (*scrapy_api.REFUSED_ERRORS, error.ConnectError, ConnectionRefusedError)),
    (_UNREACHED, (ssl.SSLCertVerificationError,)),
    # What a file: URL raises.
    (_PERMANENT, (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)),
    (_BROKEN, (*scrapy_api.BROKEN_ERRORS, error.ConnectionClosed, SSL.Error, OSError)),
    (_BROKEN, (client.ResponseFailed, client.RequestTransmissionFailed)),
    (_BROKEN, (*scrapy_api.DAMAGED_ERRORS, client.PartialDownloadError, http.PotentialDataLoss)),
)

# Only the navigation counts: a later step, such as waiting for a selector, fails by the page.
_NAVIGATION = regex(r"Page\.goto: (?:net::(ERR_\w+)|(NS_ERROR_\w+)|(Timeout) )")
_NAVIGATION_CODES = (
    ("CONNECTION_REFUSED|NAME_NOT_RESOLVED|UNKNOWN_HOST|UNREACHABLE|DISCONNECTED", _UNREACHED),
    ("(PROXY|TUNNEL)_CONNECTION_FAILED", _UNREACHED),
    ("Timeout|TIMEOUT|TIMED_OUT", _TIMED_OUT),
    ("_CONNECTION_|EMPTY_RESPONSE|NETWORK_CHANGED|_NET_RESET", _BROKEN),
)

# curl_cffi's errors, as scrapy-impersonate raises them, are OSErrors with one of libcurl's codes.
_CURL_CODES = {
    # The proxy or the host was not found or reached, or the handshake of SOCKS or TLS failed.
    **dict.fromkeys((5, 6, 7, 35, 60, 97), _UNREACHED),
    28: _TIMED_OUT,
    # A bad browser, URL, option or local file, or an answer over the size limit.
    **dict.fromkeys((0, 1, 3, 43, 48, 58, 63, 77), _PERMANENT),
}
#: Some codes stand for failures both before and after the request has left.
_CURL_UNSENT = regex(
    r"CONNECT tunnel failed|Proxy CONNECT aborted|(Resolving|Connection) timed out after"
)


def curl_code(error: BaseException) -> int | None:
    return getattr(error, "code", None) if type(error).__module__.startswith("curl_cffi.") else None


def causes(error: BaseException) -> list[BaseException]:
    """The error, and those that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def diagnose_exception(exception: BaseException) -> Diagnosis:
    """Say what a failed download means. An exception of an unknown type is permanent."""
    try:
        text = str(exception)
    except Exception:  # A broken __str__ must not hide the failure itself.
        text = ""
    name, detail = type(exception).__name__, one_line(text, MAX_DETAIL_LENGTH)
    meanings = (meaning for meaning, types in _MEANINGS if isinstance(exception, types))
    if type(exception).__module__.startswith("playwright.") and (found := _NAVIGATION.match(text)):
        name = found[1] or found[2] or found[3]
        meanings = (meaning for codes, meaning in _NAVIGATION_CODES if re.search(codes, name))
    meaning = next(meanings, _PERMANENT)
    if (code := curl_code(exception)) is not None:
        meaning = _CURL_CODES.get(code, _BROKEN)
        if _CURL_UNSENT.search(text):
            meaning = replace(_UNREACHED, timed_out=meaning.timed_out)
    # aiohttp's handler reports a TLS handshake that ran out of time as a refused connection.
    origin = exception.__cause__ and exception.__cause__.__cause__
    if isinstance(origin, ConnectionAbortedError) and "is taking longer" in str(origin):
        meaning = replace(meaning, timed_out=True)
    return Diagnosis.of({**meaning, "code": name[:MAX_CODE_LENGTH], "detail": detail})
