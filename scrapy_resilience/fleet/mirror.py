"""Showing other workers' requests to our own scopes, as if they were ours."""

from __future__ import annotations

from dataclasses import replace

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl.extension import (
    Answer,
    Attempt,
    Fault,
    Lesson,
    PeerDesk,
    stated_wait,
    told_wait,
)
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.fleet import events
from scrapy_resilience.fleet.events import Message

#: Claims whose answer is still expected. Those of a killed worker never get one.
MAX_OPEN_CLAIMS = 10_000


class Mirror:
    def __init__(self, desk: PeerDesk, max_wait: float) -> None:
        self._desk, self._max_wait = desk, max_wait
        self._claims: dict[tuple[str, int | None], Attempt] = {}

    def apply(self, event: Message, offset: float, *, past: bool = False) -> None:
        """``offset`` is Redis's clock less ours. A ``past`` event is from before we started."""
        at, data, desk, place = event.at - offset, event.data, self._desk, event.place
        if event.type == events.CLAIM:
            self._claims[event.worker, event.claim] = desk.sent(place, at)
            trim(self._claims, MAX_OPEN_CLAIMS)
        elif event.type == events.WITHDRAW:
            if attempt := self._claims.pop((event.worker, event.claim), None):
                desk.withdrawn(attempt, at)
        elif event.type == events.ANSWER:
            self._answer(event, offset, past=past)
        elif event.type == events.LESSON:
            desk.learnt(place, replace(Lesson(*data["numbers"]), confirmed=1))
        elif event.type == events.TALLY and not past:
            desk.passed(place, data["count"], data["first"] - offset, data["last"] - offset)

    def _answer(self, event: Message, offset: float, *, past: bool) -> None:
        data, desk = event.data, self._desk
        diagnosis = events.decode_diagnosis(data["diagnosis"])
        attempt = self._claims.pop((event.worker, event.claim), None)
        attempt = attempt or desk.sent(event.place, data["sent"] - offset)
        answered = data["answered"] - offset
        wait = stated_wait(diagnosis) or (diagnosis.rate_limit and diagnosis.rate_limit.reset_in)
        if past and (diagnosis.kind is Kind.QUOTA or (wait or 0) > self._max_wait):
            desk.withdrawn(attempt, answered)  # a new run may have a new plan or key, so it tries
        else:
            fault = None if diagnosis.kind is Kind.OK else Fault.of(diagnosis, told_wait(diagnosis))
            answer = Answer(diagnosis, data["latency"], fault)
            # A new run finds out for itself whether the site is open.
            answer.excused = past or data["excused"]
            if earlier := data["earlier"]:
                answer.earlier, answer.earlier_at = earlier[0], earlier[1] - offset
            desk.answered(attempt, answer, answered, shut=data["shut"])
