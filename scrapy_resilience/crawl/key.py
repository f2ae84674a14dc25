"""One API key of a pool.

It is put on a copy of the request as that goes to the download handler, and taken out of what
comes back. So nothing that stores, logs or redirects a request ever has it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus, urlencode

from scrapy import Request
from scrapy.http import Response

from scrapy_resilience.crawl.places import Place
from scrapy_resilience.crawl.scrapy_api import Download
from scrapy_resilience.diagnosis.exceptions import causes
from scrapy_resilience.ejection import Ejectable
from scrapy_resilience.masking.echoes import echo_spans
from scrapy_resilience.masking.spans import disjoint
from scrapy_resilience.parsers import KeySet
from scrapy_resilience.policy.stated.members import identity_of, proxy_in

#: The headers in which a server hands a URL's query back.
URL_HEADERS = (b"Location", b"Link", b"Content-Location", b"Refresh")
#: The start of a query field, up to its value, and what leads to the next field.
_FIELD = re.compile(r"([?&]|%(?:25)*(?:3F|26))[\w.-]+(?:=|%(?:25)*3D)$", re.IGNORECASE)
_JOINT = re.compile(r"&|%(?:25)*26")


@dataclass(slots=True, eq=False)
class Key(Ejectable):
    #: Counted through all of ``RESILIENCE_KEYS``, from 1.
    number: int
    entry: KeySet = field(repr=False)
    value: str = field(repr=False)
    turn: int = 0
    sent: int = 0
    #: Where it went last.
    place: Place | None = None
    #: A refusal has asked for a wait until then, which may be this key's alone.
    rests_until: float = 0.0

    @property
    def name(self) -> str:
        return f"key {self.number}"

    def on(self, place: Place) -> Place:
        return place._replace(identity=identity_of(self.name, proxy_in(place.identity)))

    async def send(self, send: Download, request: Request) -> Response:
        entry, url = self.entry, request.url
        if entry.param:
            address, mark, fragment = url.partition("#")
            joint = "&" if "?" in address else "?"
            url = f"{address}{joint}{urlencode({entry.param: self.value})}{mark}{fragment}"
        wire = request.replace(url=url)
        if entry.header:
            wire.headers[entry.header] = self.value
        try:
            response = await send(wire)
        except Exception as error:
            self._take_out_of(error)
            raise
        finally:
            request.meta.update(wire.meta)
        return self._without_key(response, request, wire)

    @property
    def _forms(self) -> str:
        forms = {self.value, quote(self.value, safe=""), quote_plus(self.value)}
        return "|".join(map(re.escape, forms))

    def _take_out_of(self, error: BaseException) -> None:
        """Timeouts quote the URL, and Scrapy logs their causes too."""
        for cause in causes(error):
            cause.args = tuple(map(self._masked, cause.args))
            # Twisted's errors keep their text in attributes.
            texts = [name for name, value in vars(cause).items() if isinstance(value, str)]
            vars(cause).update({name: self._masked(vars(cause)[name]) for name in texts})

    def _masked(self, value: object) -> object:
        text, found = re.subn(self._forms, "***", str(value))
        return text if found else value

    def _without_key(self, response: Response, request: Request, wire: Request) -> Response:
        if response.request is wire:
            response.request = request
        for header in URL_HEADERS:
            if values := response.headers.getlist(header):
                texts = (self.taken_from(value.decode("latin-1")) for value in values)
                response.headers.setlist(header, [text.encode("latin-1") for text in texts])
        return (
            response.replace(url=request.url)
            if response.url == wire.url != request.url
            else response
        )

    def taken_from(self, text: str) -> str:
        """A text with URLs, less the query fields that hold the key, even in a URL within one."""
        secrets = {self.value, self.value.rpartition(" ")[2]}
        for span in reversed(disjoint(echo_spans(text, secrets))):
            before, after = text[: span.start], text[span.end :]
            if found := _FIELD.search(before):
                joint = _JOINT.match(after)
                before = before[: found.end(1) if joint else found.start()]
                text = before + after[joint.end() if joint else 0 :]
        return text
