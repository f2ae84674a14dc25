"""One proxy: how it is written, and how it is put on a request."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, unquote

from scrapy import Request
from scrapy.http import Headers, Response

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.crawl.extension import Key, Sender
from scrapy_resilience.diagnosis.exceptions import causes

DEFAULT_PORTS = {"http": 80, "https": 443} | dict.fromkeys(
    ["socks4", "socks4a", "socks5", "socks5h"], 1080
)
FORMS = "host:port, user:password@host:port or host:port:user:password, with or without http://"
#: In ``meta["impersonate"]`` while the request is with its proxy.
_NO_BROWSER = "resilience"

_SCHEME = re.compile(r"([A-Za-z][A-Za-z\d]*)://(.*)")
_HOST = r"(?P<host>\[[\da-fA-F:.]+\]|[A-Za-z\d_][A-Za-z\d_.-]*)"
_URL_FORM = re.compile(rf"(?:(?P<login>\S*)@)?{_HOST}(?::(?P<port>[0-9]{{1,9}}))?/?")
#: As vendors export it. Nothing in it is percent-encoded.
_COLON_FORM = re.compile(rf"{_HOST}:(?P<port>[0-9]{{1,5}}):(?P<user>[^:\s]+):(?P<password>\S*)")
#: A login may hold a comma, but hardly one that stands between two addresses.
_TWO_PROXIES = re.compile(r"\.\w+:\d+\b.*[,;].*\.\w+:\d+\b")


@dataclass(frozen=True, slots=True)
class Proxy:
    #: Without credentials.
    url: str
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    #: The credentials as Basic authentication sends them.
    token: str = field(default="", repr=False)
    #: Tells apart entries that differ only in credentials, as the sessions of a gateway do.
    number: int = 0
    #: It is a SOCKS proxy, which the download handler can reach only through libcurl.
    by_curl: bool = False

    @property
    def name(self) -> str:
        """Fit for any output. The user name is left out too, since it may be an API key."""
        return f"{self.url}#{self.number}" if self.number else self.url

    @property
    def scheme(self) -> str:
        return self.url.partition(":")[0]

    def attach(self, request: Request) -> None:
        detach(request)
        request.meta["proxy"] = self.url
        if self.by_curl:
            self._attach_for_curl(request.meta)
        elif self.token:
            request.headers[b"Proxy-Authorization"] = f"Basic {self.token}"
            if extra := request.meta.get("proxy_headers"):
                # Scrapy would send these credentials instead, and have every proxy benched.
                headers = Headers(extra)
                if headers.pop(b"Proxy-Authorization", None):
                    request.meta["proxy_headers"] = dict(headers)

    def _attach_for_curl(self, meta: dict[str, Any]) -> None:
        # From a header, scrapy-impersonate would fail on a password with a colon.
        if self.token:
            login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}"
            meta["proxy"] = self.url.replace("//", f"//{login}@")
        # Others, such as robots.txt, would go to Scrapy's handler. They pose as no browser.
        if not meta.get("impersonate"):
            arguments = {"impersonate": None, "timeout": meta.get("download_timeout")}
            meta.update(impersonate=_NO_BROWSER, impersonate_args=arguments)

    def hide_in(self, error: BaseException) -> None:
        """Take the credentials out of an error that Scrapy may log. aiohttp's quote them."""
        if not self.token:
            return
        secret = self.password or self.user
        shown = re.compile(
            rf"(?<=://)[^/\s]*@|{re.escape(self.token)}"
            rf"|(?<!\w)(?:{re.escape(secret)}|{re.escape(quote(secret))})(?!\w)"
        )
        error.args = tuple(
            shown.sub("", arg) if isinstance(arg, str) else arg for arg in error.args
        )
        if any(shown.search(str(cause)) for cause in causes(error)[1:]):
            error.__cause__ = error.__context__ = None


def detach(request: Request) -> None:
    scrapy_api.clear_proxy(request)
    if request.meta.get("impersonate") == _NO_BROWSER:
        del request.meta["impersonate"], request.meta["impersonate_args"]


def parse_proxy(text: str, encoding: str = "latin-1") -> Proxy:
    """Read one entry of a list. The errors quote none of it."""
    if _TWO_PROXIES.search(text):
        raise ValueError("expected one proxy. Put each on a line of its own")
    written = _SCHEME.fullmatch(text)
    scheme, rest = (written[1].lower(), written[2]) if written else ("http", text)
    if scheme not in DEFAULT_PORTS:
        raise ValueError("a proxy's scheme is http, https, socks4 or socks5")
    match = _URL_FORM.fullmatch(rest)
    if (exported := _COLON_FORM.fullmatch(rest)) and not (match and match["port"]):
        match, user, password = exported, exported["user"], exported["password"]
    elif match and (written or match["port"]):
        user, _, password = map(unquote, (match["login"] or "").partition(":"))
    else:
        raise ValueError(f"expected {FORMS}")
    port = int(match["port"] or DEFAULT_PORTS[scheme])
    if not 0 < port < 65536:
        raise ValueError("the port is not between 1 and 65535")
    try:
        login = f"{user}:{password}".encode(encoding) if user or password else b""
    except UnicodeError:
        raise ValueError(
            "the credentials cannot be sent in HTTPPROXY_AUTH_ENCODING, or the list is not in UTF-8"
        ) from None
    url = f"{scheme}://{match['host'].lower()}:{port}"
    return Proxy(url, user, password, base64.b64encode(login).decode())


def numbered(proxies: Iterable[Proxy]) -> tuple[Proxy, ...]:
    """Without duplicates, and each with a name of its own."""
    distinct = list(dict.fromkeys(proxies))
    sharing, seen = Counter(proxy.url for proxy in distinct), Counter[str]()
    for index, proxy in enumerate(distinct):
        if sharing[proxy.url] > 1:
            seen[proxy.url] += 1
            distinct[index] = replace(proxy, number=seen[proxy.url])
    return tuple(distinct)


async def send_through(
    proxy: Proxy | None, sender: Sender, request: Request, key: Key | None = None
) -> Response:
    """Send a probe, and leave no credential of the proxy's on it."""
    if proxy is None:
        return await sender.send(request, key)
    proxy.attach(request)
    try:
        return await sender.send(request, key)
    finally:
        detach(request)
