"""The links that a barren page gave in its crawl, which its replay must not follow again.

A cursor or a signed link may differ each time that its page is fetched, so it cannot be looked up
among the requests that are done. Links are therefore counted by kind.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from scrapy import Request

from scrapy_resilience.journal.logins import step_of

#: In the ``meta`` of a barren page's entry: pairs of a kind of link and how many the page gave.
FOLLOWED_KEY = "resilience_followed"
MAX_LINKS, MAX_KINDS = 5000, 20

#: Methods and URLs.
Links = list[tuple[str, str]]


def count_kinds(links: Links) -> list[list[int]]:
    """Those that most often carry a cursor are counted first."""
    ordered = sorted(links, key=lambda link: link[0] == "GET" and "?" not in link[1])
    return [list(pair) for pair in Counter(step_of(*link) for link in ordered).items()][:MAX_KINDS]


class Followed:
    """Sorts what a replayed page yields."""

    def __init__(self, page: Request | None, is_done: Callable[[Request], bool]) -> None:
        self._page, self._is_done = page, is_done
        #: By kind, how many of the crawl's links have not been recognized.
        self._missing: dict[int, int] = dict(page.meta.get(FOLLOWED_KEY, ())) if page else {}
        self._held: list[tuple[int, Request]] = []
        self.dropped = 0

    def passes(self, link: object) -> bool:
        page = self._page
        if not page or not self._missing or not isinstance(link, Request):
            return True
        if link.dont_filter and (link.url, link.body) == (page.url, page.body):
            return True  # The callback asks for its page again.
        link.meta.pop(FOLLOWED_KEY, None)  # The spider may have copied the page's meta.
        kind = step_of(link.method, link.url)
        if kind not in self._missing:
            return True
        if self._is_done(link):
            self._missing[kind] -= 1
            self.dropped += 1
        else:
            self._held.append((kind, link))
        return False

    def new_links(self) -> list[Request]:
        """Those that cannot be one of the crawl's under another URL. Ask once, at the end."""
        new = [link for kind, link in self._held if self._missing[kind] <= 0]
        self.dropped += len(self._held) - len(new)
        return new
