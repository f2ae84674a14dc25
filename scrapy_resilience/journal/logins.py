"""The ways by which a crawl went from its start requests to its logins, for a replay to follow."""

from __future__ import annotations

import zlib
from typing import NamedTuple
from urllib.parse import parse_qsl

from scrapy import Request

from scrapy_resilience.journal.routes import route_name
from scrapy_resilience.masking.fields import as_text
from scrapy_resilience.masking.inference import has_password
from scrapy_resilience.masking.logins import Login, fields_show_login, login_by_url
from scrapy_resilience.masking.submissions import query_fields

#: A spider logs in early, so only its first pages and the requests that they yield are watched.
MAX_PAGES, MAX_STARTS, MAX_REQUESTS = 100, 200, 1000
MAX_WAYS, MAX_FORM = 20, 64 * 1024

#: The steps from a start request to the request that sends a password.
Way = tuple[int, ...]


def step_of(method: str, url: str) -> int:
    """The same for a request on another day, when its tokens have changed."""
    names = sorted(name for name, _ in query_fields(url))
    return zlib.crc32(ascii((method, route_name(url), names)).encode())


def is_login(request: Request) -> bool:
    if not request.body:
        return False
    body = as_text(request.body[:MAX_FORM])
    by_name = login_by_url(request.url) == Login.YES or fields_show_login(parse_qsl(body))
    return by_name or has_password(body)


class _Step(NamedTuple):
    method: str
    url: str
    is_login: bool


class Trail:
    def __init__(self) -> None:
        self.ways: list[Way] = []
        self.pages, self.watching = 0, True
        self._paths: dict[tuple[str, object], tuple[_Step, ...]] = {}

    def path_to(self, request: Request) -> tuple[_Step, ...] | None:
        """The steps that led to an answered request, or None if it is not watched."""
        self.pages += 1
        if self.pages > MAX_PAGES:
            self.watching = False
            self._paths.clear()
            return None
        urls = [request.url, *reversed(request.meta.get("redirect_urls", ()))]
        return next(filter(None, (self._paths.get((url, _name(request))) for url in urls)), None)

    def yielded(self, request: Request, path: tuple[_Step, ...]) -> bool:
        """Note a request, and say whether it is a login or has shown a new way to one."""
        logs_in = is_login(request)
        if logs_in or (len(self._paths) < MAX_REQUESTS and self.pages < MAX_PAGES):
            step = _Step(request.method, request.url, logs_in)
            self._paths[request.url, _name(request)] = (*path, step)
        # An API that wants the password in every request has no login.
        if logs_in or not path or not path[-1].is_login or len(self.ways) >= MAX_WAYS:
            return logs_in
        way = tuple(step_of(step.method, step.url) for step in path)
        if is_new := way not in self.ways:
            self.ways.append(way)
        return is_new

    @property
    def watches_start(self) -> bool:
        return self.pages < MAX_PAGES and len(self._paths) < MAX_STARTS


def _name(request: Request) -> object:
    """A login's form is often posted to its own URL, but for another callback."""
    return getattr(request.callback, "__name__", None)
