"""What the journal calls a route: its host and its path, as in ``shop.example/product/*``."""

from __future__ import annotations

from functools import lru_cache
from urllib.parse import urlsplit

from scrapy_resilience.crawl.extension import route_of


@lru_cache(maxsize=128)  # Each page is asked for twice.
def route_name(url: str) -> str:
    return _host(url.partition("//")[2].partition("/")[0]) + route_of(url)


@lru_cache(maxsize=512)
def _host(netloc: str) -> str:
    return urlsplit(f"//{netloc}").hostname or ""
