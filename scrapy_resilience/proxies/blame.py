"""What the outcome of a download says about the proxy that it went through."""

from __future__ import annotations

import errno
import re
import socket
from dataclasses import dataclass, replace
from enum import Enum, auto

from scrapy.http import Response
from twisted.internet import error as twisted

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.diagnosis import Diagnosis, Kind, diagnose_exception
from scrapy_resilience.diagnosis.exceptions import causes, curl_code
from scrapy_resilience.proxies.proxy import Proxy

#: Proxies that name themselves in ``Server`` only on error pages of their own.
_PROXY_SERVERS = re.compile(rb"tinyproxy|squid|mitmproxy|privoxy|3proxy", re.IGNORECASE)
#: The status of a refused CONNECT in the message of Twisted's, aiohttp's and httpx's handler.
_TUNNEL_ERRORS = {
    "TunnelError": re.compile(r"'status': (\d{3})"),
    "ClientHttpProxyError": re.compile(r"^(\d{3})"),
    "ProxyError": re.compile(r"^(\d{3})"),
}
#: The same in libcurl's message, and how that says that a SOCKS proxy turned the login down.
_CURL_TUNNEL = re.compile(r"CONNECT tunnel failed, response (\d{3})")
_CURL_SOCKS_LOGIN = re.compile(r"User was rejected|No authentication method")
#: libcurl's codes for a proxy that is not found or not reached, and for a failed SOCKS handshake.
_CURL_UNREACHABLE, _CURL_SOCKS = (5, 7), 97
_UNREACHABLE = (
    *scrapy_api.UNRESOLVED_ERRORS,
    ConnectionRefusedError,
    socket.gaierror,
    twisted.ConnectError,
    twisted.DNSLookupError,
)


class Involvement(Enum):
    #: The host answered, so the proxy works.
    CLEAR = auto()
    #: The proxy cannot be reached, or turns our credentials down. The request went nowhere.
    DEAD = auto()
    #: The proxy or the host is at fault. The same request through another proxy will tell.
    SUSPECT = auto()
    #: It looks like the host's answer, but a run of them through one proxy would not.
    HINT = auto()
    #: Nothing can be told, as when we cancelled the download.
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Finding:
    blame: Involvement
    diagnosis: Diagnosis
    #: The proxy is there and let us in, whatever happened behind it.
    responsive: bool = False

    @property
    def is_challenge(self) -> bool:
        return self.diagnosis.kind is Kind.BLOCKED

    @property
    def cause(self) -> str:
        """In words that are fit for the log: none of them is the server's."""
        found = self.diagnosis
        if self.is_challenge:
            return f"a challenge by {found.vendor or 'a firewall'}"
        return f"status {found.status}" if found.status else str(found.code)


def judge_error(error: Exception, proxy: Proxy) -> Finding:
    """Judge a failed download, and take the proxy's credentials out of its error."""
    chain = [(cause, str(cause)) for cause in causes(error)]
    proxy.hide_in(error)
    diagnosis = diagnose_exception(error)
    for cause, text in chain:
        code = curl_code(cause)
        if code == _CURL_SOCKS and _CURL_SOCKS_LOGIN.search(text):
            return Finding(Involvement.DEAD, replace(diagnosis, code="SOCKS login refused"))
        if code is not None and (match := _CURL_TUNNEL.search(text)):
            return _refused_tunnel(diagnosis, match)
        if code is None and (pattern := _TUNNEL_ERRORS.get(type(cause).__name__)):
            return _refused_tunnel(diagnosis, pattern.search(text))
    if diagnosis.kind is not Kind.TRANSIENT:
        return Finding(Involvement.UNKNOWN, diagnosis)
    # The only address that we look up or connect to is the proxy's.
    if not diagnosis.timed_out and any(_is_unreachable(cause) for cause, _ in chain):
        return Finding(Involvement.DEAD, replace(diagnosis, never_sent=True))
    return Finding(Involvement.SUSPECT, diagnosis)


def _refused_tunnel(diagnosis: Diagnosis, match: re.Match[str] | None) -> Finding:
    status = match[1] if match else "failed"
    refused = replace(diagnosis, code=f"CONNECT {status}", never_sent=True)
    if status in ("401", "407"):
        return Finding(Involvement.DEAD, refused)
    return Finding(Involvement.SUSPECT, refused, responsive=match is not None)


def _is_unreachable(error: BaseException) -> bool:
    no_route = isinstance(error, OSError) and error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH)
    return no_route or isinstance(error, _UNREACHABLE) or curl_code(error) in _CURL_UNREACHABLE


def judge_response(response: Response, diagnosis: Diagnosis, *, has_worked: bool) -> Finding:
    blame = _blame_for(response, diagnosis, has_worked)
    return Finding(blame, diagnosis, responsive=blame is not Involvement.DEAD)


def _blame_for(response: Response, diagnosis: Diagnosis, has_worked: bool) -> Involvement:
    status = response.status
    if diagnosis.kind is Kind.BLOCKED:
        return Involvement.SUSPECT
    if status < 400:
        return Involvement.CLEAR
    if response.url.startswith("http:"):  # inside a tunnel only the host can speak
        own = _is_proxys_page(response)
        if status == 407:
            # A host may answer 407 too, but proxies don't pass its Proxy-Authenticate on.
            sure = own or b"Proxy-Authenticate" in response.headers or not has_worked
            return Involvement.DEAD if sure else Involvement.SUSPECT
        if own:
            # tinyproxy answers a wrong password with 401.
            return Involvement.DEAD if status == 401 else Involvement.SUSPECT
        if status in (500, 502, 503, 504) and diagnosis.retry_after is None:
            return Involvement.CLEAR if diagnosis.explicit else Involvement.HINT
    return Involvement.HINT if status == 403 and not diagnosis.explicit else Involvement.CLEAR


def _is_proxys_page(response: Response) -> bool:
    headers = response.headers
    return bool(
        _PROXY_SERVERS.match(headers.get(b"Server") or b"")
        or b"X-Squid-Error" in headers
        or b"error=" in b",".join(headers.getlist(b"Proxy-Status"))  # RFC 9209
    )
