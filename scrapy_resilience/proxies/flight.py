"""A request's pass through a proxy, from one of the pool's middlewares to the other."""

from __future__ import annotations

import weakref

from scrapy import Request

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.extension import state
from scrapy_resilience.proxies.blame import Finding
from scrapy_resilience.proxies.pool import Member
from scrapy_resilience.proxies.proxy import Proxy, detach


class Flight:
    def __init__(self, request: Request, member: Member, proxy: Proxy) -> None:
        self.member, self.proxy, self.sent = member, proxy, clock.now()
        #: For a download that failed, judged before its error was rid of credentials.
        self.finding: Finding | None = None
        self._request, self._landed = weakref.ref(request), False
        member.flying += 1
        proxy.attach(request)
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
