"""Successful statuses whose data has not arrived, or not all of it."""

from __future__ import annotations

import json

from scrapy.http import Response

from scrapy_resilience.diagnosis.documents import decode
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.patterns import regex

DETAILS = {"empty_202": "The result is not ready", "truncated_json": "The body was cut short"}

_JSON_START = regex(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*(?:"|\Z)|\[\s*(?:[\[{"\d-]|\Z))')
#: What is left of a value that was cut, such as "tru" or half of an escape.
_STUMP = regex(r"[\w.+\\-]{0,6}\s*\Z")


def lack_of(response: Response, body: bytes, headers: ResponseHeaders) -> str | None:
    """A key of ``DETAILS``. A 202 with a ``Location`` says where to ask instead."""
    is_empty = len(body) < 16 and body.strip() in (b"", b"{}", b"[]")
    if response.status == 202 and is_empty and _was_a_get(response) and not headers.get("location"):
        return "empty_202"
    return "truncated_json" if response.status < 300 and _is_cut(response, body, headers) else None


def _is_cut(response: Response, body: bytes, headers: ResponseHeaders) -> bool:
    """Whether a body of no stated length is JSON up to its end, and stops in the middle."""
    if "partial" in response.flags:
        # Scrapy flags every body that ended with its connection, whole or not.
        seems_whole = body.count(b"{") + body.count(b"[") == body.count(b"}") + body.count(b"]")
    elif "content_length" not in headers.layout.named and response.protocol:
        # In chunks, or from a handler without the flag. Too common to read more than its end.
        seems_whole = body[-16:].rstrip().endswith((b"}", b"]"))
    else:
        return False
    if (body and seems_whole) or response.status == 206 or "dataloss" in response.flags:
        return False
    content_type = headers.get("content_type") or ""
    if not body:
        was_cut = "partial" in response.flags and response.status == 200
        return was_cut and "json" in content_type and _was_a_get(response)
    return bool(_JSON_START.match(body)) and _stops_early(decode(body, content_type))


def _stops_early(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated string"):
            return True
        return error.msg != "Extra data" and _STUMP.match(text, error.pos) is not None
    except (ValueError, RecursionError):
        pass
    return False


def _was_a_get(response: Response) -> bool:
    """And its body is in memory."""
    request = response.request
    return request is not None and request.method == "GET" and hasattr(response, "body")
