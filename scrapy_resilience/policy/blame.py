"""Whose fault a failure is: the page's, chance's, or the site's for being closed.

Nothing is read from one answer. A symptom is the pages' own if they fail again while other
requests get through, and chance's if they heal on a retry. A run of failures that neither
explains calls for a control request: a page that is known to be good.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.exchange import Answer, Permit
from scrapy_resilience.policy.limits import BRIEF
from scrapy_resilience.policy.looks import is_soft

#: What chance would give less often than this is not put down to it.
UNLIKELY = 1e-3
#: The first attempts by which the share of failures is judged.
RECENT = 64
#: How many times longer a run may grow between control requests, once it is the pages' own.
MAX_TOLERANCE = 24
LONGEST_RUN = 256
MAX_SYMPTOMS, FLOW_MARKS = 32, 16
#: Successes without a symptom, after which a run of it is as alarming as at first.
FORGET_AFTER = 100
#: Requests that may be spent on answers that are only odd: at first, and for each page.
FIRST_CURIOSITY, CURIOSITY = 4.0, 0.02
#: The share of failures from which a limit is suspected: if they look like faults, and if not.
COMMON_FAULT, COMMON_REFUSAL = 0.4, 0.1
#: How often a symptom must have been seen before slowing down is first tried on it.
FIRST_SLOWING = 8
#: Statuses by which a server says that the request itself is wrong.
PLAIN_STATUSES = frozenset({400, 404, 405, 410, 414, 415, 416, 422})


@dataclass(slots=True)
class Symptom:
    #: It means that the site has closed, and is believed at once. Found out, or said by the site.
    refusal: bool
    #: Retrying cannot tell anything, unless the whole site turns out to give this answer.
    plain: bool
    #: When the first request left that met it.
    first_at: float = 0.0
    seen: int = 0
    seen_after: int = 0
    #: The odds that its failed retries and passed controls would have come by chance.
    doubt: float = 1.0
    #: How often it must have been seen for that belief to be tested again.
    retest_at: int = 0
    retried: float = 0.0
    healed: float = 0.0
    #: A control request has failed in this way.
    closes: bool = False
    #: Waiting did not end it, and nothing showed that the site was closed.
    conceded: bool = False
    tolerance: int = 1
    #: Until when the outcome of a retry is awaited.
    tested_until: float = 0.0
    #: How often it must have been seen for slowing down to be tried on it, if it heals.
    slow_at: int = FIRST_SLOWING
    #: Refusals of this kind that proved to be no closure.
    strays: int = 0
    #: How many must have healed for the odds to be reported, or reported again.
    announce_at: int = 10
    #: Its latest requests, with the successes until each had failed.
    marks: list[tuple[Permit, int]] = field(default_factory=list)
    #: The most pages a second that got through between them. A rate limit would allow as many.
    flow: float = 0.0

    @property
    def own(self) -> bool:
        return self.doubt < UNLIKELY

    @property
    def next_slowing(self) -> int:
        return 4 * self.seen + 100

    def mark(self, permit: Permit, successes: int) -> None:
        self.first_at = self.first_at or permit.sent
        self.marks = [*self.marks[-FLOW_MARKS:], (permit, successes)]
        # Requests that are out together overtake each other.
        crowd = max(marked.crowd for marked, _ in self.marks)
        for earlier, before in self.marks:
            if earlier.answered < permit.sent:
                passed = successes - before - crowd
                self.flow = max(self.flow, passed / (permit.answered - earlier.sent))

    def weigh(self, odds: float) -> None:
        was_own, self.doubt = self.own, self.doubt * odds
        if self.own and not was_own:
            self.retest_at = 4 * self.seen + 16


@dataclass(slots=True)
class Blame:
    symptoms: dict[str, Symptom] = field(default_factory=dict)
    #: When the latest success left: by route, and under "" on any.
    passed_at: dict[str, float] = field(default_factory=dict)
    successes: int = 0
    #: One bit for each recent first attempt, set for a failure.
    recent: int = 0
    attempts: int = 0
    #: The failures since the latest success, under the same names: each one's permit, and
    #: whether it was its page's first.
    runs: dict[str, list[tuple[Permit, bool]]] = field(default_factory=dict)
    #: The share of failures before the runs began.
    share_before: float = 0.0
    #: When a control request last showed the site to be open.
    checked_at: float = 0.0
    #: Failures answered by then are not kept waiting for any more evidence.
    released_at: float = 0.0
    #: Requests spent on answers that were only odd.
    spent: int = 0

    def passed(self, permit: Permit, earlier: str, *, first: bool) -> None:
        """``earlier`` is the symptom that the request has healed of, if no closure caused it."""
        self.successes += 1
        if first:
            self.recent, self.attempts = self.recent << 1 & _WINDOW, self.attempts + 1
        elif symptom := self.symptoms.get(earlier):
            symptom.retried, symptom.healed = 0.99 * symptom.retried + 1, 0.99 * symptom.healed + 1
            symptom.doubt, symptom.tested_until, symptom.conceded = 1.0, 0.0, False
        self.vouch(permit.route, permit.sent)

    def vouch(self, route: str, sent: float) -> None:
        """A request sent then has shown that the site was open."""
        passed_at = self.passed_at
        for name in (route, ""):
            if sent > passed_at.get(name, 0.0):
                passed_at[name] = sent
            run = self.runs.pop(name, None) if self.runs else None
            if run and (later := [failure for failure in run if failure[0].sent > sent]):
                self.runs[name] = later

    def symptom(self, answer: Answer) -> Symptom:
        if answer.symptom not in self.symptoms:
            if len(self.symptoms) >= MAX_SYMPTOMS:
                del self.symptoms[min(self.symptoms, key=lambda s: self.symptoms[s].seen_after)]
            diagnosis = answer.diagnosis
            self.symptoms[answer.symptom] = Symptom(_is_refusal(diagnosis), is_plain(diagnosis))
        return self.symptoms[answer.symptom]

    def failed(self, permit: Permit, answer: Answer) -> Symptom:
        symptom = self.symptom(answer)
        if self.successes > symptom.seen_after + FORGET_AFTER:
            symptom.tolerance, symptom.conceded = 1, False
        symptom.seen, symptom.seen_after = symptom.seen + 1, self.successes
        symptom.mark(permit, self.successes)
        if not self.runs:
            self.share_before = self.share
        if not answer.earlier:
            self.recent, self.attempts = (self.recent << 1 | 1) & _WINDOW, self.attempts + 1
            if symptom.own and symptom.seen >= symptom.retest_at:
                symptom.doubt = UNLIKELY
        elif earlier := self.symptoms.get(answer.earlier):
            earlier.tested_until = 0.0
        for name in {self.family(permit.route), ""}:
            if permit.sent >= self.passed_at.get(name, 0.0):
                run = self.runs.setdefault(name, [])
                run.append((permit, not answer.earlier))
                del run[:-LONGEST_RUN]
        return symptom

    def failed_again(self, symptom: Symptom) -> None:
        """A retry failed in the same way, while the site was not known to be closed."""
        symptom.retried, symptom.healed = 0.99 * symptom.retried + 1, 0.99 * symptom.healed
        symptom.weigh(self._share_now)

    def cleared(self, symptom: Symptom, now: float, *, proven: bool) -> None:
        """The site is open beside these failures: ``proven`` by a good page, or for all we know."""
        self.checked_at = now
        if proven:
            symptom.weigh(1 - self._share_now)
        if symptom.own or symptom.plain or not proven:
            symptom.tolerance = min(3 * symptom.tolerance, MAX_TOLERANCE)

    def void(self) -> None:
        """The runs were a closure, so they say nothing of pages or of chance."""
        for _, first in self.runs.get("", ()):
            self.recent >>= first and self.recent & 1
        self.runs.clear()

    def family(self, route: str) -> str:
        """A route that has worked may have closed alone, so only its own successes speak for it."""
        return route if route in self.passed_at else ""

    def vouches_for(
        self, permit: Permit, answer: Answer, symptom: Symptom, *, by_others: bool
    ) -> bool:
        just_checked = answer.earlier == answer.symptom and permit.sent < self.checked_at + BRIEF
        if just_checked or symptom.conceded or permit.answered <= self.released_at:
            return True
        lenient = symptom.plain or (symptom.own and is_soft(answer.symptom))
        passed_at = self.passed_at.get("" if lenient else self.family(permit.route), 0.0)
        # One that hung is as old as its first seconds.
        return by_others and passed_at >= min(permit.answered, permit.sent + 2)

    def run_of(self, route: str) -> list[tuple[Permit, bool]]:
        """The longer of the route's run and the whole scope's."""
        return max(self.runs.get("", []), self.runs.get(self.family(route), []), key=len)

    def is_alarming(self, route: str, symptom: Symptom, least: int) -> bool:
        run = self.run_of(route)
        if not self.successes and sum(first for _, first in run) < least:
            return False  # a few dead links fail sooner by their own retries
        unchecked = sum(permit.answered > self.checked_at for permit, _ in run)
        needed = max(least, streak(self.share_before, UNLIKELY)) * symptom.tolerance
        return unchecked >= min(needed, LONGEST_RUN)

    def wants_slowing(self, symptom: Symptom, *, outage: bool) -> bool:
        """Chance is only what stays the same when the crawl slows down, so that is tried."""
        common = self.share > (COMMON_FAULT if outage else COMMON_REFUSAL)
        if not (
            common
            and symptom.healed > min(symptom.retried / 10, 2)
            and symptom.seen >= symptom.slow_at
        ):
            return False
        symptom.slow_at, symptom.strays = symptom.next_slowing, 0
        return True

    def controls_needed(self) -> int:
        """Failed control requests in a row that chance does not explain."""
        unseen = 1 / (min(self.successes, RECENT) + 10)
        return max(2, streak(max(self.chance_before, unseen), UNLIKELY))

    @property
    def chance_before(self) -> float:
        """How often chance may have struck before the runs. Failures not yet retried count."""
        symptoms = self.symptoms.values()
        untried = any(s.flow and not (s.plain or s.retried or s.own) for s in symptoms)
        return self.share_before if untried else min(self.chance, self.share_before)

    @property
    def chance(self) -> float:
        """The odds that a good page fails by chance, in the way that most often heals."""
        return max(map(self.chance_of, self.symptoms.values()), default=0.0)

    @property
    def share(self) -> float:
        return self.recent.bit_count() / (min(self.attempts, RECENT) + 1)

    @property
    def _share_now(self) -> float:
        """The odds that any request fails just now, were failures not the pages' own."""
        latest = (self.recent & 0xFF).bit_count()
        return min(0.9, max(self.share, latest / 8 if latest >= 3 else 0.0, 1 / RECENT))

    def chance_of(self, symptom: Symptom) -> float:
        """The odds that a good page fails by chance. 0 for a symptom that has never healed."""
        if not symptom.healed:
            return 0.0
        share = min(0.85, max(self.share, 1 / RECENT))
        # Under chance alone retries heal as often as first attempts pass. Broken pages never do.
        return share * min(1.0, 2 * symptom.healed / symptom.retried / (1 - share))

    @property
    def is_curious(self) -> bool:
        return self.spent < FIRST_CURIOSITY + CURIOSITY * self.successes


_WINDOW = (1 << RECENT) - 1


def streak(share: float, odds: float) -> int:
    """The shortest run of failures that is less likely than ``odds``, at this share of them."""
    return math.ceil(math.log(odds) / math.log(min(share, 0.85))) if share > 0 else 1


def _is_refusal(diagnosis: Diagnosis) -> bool:
    # A bare 503 is nginx's refusal.
    return diagnosis.kind in REFUSALS or (diagnosis.status == 503 and not diagnosis.explicit)


def is_plain(diagnosis: Diagnosis) -> bool:
    said = diagnosis.explicit and diagnosis.kind in (Kind.PERMANENT, Kind.AUTH)
    return said or (diagnosis.status in PLAIN_STATUSES and diagnosis.kind is Kind.PERMANENT)
