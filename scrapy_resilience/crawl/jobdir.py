"""Whether ``JOBDIR`` can be resumed, and the servers' waits that a resumed crawl still honours."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy_resilience.crawl import clock

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

VERSION = 1


def lasting(crawler: Crawler) -> Path | None:
    """``JOBDIR``, if a later run can resume it.

    Scrapy Cloud gives each job a temporary one, only to keep its queue out of memory.
    """
    if not (folder := crawler.settings.get("JOBDIR")):
        return None
    is_temporary = "SHUB_JOBKEY" in os.environ and Path(folder).name.startswith("jobdata-")
    return None if is_temporary else Path(folder)


def _path(crawler: Crawler) -> Path | None:
    folder = lasting(crawler)
    return folder and folder / "resilience.json"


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
