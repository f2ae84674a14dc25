"""Tell on whose account a request is sent."""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

from scrapy_resilience.masking.fields import as_text, cookie_pairs, given_cookie_pairs, header_lines
from scrapy_resilience.masking.names import (
    DEFAULT_NAMES,
    HIDDEN,
    Level,
    is_plain,
    looks_secret,
    snake_case,
)
from scrapy_resilience.masking.roles import Role, role_of
from scrapy_resilience.masking.shapes import is_jwt, is_opaque, is_vendor_key, unpacked
from scrapy_resilience.masking.submissions import Submission

if TYPE_CHECKING:
    from scrapy import Request

#: Secret, maybe, but they belong to one request, one visit or the proxy, and not to an account.
_NOT_AN_ACCOUNT = re.compile(
    r"cookie|[cx]srf|forgery|verification|authenticity|captcha|turnstile|proxy|zyte|crawlera"
    r"|sign|hmac|proof|nonce|assertion|dpop|(^|_)sig$|sess(ion)?_?id|(^|_)(sid|session|t?otp)$"
    r"|_security_token|(client|lock|device|visitor|consistency|state|cart|waf)_token"
)
_KEY_ID_NAMES = re.compile(r"(key_pair|google_access|api_key|algolia_application)_id$")
#: In a header that signs its request, the parameters that say who signed.
_SIGNER = re.compile(
    r"\b(?:Credential|oauth_consumer_key|oauth_token|keyId|username|id|client_token|api_?key"
    r"|access_?key|token)=\"?([^\",;/\s]+)",
    re.IGNORECASE,
)
_SIGNED = re.compile(r"(?:signature|nonce|mac|response)=[^=]", re.IGNORECASE)
#: These schemes are followed by ``key ID:signature``.
_SIGNING_SCHEME = re.compile(r"aws|oss|acs|sharedkey\w*|.*hmac.*|apiauth")
#: Beside these, a ``token`` is the signature of one link.
_EXPIRY = re.compile(r"(?:^|&)(?:expires?|expiry|exp|e|validto|deadline)=\d{10}", re.IGNORECASE)

#: Secrets that every visitor is given, or that are not meant for the site.
_ANYONES = re.compile(
    r"[cx]srf|forgery|verification|authenticity|captcha|turnstile|waf|consent|guest|visitor"
    r"|anonym|(^|[_-])anon|(^|\[)_token\]?$|^form_?(key|token)$|^proxy-|^cookie$",
    re.IGNORECASE,
)
#: The cookies of a visit, login or not.
_VISIT_COOKIE = re.compile(
    r"cart|basket|device|nonce|redirect|return|(^|_)(state|test)|^(ajs|amp|mp|ab|hj|cf|uet|pk|ga)_"
)
#: The sessions that frameworks begin on the first page.
_AUTOMATIC_SESSION = re.compile(
    r"phpsessid|jsessionid|asp\.?(net_)?sessionid|cftoken|(connect\.|dw)?sid$|s?sess[0-9a-f]{32}"
    r"|.+[_-]session$|.*cookie",
    re.IGNORECASE,
)
_LOGIN_COOKIE = re.compile(
    r"auth(?!or(?!iz))|logged_?in|signed_?in|log[io]n|remember|jwt|bearer|(^|_)sso(_|$)"
    r"|(access|refresh|id|user|account|member|customer|api)_?(token|key)|^token$|password"
    r"|(user|member|customer|account)\w*session|identity|asp_net_(core_cookies|application)"
    r"|^(li_at|c_user|ds_user_id|sapisid|at_main|reddit_session|xf_user|wordpress_sec_\w+)$"
)
_NOBODY = frozenset({"", "0", "false", "no", "n", "null", "none", "undefined", "deleted"})

#: Header names that were seen to be no credential's. Most requests have no others.
_ordinary_headers: set[bytes] = set()


def credential_of(request: Request) -> str:
    """A text that is equal for requests with the same API credential, and empty without one.

    It is the secret itself, so keep it only in memory.
    """
    url = request.url
    if (
        _ordinary_headers.issuperset(request.headers)
        and "?" not in url
        and "@" not in url
        and "http_user" not in request.meta
    ):
        return ""
    # Values without their places, as Scrapy moves a password from the URL to meta to a header.
    found = {*_in_headers(request), *_in_url(url)}
    if user := request.meta.get("http_user"):
        found.add(f"{as_text(user)}:{as_text(request.meta.get('http_pass') or '')}")
    found.discard("")
    return "\n".join(sorted(found))


def has_login(request: Request) -> bool:
    """Whether it carries a key, a token, a password, or a cookie that only a login gives."""
    headers = [(line.name, line.whole.value) for line in header_lines(request, DEFAULT_NAMES)]
    # A spider that sets even a framework's session cookie itself has it from a login.
    given = given_cookie_pairs(request)
    sent = [(name, value) for name, value, _ in Submission(request).parameters]
    return (
        any(_in_url(request.url.partition("?")[0]))
        or bool(request.meta.get("http_user"))
        or any(_is_personal(*pair) for pair in (*headers, *given, *sent))
        or any(_is_login_cookie(*pair) for pair in cookie_pairs(request))
    )


def _is_personal(name: str, value: str) -> bool:
    name = name[-100:]  # The tables remember the names that they are given.
    if value.lower().removeprefix("bearer").strip() in _NOBODY or _ANYONES.search(name):
        return False
    level = max(DEFAULT_NAMES.level(name), _level(name))
    if level is Level.SURE:
        return not is_plain(name, value)
    return level is Level.MAYBE and looks_secret(name, value)


def _is_login_cookie(name: str, value: str) -> bool:
    words = snake_case(name)
    if value.lower() in _NOBODY or _ANYONES.search(name) or _VISIT_COOKIE.search(words):
        return False
    if is_jwt(value):
        claims = unpacked(value.split(".")[1]) or ""
        if re.search(r'"(?:is_?)?(?:guest|anonymous)"(?!\s*:\s*false)', claims, re.IGNORECASE):
            return False
        if re.search(r'"(?:sub|email|user_?(?:id|name))"', claims, re.IGNORECASE):
            return True
    return bool(_LOGIN_COOKIE.search(words)) or (
        _is_personal(name, value) and not _AUTOMATIC_SESSION.match(name)
    )


@lru_cache(maxsize=4096)
def _level(name: str) -> Level:
    if _NOT_AN_ACCOUNT.search(snake_case(name)):
        return Level.DATA
    if _KEY_ID_NAMES.search(snake_case(name)) or role_of(name) == Role.PASSWORD:
        return Level.SURE
    return DEFAULT_NAMES.level(name)


def _in_headers(request: Request) -> Iterator[str]:
    for raw_name in request.headers:
        if raw_name in _ordinary_headers:
            continue
        name = as_text(raw_name)
        if _level(name):
            for value in request.headers.getlist(raw_name):
                yield from _header_identity(as_text(value).strip())
        elif len(_ordinary_headers) < 1024:
            _ordinary_headers.add(raw_name)


def _header_identity(value: str) -> list[str]:
    scheme, _, rest = value.partition(" ")
    scheme, rest = scheme.lower(), rest.strip()
    if _SIGNED.search(value):
        return _SIGNER.findall(value) or [scheme]
    if scheme == "basic":
        with contextlib.suppress(ValueError):
            return [base64.b64decode(rest).decode("latin-1")]
    if rest and _SIGNING_SCHEME.fullmatch(scheme):
        return [rest.partition(":")[0]]
    return [] if scheme == "bearer" and rest.lower() in _NOBODY else [rest or value]


def _in_url(url: str) -> Iterator[str]:
    address, _, query = url.partition("#")[0].partition("?")
    if "@" in address and (userinfo := address.partition("//")[2].split("/")[0].rpartition("@")[0]):
        user, _, password = userinfo.partition(":")
        yield f"{unquote(user)}:{unquote(password)}"
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if level := _level(name):
            name, value = snake_case(name), unquote(value)
            if name.endswith("_credential"):  # AWS and Google put a date after the key's ID.
                yield value.partition("/")[0]
            elif not is_plain(name, value) and (level == Level.SURE or _is_key(name, value, query)):
                yield value


def _is_key(name: str, value: str, query: str) -> bool:
    """Judge a bare ``key`` or ``token``, which may as well be a sort key or a cursor."""
    if is_vendor_key(value) or value in HIDDEN:
        return True
    if not name.endswith("token"):
        return is_opaque(value) or (name.endswith(("appid", "app_id")) and value.isalnum())
    is_cursor = value.endswith("=") or unpacked(value) is not None
    return is_opaque(value) and not is_cursor and not _EXPIRY.search(query)
