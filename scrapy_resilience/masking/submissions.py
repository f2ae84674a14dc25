"""The fields that a request submits, decoded alike from queries, forms, JSON, multipart and XML.

Whoever asks what a request says reads it here. ``spans.py`` finds where a field stands in a text.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl

from scrapy_resilience.masking.spans import element_spans, every_field, part_spans

if TYPE_CHECKING:
    from scrapy import Request

#: A larger body is not looked into, nor stored. ASP.NET's view state alone can take half of this.
MAX_BODY = 2**20
_MAX_FIELDS, _MAX_DEPTH = 2000, 16


class Parameter(NamedTuple):
    #: The innermost name, for a member of nested JSON.
    name: str
    #: Empty for null, and for an object or a list.
    value: str
    #: 0 at the top of the query or the body.
    depth: int = 0


def query_of(url: str) -> str:
    return url.partition("#")[0].partition("?")[2]


def query_fields(url: str) -> list[tuple[str, str]]:
    return parse_qsl(query_of(url), keep_blank_values=True) if "?" in url else []


class Submission:
    def __init__(self, request: Request, max_body: int = MAX_BODY) -> None:
        self.request = request
        body = request.body if len(request.body) <= max_body else b""
        self.text = text = body.decode(request.encoding, "replace").strip()
        #: The members of a JSON batch, the lines of NDJSON, or the one document.
        self.calls = _json_calls(text)
        #: The body's format, and the names and values at its top. For XML, those at any depth.
        self.kind, self.fields = self._read_body()
        #: Each field of the query and of the body, however deep.
        self.parameters = _flattened("form", query_fields(request.url))
        self.parameters += _flattened(self.kind, self.fields)

    def _read_body(self) -> tuple[str, list[tuple[str, Any]]]:
        text = self.text
        if self.calls:
            calls = (call if isinstance(call, dict) else {"": call} for call in self.calls)
            return "json", [member for call in calls for member in call.items()]
        if text.startswith("--"):
            return "multipart", [(s.name, s.value) for s in part_spans(text, every_field)]
        if text.startswith("<"):
            return "xml", [(s.name, s.value.strip()) for s in element_spans(text, every_field)]
        return ("form", parse_qsl(text, keep_blank_values=True)) if "=" in text else ("", [])


def _json_calls(text: str) -> list[object]:
    """Empty for any other text."""
    if not text.startswith(("{", "[")):
        return []
    for documents in ([text], text.splitlines()):
        try:
            parsed = [json.loads(document) for document in documents]
        except (ValueError, RecursionError):
            continue
        return parsed[0] if isinstance(parsed[0], list) else parsed
    return []


def _flattened(kind: str, fields: list[tuple[str, Any]]) -> list[Parameter]:
    if not fields:
        return []
    if kind == "form":  # Many forms carry the real request as JSON in one field.
        fields = [(name, _json_calls(value) or value) for name, value in fields]
    return list(islice(_members(fields, 1 if kind == "xml" else 0), _MAX_FIELDS))


def _members(fields: Iterable[tuple[str, Any]], depth: int) -> Iterator[Parameter]:
    for name, value in fields:
        if not isinstance(value, dict | list):
            yield Parameter(name, "" if value is None else str(value), depth)
        elif value:
            yield Parameter(name, "", depth)
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(item, list) and depth < _MAX_DEPTH:
                    inner = item.items() if isinstance(item, dict) else [(name, item)]
                    yield from _members(inner, depth + 1)
