"""What a request shows of its purpose: to change something, or to look something up."""

from __future__ import annotations

import re
import unicodedata
from enum import Enum, auto
from functools import lru_cache

from scrapy_resilience.diagnosis import graphql, vocabulary
from scrapy_resilience.diagnosis.submissions import Parameter, Submission
from scrapy_resilience.diagnosis.vendors import plain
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
_OPERATION_HEADERS = ("SOAPAction", "X-Amz-Target", "X-HTTP-Method-Override", "X-HTTP-Method")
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


def intent_of(submission: Submission) -> Intent:
    """Weigh the signs of a POST, the surest first."""
    documents, path = submission.documents, _path_words(submission)
    if documents and all(map(graphql.is_query, documents)):
        return Intent.SEARCH
    operations = operations_of(submission)
    fields = {plain(each.name): each.value for each in submission.parameters}
    if (grant := _grant(path, fields)) is not None:
        return grant
    if _states_an_action(submission, path + operations) or _sends_a_message(submission):
        return Intent.WRITE
    if any(_is_login(name) for name in path[-1:] + operations):
        return Intent.WRITE if _has_single_use(fields) else Intent.LOGIN
    if _is_search(submission.path) and "viewstate" not in fields:
        return Intent.SEARCH
    # The end of a path says more than its start: "/orders/search", but "/search/alerts".
    telling = [name for name in path if _reads(name) or _may_write(name)][-1:]
    if any(map(_reads, telling + operations)):
        return Intent.READ
    if any(map(_changes, submission.parameters)) or _is_authored(fields):
        return Intent.WRITE
    subjects = list(filter(_may_write, telling + operations))
    # Page 2 of "/reviews" is a list, but page 2 of "/survey" is a form.
    if _pages(fields) and all(any(word.endswith("s") for word in name) for name in subjects):
        return Intent.READ
    if subjects:
        return Intent.WRITE
    return Intent.READ if _holds_criteria(submission) else Intent.UNKNOWN


def shows_action(submission: Submission) -> bool:
    """Whether a GET does something. Its nouns say nothing: "/orders" is only a list."""
    names = _path_words(submission) + operations_of(submission)
    names += [_words(each.name)[:1] for each in submission.parameters if each.value != "0"]
    return _states_an_action(submission, names) or any(
        not vocabulary.LESSER_ACTIONS.isdisjoint(name[:1] + name[-1:]) and not _reads(name)
        for name in names
    )


def operations_of(submission: Submission) -> list[Words]:
    """The names that pick an operation where one URL serves many, as ``action=save`` does."""
    headers = (submission.headers.get(name) or b"" for name in _OPERATION_HEADERS)
    names = [header.decode("latin-1").rpartition("/")[2] for header in headers]
    found = [_words(name) for name in (*names, submission.element)]
    for name, value, _ in submission.parameters:
        key = plain(name)
        if key in vocabulary.OPERATIONS and value.upper() != "POST":
            found.append(_words(value))
        elif value and (key == "eventtarget" or vocabulary.BUTTON.search(key)):
            # ASP.NET puts the names of a control's containers before its own.
            label = _words(name.rpartition("$")[2]) + _words(value.rpartition("$")[2])
            found.append(tuple(word for word in label if word not in vocabulary.NEUTRAL_BUTTONS))
    return list(filter(None, found))


def _path_words(submission: Submission) -> list[Words]:
    segments = submission.path.split("/")
    found = (_words(each)[: 1 if each.count("-") >= _TITLE_HYPHENS else None] for each in segments)
    return list(filter(None, found))


def _words(name: str) -> Words:
    return _split(name[:_MAX_NAME_LENGTH])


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


def _states_an_action(submission: Submission, names: list[Words]) -> bool:
    texts = (submission.text, *(each.value for each in submission.parameters))
    return (
        submission.uploads
        or any(map(_acts, names))
        or any(map(graphql.is_mutation, submission.documents))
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


def _sends_a_message(submission: Submission) -> bool:
    return any(
        vocabulary.MESSAGE.fullmatch(plain(re.split(r"[$\[](?=\w)(?:txt)?", name)[-1]))
        and value not in _UNSET
        and value.lower() != "true"
        for name, value, _ in submission.parameters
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


def _holds_criteria(submission: Submission) -> bool:
    """Whether most of the fields say what to look for."""
    names = {plain(each.name) for each in submission.parameters if each.depth == 0}
    names = {name for name in names - vocabulary.INCIDENTAL if not name.endswith(("key", "token"))}
    return 2 * sum(bool(vocabulary.CRITERIA.fullmatch(name)) for name in names) > len(names)
