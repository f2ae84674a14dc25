"""The extension that joins a crawl to a fleet.

Workers write their claims and answers to one Redis stream, and each feeds the others' to its own
scopes. A worker may send once its claim has come back and the scope, having seen every earlier
claim, still agrees. So the stream's order decides each race, and all pacing is the usual code.
"""

from __future__ import annotations

import itertools
import logging
import math
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.utils.asyncio import call_later

from scrapy_resilience import settings, signals
from scrapy_resilience.bounded import trim
from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import Attempt, Core, Lesson, News, Place
from scrapy_resilience.fleet import events
from scrapy_resilience.fleet.events import Message, Wait
from scrapy_resilience.fleet.mirror import Mirror
from scrapy_resilience.fleet.turns import Turns
from scrapy_resilience.masking import printable
from scrapy_resilience.settings import SettingError

T = TypeVar("T")
#: Redis counts as away once a claim has not come back for this long.
CLAIM_TIMEOUT = 2.0
#: Scopes for which shares of the permits, and what has been told, are tracked.
MAX_SCOPES = 1000


@dataclass(slots=True)
class Told:
    """What the others know of one of our scopes."""

    lesson: Lesson | None = None
    #: Pages that have passed untold, since no limit was known, and when the first and last did.
    untold: int = 0
    first: float = 0.0
    last: float = 0.0


class Fleet(Component):
    def __init__(self, crawler: Crawler) -> None:
        self._url = settings.REDIS_URL.read(crawler.settings)
        prefix = settings.REDIS_PREFIX.read(crawler.settings)
        self._max_wait = settings.MAX_WAIT.read(crawler.settings)
        self._core = core = Core.of(crawler)
        if not self._url or core.interactive:
            raise NotConfigured
        self._connect(prefix or settings.REDIS_PREFIX.default)
        self._name = uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._desk = core.join(self)
        self._mirror = Mirror(self._desk, self._max_wait)
        #: By the names under which Redis has them.
        self._waits: dict[str, float] = {}
        self._turns: dict[str, Turns] = {}
        self._told: dict[str, Told] = {}
        #: Our claims that have not come back, with their deadlines.
        self._pending: dict[int | None, tuple[float, Callable[[], bool]]] = {}
        self._watchdog = clock.Alarm(self._check_claims)
        self.is_up = self._closed = False
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._close, scrapy_signals.spider_closed)
        crawler.signals.connect(self._paused, signals.scope_paused)

    def _connect(self, prefix: str) -> None:
        try:
            from redis import RedisError

            from scrapy_resilience.fleet.link import Link
        except ImportError:
            raise SettingError(
                "RESILIENCE_REDIS_URL needs redis-py: pip install 'redis>=5'"
            ) from None
        try:
            self._link = Link(self._url, prefix, self._max_wait + 600)
            self._past = self._link.past()
        except (RedisError, OSError, TypeError, ValueError) as error:
            cause = self._without_password(str(error))
            raise SettingError(f"RESILIENCE_REDIS_URL cannot be used: {cause}") from None

    def _without_password(self, text: str) -> str:
        # The parser's own messages quote the part that it stumbled over, which may be secret.
        secret = self._url.partition("://")[2].rpartition("@")[0].partition(":")[2]
        parts = [secret, unquote(secret), *secret.replace("#", "/").replace("?", "/").split("/")]
        with suppress(ValueError):
            parts.append(urlsplit(self._url).query)
        for part in filter(None, parts):
            text = text.replace(part, "***")
        return printable(text)

    def _opened(self) -> None:
        (past_events, waits), self._past = self._past, ([], [])
        self._waits = {wait.scope: wait.until - self._link.offset for wait in waits}
        for event in past_events:
            self._apply(event, past=True)
        in_loop = clock.from_any_thread()

        def hand_over(method: Callable[[Any], None], argument: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                in_loop(method, argument)

        self.is_up = True
        self._link.start(partial(hand_over, self._received), partial(hand_over, self._status))

    async def _close(self) -> None:
        self.is_up, self._closed = False, True
        self._watchdog.cancel()
        await scrapy_api.in_thread(self._link.stop)

    def _status(self, error: str | None) -> None:
        if self._closed or self.is_up == (error is None):
            return
        self.is_up = error is None
        reporter = self._core.reporter
        if error is None:
            reporter.log(logging.INFO, "Redis is back, and this worker has rejoined the fleet")
            return
        reporter.count("fleet/outages")
        reporter.log(
            logging.WARNING,
            "Redis is away (%s). Pacing by this worker's own responses until it is back.",
            self._without_password(error),
        )
        pending, self._pending = self._pending, {}
        for _, decide in pending.values():
            decide()

    def wait_of(self, scope: str) -> float:
        return self._waits.pop(events.sent_as(scope), 0.0)

    def _event(self, kind: str, place: Place, claim: int | None = None, /, **data: Any) -> Message:
        data |= {"identity": place.identity} if place.identity else {}
        data |= {"origin": place.origin} if place.origin != place.home else {}
        return Message(kind, self._name, place.home, claim, place.route, data)

    def claim(self, attempt: Attempt, decide: Callable[[], bool]) -> None:
        assert attempt.place is not None
        attempt.claim = number = next(self._numbers)
        event = self._event(events.CLAIM, attempt.place, number)
        self._pending[number] = math.inf, decide
        self._core.reporter.count("fleet/claims")
        if delay := _entry(self._turns, event.scope, Turns).delay(self._name):
            call_later(delay, self._send_claim, event)
        else:
            self._send_claim(event)

    def _send_claim(self, claim: Message) -> None:
        # Its time runs only from now, or a slow callback would pass for a silent Redis.
        if self.is_up and claim.claim in self._pending:
            deadline = clock.now() + CLAIM_TIMEOUT
            self._pending[claim.claim] = deadline, self._pending[claim.claim][1]
            self._watchdog.set(deadline)
            self._link.send(claim)

    def _check_claims(self) -> None:
        if self._pending:
            deadline = min(deadline for deadline, _ in self._pending.values())
            if deadline > clock.now():
                self._watchdog.set(deadline)
            else:
                self._link.reconnect()
                self._status("it does not answer")

    def answered(self, attempt: Attempt, news: News) -> None:
        place, permit, answer = attempt.place, attempt.permit, attempt.answer
        if not (self.is_up and place and permit and answer):
            return
        told = _entry(self._told, news.scope, Told)
        offset, diagnosis = self._link.offset, answer.diagnosis
        asks_to_wait = diagnosis.retry_after is not None
        if attempt.claim is not None or asks_to_wait or news.shut or news.knows_limit:
            data = {
                "sent": permit.sent + offset,
                "answered": permit.answered + offset,
                "latency": answer.latency,
                "earlier": answer.earlier and [answer.earlier, answer.earlier_at + offset],
                "excused": answer.excused,
                "shut": news.shut,
                "diagnosis": events.encode_diagnosis(diagnosis),
            }
            self._link.send(self._event(events.ANSWER, place, attempt.claim, **data))
        elif not answer.fault:
            events.sent_as(place.route)  # so that it is known in others' events
            told.first = told.first if told.untold else permit.counted
            told.untold, told.last = told.untold + 1, permit.counted
        if news.shut:
            self._tell_tally(place, told)
        if news.lesson and news.lesson != told.lesson:
            told.lesson = news.lesson
            self._link.send(self._event(events.LESSON, place, numbers=astuple(news.lesson)[:4]))

    def withdrawn(self, attempt: Attempt) -> None:
        if self.is_up and attempt.place and attempt.claim is not None:
            self._link.send(self._event(events.WITHDRAW, attempt.place, attempt.claim))

    def _tell_tally(self, place: Place, told: Told) -> None:
        """A limit is learnt from what all workers got through before the site closed."""
        if told.untold:
            offset, count, told.untold = self._link.offset, told.untold, 0
            span = {"first": told.first + offset, "last": told.last + offset}
            self._link.send(self._event(events.TALLY, place, count=count, **span))

    def _paused(self, scope: str) -> None:
        now, until = clock.now(), self._desk.waits_until(scope)
        if self.is_up and now + 1 < until <= now + self._max_wait:
            self._link.send(Wait(scope, until + self._link.offset))

    def _received(self, batch: list[Message]) -> None:
        for event in () if self._closed else batch:
            if event.type == events.CLAIM:
                _entry(self._turns, event.scope, Turns).claimed(event.worker, event.claim)
            elif event.type == events.WITHDRAW:
                _entry(self._turns, event.scope, Turns).withdrawn(event.worker, event.claim)
            if event.worker != self._name:
                self._apply(event)
            elif event.type == events.CLAIM:
                self._decide(event)

    def _decide(self, claim: Message) -> None:
        _, decide = self._pending.pop(claim.claim, (0.0, lambda: False))
        if not decide():
            self._core.reporter.count("fleet/claims_withdrawn")
            self._link.send(self._event(events.WITHDRAW, claim.place, claim.claim))

    def _apply(self, event: Message, *, past: bool = False) -> None:
        try:
            self._mirror.apply(event, self._link.offset, past=past)
        except (AttributeError, LookupError, TypeError, ValueError):
            self._core.reporter.count("fleet/unreadable_events")
            return
        shut = event.data.get("shut") and not past and self._desk.shut_scope(event.place)
        if shut:
            self._tell_tally(event.place, _entry(self._told, shut, Told))


def _entry(entries: dict[str, T], scope: str, make: Callable[[], T]) -> T:
    if scope not in entries:
        entries[scope] = make()
        trim(entries, MAX_SCOPES)
    return entries[scope]
