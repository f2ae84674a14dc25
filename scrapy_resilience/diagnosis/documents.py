"""A body as plain, bounded data: JSON and XML give the same dicts, lists and scalars."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from scrapy import Selector
from w3lib.encoding import html_to_unicode

from scrapy_resilience.patterns import regex

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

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
    with suppress(ValueError, RecursionError, SyntaxError):
        if text.startswith(("{", "[")):
            return json.loads(text), False
        if text.startswith("<") and not text[:9].lower().startswith(("<html", "<!doctype")):
            from defusedxml import ElementTree  # Few crawls ever need it.

            root = ElementTree.fromstring(text, forbid_dtd=True)
            if _tag(root).lower() != "html":
                return _from_xml(root, MAX_DEPTH), root.tag.startswith(_PROBLEM_NAMESPACE)
    return None, False


def tamed(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy that can be pickled and written as JSON."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()
    if isinstance(value, dict):
        return {tamed(k): tamed(v, depth - 1) for k, v in value.items()} if depth else None
    if isinstance(value, list):
        return [tamed(item, depth - 1) for item in value] if depth else None
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
