"""Tell a credential by how a crawl uses it, whatever it is called and wherever it stands.

Data differs from one request of a route to the next, while a credential stays the same. And a key
is given to the crawl, in its code, settings, environment or arguments, where a replay finds it
again. So a steady value that was given need not be stored, and any other need not be shown.
"""

from __future__ import annotations

import html
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, starmap
from urllib.parse import unquote_plus

from scrapy import Request, Spider
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.bounded import trim
from scrapy_resilience.journal.routes import route_name
from scrapy_resilience.journal.sources import START_REQUESTS, changed_settings
from scrapy_resilience.masking.fields import as_text
from scrapy_resilience.masking.inference import SHORT_TEXT, outside
from scrapy_resilience.masking.names import Level, Names
from scrapy_resilience.masking.shapes import is_like_password, is_opaque, is_sayable, unpacked
from scrapy_resilience.masking.spans import Span, field_spans, forms
from scrapy_resilience.masking.submissions import query_of

#: A route is known by its first requests and its latest, as many of each, and their bodies' start.
SAMPLES, MAX_ROUTES, SAMPLED_BODY = 8, 256, 8192
BATCH = 50
#: The members that are read of a list or dict, and the texts of one setting or attribute.
MAX_MEMBERS, MAX_TEXTS = 200, 1000
#: More than is ever shown of a URL or a body.
SHOWN = 4000
#: Names a span that is all of a field's value, and not a word within it.
WHOLE = "whole"

#: Escapes are passed over, so that a word is the same in a query, in JSON and in code.
_WORD = re.compile(r"%[0-9A-F]{2}|\\u\w{4}|\\[nrt]|([A-Za-z0-9_-]{8,})")
_PART = re.compile(r"[A-Za-z0-9]{16,}")
#: A whole value of a query, a form, JSON, XML or code.
_VALUE = re.compile(
    r"(?<==)[^&#\s\"'<>=]{6,500}={0,2}(?![^&#\s\"'<>])|(?<=[\"'>])[^\s\"'<>]{6,500}(?=[\"'<])"
)
_END_OF_NAME = re.compile(r"\\?[\"']\s*:|=(?![=&\s\"'<]|$)")
_QUERY_NAME = re.compile(r"(?:^|&)([^&=]*)")
_BASE64 = re.compile(r"(?<![\w/.:])[A-Za-z0-9+][A-Za-z0-9+/]{19,}")
_WITH_SYMBOLS = re.compile(
    r"(?<![^\s\"'(])(?=[^\s\"')]{0,40}\d)(?=[^\s\"')]{0,40}[!#^&*])[\w!@#$^&*]{6,40}(?![\w=;/])"
)
_DATE_OR_NUMBERS = re.compile(r"(?:19|20)\d\d-\d\d-\d\d|^-?\d+[.,][\d.,-]+$")


@lru_cache(maxsize=4096)
def _is_random(value: str) -> bool:
    """Stricter than ``is_opaque``, as no name speaks for it: ``getStoreByCity`` is not."""
    if len(value) < 10 or len(set(value)) < 6 or _DATE_OR_NUMBERS.search(value):
        return False
    if not is_opaque(value):
        return False
    if value.isalpha() and (value.islower() or value.isupper()):
        return not is_sayable(value)
    if value.isupper() and value.replace("_", "").isalpha():  # a constant, such as an error code
        return False
    return any(map(str.isdigit, value)) or 3 * sum(map(str.isupper, value)) > len(value)


def is_key_like(value: str) -> bool:
    return _is_random(value) or is_like_password(value)


def _words(text: str) -> Iterator[Span]:
    for match in _WORD.finditer(text):
        word, start = match[1], match.start()
        # In a path, a word with a number is a page's name.
        if word and (text[start - 1 : start] != "/" or _is_random(word)):
            yield Span(*match.span(), "", word, "plain", Level.SUSPECT)
            # A key may have been given a prefix, as in ``private-KEY``.
            if len(word) > 16 and not word.isalnum():
                for part in _PART.finditer(text, start, match.end()):
                    yield Span(*part.span(), "", part[0], "plain", Level.SUSPECT)


def _whole_values(text: str) -> Iterator[Span]:
    for match in _VALUE.finditer(text):
        raw = match[0]
        value = unquote_plus(raw) if "%" in raw else html.unescape(raw)
        if value != raw and (encoding := forms(value).get(raw)):
            yield Span(*match.span(), WHOLE, value, encoding, Level.SUSPECT)
        else:
            yield Span(*match.span(), WHOLE, raw, "plain", Level.SUSPECT)


def _candidates(text: str) -> list[Span]:
    """What in a text might be a credential. The list may be shared, so do not change it."""
    return (_find_candidates if len(text) > SHORT_TEXT else _known_candidates)(text)


def _find_candidates(text: str) -> list[Span]:
    return [*_whole_values(text), *_words(text)]


_known_candidates = lru_cache(maxsize=512)(_find_candidates)


def key_like_spans(text: str) -> list[Span]:
    """In an error's text, which no replay needs."""
    runs = [m for m in _BASE64.finditer(text) if _is_random(m[0]) and not m[0].islower()]
    runs += (m for m in _WITH_SYMBOLS.finditer(text) if is_like_password(m[0]))
    words = [span for span in _words(text) if _is_random(span.value)]
    return words + [Span(*m.span(), "", m[0], "plain", Level.SUSPECT) for m in runs]


def _pieces(texts: Iterable[str]) -> set[str]:
    """Each text, and what in it might be a credential."""
    return {p for text in texts for p in (text, *(span.value for span in _candidates(text)))}


def _texts(value: object, depth: int) -> Iterator[str]:
    if isinstance(value, str | bytes):
        yield as_text(value[:SAMPLED_BODY])
    elif depth and isinstance(value, dict | BaseSettings | list | tuple | set | frozenset):
        for member in islice(value.values() if isinstance(value, Mapping) else value, MAX_MEMBERS):
            yield from _texts(member, depth - 1)
    else:
        yield ""  # So that it counts, and a huge or circular table of numbers is left soon.


def _held(*holders: Mapping[str, object], depth: int = 4) -> list[str]:
    values = (v for holder in holders for name, v in holder.items() if str(name)[:2] != "__")
    return [text for value in values for text in islice(_texts(value, depth), MAX_TEXTS) if text]


def _state(spider: Spider) -> Iterator[str]:
    """Not its lists and sets, which hold what it has seen."""
    for value in vars(spider).values():
        members = islice(value.values(), 20) if isinstance(value, dict) else [value]
        yield from (member[:SAMPLED_BODY] for member in members if isinstance(member, str))


def _sample(url: str, body: bytes) -> tuple[object, str]:
    """The route, which includes the names in the query, and the text that was sent to it."""
    query = "?" in url and query_of(url)
    route = route_name(url), query and frozenset(_QUERY_NAME.findall(query))
    return route, f"{url} {as_text(body[:SAMPLED_BODY])}" if body else url


def sent_values(request: Request) -> set[str]:
    return set(filter(is_key_like, _pieces([request.url, as_text(request.body[:SAMPLED_BODY])])))


def _is_usual(value: str, samples: list[str]) -> bool:
    """Half of them will do, since a token may be renewed. So will a route's only request."""
    count = sum(value in sample for sample in samples)
    return count == len(samples) or count >= max(2, len(samples) / 2)


def shares_start(spider: Spider) -> bool:
    """A spider of scrapy-redis takes its work off a shared list, which a replay must not read."""
    return any(cls.__name__ == "RedisMixin" for cls in type(spider).__mro__)


class Given:
    """The text that a spider has as it opens, and so has again in a replay."""

    def __init__(self, settings: BaseSettings, spider: Spider) -> None:
        classes = [c for c in type(spider).__mro__[:-1] if not c.__module__.startswith("scrapy.")]
        self._modules = {sys.modules[c.__module__] for c in classes if c.__module__ in sys.modules}
        changed = changed_settings(settings)
        constants = list(map(vars, [*classes, *self._modules]))
        # Their lists may have been read from a file or a database, and be other ones tomorrow.
        self._written = _held(changed) + _held(*constants, depth=0)
        self._passed = _held(vars(spider), os.environ, *constants)
        #: Whole values that whoever runs the crawl has set. Any plain word here may be a password.
        self.configured = {v for v in (*changed.values(), *os.environ.values()) if type(v) is str}
        #: Scrapyd's ID for a run is in the settings too, and a replay has another.
        self._job = str(getattr(spider, "_job", ""))

    @cached_property
    def written(self) -> set[str]:
        """In the settings and the spider's code."""
        code = []
        for module in self._modules:
            with suppress(OSError, TypeError):  # It has no source.
                code.append(inspect.getsource(module))
        return _pieces(self._written + code) - {self._job}

    @cached_property
    def passed(self) -> set[str]:
        """In the environment, on the spider as its arguments are, and in lists and dicts."""
        return _pieces(self._passed) - {self._job}


class Provenance:
    def __init__(self, settings: BaseSettings, spider: Spider, names: Names) -> None:
        self._spider, self._names = spider, names
        self.given = Given(settings, spider)
        #: The secrets in the environment, by their names. ``PWD`` is none.
        self._named = {
            value
            for name, value in os.environ.items()
            if names.level(name) == Level.SURE and len(value) > 5 and value[0] != "/"
        }
        self._at_start = set(_state(spider))
        self._started: set[str] = set()
        self._starts_left = START_REQUESTS
        self._routes: dict[object, list[str]] = {}
        self._unread: list[tuple[str, bytes]] = []

    def add_start_request(self, request: Request) -> None:
        if self._starts_left and not shares_start(self._spider):
            self._starts_left -= 1
            self._started |= sent_values(request)

    def see(self, request: Request) -> None:
        """Every answered request comes here, and they are cheaper to read in batches."""
        self._unread.append((request.url, request.body))
        if len(self._unread) >= BATCH:
            self._read()

    def _read(self) -> None:
        for route, text in starmap(_sample, self._unread):
            if text not in (samples := self._routes.setdefault(route, [])):
                samples.append(text)
                if len(samples) > SAMPLES:
                    del samples[SAMPLES // 2]
        self._unread.clear()
        trim(self._routes, MAX_ROUTES)

    def is_written(self, value: str) -> bool:
        return value in self.given.written and _is_random(value)

    def _wraps_a_key(self, span: Span) -> bool:
        """Whether it is the Base64 of a text that holds one."""
        inner = unpacked(span.value) if span.name == WHOLE and len(span.value) >= 12 else None
        return inner is not None and any(
            self.is_written(piece) or (piece in self.given.configured and is_key_like(piece))
            for piece in _pieces([inner, *inner.split(":")])
        )

    def keys(self, text: str, request: Request) -> list[Span]:
        """The credentials in a part of the request that a replay can find again by their hash."""
        whole = Span(0, len(text), "", text, "plain", Level.SUSPECT)
        found = [s for s in (whole, *_candidates(text)) if self._is_key(s, text, request)]
        return found and self._values(text, request, found)

    def _is_key(self, span: Span, text: str, request: Request) -> bool:
        value, given = span.value, self.given
        if value in self._named or self.is_written(value) or self._wraps_a_key(span):
            return True
        if not (value in self._started or value in given.passed or value in given.written):
            return False
        # What no route sends, such as a run's ID in ``meta``, is no credential.
        if not (is_key_like(value) or (span.name == WHOLE and value in given.configured)):
            return False
        routes = self._samples(request), *self._routes.values()
        return any(_is_usual(text[span.start : span.end], samples) for samples in routes)

    def steady(self, text: str, request: Request) -> list[Span]:
        """The values in the start of its URL or body that have not proved to be data."""
        if not (spans := _candidates(text[:SHOWN])):
            return []
        samples = self._samples(request)

        def is_steady(span: Span) -> bool:
            spelt = text[span.start : span.end]
            if is_key_like(span.value):
                return _is_usual(spelt, samples)
            # A plain word may be a password too, but one request cannot show that.
            is_word = span.name == WHOLE and (spelt.isalnum() or span.value in self.given.passed)
            return is_word and len(samples) > 2 and all(spelt in sample for sample in samples)

        found = list(filter(is_steady, spans))
        return found and self._values(text, request, found)

    def acquired(self) -> set[str]:
        """The environment's secrets, and what the spider has stored since it opened, as a token."""
        new = _pieces(set(_state(self._spider)) - self._at_start)
        return {value for value in new | self._named if len(value) > 5 and " " not in value}

    def _values(self, text: str, request: Request, spans: Iterable[Span]) -> list[Span]:
        """Without the names of fields, the host, and the fields that the user wants kept."""
        host = urlparse_cached(request).hostname or ""
        found = [
            s for s in spans if not _END_OF_NAME.match(text, s.end) and s.value.lower() not in host
        ]
        return found and list(outside(found, field_spans(text, self._is_kept)))

    def _is_kept(self, name: str) -> Level:
        return Level.UNKNOWN if self._names.is_kept(name) else Level.DATA

    def _samples(self, request: Request) -> list[str]:
        self._read()
        route, text = _sample(request.url, request.body)
        samples = self._routes.get(route, [])
        return samples if text in samples else [*samples, text]
