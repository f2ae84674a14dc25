"""A request's pass through a proxy, from one of the pool's middlewares to the other."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from scrapy import Request

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.extension import state
from scrapy_resilience.proxies.blame import Finding
from scrapy_resilience.proxies.pool import Member
from scrapy_resilience.proxies.proxy import detach

if TYPE_CHECKING:
    from scrapy_resilience.proxies.keeper import Keeper


class Flight:
    def __init__(self, keeper: Keeper, request: Request, member: Member) -> None:
        self._keeper, self._request = keeper, weakref.ref(request)
        self.member, self.sent = member, clock.now()
        #: For a download that failed, judged before its error was rid of credentials.
        self.finding: Finding | None = None
        self._landed = False
        member.flying += 1
        self._put_on(request, member)

    def _put_on(self, request: Request, member: Member) -> None:
        self._keeper.proxies[member.name].attach(request)
        request.meta[state.PROXY] = member.name

    def land(self) -> bool:
        """False if it has landed before."""
        if self._landed or (request := self._request()) is None:
            return False
        self._landed = True
        self.member.flying -= 1
        detach(request)
        return True

    def unsent(self) -> None:
        self.land()
