"""Turning a request into what the journal keeps of it. Nothing in a request can make this fail."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple
from weakref import ref

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.identity import Identities, as_number
from scrapy_resilience.journal.records import Stored
from scrapy_resilience.journal.siblings import SiblingEncoder
from scrapy_resilience.journal.values import Unreplayable
from scrapy_resilience.masking import printable


class Packed(NamedTuple):
    stored: Stored
    #: Makes a server's or an exception's text about the request fit to be kept.
    shown: Callable[..., str | None]


class Packer:
    def __init__(
        self,
        context: EncodingContext,
        identities: Identities,
        is_repeatable: Callable[[Request], bool],
    ) -> None:
        self._context, self._identities, self._is_repeatable = context, identities, is_repeatable
        # Weak: a response in the request's meta would count toward RESPONSE_MAX_ACTIVE_SIZE.
        self._last: tuple[ref[Request], Packed] | None = None
        self._queued: tuple[SiblingEncoder, Packed] | None = None

    def pack(self, request: Request) -> Packed:
        """A request's last attempt and its loss come one after the other, and are packed once."""
        if not self._last or self._last[0]() is not request:
            self._last = (ref(request), self._pack(request, Encoder)[1])
        return self._last[1]

    def pack_queued(self, request: Request) -> Packed:
        """The same, but faster for one of many that are alike."""
        queued, self._queued = self._queued, None
        if queued:
            encoder, (first, shown) = queued
            with contextlib.suppress(Exception):  # The slow way will say what is wrong with it.
                if text := encoder.encode_sibling(request, logged_in=self._identities.saw_login):
                    self._queued = queued
                    stored = Stored(
                        as_number(self._identities.of(request)),
                        first.method,
                        encoder.shown_url(),
                        first.host,
                        first.callback,
                        self._is_repeatable(request),
                        None,
                        text,
                    )
                    return Packed(stored, shown)
        fresh, packed = self._pack(request, SiblingEncoder)
        if isinstance(fresh, SiblingEncoder) and packed.stored.request:
            self._queued = (fresh, packed)
        return packed

    def _pack(self, request: Request, kind: type[Encoder]) -> tuple[Encoder, Packed]:
        reason: str | None
        try:
            encoder = kind(request, self._context)
        except Exception as error:  # An object in ``meta`` may raise anything when it is read.
            encoder = Encoder(request.replace(meta=None, cb_kwargs=None), self._context)
            text, reason = None, f"its meta or cb_kwargs raised {type(error).__name__}"
        else:
            text, reason = self._serialize(encoder)
        stored = Stored(
            identity=as_number(self._identities.of(request)),
            method=printable(request.method),
            url=encoder.shown_url(),
            host=encoder.shown(urlparse_cached(request).hostname, is_id=True) or "",
            callback=self._context.method_name(request.callback) if request.callback else "parse",
            repeatable=self._is_repeatable(request),
            unreplayable=reason and encoder.shown(reason),
            request=text,
        )
        return encoder, Packed(stored, encoder.shown)

    def _serialize(self, encoder: Encoder) -> tuple[str | None, str | None]:
        try:
            return encoder.encode(logged_in=self._identities.saw_login), None
        except Unreplayable as error:
            return None, str(error)
        except Exception as error:
            return None, f"storing it raised {type(error).__name__}"
