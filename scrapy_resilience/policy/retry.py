"""What becomes of a request whose attempt has failed?"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from scrapy_resilience.policy.backoff import Backoff

#: The accepted odds of losing a good page to chance.
LOSS_ODDS = 1e-8
#: The fewest and the most retries that chance is given.
FEWEST_TRIES, MOST_TRIES = 4, 80
#: One in so many of those goes without a backoff, since chance needs no wait.
QUICK_SHARE = 3
#: Attempts that closures may cost one request. An hour's window found by trying takes about 70.
MAX_REFUSALS = 100
#: A request that meets more outages than this may be what causes them.
MAX_OUTAGES = 5
#: A wait of more than this many seconds is worth turning to another key for.
LONG_WAIT = 10.0
#: A page's last retry comes this long after its first failure, since caches keep errors.
LAST_RETRY = 30.0
#: Where failures heal, it gets so many such retries.
LATE_TRIES = 4
#: How long the stragglers of a crawl are waited for, from its last success.
STRAGGLERS_WAIT = 20.0


@dataclass(slots=True)
class Attempts:
    """A request's failures so far. It travels in ``meta`` as a dict of primitives."""

    failure_id: str = ""
    first_failed_at: float = 0.0
    failed_at: float = 0.0
    not_before: float = 0.0
    symptom: str = ""
    failures: int = 0
    #: Attempts charged to ``RETRY_TIMES``, and all that were not lost to a closure.
    charged: int = 0
    tries: int = 0
    #: Attempts that were lost to a closure, and the outages among those closures.
    refusals: int = 0
    outages: int = 0
    #: Attempts that the server may have carried out.
    arrivals: int = 0
    #: Seconds spent on failed attempts and on our own backoff.
    spent: float = 0.0
    renewals: int = 0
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
    #: The user has said how often it may be retried.
    capped: bool
    backoff: Backoff
    #: The user chose that backoff, so it is neither shortened nor lengthened.
    firm: bool
    #: Nobody is waiting for it, so its last retry may come late.
    lingers: bool
    #: The wait that the answer asks for.
    told: float
    max_wait: float


class Blame(Enum):
    """Whose fault a failure is, as far as is known."""

    #: No later request has been served yet.
    UNKNOWN = auto()
    #: A closure is open, and may or may not be proven.
    IN_CLOSURE = auto()
    #: The same, and the closure wants this page for its next probe.
    PROBE = auto()
    #: It met a closure that has been proven, or a stated limit.
    SITE = auto()
    #: The site was open.
    PAGE = auto()
    #: A closure has been waited for in vain.
    NOBODY = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    """What the scope makes of a failure."""

    blame: Blame = Blame.PAGE
    #: Its closure looked like a fault of the server's.
    outage: bool = False
    #: No other page has failed beside it, so nothing shows that the site may be closed.
    alone: bool = False
    #: The retries that it takes to get a good page past chance. 0 if such failures don't heal.
    needed: int = 0
    #: One retry should find out if such failures heal. Or others are out to, until this time.
    sample: bool = False
    sampled_until: float = 0.0


@dataclass(frozen=True, slots=True)
class Retry:
    delay: float
    #: Its outcome will teach the scope, so it should not wait behind the queue.
    urgent: bool = False
    #: The delay is for this page alone, and may be cut short when the crawl is otherwise done.
    own_wait: bool = False
    #: It is to be a closure's next probe.
    probe: bool = False


@dataclass(frozen=True, slots=True)
class Hold:
    """Keep the answer until the scope knows more, or until this time, and then decide again."""

    blame: Blame
    until: float = 0.0


@dataclass(frozen=True, slots=True)
class Fail:
    """Let the answer go on, as in plain Scrapy."""


def decide(
    attempts: Attempts, terms: Terms, standing: Standing, now: float, chance: float
) -> Retry | Hold | Fail:
    """A ``Retry`` is entered in ``attempts``. In order of precedence:

    1. An attempt that a closure has cost is given back. While that is open, its answer is held.
    2. The retries that the settings give are used, or as many as chance calls for.
    3. The last of them, and any long wait, begin only once it is known if the site was open.
    4. While it is not known whether such failures heal, a few requests find out.
    """
    blame, tries = standing.blame, attempts.tries
    needed = max(standing.needed, FEWEST_TRIES) if standing.needed else 0
    allowed = max(terms.retries, min(needed + LATE_TRIES * (needed > 0), terms.most))
    resendable = terms.resendable and attempts.refusals < MAX_REFUSALS
    resendable = resendable and attempts.outages < MAX_OUTAGES
    resendable = resendable and not (terms.capped and standing.alone)
    if resendable and blame in (Blame.SITE, Blame.PROBE):
        # A probe is a retry like any other until its closure is proven, but never the last.
        counts = terms.capped or tries + 1 != allowed
        attempts.refusals, attempts.tries = attempts.refusals + 1, tries + counts
        if blame is Blame.SITE:
            attempts.outages += standing.outage
            attempts.charged, attempts.tries, attempts.spent = 0, 0, 0.0
            attempts.first_failed_at = 0.0
        return Retry(0.0, urgent=True, probe=blame is Blame.PROBE)
    late = tries >= (needed or allowed - 1) > 0 and terms.lingers and not terms.firm
    unsure = late or tries + 1 >= allowed or terms.told > LONG_WAIT
    if resendable and (blame is Blame.IN_CLOSURE or (blame is Blame.UNKNOWN and unsure)):
        return Hold(blame)
    if tries < allowed:
        since = now if tries > needed > 0 else attempts.first_failed_at
        wait = since + LAST_RETRY - now if late else 0.0
        urgent = needed > 0 or standing.sample
        return _retry(_backoff(tries, needed, terms, chance), wait, attempts, terms, urgent=urgent)
    if standing.sample and tries < min(terms.most, FEWEST_TRIES):
        return _retry(0.0, 0.0, attempts, terms, urgent=True)
    if tries < min(terms.most, 2) and now < standing.sampled_until:
        return Hold(blame, standing.sampled_until)
    return Fail()


def _backoff(tries: int, needed: int, terms: Terms, chance: float) -> float:
    if terms.firm or not needed:
        return terms.backoff.delay(tries, chance)
    return terms.backoff.start * (tries >= needed // QUICK_SHARE)


def _retry(
    backoff: float, wait: float, attempts: Attempts, terms: Terms, *, urgent: bool
) -> Retry | Fail:
    wait = 0.0 if attempts.hurried else max(wait, terms.told)
    if wait > terms.max_wait:
        return Fail()
    attempts.spent += max(0.0, backoff - wait)
    attempts.tries, attempts.charged = attempts.tries + 1, attempts.charged + terms.charged
    return Retry(max(backoff, wait), urgent or wait > backoff, own_wait=wait > backoff)
