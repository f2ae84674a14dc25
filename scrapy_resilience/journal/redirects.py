"""What a request that follows a redirect says of the page that the spider asked for."""

from __future__ import annotations

from collections.abc import Callable

from scrapy import Request

from scrapy_resilience.crawl.extension import state
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.journal.sources import written_origin
from scrapy_resilience.signals import Outcome

_OF_REDIRECTS = ("redirect_urls", "redirect_reasons", "redirect_times", "redirect_ttl")
_DEAD_ENDS = (Kind.BLOCKED, Kind.AUTH, Kind.PERMANENT)


def wanted(request: Request) -> Request:
    """The request before its redirects, whose target may have been a stand-in."""
    url = state.wanted_url(request)
    if url is None:
        return request
    meta = {key: value for key, value in request.meta.items() if key not in _OF_REDIRECTS}
    original: Request = request.replace(url=url, meta=meta)
    if written_origin(original) != written_origin(request):
        for name in ("Cookie", "Authorization"):  # Those are for the other host.
            original.headers.pop(name, None)
    return original


def to_replay(
    request: Request,
    diagnosis: Diagnosis | None,
    outcome: str,
    is_repeatable: Callable[[Request], bool],
) -> Request:
    """Mostly the wanted page, since a redirect may lead to a challenge or a link that expires."""
    original = wanted(request)
    if original is request or outcome == Outcome.UNSCRAPED:
        return original
    if not is_repeatable(original):  # It has been carried out.
        return request
    # On the way to another host Scrapy has dropped the first one's credentials.
    may_heal = not (diagnosis and diagnosis.kind in _DEAD_ENDS)
    return request if may_heal and written_origin(original) != written_origin(request) else original
