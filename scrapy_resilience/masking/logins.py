"""Recognise a request that signs in or asks for a token: any field of it may be the password."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

from scrapy_resilience.masking.roles import LOGIN, Role, role_of, words_of
from scrapy_resilience.masking.submissions import query_fields


class Login(IntEnum):
    NO = 0
    #: ``/sessions`` and ``/token`` are logins only if an account is named.
    WITH_AN_ACCOUNT = 1
    YES = 2


_STEP = (
    r"(?: ?(?:check|submit|process|post|action|form|user|ajax|api|verify|do|data|info|params"
    r"|payload|oidc|(?:v ?)?\d+(?!\d)))*"
)
_LOGIN = re.compile(
    rf"(?:\w+ ){{0,2}}(?:do|user|ajax|check|auto|web|app)?"
    rf"(?:{LOGIN}|2 fa|mfa|t?otp|two factor){_STEP}"
    r"|creds|j security check|(?:\w+ )?(?:access|auth|refresh|generate) ?token"
    r"|(?:change|reset|set) ?password|(?:check|verify|validate) ?(?:credentials?|password)"
    rf"|(?:\w+ )?{LOGIN} (?:with|by) .*|{LOGIN} \w*{LOGIN}"
)
_PERHAPS = re.compile(r"(?:\w+ )?(?:sessions?|tokens?|auth|authorize|verify|register|sign ?up)")
_OAUTH = re.compile(r"/(?:oauth\w*|auth|oidc|sso|connect|openid-connect)/(?:[^/]+/){0,2}token/?$")
_EXTENSION = re.compile(r"\.(?:php|aspx?|as[hm]x|jsp|jsf|do|action|cgi|cfm|x?html?|json|xml|owa)$")
_GRANT = re.compile(r"authorization_code|password|client_credentials?|refresh_token|urn:.*")
#: A GraphQL mutation's first field, or the element that a SOAP body starts with.
_OPERATION = re.compile(
    r"\bmutation\b[^{]{0,500}\{(?:\s|\\n){0,50}(\w{1,50})"
    r"|(?:\A(?:<\?[^>]{0,100}>)?|Body>)\s{0,50}<(?:\w{1,30}:)?(\w{1,50})"
)


@lru_cache(maxsize=1024)
def names_a_login(name: str) -> bool:
    return len(name) < 60 and _LOGIN.fullmatch(words_of(name)) is not None


@lru_cache(maxsize=1024)
def login_by_path(path: str) -> Login:
    path = _EXTENSION.sub("", path.partition(";")[0].rstrip("/"))
    *_, parent, last = ["", *path.split("/")]
    is_step = re.fullmatch(_STEP, words_of(last)) is not None
    if names_a_login(parent if is_step else last) or _OAUTH.search(path):
        return Login.YES
    return Login.WITH_AN_ACCOUNT if _PERHAPS.fullmatch(words_of(last)) else Login.NO


def login_by_url(url: str) -> Login:
    """What a URL says of the body that is sent to it."""
    if fields_show_login(pair for pair in query_fields(url) if pair[1]):
        return Login.YES
    address = url.partition("#")[0].partition("?")[0]
    return login_by_path("/" + "".join(address.split("/", 3)[3:]))


def fields_show_login(fields: Iterable[tuple[str, str]]) -> bool:
    for name, value in fields:
        role = role_of(name)
        if role == Role.LOGIN_CONTROL:
            return True
        if role == Role.ACTION and (
            _GRANT.fullmatch(value) if "grant" in name.lower() else names_a_login(value)
        ):
            return True
    return False


def operation_is_login(body: str) -> bool:
    return any(names_a_login(field or tag) for field, tag in _OPERATION.findall(body[:4096]))
