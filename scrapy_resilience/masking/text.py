"""Make text safe to show."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from scrapy_resilience.masking.echoes import echo_spans
from scrapy_resilience.masking.fields import Field, request_fields, with_parts
from scrapy_resilience.masking.inference import credential_spans
from scrapy_resilience.masking.names import DEFAULT_NAMES, HIDDEN, Level, Names
from scrapy_resilience.masking.spans import Span, blank, occurrences, value_spans

if TYPE_CHECKING:
    from scrapy import Request

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
_LINE_BREAK = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]+")
# Controls, marks that reorder a line, and halves of surrogate pairs. Scripts need the joiners.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, without terminal escapes or control characters."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub("", _LINE_BREAK.sub(" ", _ESCAPE_SEQUENCE.sub("", text)))


def hide(value: str) -> None:
    """Keep this value out of all that is masked from now on, whichever request it came with.

    So too the parts that a server may quote alone, such as the token of ``Bearer token``.
    """
    if (value := value.strip()) and value not in HIDDEN:
        HIDDEN[value] = None
        for part in with_parts(Field("", value, Level.SURE)):
            if part.name == "#token" or part.distinctive:
                hide(part.value)


def mask_url(url: str) -> str:
    """Replace a URL's user, password and credential parameters with ``***``."""
    if "://" not in url and "@" in url:  # A proxy may be given without a scheme.
        return mask_url(f"x://{url}").removeprefix("x://")
    return scrub_fields(url, ())


def scrub(text: str, request: Request) -> str:
    """Mask the request's credentials in ``text``, and anything there that is named like one."""
    return scrub_fields(text, request_fields(request))


def scrub_fields(text: str, fields: Iterable[Field], names: Names = DEFAULT_NAMES) -> str:
    spans = [span for span in credential_spans(text, names) if span.secret]
    distinctive = set(HIDDEN)
    for field in fields:
        if not isinstance(field.value, str):
            continue
        if field.distinctive:
            distinctive.add(field.value)
            spans += value_spans(text, [field.value])
        elif field.secret and len(field.value) >= (4 if field.level >= Level.SURE else 8):
            spans += value_spans(text, [field.value], whole_word=True)
    spans += echo_spans(text, distinctive)
    for value in distinctive:
        spans += _cut_short(text, value)
    return blank(text, spans)


def _cut_short(text: str, value: str) -> Iterator[Span]:
    """The start of a value, where the text or the server's quotation of it was truncated."""
    for start, end in occurrences(text, value[:8]) if len(value) > 8 else ():
        while end < len(text) and end - start < len(value) and text[end] == value[end - start]:
            end += 1
        if end == len(text) or text.startswith(("...", "…", "*"), end):
            yield Span(start, end, "", value, "plain", Level.SURE)
