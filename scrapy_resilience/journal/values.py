"""The types that ``meta`` and ``cb_kwargs`` may hold, and how a class is found again."""

from __future__ import annotations

import dataclasses
import datetime as dt
import importlib
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from itemadapter import ItemAdapter

from scrapy_resilience.diagnosis import Diagnosis, RateLimit


class Unreplayable(Exception):
    """A request cannot be stored whole, or cannot be rebuilt. The message says why."""


def _write_datetime(value: dt.datetime) -> str:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else ""
    return f"{value.isoformat()} {zone}".rstrip()


def _read_datetime(text: str) -> dt.datetime:
    moment, _, zone = text.partition(" ")
    value = dt.datetime.fromisoformat(moment)
    return value.astimezone(ZoneInfo(zone)) if zone else value


def _write_timedelta(value: dt.timedelta) -> str:
    return f"{value.days} {value.seconds} {value.microseconds}"


#: Tag: the type, how it is written as text, and how it is read.
SCALARS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "datetime": (dt.datetime, _write_datetime, _read_datetime),
    "date": (dt.date, str, dt.date.fromisoformat),
    "time": (dt.time, str, dt.time.fromisoformat),
    "timedelta": (dt.timedelta, _write_timedelta, lambda t: dt.timedelta(*map(int, t.split()))),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (type(Path()), str, Path),
    "float": (float, repr, float),  # NaN and the infinities, which JSON lacks.
}
SEQUENCES: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
MAPPINGS: dict[str, type] = {"dict": dict, "ordereddict": OrderedDict, "counter": Counter}
FACTORIES: dict[str, type] = {cls.__name__: cls for cls in (list, set, dict, int, float, str)}
PAGE_METHOD = "scrapy_playwright.page:PageMethod"
#: Its methods that are stored, besides ``wait_for_*``. What others type in may be a password.
PAGE_ACTIONS = ("click", "hover", "check", "select_option", "evaluate", "screenshot", "pdf")


def class_name(cls: type) -> str:
    if "<" in cls.__qualname__:
        raise Unreplayable(f"the class {cls.__name__} is defined inside a function")
    return f"{cls.__module__}:{cls.__qualname__}"


def find_class(name: str, fits: Callable[[type], bool], packages: Collection[str]) -> type:
    """Look among the loaded modules. Only a module of the project's ``packages`` is imported."""
    module, _, path = name.partition(":")
    own = module.partition(".")[0] in packages and "__" not in module
    try:
        found: Any = importlib.import_module(module) if own else sys.modules[module]
        for part in path.split("."):
            found = vars(found)[part]
    except (ImportError, KeyError, TypeError):
        raise Unreplayable(f"the class {name} is not loaded by the project") from None
    if not isinstance(found, type) or not fits(found):
        raise Unreplayable(f"{name} is not the kind of class that was recorded")
    return found


def build_item(cls: Any, fields: dict[str, Any]) -> Any:
    """Restore the fields as they were: converters and validators have had their turn."""
    if cls in (Diagnosis, RateLimit):  # As in a ``response.meta`` that was passed to a callback.
        return cls(**fields)
    if dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__"):
        if unknown := set(fields) - set(ItemAdapter.get_field_names_from_class(cls) or ()):
            raise Unreplayable(f"{class_name(cls)} no longer has the field {min(unknown)}")
        item: Any = object.__new__(cls)
        for name, value in fields.items():
            object.__setattr__(item, name, value)
        return item
    if hasattr(cls, "model_construct"):
        return cls.model_construct(**fields)
    if hasattr(cls, "__fields_set__"):  # pydantic 1
        return cls.construct(**fields)
    try:
        item = cls()
    except TypeError:
        return cls(**fields)
    ItemAdapter(item).update(fields)
    return item
