"""The links that a barren page gave in its crawl, which its replay must not follow again.

A cursor or a signed link may differ each time that its page is fetched, so it cannot be looked up
among the requests that are done. Links are therefore counted by kind.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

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


def unfollowed(page: Request, output: list[Any], is_done: Callable[[Request], bool]) -> list[Any]:
    """What a replayed page has yielded, without the links that may be the crawl's."""
    #: By kind, how many of the crawl's links have not been recognized.
    missing: dict[int, int] = dict(page.meta[FOLLOWED_KEY])
    kept, unsure = [], []
    for link in output:
        is_link = isinstance(link, Request)
        # The callback may ask for its page again.
        if is_link and not (link.dont_filter and (link.url, link.body) == (page.url, page.body)):
            link.meta.pop(FOLLOWED_KEY, None)  # The spider may have copied the page's meta.
            if (kind := step_of(link.method, link.url)) in missing:
                if is_done(link):
                    missing[kind] -= 1
                else:
                    unsure.append((kind, link))
                continue
        kept.append(link)
    return kept + [link for kind, link in unsure if missing[kind] <= 0]
