"""Tell from the ending of a field's name whether it holds a credential.

What these tables find is left out of a request's identity in the journal, so a change to them
changes stored identities. A name that only needs masking belongs in ``roles.py``.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from urllib.parse import unquote


class Level(IntEnum):
    DATA = 0
    #: Any cookie, and any header off the allowlist: the name says nothing.
    UNKNOWN = 1
    #: ``key``, ``token`` or ``session``: a credential at one site, a cursor at the next.
    MAYBE = 2
    SURE = 3
    #: The name's ending says nothing, but the value's shape or the rest of the request does.
    INFERRED = 4
    #: Inferred on so little that it is masked only where it stands, and in error text.
    SUSPECT = 5


def _ending(words: str, suffix: str = "") -> re.Pattern[str]:
    return re.compile(f"(?:{'|'.join(words.split())})(?:{suffix})s?$")


# These match the end of a name in snake case, so ``token_url`` and ``author`` are data.
_SURE = _ending(
    "password passwd passphrase passcode pwd (?:^|_)pass (?:^|_)pw secret credential"
    " authorization authentication (?:^|_)o?auth bearer jwt cookie (?:^|_)t?otp sessid"
    " jsessionid client_?id client_assertion http_?(?:auth_)?user ftp_user access_key_id"
    " auth_code"
)
_SURE_QUALIFIED = _ending(
    "api access secret private auth app application client consumer subscription licen[cs]e"
    " refresh bearer security session account developer service master signing rapidapi"
    " (?:^|_)ws (?:^|_)user ^id",
    "_?key|_?token",
)
_DATA_QUALIFIED = _ending(
    "page paging pagination next prev previous continuation continue cursor scroll sync delta"
    " resume resumption skip start starting after before offset since last more marker ^c"
    " sort sorting order group partition primary foreign row range hash cache idempotency"
    " filter facet search query field category product item project issue object lookup"
    " max min num total public site",
    "_?key|_?token",
)
_MAYBE = _ending(
    "key token signature (?:^|_)sig (?:^|_)sign hmac session session_?id (?:^|_)sid csrf xsrf"
    " app_?id (?:^|_)ak access_?code"
)
#: Part of every name above, and of every key that is known by its prefix.
_HINTS = (
    "key token pass pw secret cred auth bearer jwt cookie otp sess sid sig hmac srf client app"
    " user access @ %40 sk_ sk- rk_ ghp_ gho_ ghs_ _pat_ xox aiza /bot"
)

_KEPT_HEADERS = re.compile(
    r"accept(-.*)?|content-.*|sec-(ch|fetch|gpc).*|user-agent|referer|origin|host|range|te|dnt"
    r"|cache-control|pragma|prefer|priority|connection|upgrade-insecure-requests|soapaction"
    r"|if-.*|x-requested-with|x-http-method(-override)?|x-microsoftajax|x-amz-target"
    r"|authority|method|scheme|path|hx-(request|target|trigger|trigger-name|current-url)"
    r"|(.*-)?idempotency-key"
    r"|(.*-)?(version|locale|language|lang|currency|country|region|market|timezone|platform"
    r"|format|page|page-size|offset|limit|cursor|continuation|operation-name)"
)
_VOLATILE_HEADERS = re.compile(
    r"content-length|accept-encoding|if-none-match|if-modified-since|(x-amz-|x-)?date|baggage"
    r"|trace(parent|state)|x-b3-.*|(.*-)?(trace|(request|trace|correlation)-id)"
)
_WORDS = re.compile(r"[a-z]{1,11}([_.-][a-z]{1,11})?|[A-Za-z]+[_-]\d{1,6}")
_PACKAGE = re.compile(r"[a-z]{2,3}(\.[A-Za-z]\w{0,30}){1,8}")
_FLAGS = frozenset({"0", "1", "true", "false", "yes", "no", "on", "off"})
_TELLTALE = re.compile("secret|key|token|pass", re.IGNORECASE)


def snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unquote(name))
    return re.sub(r"[^a-z0-9]+", "_", spaced.lower()).strip("_")


def is_plain(name: str, value: object) -> bool:
    """``client_id=42`` and ``has_password=false`` are data, and tell one page from another."""
    if not isinstance(value, str | int) or len(text := str(value).lower()) > 7:
        return False
    return text in _FLAGS or (text.isdecimal() and snake_case(name).endswith("_id"))


def looks_secret(name: str, value: str) -> bool:
    """Judge the value under a name of ``Level.MAYBE``: ``key=created_at`` is a sort key."""
    if len(value) < 8 or " " in value:
        return len(value) >= 6 and bool(_TELLTALE.search(value))
    if _TELLTALE.search(value):
        return True
    if name.lower().endswith("key") and _WORDS.fullmatch(value):
        return False
    if snake_case(name).endswith(("app_id", "appid")) and _PACKAGE.fullmatch(value):
        return False
    return len(value) >= 16 or any(character.isalpha() for character in value)


class Names:
    """The tables above, under a user's ``{name: is a credential}``."""

    def __init__(self, overrides: Mapping[str, bool] | None = None) -> None:
        self._overrides = {snake_case(name): mask for name, mask in (overrides or {}).items()}
        own = [name.rpartition("_")[2] for name, mask in self._overrides.items() if mask]
        self._hints = re.compile("|".join(map(re.escape, _HINTS.split() + own)))
        self.level = lru_cache(maxsize=4096)(self._level)
        self.header_level = lru_cache(maxsize=1024)(self._header_level)

    def hinted(self, text: str) -> bool:
        """A quick look that spares most text the search for named credentials."""
        return self._hints.search(text.lower()) is not None

    def is_kept(self, name: str) -> bool:
        """Whether the user has said that it is no credential."""
        return bool(self._overrides) and self._overrides.get(snake_case(name[-100:])) is False

    def _level(self, name: str) -> Level:
        name = snake_case(name[-100:])
        if name in self._overrides:
            return Level.SURE if self._overrides[name] else Level.DATA
        name = re.sub(r"(_?\d+|_value|_confirm(ation)?|_hash)$", "", name)
        if _SURE.search(name) or _SURE_QUALIFIED.search(name):
            return Level.SURE
        if _MAYBE.search(name) and not _DATA_QUALIFIED.search(name):
            return Level.MAYBE
        return Level.DATA

    def _header_level(self, name: str) -> Level:
        level = self.level(name)
        if level or snake_case(name) in self._overrides:
            return level
        listed = _KEPT_HEADERS.fullmatch(name.lower()) or is_volatile_header(name)
        return Level.DATA if listed else Level.UNKNOWN


@lru_cache(maxsize=1024)
def is_volatile_header(name: str) -> bool:
    """Whether the header belongs to one attempt, not to the request."""
    return _VOLATILE_HEADERS.fullmatch(name.lower()) is not None


DEFAULT_NAMES = Names()
#: The values that this process was told are secret, under whatever name they turn up.
HIDDEN: dict[str, None] = {}
