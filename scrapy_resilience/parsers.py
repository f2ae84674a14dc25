"""How each kind of setting is read. A parser raises ValueError for what it cannot use."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from scrapy_resilience.diagnosis.values import parse_duration
from scrapy_resilience.lists import is_off, is_on, read_list
from scrapy_resilience.masking import printable, shown_name
from scrapy_resilience.origins import ByHost, parse_host
from scrapy_resilience.patterns import regex
from scrapy_resilience.policy.limits import Window

_LIMIT = regex(r"(\d+)\s*(?:/|per\b)\s*(.*[^\d\s].*)", re.IGNORECASE)
_TOKEN = regex(r"[\w!#$%&'*+.^`|~\[\]-]+", re.ASCII)
MAX_KEYS = 64
#: What is given for a key by mistake, and would have the server turn every request down.
_NOT_KEYS = {
    r"[^ -~]": "a key has a tab, a line break, or a character that is not ASCII",
    r"(?:^| )(?:None|Bearer|Basic|[Tt]oken)$": (
        "a key is missing, as from an environment variable that is not set"
    ),
    # A header of several parameters, such as ``id=1, secret=2``, is one value.
    r"^(?!.*\w=[^=,;]).*[,;]|^[\[\]]$": (
        'expected one key. Put each on a line of its own, or head their column "key"'
    ),
    r"^(?:export )?[A-Z\d_]*(?:KEY|TOKEN)[A-Z\d_]* ?=[^=]": "expected a key without NAME=",
    r"^\d\.\d+E\+\d+$": "a spreadsheet has rounded this key. Save its column as text",
}


def switch(value: Any) -> bool:
    if not (is_on(value) or is_off(value)):
        raise ValueError(f"expected True or False, got {value!r}")
    return is_on(value)


def number(low: float = 0.0, below: float = math.inf) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if isinstance(value, bool) or not low <= float(value) < below:
            upper = f" and below {below:g}" if below < math.inf else ""
            raise ValueError(f"expected a number of at least {low:g}{upper}, got {value!r}")
        return float(value)

    return parse


def share(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) <= 1:
        raise ValueError(f"expected a share from 0 to 1, got {value!r}")
    return float(value)


def one_of(*words: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in words:
            raise ValueError(f"expected {' or '.join(map(json.dumps, words))}, got {value!r}")
        return str(value)

    return parse


def text(value: Any) -> str:
    """It may be a secret, so no error quotes it."""
    if value is not None and not isinstance(value, str):
        raise ValueError(f"expected text, got a {type(value).__name__}")
    return value or ""


def as_given(value: Any) -> Any:
    """For a setting whose reading depends on others, and is done where it is used."""
    return value


def folder(value: Any) -> Path | bool:
    """A path, or a switch for the usual one."""
    if not isinstance(value, os.PathLike) and (is_on(value) or is_off(value)):
        return switch(value)
    if not isinstance(value, str | os.PathLike) or "://" in str(value):
        raise ValueError("expected the path of a local folder, or None")
    return Path(value).expanduser().absolute()


def methods(values: list[Any]) -> frozenset[str]:
    names = frozenset(str(method).strip().upper() for method in values)
    if wrong := [name for name in names if not re.fullmatch("[A-Z-]+", name)]:
        raise ValueError(f"{wrong[0]!r} is not an HTTP method")
    return names


def mask(values: dict[Any, Any]) -> dict[str, bool]:
    if not all(isinstance(name, str) and isinstance(on, bool) for name, on in values.items()):
        raise ValueError(
            'it must map field names to True (mask) or False (keep), such as {"X-Shop": False}'
        )
    return values


def limit(value: Any) -> Window:
    match = _LIMIT.fullmatch(str(value).strip())
    length = parse_duration(match[2]) if match else None
    if not match or not int(match[1]) or not length:
        raise ValueError(f'expected a limit such as "500/hour" or "40/10s", got {value!r}')
    return Window(int(match[1]), length)


def limits(values: Mapping[Any, Any]) -> ByHost[tuple[Window, ...]]:
    def windows(value: Any) -> tuple[Window, ...]:
        texts = value if isinstance(value, list | tuple) else re.split("[;,]", str(value))
        return tuple(map(limit, texts))

    return ByHost({str(host): windows(value) for host, value in values.items()})


@dataclass(frozen=True, slots=True)
class KeySet:
    """One entry of ``RESILIENCE_KEYS``."""

    host: str
    header: str | None
    param: str | None
    values: tuple[str, ...] = field(repr=False)


def key_sets(entries: Mapping[Any, Any]) -> list[KeySet]:
    """No error quotes a key, nor an entry's name unless that is a host."""
    found = []
    for place, (host, entry) in enumerate(entries.items(), 1):
        pattern = parse_host(host) if isinstance(host, str) else None
        plain = pattern and ("." in pattern[1] or shown_name(pattern[1]) == pattern[1])
        name = f"entry {place}" + (f" ({printable(pattern[1])})" if pattern and plain else "")
        try:
            if pattern is None or "*" in host:
                raise ValueError('it must be named by one host, such as "api.example.com"')
            found.append(_key_set(host, entry))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from None
    return found


def _key_set(host: str, entry: Any) -> KeySet:
    fields = set(entry) if isinstance(entry, Mapping) else None
    if fields not in ({"header", "values"}, {"param", "values"}):
        raise ValueError('expected a dict with "values", and either "header" or "param"')
    header, param = entry.get("header"), entry.get("param")
    if not isinstance(name := header or param, str) or not _TOKEN.fullmatch(name):
        raise ValueError('its "header" or "param" is not the name of one')
    values = read_list(entry["values"], _key, "keys")
    if not 0 < len(values) <= MAX_KEYS:
        raise ValueError(f'its "values" must hold 1 to {MAX_KEYS} keys, not {len(values)}')
    return KeySet(host, header, param, tuple(values))


def _key(value: str) -> str:
    for pattern, mistake in _NOT_KEYS.items():
        if re.search(pattern, value):
            raise ValueError(mistake)
    return value


def ports(value: Any) -> range:
    """One port, or the first and last of several, as in ``TELNETCONSOLE_PORT``."""
    if is_off(value):
        return range(0)
    ends = [str(end).strip() for end in value] if isinstance(value, list | tuple) else None
    ends = str(value).replace(" ", "").split(",") if ends is None else ends
    numbers = len(ends) in (1, 2) and all(end.isdecimal() for end in ends)
    if not numbers or not 0 < int(ends[0]) <= int(ends[-1]) < 65536:
        raise ValueError(f"expected a port such as 9410, or [9410, 9419], got {value!r}")
    return range(int(ends[0]), int(ends[-1]) + 1)


def address(value: Any) -> str:
    # To a socket, an empty address means every interface.
    if not isinstance(value, str) or not value.strip() or "/" in value:
        raise ValueError(f'expected an address such as "0.0.0.0", got {value!r}')
    return value.strip()


def webhook(value: Any) -> str | None:
    """The URL is a secret, so no error quotes it."""
    if is_off(value):
        return None
    url = value.strip() if isinstance(value, str) else ""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        raise ValueError("expected an http:// or https:// URL without spaces")
    return url
