"""Eight bytes that stand for a request, and stay the same when its credentials change.

This runs for every response of a healthy crawl, which Scrapy's fingerprint is too slow for.
Only credentials that are known by name are left out. A value that is masked on inference may be
all that tells two pages apart, and one of them must not pass for the other.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import Any
from urllib.parse import unquote

from scrapy import Request
from scrapy.utils.request import RequestFingerprinter, RequestFingerprinterProtocol

from scrapy_resilience.crawl.extension import HANDLER
from scrapy_resilience.journal.sources import Sources
from scrapy_resilience.masking.fields import as_text
from scrapy_resilience.masking.inference import has_password
from scrapy_resilience.masking.names import HIDDEN, Level, Names, is_plain
from scrapy_resilience.masking.spans import blank, named_spans

#: A larger body is hashed as it is.
SEARCHED_BODY = 64 * 1024


def _number(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "big", signed=True)


def _head(method: str, url: str, meta: dict[str, Any]) -> bytes:
    """A page that a browser fetches is another request, as in Scrapy's fingerprint."""
    if (handler := meta.get(HANDLER)) and not url.startswith(f"{handler}:"):
        method = f"{method} {handler}"
    return f"{method} {url} ".encode()


class Identities:
    def __init__(
        self, names: Names, sources: Sources, fingerprinter: RequestFingerprinterProtocol
    ) -> None:
        self._names, self._sources = names, sources
        self._custom = None if type(fingerprinter) is RequestFingerprinter else fingerprinter
        #: Whether a password has been posted, so that the cookies may hold a login.
        self.saw_login = False

    def of(self, request: Request) -> int:
        url = self._url(request.url)
        body = self._body(request.body) if request.body else b""
        if not self._custom:
            return _number(_head(request.method, url, request.meta) + body)
        # The project has its own idea of which requests are equal.
        if len(url) != len(request.url) or body != request.body:
            request = request.replace(url=url, body=body)
        return _number(self._custom.fingerprint(request))

    def before_redirects(self, request: Request) -> int:
        """The identity of the GET that was redirected to this one."""
        meta, url = request.meta, request.meta["redirect_urls"][0]
        if self._custom:
            return self.of(Request(url, meta={HANDLER: meta.get(HANDLER)}))
        return _number(_head("GET", self._url(url), meta))

    def _url(self, url: str) -> str:
        if "#" in url and not self._custom:
            url = url.partition("#")[0]
        for key in self._sources.keys:
            url = url.replace(key, "")
        address, _, query = url.partition("?")
        if "@" in address or ";" in address:
            address = self._without_credentials(address).replace("://@", "://", 1)
        if address.count("/") == 2:
            address += "/"
        if not query:
            return address
        pairs = []
        for pair in query.split("&"):
            name, _, value = pair.partition("=")
            if HIDDEN and unquote(value) in HIDDEN:  # A pool's keys take turns.
                continue
            level = self._names.level(name)
            if (
                not level
                or is_plain(name, value)
                or (value and not self._is_credential(level, unquote(value)))
            ):
                pairs.append(pair)
        pairs.sort()
        return f"{address}?{'&'.join(pairs)}".replace("%20", "+") if pairs else address

    def _is_credential(self, level: Level, value: str) -> bool:
        # Any other ``token`` may be what tells this page from the next.
        return level == Level.SURE or self._sources.has_named(value) or value in HIDDEN

    def _body(self, body: bytes) -> bytes:
        if len(body) > SEARCHED_BODY:
            return body
        text = as_text(body)
        self.saw_login = self.saw_login or has_password(text)
        return self._without_credentials(text).encode(errors="surrogateescape")

    def _without_credentials(self, text: str) -> str:
        spans = named_spans(text, self._names)
        if not spans:
            return text
        if any("pass" in span.name.lower() or "pw" in span.name.lower() for span in spans):
            self.saw_login = True
        return blank(text, [s for s in spans if self._is_credential(s.level, s.value)], "")
