"""One spell in which a site turned everything away: when to knock, and when to stop knocking."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.backoff import ROUND_LENGTHS, next_guess
from scrapy_resilience.policy.exchange import Permit
from scrapy_resilience.policy.limits import BRIEF, MARGIN, MINUTE
from scrapy_resilience.policy.rules import FEW_PROBES, MORE_PROBES, ScopeRules

#: Past a minute the pauses keep growing, so that a ban which each knock renews can end.
LONG_LENGTHS = (90, 120, 180, 300, 450, 600, 900, 1200, 1800, 2700, 3600, 7200, 14400, 86400)
LENGTHS = (*(length for length in ROUND_LENGTHS if length <= 60), *LONG_LENGTHS)
#: A site that has only ever refused gets the time of a one-minute window.
FIRST_WINDOW = 75.0
#: The end of an outage is seen this late at most: in seconds, or as a share of its length.
OUTAGE_PAUSE, OUTAGE_SHARE = 20.0, 1 / 12
#: The share of our patience after which an outage is left alone, in case it is a renewed ban.
SILENCE_FROM = 0.7
#: Keys and proxies that are remembered as refused.
MAX_MEMBERS = 16


@dataclass(slots=True)
class Closure:
    symptom: str
    cause: Diagnosis
    #: When the first request that met it left, and when that was answered.
    since: float
    noticed: float
    #: Requests sent before this belong to the burst that has been dealt with.
    step_at: float
    #: The site is known to have stayed shut until then.
    shut_until: float
    #: When the requests began that may have brought it on.
    began: float
    #: It looks like a fault, not like a refusal.
    outage: bool
    #: The first request that met it.
    first: Permit
    #: Its symptom has healed before, so it may be only our own trial of slowing down.
    trial: bool = False
    #: A control request has been asked for, and one has met it.
    checked: bool = False
    verified: bool = False
    #: It is likely enough the site's to be waited for in full.
    sure: bool = False
    #: The end of our patience gives the scope up. If not, it leaves the pages to their fate.
    fatal: bool = False
    #: The site gave other answers before, so it may be a limit even if no page has worked.
    sudden: bool = False
    #: How often new requests have brought it back from being given up.
    revivals: int = 0
    scouted: bool = False
    #: Its refusals say how long to wait, and the limit that they name.
    told: bool = False
    limit: int | None = None
    #: It met a request that left sooner than a learnt limit was known to allow.
    bet: bool = False
    #: A probe that fails is lost, so control requests knock instead.
    costly: bool = False
    #: Failed probes, all the requests that it has turned away, and the different pages among them.
    probes: int = 0
    #: Probes since the last pause that failed in another way, as pages do by chance.
    flukes: int = 0
    refusals: int = 0
    pages: int = 0
    #: Requests that left after the first refused one, and passed.
    overtakers: int = 0
    #: Further probes that may follow without a pause, and how many may in all.
    burst: int = 0
    sweep: int = 0
    #: The next probe follows a failed one without a pause.
    sweeping: bool = False
    #: The first few requests that met it.
    refused: list[Permit] = field(default_factory=list)
    routes: set[str] = field(default_factory=set)
    identities: set[str] = field(default_factory=set)
    #: Moments at which earlier closures suggest that it ends.
    hints: list[float] = field(default_factory=list)
    #: Where it is all that is left of a crawl: when to give up at the latest.
    deadline: float = math.inf

    @property
    def is_stray(self) -> bool:
        """The site was not shut at all, since most of what followed the refusal passed."""
        return self.overtakers > 2 * self.refusals

    @property
    def length(self) -> float:
        return self.shut_until - self.since

    def met(self, permit: Permit, *, first: bool) -> None:
        self.refusals, self.pages = self.refusals + 1, self.pages + first
        self.bet |= permit.bet and not self.probes
        if len(self.refused) < MAX_MEMBERS:
            self.refused.append(permit)
        for members, member in ((self.routes, permit.route), (self.identities, permit.identity)):
            if len(members) < MAX_MEMBERS:
                members.add(member)

    def next_knock(self, now: float, rules: ScopeRules, chance: float) -> float:
        """When to probe, after one has failed without saying."""
        if hinted := [moment for moment in self.hints if moment > self.shut_until]:
            return max(now, min(hinted))
        elapsed = now - self.since
        # A bare 503 is a refusal until it has lasted.
        if not self.outage or (self.cause.status == 503 and not self.verified):
            return max(now, self._round_moment())
        if elapsed > MINUTE and (self.cause.status or 0) < 500:
            # The server reports no fault of its own, so this may well be a ban.
            return max(now, self._round_moment())
        if elapsed > SILENCE_FROM * rules.outage_patience > 300:
            return self.noticed + rules.outage_patience + MARGIN
        longest = max(OUTAGE_PAUSE, OUTAGE_SHARE * elapsed, rules.pauses.start)
        return now + min(rules.pauses.delay(self.probes, chance), longest)

    def _round_moment(self) -> float:
        """Windows end a round time after their first request, and bans after their last."""
        tried, span = self.shut_until, self.noticed - self.began
        if tried - self.since < BRIEF:
            return next_guess(tried, self.began, self.since, math.inf)
        # Where the two are less than a second apart, one knock does for both.
        moments = [self.began + length for length in LENGTHS if length > 1.1 * span > 1]
        moments += [self.noticed + length for length in LENGTHS if length >= min(30, 2 * span)]
        later = (moment + MARGIN for moment in moments if moment > tried + 0.1)
        return min([*later, 2 * tried - self.since])

    def patience(self, rules: ScopeRules, *, worked: bool) -> float:
        """Seconds for which it is waited for, or 0 if only for a few probes."""
        refusal = self.cause.kind in REFUSALS or (self.sudden and not self.outage)
        if worked and self.sure:
            patience = rules.outage_patience if self.outage else rules.ban_patience
        elif refusal:
            patience = rules.outage_patience if self.told and self.sure else FIRST_WINDOW
        else:
            patience = 0.0
        return min(patience, rules.ban_patience, max(0.0, self.deadline - self.since))

    def is_hopeless(self, now: float, rules: ScopeRules, *, worked: bool) -> bool:
        if self.revivals:
            return True
        if patience := self.patience(rules, worked=worked):
            enough = FEW_PROBES if self.deadline == math.inf else 1
            return self.probes >= enough and now - self.since >= patience
        denied = self.sure and self.cause.kind is Kind.AUTH
        enough = FEW_PROBES if denied or not (self.outage or worked) else MORE_PROBES
        lasted = sum(rules.pauses.delay(step, 0.2) for step in range(enough))
        return self.probes >= enough and now - self.since >= min(lasted, rules.outage_patience)
