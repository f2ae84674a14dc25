"""A request's pass through a proxy, from one of the pool's middlewares to the other."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from scrapy import Request

from scrapy_resilience.crawl import clock, state
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.proxies.blame import Finding, Involvement
from scrapy_resilience.proxies.pool import Member
from scrapy_resilience.proxies.proxy import detach

if TYPE_CHECKING:
    from scrapy_resilience.proxies.keeper import Keeper

HUNG = Diagnosis(kind=Kind.TRANSIENT, code="no answer", timed_out=True)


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

    def reroute(self, copy: Request) -> None:
        if other := self._keeper.pool.choose([self.member.name]):
            self._put_on(copy, other)

    def overtaken(self, copy: Request) -> None:
        hung, other = self.member, self._keeper.pool.members[copy.meta[state.PROXY]]
        if other is hung or (request := self._request()) is None:
            return
        hung.flying, other.flying, self.member = hung.flying - 1, other.flying + 1, other
        request.meta[state.PROXY] = other.name
        if hung.passed_at < self.sent:
            self._keeper.failed(hung, Finding(Involvement.SUSPECT, HUNG), request)
            self._keeper.bench(hung, "a request hung in it and got through another")
