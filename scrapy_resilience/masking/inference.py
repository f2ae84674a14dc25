"""Find the credentials that their names alone do not give away.

The evidence is a value's shape, the words anywhere in its name, and the fields beside it.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from urllib.parse import unquote

from scrapy_resilience.masking.echoes import TOO_SHORT
from scrapy_resilience.masking.logins import (
    Login,
    fields_show_login,
    login_by_path,
    operation_is_login,
)
from scrapy_resilience.masking.names import HIDDEN, Level, Names, is_plain
from scrapy_resilience.masking.roles import Role, role_of
from scrapy_resilience.masking.shapes import is_opaque, shaped, unpacked
from scrapy_resilience.masking.spans import (
    Span,
    disjoint,
    field_spans,
    json_spans,
    named_spans,
    nested_spans,
    numbered,
)

#: An opaque value from this length on is too long to be a product's code.
LONG = 16
SHORT_TEXT = 2000
#: The most URLs in one text whose paths are read.
MAX_URLS = 200

_URL = re.compile(r"(/[^\s?\"'<>]{0,300})\?([^\s\"<>#]+)")
_HEADER_LINE = re.compile(
    r"(?<![\w-])([\w-]{2,50})(?:: ?| = |[\"'], ?[\"'](?=[^\"']{6,2000}[\"'][\])]))"
    r"(?:[A-Z][a-z]{2,9} )?([^\s\"',;<>{}\[\]()\\]{6,})"
)
_FILLED_FIELD = re.compile(r'(?:^|[&"])([^&"=]{2,100})(?:=|": ?")([^&"]{1,8})')
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CALLBACK = re.compile(r"(?i:callback|redirect|oauth|oidc|/cb/?$|/auth\b)")
_NOTHING = frozenset({"null", "none", "undefined"})


def is_credential(name: str, value: str, beside: Collection[str], *, login: bool = False) -> bool:
    """Judge one field, given the names of those ``beside`` it."""
    if value in HIDDEN:
        return True
    role = role_of(name)
    if not value or is_plain(name, value) or value.lower() in _NOTHING:
        return False
    if role in (Role.PASSWORD, Role.SECRET):
        return True
    is_long = len(value) >= LONG and is_opaque(value)
    if name == "p" and "u" in beside:  # A user and a password, unless it is a page or a post.
        return not value.isdigit()
    if login:
        # Some APIs take their key as the user's name. An ``id`` is a user's, or a wiki page's.
        if role == Role.ACCOUNT or name == "id":
            return is_long and "@" not in value
        is_routine = role in (Role.ACTION, Role.LOGIN_CONTROL, Role.CURSOR, Role.ROUTINE)
        return not is_routine and len(value) > 2 and not value.startswith(("http://", "https://"))
    if role == Role.CODE:
        return is_long and ("state" in beside or not _UUID.fullmatch(value))
    if role == Role.PIN:
        has_account = any(role_of(other) in (Role.ACCOUNT, Role.PASSWORD) for other in beside)
        return is_long or (has_account and len(value) >= TOO_SHORT)
    return role == Role.VOUCHER and is_long


def credential_spans(
    text: str, names: Names, *, under: str = "", login: Login = Login.NO
) -> list[Span]:
    """``named_spans``, and after them the inferred ones. The two may overlap.

    The list may be shared, so do not change it.
    ``under`` names the field that holds the text. ``login`` is what a body's URL suggests.
    """
    if names.is_kept(under):
        return named_spans(text, names)
    search = _search if len(text) > SHORT_TEXT else _remembered
    return search(text, names, login, role_of(under) == Role.CURSOR, len(HIDDEN))


def _search(text: str, names: Names, login: Login, is_cursor: bool, _hidden: int) -> list[Span]:
    named = named_spans(text, names)
    inferred = disjoint(_inferred(text, names, login, is_cursor, 0))
    if not inferred:
        return named
    inferred = list(outside(inferred, [span for span in named if span.secret]))
    # A replay finds a value by its field's name, so one place must not have two.
    known = {(span.start, span.end): span.name for span in named}
    return named + [
        span._replace(name=known.get((span.start, span.end), span.name))
        for span in numbered(inferred)
    ]


# Most headers repeat, and a URL is read several times. The count of hidden values is in the key,
# as each new one changes the answer.
_remembered = lru_cache(maxsize=512)(_search)


def has_password(body: str) -> bool:
    """A quick look at the names in a form or in JSON."""
    fields = _FILLED_FIELD.findall(body)
    return any(role_of(name) == Role.PASSWORD and not is_plain(name, v) for name, v in fields)


def outside(spans: Iterable[Span], covers: Iterable[Span]) -> Iterator[Span]:
    """The spans that do not lie within one of ``covers``."""
    ordered = disjoint(covers)
    starts = [cover.start for cover in ordered]
    for span in spans:
        index = bisect_right(starts, span.start)
        if not index or ordered[index - 1].end < span.end:
            yield span


def _inferred(text: str, names: Names, login: Login, is_cursor: bool, depth: int) -> list[Span]:
    def is_telling(name: str) -> bool:
        return role_of(name) != Role.UNKNOWN or names.is_kept(name) or name in ("u", "p")

    fields = _fields(text, (lambda name: True) if HIDDEN else is_telling)
    is_login = _is_login(text, fields, login)
    found = _judged(_all_fields(text) if is_login else fields, login=is_login)
    if "?" in text:
        if len(found) == 1 and not login and Role.ACCOUNT not in (role_of(s.name) for s in fields):
            found = _judged(fields, login=False)  # A link to the form, with the page to return to.
        found += _in_urls(text)
    if ":" in text or "," in text or " = " in text:
        found += _in_lines(text)
    shapes = [Span(a, b, kind, text[a:b], "plain", Level.SURE) for kind, a, b in shaped(text)]
    shapes = [s for s in shapes if s.name != "packed" or _hides_credential(s.value, names)]
    if shapes and not is_cursor:
        found += outside(shapes, (span for span in fields if role_of(span.name) == Role.CURSOR))
    if depth < 2:
        found += nested_spans(
            text, lambda inner: _inferred(inner, names, Login.NO, is_cursor, depth + 1)
        )
    if not found:
        return []
    kept = [span for span in fields if names.is_kept(span.name)]
    return [
        span._replace(level=Level.INFERRED)
        for span in outside(found, kept)
        if not names.is_kept(span.name)
    ]


def _fields(text: str, wanted: Callable[[str], bool]) -> list[Span]:
    spans = field_spans(text, lambda name: Level.UNKNOWN if wanted(name) else Level.DATA)
    return [span for span in spans if span.value]


def _all_fields(text: str) -> list[Span]:
    is_json = text.lstrip().startswith(("{", "["))
    return list(json_spans(text)) if is_json else _fields(text, lambda name: True)


def _is_login(text: str, fields: list[Span], login: Login) -> bool:
    if login == Login.WITH_AN_ACCOUNT and any(
        role_of(name) in (Role.ACCOUNT, Role.PASSWORD) for name in re.findall(r"\w+", text[:4096])
    ):
        return True
    return (
        login == Login.YES
        or fields_show_login((span.name, span.value) for span in fields)
        or operation_is_login(text)
    )


def _hides_credential(packed: str, names: Names) -> bool:
    """A cursor may be such JSON too, and have a ``key`` or a ``token`` of its own."""
    inner = unpacked(unquote(packed)) or ""
    return any(span.level == Level.SURE for span in named_spans(inner, names))


def _judged(fields: list[Span], *, login: bool) -> list[Span]:
    beside = set(islice((span.name for span in fields), 100))
    return [span for span in fields if is_credential(span.name, span.value, beside, login=login)]


def _in_urls(text: str) -> Iterator[Span]:
    """A path speaks only for its own query, as the text around a URL may be anything."""
    for match in islice(_URL.finditer(text), MAX_URLS):
        path, query = match[1], f"?{match[2]}"
        login, is_callback = login_by_path(path), _CALLBACK.search(path)
        if not login and not is_callback:
            continue
        fields = _all_fields(query)
        found = _judged(fields, login=_is_login(query, fields, login))
        if is_callback:
            found += (s for s in fields if role_of(s.name) == Role.CODE and len(s.value) > 5)
        offset = match.end(1)
        yield from (s._replace(start=s.start + offset, end=s.end + offset) for s in found)


def _in_lines(text: str) -> Iterator[Span]:
    """``Api-Key: 9c4e1f`` or ``["Api-Key", "9c4e1f"]``, but not ``Invalid password: expired``."""
    for match in _HEADER_LINE.finditer(text):
        name, value = match[1], match[2].rstrip(".")
        is_prose = value.isalpha() and not is_opaque(value)
        if role_of(name) != Role.UNKNOWN and not is_prose and is_credential(name, value, ()):
            start = match.start(2)
            yield Span(start, start + len(value), name, value, "plain", Level.SURE)
