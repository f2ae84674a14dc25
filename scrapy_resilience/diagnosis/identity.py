"""Whether a request acts in somebody's name."""

from __future__ import annotations

import re

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.diagnosis.submissions import Submission
from scrapy_resilience.masking.names import DEFAULT_NAMES, Level, is_plain, looks_secret

#: Secrets that every visitor is given, or that are not meant for the site.
_ANYONES = re.compile(
    r"[cx]srf|forgery|verification|authenticity|captcha|turnstile|waf|^_token$|^form_?(?:key|token)$"
    r"|^proxy-|^cookie$|consent|guest|anonym|visitor",
    re.I,
)
#: The cookies that frameworks and firewalls set on the first page, login or not.
_AUTOMATIC_COOKIE = re.compile(
    r"phpsessid|jsessionid|asp\.?(?:net_)?sessionid|cftoken|(?:connect\.|dw)?sid$|s?sess[0-9a-f]{32}"
    r"|(?!user|auth|login).+[_-]session$|.*cookie",
    re.I,
)
_LOGIN_COOKIE = re.compile(r"logged_?in|remember|aspxauth|identity", re.I)


def has_credential(request: Request, submission: Submission) -> bool:
    """Whether it carries a key, a token, a password or the cookie of a login."""
    headers = [(name.decode("latin-1"), _header(request, name)) for name in request.headers]
    fields = [(each.name, each.value) for each in submission.parameters]
    return (
        urlparse_cached(request).username is not None
        or any(_is_credential(*pair) for pair in (*headers, *fields, *_own_cookies(request)))
        or any(
            _LOGIN_COOKIE.search(name)
            or (_is_credential(name, value) and not _AUTOMATIC_COOKIE.match(name))
            for name, value in _sent_cookies(request)
        )
    )


def has_password(submission: Submission) -> bool:
    return any(each.value and _level(each.name) is Level.SURE for each in submission.parameters)


def _is_credential(name: str, value: str) -> bool:
    if not value or _ANYONES.search(name):
        return False
    level = _level(name)
    if level is Level.SURE:
        return not is_plain(name, value)
    return level is Level.MAYBE and looks_secret(name, value)


def _level(name: str) -> Level:
    return DEFAULT_NAMES.level(name[-100:])  # It remembers the names that it is given.


def _header(request: Request, name: bytes) -> str:
    return b"; ".join(request.headers.getlist(name)).decode("latin-1")


def _own_cookies(request: Request) -> list[tuple[str, str]]:
    """A spider that sets a session's cookie itself has it from a login."""
    cookies = request.cookies
    if isinstance(cookies, dict):
        return [(str(name), str(value)) for name, value in cookies.items()]
    return [(str(each.get("name")), str(each.get("value"))) for each in cookies]


def _sent_cookies(request: Request) -> list[tuple[str, str]]:
    pairs = (each.partition("=") for each in _header(request, b"Cookie").split(";"))
    return [(name.strip(), value) for name, _, value in pairs]
