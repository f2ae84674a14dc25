"""A spider's arguments for a replay, and as a hash that tells whether two runs crawled the same."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from datetime import date
from enum import Enum
from pathlib import PurePath

from scrapy_resilience.masking.fields import member_fields
from scrapy_resilience.masking.names import Names

#: Levels of lists and dicts within an argument that are compared.
MAX_DEPTH = 6
#: Characters of the longest argument that is kept.
MAX_KEPT = 2000


def arguments_digest(arguments: Mapping[str, object], names: Names) -> str:
    """The same for arguments that ask for the same data.

    Keys may change between runs, and so does Scrapyd's ``_job``, so those are left out. Only its
    name shows a key: a value that looks like one may as well be the ID of what is crawled.
    """
    kept = sorted(
        (name, _comparable(value, names, MAX_DEPTH))
        for name, value in arguments.items()
        if not name.startswith("_") and not _is_credential(name, value, names)
    )
    # Short, so that it says little of a password that was not recognised.
    return hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:5]


def storable_arguments(arguments: Mapping[str, object], names: Names) -> dict[str, str | None]:
    """Each as JSON, or None if it is no plain data or may hold a credential."""
    return {
        name: _storable(name, value, names)
        for name, value in arguments.items()
        if not name.startswith("_")
    }


def without_credentials(
    arguments: Mapping[str, str | None], shown: Callable[[object], str | None], sent: list[str]
) -> dict[str, str | None]:
    """Withhold those that ``shown`` masks or that hold a ``sent`` password, whatever their name."""

    def is_clean(text: str) -> bool:
        return shown(text) == text and not any(value in str(json.loads(text)) for value in sent)

    return {name: text if text and is_clean(text) else None for name, text in arguments.items()}


def _storable(name: str, value: object, names: Names) -> str | None:
    try:
        text = json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return None
    if name.isdecimal() or len(text) > MAX_KEPT or json.loads(text) != value:
        return None
    fields = member_fields("", {name: value}, names)
    return None if names.level(name) or any(field.secret for field in fields) else text


def _is_credential(name: str, value: object, names: Names) -> bool:
    return bool(names.level(name)) and any(
        field.secret for field in member_fields("", {name: value}, names)
    )


def _comparable(value: object, names: Names, depth: int) -> str:
    """An object such as a connection differs in every run, so only its class counts."""
    if value is None or isinstance(value, str | int | float | date | PurePath | Enum | range):
        return str(value)
    if not depth or not isinstance(value, dict | list | tuple | set | frozenset):
        return type(value).__name__
    if isinstance(value, dict):
        value = [pair for pair in value.items() if not _is_credential(str(pair[0]), pair[1], names)]
    parts = [_comparable(each, names, depth - 1) for each in value]
    return json.dumps(sorted(parts) if isinstance(value, set | frozenset) else parts)
