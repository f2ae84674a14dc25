"""Challenges and block pages of bot managers, told from pages that only embed their scripts."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from scrapy_resilience.diagnosis.documents import MAX_BODY_BYTES, read_page
from scrapy_resilience.diagnosis.header_names import CHALLENGES
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.patterns import regex

#: A successful page is searched for markers only up to this size, or if its title is known.
MAX_UNTITLED_BYTES = 8 * 1024
_TITLE_BYTES = 1024
#: A challenge has fewer links, so most pages are spared the search after their menu.
_MAX_LINKS = 12

#: Statuses that are in no standard, and that one site or host turns crawlers away with.
_STATUSES = {430: "shopify", 999: "linkedin"}


class _Page(NamedTuple):
    vendor: str
    #: All of these are in the page, and in no page that the vendor merely protects.
    markers: tuple[bytes, ...]
    #: The first marker is text for the reader, so it may be visible.
    spoken: bool = False
    #: A challenge has a sentence or two to read. A page with more characters is content.
    max_text: int = 500


_PAGES = (
    _Page("cloudflare", (b"window._cf_chl_opt",)),
    _Page("cloudflare", (b"cf-browser-verification", b"/cdn-cgi/")),
    _Page("cloudflare", (b"Attention Required! | Cloudflare</title>", b"cf-error-details")),
    _Page("datadome", (b"captcha-delivery.com", b"var dd=")),
    _Page("datadome", (b"captcha-delivery.com", b"var dd =")),
    _Page("datadome", (b"ct.captcha-delivery.com/c.js",)),
    _Page("datadome", (b"ct.captcha-delivery.com/i.js",)),
    _Page("aws_waf", (b"window.gokuProps", b"awswaf.com")),
    _Page("akamai", (b"/_sec/", b"bm-verify")),
    _Page("akamai", (b"/_sec/cp_challenge/", b"sec-cpt-if")),
    _Page("akamai", (b"sec-if-cpt-container",)),
    _Page("akamai", (b">Access Denied</", b"Reference&#32;&#35;18&#46;")),
    _Page("akamai", (b"Reference #18.", b">Access Denied</"), spoken=True),
    _Page("vercel", (b">Vercel Security Checkpoint</title>",)),
    # It explains itself at length, and the site may add its imprint.
    _Page("anubis", (b'<script id="anubis_challenge"',), max_text=4000),
    _Page("anubis", (b'<script id="anubis_version"', b"/anubis/static/img/"), max_text=4000),
    _Page("fastly", (b"/_fs-ch-", b">Client Challenge</title>")),
    _Page("imperva", (b"Incapsula incident ID", b"/_Incapsula_Resource?"), spoken=True),
    _Page(
        "imperva", (b"/_Incapsula_Resource?", b'<META NAME="robots" CONTENT="noindex,nofollow">')
    ),
    _Page("perimeterx", (b"px-captcha", b">Access to this page has been denied"), max_text=1500),
    _Page("perimeterx", (b"px-captcha", b">Robot or human?</title>")),
    _Page("siteground", (b";/.well-known/sgcaptcha/",)),
    _Page("sucuri", (b"sucuri_cloudproxy_js",)),
    _Page("amazon", (b"/errors/validateCaptcha", b"<form")),
    _Page("f5", (b"Your support ID is", b">Request Rejected</title>"), spoken=True),
)
#: Markers that count on an error status only. Mostly the answers to API calls.
_ERROR_PAGES = (
    _Page("datadome", (b"captcha-delivery.com/captcha/",)),
    _Page("datadome", (b"captcha-delivery.com/interstitial/",)),
    _Page("datadome", (b"captcha-delivery.com", b"initialCid")),
    _Page("akamai", (b'"sec-cp-challenge"',)),
    _Page("akamai", (b'"cpr_chlge"',)),
    _Page("imperva", (b"Incapsula incident ID",)),
    _Page("perimeterx", (b"px-captcha", b"_pxAppId")),
    _Page("perimeterx", (b'"blockScript"', b'"appId"')),
)
#: A piece of each of _PAGES that may come without a known title. Long ones are found faster.
_HINTS = (
    b"window._cf_chl_opt",
    b"captcha-delivery.com",
    b"window.gokuProps",
    b"sec-if-cpt-container",
    b"/_sec/",
    b'<script id="anubis_',
    b"/_fs-ch-",
    b"/_Incapsula_Resource?",
    b"/.well-known/sgcaptcha/",
    b"/errors/validateCaptcha",
)
_TITLE = regex(
    rb"<(?:title|TITLE)>\s*(?:Just a moment|Attention Required|Access Denied|Human Verification"
    rb"|Vercel Security Checkpoint|Challenge Validation|Client Challenge|Robot or human"
    rb"|You are being redirected|Request Rejected"
    rb"|Access to this page has been denied|[^<]*</title>\s*<link [^<]*/\.within\.website/)"
)
_ADDRESS = regex(
    r"(?:https?:)?//(?:[\w-]+\.)*"
    r"(?:(?P<datadome>captcha-delivery\.com)|(?P<aws_waf>(?:token|captcha)\.awswaf\.com))(?:[:/?]|$)"
    r"|(?:(?:https?:)?//[^/?#]*)?/(?:(?P<cloudflare>cdn-cgi/(?:challenge-platform/|l/chk_))"
    r"|(?P<akamai>_sec/(?:cp_challenge|verify))|(?P<vercel>\.well-known/vercel/security/)"
    r"|(?P<anubis>\.within\.website/\?redir=)|(?P<siteground>\.well-known/sgcaptcha/))"
)


def challenge_in_headers(headers: ResponseHeaders, status: int, body: bytes) -> str | None:
    for role, (values, vendor) in CHALLENGES.items():
        if (headers.get(role) or "").strip().lower() in values:
            return vendor
    # DataDome doesn't document this header, so it can't outweigh a page full of content.
    flagged = headers.get("x-dd-b") not in (None, "", "0")
    return "datadome" if flagged and (status >= 300 or len(body) <= MAX_UNTITLED_BYTES) else None


def challenge_at(address: str | None) -> str | None:
    match = _ADDRESS.match(address) if address else None
    return match.lastgroup if match else None


def challenge_in_error(body: bytes, headers: ResponseHeaders, status: int) -> str | None:
    if status in _STATUSES:
        return _STATUSES[status]
    # Akamai's edge names itself only on answers of its own. A site may word one as a rate limit.
    if status == 403 and headers.get("server") == "AkamaiGHost" and b"Rate Threshold" not in body:
        return "akamai"
    if status in (404, 410) or len(body) > 4 * MAX_BODY_BYTES:
        return None
    page = _matching(body, on_error=True)
    return page.vendor if page else None


def challenge_in_page(body: bytes, headers: ResponseHeaders, url: str) -> str | None:
    """Who served this successful page, if it is a challenge with nothing else to read."""
    if len(body) > MAX_BODY_BYTES:
        return None
    if vendor := challenge_at(url):
        return vendor
    if not _TITLE.search(body, 0, _TITLE_BYTES) and not (
        len(body) <= MAX_UNTITLED_BYTES
        and len(body.split(b"<a ", _MAX_LINKS)) <= _MAX_LINKS
        and max(map(body.find, _HINTS)) >= 0
    ):
        return None
    page = _matching(body, on_error=False)
    if page is None or (shown := read_page(body, headers.get("content_type"))) is None:
        return None
    is_quoted = not page.spoken and page.markers[0].decode() in shown.text
    has_content = len(shown.text) > page.max_text or shown.selector.xpath("//article|//nav")
    return None if is_quoted or has_content else page.vendor


@lru_cache(maxsize=32)  # A site that fails mostly sends the same page each time.
def _matching(body: bytes, *, on_error: bool) -> _Page | None:
    for page in _PAGES + _ERROR_PAGES if on_error else _PAGES:
        if page.markers[0] in body and all(map(body.__contains__, page.markers)):
            return page
    return None
