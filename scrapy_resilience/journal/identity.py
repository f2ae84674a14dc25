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
from scrapy_resilience.masking.known import is_hidden
from scrapy_resilience.masking.names import Level, Names, is_plain
from scrapy_resilience.masking.spans import blank, named_spans

#: A larger body is hashed as it is.
SEARCHED_BODY = 64 * 1024


def as_number(identity: bytes) -> int:
    return int.from_bytes(identity, "big", signed=True)


def _handler(url: str, meta: dict[str, Any]) -> str:
    """A page that a browser fetches is another request, as in Scrapy's fingerprint."""
    handler = meta.get(HANDLER)
    return f" {handler}" if handler and not url.startswith(f"{handler}:") else ""


class Identities:
    def __init__(
        self, names: Names, sources: Sources, fingerprinter: RequestFingerprinterProtocol
    ) -> None:
        self._names, self._sources = names, sources
        self._custom = None if type(fingerprinter) is RequestFingerprinter else fingerprinter
        #: Whether a password has been posted, so that the cookies may hold a login.
        self.saw_login = False

    def of(self, request: Request) -> bytes:
        url = self._url(request.url)
        body = self._body(request.body) if request.body else b""
        if not self._custom:
            head = f"{request.method}{_handler(url, request.meta)} {url} "
            return blake2b(head.encode() + body, digest_size=8).digest()
        # The project has its own idea of which requests are equal.
        if len(url) != len(request.url) or body != request.body:
            request = request.replace(url=url, body=body)
        return blake2b(self._custom.fingerprint(request), digest_size=8).digest()

    def of_url(self, url: str, meta: dict[str, Any]) -> bytes:
        """The identity of the GET that was redirected to a request with this ``meta``."""
        if self._custom:
            return self.of(Request(url, meta={HANDLER: meta.get(HANDLER)}))
        head = f"GET{_handler(url, meta)} {self._url(url)} "
        return blake2b(head.encode(), digest_size=8).digest()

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
            if is_hidden(unquote(value) if "%" in value else value):  # A pool's keys take turns.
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
        return level == Level.SURE or self._sources.has_named(value) or is_hidden(value)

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
