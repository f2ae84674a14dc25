"""What a request shows of its purpose: to change something, or to look something up."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from urllib.parse import unquote

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.diagnosis import graphql, vocabulary
from scrapy_resilience.diagnosis.vendors import plain
from scrapy_resilience.masking.submissions import MAX_BODY, Parameter, Submission
from scrapy_resilience.patterns import regex


class Intent(Enum):
    WRITE = auto()
    #: A GraphQL query, or a call to a search endpoint.
    SEARCH = auto()
    #: A login, or a request for a token that can be asked for again.
    LOGIN = auto()
    #: Less sure than a search: a word such as "get" or "list", or fields for paging.
    READ = auto()
    UNKNOWN = auto()


Words = tuple[str, ...]

_MAX_NAME_LENGTH = 200
_WORD = regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
#: With this many hyphens a segment is a title, such as "how-to-add-a-column".
_TITLE_HYPHENS = 4
_OPERATION_HEADERS = (b"soapaction", b"x-amz-target", b"x-http-method-override", b"x-http-method")
_FILE_PART = regex(r'^content-disposition:.*; *filename="[^"]', re.I | re.M)
_FILE_TYPES = (b"image/", b"audio/", b"video/", b"application/pdf", b"application/zip", b"text/csv")
#: Searches by another name: Elasticsearch, Algolia, Notion, ArcGIS and Google's custom methods.
#: Any other "/query" may take SQL, or be a contact form.
_QUERY_PATH = regex(
    r"(?:/_count|/_mget|/indexes/[^/]+/quer(?:y|ies)|/(?:databases|data_sources)/[\w-]+/query"
    r"|/(?:Map|Feature)Server/\d+/query|:runQuery|:batchGet)$"
)
_RESULTS_SEGMENT = regex(r"results?|list|page|scroll|v?\d+", re.I)
_STATEMENT = regex(
    r"(?:^|;)\s{0,40}(?:insert\s+(?:into|data)|delete\s+(?:from|data|where)|update\s+\S+\s+set"
    r"|(?:drop|create|alter|truncate)\s+(?:table|database|index|view|graph)|(?:merge|replace)\s+into"
    r"|(?:create|merge)\s?\(\w*:\w+)\b",
    re.I,
)
_EMAIL_ADDRESS = regex(r"[^@\s]{1,64}@[\w-]+\.[\w.-]+")
_UNSET = frozenset({"", "0", "false", "False"})


class Call(Submission):
    """A submission, with the parts of it that name what the server is to do."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # In one pass, since Headers goes through all of them for each that it lacks.
        headers = {name.lower(): lines[-1] for name, lines in dict.items(request.headers) if lines}
        content_type = headers.get(b"content-type", b"").lower()
        self.path = unquote(urlparse_cached(request).path).rstrip("/")
        self.segments = list(filter(None, map(_segment_words, self.path.split("/"))))
        #: The names that pick an operation where one URL serves many, as ``action=save`` does.
        self.operations = list(filter(None, self._operations(headers)))
        self.uploads = (
            len(request.body) > MAX_BODY
            or content_type.startswith(_FILE_TYPES)
            or (self.kind == "multipart" and bool(_FILE_PART.search(self.text)))
        )
        #: The ``query`` of each call that may be GraphQL.
        self.documents = [c.get("query") if isinstance(c, dict) else None for c in self.calls]
        if not self.documents:
            self.documents = [each.value for each in self.parameters if each.name == "query"]
        is_graphql = b"graphql" in content_type or "graphql" in self.path.lower()
        if is_graphql and not any(self.documents):
            self.documents = [self.text]

    def _operations(self, headers: dict[bytes, bytes]) -> Iterator[Words]:
        for header in filter(None, map(headers.get, _OPERATION_HEADERS)):
            yield _words(header.decode("latin-1").rpartition("/")[2])
        if self.kind == "xml":  # Its root, or the call in a SOAP envelope.
            names = [name for name, _ in self.fields]
            yield from map(_words, names[names.index("Body") + 1 if "Body" in names else 0 :][:1])
        for name, value, _ in self.parameters:
            key = plain(name)
            if key in vocabulary.OPERATIONS and value.upper() != "POST":
                yield _words(value)
            elif value and (key == "eventtarget" or vocabulary.BUTTON.search(key)):
                # ASP.NET puts the names of a control's containers before its own.
                label = _words(name.rpartition("$")[2]) + _words(value.rpartition("$")[2])
                yield tuple(word for word in label if word not in vocabulary.NEUTRAL_BUTTONS)


def intent_of(call: Call) -> Intent:
    """Weigh the signs of a POST, the surest first."""
    path, operations = call.segments, call.operations
    if call.documents and all(map(graphql.is_query, call.documents)):
        return Intent.SEARCH
    fields = {plain(each.name): each.value for each in call.parameters}
    if (grant := _grant(path, fields)) is not None:
        return grant
    if _states_an_action(call, path + operations) or _sends_a_message(call):
        return Intent.WRITE
    if any(_is_login(name) for name in path[-1:] + operations):
        return Intent.WRITE if _has_single_use(fields) else Intent.LOGIN
    if _is_search(call.path) and "viewstate" not in fields:
        return Intent.SEARCH
    # The end of a path says more than its start: "/orders/search", but "/search/alerts".
    telling = [name for name in path if _reads(name) or _may_write(name)][-1:]
    if any(map(_reads, telling + operations)):
        return Intent.READ
    if any(map(_changes, call.parameters)) or _is_authored(fields):
        return Intent.WRITE
    subjects = list(filter(_may_write, telling + operations))
    # Page 2 of "/reviews" is a list, but page 2 of "/survey" is a form.
    if _pages(fields) and all(any(word.endswith("s") for word in name) for name in subjects):
        return Intent.READ
    if subjects:
        return Intent.WRITE
    return Intent.READ if _holds_criteria(call) else Intent.UNKNOWN


def shows_action(call: Call) -> bool:
    """Whether a GET does something. Its nouns say nothing: "/orders" is only a list."""
    names = call.segments + call.operations
    names += [_words(each.name)[:1] for each in call.parameters if each.value != "0"]
    return _states_an_action(call, names) or any(map(_is_lesser_action, names))


@lru_cache(maxsize=2048)
def _is_lesser_action(name: Words) -> bool:
    return not vocabulary.LESSER_ACTIONS.isdisjoint(name[:1] + name[-1:]) and not _reads(name)


def _segment_words(segment: str) -> Words:
    return _words(segment)[: 1 if segment.count("-") >= _TITLE_HYPHENS else None]


def _words(name: str) -> Words:
    return () if name.isdecimal() else _split(name[:_MAX_NAME_LENGTH])


@lru_cache(maxsize=2048)
def _split(name: str) -> Words:
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(unaccented)):
        if words and words[-1] + word in vocabulary.COMPOUNDS:
            words[-1] += word
        else:
            words.append(word)
    return tuple(words)


@lru_cache(maxsize=2048)
def _acts(name: Words) -> bool:
    is_object = False
    for word in name:
        if word in vocabulary.GETTERS or word in vocabulary.CONJUNCTIONS:
            is_object = word in vocabulary.GETTERS
        elif not is_object and (
            word in vocabulary.ACTIONS or vocabulary.JOINED_ACTION.fullmatch(word)
        ):
            return True
    return False


def _reads(name: Words) -> bool:
    return any(word in vocabulary.READS or vocabulary.JOINED_READ.fullmatch(word) for word in name)


def _may_write(name: Words) -> bool:
    return not (vocabulary.LESSER_ACTIONS.isdisjoint(name) and vocabulary.SUBJECTS.isdisjoint(name))


def _is_login(name: Words) -> bool:
    return not vocabulary.LOGINS.isdisjoint(name) or (name[-1] == "token" and not _may_write(name))


def _states_an_action(call: Call, names: list[Words]) -> bool:
    texts = (call.text, *(each.value for each in call.parameters))
    return (
        call.uploads
        or any(map(_acts, names))
        or any(map(graphql.is_mutation, call.documents))
        or any(map(_STATEMENT.search, texts))
    )


def _grant(path: list[Words], fields: dict[str, str]) -> Intent | None:
    """Judge a request for a token by the grant that it names, or by its being for a guest."""
    if grant := fields.get("granttype"):
        return Intent.LOGIN if grant.lower() in vocabulary.REUSABLE_GRANTS else Intent.WRITE
    words = tuple(word for name in path[-2:] for word in name)
    for_guest = not (vocabulary.GUESTS.isdisjoint(words) or vocabulary.SESSIONS.isdisjoint(words))
    return (
        Intent.LOGIN if for_guest and not (_may_write(words) or _has_single_use(fields)) else None
    )


def _has_single_use(fields: dict[str, str]) -> bool:
    return any(value and vocabulary.SINGLE_USE.fullmatch(name) for name, value in fields.items())


def _sends_a_message(call: Call) -> bool:
    return any(
        vocabulary.MESSAGE.fullmatch(plain(re.split(r"[$\[](?=\w)(?:txt)?", name)[-1]))
        and value not in _UNSET
        and value.lower() != "true"
        for name, value, _ in call.parameters
    )


def _changes(parameter: Parameter) -> bool:
    """Whether a field is one of a write: ``add-to-cart=7``, a quantity, an address to write to."""
    name, value, depth = parameter
    key = plain(name)
    if key in ("order", "cartitem", "lineitems") and not value:
        return depth == 0  # An object. With a plain value, "order" is how to sort.
    return value not in _UNSET and bool(
        _acts(tuple(word for word in _words(name)[:1] if word not in vocabulary.NEUTRAL_BUTTONS))
        or (key in vocabulary.CONTRIBUTIONS and value != "True")
        or (key in ("type", "event") and _acts(_words(value)[:1]))
        or (vocabulary.SINGLE_USE.fullmatch(key) and key not in ("code", "refresh"))
        or _EMAIL_ADDRESS.fullmatch(value)
    )


def _is_authored(fields: dict[str, str]) -> bool:
    return any(map(fields.get, vocabulary.HEADINGS)) and any(map(fields.get, vocabulary.TEXTS))


def _is_search(path: str) -> bool:
    segments = path.split("/")
    if len(segments) > 1 and _RESULTS_SEGMENT.fullmatch(segments[-1]):
        segments.pop()
    return bool(_QUERY_PATH.search(path)) or (
        not vocabulary.SEARCHES.isdisjoint(_words(segments[-1]))
        and vocabulary.NOT_SEARCHES.isdisjoint(_words(" ".join(segments[-2:])))
    )


def _pages(fields: dict[str, str]) -> bool:
    return fields.get("eventargument", "").startswith(("Page$", "Sort$")) or any(
        vocabulary.PAGE_MARK.fullmatch(name)
        or (value.isdecimal() and vocabulary.PAGE_NUMBER.fullmatch(name))
        for name, value in fields.items()
    )


def _holds_criteria(call: Call) -> bool:
    """Whether most of the fields say what to look for."""
    names = {plain(each.name) for each in call.parameters if each.depth == 0}
    names = {name for name in names - vocabulary.INCIDENTAL if not name.endswith(("key", "token"))}
    return 2 * sum(bool(vocabulary.CRITERIA.fullmatch(name)) for name in names) > len(names)
