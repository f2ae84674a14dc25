"""Keeping the servers' waits in ``JOBDIR``, so that a resumed crawl still honours them."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy_resilience.crawl import clock

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

VERSION = 1


def _path(crawler: Crawler) -> Path | None:
    folder = crawler.settings.get("JOBDIR")
    return Path(folder, "resilience.json") if folder else None


def load_waits(crawler: Crawler) -> dict[str, float]:
    path = _path(crawler)
    if path is None or not path.exists():
        return {}
    try:
        waits = json.loads(path.read_bytes())["waits"]
        return {name: float(until) for name, until in waits.items() if until > clock.now()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        logger.warning("Ignoring the waits in %s, which cannot be read: %r", path, error)
        return {}


def save_waits(crawler: Crawler, waits: Callable[[], dict[str, float]]) -> None:
    path = _path(crawler)
    if path is None:
        return
    pending = waits()
    try:
        if pending or path.exists():
            path.write_text(json.dumps({"version": VERSION, "waits": pending}), encoding="utf-8")
    except OSError as error:
        logger.warning("The servers' waits could not be saved in %s: %s", path, error)
