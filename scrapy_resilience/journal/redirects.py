"""What a request that follows a redirect says of the page that the spider asked for."""

from __future__ import annotations

from scrapy import Request

from scrapy_resilience.crawl.extension import state
from scrapy_resilience.journal.sources import written_origin

_OF_REDIRECTS = ("redirect_urls", "redirect_reasons", "redirect_times", "redirect_ttl")


def is_detour(request: Request) -> bool:
    """It leads to a login form or a notice, and the wanted page has been recorded as lost."""
    return "detour" in state.of(request)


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
