"""The secrets that this process was told of, wherever they turn up."""

from __future__ import annotations

from collections.abc import Collection

_secrets: dict[str, None] = {}


def remember(value: str) -> None:
    _secrets[value] = None


def is_hidden(value: str) -> bool:
    return value in _secrets


def hidden() -> Collection[str]:
    return _secrets.keys()
