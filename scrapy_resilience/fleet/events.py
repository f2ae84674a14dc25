"""What workers tell each other, as JSON. Times are on Redis's clock.

An event names a scope, a route, and a key and proxy by hash or number, and carries the numbers
that a limiter showed. It has no URL, header, error code or other text of a request or a body.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from scrapy_resilience.crawl.places import Place
from scrapy_resilience.diagnosis import Diagnosis, Kind, RateLimit

CLAIM, WITHDRAW, ANSWER = "claim", "withdraw", "answer"
#: A closure has begun or ended; pages have passed that were not told singly; a limit was learnt.
SHUT, CLOSE, TALLY, LESSON = "shut", "close", "tally", "lesson"
_WINDOW_FIELDS = [window_field.name for window_field in fields(RateLimit)]


@dataclass(slots=True)
class Message:
    type: str
    worker: str
    scope: str
    #: The worker's number for a claim, which its withdrawal or its answer repeats.
    claim: int | None = None
    route: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    #: When Redis received it.
    at: float = 0.0

    @property
    def place(self) -> Place:
        data = self.data
        return Place(
            self.scope, data.get("origin", self.scope), data.get("identity", ""), self.route
        )

    def encode(self) -> str:
        return json.dumps([self.type, self.worker, self.scope, self.claim, self.route, self.data])

    @classmethod
    def decode(cls, text: bytes, at: float) -> Message:
        kind, worker, scope, claim, route, data = json.loads(text)
        return cls(kind, worker, scope, claim, route, data, at)


@dataclass(frozen=True, slots=True)
class Wait:
    """A scope's wait, kept apart from the stream, which a busy scope soon overwrites."""

    scope: str
    until: float


def encode_diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "kind": diagnosis.kind.value,
        "status": diagnosis.status,
        "retry_after": diagnosis.retry_after,
        "bucket": diagnosis.bucket,
        "explicit": diagnosis.explicit,
        "cached": diagnosis.cached,
        "timed_out": diagnosis.timed_out,
        "windows": [asdict(window) for window in diagnosis.windows],
        "binding": diagnosis.rate_limit and asdict(diagnosis.rate_limit),
    }


def decode_diagnosis(data: dict[str, Any]) -> Diagnosis:
    def window(values: dict[str, Any]) -> RateLimit:
        return RateLimit(**{name: values[name] for name in _WINDOW_FIELDS if name in values})

    return Diagnosis(
        kind=Kind(data["kind"]),
        status=data["status"],
        retry_after=data["retry_after"],
        bucket=data["bucket"],
        explicit=data["explicit"],
        cached=data["cached"],
        timed_out=data.get("timed_out", False),
        windows=tuple(map(window, data["windows"])),
        rate_limit=data["binding"] and window(data["binding"]),
    )
