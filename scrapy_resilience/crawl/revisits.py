"""URLs that the spider itself asks for more than once.

It expects another answer each time: the next part of a list, or the results of the session's latest
search. So fetching one again, or breaking it off, might take an answer that the spider needs.
"""

from __future__ import annotations

from scrapy import Request

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import state

#: The latest URLs among which a repeat is noticed.
RECENT = 1024


class Revisits:
    def __init__(self) -> None:
        #: Whether each has come again, by its hash. The latest last.
        self._urls: dict[int, bool] = {}

    def note(self, request: Request) -> None:
        noted = state.of(request)
        # Any other is a copy of ours, or would not get past the dupefilter twice.
        if request.method == "GET" and not noted.get("failed_at"):
            key = hash(request.url)
            self._urls[key] = self._urls.pop(key, None) is not None
            trim(self._urls, RECENT)

    def __contains__(self, url: str) -> bool:
        return self._urls.get(hash(url), False)
