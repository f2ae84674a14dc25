"""Walk a request, and list its credentials, each under a name that says where it is.

``header_lines`` and ``judged`` alone name a field and say what it is, for this list and for the
journal's encoder.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote

from itemadapter import ItemAdapter, is_item
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl.scrapy_api import SLOT_STAMP
from scrapy_resilience.masking.inference import LONG, credential_spans, is_credential
from scrapy_resilience.masking.logins import Login, login_by_url, names_a_login
from scrapy_resilience.masking.names import (
    DEFAULT_NAMES,
    HIDDEN,
    Level,
    Names,
    is_plain,
    looks_secret,
)
from scrapy_resilience.masking.roles import Role, role_of
from scrapy_resilience.masking.scope_names import SCOPE, may_be_key
from scrapy_resilience.masking.shapes import is_opaque
from scrapy_resilience.masking.spans import PROXY_USERINFO, Span
from scrapy_resilience.masking.submissions import MAX_BODY

if TYPE_CHECKING:
    from scrapy import Request

MAX_DEPTH = 32
#: The most values that are looked at in one request's ``meta`` or ``cb_kwargs``.
MAX_VALUES = 100_000
#: A header value this short is a page or shop number, whatever the header is called.
TRIVIAL = 5

#: Keys of ``meta`` that describe an attempt, and hold nothing of the user's.
BOOKKEEPING = frozenset(
    {"resilience_state", "resilience_diagnosis", "resilience_replay", "resilience_since"}
    | {"retry_times", "redirect_ttl", "redirect_times", "download_latency", "playwright_page"}
    | {"cached_response", "cache_timestamp", "skip_dupefilter_once"}
    | {"resilience_file", "resilience_files"}
)
#: How the field names of the headers that go to a proxy begin.
PROXY_HEADERS = "meta:proxy_headers."
SCOPE_FIELD = f"meta:{SCOPE}"

_PROXY = re.compile(
    rf"(?:\w+://|(?!\w+://)(?=.*:\d+$))([^/\s]{{1,2000}}|{PROXY_USERINFO})@[\w.:\[\]-]{{1,300}}/?"
)
_SCHEME = re.compile(r"[A-Za-z][\w-]{1,30} +(\S+)")


class Field(NamedTuple):
    #: Such as ``url:api_key``, ``header:authorization`` or ``meta:login.password``.
    #: What follows a ``#`` is a part of that field's value.
    name: str
    value: Any
    level: Level

    @property
    def secret(self) -> bool:
        return self.level != Level.MAYBE or looks_secret(self.name, str(self.value))

    @property
    def distinctive(self) -> bool:
        """Whether the same text elsewhere in a request is this credential, and no coincidence."""
        value = self.value
        if not isinstance(value, str) or len(value) < 6 or not self.secret:
            return False
        if self.level == Level.SUSPECT:
            return False
        has_digit = any(map(str.isdigit, value))
        if self.level == Level.UNKNOWN:
            return len(value) >= 16 and has_digit and not re.search(r"\s|://", value)
        is_a_name = value.isalpha() and len(value) <= 8 and DEFAULT_NAMES.level(value)
        return (len(value) >= 8 or has_digit) and not is_a_name


def as_text(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def with_parts(field: Field) -> Iterator[Field]:
    """A server echoes the token of ``Bearer token``, or the password of ``user:password``."""
    yield field
    name, value, level = field
    if not isinstance(value, str) or level >= Level.INFERRED:
        return
    if name.endswith(("@", "#basic")):
        for index, part in enumerate(value.split(":", 1)):
            # The user is the secret only where it has no password, as with an API key.
            alone = index == 1 or len(value.partition(":")[2]) <= 1
            yield Field(f"{name}#{index}", unquote(part), level if alone else Level.UNKNOWN)
    elif proxy := _PROXY.fullmatch(value):
        yield from with_parts(Field(f"{name}#@", proxy[1], level))
    elif level == Level.SURE and (match := _SCHEME.fullmatch(value)):
        yield Field(f"{name}#token", match[1], level)
        if value.lower().startswith("basic "):
            with contextlib.suppress(ValueError):
                decoded = base64.b64decode(match[1]).decode("latin-1")
                yield from with_parts(Field(f"{name}#basic", decoded, level))
    elif level == Level.SURE and value.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            yield from _leaves(name, json.loads(value))
    elif "=" in value.rstrip("="):
        for index, part in enumerate(re.findall(r'="?([^";,&\s]+)', value)[:50]):
            yield Field(f"{name}#{index}", part, Level.UNKNOWN)


@lru_cache(maxsize=1024)
def last_name(path: str) -> str:
    return re.split("[.:]", path.rstrip(".#"))[-1]


def text_spans(prefix: str, text: str, names: Names, url: str = "") -> list[Span]:
    """The credentials in the text at ``prefix``, in a request to ``url``."""
    login = login_by_url(url) if text and prefix == "body:" else Login.NO
    return credential_spans(text, names, under=last_name(prefix), login=login)


def text_fields(prefix: str, text: str, names: Names, url: str = "") -> Iterator[Field]:
    for span in text_spans(prefix, text, names, url):
        yield from with_parts(Field(prefix + span.name, span.value, span.level))
        if span.encoding == "url" and "+" in text[span.start : span.end]:
            spaced = unquote(text[span.start : span.end].replace("+", " "))
            yield Field(f"{prefix}{span.name}#spaced", spaced, span.level)


def members(value: object) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return enumerate(value)
    if value is None or isinstance(value, str | bytes | int | float):
        return ()
    return ItemAdapter(value).items() if is_item(value) else ()


def _leaves(name: str, value: object, depth: int = 0) -> Iterator[Field]:
    for key, member in islice(members(value), 20 if depth < 3 else 0):
        if isinstance(member, str | bytes) and member:
            yield from with_parts(Field(f"{name}#{key}", as_text(member), Level.SURE))
        else:
            yield from _leaves(f"{name}#{key}", member, depth + 1)


def judged(path: str, container: object, names: Names) -> Iterator[Field]:
    """Each member, whether it is a credential or data."""
    for key, value in members(container):
        yield Field(f"{path}{key}", value, _member_level(path, container, key, value, names))


def _member_level(path: str, container: object, key: object, value: object, names: Names) -> Level:
    """The level of ``container[key]``, which may be half of a name and value pair."""
    if not value or value is True:
        return Level.DATA
    if path == PROXY_HEADERS:
        return header_level(as_text(key), as_text(value), names)
    if level := _named_level(container, key, value, names):
        return level
    is_scalar = isinstance(value, str | bytes) or (isinstance(value, int) and value > 99)
    if is_scalar and _is_inferred(path, container, key, as_text(value), names):
        return Level.INFERRED
    return Level.DATA


def _is_inferred(path: str, container: object, key: object, value: str, names: Names) -> bool:
    name = key if isinstance(key, str) else ""
    if key == 1 and isinstance(container, list | tuple) and len(container) == 2:
        # Unless it is a list of names, such as ["password", "email"].
        is_pair = isinstance(container[0], str) and role_of(value) == Role.UNKNOWN
        name = container[0] if is_pair else ""
    elif key in ("value", "text") and isinstance(container, Mapping):
        # A field of a form, or a browser action that types into the element at ``selector``.
        label = container.get("selector") or container.get("name")
        label = label.get("value") if isinstance(label, Mapping) else label
        name = label if isinstance(label, str) and role_of(label) == Role.PASSWORD else name
    parent = last_name(path)
    if names.is_kept(name) or names.is_kept(parent):
        return False
    needs_neighbours = role_of(name) in (Role.PIN, Role.CODE)
    beside = [str(k) for k, _ in islice(members(container), 100)] if needs_neighbours else []
    beside = [other for other in beside if "mail" not in other]  # A scraped shop has one too.
    return is_credential(name, value, beside, login=names_a_login(parent))


def _named_level(container: object, key: object, value: object, names: Names) -> Level:
    if isinstance(value, str) and "@" in value and _PROXY.fullmatch(value):
        return Level.SURE
    if key == "value" and isinstance(container, Mapping):
        key = container.get("name") or container.get("key")
    elif key == 1 and isinstance(container, tuple) and len(container) == 2:
        key = container[0]
    if not isinstance(key, str | bytes):
        return Level.DATA
    level = names.level(as_text(key))
    if level and is_plain(as_text(key), value):
        return Level.DATA
    return level if level == Level.SURE or isinstance(value, str | bytes) else Level.DATA


def member_fields(
    prefix: str, container: object, names: Names, *, limit: int = MAX_VALUES
) -> Iterator[Field]:
    """Search nested containers and items, breadth first."""
    queue = [(prefix, container, 0)]
    for path, parent, depth in queue:
        for field in judged(path, parent, names):
            if (limit := limit - 1) < 0:
                return
            name, value, level = field
            if level:
                yield from with_parts(field)
                if isinstance(value, bytes | int):
                    yield Field(f"{name}#text", as_text(value), level)
                yield from _leaves(name, value)
            elif isinstance(value, str | bytes):
                yield from text_fields(f"{name}#", as_text(value)[:MAX_BODY], names)
            elif depth < MAX_DEPTH and not isinstance(value, int | float):
                queue.append((f"{name}.", value, depth + 1))


def header_level(name: str, value: str, names: Names) -> Level:
    level = names.header_level(name)
    if level == Level.UNKNOWN and 0 < len(value) <= TRIVIAL:
        # A header is sent on an account's behalf, so its ``pin`` is no postal code.
        return Level.INFERRED if is_credential(name, value, ["account"]) else Level.DATA
    return level if value else Level.DATA


def cookies_of(request: Request) -> list[dict[str, Any]]:
    """The cookies that the spider gave, in Scrapy's verbose form."""
    if isinstance(request.cookies, dict):
        return [{"name": name, "value": value} for name, value in request.cookies.items()]
    return [dict(cookie) for cookie in request.cookies]


def given_cookie_pairs(request: Request) -> list[tuple[str, str]]:
    return [(as_text(c.get("name")), as_text(c.get("value", ""))) for c in cookies_of(request)]


def cookie_pairs(request: Request) -> list[tuple[str, str]]:
    """The cookies that the spider gave, and those in the request's header."""
    pairs = given_cookie_pairs(request)
    for line in request.headers.getlist("Cookie"):
        pairs += re.findall(r'(?:^|;)\s*([^=;\s]+)="?([^;"]*)', as_text(line))
    return pairs


class HeaderLine(NamedTuple):
    #: As the request spells it.
    name: str
    whole: Field
    credentials: list[Field]


def header_lines(request: Request, names: Names) -> list[HeaderLine]:
    return [
        _header_line(name, index, value, names, len(HIDDEN))
        for name, values in dict.items(request.headers)
        for index, value in enumerate(values)
    ]


# Most lines are in every request. Each newly hidden value may change the answer.
@lru_cache(maxsize=256)
def _header_line(raw_name: bytes, index: int, raw: bytes, names: Names, _hidden: int) -> HeaderLine:
    name, value = as_text(raw_name).lower(), as_text(raw)
    place = f"header:{name}" + (f".{index}" if index else "")
    whole = Field(place, value, header_level(name, value, names))
    if name == "cookie":  # Its cookies are judged one by one.
        return HeaderLine(as_text(raw_name), whole, [whole._replace(level=Level.UNKNOWN)])
    found = with_parts(whole) if whole.level else text_fields(f"{place}#", value, names)
    return HeaderLine(as_text(raw_name), whole, list(found))


def _cookie_fields(request: Request, names: Names) -> Iterator[Field]:
    for name, value in cookie_pairs(request):
        level = Level.SURE if names.level(name) else Level.UNKNOWN
        yield Field(f"cookie:{name}", value, level)
        if "%" in value:
            yield Field(f"cookie:{name}#decoded", unquote(value), level)


def own_meta(request: Request) -> dict[str, Any]:
    """``meta`` without bookkeeping, and with the proxy's credentials put back in its URL."""
    meta = {key: value for key, value in request.meta.items() if key not in BOOKKEEPING}
    if isinstance(proxy := meta.get("proxy"), str) and "@" not in proxy:
        scheme, _, encoded = as_text(request.headers.get("Proxy-Authorization")).partition(" ")
        if scheme == "Basic":
            with contextlib.suppress(ValueError):
                userinfo = quote(base64.b64decode(encoded).decode("latin-1"), safe=":")
                meta["proxy"] = proxy.replace("://", f"://{userinfo}@", 1)
    slot, stamp = meta.get("download_slot"), meta.pop(SLOT_STAMP, None)
    if slot and (slot == stamp or slot == urlparse_cached(request).hostname):  # Scrapy chose it.
        del meta["download_slot"]
    if headers := meta.get("proxy_headers"):  # Scrapy takes them in any form that Headers does.
        with contextlib.suppress(TypeError, ValueError):
            lines = type(request.headers)(headers).items()
            meta["proxy_headers"] = {as_text(k): as_text(b", ".join(v)) for k, v in lines if v}
    return meta


def _scope_fields(request: Request) -> Iterator[Field]:
    scope = request.meta.get(SCOPE)
    if isinstance(scope, str) and may_be_key(scope):
        # Anything less than a key may be a shop's ID, which must stay in the request's URL.
        is_key = len(scope) >= LONG and is_opaque(scope)
        yield Field(SCOPE_FIELD, scope, Level.INFERRED if is_key else Level.SUSPECT)
        for index, part in enumerate(re.split(r"[\s:/|]", scope)):
            if part != scope and len(part) >= LONG and is_opaque(part):
                yield Field(f"{SCOPE_FIELD}#{index}", part, Level.INFERRED)


def request_fields(request: Request, names: Names = DEFAULT_NAMES) -> list[Field]:
    fields = [*text_fields("url:", request.url, names)]
    for line in header_lines(request, names):
        fields += line.credentials
    if request.cookies or b"Cookie" in request.headers:
        fields += _cookie_fields(request, names)
    if request.body:
        fields += text_fields("body:", as_text(request.body[:MAX_BODY]), names, request.url)
    fields += member_fields("meta:", own_meta(request), names)
    if request.cb_kwargs:
        fields += member_fields("cb_kwargs:", request.cb_kwargs, names)
    return [*fields, *_scope_fields(request)]
