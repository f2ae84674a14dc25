"""Write a request as JSON, with a description of each credential in place of its value."""

from __future__ import annotations

import inspect
import json
import math
import os
import re
import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from itemadapter import ItemAdapter, is_item
from scrapy import Request, Spider
from scrapy.http import Headers
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import BaseSettings

from scrapy_resilience.crawl.extension import state
from scrapy_resilience.crawl.scrapy_api import ATTEMPT_NOTES, has_own_proxy
from scrapy_resilience.digests import digest
from scrapy_resilience.journal.provenance import SHOWN, Provenance, is_key_like, key_like_spans
from scrapy_resilience.journal.rules import describe_rule
from scrapy_resilience.journal.sources import CONFIGURED, Sources, written_origin
from scrapy_resilience.journal.values import (
    FACTORIES,
    MAPPINGS,
    PAGE_ACTIONS,
    PAGE_METHOD,
    SCALARS,
    SEQUENCES,
    Unreplayable,
    class_name,
)
from scrapy_resilience.masking.echoes import echo_spans
from scrapy_resilience.masking.fields import (
    MAX_DEPTH,
    MAX_VALUES,
    SCOPE_FIELD,
    TRIVIAL,
    Field,
    as_text,
    cookies_of,
    header_level,
    header_lines,
    judged,
    last_name,
    own_meta,
    request_fields,
    text_spans,
)
from scrapy_resilience.masking.inference import outside
from scrapy_resilience.masking.names import HIDDEN, Level, Names, is_volatile_header
from scrapy_resilience.masking.scope_names import hashed_name, may_be_key
from scrapy_resilience.masking.spans import Span, blank, disjoint, value_spans
from scrapy_resilience.masking.submissions import MAX_BODY
from scrapy_resilience.masking.text import printable, scrub_fields

MAX_SIZE = 4 * 2**20
MAX_SHOWN = 2000
#: Each is looked for in all of the request's text.
MAX_MASKED = 500

#: Gives what is stored for a span, from its place and its text.
_Cover = Callable[[Span, str, str], dict[str, Any]]

#: Keys that nearly every ``meta`` has, and that need not be searched for credentials.
_SCRAPYS_KEYS = frozenset({"depth", "is_start_request", "rule", "link_text", "redirect_urls"})
_SCHEMES = frozenset({"bearer", "basic", "token", "client-id", "apikey", "key"})
_SCALAR_TAGS = {cls: tag for tag, (cls, _, _) in SCALARS.items()}
_SEQUENCE_TAGS = {cls: tag for tag, cls in SEQUENCES.items()}
_MAPPING_TAGS = {cls: tag for tag, cls in MAPPINGS.items()}


def _apart(spans: list[Span], others: list[Span]) -> list[Span]:
    """Those that touch none of the disjoint ``others``. Of two that overlap, the first."""
    if not spans:
        return spans
    ends, kept, end = [other.end for other in others], [], 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        index = bisect_right(ends, span.start)
        if span.start >= end and (index == len(others) or others[index].start >= span.end):
            kept.append(span)
            end = span.end
    return kept


def _unshown(span: Span, prefix: str, spelt: str) -> dict[str, Any]:
    return {"$": "unshown", "value": spelt}


def _is_temporary(path: str) -> bool:
    """Whether ``mkstemp()`` chose the name, as it does for ``body_file=True``."""
    folder, name = os.path.split(path)
    return bool(re.fullmatch(r"tmp[a-z0-9_]{8}", name)) and folder == tempfile.gettempdir()


def extra_attributes(request: Request) -> dict[str, Any]:
    names = () if type(request) is Request else request.attributes
    return {name: getattr(request, name) for name in names if name not in Request.attributes}


class EncodingContext:
    """What is the same for all the requests of a crawl."""

    def __init__(self, settings: BaseSettings, spider: Spider, names: Names) -> None:
        self.spider, self.names = spider, names
        self.sources = Sources(settings, spider, names)
        self.provenance = Provenance(settings, spider, names)
        self.has_jar = settings.getbool("COOKIES_ENABLED")
        self.timeout = settings.getfloat("DOWNLOAD_TIMEOUT")
        defaults = {"User-Agent": settings["USER_AGENT"]}
        defaults.update(settings.getdict("DEFAULT_REQUEST_HEADERS"))
        self.default_headers = {name.lower(): values for name, values in Headers(defaults).items()}
        self._method_names: dict[object, str] = {}

    def add_start_request(self, request: Request) -> None:
        self.sources.add_start_request(request)
        self.provenance.add_start_request(request)

    def method_name(self, function: Any) -> str | None:
        if getattr(function, "__self__", None) is not self.spider:
            return None
        if getattr(self.spider, function.__name__, None) == function:
            return str(function.__name__)
        if function not in self._method_names:  # A decorator has hidden its name.
            methods = inspect.getmembers(type(self.spider), inspect.isfunction)
            self._method_names |= {getattr(self.spider, name): name for name, _ in methods}
        return self._method_names.get(function)


class Encoder:
    #: Why the request cannot be stored, if the caller knows.
    obstacle: str | None = None

    def __init__(self, request: Request, context: EncodingContext) -> None:
        self._request, self._context, self._names = request, context, context.names
        self._origin = written_origin(request)
        self._own = request_fields(request, context.names)
        fields = self._own + context.sources.distinctive()
        self._fields = [field for field in fields if isinstance(field.value, str)]
        self._secrets = {field.value for field in self._fields if field.distinctive}
        self._values_left = MAX_VALUES
        self._url_keys = context.provenance.keys(request.url, request)
        self._url_steady = context.provenance.steady(request.url, request)

    def _unnamed(self) -> tuple[set[str], set[str]]:
        """Values that only the crawl shows to be credentials, and those that may be."""
        request, provenance = self._request, self._context.provenance
        keys, steady = self._url_keys, self._url_steady
        if body := as_text(request.body[:SHOWN]):
            keys = keys + provenance.keys(body, request)
            steady = steady + provenance.steady(body, request)
        return {span.value for span in keys} | provenance.acquired(), {s.value for s in steady}

    def shown(self, text: object, *, is_id: bool = False) -> str | None:
        """A server's or an exception's text, fit to be kept. An ID may look like a key."""
        if text is None:
            return None
        values = set.union(*self._unnamed())

        def scrubbed(text: str) -> str:
            text = scrub_fields(text, self._fields, self._names)
            # A sentence can spare a plain word. A code or a name is nothing without it.
            wanted = values if " " in text and not is_id else set(filter(is_key_like, values))
            return blank(
                text, [*echo_spans(text, wanted), *(() if is_id else key_like_spans(text))]
            )

        # Once before and once after: a control character may be in a credential, or split one.
        text = scrubbed(str(text)[: 4 * MAX_SHOWN])
        return (text if text.isprintable() else scrubbed(printable(text)))[:MAX_SHOWN]

    def shown_page(self, page: str, more: list[Field]) -> str:
        """Unlike ``shown``, it leaves the page's own IDs and the request's plain parameters."""
        page, (keys, steady) = scrub_fields(page, self._fields + more, self._names), self._unnamed()
        return blank(page, echo_spans(page, keys | set(filter(is_key_like, steady))))

    def shown_url(self) -> str:
        return printable(blank(self._request.url, self.unshown_in_url))[:MAX_SHOWN]

    @cached_property
    def unshown_in_url(self) -> list[Span]:
        masked = [span for span, _ in self._url_covers]
        return masked + _apart(self._url_steady, masked)

    @cached_property
    def _url_covers(self) -> list[tuple[Span, _Cover]]:
        return self._covers(self._request.url[:MAX_BODY], "url:")

    @property
    def url_is_plain(self) -> bool:
        return not self._url_covers and not any(f.name.startswith("url:") for f in self._own)

    def has_secret(self, text: str) -> bool:
        return any(value_spans(text, self._secrets)) or any(echo_spans(text, HIDDEN))

    def encode(self, *, logged_in: bool) -> str:
        text = json.dumps({key: v for key, v in self._arguments(logged_in).items() if v})
        if len(text) > MAX_SIZE:
            raise Unreplayable(f"it is over {MAX_SIZE >> 20} MiB")
        return text

    def _arguments(self, logged_in: bool) -> dict[str, Any]:
        request = self._request
        if self.obstacle:
            raise Unreplayable(self.obstacle)
        if len(request.body) > MAX_BODY:
            raise Unreplayable(f"its body is over {MAX_BODY >> 20} MiB")
        if len(self._own) > MAX_MASKED:
            raise Unreplayable(f"over {MAX_MASKED} of its values look like credentials")
        if request.body and b"Content-Encoding" in request.headers:
            raise Unreplayable("its body is compressed, so it cannot be searched for credentials")
        if request.body and "a".encode(request.encoding) != b"a":
            raise Unreplayable(f"its {request.encoding} body cannot be searched for credentials")
        jar = self._jar()
        # Of these, one must hold the login.
        login = [name for name, field in jar.items() if field.level == Level.SURE] or list(jar)
        return {
            "origin": self._label(self._origin),
            "method": request.method,
            "url": self._text(request.url, "url:"),
            "body": request.body and self._text(as_text(request.body), "body:"),
            "callback": self._method("callback", request.callback),
            "errback": self._method("errback", request.errback),
            "headers": self._headers(),
            "cookies": self._cookies(jar),
            "jar": bool(jar),
            "login": logged_in and login,
            "meta": self._members(self._meta(), "meta:"),
            "cb_kwargs": self._members(request.cb_kwargs, "cb_kwargs:"),
            "rule": describe_rule(self._context.spider, request.meta.get("rule")),
            "priority": request.priority,
            "dont_filter": request.dont_filter,
            "encoding": request.encoding,
            "flags": request.flags and self._value(request.flags, "flags"),
            "class": None if type(request) is Request else class_name(type(request)),
            "extra": self._members(extra_attributes(request), "extra:"),
        }

    def _method(self, role: str, function: object) -> str | None:
        if function is NO_CALLBACK or state.of(self._request).get("direct"):
            raise Unreplayable("it was awaited, or a pipeline or engine.download_async() sent it")
        name = self._context.method_name(function)
        if function is not None and name is None:
            raise Unreplayable(f"its {role} is not a method of the spider")
        return name

    def _masks(self, field: Field) -> bool:
        return field.secret or bool(self._context.sources.places(as_text(field.value)))

    def _hole(self, name: str, value: object, level: Level) -> dict[str, Any]:
        """Say where a replay can find the value: see "Formats" in docs/journal.md."""
        like: list[tuple[str, ...]] = []
        if isinstance(value, str):
            places = self._context.sources.places
            like += sorted(places(value), key=lambda p: (p[0] != self._origin, p[1] != name))[:6]
            scheme, _, token = value.partition(" ")
            if token and scheme.replace("-", "").isalpha() and name.startswith("header:"):
                like += [
                    (*place, f"{scheme} ") for place in places(token) if place[0] == CONFIGURED
                ]
        same = [field for field in self._own if field.value == value and field.name != name]
        sure = level == Level.SURE or any(field.level == Level.SURE for field in same)
        like = [tuple(map(self._label, place)) for place in like]
        hole = {"$": "masked", "field": self._label(name), "sure": sure, "like": like}
        hole["differs"] = not like and self._context.sources.has_field(self._origin, name)
        hole["constant"] = not like and isinstance(value, str) and self._constant(name, value)
        if not (like or hole["constant"]) and self._context.provenance.is_written(str(value)):
            hole["hash"] = digest(str(value))
        hole["same"] = [self._label(field.name) for field in same[:4]]
        return {key: member for key, member in hole.items() if member}

    def _label(self, name: str) -> str:
        """An origin or a field's name, which may have a key in it as a host or a dict's key."""
        secrets = [s for s in (*self._secrets, *HIDDEN) if s.lower() in name.lower()]
        return blank(name, echo_spans(name, secrets)) if secrets else name

    def _scope(self, scope: object) -> dict[str, Any] | None:
        """A hole, with the name that logs show for a replay that finds the value nowhere."""
        text = str(scope)
        is_sent = any(field.secret and field.value == text for field in self._own)
        if scope is None or not (is_sent or may_be_key(text) or self._spans(text)):
            return None
        return {**self._hole(SCOPE_FIELD, scope, Level.SUSPECT), "shown": hashed_name(text)}

    def _constant(self, name: str, value: str) -> tuple[str, str] | None:
        scheme, _, token = value.partition(" ")
        if found := self._context.sources.constant(name, value):
            return found, ""
        found = self._context.sources.constant(name, token)
        return (found, f"{scheme} ") if found and scheme.lower() in _SCHEMES else None

    def _spans(self, text: str, prefix: str = "") -> list[Span]:
        found = text_spans(prefix, text, self._names, self._request.url)
        spans = [span for span in found if self._masks(Field(span.name, span.value, span.level))]
        spans += value_spans(text, self._secrets)
        if HIDDEN:
            spans += list(outside(echo_spans(text, HIDDEN), spans))
        return spans and disjoint(spans)

    def _covers(self, text: str, prefix: str) -> list[tuple[Span, _Cover]]:
        """The parts of a text that are not shown, in order, each with what is stored for it."""
        provenance, request = self._context.provenance, self._request
        covers: dict[Span, _Cover] = dict.fromkeys(self._spans(text, prefix), self._named_hole)
        if len(text) > TRIVIAL and not self._names.is_kept(last_name(prefix)):
            keys = self._url_keys if prefix == "url:" else provenance.keys(text, request)
            covers |= dict.fromkeys(_apart(keys, list(covers)), self._hashed_hole)
        if prefix == "body:":  # Its start is shown. A URL has a column of its own for that.
            steady = _apart(provenance.steady(text, request), sorted(covers))
            covers |= dict.fromkeys(steady, _unshown)
        return [(span, covers[span]) for span in sorted(covers)]

    def _named_hole(self, span: Span, prefix: str, spelt: str) -> dict[str, Any]:
        level = span.level if span.name else Level.UNKNOWN
        hole = self._hole(prefix + (span.name or "*"), span.value, level)
        # A plus that stood for a space must not come back as an escaped one.
        hole["as"] = "url-plus" if span.encoding == "url" and "+" in spelt else span.encoding
        return hole

    def _hashed_hole(self, span: Span, prefix: str, spelt: str) -> dict[str, Any]:
        """It may be an ID after all, so a replay takes no other value, unless it was refused."""
        hole = {"$": "masked", "field": self._label(f"{prefix}*"), "as": span.encoding}
        constant = self._context.sources.constant(prefix, span.value)
        return {**hole, "hash": digest(span.value), **({"renewal": constant} if constant else {})}

    def _text(self, text: str, prefix: str) -> Any:
        if len(text) > MAX_BODY:
            raise Unreplayable(f"{prefix[:-1]} is over {MAX_BODY >> 20} MiB")
        parts: list[Any] = []
        position = 0
        for span, cover in self._url_covers if prefix == "url:" else self._covers(text, prefix):
            parts += [text[position : span.start], cover(span, prefix, text[span.start : span.end])]
            position = span.end
        return {"$": "text", "parts": [*parts, text[position:]]} if parts else text

    def _uses_jar(self) -> bool:
        return self._context.has_jar and not self._request.meta.get("dont_merge_cookies")

    def _headers(self) -> dict[str, list[Any]]:
        defaults = self._context.default_headers  # A replay sends those of its own day.
        given = dict.items(self._request.headers)
        headers: dict[str, list[Any]] = {
            as_text(name): [] for name, values in given if defaults.get(name.lower()) != values
        }
        for spelt, (place, value, level), _ in header_lines(self._request, self._names):
            if spelt in headers and self._is_added(spelt.lower(), value):
                del headers[spelt]
            elif spelt in headers:
                headers[spelt].append(self._header(spelt.lower(), place, value, level))
        return headers

    def _is_added(self, name: str, value: str) -> bool:
        """Whether Scrapy makes it anew for each attempt."""
        if name == "authorization":
            return value.startswith("Basic ") and "http_user" in self._request.meta
        if name == "proxy-authorization":
            return value.startswith("Basic ")
        return is_volatile_header(name) or (name == "cookie" and self._uses_jar())

    def _header(self, name: str, place: str, value: str, level: Level) -> Any:
        if name == "referer" and (spans := self._spans(value)):
            return value[: spans[0].start].partition("?")[0]
        return self._hole(place, value, level) if level else self._text(value, f"{place}#")

    def _jar(self) -> dict[str, Field]:
        """The cookies that Scrapy's jar added."""
        sent = {f.name: f for f in self._own if f.name.startswith("cookie:") and "#" not in f.name}
        for cookie in cookies_of(self._request):
            sent.pop(f"cookie:{as_text(cookie.get('name'))}", None)
        return sent if sent and self._uses_jar() else {}

    def _cookies(self, jar: dict[str, Field]) -> list[dict[str, Any]]:
        cookies = cookies_of(self._request)
        for name, field in jar.items():  # A start request put these in the jar.
            if any(place == name for _, place in self._context.sources.places(field.value)):
                cookies.append({"name": name.removeprefix("cookie:"), "value": field.value})
        stored = []
        for cookie in cookies:
            name, value = as_text(cookie.pop("name", "")), as_text(cookie.pop("value", ""))
            level = (
                Level.SURE if self._names.level(name) else header_level(name, value, self._names)
            )
            place = f"cookie:{name}"
            masked = value and level and (level >= Level.SURE or len(value) > TRIVIAL)
            kept = self._hole(place, value, level) if masked else self._text(value, f"{place}#")
            rest = self._members(cookie, "cookie:")
            stored.append({**rest, "name": self._text(name, "cookie:name#"), "value": kept})
        return stored

    def _meta(self) -> dict[str, Any]:
        request = self._request
        meta = own_meta(request)
        urls = [url for url in meta.get("redirect_urls") or () if isinstance(url, str)]
        if meta.get("download_slot", ()) in [urlsplit(url).hostname for url in urls]:
            del meta["download_slot"]
        if isinstance(path := meta.get("body_file"), str) and _is_temporary(path):
            meta["body_file"] = True
        if meta.get("download_timeout") == self._context.timeout:
            del meta["download_timeout"]
        if not has_own_proxy(request):  # From the environment, as it will be again.
            meta.pop("proxy", None)
        if urls:  # They are never sent, so they can do without their credentials.
            meta["redirect_urls"] = [blank(url, self._spans(url), "") for url in urls]
        return {key: value for key, value in meta.items() if key not in ATTEMPT_NOTES}

    def _members(self, mapping: Mapping[Any, Any], prefix: str) -> Any:
        return self._mapping(dict(mapping), prefix, 0) if mapping else {}

    def _each(self, container: object, prefix: str, depth: int) -> list[Any]:
        stored = []
        for field in judged(prefix, container, self._names):
            self._values_left -= 1
            if field.name == SCOPE_FIELD and (hole := self._scope(field.value)):
                stored.append(hole)
            elif field.level and self._masks(field):
                stored.append(self._hole(*field))
            else:
                stored.append(self._value(field.value, field.name, depth + 1))
        return stored

    def _mapping(self, value: Mapping[Any, Any], prefix: str, depth: int) -> Any:
        place = f"{prefix}key"
        keys = [k if k in _SCRAPYS_KEYS else self._value(k, place, depth + 1) for k in value]
        values = self._each(value, prefix, depth)
        if type(value) is dict and all(isinstance(key, str) and key != "$" for key in keys):
            return dict(zip(keys, values, strict=True))
        stored = {"$": _MAPPING_TAGS.get(type(value), "dict"), "keys": keys, "values": values}
        if isinstance(value, defaultdict) and value.default_factory:
            if value.default_factory not in FACTORIES.values():
                raise Unreplayable(f"{prefix[:-1]} is a defaultdict with a factory of its own")
            stored["factory"] = value.default_factory.__name__
        return stored

    def _value(self, value: Any, name: str, depth: int = 0) -> Any:
        if depth > MAX_DEPTH or self._values_left < 0:
            raise Unreplayable(f"{name.partition('.')[0]} is too large, too deep or circular")
        if isinstance(value, Enum):
            member = self._value(value.value, name, depth + 1)
            return {"$": "enum", "class": class_name(type(value)), "value": member}
        if isinstance(value, str):
            return self._text(value, f"{name}#")
        if isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, bytes):
            return {"$": "bytes", "value": self._text(as_text(value), f"{name}#")}
        if tag := _SCALAR_TAGS.get(type(value)):
            return {"$": tag, "value": self._text(SCALARS[tag][1](value), f"{name}#")}
        return self._container(value, name, depth)

    def _container(self, value: Any, name: str, depth: int) -> Any:
        cls, prefix = type(value), f"{name}."
        if cls in _MAPPING_TAGS or cls is defaultdict:
            return self._mapping(value, prefix, depth)
        if cls is list:
            return self._each(value, prefix, depth)
        if tag := _SEQUENCE_TAGS.get(cls):
            return {"$": tag, "values": self._each(value, prefix, depth)}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            fields = self._mapping(value._asdict(), prefix, depth)
            return {"$": "namedtuple", "class": class_name(cls), "fields": fields}
        if is_item(value):
            fields = self._mapping(dict(ItemAdapter(value)), prefix, depth)
            return {"$": "item", "class": class_name(cls), "fields": fields}
        if f"{cls.__module__}:{cls.__name__}" == PAGE_METHOD:
            if value.method not in PAGE_ACTIONS and not str(value.method).startswith("wait_for_"):
                raise Unreplayable(f"{name} is a PageMethod of a kind that is not stored")
            call = [value.method, list(value.args), value.kwargs]
            return {"$": "page_method", "value": self._value(call, name, depth + 1)}
        raise Unreplayable(f"{name} is a {cls.__name__}, which cannot be stored as JSON")
