"""How long a closure is waited for: by the evidence that the site is closed, and the stake."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from scrapy_resilience.policy.exchange import TRANSIENT, Look
from scrapy_resilience.policy.rules import ScopeRules

#: Seconds: long enough for a restart, for a window of a minute, for a hiccup, and for a few probes.
RESTART, WINDOW, HICCUP, MOMENT = 300.0, 70.0, 30.0, 4.0
#: No more pages than this are "a few".
FEW = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    look: Look
    #: The server has said how long to wait.
    told: bool
    #: Something has been served: in the whole crawl, and where the closure is.
    crawl_worked: bool
    worked: bool
    #: Its route's pages have nearly always given something.
    reliable: bool
    #: The symptom is known as the pages' own, or as the look of a closure.
    own: bool
    closes: bool
    canary_failed: bool
    canary_passed: bool
    #: Few pages are at stake, and none of them is part of a chain.
    few: bool
    chain: bool
    #: Its pages had all failed before, while the site was open.
    only_old: bool
    #: The requests of other routes, keys or proxies get through.
    narrow: bool
    #: It is one key's or one proxy's.
    by_identity: bool
    #: It is that of several hosts of different domains.
    network: bool

    @property
    def is_outage(self) -> bool:
        return self.look in (Look.OUTAGE, Look.SILENCE) and not self.told

    @property
    def is_refusal(self) -> bool:
        return self.look in TRANSIENT and not self.is_outage


class Patience(NamedTuple):
    rule: str
    applies: Callable[[Evidence], bool]
    seconds: Callable[[ScopeRules], float]


def _of(seconds: float) -> Callable[[ScopeRules], float]:
    return lambda rules: min(seconds, rules.ban_patience)


def _ban(rules: ScopeRules) -> float:
    return rules.ban_patience


def _outage(rules: ScopeRules) -> float:
    return rules.outage_patience


#: The first row that applies holds.
TABLE = (
    Patience("the pages' own answer", lambda e: e.own and not e.canary_failed, _of(0)),
    Patience(
        "hosts that are down while another is up",
        lambda e: e.network and not e.canary_failed,
        _of(0),
    ),
    Patience(
        "a key or proxy that has never worked",
        lambda e: e.by_identity and not e.worked and e.look in (Look.SILENCE, Look.DENIAL),
        _of(MOMENT),
    ),
    Patience("denied from the start", lambda e: not e.worked and e.look not in TRANSIENT, _of(0)),
    Patience(
        "pages that failed while others passed",
        lambda e: e.only_old and not (e.canary_failed or e.closes or e.chain),
        _of(HICCUP),
    ),
    Patience(
        "a few refused pages, while the front page is served",
        lambda e: e.is_refusal and e.few and e.canary_passed and not e.closes,
        _of(WINDOW),
    ),
    Patience(
        "a route that has only ever failed",
        lambda e: e.narrow and not e.worked and e.look is not Look.REFUSAL,
        _of(HICCUP),
    ),
    Patience("the server says how long to wait", lambda e: e.told and e.is_refusal, _ban),
    Patience(
        "a part of the crawl that has never worked",
        lambda e: e.crawl_worked and not e.worked and e.look is not Look.OUTAGE,
        _of(HICCUP),
    ),
    Patience(
        "no connection from the start",
        lambda e: not e.worked and e.look is Look.SILENCE,
        _of(WINDOW),
    ),
    Patience("failing from the start", lambda e: not e.worked, _of(RESTART)),
    Patience(
        "refusals, or the look of an earlier closure",
        lambda e: e.is_refusal or (e.closes and not e.is_outage),
        _ban,
    ),
    Patience(
        "silence that has closed the site before",
        lambda e: e.closes and e.look is Look.SILENCE,
        _ban,
    ),
    Patience("an outage of the front page too", lambda e: e.is_outage and e.canary_failed, _outage),
    Patience(
        "the front page is denied too", lambda e: e.canary_failed and not (e.own or e.few), _ban
    ),
    Patience(
        "the front page is denied too, and little is at stake",
        lambda e: e.canary_failed,
        _of(RESTART),
    ),
    Patience("a few failing pages", lambda e: e.is_outage and e.few, _of(HICCUP)),
    Patience(
        "one page of a chain", lambda e: e.is_outage and e.chain and e.canary_passed, _of(RESTART)
    ),
    Patience("an outage of much of the crawl", lambda e: e.is_outage, _outage),
    Patience(
        "a few pages, or a route that often gives nothing",
        lambda e: e.few or not e.reliable,
        _of(0),
    ),
    Patience(
        "denials on a route that had always worked", lambda e: e.look is Look.DENIAL, _of(RESTART)
    ),
    Patience("barren pages", lambda e: e.look is Look.BARREN, _of(WINDOW)),
    Patience("missing pages", lambda e: True, _of(HICCUP)),
)


def patience(evidence: Evidence, rules: ScopeRules) -> tuple[str, float]:
    """The rule that applies, and its seconds."""
    row = next(row for row in TABLE if row.applies(evidence))
    return row.rule, row.seconds(rules)
