"""What the journal calls a route: its host and its path, as in ``shop.example/product/*``."""

from __future__ import annotations

import re
from functools import lru_cache

from scrapy_resilience.crawl.extension import route_of

# As ``urlsplit`` reads it, which is many times slower.
_HOST = re.compile(r"//(?:[^/?#]*@)?(?:\[([^\]]*)|([^:/?#]*))")


@lru_cache(maxsize=128)  # Each page is asked for twice.
def route_name(url: str) -> str:
    host = _HOST.search(url)
    return ((host[1] or host[2] or "").lower() if host else "") + route_of(url)
