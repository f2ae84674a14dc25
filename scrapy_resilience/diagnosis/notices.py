"""A site's own short page that turns a crawler away, told from a page that is about refusals."""

from __future__ import annotations

import re
from urllib.parse import unquote

from scrapy.http import Response

from scrapy_resilience.diagnosis import vendors
from scrapy_resilience.diagnosis.documents import read_page
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.messages import TOO_MANY_REQUESTS
from scrapy_resilience.diagnosis.vendors import Meaning, plain
from scrapy_resilience.patterns import regex

#: A page is parsed only if a title or a heading in this many bytes hints at a refusal.
_HEAD_BYTES = 2048
_MAX_TEXT = 500
_MAX_LINKS = 5

_HEADING = regex(rb"<(?:title|h1|TITLE|H1)\b[^<>]{0,99}>([^<]{3,200})<")
_HINT = regex(rf"{TOO_MANY_REQUESTS}|limit|429|bot\b|human|captcha|unusual|pardon|threshold")
_TITLE, _FIRST_HEADING = "normalize-space(/html/head/title)", "normalize-space(//h1)"
#: Between a title and the site's name. After a colon comes a subtitle, which is content.
_SEPARATOR = regex(r" [-|/:\u2013\u2014\u00b7\u2022]+ ")
#: Whole titles, in the spelling of plain(). "Access denied" is what healthy sites tell a guest.
_TITLES = {
    vendors.LIMITED: regex(
        r"(?:http)?(?:error)?(?:429)?(?:error)?(?:sorry|oops)?"
        rf"(?P<name>{TOO_MANY_REQUESTS.replace(' ', '')}"
        r"|(?:api|request)?rate(?:limit|threshold)(?:exceeded|reached)"
        r"|requestlimit(?:exceeded|reached)|(?:you(?:are|re|have|ve)(?:being|been))?ratelimited)"
        r"(?:error)?(?:429)?(?:(?:please)?(?:slowdown|tryagainlater))?|(?:http)?error429|429error"
    ),
    vendors.BLOCKED: regex(
        r"(?P<name>(?:ro|anti)?bot(?:check|verification)|areyoua(?:ro)?bot|robotorhuman"
        r"|human(?:check|verification)|captcha(?:required|check|challenge|verification)"
        r"|(?:please)?(?:verify|confirm|prove)(?:that)?you(?:are|re)(?:a?human|nota(?:ro)?bot)"
        r"|unusualtraffic(?:detected)?|pardonourinterruption)"
    ),
}
#: What only a page that is meant to be read, shared or indexed has.
_CONTENT = (
    "//article|//nav|//time|//*[@itemscope]|//meta[@property='og:title' or @name='author']"
    f"|//script[@type='application/ld+json']|(//a[@href])[{_MAX_LINKS + 1}]"
)


def notice_in_page(response: Response, body: bytes, headers: ResponseHeaders) -> Meaning | None:
    """What the page means, if a refusal is its whole title and there is little else to it."""
    headings = b" ".join(_HEADING.findall(body, 0, _HEAD_BYTES))
    if not _HINT.search(headings.decode(errors="replace").lower()):
        return None
    page = read_page(body, headers.get("content_type"))
    if page is None or len(page.text) > _MAX_TEXT or page.selector.xpath(_CONTENT):
        return None
    title, heading = (page.selector.xpath(path).get("") for path in (_TITLE, _FIRST_HEADING))
    parts = _SEPARATOR.split(title)
    if len(parts) > 1 and not page.text:
        return None  # An application's shell, whose content is still to come.
    if page.text.startswith(heading):
        parts.append(heading)
    for meaning, pattern in _TITLES.items():
        if match := next(filter(None, map(pattern.fullmatch, map(plain, parts))), None):
            return None if _was_asked_for(match["name"], response) else meaning
    return None


def _was_asked_for(name: str | None, response: Response) -> bool:
    """Whether the spider's URL names the page: a glossary's entry, or a search for the words."""
    redirected = response.request.meta.get("redirect_urls") if response.request else None
    url = unquote(redirected[0] if redirected else response.url)
    # Not "/products/429", which is refused like the products on either side of it.
    about_status = re.search(r"(?:http|status|code|error).{0,9}429\b", url.split("/", 3)[-1])
    return bool(about_status or (name and name in plain(url)))
