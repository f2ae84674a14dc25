"""How long a closure is waited for: by the evidence that the site is closed, and the stake."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from scrapy_resilience.policy.exchange import DOWN, Look
from scrapy_resilience.policy.rules import ScopeRules

#: No more pages than this are "a few".
FEW = 10
#: Seconds: long enough for a restart, for a window of a minute, and for a hiccup.
RESTART, WINDOW, HICCUP = 300.0, 70.0, 30.0
#: These stand for the user's ``ban_patience`` and ``outage_patience``.
BAN, OUTAGE = -1.0, -2.0


class Situation(Enum):
    OWN = "the pages' own answer"
    NEW_CRAWL = "nothing has worked yet"
    NEW_PART = "a host, route, key or proxy that has never worked"
    APART = "pages that fail while others pass"
    FEW = "a few pages"
    CHAIN = "one page of a chain, while the front page is served"
    MUCH = "much of the crawl is at stake"
    SHUT = "the site is known to be closed"


LOOKS = (Look.REFUSAL, Look.OUTAGE, Look.SILENCE, Look.DENIAL, Look.BARREN, Look.MISSING)
# fmt: off
TABLE = {
    #                     429      5xx      no answer  401/403  barren  404
    Situation.OWN:       (0,       0,       0,         0,       0,      0),
    Situation.NEW_CRAWL: (RESTART, RESTART, WINDOW,    0,       0,      0),
    Situation.NEW_PART:  (HICCUP,  RESTART, HICCUP,    0,       0,      0),
    Situation.APART:     (HICCUP,  HICCUP,  HICCUP,    0,       0,      0),
    Situation.FEW:       (WINDOW,  HICCUP,  HICCUP,    0,       0,      0),
    Situation.CHAIN:     (BAN,     RESTART, RESTART,   RESTART, WINDOW, HICCUP),
    Situation.MUCH:      (BAN,     OUTAGE,  OUTAGE,    RESTART, WINDOW, HICCUP),
    Situation.SHUT:      (BAN,     BAN,     BAN,       BAN,     BAN,    BAN),
}
# fmt: on


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    look: Look
    #: The server has said how long to wait.
    told: bool
    #: Something has been served: in the whole crawl, and where the closure is.
    crawl_worked: bool
    worked: bool
    #: The symptom is known as the pages' own, or as the look of an earlier closure.
    own: bool
    closes: bool
    canary_failed: bool
    canary_passed: bool
    #: Few pages are at stake, or their route often gives nothing.
    few: bool
    #: Its pages, or all of its route's, have only ever failed, while the site was open.
    apart: bool
    #: Each of its route's pages leads to the next.
    chain: bool
    #: It is that of several hosts, whose own breakers take over if their front pages are served.
    shared: bool

    @property
    def situation(self) -> Situation:
        if self.own and not self.canary_failed:
            return Situation.OWN
        if self.apart and not (self.canary_failed or self.closes):
            return Situation.APART
        # A refusal is taken at its word, unless the front page belies it.
        doubted = self.canary_passed or self.look is not Look.REFUSAL
        spared = self.shared and self.canary_passed and self.look in DOWN
        few = (self.few or spared) and doubted and not (self.canary_failed or self.closes)
        if self.told and not few:
            return Situation.SHUT
        if not self.worked:
            return Situation.NEW_PART if self.crawl_worked else Situation.NEW_CRAWL
        if few:
            return Situation.FEW
        # Some front pages are always denied, so for a few pages that is too little to go by.
        banned = self.canary_failed and self.look is Look.DENIAL and not (self.own or self.few)
        if self.closes or banned:
            return Situation.SHUT
        return Situation.CHAIN if self.chain and self.canary_passed else Situation.MUCH


def patience(evidence: Evidence, rules: ScopeRules) -> float:
    """In seconds."""
    seconds = TABLE[evidence.situation][LOOKS.index(evidence.look)]
    users = {BAN: rules.ban_patience, OUTAGE: rules.outage_patience}
    return users.get(seconds, min(seconds, rules.ban_patience))
