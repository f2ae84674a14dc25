"""Control requests: asking again for a page that was good, to tell a closed site from bad pages."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.http import Response

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock, neighbours, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.probes import TIMEOUT, Page, Pages, may_be_good_page
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.crawl.revisits import Revisits
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.diagnosis.repeat import is_harmless, is_lasting
from scrapy_resilience.policy.effects import AskControl
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: The latest pages that are fetched again if their body turns out to be a site's notice.
RECALLABLE = 128
#: Hosts that have answered lately, to ask whether the network, or a proxy, is still there.
WITNESSES = 3


@dataclass(slots=True, eq=False)
class Control:
    scope: LiveScope
    page: Page
    #: What the scope wanted to know.
    question: object
    answered: bool = False

    @property
    def is_stale(self) -> bool:
        return self.scope.policy.question is not self.question


class Recallable:
    """The latest requests whose answers have gone on, with the digests of those."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._by_url: dict[str, tuple[int, Request]] = {}

    def add(self, digest: int, request: Request) -> None:
        self._by_url[request.url] = digest, request
        trim(self._by_url, self._most)

    def forget(self, url: str) -> None:
        self._by_url.pop(url, None)

    def take(self, digest: int) -> list[Request]:
        urls = [url for url, (other, _) in self._by_url.items() if other == digest]
        return [self._by_url.pop(url)[1] for url in urls]


class Controls:
    def __init__(
        self,
        crawler: Crawler,
        reporter: Reporter,
        revisits: Revisits,
        on_unanswered: Callable[[LiveScope], None],
    ) -> None:
        self._revisits = revisits
        self._crawler, self._reporter, self._on_unanswered = crawler, reporter, on_unanswered
        self._longest = crawler.settings.getfloat("DOWNLOAD_TIMEOUT")
        self._billed = neighbours.bills_everything(crawler)
        self._open: dict[int, Control] = {}
        self._numbers = itertools.count(1)
        self._tasks = clock.Tasks()
        self._delivered, self._let_through = Recallable(RECALLABLE), Recallable(2 * RECALLABLE)
        #: Odd bodies that came again on a retry. If one page loses its own, that page has changed.
        self._lasting: deque[int] = deque(maxlen=RECALLABLE)
        #: The latest last.
        self._witnesses: dict[str, LiveScope] = {}

    def settle(self, url: str) -> None:
        """The page is on its way to the spider, so it is not to be fetched again."""
        self._delivered.forget(url)
        self._let_through.forget(url)

    def passed(self, attempt: Attempt, scope: LiveScope, answer: Answer, now: float) -> None:
        request, response, permit = attempt.request, attempt.diagnosed, attempt.permit
        if attempt.aside:
            return
        odd = state.of(request).get("digest")
        if answer.earlier and odd not in (0, answer.digest, *self._lasting):
            self.resend(scope, odd or 0)
        if not attempt.direct:
            self._delivered.add(answer.digest, request)
        pages = scope.pages = scope.pages or Pages()
        if request.url in self._revisits:
            pages.forget(request.url)
            return
        if not (permit and pages.wants(permit.route, now) and isinstance(response, Response)):
            return
        cached = answer.diagnosis.cached and pages.by_route
        doubtful = cached or scope.policy.is_overtaking
        if not (doubtful or self._billed) and may_be_good_page(request, response):
            page = Page.of(request, permit.route, answer.digest, attempt.latency)
            pages.add(replace(page, awaited=True) if attempt.is_awaited else page, now)
            self._witnesses[scope.name] = self._witnesses.pop(scope.name, scope)
            trim(self._witnesses, WITNESSES)

    def failed(self, attempt: Attempt, scope: LiveScope) -> None:
        pages = scope.pages = scope.pages or Pages()
        if not attempt.aside and pages.robots_txt is None:
            allowed = neighbours.allows_robots_txt(attempt.request, self._crawler)
            pages.robots_txt = Page.robots_txt(attempt.request) if allowed else None

    def let_through(self, attempt: Attempt, answer: Answer) -> None:
        came_again = answer.earlier and state.of(attempt.request).get("digest") == answer.digest
        if came_again and answer.digest not in self._lasting:
            self._lasting.append(answer.digest)
        # One that leads to a login or block page is on record as lost.
        if not (attempt.direct or answer.leads_to):
            self._let_through.add(answer.digest, attempt.request)

    def resend(self, scope: LiveScope, digest: int) -> None:
        """A site's notice looks like any page until it comes again. Fetch those that got it."""
        if not digest or scrapy_api.is_closing(self._crawler):
            return
        if scope.pages:
            scope.pages.drop(digest)
        for request in self._delivered.take(digest) + self._let_through.take(digest):
            self._send_again(request)

    def _send_again(self, request: Request) -> None:
        ordinary = request.method == "GET" and neighbours.is_ordinary(request)
        if ordinary and is_harmless(request) and is_lasting(request.url):
            copy = state.for_rescheduling(request)
            state.note(copy, refresh=True)
            self._reporter.count("delivered", -(state.DIAGNOSIS in request.meta))
            scrapy_api.engine_of(self._crawler).crawl(copy)

    def ask(self, scope: LiveScope, wish: AskControl) -> None:
        self._tasks.start(self._ask(scope, wish, scope.policy.question))

    async def _ask(self, scope: LiveScope, wish: AskControl, question: object) -> None:
        await clock.sleep(0)  # the answer that raised the question is still being recorded
        pages, policy = scope.pages or Pages(), scope.policy
        page = pages.choose(wish.route, any_route=wish.any_route) if wish.pages else None
        page = page or (pages.robots_txt if wish.robots_txt else None)
        if page and policy.question is question:
            number, control = next(self._numbers), Control(scope, page, question)
            self._open[number] = control
            await self._fetch(scope, page, number)
            del self._open[number]
            if control.answered:
                return
        if policy.question is question and not scrapy_api.is_closing(self._crawler):
            self._on_unanswered(scope)

    def find(self, number: int) -> Control | None:
        return self._open.get(number)

    def answered(self, control: Control, permit: Permit) -> None:
        self._reporter.count("breaker/controls")
        if control.answered or control.is_stale:
            permit.purpose = Purpose.ASIDE
        control.answered = True

    def good_pages(self) -> list[tuple[Page, float]]:
        """One of each host that has answered lately, and when that host's present wait ends."""
        now, scopes = clock.now(), reversed(self._witnesses.values())
        pages = (
            (scope.pages and scope.pages.choose(), scope.policy.open_at(now)) for scope in scopes
        )
        return [(page, opens) for page, opens in pages if page]

    async def network_answers(self) -> bool:
        """Whether any host that has answered lately still does, as far as they may be asked."""
        asked = False
        for scope in reversed(list(self._witnesses.values())):
            page = scope.pages.choose() if scope.pages else None
            if page and (scope.policy.is_shut or not scope.policy.is_waiting(clock.now())):
                self._reporter.count("breaker/controls")
                diagnosis, asked = await self._fetch(scope, page), True
                if diagnosis is None or diagnosis.status is not None:
                    return True
        return not asked

    async def _fetch(self, scope: LiveScope, page: Page, number: int = 0) -> Diagnosis | None:
        if scrapy_api.is_closing(self._crawler):
            return None
        timeout = max(TIMEOUT, scope.policy.stalls.late, 3 * page.latency)
        request = page.request(min(timeout, self._longest or timeout), number)
        with suppress(Exception):  # the diagnosis says what went wrong
            response = await scrapy_api.engine_of(self._crawler).download_async(request)
            request = response.request or request
        diagnosis: Diagnosis | None = request.meta.get(state.DIAGNOSIS)
        return diagnosis
