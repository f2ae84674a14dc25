"""Where a request goes, and as whom: what decides its scope."""

from __future__ import annotations

import base64
import hashlib
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import state
from scrapy_resilience.masking import credential_of, printable, shown_name
from scrapy_resilience.origins import origin_of
from scrapy_resilience.policy.routes import route_of
from scrapy_resilience.policy.stated.members import credential_in, identity_of


class Place(NamedTuple):
    #: Its origin, or the scope that the user has named.
    home: str
    origin: str
    #: Its key and proxy, by names that are fit to be shown and stored.
    identity: str
    route: str

    def via(self, proxy: str) -> Place:
        return self._replace(identity=identity_of(credential_in(self.identity), proxy))


def place_of(request: Request, route: str | None = None) -> Place | None:
    """None for a request that no server limits. ``route`` saves working it out again."""
    url, values = urlparse_cached(request), request.meta
    origin = origin_of(url.scheme, url.netloc)
    if origin is None:
        return None
    chosen, credential = values.get(state.SCOPE), credential_of(request)
    identity = ""
    if credential or "proxy" in values:
        identity = identity_of(credential and _key_name(credential), proxy_name(request))
    home = origin if chosen is None else shown_name(str(chosen))
    return Place(home, origin, identity, route or route_of(url.path, url.query))


def proxy_name(request: Request) -> str:
    proxy = request.meta.get("proxy")
    if not proxy:
        return ""
    pooled: str | None = request.meta.get(state.PROXY)
    return pooled or _proxy_name(str(proxy), request.headers.get(b"Proxy-Authorization"))


@lru_cache(maxsize=256)
def _key_name(credential: str) -> str:
    return f"key {_short_hash(credential)}"


@lru_cache(maxsize=1024)
def _proxy_name(proxy: str, authorization: bytes | None) -> str:
    """The same before and after Scrapy has moved the login from the URL to a header."""
    login, _, address = proxy.rpartition("://")[2].rpartition("@")
    login = unquote(login if ":" in login or not login else f"{login}:")
    with suppress(ValueError):
        address = urlsplit(f"//{address}").netloc
        if authorization and not login:
            login = base64.b64decode(authorization.rpartition(b" ")[2]).decode("latin-1")
    # A gateway has one address, and a login for each exit.
    return printable(address.lower())[:100] + (f"#{_short_hash(login)}" if login else "")


def _short_hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:6]
