"""Rebuild a stored request, with fresh values where its credentials were."""

from __future__ import annotations

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable
from enum import Enum
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Request, Spider

from scrapy_resilience.journal.rules import restore_rule
from scrapy_resilience.journal.values import (
    FACTORIES,
    MAPPINGS,
    PAGE_METHOD,
    SCALARS,
    SEQUENCES,
    Unreplayable,
    build_item,
    find_class,
)
from scrapy_resilience.masking.fields import as_text
from scrapy_resilience.masking.spans import ENCODINGS

#: A masked value, as the journal describes it.
Hole = dict[str, Any]
#: Gives the fresh value, or None if there is none.
Lookup = Callable[[Hole], Any]

_GAP = "\0"  # Stands in a URL, until it is taken out, for a value that was not found.
_EMPTY_FIELD = re.compile(rf"(?<=://){_GAP}@|(?<=[?&])[^?&=]*={_GAP}(&|$)|;[^;=/]*={_GAP}")


def _to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def parse(text: str | None) -> dict[str, Any]:
    try:
        stored = json.loads(text or "")
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or not isinstance(stored.get("origin"), str):
        raise Unreplayable("its record is damaged")
    return stored


class Decoder:
    """After ``request()``, ``holes`` lists the masked values and ``missing`` those not found."""

    def __init__(self, stored: dict[str, Any], spider: Spider, lookup: Lookup) -> None:
        self._stored, self._spider, self._lookup = stored, spider, lookup
        modules = [type(spider).__module__, *spider.settings.getlist("SPIDER_MODULES")]
        self._packages = {module.partition(".")[0] for module in modules}
        self.holes: list[Hole] = []
        self.missing: list[Hole] = []

    def request(self) -> Request:
        try:
            return self._request(self._stored)
        except Unreplayable:
            raise
        except Exception as error:  # Its message could quote a fresh credential.
            raise Unreplayable(f"rebuilding it raised {type(error).__name__}") from error

    def _request(self, stored: dict[str, Any]) -> Request:
        meta = self._value(stored.get("meta", {}))
        if "rule" in stored:
            restore_rule(self._spider, stored["rule"], meta)
        headers = {}
        for name, values in stored.get("headers", {}).items():
            before = len(self.missing)
            values = [self._value(value) for value in values]
            if len(self.missing) == before:
                headers[name] = [_to_bytes(as_text(value)) for value in values]
        cookies = [c for c in map(self._value, stored.get("cookies", ())) if "value" in c]
        plain = all(cookie.keys() == {"name", "value"} for cookie in cookies)
        cls = Request
        if "class" in stored:
            cls = self._class(stored["class"], lambda found: issubclass(found, Request))
        return cls(
            url=self._url(stored["url"]),
            method=stored["method"],
            body=_to_bytes(self._value(stored.get("body", ""))),
            callback=self._method(stored.get("callback")),
            errback=self._method(stored.get("errback")),
            headers=headers,
            cookies={cookie["name"]: cookie["value"] for cookie in cookies} if plain else cookies,
            meta=meta,
            cb_kwargs=self._value(stored.get("cb_kwargs", {})),
            priority=stored.get("priority", 0),
            dont_filter=stored.get("dont_filter", False),
            encoding=stored["encoding"],
            flags=self._value(stored.get("flags", [])),
            **self._value(stored.get("extra", {})),
        )

    def _method(self, name: str | None) -> Any:
        if name is None:
            return None
        method = None if name.startswith("__") else getattr(self._spider, name, None)
        if not inspect.ismethod(method):
            raise Unreplayable(f"the spider no longer has the method {name}")
        return method

    def _class(self, name: str, fits: Callable[[type], bool]) -> Any:
        # A spider that was run as a script is now imported under its file's name.
        name = name.replace("__main__:", f"{type(self._spider).__module__}:")
        return find_class(name, fits, self._packages)

    def _fill(self, hole: Hole) -> Any:
        self.holes.append(hole)
        value = self._lookup(hole)
        if value is None:
            self.missing.append(hole)
        return value

    def _text(self, parts: list[Any], gap: str = "") -> str:
        pieces = []
        for part in parts:
            if isinstance(part, str):
                pieces.append(part)
            elif part.get("$") == "unshown":
                pieces.append(part["value"])
            else:
                value = self._fill(part)
                pieces.append(gap if value is None else ENCODINGS[part["as"]](as_text(value)))
        return "".join(pieces)

    def _url(self, stored: Any) -> str:
        url = stored if isinstance(stored, str) else self._text(stored["parts"], _GAP)
        if _GAP in url:  # A hook or a middleware may yet add the whole parameter.
            url = _EMPTY_FIELD.sub("", url).replace(_GAP, "").rstrip("?&")
        return url

    def _pairs(self, keys: Any, values: Any) -> dict[Any, Any]:
        pairs = {}
        for key, stored in zip(keys, values, strict=True):
            value = self._value(stored)
            if value is not None or stored is None:
                pairs[key] = value
        return pairs

    def _value(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self._value(member) for member in stored]
        if not isinstance(stored, dict):
            return stored
        tag = stored.get("$")
        if tag is None:
            return self._pairs(stored.keys(), stored.values())
        if tag == "masked":
            return self._fill(stored)
        if tag == "text":
            return self._text(stored["parts"])
        if tag in SEQUENCES:
            return SEQUENCES[tag](self._value(stored["values"]))
        if tag in MAPPINGS:
            pairs = self._pairs(self._value(stored["keys"]), stored["values"])
            factory = stored.get("factory")
            return defaultdict(FACTORIES[factory], pairs) if factory else MAPPINGS[tag](pairs)
        return self._object(tag, stored)

    def _object(self, tag: str, stored: dict[str, Any]) -> Any:
        if tag == "item":
            cls = self._class(stored["class"], ItemAdapter.is_item_class)
            return build_item(cls, self._value(stored["fields"]))
        if tag == "namedtuple":
            cls = self._class(
                stored["class"], lambda c: issubclass(c, tuple) and hasattr(c, "_make")
            )
            fields = self._value(stored["fields"])
            return cls._make(fields.get(name) for name in cls._fields)
        value = self._value(stored["value"])
        if tag == "page_method":
            method, args, kwargs = value
            return self._class(PAGE_METHOD, callable)(method, *args, **kwargs)
        if tag == "enum":
            return self._class(stored["class"], lambda found: issubclass(found, Enum))(value)
        return _to_bytes(value) if tag == "bytes" else SCALARS[tag][2](value)
