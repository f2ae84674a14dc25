"""Turning a request into what the journal keeps of it. Nothing in a request can make this fail."""

from __future__ import annotations

import json
import marshal
import re
from collections.abc import Callable

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.journal.encoder import MAX_SHOWN, Encoder, EncodingContext, extra_attributes
from scrapy_resilience.journal.identity import Identities
from scrapy_resilience.journal.records import Stored
from scrapy_resilience.journal.sources import written_origin
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.masking import printable
from scrapy_resilience.masking.names import HIDDEN
from scrapy_resilience.masking.spans import blank

#: A number that stands alone. A single digit may be a flag, and a long number may be a key.
_NUMBER = re.compile(r"(?<![\w%])[0-9]{2,9}(?!\w)")


#: The encoder makes a server's or an exception's text about the request fit to be kept.
Packed = tuple[Stored, Encoder]


class Packer:
    def __init__(
        self,
        context: EncodingContext,
        identities: Identities,
        is_repeatable: Callable[[Request], bool],
    ) -> None:
        self._context, self._identities, self._is_repeatable = context, identities, is_repeatable
        #: A queued request's outline, its URL as it stands in its JSON, and all of it packed.
        self._queued: tuple[object, str, Packed] | None = None

    def encoder(self, request: Request) -> Encoder:
        try:
            return Encoder(request, self._context)
        except Exception as error:  # An object in ``meta`` may raise anything when it is read.
            bare = Encoder(request.replace(meta=None, cb_kwargs=None), self._context)
            bare.obstacle = f"its meta or cb_kwargs raised {type(error).__name__}"
            return bare

    def pack(self, request: Request) -> Packed:
        encoder, text, reason = self.encoder(request), None, None
        try:
            text = encoder.encode(logged_in=self._identities.saw_login)
        except Unreplayable as error:
            reason = encoder.shown(error)
        except Exception as error:
            reason = encoder.shown(f"storing it raised {type(error).__name__}")
        url, host = encoder.shown_url(), urlparse_cached(request).hostname or ""
        stored = Stored(
            identity=self._identities.of(request),
            method=printable(request.method),
            url=url,
            host=host if host in url else encoder.shown(host, is_id=True) or "",
            callback=self._context.method_name(request.callback) if request.callback else "parse",
            repeatable=self._is_repeatable(request),
            unreplayable=reason,
            request=text,
        )
        return stored, encoder

    def pack_queued(self, request: Request) -> Packed:
        """The same, but quick, as a stop must be, for a run of requests that differ in a number."""
        outline, url = self._outline(request), f'"url": {json.dumps(request.url)}'
        if self._queued and outline == self._queued[0]:
            _, first_url, (first, encoder) = self._queued
            if first.request and not encoder.has_secret(request.url):
                stored = first._replace(
                    identity=self._identities.of(request),
                    url=printable(blank(request.url, encoder.unshown_in_url))[:MAX_SHOWN],
                    repeatable=self._is_repeatable(request),
                    request=first.request.replace(first_url, url, 1),
                )
                return stored, encoder
        stored, encoder = self.pack(request)
        self._queued = (
            (outline, url, (stored, encoder)) if outline and encoder.url_is_plain else None
        )
        return stored, encoder

    def _outline(self, request: Request) -> object:
        """Equal for requests that masking judges alike. None unless all of it is plain data."""
        url = _NUMBER.sub(lambda number: "0" * len(number[0]), request.url)
        try:
            data = marshal.dumps(  # Unlike the values, it cannot change later.
                (
                    (url, written_origin(request), request.method, request.body, request.encoding),
                    (request.priority, request.dont_filter, request.flags, request.cookies),
                    (list(dict.items(request.headers)), request.meta, request.cb_kwargs),
                    extra_attributes(request),
                ),
                2,
            )
        except ValueError:
            return None
        known = self._context.sources.distinctive(), len(HIDDEN), self._identities.saw_login
        # A body's login is known by its URL.
        where = request.body and request.url
        return data, type(request), request.callback, request.errback, where, known
