"""Is this part of the site closed?

A *closure* is a spell in which the site is shut, and its breaker open.
A run of failures opens the breaker. It then lets single probes through, all of them the spider's
own requests, in rounds: a pause, a page that failed in this closure, and then a few untried ones.

             a run of failures                   it fails
    closed ---------------------> RETRY <-----------------------> SKIP
      ^                             |        (next round)           |
      |     PROVEN: it passes       |                               | an untried page passes
      +-----------------------------+                               v
      +---------------------------------------------------------- PROOF
            PROVEN if a failed page now passes, else DISPROVEN

So a run of bad pages costs a few requests, and only what has healed counts as a closure.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from scrapy_resilience.diagnosis.model import Diagnosis
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.exchange import DOWN, ON_ITS_WAY, Fault, Look, Permit
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MARGIN, MINUTE
from scrapy_resilience.policy.rules import GivenUp

#: Windows and bans last round lengths. The gaps grow, so a ban that each probe renews can end.
RUNGS = (
    1,
    2,
    3,
    4,
    5,
    10,
    20,
    30,
    45,
    *(MINUTE * n for n in (1, 1.5, 2, 3, 5, 7.5, 10, 15, 20, 30, 45, 60)),
)
#: Long enough for a fast bucket to let a few through, too short for a small one to overflow.
FIRST_PAUSE = 0.35
#: After a burst of this many, the first probe waits for the end of a one-second window instead.
LARGE_BURST = 20
#: The longest pause for 5xx, and for silence in its first minute: in seconds, or as a share of
#: the outage so far. Longer silence may be a firewall's ban, and follows the rungs.
OUTAGE_PAUSE, OUTAGE_SHARE = 20.0, 1 / 12
#: Untried pages in the first round, where the failures may be the pages' own.
SKIPS = 6
#: Each is this many times further down the queue.
STRIDE = 4
#: After that, one round in so many has an untried page.
SKIP_EVERY = 4
#: Where several hosts are down, each round has so many, since those that failed may be dead.
OTHER_HOSTS = 2
#: Failed pages that must fail again to disprove a closure that has lasted.
PROOFS = 3
#: Another probe may follow one that hangs for this long.
HUNG_PROBE = 30.0
#: How long other requests let a failed page go first, which has to pass the scheduler.
RIGHT_OF_WAY = 1.0
#: Each disproven closure lets runs grow this many times longer. Each success takes a little back.
TOLERANCE_GROWTH, TOLERANCE_DECAY = 4, 0.99
#: The failures that are kept of a run or a closure, and the closures that are remembered.
LONGEST_RUN, MOST_REFUSED, MOST_PAST = 256, 16, 4


class State(str, Enum):
    """As users are told it."""

    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"
    GIVEN_UP = "given_up"


class Turn(Enum):
    RETRY = auto()
    SKIP = auto()
    PROOF = auto()


class Verdict(Enum):
    #: A page that failed in it has arrived.
    PROVEN = "a page that failed has arrived"
    DISPROVEN = "other pages pass, and those that failed fail again"
    #: Others pass, and no page that failed could be sent again.
    UNTESTED = "other pages pass"
    FALSE_ALARM = "requests that left during the run have passed"
    #: A stated count, or a new credential, accounts for it.
    EXPLAINED = "it has another explanation"
    #: Patience has run out, and the pages are left to their fate.
    CONCEDED = "waiting has not helped"


REAL = (Verdict.PROVEN, Verdict.EXPLAINED)


class Canary(Enum):
    UNASKED = auto()
    ASKED = auto()
    PASSED = auto()
    FAILED = auto()
    INCONCLUSIVE = auto()


@dataclass(slots=True, eq=False)
class Closure:
    fault: Fault
    cause: Diagnosis
    #: The first requests that met it.
    refused: list[Permit]
    opened: float
    #: When the requests began that may have brought it on, and how many they were.
    began: float
    passed: int
    #: It may be the pages' own answer.
    doubtful: bool
    #: Moments at which what is known of the site says that it ends.
    hints: list[float]
    #: The run that has opened it, if one has.
    needed: int = 0
    #: Requests of other routes or keys have got through meanwhile.
    narrow: bool = False
    #: It is a denial of the spider's own credential, which a new login may end.
    personal: bool = False
    #: An item or a callback is waiting for its first page.
    awaited: bool = False
    #: The spider takes such answers, so its pages are not given up unsent.
    handled: bool = False
    turn: Turn = Turn.RETRY
    #: Requests that have left since then are probes of this turn.
    turn_at: float = 0.0
    next_probe: float = 0.0
    probe: Permit | None = None
    #: A failed page is on its way to be the next probe.
    recalled: bool = False
    #: The hosts that have had their turn to probe. Of several, any one may be dead for good.
    probers: set[str] = field(default_factory=set)
    rounds: int = 0
    skips: int = 0
    #: What is left of this round's untried pages, or of the proofs.
    turns_left: int = 0
    #: The site is known to have stayed shut until then.
    shut_until: float = 0.0
    #: When the first probe left that got through.
    reopened: float = 0.0
    #: Pages whose first failure came in this closure, or in one with nothing served since.
    pages: int = 0
    canary: Canary = Canary.UNASKED
    #: Where it is all that is left of a crawl: when to stop waiting at the latest.
    deadline: float = math.inf
    #: How often new requests have brought it back from being given up.
    revivals: int = 0

    @property
    def since(self) -> float:
        return self.refused[0].sent

    @property
    def noticed(self) -> float:
        return self.refused[0].arrived

    @property
    def told(self) -> float:
        """The wait that its first answer asked for."""
        return fault.told if (fault := self.refused[0].fault) else 0.0

    @property
    def is_failing(self) -> bool:
        """It is more than a pause for a rate limit, or a moment's doubt."""
        lasted = self.shut_until > self.opened + CHEAP_WAIT
        return bool(self.revivals) or (lasted and self.fault.look is not Look.REFUSAL)

    @property
    def depth(self) -> int:
        """How many queued requests the next probe should pass over."""
        return STRIDE ** (self.skips % SKIPS) if self.turn is Turn.SKIP else 0

    @property
    def overdue_at(self) -> float:
        """When to stop expecting a certain page as the probe. It may have been dropped."""
        expected = (self.recalled or self.turn is Turn.PROOF) and not self.probe
        return self.next_probe + HUNG_PROBE if expected else math.inf

    def start(self, first_pause: float, *, check_wait: bool) -> None:
        """``check_wait``: the wait that it asks for may be for one page alone."""
        now, told = self.opened, self.fault.told
        self.shut_until, self.turn_at = self.since, now
        if told > CHEAP_WAIT and check_wait:
            self.turn, self.turns_left, self.next_probe = Turn.SKIP, self._round_skips(), now
        elif told:
            self.next_probe = now + told
        elif self.hints:
            self.next_probe = max(now, min(self.hints))
        else:
            large = self.passed >= LARGE_BURST and self.fault.may_be_limit and not first_pause
            second = self.began + 1 + MARGIN if large else 0.0
            self.next_probe = max(now + (first_pause or FIRST_PAUSE), second)

    def ready_at(self, ahead: int, *, recalled: bool) -> float:
        if self.probe:
            return self.probe.sent + HUNG_PROBE
        if ahead:
            return math.inf
        awaited = self.recalled or self.turn is Turn.PROOF
        return self.next_probe + RIGHT_OF_WAY * (awaited and not recalled)

    def wants_page(self, told_until: float) -> bool:
        """Whether the next probe should be a failed page, which was told to wait until then."""
        free = not (self.probe or self.recalled) and told_until <= self.next_probe + MARGIN
        return free and self.turn is not Turn.SKIP and self.canary is not Canary.ASKED

    def met(self, permit: Permit, fault: Fault, now: float) -> None:
        if permit.sent >= self.opened:
            return
        if len(self.refused) < MOST_REFUSED and permit.sent > self.since - ON_ITS_WAY:
            self.refused = sorted([*self.refused, permit], key=lambda other: other.sent)
        if 0 < fault.told <= MINUTE and not (self.rounds or self.skips or self.turn is Turn.SKIP):
            self.next_probe = max(self.next_probe, now + fault.told)

    def is_false_alarm(self, run: int) -> bool:
        """Failures are quicker than pages, so the pages between them may come only now."""
        unprobed = self.shut_until == self.since and self.canary is Canary.UNASKED
        return unprobed and not self.fault.told and self.needed > 1 and run < self.needed

    def may_be_tested(self, moment: float) -> bool:
        """Its pages may be sent again by then."""
        return self.since + self.fault.told <= moment + CHEAP_WAIT

    def note_canary(self, fault: Fault | None, *, conclusive: bool) -> None:
        if conclusive and fault is None:
            self.canary = Canary.PASSED
        elif conclusive and fault and self.fault.is_like(fault):
            self.canary = Canary.FAILED
        else:
            self.canary = Canary.INCONCLUSIVE

    def probe_failed(self, probe: Permit, fault: Fault, now: float, pauses: Backoff) -> bool:
        """True if that disproves the closure."""
        self.probe, self.recalled, self.turn_at = (
            None,
            self.recalled and self.turn is Turn.SKIP,
            now,
        )
        if self.turn is Turn.PROOF:
            self.turns_left -= 1
            # A known limit's bucket may need longer to have room again.
            self.next_probe = now + FIRST_PAUSE * (1 if self.doubtful else PROOFS - self.turns_left)
            return self.turns_left <= 0
        self.shut_until = probe.sent
        self.probers = {probe.scope} | (set() if probe.scope in self.probers else self.probers)
        if fault.is_like(self.fault) and not probe.broken_off:
            self.fault = fault
        if self.turn is Turn.SKIP:
            self.skips, self.turns_left = self.skips + 1, self.turns_left - 1
        else:
            self.turn, self.turns_left = Turn.SKIP, self._round_skips()
        self.next_probe = now
        if self.turns_left <= 0:
            self.next_round(now, pauses)
        return False

    def last_word(self, now: float, end: float, first_round: float) -> float:
        """Time was up at ``end``. When to look again, if a probe should have its say; else 0.

        The ``first_round`` of probes is given so many seconds in any case.
        """
        if self.probe:
            return self.probe.sent + HUNG_PROBE if now < self.probe.sent + HUNG_PROBE else 0.0
        if self.turn is Turn.PROOF:
            return self.next_probe + HUNG_PROBE
        if self.revivals:
            return 0.0 if self.shut_until > self.opened else math.inf
        if not self.rounds and now < self.opened + first_round:
            return self.opened + first_round
        # The last probe goes when the time is up, not a long pause later.
        waited = end > self.opened + BRIEF
        if waited and self.shut_until < end and not self.fault.told and now < end + BRIEF:
            self.next_probe = min(self.next_probe, now)
            return end + BRIEF
        return 0.0

    def untried_passed(self, probe: Permit, now: float) -> None:
        """A bucket needs as long again to have room for the proof."""
        closed = probe.sent - self.since
        self.turn, self.turns_left = Turn.PROOF, 1 if self.doubtful and closed < BRIEF else PROOFS
        self.reopened, self.turn_at = probe.sent, now
        self.next_probe = now + min(max(closed, FIRST_PAUSE), 1.0)

    def _round_skips(self) -> int:
        if self.doubtful and not self.rounds:
            return SKIPS
        if self.fault.look in DOWN and len({permit.scope for permit in self.refused}) > 1:
            return OTHER_HOSTS
        return int(self.rounds % SKIP_EVERY == 0)

    def next_round(self, now: float, pauses: Backoff) -> None:
        self.turn, self.rounds = Turn.RETRY, self.rounds + 1
        self.next_probe = self._next_moment(now, pauses)

    def _next_moment(self, now: float, pauses: Backoff) -> float:
        if self.fault.told:
            return max(now, max(self.shut_until, self.opened) + self.fault.told + MARGIN)
        if hinted := [moment for moment in self.hints if moment > now]:
            return min(hinted)
        look, elapsed = self.fault.look, now - self.since
        if look is Look.OUTAGE or (look is Look.SILENCE and elapsed < MINUTE):
            longest = max(OUTAGE_PAUSE, OUTAGE_SHARE * elapsed, pauses.start)
            # Pages that failed while others passed are most likely broken, so are asked for less.
            step = self.rounds - 1 if self.pages else 3 * self.rounds
            paused = now + min(pauses.delay(step, 0.5), longest)
            # With several pages at stake, each rung gets a probe too.
            return min(paused, self._rung(now + pauses.start / 2)) if self.pages > 1 else paused
        return self._rung(now)

    def _rung(self, now: float) -> float:
        """Windows end a round time after their first request, and bans after their last."""
        span = self.noticed - self.began
        moments = [self.began + rung for rung in RUNGS if rung > 1.1 * span]
        # Where the two are less than a second apart, one probe does for both.
        moments = moments if span > 1 else [at for at in moments if at <= self.began + BRIEF]
        moments += [self.noticed + rung for rung in RUNGS if rung > BRIEF or span > 1]
        later = (moment + MARGIN for moment in moments if moment > now + FIRST_PAUSE / 2)
        return min(later, default=now + RUNGS[-1] / 4)


@dataclass(frozen=True, slots=True)
class PastClosure:
    since: float
    until: float
    verdict: Verdict


@dataclass(slots=True)
class Breaker:
    #: When the latest request left that the origin served. 0 if there was none.
    served_at: float = 0.0
    #: The failures that left after that.
    run: list[Permit] = field(default_factory=list)
    tolerance: float = 1.0
    closure: Closure | None = None
    given_up: GivenUp | None = None
    past: tuple[PastClosure, ...] = ()

    def served(self, permit: Permit) -> None:
        if permit.sent > self.served_at:
            self.served_at = permit.sent
        if self.run:
            order = permit.sent, permit.crowd
            self.run = [failure for failure in self.run if (failure.sent, failure.crowd) > order]
        if self.tolerance > 1:
            self.tolerance = max(1.0, self.tolerance * TOLERANCE_DECAY)

    def failed(self, permit: Permit) -> None:
        if permit.sent > self.served_at and len(self.run) < LONGEST_RUN:
            self.run.append(permit)

    def alarming(self, run: int) -> int:
        return min(round(run * self.tolerance), LONGEST_RUN)

    def is_alarming(self, run: int) -> bool:
        return len(self.run) >= self.alarming(run)

    def end(self, closure: Closure, verdict: Verdict, now: float) -> None:
        self.closure = self.given_up = None
        if verdict is not Verdict.FALSE_ALARM:
            self.past = (*self.past[1 - MOST_PAST :], PastClosure(closure.since, now, verdict))

    def start_over(self, verdict: Verdict) -> None:
        if verdict is not Verdict.FALSE_ALARM:
            grown = min(self.tolerance * TOLERANCE_GROWTH, LONGEST_RUN)
            self.run, self.tolerance = [], 1.0 if verdict in REAL else grown

    def explains(self, moment: float, *, ended: bool = False) -> bool:
        """Whether a request that left or failed then has met a closure that is real, or may be."""
        if self.closure and not ended and moment >= self.closure.since:
            return True
        return any(p.since <= moment < p.until and p.verdict in REAL for p in self.past)

    def past_of(self, permit: Permit) -> PastClosure | None:
        """The closure that a failed request met, if that has ended."""
        for past in reversed(self.past):
            if past.since <= permit.answered and permit.sent < past.until:
                return past
        return None
