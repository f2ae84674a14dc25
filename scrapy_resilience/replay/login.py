"""Logging in as the crawl did: from the spider's start requests, along the recorded ways.

Nothing else that those pages' callbacks yield is followed or kept.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.misc import arg_to_iter

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.journal.extension import LOGIN_KEY
from scrapy_resilience.journal.logins import Way, is_login, step_of
from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.journal.sources import written_origin

if TYPE_CHECKING:
    from scrapy.crawler import Crawler


class LoginFailed(JournalError):
    def __init__(self, why: str) -> None:
        super().__init__(f"Nothing was replayed: the crawl had logged in, and now {why}.")


class Relogin:
    def __init__(
        self, crawler: Crawler, ways: Iterable[Way], learn: Callable[[Request], None]
    ) -> None:
        """``learn`` is shown what the spider sends after a login, which may carry a token."""
        self._crawler, self._learn = crawler, learn
        self._ways = set(ways)
        self._stages = {way[:n] for way in self._ways for n in range(1, len(way) + 1)}
        self._unreached = set(self._ways)
        self._starts: dict[object, tuple[Way, Request]] = {}

    def add_start_request(self, request: Request) -> None:
        if self._ways:
            self._choose(request, (), self._starts)

    def _choose(
        self, request: Request, way: Way, chosen: dict[object, tuple[Way, Request]]
    ) -> None:
        """One request for each stage and account."""
        if (stage := (*way, step_of(request.method, request.url))) in self._stages:
            account = [repr(request.meta.get(key)) for key in ("cookiejar", "resilience_scope")]
            chosen.setdefault((stage, *account), (stage, request))

    async def run(self) -> None:
        for way, request in self._starts.values():
            await self._follow(way, request)
        if self._unreached:
            raise LoginFailed("its start requests do not lead to that login")

    async def _follow(self, way: Way, request: Request) -> None:
        response, requests = await self._scrape(request)
        if way in self._ways:
            onward = [each for each in requests if not is_login(each)]
            if not onward:
                raise LoginFailed("its spider does not go on after the login")
            self._unreached.discard(way)
            for each in onward:
                self._learn(each)
        chosen: dict[object, tuple[Way, Request]] = {}
        for each in requests:
            self._choose(each, way, chosen)
        for stage, each in chosen.values():
            # No spider middleware sees these, and some sites check where a form comes from.
            if written_origin(each) == written_origin(response.request or request):
                each.headers.setdefault("Referer", response.url)
            await self._follow(stage, each)

    async def _scrape(self, request: Request) -> tuple[Response, list[Request]]:
        spider = self._crawler.spider
        assert spider is not None
        request.meta.update({LOGIN_KEY: True, "dont_cache": True})
        try:
            response = await scrapy_api.engine_of(self._crawler).download_async(request)
            output = []
            if response.status < 400:
                callback = scrapy_api.callback_of(request, spider)
                output = await _all(callback(response, **response.cb_kwargs))
        except Exception as error:  # Its message could quote the password.
            raise LoginFailed(f"a step of that login raises {type(error).__name__}") from None
        if response.status >= 400:
            raise LoginFailed(f"a step of that login is answered with {response.status}")
        return response, [each for each in output if isinstance(each, Request)]


async def _all(output: Any) -> list[Any]:
    """What any kind of callback gives."""
    if inspect.iscoroutine(output):  # Not any awaitable: a request is one too.
        output = await output
    if inspect.isasyncgen(output):
        return [each async for each in output]
    return list(arg_to_iter(output))
