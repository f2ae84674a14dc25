"""Encode a queue quickly, as a stop must.

Neighbours in a queue mostly came from one loop of one callback. They share their headers and
their credentials, and differ in a URL or a few values. Only the parts that differ are searched and
encoded again. If that search finds other credentials than in the first, nothing is reused.
"""

from __future__ import annotations

import json
import marshal
import re
from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Request

from scrapy_resilience.crawl.extension import state
from scrapy_resilience.journal.encoder import MAX_SHOWN, MAX_SIZE, Encoder, EncodingContext
from scrapy_resilience.journal.sources import written_origin
from scrapy_resilience.masking import printable
from scrapy_resilience.masking.echoes import echo_spans
from scrapy_resilience.masking.fields import (
    MAX_BODY,
    MAX_VALUES,
    Field,
    as_text,
    member_fields,
    own_meta,
    text_fields,
)
from scrapy_resilience.masking.known import hidden
from scrapy_resilience.masking.names import Names
from scrapy_resilience.masking.spans import Span, blank, value_spans

#: The parts that may differ, and how ``request_fields`` finds their credentials.
_SEARCHES: dict[str, Callable[[Request, Names], Iterable[Field]]] = {
    "url": lambda r, names: text_fields("url:", r.url, names),
    "body": lambda r, names: text_fields("body:", as_text(r.body[:MAX_BODY]), names, r.url),
    "meta": lambda r, names: member_fields("meta:", own_meta(r), names),
    "cb_kwargs": lambda r, names: member_fields("cb_kwargs:", r.cb_kwargs, names),
}
#: The values in ``meta`` that bear on how the other parts are encoded.
_DECISIVE_META = (state.SCOPE, state.STATE, "dont_merge_cookies", "rule")
#: A number that stands alone. A single digit may be a flag, and a long number may be a key.
_NUMBER = re.compile(r"(?<![\w%])[0-9]{2,9}(?!\w)")


def _outline(url: str) -> str:
    """The same for URLs that differ only in numbers of equal length, which masking judges alike."""
    return _NUMBER.sub(lambda number: "0" * len(number[0]), url)


def _snapshot(value: Any) -> object:
    """Equal only for plain data of the same types. Unlike the value, it cannot change later."""
    try:
        return marshal.dumps(value, 2)
    except ValueError:
        return object()


def _parts(request: Request) -> dict[str, object]:
    return {
        "url": request.url,
        "body": request.body and (request.url, request.body),  # A login is known by its URL.
        "meta": _snapshot(request.meta),
        "cb_kwargs": _snapshot(request.cb_kwargs),
    }


def _frame(request: Request) -> tuple[object, ...]:
    """All that siblings have in common."""
    meta = request.meta
    plain = (
        (request.method, request.priority, request.dont_filter, request.encoding, request.flags),
        (list(dict.items(request.headers)), request.cookies, bool(request.body), list(meta)),
        [meta.get(key) for key in _DECISIVE_META],
        [getattr(request, name) for name in request.attributes if name not in Request.attributes]
        if type(request) is not Request
        else None,
    )
    return (
        type(request),
        request.callback,
        request.errback,
        written_origin(request),
        _snapshot(plain),
    )


class SiblingEncoder(Encoder):
    """Encodes its own request, and then moves on from one sibling to the next."""

    def __init__(self, request: Request, context: EncodingContext) -> None:
        super().__init__(request, context)
        self._circumstances: object = None
        self._frame, self._parts = _frame(request), _parts(request)
        self._fields = {
            part: [f for f in self._own if f.name.startswith(f"{part}:")] for part in _SEARCHES
        }
        self._arguments: dict[str, Any] = {}
        self._texts: dict[str, str] = {}
        #: The outline of the last URL, if nothing in that was found or masked.
        self._clean_outline: str | None = None
        #: What is not shown of it, which is at the same place in every URL of that outline.
        self._unshown: list[Span] = []

    def _circumstances_now(self, logged_in: bool) -> object:
        # The sources make a new list whenever they learn anything.
        known = self._context.sources.distinctive()
        return logged_in, len(hidden()), id(known), known

    def arguments(self, *, logged_in: bool) -> dict[str, Any]:
        self._arguments = super().arguments(logged_in=logged_in)
        self._circumstances = self._circumstances_now(logged_in)
        return self._arguments

    def encode_sibling(self, request: Request, *, logged_in: bool) -> str | None:
        """The request as ``encode`` would give it. After None, this encoder is of no more use."""
        if self._circumstances != self._circumstances_now(logged_in):
            return None
        if self._frame != _frame(request) or len(request.body) > MAX_BODY:
            return None
        parts = _parts(request)
        changed = [name for name, part in parts.items() if part != self._parts[name]]
        outline = _outline(request.url)
        is_clean = outline == self._clean_outline and not self._has_known_secret(request.url)
        for name in changed:
            if name == "url" and is_clean:
                continue
            if list(_SEARCHES[name](request, self._names)) != self._fields[name]:
                return None
        self._request, self._parts, self._values_left = request, parts, MAX_VALUES
        self._texts = self._texts or {n: _member(n, v) for n, v in self._arguments.items()}
        for name in changed:
            part = request.url if name == "url" and is_clean else self._part(name)
            self._texts[name] = _member(name, part)
            if name == "url":
                is_clean = part == request.url and not self._fields["url"]
        if is_clean and outline != self._clean_outline:
            self._unshown = self._context.provenance.steady(request.url, request)
        self._clean_outline = outline if is_clean else None
        text = f"{{{', '.join(filter(None, self._texts.values()))}}}"
        return text if len(text) <= MAX_SIZE else None

    def shown_url(self) -> str:
        if self._clean_outline is None:
            return super().shown_url()
        return printable(blank(self._request.url, self._unshown))[:MAX_SHOWN]

    def _has_known_secret(self, url: str) -> bool:
        return any(value_spans(url, self._secrets)) or any(echo_spans(url, self._hidden))


def _member(name: str, value: object) -> str:
    return f'"{name}": {json.dumps(value)}' if value else ""
