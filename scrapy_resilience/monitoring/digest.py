"""What an alert says, and when the next one may go."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from xml.sax.saxutils import escape

from scrapy_resilience.masking import printable

#: Trouble comes in bunches, so the first message waits this long for company.
GATHER = 1.0
#: The gap between messages doubles from the first to the second while events keep coming.
SHORTEST_GAP, LONGEST_GAP = 5.0, 900.0
EXAMPLES = 5


class Incident(Enum):
    OPENED = "Breaker open"
    GIVEN_UP = "Given up"
    QUOTA = "Quota spent"
    RECOVERED = "Recovered"
    BLIP = "Breaker opened, and recovered since"


def quoted(text: str, longest: int = 120) -> str:
    """Someone else's text as a code span that no chat service reads as a mention or a link."""
    text = printable(text)[:longest].replace("`", "'").replace("@", "@\N{ZERO WIDTH SPACE}")
    return f"`{escape(text)}`"


#: The latest event of each scope, with a remark. None is the whole spider.
Events = dict[str | None, tuple[Incident, str]]


class Digest:
    def __init__(self) -> None:
        self.pending: Events = {}
        self.gap, self.sent_at = 0.0, -math.inf

    def add(self, scope: str | None, event: Incident, remark: str = "") -> None:
        before = self.pending.get(scope)
        if event is Incident.RECOVERED and before and before[0] is Incident.OPENED:
            event, remark = Incident.BLIP, before[1]
        self.pending[scope] = event, remark

    def due_at(self, now: float) -> float:
        return max(now + GATHER, self.sent_at + self.gap)

    def take(self, now: float) -> Events:
        calm = now > self.sent_at + max(2 * self.gap, LONGEST_GAP)
        self.gap = SHORTEST_GAP if calm else min(2 * self.gap, LONGEST_GAP)
        taken, self.pending, self.sent_at = self.pending, {}, now
        return taken

    def put_back(self, events: Events) -> None:
        """They were not delivered. What has happened since still comes after them."""
        later, self.pending = self.pending, events
        for scope, (event, remark) in later.items():
            self.add(scope, event, remark)


def lines(events: Events, name: Callable[[str], str]) -> list[str]:
    """``name`` gives what may be told of a scope."""
    found = []
    for event in Incident:
        scopes = sorted((s for s in events if events[s][0] is event), key=lambda s: s is not None)
        named = [
            ("the whole crawl" if scope is None else quoted(name(scope)))
            + (f" ({remark})" if (remark := events[scope][1]) else "")
            for scope in scopes[:EXAMPLES]
        ]
        more = f" and {len(scopes) - EXAMPLES:,} more" if len(scopes) > EXAMPLES else ""
        if named:
            found.append(f"{event.value}: {', '.join(named)}{more}")
    return found
