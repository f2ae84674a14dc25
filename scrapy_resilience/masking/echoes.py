"""Find a known secret in text, however a server has respelt it."""

from __future__ import annotations

import base64
import html
import re
import string
from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import lru_cache

from scrapy_resilience.masking.names import Level
from scrapy_resilience.masking.spans import Span, forms, occurrences

#: A shorter secret is found only as a whole word, and one under ``TOO_SHORT`` not at all.
UNMISTAKABLE = 8
TOO_SHORT = 4

_ESCAPE = re.compile(
    r"(?:%(?:25){0,3}|\\{1,8}(?:u00|x))([0-7][0-9a-fA-F])|\\{1,8}([/\"'])"
    r"|&(?:#\d{2,3}|#x[0-7][0-9a-fA-F]|amp|quot|apos|[lg]t);"
)
# The same length, so that offsets hold. A form writes a space as a plus.
_FOLD = str.maketrans(string.ascii_uppercase + "+", string.ascii_lowercase + " ")


class _Unescaped:
    """A text without escapes or letter case, and the way back to its offsets."""

    def __init__(self, text: str) -> None:
        self._positions: list[int] = []
        self._removed = [0]
        self.text = _ESCAPE.sub(self._unescape, text).translate(_FOLD)

    def _unescape(self, match: re.Match[str]) -> str:
        character = chr(int(match[1], 16)) if match[1] else match[2] or html.unescape(match[0])
        self._positions.append(match.start() - self._removed[-1])
        self._removed.append(self._removed[-1] + len(match[0]) - len(character))
        return character

    def original(self, position: int) -> int:
        return position + self._removed[bisect_left(self._positions, position)]


def _inside_base64(secret: bytes) -> Iterator[str]:
    """The characters that the secret alone decides, at each offset within a longer text."""
    for shift in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            encoded = encode(bytes(shift) + secret).decode()
            yield encoded[(shift * 4 + 2) // 3 : (shift + len(secret)) * 4 // 3]


@lru_cache(maxsize=4096)
def _spellings(secret: str) -> frozenset[str]:
    spellings = set(forms(secret))
    if len(secret) >= UNMISTAKABLE:
        spellings.update(_inside_base64(secret.encode(errors="backslashreplace")))
    return frozenset(_Unescaped(spelling).text for spelling in spellings)


def echo_spans(text: str, secrets: Collection[str]) -> Iterator[Span]:
    """Each span's value is the text as it stands, since its spelling cannot be reproduced."""
    if not secrets:
        return
    unescaped = _Unescaped(text)
    for secret in secrets:
        if not TOO_SHORT <= len(secret) <= len(text):
            continue
        for spelling in _spellings(secret):
            for found in occurrences(unescaped.text, spelling, len(secret) < UNMISTAKABLE):
                start, end = map(unescaped.original, found)
                yield Span(start, end, "", text[start:end], "plain", Level.SURE)
