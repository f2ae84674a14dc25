import socket
import ssl

import pytest
import scrapy
from OpenSSL import SSL
from scrapy import exceptions
from scrapy.core.downloader.handlers.http11 import TunnelError
from twisted.internet import defer, error
from twisted.web.client import ResponseNeverReceived

from scrapy_resilience.diagnosis import diagnose_exception


def own(name, *arguments):
    """Scrapy 2.14 has no download errors of its own."""
    return [getattr(exceptions, name)(*arguments)] if scrapy.version_info >= (2, 15) else []


NEVER_SENT = [
    *own("CannotResolveHostError"),
    *own("DownloadConnectionRefusedError"),
    TunnelError("Could not open CONNECT tunnel"),
    error.DNSLookupError(),
    error.NoRouteError(),
    error.ConnectError(),
    socket.gaierror(),
    ConnectionRefusedError(),
    ssl.SSLCertVerificationError(),
]
TIMED_OUT = [*own("DownloadTimeoutError"), error.TimeoutError(), TimeoutError()]
BROKEN_OFF = [
    *own("DownloadFailedError", "connection refused"),
    *own("ResponseDataLossError"),
    ResponseNeverReceived([]),
    error.ConnectionLost(),
    error.ConnectionDone(),
    ConnectionResetError(),
    ssl.SSLError(),
    SSL.Error(),
    OSError(),
]
CANCELLED = [*own("DownloadCancelledError"), defer.CancelledError()]
OTHERS = [*own("UnsupportedURLSchemeError"), FileNotFoundError(), ValueError("timed out")]


@pytest.mark.parametrize(
    "exception",
    NEVER_SENT + TIMED_OUT + BROKEN_OFF + CANCELLED + OTHERS,
    ids=lambda exception: type(exception).__name__,
)
def test_judged_by_type(exception):
    found = diagnose_exception(exception)
    assert found.kind == ("permanent" if exception in CANCELLED + OTHERS else "transient")
    assert found.repeatable is found.never_sent is (exception in NEVER_SENT)
    assert found.timed_out is (exception in TIMED_OUT)
    assert found.cancelled is (exception in CANCELLED)
    assert (found.code, found.status) == (type(exception).__name__, None)


def test_message_is_one_bounded_line():
    assert diagnose_exception(OSError("a\nb" + "c" * 9000)).detail == "a b" + "c" * 497


def test_unprintable_exception():
    class Unprintable(OSError):
        __str__ = None

    found = diagnose_exception(Unprintable())
    assert (found.kind, found.detail) == ("transient", None)
