"""How many requests at once, below the user's own ceiling?

It starts as plain Scrapy does by default, and widens in leaps while answers stay quick. After that
it changes only by experiment:
when pages cost more than they did, a spell with fewer at once is compared with the one before, by
good pages per second. Now and then a spell with more checks that the limit is still needed.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import fmean, median_high

from scrapy_resilience.policy.exchange import Permit

#: So many go before the first page has come, and twice as many after each such time without one.
FIRST_WAVE, FIRST_WAIT = 8, 1.0
#: Refusals are quicker than pages, so a probe waits for the first wave, for so long at most.
LONGEST_WAVE = 10.0
#: After a closure the first few widen slowly, since all in flight may be refused again.
SLOW_WIDENING = 0.34
#: Good answers in one spell: enough to see a change of a quarter.
SPELL = 16
#: How much more a page must cost than it did for fewer at once to be tried.
DEARER = 1.5
#: The standard deviation of log latency that this allows for.
USUAL_SPREAD = 0.35
#: Spells between experiments: at first, and at most.
FIRST_REST, LONGEST_REST = 2, 162
#: Fewer at once are tried in any case, once, where so many waves of requests are to come.
LONG_CRAWL = 50
#: The latest answers among which a cap on connections is looked for.
RECENT = 48
#: How long a request takes that has timed out in a queue, against the good ones around it.
QUEUED = 0.75, 3.0
#: Latencies below this differ by the client's own work, not by the server's.
QUICK = 0.05


@dataclass(slots=True)
class Spell:
    """The requests that left between two moments. The first to come back would be the quickest."""

    since: float = 0.0
    until: float = math.inf
    sent: int = 0
    #: Answers of any kind to them, and pages that came after they had all left.
    back: int = 0
    later: int = 0
    pages: int = 0
    failures: int = 0
    symptoms: set[str] = field(default_factory=set)
    log_latency: float = 0.0
    log_squares: float = 0.0
    crowds: int = 0

    def has(self, permit: Permit) -> bool:
        return self.since <= permit.sent <= self.until

    @property
    def is_over(self) -> bool:
        """A few that are slow, or hang, are not waited for."""
        done = self.back >= 0.9 * self.sent or self.later > 2 * self.sent
        return done and self.until < math.inf and self.pages > 0

    @property
    def crowd(self) -> float:
        return self.crowds / self.pages

    @property
    def latency(self) -> float:
        """The geometric mean, which a few slow pages hardly move."""
        return math.exp(self.log_latency / self.pages)

    @property
    def dearer(self) -> float:
        """How much more a page must cost than the first few did. Uneven pages prove less."""
        variance = self.log_squares / self.pages - (self.log_latency / self.pages) ** 2
        return DEARER * math.exp(max(0.0, math.sqrt(max(variance, 0.0)) - USUAL_SPREAD))

    @property
    def failing(self) -> float:
        """Attempts for each good page."""
        return 1 + self.failures / self.pages


@dataclass(slots=True)
class Concurrency:
    #: The scope's requests in flight.
    flying: Collection[Permit] = ()
    #: What experiments have settled on.
    limit: float = math.inf
    #: What a start or a reopening has widened to so far, and whether it was a reopening.
    width: float = FIRST_WAVE
    reopened: bool = False
    first_sent: float = 0.0
    has_page: bool = False
    #: The latency of the first few requests, which the server took up first.
    base: float = 0.0
    starters: int = 0
    spell: Spell = field(default_factory=Spell)
    #: During an experiment: the limit and the spell before it.
    before: tuple[float, Spell] | None = None
    stride: float = 1.0
    wait: int = 0
    rest: int = FIRST_REST
    went_down: bool = False
    #: Fewer at once have been seen to get more done.
    thrashes: bool = False
    #: Requests have failed after waiting in the server's queue, which no rate explains.
    queues: bool = False
    #: The server has gone down under more at once.
    crashes: bool = False
    #: The cost of a page when fewer at once were last tried in vain.
    accepted: float = 0.0
    recent: list[Permit] = field(default_factory=list)
    #: False once more at once could cost a ban too many.
    may_widen: bool = True
    #: The pages that are likely still to come.
    expected: int = 0
    last_sent: float = 0.0

    def ready_at(self, now: float, busy: int, *, expects_limit: bool) -> float:
        """Infinity means "after an answer". If a limit is expected, the first wave is of one."""
        if busy >= self.limit:
            return math.inf
        if self.before and busy >= self.before[0]:
            # A small bucket behind slow pages passes for a cap, unless the extra ones are spaced.
            return (
                self.last_sent + self.latency / self.limit if busy == len(self.flying) else math.inf
            )
        if self.has_page or self.reopened:
            return math.inf if busy + 1 > self.width else 0.0
        waves = busy // (1 if expects_limit else FIRST_WAVE)
        return (self.first_sent or now) + FIRST_WAIT * waves.bit_length() if waves else 0.0

    def probe_at(self, busy: int) -> float:
        """Downloads that hang must not keep a probe back."""
        return self.first_sent + LONGEST_WAVE if busy and not self.has_page else 0.0

    def take(self, permit: Permit, expected: int) -> None:
        self.last_sent, self.expected = permit.sent, expected
        self.first_sent = self.first_sent or permit.sent
        spell = self.spell
        if spell.until == math.inf:
            spell.sent += 1
            if spell.sent - spell.failures >= max(SPELL, permit.crowd):
                spell.until = permit.sent

    def left(self, permit: Permit, now: float) -> None:
        """It leaves later than it was taken, and must not fall out of its spell by that."""
        if self.spell.has(permit):
            self.spell.until = max(self.spell.until, now)

    @property
    def latency(self) -> float:
        return max(QUICK, fmean([p.answered - p.sent for p in self.recent[-SPELL:]] or [0]))

    def reopen(self, width: float) -> None:
        self.width, self.reopened = width, True

    def passed(self, permit: Permit) -> None:
        latency, spell = max(permit.answered - permit.sent, QUICK), self.spell
        self.recent.append(permit)
        if len(self.recent) > 2 * RECENT:
            del self.recent[:-RECENT]
        if permit.crowd <= 3 and self.starters < 4:
            self.starters += 1
            self.base = latency * ((self.base or latency) / latency) ** (1 - 1 / self.starters)
        self.has_page = True
        self._widen(permit, latency)
        if spell.since <= permit.sent <= spell.until:
            spell.back, spell.pages = spell.back + 1, spell.pages + 1
            spell.crowds += permit.crowd
            spell.log_latency += (log := math.log(latency))
            spell.log_squares += log * log
        spell.later += permit.sent > spell.until
        if spell.until < math.inf and spell.is_over:
            self._judge(spell, permit.answered)
        elif spell.later > 2 * spell.sent:  # it had no page
            self.spell = Spell(permit.answered)

    def _widen(self, permit: Permit, latency: float) -> None:
        if not self.reopened:
            # The more were out beside a quick answer, the more it vouches for.
            if latency <= 2 * (self.base or latency):
                self.width = max(self.width, permit.crowd**2)
        elif self.width < math.inf:
            self.width += SLOW_WIDENING if self.width < 4 else 1
            self.width = math.inf if self.width > 2 * permit.crowd + 24 else self.width

    def answered(self, permit: Permit) -> None:
        """The server gave an answer that is no page, and no sign of strain either."""
        self.spell.back += self.spell.has(permit)
        self._widen(permit, 0.0)

    def failed(self, permit: Permit, symptom: str, *, overload: bool) -> bool:
        """``overload``: it is how a server fails that has too much to do. True if we back off."""
        spell = self.spell
        if permit.sent < spell.since:
            return False
        if spell.has(permit):
            spell.back, spell.failures = spell.back + 1, spell.failures + 1
            spell.symptoms.add(symptom)
        if self.before and self.before[0] < min(self.limit, permit.crowd):
            if symptom not in self.before[1].symptoms:
                self._settle(self.before[0], permit.answered)
                return True
        elif overload and permit.crowd > 1 and self._is_congested(permit):
            self.cap(math.ceil(permit.crowd / 2), permit.answered)
            self.queues = True
            return True
        return False

    def _is_congested(self, permit: Permit) -> bool:
        """It failed after queueing, as the good answers around it have begun to."""
        usual = median_high([p.answered - p.sent for p in self.recent[-4:]] or [0])
        took = permit.answered - permit.sent
        alike = QUEUED[0] * usual < took < QUEUED[1] * usual
        return alike and took > 2 * self.base > 0 and usual > DEARER * self.base

    def cap_behind(self, refused: list[Permit]) -> int | None:
        """The cap on connections that explains refusals, if few good answers belie it."""
        good = self.recent[-RECENT:]

        def company(of: Permit, gone: float) -> int:
            served = (p for p in good if of.sent < p.answered - gone * (p.answered - p.sent))
            out = (p for p in self.flying if not p.answered)
            return sum((p.sent, p.crowd) < (of.sent, of.crowd) for p in (*served, *out))

        # What is answered in the last tenth of its time may or may not have left the server.
        crowds = [company(permit, 0.1) for permit in good]
        for gone in (0.1, 0.0):
            # A cap refuses only in company, whereas an empty bucket goes on refusing.
            cap = sorted(company(permit, gone) for permit in refused)[len(refused) // 8]
            if cap and sum(crowd >= cap for crowd in crowds) <= 0.15 * len(good):
                return cap
        return None

    def cap(self, most: int, now: float) -> None:
        self.width, self.went_down, self.stride = math.inf, True, 0.5
        self._settle(most, now)

    def lift(self) -> None:
        """Something else explains the failures."""
        if not (self.queues or self.thrashes or self.crashes):
            self.limit, self.before = math.inf, None

    def _settle(self, limit: float, now: float) -> None:
        """Stay at ``limit``, for longer than the last time."""
        self.limit, self.before, self.spell = limit, None, Spell(now)
        self.stride = max(0.25, self.stride / 2)
        self.wait, self.rest = self.rest, min(3 * self.rest, LONGEST_REST)

    def _judge(self, spell: Spell, now: float) -> None:
        self.spell = Spell(now)
        self._rebase(spell)
        cost = spell.latency * spell.failing
        if self.before:
            limit, earlier = self.before
            if not self._has_paid(spell, earlier):
                self.accepted = cost if self.went_down and self.stride < 0.3 else self.accepted
                if self.went_down and spell.latency > earlier.latency / 1.2:
                    # The crowd is not the cause, so the first pages were of a quicker kind.
                    self.accepted = max(cost, earlier.latency * earlier.failing)
                    self.base = max(self.base, spell.latency)
                self._settle(limit, now)
                return
            self.before, self.rest = None, FIRST_REST
            self.thrashes |= self.went_down and spell.latency < earlier.latency / DEARER
            self.base = min(self.base, spell.latency) if self.thrashes else self.base
        else:
            self.wait -= 1
            if self.wait > 0:
                return
            dear = (
                cost > spell.dearer * max(self.base, self.accepted)
                or spell.failing > 1.2 > self.wait > -1
            )
            dear |= self._doubts_base(spell)
            self.went_down = dear and (not self.went_down or self.limit == math.inf)
        self._try(spell, now)

    def _doubts_base(self, spell: Spell) -> bool:
        """Whether even the first pages may have been slowed by one another."""
        widened = self.wait < -1 and spell.latency > 2 * QUICK  # the first spell had fewer out
        untried = widened and self.limit == math.inf and self.rest == FIRST_REST
        return self.thrashes or (untried and self.expected > LONG_CRAWL * spell.crowd)

    def _rebase(self, spell: Spell) -> None:
        """The first pages may have been of a quicker kind. A spell with no queueing shows that."""
        earlier = self.before[1] if self.before else spell
        roomy = spell.crowd > DEARER * earlier.crowd and spell.latency < 1.15 * earlier.latency
        if not self.base or spell.crowd == 1 or roomy:
            self.base = spell.latency

    def _try(self, spell: Spell, now: float) -> None:
        crowd = round(spell.crowd)
        if self.went_down:
            at_ease = spell.latency * spell.failing < 1.15 * self.base
            if crowd <= 1 or (at_ease and not self._doubts_base(spell)):
                return
            limit = float(min(crowd - 1, round(crowd / (1 + self.stride))))
        elif spell.crowd < self.limit - 0.9 or not self.may_widen:
            return  # something else holds the crawl back, so more would show nothing
        else:
            limit = max(self.limit + 1, round(self.limit * (1 + self.stride / (1 + self.thrashes))))
        self.before, self.limit, self.spell = (self.limit, spell), limit, Spell(now)

    def _has_paid(self, spell: Spell, earlier: Spell) -> bool:
        variance = sum(s.failing * (s.failing - 1) / s.pages for s in (spell, earlier))
        healthier = earlier.failing / spell.failing
        if abs(earlier.failing - spell.failing) <= 2 * math.sqrt(variance):
            healthier = 1.0
        more = spell.crowd / earlier.crowd
        gain = more * earlier.latency / spell.latency * healthier
        if self.went_down:
            return gain > (0.9 if healthier > 1 else 1.05)
        at_ease = healthier >= 1 and spell.latency < self.base and not self.thrashes
        return more > 1 and (at_ease or gain > math.pow(more, 0.4))
