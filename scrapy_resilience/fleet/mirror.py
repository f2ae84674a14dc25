"""Showing other workers' requests to our own scopes, as if they were ours."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import asdict
from typing import Any

from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.peers import PeerDesk
from scrapy_resilience.diagnosis import Kind
from scrapy_resilience.fleet import events
from scrapy_resilience.fleet.events import Message
from scrapy_resilience.policy.bracket import Lesson
from scrapy_resilience.policy.exchange import Answer
from scrapy_resilience.policy.snapshot import ClosureSnapshot
from scrapy_resilience.policy.stated import stated_wait

#: Claims whose answer is still expected. Those of a killed worker never get one.
MAX_OPEN_CLAIMS = 10_000
_MOMENTS = ("since", "noticed", "until")


def encode_closure(closure: ClosureSnapshot, offset: float) -> dict[str, Any]:
    values: dict[str, Any] = asdict(closure) | {"cause": events.encode_diagnosis(closure.cause)}
    return values | {name: values[name] + offset for name in _MOMENTS}


def _decode_closure(values: dict[str, Any], offset: float) -> ClosureSnapshot:
    values = values | {name: values[name] - offset for name in _MOMENTS}
    values["cause"] = events.decode_diagnosis(values["cause"])
    return ClosureSnapshot(**values)


class Mirror:
    def __init__(self, desk: PeerDesk, max_wait: float) -> None:
        self._desk, self._max_wait = desk, max_wait
        self._claims: OrderedDict[tuple[str, int | None], Attempt] = OrderedDict()

    def apply(self, event: Message, offset: float, *, past: bool = False) -> None:
        """``offset`` is Redis's clock less ours. A ``past`` event is from before we started."""
        at, data, desk, place = event.at - offset, event.data, self._desk, event.place
        if event.type == events.CLAIM:
            self._claims[event.worker, event.claim] = desk.sent(place, at)
            if len(self._claims) > MAX_OPEN_CLAIMS:
                self._claims.popitem(last=False)
        elif event.type == events.WITHDRAW:
            if attempt := self._claims.pop((event.worker, event.claim), None):
                desk.withdrawn(attempt, at)
        elif event.type == events.ANSWER:
            self._answer(event, offset, past=past)
        elif event.type == events.LESSON:
            desk.learnt(place, Lesson(**data["lesson"]))
        elif past:
            pass  # a new run finds out for itself whether the site is open
        elif event.type == events.SHUT:
            desk.shut(place, _decode_closure(data["closure"], offset), at)
        elif event.type == events.CLOSE:
            desk.opened(place, at)
        elif event.type == events.TALLY:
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
            # The stream may hold answers that an earlier release wrote without these two.
            symptom = data.get("symptom", "" if diagnosis.kind is Kind.OK else str(diagnosis.kind))
            answer = Answer(diagnosis, data["latency"], symptom, excused=data.get("excused", False))
            desk.answered(attempt, answer, answered)
