"""Requests whose key, proxy or scope is chosen only after they have left the queue.

A middleware may rotate keys, so the queue can't know whose budget a request will draw on. It lets
one out when any of the choices seen so far has room. If the gate then finds that it got another,
it goes back to be chosen for again. One that keeps getting the same is pinned, and waits for that.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from scrapy_resilience.bounded import trim

MAX_CHOICES = 256
#: Requests that are let out during a wait, just to see if a new choice turns up.
LOOKS = 3
#: A request that comes back the same this often is pinned, unless the choice has been seen to turn.
SAME, SAME_ONCE_KNOWN = 3, 1
#: A home and an identity.
Choice = tuple[str, str]


@dataclass(slots=True)
class Choices:
    origin: str
    #: Each with the count of arrivals at which it was last seen, the latest last.
    seen: dict[Choice, int] = field(default_factory=dict)
    arrivals: int = 0
    looks: int = LOOKS
    #: A request has come back with another choice.
    rotates: bool = False
    pins: int = 0
    #: A middleware may switch keys once it sees a refusal, and has not yet been shown one.
    may_provoke: bool = False
    #: A middleware that switches keys does so only for the request that was refused.
    is_switched_singly: bool = False

    def arrived(self, choice: Choice, *, switchable: bool) -> None:
        self.arrivals += 1
        if self.seen.pop(choice, None) is None:
            self.looks, self.may_provoke = LOOKS, switchable
            trim(self.seen, MAX_CHOICES - 1)
        self.seen[choice] = self.arrivals

    def offer(self, choices: list[Choice], withdrawn: list[Choice]) -> None:
        """A pool's keys are known before they have been tried."""
        for choice in withdrawn:
            self.seen.pop(choice, None)
        self.seen.update(dict.fromkeys(choices, self.arrivals))

    def provoked(self, *, switched: bool) -> None:
        """A middleware has retried the refusal that it was shown, and perhaps with another key."""
        self.looks, self.may_provoke, self.is_switched_singly = LOOKS, switched, switched

    def should_pin(self, bounces: int) -> bool:
        most = (
            4 * len(self.seen) + 8 if self.rotates else SAME if self.pins < 5 else SAME_ONCE_KNOWN
        )
        if bounces < most:
            return False
        self.pins += 1
        if self.rotates or len(self.seen) > 1:
            # What has not come up in all those tries is no longer on offer.
            recent = self.arrivals - max(most, 4 * len(self.seen) + 8)
            self.seen = {choice: at for choice, at in self.seen.items() if at > recent}
        return True
