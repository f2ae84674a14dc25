"""What becomes of a request whose attempt has failed, or has got an odd answer."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.blame import streak

#: The accepted odds of losing a good page to chance.
LOSS_ODDS = 1e-8
#: Retries are immediate until the odds of needing more are these. The rest share so many seconds.
QUICK_ODDS, SLOW_SECONDS = 0.02, 8.0
#: The fewest and the most attempts that chance is given, and the most spent on finding it out.
FEWEST_TRIES, MOST_TRIES, MOST_TESTS = 4, 80, 10
#: Refusals that end a request in any case. An hour's window found by trying takes about 70.
MAX_REFUSALS = 100
#: A request that meets more outages than this may be what causes them.
MAX_OUTAGES = 5
#: Before a page waits this long, it must be known whether the whole site asks for that.
LONG_WAIT = 10.0
#: How long the stragglers of a crawl are waited for, from its last success.
STRAGGLERS_WAIT = 20.0


@dataclass(slots=True)
class Attempts:
    """A request's failures so far. It travels in ``meta`` as a dict of primitives."""

    failure_id: str = ""
    failed_at: float = 0.0
    not_before: float = 0.0
    symptom: str = ""
    #: Of the odd body or redirect that it got.
    digest: int = 0
    failures: int = 0
    #: Attempts charged to ``RETRY_TIMES``, and all that were not lost to a closure.
    charged: int = 0
    tries: int = 0
    #: The retries in a row that were to find out if its latest symptom heals.
    tests: int = 0
    #: Attempts that were lost to a closure, how many closures those were, and the latest's start.
    refusals: int = 0
    outages: int = 0
    last_outage: float = 0.0
    #: Seconds spent on failed attempts and on our own backoff.
    spent: float = 0.0
    renewals: int = 0
    #: Attempts that we broke off because they hung.
    stalls: int = 0
    #: A wait of its own was cut short, because the crawl was otherwise done, or was waiting for it.
    hurried: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What the user's settings and the request itself allow."""

    #: Retries that it gets in any case, and whether they count against ``RETRY_TIMES``.
    retries: int
    charged: bool
    #: Retries that it may get for chance's sake, or to find out if the failure is its own.
    most: int
    #: It may be sent again if the site was closed.
    resendable: bool
    backoff: Backoff
    #: The user chose that backoff, so chance does not shorten it.
    firm: bool
    #: The wait that the answer asks for.
    told: float
    max_wait: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    """What the scope makes of a failure."""

    #: The start of the closure that it met, if any, and whether that was an outage.
    closure: float | None = None
    outage: bool = False
    #: The start of a closure that the attempt before it met.
    earlier_closure: float | None = None
    #: That attempt had the same symptom.
    repeated: bool = False
    #: Nothing has shown yet that the site was open.
    in_doubt: bool = False
    #: The odds that a good page fails in this way.
    chance: float = 0.0
    #: It is not known whether such failures heal. A retry may be finding out, until this time.
    untested: bool = False
    tested_until: float = 0.0


@dataclass(frozen=True, slots=True)
class Retry:
    delay: float
    #: Its outcome will teach the scope, so it should not wait behind the queue.
    test: bool = False
    #: The delay is the server's wish for this page alone, and does not keep a crawl open.
    told: bool = False


@dataclass(frozen=True, slots=True)
class Check:
    """Keep the answer until the scope knows more, then decide again."""

    #: When to do so in any case. 0 if it is waiting for a sign that the site is open.
    until: float = 0.0


@dataclass(frozen=True, slots=True)
class Fail:
    """Let the answer go on, as in plain Scrapy."""


def decide(
    attempts: Attempts, terms: Terms, standing: Standing, chance: float
) -> Retry | Check | Fail:
    """A ``Retry`` is entered in ``attempts``. In order of precedence:

    1. An attempt that met a closure is given back, and the scope does the waiting.
    2. The retries that the settings give are used, after a backoff.
    3. A failure of a kind that heals gets as many more as its odds need.
    4. Nothing is final, and no long wait begins, until the site is known to have been open.
    5. While it is not known whether such failures heal, one request at a time finds out.
    """
    if standing.closure is not None and terms.resendable and _forgive(attempts, standing):
        return Retry(0.0)
    # Only what is given back counts its closures, so nothing else could ever run out of them.
    forgivable = terms.resendable and attempts.refusals < MAX_REFUSALS
    if standing.earlier_closure is not None and forgivable and attempts.outages <= MAX_OUTAGES:
        attempts.charged, attempts.tries = 0, 0
    tries, in_doubt = attempts.tries, standing.in_doubt and terms.resendable
    needed = max(FEWEST_TRIES, streak(standing.chance, LOSS_ODDS)) if standing.chance else 0
    needed = min(needed, terms.most, MOST_TRIES)
    if tries < max(terms.retries, needed) and not (in_doubt and terms.told > LONG_WAIT):
        backoff = _backoff(tries, needed, terms, standing.chance, chance)
        return _retry(backoff, attempts, terms, standing)
    if in_doubt:
        return Check()
    tests = attempts.tests if standing.repeated else 0
    if not standing.untested or tests >= MOST_TESTS - terms.retries or tries >= terms.most:
        return Fail()
    if standing.tested_until:
        return Check(standing.tested_until)
    attempts.tests = tests + 1
    backoff = terms.backoff.delay(tries, chance) if terms.firm else terms.backoff.start * tests / 10
    return _retry(backoff, attempts, terms, standing)


def _backoff(tries: int, needed: int, terms: Terms, odds: float, chance: float) -> float:
    """Chance needs no wait. But the longer a page fails, the less that looks like chance."""
    if terms.firm or not needed or tries >= needed:
        return terms.backoff.delay(tries, chance)
    quick = min(streak(odds, QUICK_ODDS), needed - 2)
    step, steps = max(0, tries - quick + 1), needed - quick
    return terms.backoff.start * SLOW_SECONDS * 2 * step / (steps * (steps + 1))


def _retry(backoff: float, attempts: Attempts, terms: Terms, standing: Standing) -> Retry | Fail:
    told = 0.0 if attempts.hurried else terms.told
    if told > terms.max_wait:
        return Fail()
    attempts.spent += max(0.0, backoff - told)
    attempts.tries, attempts.charged = attempts.tries + 1, attempts.charged + terms.charged
    return Retry(max(backoff, told), test=standing.untested, told=told > backoff)


def _forgive(attempts: Attempts, standing: Standing) -> bool:
    if standing.closure != attempts.last_outage:
        attempts.outages, attempts.last_outage = attempts.outages + 1, standing.closure or 0.0
    if attempts.refusals >= MAX_REFUSALS or (standing.outage and attempts.outages > MAX_OUTAGES):
        return False
    attempts.refusals += 1
    if standing.earlier_closure is not None:
        attempts.charged, attempts.tries, attempts.spent = 0, 0, 0.0
    return True
