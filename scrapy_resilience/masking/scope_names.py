"""Decide how a scope that the user has named is shown and stored."""

from __future__ import annotations

import hashlib
import re

from scrapy_resilience.masking.known import is_hidden

_WORD = r"(?:(?:[A-Za-z][a-z]{0,14}|[A-Z]{1,3})\d{0,4}|\d{1,4})"
_PLAIN_NAME = re.compile(rf"{_WORD}(?:[ ._:/-]+{_WORD}){{0,5}}")


def shown_name(chosen: str) -> str:
    """The name itself, or a hash of it if it may be the API key that the scope stands for."""
    if len(chosen) <= 64 and _PLAIN_NAME.fullmatch(chosen) and not is_hidden(chosen):
        return chosen
    return "scope-" + hashlib.sha256(chosen.encode(errors="replace")).hexdigest()[:10]
