"""The pool's settings, read and checked once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.lists import read_list
from scrapy_resilience.proxies.proxy import DEFAULT_PORTS, Proxy, numbered, parse_proxy
from scrapy_resilience.settings import PROXIES, PROXY_BUDGET, PROXY_MOVES


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolConfig:
    proxies: tuple[Proxy, ...]
    moves: int
    per_address: bool

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> PoolConfig:
        parse = proxy_parser(settings)
        return cls(
            proxies=numbered(
                PROXIES.read_with(settings, lambda value: read_list(value, parse, "proxies"))
            ),
            moves=int(PROXY_MOVES.read(settings)),
            per_address=PROXY_BUDGET.read(settings) == "per_address",
        )


def proxy_parser(settings: BaseSettings) -> Callable[[str], Proxy]:
    """Reads an entry, and rejects a proxy that the project's download handlers cannot use."""
    encoding, check = settings.get("HTTPPROXY_AUTH_ENCODING") or "latin-1", proxy_checker(settings)
    return lambda text: check(parse_proxy(text, encoding))


def proxy_checker(settings: BaseSettings) -> Callable[[Proxy], Proxy]:
    handlers: list[type] = []

    def check(proxy: Proxy) -> Proxy:
        if not handlers:
            paths = settings.getwithbase("DOWNLOAD_HANDLERS")
            handlers.extend(load_object(paths[key]) for key in ("https", "http") if paths.get(key))
        for handler in handlers:
            usable = DEFAULT_PORTS if _has_curl(handler) else _schemes_of(handler)
            if proxy.scheme not in usable:
                kind = f"{proxy.scheme}:// proxies" if usable else "proxies"
                hint = " Give its http:// address, which serves HTTPS sites too, or set"
                raise ValueError(
                    f"Scrapy's {handler.__name__} cannot use {kind}.{hint if usable else ' Set'}"
                    " DOWNLOAD_HANDLERS to a handler that can."
                )
        by_curl = proxy.scheme.startswith("socks") and any(map(_has_curl, handlers))
        return replace(proxy, by_curl=by_curl)

    return check


def _has_curl(handler: type) -> bool:
    """scrapy-impersonate's handler extends Scrapy's, but can also send through libcurl."""
    return any(
        cls.__module__ == "scrapy_impersonate.handler" for cls in getattr(handler, "__mro__", ())
    )


def fit_handlers(settings: BaseSettings, proxies: Iterable[Proxy]) -> set[str]:
    """The values of ``meta["download_handler"]`` whose handlers are known to use these proxies."""
    schemes, fit = {proxy.scheme for proxy in proxies}, {"http", "https"}
    for name, path in settings.getdict("DOWNLOAD_HANDLERS_BY_NAME").items():
        with suppress(Exception):  # Scrapy reports a handler that cannot be loaded
            if schemes.issubset(_schemes_of(load_object(path), unknown=())):
                fit.add(name)
    return fit


def _schemes_of(handler: type, unknown: Collection[str] = DEFAULT_PORTS) -> Collection[str]:
    schemes = scrapy_api.proxy_schemes(handler, DEFAULT_PORTS)
    return unknown if schemes is None else schemes
