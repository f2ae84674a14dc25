"""Locate credentials in text, by the name beside them or by their value.

Working on spans leaves every other byte of a URL or a body as it was.
"""

from __future__ import annotations

import base64
import html
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from scrapy_resilience.masking.names import Level, Names, is_plain, looks_secret
from scrapy_resilience.masking.shapes import COMMON_KEY

MASK = "***"


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


#: The ways in which a value is written into text.
ENCODINGS: dict[str, Callable[[str], str]] = {
    "plain": lambda value: value,
    "url": lambda value: quote(_bytes(value), safe=""),
    "form": lambda value: quote_plus(_bytes(value)),
    "url-plus": lambda value: quote_plus(_bytes(value), safe="+"),
    "path": lambda value: quote(_bytes(value), safe="/:@!$&'()*+,;="),
    "url-slash": lambda value: quote(_bytes(value)),
    "url-lower": lambda value: re.sub("%..", lambda m: m[0].lower(), quote(_bytes(value), safe="")),
    "url-twice": lambda value: quote(quote(_bytes(value), safe="")),
    "json": lambda value: json.dumps(value)[1:-1],
    "json-slash": lambda value: json.dumps(value)[1:-1].replace("/", "\\/"),
    "xml": html.escape,
    "base64": lambda value: base64.b64encode(_bytes(value)).decode().rstrip("="),
    "base64-url": lambda value: base64.urlsafe_b64encode(_bytes(value)).decode().rstrip("="),
    "hex": lambda value: _bytes(value).hex(),
}


class Span(NamedTuple):
    start: int
    end: int
    #: The field's name, ``@`` for a URL's user and password, or empty if found by value.
    name: str
    #: Decoded.
    value: str
    encoding: str
    level: Level

    @property
    def secret(self) -> bool:
        return self.level >= Level.SURE or looks_secret(self.name, self.value)


# Every repeat is bounded or cannot overlap the next match, so the time is linear in the text.
_NAME = r"[\w.\[\]%$-]{1,100}"
#: Scrapy also takes a proxy whose password has a bare ``/``, ``?`` or ``#``.
PROXY_USERINFO = r"[^/?#@:\[\s]{1,200}:(?!\d+[/?#])[^@\s]{1,200}(?=@[\w.-]{1,300}:\d)"
_USERINFO = re.compile(rf"://([^/?#\s\"<>\\]{{1,2000}}|{PROXY_USERINFO})@")
_PAIR = re.compile(rf"(?<![\w.\[\]%$-])({_NAME})=(?![\"'])")
_FORM = re.compile(rf"{_NAME}=")
_FORM_VALUE = re.compile(r"[^&\r\n]*")
_QUERY_VALUE = re.compile(r"[^&#\s\"<>\\]*")
_MATRIX_VALUE = re.compile(r"[^&#\s\"<>\\;?/]*")
_QUOTED_NAME = re.compile(rf"(?<![\w.\[\]%$-])({_NAME})([\"']?)\s{{0,20}}[:=]\s{{0,20}}")
_SINGLE_QUOTED = re.compile(r"'([^']{1,8000})'")
_NAME_THEN_VALUE = re.compile(rf'"(?:name|key)":\s?"({_NAME})",\s{{0,40}}"value":\s?')
_PART = re.compile(
    r'(?i:; name)="?([^"\r\n;]{1,100})"?[^\r\n]{0,300}(?:\r?\n[^\r\n]+){0,5}\r?\n\r?\n'
)
_PART_END = re.compile(r"\r?\n--|\Z")
_ELEMENT = re.compile(r"<(?:[\w.-]{1,40}:)?([\w.-]{1,100})(?:\s[^<>]*)?/?>(?:<!\[CDATA\[)?([^<]*)")
_RECOGNISABLE = re.compile(
    r"(?<=Bearer )(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{8,}=*"
    rf"|\b(?:{COMMON_KEY})"
    r"|(?<=/bot)\d{5,12}:[\w-]{30,}"
)
_ENCODED_VALUE = re.compile(r"(?<==)[^&#\s\"=]+")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"?', re.DOTALL)
_NUMBER = re.compile(r"\d+(?![\w.])")
_JSON_SCALAR = re.compile(rf"{_JSON_STRING.pattern}(\s*:)?|(?<![\w.]){_NUMBER.pattern}", re.DOTALL)
_ALPHANUMERIC = re.compile("[A-Za-z0-9]")
_JSON = json.JSONDecoder(strict=False)

#: Gives a name's level, which is ``Level.DATA`` for the fields to pass over.
LevelOf = Callable[[str], Level]


def _pairs(text: str, level_of: LevelOf) -> Iterator[Span]:
    is_form = _FORM.match(text) is not None
    end = 0
    for match in _PAIR.finditer(text):
        if match.start() >= end and (level := level_of(match[1])):
            before = text[match.start() - 1 : match.start()]
            if is_form and before in ("", "&"):
                pattern = _FORM_VALUE
            else:
                pattern = _MATRIX_VALUE if before == ";" else _QUERY_VALUE
            if value := pattern.match(text, match.end()):
                end = value.end()
                yield Span(*value.span(), unquote(match[1]), unquote(value[0]), "url", level)


def _quoted_value(text: str, start: int, name: str, level: Level, bare: bool) -> Span | None:
    if single := _SINGLE_QUOTED.match(text, start):
        return Span(*single.span(1), name, single[1], "plain", level)
    if text.startswith('"', start) and (string := _JSON_STRING.match(text, start)):
        return Span(*string.span(1), name, _unescape(string[1]), "json", level)
    if bare and level == Level.UNKNOWN and (number := _NUMBER.match(text, start)):
        return Span(*number.span(), name, number[0], "plain", level)
    if not bare or level != Level.SURE:
        return None
    try:
        value, length = _JSON.raw_decode(text[start : start + 16384])
    except (ValueError, RecursionError):
        return None
    if not value or value is True:
        return None
    return Span(start, start + length, name, text[start : start + length], "plain", level)


def _unescape(string: str) -> str:
    try:
        return str(_JSON.decode(f'"{string}"'))
    except ValueError:
        return string


def _quoted(text: str, level_of: LevelOf) -> Iterator[Span]:
    """JSON members, and their kin in GraphQL, XML attributes and Python's reprs."""
    for pattern in (_QUOTED_NAME, _NAME_THEN_VALUE):
        end = 0
        for match in pattern.finditer(text):
            if match.start() >= end and (level := level_of(match[1])):
                bare = pattern is _NAME_THEN_VALUE or match[2] == '"'
                if span := _quoted_value(text, match.end(), match[1], level, bare):
                    end = span.end
                    yield span


def every_field(name: str) -> Level:
    return Level.UNKNOWN


def part_spans(text: str, level_of: LevelOf) -> Iterator[Span]:
    start = 0
    while match := _PART.search(text, start):
        start = match.end()
        if (level := level_of(match[1])) and (end := _PART_END.search(text, start)):
            yield Span(start, end.start(), match[1], text[start : end.start()], "plain", level)
            start = end.start()


def element_spans(text: str, level_of: LevelOf) -> Iterator[Span]:
    for match in _ELEMENT.finditer(text):
        if level := level_of(match[1]):
            raw = match[2].removesuffix("]]>") if match[2].strip() else ""
            start = match.start(2)
            yield Span(start, start + len(raw), match[1], html.unescape(raw), "xml", level)


def field_spans(text: str, level_of: LevelOf) -> Iterator[Span]:
    """The values of multipart, XML, JSON and form fields."""
    if "\n" in text:
        yield from part_spans(text, level_of)
    if "<" in text:
        yield from element_spans(text, level_of)
    if '"' in text or "'" in text:
        yield from _quoted(text, level_of)
    if "=" in text:
        yield from _pairs(text, level_of)


def json_spans(text: str) -> Iterator[Span]:
    """Every string and whole number, those in arrays too, under the last name before it."""
    name = "item"
    for match in _JSON_SCALAR.finditer(text):
        if match[2]:
            name = match[1][:100]
        elif match[1] is None:
            yield Span(*match.span(), name, match[0], "plain", Level.UNKNOWN)
        else:
            yield Span(*match.span(1), name, _unescape(match[1]), "json", Level.UNKNOWN)


def nested_spans(text: str, search: Callable[[str], list[Span]]) -> Iterator[Span]:
    """Credentials in a URL or in JSON that is itself the value of a field."""
    values = []
    if "%" in text:
        values += [(m, 0, unquote_plus(m[0])) for m in _ENCODED_VALUE.finditer(text) if "%" in m[0]]
    if "\\" in text:
        values += [(m, 1, _unescape(m[1])) for m in _JSON_STRING.finditer(text) if "\\" in m[1]]
    for match, group, decoded in values:
        for inner in search(decoded)[:100]:
            if not inner.secret:
                continue
            offset = match.start(group)
            found = list(value_spans(match[group], [inner.value]))
            for span in found:
                yield inner._replace(
                    start=offset + span.start, end=offset + span.end, encoding=span.encoding
                )
            if not found:
                yield Span(*match.span(group), "nested", match[group], "plain", Level.SURE)


def named_spans(text: str, names: Names, depth: int = 0) -> list[Span]:
    """Every field whose name may mean a credential, in order and each under a name of its own."""
    if not names.hinted(text):
        return []
    spans = [
        Span(*m.span(), "token", m[0], "plain", Level.SURE) for m in _RECOGNISABLE.finditer(text)
    ]
    if "@" in text:
        spans += [
            Span(*m.span(1), "@", m[1], "plain", Level.SURE) for m in _USERINFO.finditer(text)
        ]
    spans += field_spans(text, names.level)
    if depth < 2:
        spans += nested_spans(text, lambda inner: named_spans(inner, names, depth + 1))
    spans = [span for span in spans if span.value and not is_plain(span.name, span.value)]
    # Reversed, so that a field's own name wins over "token" for a key known by its prefix.
    return numbered(disjoint(reversed(spans)))


def numbered(spans: list[Span]) -> list[Span]:
    if len(spans) < 2:
        return spans
    seen: Counter[str] = Counter()
    for index, span in enumerate(spans):
        seen[span.name] += 1
        if seen[span.name] > 1:
            spans[index] = span._replace(name=f"{seen[span.name]}~{span.name}")
    return spans


@lru_cache(maxsize=256)
def forms(value: str) -> dict[str, str]:
    """Each distinct spelling of a value, with the name of its encoding."""
    return {encode(value): name for name, encode in reversed(ENCODINGS.items())}


def occurrences(text: str, part: str, whole_word: bool = False) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(part, end)) >= 0:
        end = start + len(part)
        if not (whole_word and _ALPHANUMERIC.search(text[start - 1 : start] + text[end : end + 1])):
            yield start, end


def value_spans(text: str, values: Iterable[str], whole_word: bool = False) -> Iterator[Span]:
    for value in values:
        for form, encoding in forms(value).items() if len(value) <= len(text) else ():
            if form in text:
                for found in occurrences(text, form, whole_word):
                    yield Span(*found, "", value, encoding, Level.SURE)


def disjoint(spans: Iterable[Span]) -> list[Span]:
    """In order; of overlapping spans the first stays, grown to cover the others."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
        elif span.end > kept[-1].end:
            kept[-1] = kept[-1]._replace(end=span.end)
    return kept


def blank(text: str, spans: Iterable[Span], mask: str = MASK) -> str:
    if not spans:
        return text
    pieces, position = [], 0
    for span in disjoint(spans):
        pieces.append(text[position : span.start])
        position = span.end
    return mask.join([*pieces, text[position:]])
