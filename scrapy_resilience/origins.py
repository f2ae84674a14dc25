"""The names of hosts and scopes, and settings that are keyed by them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Generic, TypeVar
from urllib.parse import urlsplit

from tldextract import TLDExtract

from scrapy_resilience.masking import shown_name
from scrapy_resilience.patterns import regex

T = TypeVar("T")

DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = regex(r"(?:\*\.)?[\w-]+(?:\.[\w-]+)*|[\da-f:.]+")
#: A scheme, host and port. None stands for any, and a host may begin with "*.".
Pattern = tuple[str | None, str, int | None]


@lru_cache(maxsize=512)
def origin_of(scheme: str, netloc: str) -> str | None:
    """None for a URL that no server limits, such as ``file:`` or ``data:``."""
    if scheme not in DEFAULT_PORTS:
        return None
    host = netloc.rpartition("@")[2].lower().removesuffix(f":{DEFAULT_PORTS[scheme]}")
    return f"{scheme}://{host}"


@lru_cache(maxsize=512)
def parse_host(text: str) -> Pattern | None:
    """Read a host, ``host:port`` or an origin, in any case. None if it is none of these."""
    with suppress(ValueError):
        url = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
        host = (url.hostname or "").rstrip(".")
        if not host.isascii():
            host = host.encode("idna").decode()
        if _HOST.fullmatch(host) and url.path in ("", "/") and url.scheme in ("", *DEFAULT_PORTS):
            return url.scheme or None, host, url.port or DEFAULT_PORTS.get(url.scheme)
    return None


@cache
def _suffixes() -> TLDExtract:
    """The list in the package, with its private part, as Scrapy's cookies have it."""
    return TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


@lru_cache(maxsize=4096)
def domain_of(origin: str) -> str | None:
    """The domain that was registered. None for an address, or a scope that the user named."""
    pattern = parse_host(origin) if "://" in origin else None
    if pattern is None:
        return None
    labels = pattern[1].removeprefix("www.").split(".")
    if len(labels) < 2 or labels[-1].isdigit():
        return None
    # Loading the list is a good part of what a short job pays, and most hosts do not need it.
    if len(labels) > 2 and (parts := _suffixes()(pattern[1])).suffix:
        return f"{parts.domain}.{parts.suffix}" if parts.domain else None
    return ".".join(labels[-2:])


class ByHost(Generic[T]):
    """Values keyed by host, ``host:port``, origin, ``*.domain`` or the name of a scope."""

    def __init__(self, values: Mapping[str, T]) -> None:
        self._named: dict[str, T] = {}
        self._hosts: dict[Pattern, T] = {}
        for key, value in values.items():
            self._named[shown_name(key).lower()] = value
            if pattern := parse_host(key):
                self._hosts[pattern] = value
            elif "://" in key or "*" in key:
                raise ValueError(
                    'a key must be a host, such as "api.example.com" or "*.example.com", without a'
                    " path"
                )

    def __bool__(self) -> bool:
        return bool(self._named)

    def exact(self, origin: str, scope: str | None = None) -> T | None:
        """The entry for the scope's name, or else the most specific one for its host."""
        if scope and scope != origin and scope.lower() in self._named:
            return self._named[scope.lower()]
        pattern = parse_host(origin)
        return self._for_host(pattern, pattern[1]) if pattern else None

    def wildcards(self, origin: str) -> list[T]:
        """The entries for the host's domains. ``*.example.com`` takes in example.com itself."""
        pattern = parse_host(origin)
        labels = pattern[1].split(".") if pattern else []
        hosts = (".".join(["*", *labels[n:]]) for n in range(len(labels)))
        found = (self._for_host(pattern, host) for host in hosts if pattern)
        return [value for value in found if value is not None]

    def all(self, origin: str, scope: str | None = None) -> list[T]:
        exact = self.exact(origin, scope)
        return ([] if exact is None else [exact]) + self.wildcards(origin)

    def _for_host(self, pattern: Pattern, host: str) -> T | None:
        scheme, _, port = pattern
        keys = ((scheme, host, port), (None, host, port), (None, host, None))
        return next((self._hosts[key] for key in keys if key in self._hosts), None)
