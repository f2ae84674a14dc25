"""Keeping a dict from growing with the crawl."""

from __future__ import annotations

from typing import Any


def trim(entries: dict[Any, Any], most: int) -> None:
    """Drop the entries that were put in first, until at ``most`` so many are left."""
    while len(entries) > most:
        del entries[next(iter(entries))]
