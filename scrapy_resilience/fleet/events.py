"""What workers tell each other, as JSON. Times are on Redis's clock.

Whatever an event is given, Redis gets only numbers, origins, domains, statuses, kinds and keys'
names. Any other text, such as a route or a server's name for a budget, goes as its digest. A worker
reads a digest as the text that it has itself sent so, and otherwise takes the digest for a name.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl.extension import Place
from scrapy_resilience.diagnosis import Diagnosis, Kind, RateLimit
from scrapy_resilience.digests import digest
from scrapy_resilience.outbound import is_site

CLAIM, WITHDRAW, ANSWER = "claim", "withdraw", "answer"
#: Pages have passed that were not told singly; a limit was learnt.
TALLY, LESSON = "tally", "lesson"
#: Of a diagnosis, beside its kind and its windows.
_SHARED_FIELDS = ("status", "retry_after", "bucket", "explicit", "cached", "timed_out")
#: A status, a kind, or a key by its number or hash, which all workers must know by one name.
_PLAIN = re.compile("|".join([r"\d{3}", r"key [\da-f]{1,6}\|", *Kind]))
MAX_NAMES = 10_000
#: The text behind each digest that this process has sent. Each link's threads use it.
_names: dict[str, str] = {}
_names_lock = threading.Lock()


def sent_as(text: str) -> str:
    """What Redis gets in place of a text. From now on, others' events may name it so too."""
    if is_site(text) or _PLAIN.fullmatch(text):
        return text
    if (hashed := digest(text)) != text:
        with _names_lock:
            _names[hashed] = text
            trim(_names, MAX_NAMES)
    return hashed


def _read_as(text: str) -> str:
    return _names.get(text, text)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _each_text(member, change) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(member, change) for member in value]
    return change(value) if isinstance(value, str) else value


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
        content = _each_text([self.scope, self.claim, self.route, self.data], sent_as)
        return json.dumps([self.type, self.worker, *content])

    @classmethod
    def decode(cls, text: bytes, at: float) -> Message:
        kind, worker, scope, claim, route, data = _each_text(json.loads(text), _read_as)
        return cls(kind, worker, scope, claim, route, data, at)


@dataclass(slots=True)
class Wait:
    """A scope's wait, kept apart from the stream, which a busy scope soon overwrites."""

    #: As ``sent_as`` gives it.
    scope: str
    until: float

    def __post_init__(self) -> None:
        self.scope = sent_as(self.scope)


def encode_diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    return {name: getattr(diagnosis, name) for name in _SHARED_FIELDS} | {
        "kind": diagnosis.kind.value,
        "windows": [asdict(window) for window in diagnosis.windows],
        "binding": diagnosis.rate_limit and asdict(diagnosis.rate_limit),
    }


def decode_diagnosis(data: dict[str, Any]) -> Diagnosis:
    return Diagnosis(
        **{name: data[name] for name in _SHARED_FIELDS},
        kind=Kind(data["kind"]),
        windows=tuple(RateLimit(**window) for window in data["windows"]),
        rate_limit=data["binding"] and RateLimit(**data["binding"]),
    )
