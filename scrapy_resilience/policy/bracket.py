"""A window that was learnt from a closure, with what is known of its length.

So many requests got through, and after so long the site let us in again. That time is safe. The
true window may be far shorter, with a ban making up the rest, and only trying can tell. So each
batch of requests may be a bet on a shorter one, if the gain on the work left outweighs a ban.
"""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

from scrapy_resilience.policy.backoff import ROUND_LENGTHS
from scrapy_resilience.policy.effects import Concluded, Insight
from scrapy_resilience.policy.limits import BRIEF, MINUTE

#: The odds, at first, that a closure was a passing spell and there is no limit at all.
NO_LIMIT = 0.15
#: A bracket whose ends are closer than this is not narrowed.
CLOSE = 1.08
#: The least share of the time left that a bet must promise to save.
WORTH = 0.01
#: How many times shorter a bet may be than the safe length: above a minute, and below.
LONG_STEP, STEP = 6.0, 2.1
#: A ban is seldom more than this many times as long as its window.
LONGEST_BAN = 200
#: Batches at a length, after which a closure is no longer put down to that length.
PROOFS = 3
#: The most seconds over which a batch is spread.
SPREAD = 5.0
#: Batches that must pass at full speed before a ban is forgotten.
OUTRUN = 6
#: A job's second run shows that it recurs, and bets for this many runs' work.
RUNS_AHEAD = 7


@dataclass(frozen=True, slots=True)
class Lesson:
    """What is worth keeping of a bracket, for the next run or for other workers."""

    limit: int
    safe: float
    unsafe: float
    #: How long the site stays shut after a lost bet. 0 if it opens by the clock anyway.
    penalty: float
    #: Bets that were lost, each of which shows that there is a limit.
    lost: int = 0
    runs: int = 1

    @property
    def conclusion(self) -> Concluded:
        insight = Insight.BAN if self.penalty > BRIEF and self.lost else Insight.WINDOW
        return Concluded(insight, self.limit, self.safe)


@dataclass(slots=True)
class Bracket:
    limit: int
    safe: float
    unsafe: float
    penalty: float
    lost: int = 0
    runs: int = 1
    #: The length in use. Below ``safe`` it is a bet, and 0 bets that there is no limit.
    length: float = 0.0
    #: Requests that have passed at that length, and batches since the last bet.
    passed: int = 0
    batches: int = 0
    #: The server's refusals say how long to wait, or name the limit.
    told: bool = False
    named: bool = False
    #: The site has closed again at about this count, so it was no passing spell.
    recurred: bool = False
    #: The first ratio of the two ends, against which a narrowing is measured.
    breadth: float = 1.0
    #: The safe length before the latest bet was won, and the batches since then.
    former: float = 0.0
    proofs: int = 0
    #: The length that the site's Crawl-delay suggests.
    suggested: float = 0.0

    def __post_init__(self) -> None:
        self.unsafe = min(self.unsafe, self.safe)
        self.length, self.breadth = self.safe, self.safe / self.unsafe

    @classmethod
    def of(cls, lesson: Lesson) -> Bracket:
        return cls(*astuple(lesson))

    @property
    def lesson(self) -> Lesson:
        return Lesson(self.limit, self.safe, self.unsafe, self.penalty, self.lost, self.runs)

    @property
    def is_ban(self) -> bool:
        """Going beyond it costs more than a few seconds, for all we know."""
        return self.penalty > BRIEF

    @property
    def gap(self) -> float:
        """The run before a ban may have filled two short windows, so a batch is spread out."""
        short = self.unsafe < SPREAD / 2 or self.length <= 2 * SPREAD
        spread = self.is_ban and short and not self.told
        return 0.9 * min(self.length, SPREAD) / self.limit if spread else 0.0

    @property
    def is_outrun(self) -> bool:
        """The bet that there is no limit is won."""
        return self.passed > OUTRUN * self.limit * self.is_ban

    def next_batch(self, left: int, *, may_risk: bool) -> None:
        """A whole batch has passed. Believe its length, and choose the next."""
        self.former, self.proofs = (
            (self.safe, 0) if self.length < self.safe else (self.former, self.proofs + 1)
        )
        self.safe, self.passed, self.batches = self.length, 0, self.batches + 1
        self.unsafe = min(self.unsafe, self.safe)
        if self.unsafe < self.suggested < self.safe:
            self.length = self.suggested
        elif self.is_ban and may_risk:
            self.length = self._best_bet(left * (RUNS_AHEAD if self.runs == 2 else 1) / self.limit)
        elif not self.is_ban and not self.named:
            self.length = self._free_bet()

    def lose(self, *, shut_for: float, open_after: float, closed_for: float) -> None:
        """A bet met a closure. The first two are counted from the start of the batch before it."""
        self.lost, self.unsafe = self.lost + 1, max(self.unsafe, self.length)
        if open_after < 1.02 * self.safe + 1 and closed_for < self.penalty + BRIEF * (
            not self.is_ban
        ):
            self.penalty, self.safe = 0.0, min(self.safe, open_after)
            self.unsafe = min(self.safe, max(self.unsafe, shut_for))
        else:
            self.penalty = closed_for
        self.length, self.passed, self.batches = self.safe, 0, 0

    @property
    def may_be_luck(self) -> bool:
        """A bet can be won once by straddling the end of a window that runs on the clock."""
        return self.former > self.safe and self.proofs < PROOFS

    def step_back(self) -> None:
        self.unsafe, self.safe, self.lost = self.safe, self.former, self.lost + 1
        self.length, self.passed, self.batches = self.safe, 0, 0

    def _free_bet(self) -> float:
        if self.lost and self.safe > max(CLOSE * self.unsafe, 2 * BRIEF):
            # Most windows are of the round length that was found, which a near miss confirms.
            near = self.safe / (CLOSE - 0.01)
            return near if round(self.safe) in ROUND_LENGTHS else (self.safe + self.unsafe) / 2
        # The limit may be a bucket, or gone. That is asked at once, and then ever more rarely.
        return 0.0 if not self.lost or self.batches >= 4 ** min(self.lost, 2) else self.safe

    def _best_bet(self, batches: float) -> float:
        safe = self.safe
        unsafe = max(self.unsafe, min(self.penalty / LONGEST_BAN, safe / STEP))
        # The true length is taken to be log-uniform in the bracket.
        left_open = math.log(safe / unsafe) / math.log(max(self.breadth, CLOSE))
        no_limit = NO_LIMIT / (NO_LIMIT + (1 - NO_LIMIT) * left_open)
        no_limit *= not (self.lost or self.recurred)

        def odds(length: float) -> float:
            within = math.log(length / unsafe) / math.log(safe / unsafe) if length else 0.0
            return no_limit + (1 - no_limit) * within

        def gain(length: float) -> float:
            won = (safe - max(length, 0.9 * unsafe)) * batches
            return odds(length) * won - (1 - odds(length)) * self.penalty * (1 + self.lost)

        # A bet that is won costs little and one that is lost costs a ban, so they go by steps.
        lowest = max(unsafe * 1.01, safe / LONG_STEP, min(MINUTE, safe / STEP))
        steps = (unsafe * (safe / unsafe) ** (step / 20) for step in range(1, 20))
        # A window is far likelier to be of a round length than a little less.
        usual = [float(n) for n in ROUND_LENGTHS if lowest <= n < safe / 1.03]
        shorter = usual or [n for n in steps if lowest <= n < safe / 1.03]
        lengths = [length for length in shorter if odds(length) >= 0.5]
        # The steps that are left cost less than the ban that a leap past them risks.
        if odds(0.0) >= 0.5 and (not lengths or safe > self.penalty / 2):
            lengths.append(0.0)
        best = max(lengths, key=gain, default=safe)
        return best if best < safe and gain(best) > WORTH * safe * batches else safe
