"""A body as plain, bounded data: JSON and XML give the same dicts, lists and scalars."""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree
from scrapy import Selector
from scrapy.http import Response
from w3lib.encoding import html_to_unicode

from scrapy_resilience.patterns import regex

#: A larger body is not parsed.
MAX_BODY_BYTES = 64 * 1024
#: Deeper values are dropped, so that what is kept can be copied and pickled.
MAX_DEPTH = 16

MARKUP = regex(rb"(?:\xef\xbb\xbf)?\s*<")

_PROBLEM_NAMESPACE = "{urn:ietf:rfc:7807}"
_VISIBLE_TEXT = "//body//text()[not(ancestor::script|ancestor::style|ancestor::noscript)]"


class WebPage(NamedTuple):
    selector: Selector
    #: What a reader sees.
    text: str


def body_of(response: Response) -> bytes:
    """Empty for a response that ``meta["body_file"]`` had written to disk."""
    return getattr(response, "body", b"")


def decode(body: bytes, content_type: str | None) -> str:
    """Decode as a TextResponse does. Error bodies often arrive as a plain Response."""
    try:
        return html_to_unicode(content_type, body)[1]
    except (ValueError, LookupError, TypeError, AssertionError):
        return ""  # The charset names a codec that is not for text, such as "hex".


def read_page(body: bytes, content_type: str | None) -> WebPage | None:
    """None if the body is not HTML, or is too large to parse."""
    if len(body) > MAX_BODY_BYTES or "html" not in (content_type or "html").lower():
        return None
    selector = Selector(text=decode(body, content_type), type="html")
    return WebPage(selector, " ".join(" ".join(selector.xpath(_VISIBLE_TEXT).getall()).split()))


def parse(text: str) -> tuple[Any, bool]:
    """The document or None, and whether it is problem+xml. Labels lie, so the text decides."""
    text = text.lstrip()
    try:
        if text.startswith(("{", "[")):
            return _tamed(json.loads(text), MAX_DEPTH), False
        if text.startswith("<"):
            root = ElementTree.fromstring(text, forbid_dtd=True)
            if _tag(root).lower() != "html":
                return _from_xml(root, MAX_DEPTH), root.tag.startswith(_PROBLEM_NAMESPACE)
    except (ValueError, RecursionError, ParseError):
        pass
    return None, False


def _tamed(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "replace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {_tamed(k, 0): _tamed(v, depth - 1) for k, v in value.items()} if depth else None
    if isinstance(value, list):
        return [_tamed(item, depth - 1) for item in value] if depth else None
    return value


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _from_xml(element: Element, depth: int) -> Any:
    if not depth:
        return None
    text = (element.text or "").strip()
    if not len(element):
        return {"message": text, **element.attrib} if "code" in element.attrib else text
    if all(_tag(child) == "i" for child in element):  # RFC 9457's form of an array.
        return [_from_xml(child, depth - 1) for child in element]
    return {_tag(child): _from_xml(child, depth - 1) for child in element}
