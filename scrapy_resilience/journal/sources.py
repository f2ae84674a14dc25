"""Where a crawl's credentials come from, so that a replay knows where to look for fresh ones."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.masking.fields import (
    PROXY_HEADERS,
    TRIVIAL,
    Field,
    member_fields,
    request_fields,
)
from scrapy_resilience.masking.names import HIDDEN, Level, Names

#: How many start requests a crawl looks at.
START_REQUESTS = 100
#: How many values are searched in one setting or attribute, and looked for in every request.
VALUES = 200
#: The origin of a credential that is in the settings or on the spider.
CONFIGURED = ""


def written_origin(request: Request) -> str:
    """With a default port if the URL has one, since stored requests name their origin so."""
    parts = urlparse_cached(request)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"


def _attributes(spider: Spider) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for holder in (*reversed(type(spider).__mro__), spider):
        found.update(getattr(holder, "__dict__", {}))
    skipped = ("__", "start_urls", "custom_settings")
    found.pop("settings", None)  # They are read for themselves.
    return {name: value for name, value in found.items() if not name.startswith(skipped)}


def _without_responses(values: dict[str, Any]) -> dict[str, Any]:
    """A response that is kept counts toward ``RESPONSE_MAX_ACTIVE_SIZE``."""
    return {key: value for key, value in values.items() if not isinstance(value, Response)}


def changed_settings(settings: BaseSettings) -> dict[Any, Any]:
    return {
        name: setting.value for name, setting in settings.attributes.items() if setting.priority
    }


def _constants(settings: BaseSettings, spider: Spider) -> dict[str, str]:
    """The text in the settings, on the spider and in its module, whatever it is called."""
    module = getattr(sys.modules.get(type(spider).__module__), "__dict__", {})
    holders = {
        "setting": changed_settings(settings),
        "spider": _attributes(spider),
        "module": module,
    }
    found: dict[str, object] = {}
    for place, values in holders.items():
        for name, value in values.items():
            found[f"{place}:{name}"] = value
            if isinstance(value, dict | BaseSettings) and not str(name).startswith("__"):
                found |= {f"{place}:{name}.{k}": v for k, v in islice(value.items(), VALUES)}
    return {name: v for name, v in found.items() if isinstance(v, str) and len(v) > TRIVIAL}


def _configured(prefix: str, values: dict[Any, Any], names: Names) -> Iterator[Field]:
    for name, value in values.items():
        if type(value) is list and len(value) > 2 and set(map(type, value[:VALUES])) == {str}:
            yield from _listed(prefix, name, tuple(value[:VALUES]), names, len(HIDDEN))
        elif isinstance(value, str | bytes | dict | list | tuple | BaseSettings):
            yield from member_fields(prefix, {name: value}, names, limit=VALUES)


# A spider is read again and again, and most of that would go on its list of URLs.
@lru_cache(maxsize=32)
def _listed(prefix: str, name: str, texts: tuple[str], names: Names, _hidden: int) -> list[Field]:
    return list(member_fields(prefix, {name: list(texts)}, names, limit=VALUES))


def setting_fields(settings: BaseSettings, names: Names) -> list[Field]:
    return list(_configured("setting:", changed_settings(settings), names))


def spider_fields(spider: Spider, names: Names) -> list[Field]:
    return list(_configured("spider:", _attributes(spider), names))


class Sources:
    """The credentials in the settings, on the spider and in its first start requests."""

    def __init__(self, settings: BaseSettings, spider: Spider, names: Names) -> None:
        self._spider, self._names = spider, names
        self._unread: list[Request] = []
        self._started: dict[tuple[str, str], dict[str, Field]] = defaultdict(dict)
        self._start_count = 0
        self._settings = setting_fields(settings, names)
        self._attributes = spider_fields(spider, names)
        self._attributes_read = time.monotonic()
        # As at the start, which is when a replay reads them.
        self.constants = _constants(settings, spider)
        self._constants: dict[str, list[str]] = defaultdict(list)
        for name, value in self.constants.items():
            self._constants[value].append(name)
        self._places: dict[str, list[tuple[str, str]]] = {}
        self._distinctive: list[Field] = []
        self._named: set[str] = set()
        self._index()
        named = [field for field in self._configured() if field.level < Level.INFERRED]
        #: Configured keys, which may stand anywhere in a URL. Fixed for the run.
        self.keys = [f.value for f in _distinctive(named) if f.level == Level.SURE][:8]

    def add_start_request(self, request: Request) -> None:
        if self._start_count < START_REQUESTS:
            self._start_count += 1
            # A copy, as middlewares are about to add to the original.
            meta, cb_kwargs = map(_without_responses, (request.meta, request.cb_kwargs))
            self._unread.append(request.replace(meta=meta, cb_kwargs=cb_kwargs))

    def places(self, value: str) -> list[tuple[str, str]]:
        """The origins and field names under which a replay will find this value's successor."""
        self._read_start_requests()
        return self._places.get(unquote(value), [])

    def has_named(self, value: str) -> bool:
        """Whether it has one of those places by a field's name, and not by inference."""
        self._read_start_requests()
        return unquote(value) in self._named

    def constant(self, field: str, value: str) -> str | None:
        """The name of a constant that has this field's value."""
        own_name = field.replace(PROXY_HEADERS, "header:").partition(":")[2].lower()
        for name in self._constants.get(value, ()):
            # Any other key of a dict may itself be a credential.
            if "." not in name or name.partition(".")[2].lower() == own_name:
                return name
        return None

    def has_field(self, origin: str, name: str) -> bool:
        self._read_start_requests()
        return (origin, name) in self._started

    def distinctive(self) -> list[Field]:
        """The credentials to look for in every failed request and error text."""
        self._read_start_requests()
        if time.monotonic() - self._attributes_read > 1:  # A login may have stored a token.
            self._attributes = spider_fields(self._spider, self._names)
            self._attributes_read = time.monotonic()
            self._index()
        return self._distinctive

    def _read_start_requests(self) -> None:
        if self._unread:
            for request in self._unread:
                for field in request_fields(request, self._names):
                    if isinstance(field.value, str):
                        fields = self._started[written_origin(request), field.name]
                        if field.level < Level.INFERRED or field.value not in fields:
                            fields[field.value] = field
            self._unread.clear()
            self._index()

    def _configured(self) -> list[Field]:
        return [f for f in self._attributes + self._settings if isinstance(f.value, str)]

    def _index(self) -> None:
        # A ``key`` or a ``token`` that differs among the start requests is their data.
        found = [
            (origin, field)
            for (origin, _), fields in self._started.items()
            for field in fields.values()
            if len(fields) == 1 or field.level >= Level.SURE
        ]
        found += [(CONFIGURED, field) for field in self._configured()]
        self._places = {}
        for origin, field in found:
            self._places.setdefault(unquote(field.value), []).append((origin, field.name))
        self._named = {unquote(f.value) for _, f in found if f.level < Level.INFERRED}
        self._distinctive = _distinctive([field for _, field in found])


def _distinctive(fields: list[Field]) -> list[Field]:
    unique = {field.value: field for field in reversed(fields) if field.distinctive}
    return list(unique.values())[:VALUES]
