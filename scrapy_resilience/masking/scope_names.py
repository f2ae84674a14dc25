"""Decide how a scope that the user has named is shown and stored: its name may be an API key."""

from __future__ import annotations

import re
from functools import lru_cache

from scrapy_resilience.digests import digest
from scrapy_resilience.masking.names import HIDDEN
from scrapy_resilience.masking.shapes import is_sayable

SCOPE = "resilience_scope"

_WORD = r"(?:(?:[A-Za-z][a-z]{0,14}|[A-Z]{1,3})\d{0,4}|\d{1,4})"
_PLAIN_NAME = re.compile(rf"{_WORD}(?:[ ._:/-]+{_WORD}){{0,5}}")
_HASHED_NAME = re.compile(r"scope-[0-9a-f]{10}")
_ADDRESS = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b(?::\d{1,5})?|(?<=[a-z]):\d{2,5}\b|https?://")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,14}){0,3}|[A-Z]{1,8})?\d*")
_TELLTALE = re.compile(r"secret|passw|letmein|changeme|qwert|hunter2|^[a-z]+123", re.IGNORECASE)
#: As licence keys and app passwords are written.
_BLOCKS = re.compile(r"(\w{4}[ -]){2,}\w{4}|(\w{5}[ -]){3,}\w{5}")


def shown_name(chosen: str) -> str:
    """The name itself if it is plainly a label, and else a hash of it."""
    return chosen if _is_label(chosen) and chosen not in HIDDEN else hashed_name(chosen)


def hashed_name(chosen: str) -> str:
    """A name that is hashed already stays, so a replay that has only the hash finds its scope."""
    return chosen if _HASHED_NAME.fullmatch(chosen) else f"scope-{digest(chosen)[1:]}"


@lru_cache(maxsize=1024)
def _is_label(chosen: str) -> bool:
    return len(chosen) <= 64 and bool(_PLAIN_NAME.fullmatch(chosen)) and not may_be_key(chosen)


def may_be_key(chosen: str) -> bool:
    """False for words, hosts and small numbers, which a spider may also read as data."""
    if _HASHED_NAME.fullmatch(chosen):
        return False
    if chosen in HIDDEN or _TELLTALE.search(chosen) or _BLOCKS.fullmatch(chosen):
        return True
    rest = _ADDRESS.sub(" ", chosen)
    groups = [group for group in re.findall(r"[^\W_]+", rest) if group.isascii()]
    return (
        sum(map(str.isdigit, rest)) > 5
        or sum(not group.isalpha() and not group.isdigit() for group in groups) > 2
        or not all(map(_WORDS.fullmatch, groups))
        or not all(is_sayable(word) for word in re.findall(r"[A-Z]?[a-z]{5,}|[A-Z]{5,}", rest))
    )
