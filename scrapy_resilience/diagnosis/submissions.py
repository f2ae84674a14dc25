"""What a request submits, in one form for queries, forms, JSON, multipart and XML."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.diagnosis.documents import MAX_DEPTH
from scrapy_resilience.masking.spans import element_spans, every_field, part_spans

#: A larger body is not looked into. ASP.NET's view state alone can take half of this.
MAX_REQUEST_BYTES = 1024 * 1024
_MAX_FIELDS = 2000

_FILE_PART = re.compile(r'^content-disposition:.*; *filename="[^"]', re.I | re.M)
_FILE_TYPES = (b"image/", b"audio/", b"video/", b"application/pdf", b"application/zip", b"text/csv")


class Parameter(NamedTuple):
    #: The innermost name, for a member of nested JSON.
    name: str
    #: Empty for null, and for an object or a list.
    value: str
    #: 0 at the top of the query or the body.
    depth: int = 0


class Submission:
    def __init__(self, request: Request) -> None:
        url = urlparse_cached(request)
        self.headers = request.headers
        self.path = unquote(url.path).rstrip("/")
        content_type = (request.headers.get("Content-Type") or b"").lower()
        too_large = len(request.body) > MAX_REQUEST_BYTES
        self.text = "" if too_large else request.body.decode(request.encoding, "replace").strip()
        self.uploads = too_large or content_type.startswith(_FILE_TYPES)
        #: The ``query`` of each call that may be GraphQL.
        self.documents: list[object] = []
        #: The root of an XML body, or the call in a SOAP envelope.
        self.element = ""
        self.parameters = list(islice(_form(url.query), _MAX_FIELDS))
        self.parameters += islice(self._read_body(), _MAX_FIELDS)
        if not self.documents:
            self.documents += [each.value for each in self.parameters if each.name == "query"]
        if not any(self.documents) and (
            b"graphql" in content_type or "graphql" in url.path.lower()
        ):
            self.documents = [self.text]

    def _read_body(self) -> Iterator[Parameter]:
        text = self.text
        if calls := _json_calls(text):
            self.documents = [
                call.get("query") if isinstance(call, dict) else None for call in calls
            ]
            return _members("", calls, -1)
        if text.startswith("--"):
            self.uploads = self.uploads or bool(_FILE_PART.search(text))
            return (Parameter(part.name, part.value) for part in part_spans(text, every_field))
        if text.startswith("<"):
            elements = list(element_spans(text, every_field))
            names = [element.name for element in elements]
            call = names[names.index("Body") + 1 :] if "Body" in names else names
            self.element = call[0] if call else ""
            return (Parameter(element.name, element.value.strip(), 1) for element in elements)
        return _form(text) if "=" in text else iter(())


def _json_calls(text: str) -> list[object]:
    """The members of a batch, the lines of NDJSON, or the one document. Empty for other text."""
    if not text.startswith(("{", "[")):
        return []
    for documents in ([text], text.splitlines()):
        try:
            parsed = [json.loads(document) for document in documents]
        except (ValueError, RecursionError):
            continue
        return parsed[0] if isinstance(parsed[0], list) else parsed
    return []


def _form(text: str) -> Iterator[Parameter]:
    for name, value in parse_qsl(text, keep_blank_values=True):
        # Many forms carry the real request as JSON in one field.
        yield from _members(name, _json_calls(value) or value, 0)


def _members(name: str, value: object, depth: int) -> Iterator[Parameter]:
    if not isinstance(value, dict | list):
        yield Parameter(name, "" if value is None else str(value), max(depth, 0))
        return
    if name and value:
        yield Parameter(name, "", depth)
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            yield from () if isinstance(item, list) else _members(name, item, depth + 1)
        elif depth < MAX_DEPTH:
            for key, member in item.items():
                yield from _members(key, member, depth + 1)
