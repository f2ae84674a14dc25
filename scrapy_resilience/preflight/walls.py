"""Answers that a crawl takes as they come, but that show a probe to have missed its page."""

from __future__ import annotations

import re
from dataclasses import replace

from scrapy.http import HtmlResponse, Response

from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.redirects import purpose_of
from scrapy_resilience.patterns import regex

WALLS = {
    "login": (Kind.AUTH, "login wall"),
    "maintenance": (Kind.TRANSIENT, "maintenance page"),
    "block": (Kind.BLOCKED, "block page"),
}
#: Many a healthy page has a login form in its header, beside more text or links than this.
MAX_TEXT, MAX_LINKS = 500, 5
_ASKS = regex(r"\b(?:log|sign)[ -]?[io]n\b|anmeld|connexion|iniciar sesi|登录|ログイン", re.I)


def behind_wall(target: str, response: Response, diagnosis: Diagnosis) -> Diagnosis:
    """``response`` ends the redirects from ``target``, which may itself be a login page."""
    if diagnosis.kind is not Kind.OK:
        return diagnosis
    unfollowed = response.headers.get("Location") if response.status >= 300 else None
    purpose = purpose_of(unfollowed.decode("latin-1") if unfollowed else response.url)
    if purpose is None and _is_login_form(response):
        purpose = "login"
    if purpose is None or purpose == purpose_of(target):
        return diagnosis
    kind, code = WALLS[purpose]
    return replace(diagnosis, kind=kind, code=code)


def _is_login_form(page: Response) -> bool:
    if not isinstance(page, HtmlResponse) or not page.css("input[type=password]"):
        return False
    text = page.xpath("//body//text()[not(ancestor::script|ancestor::style)]").getall()
    bare = len(" ".join(" ".join(text).split())) <= MAX_TEXT and len(page.css("a")) <= MAX_LINKS
    headings = page.xpath("concat(/html/head/title, ' ', //h1)").get("")
    return bare or bool(_ASKS.search(headings))
