"""What a redirect's target is for, told from its address alone."""

from __future__ import annotations

import re
from typing import Literal

Purpose = Literal["login", "maintenance", "block"]

_PAGES: dict[Purpose, re.Pattern[str]] = {
    "block": re.compile(r"/(?:blocked|banned|captcha|access-denied)(?:[/.?]|$)", re.I),
    "maintenance": re.compile(r"/maintenance(?:[/.?]|$)", re.I),
    "login": re.compile(r"/(?:log|sign)[_-]?in(?:[/.?]|$)", re.I),
}


def purpose_of(location: str) -> Purpose | None:
    """Say whether ``location`` is a page that stands in for the one that was asked for."""
    return next((purpose for purpose, page in _PAGES.items() if page.search(location)), None)
