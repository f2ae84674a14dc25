"""A scope's closure, from its start to its end: when it is probed, given up, and learnt from.

``weighing.py`` and ``inquiries.py`` decide that a site has closed. ``breaker.py`` has the states.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.blame import COMMON_REFUSAL, FIRST_SLOWING, Blame, Symptom
from scrapy_resilience.policy.breaker import Breaker, State, Trigger
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.concurrency import Concurrency
from scrapy_resilience.policy.crowding import Crowding
from scrapy_resilience.policy.effects import AskControl, Concluded, Effect, Insight, Shut
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.inferred import FIRST_PAUSE, Inferred
from scrapy_resilience.policy.inquiries import Inquiry
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MARGIN, MINUTE
from scrapy_resilience.policy.looks import is_outage
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp, ScopeRules
from scrapy_resilience.policy.slowing import Slowing
from scrapy_resilience.policy.stated import spent_windows, told_wait

#: Untried requests that may be spent, beyond the probes, on getting past a run of bad pages.
LONGEST_SWEEP = 200
#: How long a scope stays given up at first, and at most. A spent quota stays for the longest.
FIRST_REST, LONGEST_REST = 2.0, 600.0
#: Closures with so few successes between them may be chance, which gets so many quick probes.
SHORT_RUN, CHANCE_KNOCKS = 4, 15
#: Seconds of refusals that are too long for chance.
LASTING = 10.0
#: Probes in a row that are repeated at once, because they failed as pages do by chance.
MAX_FLUKES = 3
#: Failures that call for a rate this many times below what passed between them are no limit.
FAR = 3
#: The failures after which it is judged whether giving up a steady rate has paid.
RELEASE_TRIAL = 20


@dataclass(frozen=True, slots=True)
class Release:
    """The moment at which a steady rate was given up as no limit, and the counts by then."""

    rate: float
    symptom: Symptom
    time: float
    failures: int
    successes: int


@dataclass(frozen=True, slots=True)
class PastClosure:
    since: float
    until: float
    outage: bool
    status: int | None
    #: Nothing has shown that it was more than a trial of slowing down.
    unproven: bool

    @classmethod
    def of(cls, closure: Closure, until: float) -> PastClosure:
        unproven = closure.trial and not closure.verified
        return cls(closure.since, until, closure.outage, closure.cause.status, unproven)


@dataclass(slots=True)
class Guard:
    rules: ScopeRules
    inferred: Inferred
    concurrency: Concurrency
    effects: list[Effect]
    blame: Blame = field(default_factory=Blame)
    breaker: Breaker = field(default_factory=Breaker)
    inquiry: Inquiry | None = None
    closure: Closure | None = None
    past: list[PastClosure] = field(default_factory=list)
    slowing: Slowing | None = None
    release: Release | None = None
    crowding: Crowding = field(init=False)
    given_up: GivenUp | None = None
    #: A page has got through, in this run or an earlier one.
    worked: bool = False
    #: A good page has been seen to stay good when it is fetched again.
    pages_last: bool = False
    robots_status: int | None = None
    #: The server states a count.
    is_counted: bool = False

    def __post_init__(self) -> None:
        self.crowding = Crowding(self.concurrency, self.inferred)

    def inquire(self, inquiry: Inquiry, now: float, *, pausing: bool) -> None:
        if pausing:
            self.breaker.fire(Trigger.SUSPECTED, now)
        if self.inquiry is None:
            self.inquiry = inquiry
            self.ask(inquiry)

    def ask(self, inquiry: Inquiry) -> None:
        answer, route = inquiry.answer, inquiry.suspect.route
        # A page on another route may be under another limit.
        apart = self.blame.family(route) and answer.diagnosis.kind in REFUSALS
        pages = not inquiry.second_opinion
        telling = answer.diagnosis.status == 401 or not self.blame.symptom(answer).plain
        robots_txt = inquiry.second_opinion or (
            telling and not self.closure and not inquiry.for_held
        )
        self.effects.append(AskControl(route, not apart, pages, robots_txt))

    def end_inquiry(self, now: float) -> None:
        self.inquiry = None
        self.breaker.fire(Trigger.PASSED, now)

    def stop_slowing(self) -> None:
        if self.slowing:
            self.slowing = None
            self.inferred.drop_rate()

    # Closures

    def open(
        self,
        permit: Permit,
        answer: Answer,
        chance: float,
        *,
        verified: bool = False,
        sweep: bool = False,
    ) -> None:
        self.stop_slowing()
        suspect = self.inquiry.suspect if self.inquiry else permit
        run = self.blame.run_of(suspect.route) or [(suspect, True)]
        first, cause, now = (
            min(run, key=lambda failure: failure[0].sent)[0],
            answer.diagnosis,
            permit.answered,
        )
        # Requests overtake each other, so one that left just before may have been refused too.
        near = (other for other in self.inferred.shut(first.sent) if other.sent > first.sent - 1)
        first = min([first, *near], key=lambda other: other.sent)
        noticed = min(first.answered or math.inf, first.sent + 2)
        closure = self.closure = Closure(
            answer.symptom, cause, first.sent, noticed, now, first.sent,
            self.inferred.began(first.sent), is_outage(answer), first,
        )  # fmt: skip
        for failed, fresh in run:
            closure.met(failed, first=fresh)
        closure.sudden = any(name != answer.symptom for name in self.blame.symptoms)
        closure.trial = cause.kind not in REFUSALS and self.blame.symptom(answer).healed > 0
        closure.checked = verified or sweep
        closure.verified = verified
        closure.sure = verified or (sweep and (closure.outage or cause.status == 401))
        closure.fatal = verified or cause.status == 401
        closure.sweep = LONGEST_SWEEP * (sweep and cause.status != 401)
        if answer.leads_to == "login":
            # The spider may log in by itself, once it gets to see the form.
            closure.sure, closure.fatal = not answer.has_session, False
        closure.hints = self.inferred.hints(closure) or self._chance_knocks(closure)
        self.inquiry = None
        self.blame.void()
        self.effects.append(Shut(answer.digest * verified))
        self._note_refusal(closure, permit, answer)
        self.pause(closure, now, cause, chance, first=True)

    def _chance_knocks(self, closure: Closure) -> list[float]:
        """Where failures come and go, pauses don't grow until chance can't explain their run."""
        lately = sum(past.until > closure.since - MINUTE for past in self.past)
        often = self.inferred.run <= SHORT_RUN or (closure.outage and lately > 2)
        flaps = self.past and often and not self.inferred.brackets
        # A limiter may count each knock, and then they would keep it shut.
        lasted = any(
            not past.outage and past.until - past.since > LASTING for past in self.past[-2:]
        )
        if lasted or not (flaps or self.blame.chance_before > COMMON_REFUSAL):
            return []
        gap = self.inferred.rate.gap or FIRST_PAUSE
        return [closure.step_at + gap * n for n in range(1, CHANCE_KNOCKS)]

    def shut_out(self, permit: Permit, answer: Answer, since: float) -> None:
        """Others get through where this scope's requests have failed ever ``since``."""
        self.open(permit, answer, 0.5)
        self.effects.clear()
        if closure := self.closure:
            closure.since, closure.checked, closure.sure, closure.fatal = since, True, True, True

    def adopt(self, closure: Closure, until: float, now: float) -> None:
        """Take on a closure that was found elsewhere."""
        self.stop_slowing()
        self.closure, self.inquiry = closure, None
        self.inferred.shut(closure.since)
        self.blame.void()
        self.breaker.fire(Trigger.SHUT, now, until)

    def _note_refusal(self, closure: Closure, permit: Permit, answer: Answer) -> None:
        diagnosis = answer.diagnosis
        if told := told_wait(diagnosis):
            # The wait is rounded up, and within a burst some may pass between refusals.
            start = permit.sent if closure.probes else closure.since
            closure.shut_until = max(closure.shut_until, start + min(told, self.rules.max_wait) - 1)
            closure.told = True
        for window in spent_windows(diagnosis):
            if window.limit and window.counts_requests:
                closure.limit = int(window.limit)
        trusted = (
            closure.pages > 1 or self.blame.symptom(answer).closes or self.inferred.knows_limit
        )
        if diagnosis.kind in REFUSALS and trusted:
            closure.sure = closure.fatal = True
        if answer.handled:
            closure.sure = closure.fatal = False

    def met_closure(self, closure: Closure, permit: Permit, answer: Answer, chance: float) -> None:
        closure.met(permit, first=not answer.earlier)
        now = permit.answered
        if permit.scout:
            return
        if permit.sent < closure.step_at or self.breaker.state is not State.HALF_OPEN:
            if _asks_for_more(closure, answer):
                return
            self._note_refusal(closure, permit, answer)
            if self.breaker.state is State.OPEN and not closure.probes:
                self.pause(closure, now, answer.diagnosis, chance, first=True)
            return
        if self._is_fluke(closure, answer):
            closure.flukes += 1
            self.breaker.fire(Trigger.INCONCLUSIVE, now)
            return
        closure.costly |= answer.final
        closure.shut_until = permit.sent
        if closure.burst and not answer.earlier:
            closure.burst, closure.sweep = closure.burst - 1, closure.sweep - 1
            closure.sweeping = True
            self.breaker.fire(Trigger.INCONCLUSIVE, now)
        elif permit.purpose is Purpose.PAGE and self._doubts_probe(closure, answer, now):
            closure.checked, closure.step_at = True, now
            closure.cause = closure.cause if _asks_for_more(closure, answer) else answer.diagnosis
            self.inquire(Inquiry(permit, answer), now, pausing=True)
        else:
            self.knock_failed(closure, permit, answer, chance)

    def _is_fluke(self, closure: Closure, answer: Answer) -> bool:
        symptom = self.blame.symptoms.get(answer.symptom)
        if not symptom or answer.diagnosis.status == closure.cause.status or answer.final:
            return False
        comes_and_goes = (symptom.healed or symptom.flow) and not symptom.refusal
        return bool(comes_and_goes) and closure.flukes < MAX_FLUKES

    def _doubts_probe(self, closure: Closure, answer: Answer, now: float) -> bool:
        """A probe is one of the spider's requests, and may fail for reasons of its own."""
        if not self.rules.guarded or closure.sweep:
            return False
        if answer.symptom != closure.symptom or closure.revivals or _asks_for_more(closure, answer):
            return True
        if closure.checked:
            return closure.verified and closure.probes % 8 == 7 and now > closure.since + 60
        symptom = self.blame.symptom(answer)
        plain = closure.cause.kind in REFUSALS and not (symptom.strays or symptom.healed)
        known = (
            closure.sure and (symptom.closes or plain) and symptom.doubt == 1 and closure.pages > 1
        )
        known = known and not closure.told  # then the site has not kept its word
        return not known and now + told_wait(answer.diagnosis) >= closure.since + BRIEF - 1

    def knock_failed(self, closure: Closure, permit: Permit, answer: Answer, chance: float) -> None:
        closure.shut_until, closure.step_at = permit.sent, permit.answered
        closure.probes += 1
        if answer.symptom == closure.symptom or answer.diagnosis.kind in REFUSALS:
            closure.cause = answer.diagnosis
        self._note_refusal(closure, permit, answer)
        self.pause(closure, permit.answered, answer.diagnosis, chance)

    def pause(
        self,
        closure: Closure,
        now: float,
        latest: Diagnosis,
        chance: float,
        *,
        first: bool = False,
    ) -> None:
        """Set the time of the next probe, or give up."""
        rules, told = self.rules, told_wait(latest)
        if rules.guarded and told > rules.max_wait and closure.fatal:
            self._give_up(
                GivenUp(QUOTA_EXHAUSTED, closure.cause, until=now + told),
                now,
                min(told, LONGEST_REST),
            )
            return
        if rules.guarded and not first and closure.is_hopeless(now, rules, worked=self.worked):
            self._lose_hope(closure, now)
            return
        if 0 < told <= rules.max_wait:
            until = max(now + told, self.breaker.until)
        elif first and not closure.hints and (not closure.outage or not closure.checked):
            until = self.inferred.first_knock(closure, now)
        else:
            until = closure.next_knock(now, rules, chance)
            if patience := closure.patience(rules, worked=self.worked):
                # The last probe goes when the time is up, not a long pause later.
                until = min(
                    until,
                    max(
                        min(closure.noticed + patience + MARGIN, closure.deadline),
                        now + rules.pauses.start,
                    ),
                )
        closure.flukes = 0
        closure.burst, closure.sweeping = min(4**closure.probes - 1, closure.sweep), False
        self.breaker.fire(Trigger.SHUT, now, until)
        if closure.costly and closure.verified:
            inquiry = Inquiry(closure.first, Answer(closure.cause, symptom=closure.symptom))
            inquiry.not_before = until
            self.inquire(inquiry, now, pausing=True)

    def hurry(self, deadline: float) -> bool:
        """Nothing else is left of the crawl, so wait until ``deadline`` at most. True if news."""
        closure = self.closure
        if not closure or (closure.told and not closure.outage) or closure.deadline == deadline:
            return False
        closure.deadline, self.breaker.until = deadline, min(self.breaker.until, deadline)
        if self.inquiry:
            self.inquiry.not_before = min(self.inquiry.not_before, deadline)
        return True

    def _lose_hope(self, closure: Closure, now: float) -> None:
        if closure.fatal:
            reason = QUOTA_EXHAUSTED if closure.cause.kind is Kind.QUOTA else CIRCUIT_OPEN
            self._give_up(
                GivenUp(reason, closure.cause), now, FIRST_REST * 2 ** min(closure.revivals, 5)
            )
        else:
            self.blame.symptom(Answer(closure.cause, symptom=closure.symptom)).conceded = True
            self._close(now)

    def _give_up(self, given_up: GivenUp, now: float, rest: float) -> None:
        self.given_up, self.inquiry = given_up, None
        self.breaker.fire(Trigger.SHUT, now)
        self.breaker.fire(Trigger.HOPELESS, now, now + rest)

    def asked_again(self, now: float) -> None:
        if (
            self.closure
            and now >= self.breaker.until
            and self.breaker.fire(Trigger.ASKED_AGAIN, now)
        ):
            self.given_up = None
            self.closure.revivals += 1

    def _close(self, now: float) -> None:
        self.closure = self.inquiry = self.given_up = None
        self.breaker.fire(Trigger.PASSED, now, 0.0)

    def abandon(self, now: float) -> None:
        """The closure belongs to a part of the scope, which has been set apart."""
        self._close(now)

    def dismiss(self, closure: Closure, now: float) -> None:
        """The site was not shut after all."""
        if symptom := self.blame.symptoms.get(closure.symptom):
            symptom.strays += 1
        self._close(now)

    def no_limit(self, symptom: Symptom, now: float) -> None:
        if rate := self.inferred.approach.measured:
            self.release = Release(rate, symptom, now, symptom.seen, self.blame.successes)
        symptom.refusal, symptom.slow_at = False, max(symptom.slow_at, symptom.next_slowing)
        self.inferred.forget()
        self.concurrency.widen(math.inf)

    def relapses(self, symptom: Symptom, now: float) -> bool:
        """Go back to a rate that was given up, if hardly more pages have got through since."""
        release = self.release
        if not release or symptom is not release.symptom:
            return False
        if symptom.seen < release.failures + RELEASE_TRIAL:
            return False
        self.release = None
        if self.blame.successes - release.successes > 2 + 2 * release.rate * (now - release.time):
            return False
        self.inferred.resume(release.rate)
        return True

    def cap(self, most: int, now: float) -> None:
        self.crowding.keep(most, now)
        self.effects.append(Concluded(Insight.CAP, most))

    def reopen(self, closure: Closure, permit: Permit) -> None:
        now, inferred = permit.answered, self.inferred
        paced_at = inferred.approach.current
        self._close(now)
        if closure.sweeping:
            # It passed right after others failed: those were bad pages, or a ban has just ended.
            self.pages_last = False
            return
        self.past = [*self.past[-7:], PastClosure.of(closure, permit.sent)]
        # While requests are spaced out, a probe leaves so soon that it may be one too many as well.
        crowded = (
            paced_at and closure.probes <= 2 and closure.refused[-1].crowd > self.crowding.cap > 0
        )
        brief = (crowded or not closure.probes) and closure.length < CHEAP_WAIT and not closure.bet
        cap = self.concurrency.cap_behind(closure.refused) if brief else None
        isolated = brief and closure.refusals == 1 and closure.first.crowd > 4
        if closure.is_stray or (isolated and not cap and not inferred.knows_limit):
            self.dismiss(closure, now)
            return
        if closure.revivals:
            inferred.run = 0
        if cap := self.crowding.judge(closure.refused, cap) if brief else None:
            self.cap(cap, now)
        searching = not cap and inferred.approach.current != paced_at
        inferred.reopened(closure, permit, capped=bool(cap or searching), counted=self.is_counted)
        # What is spaced out or capped is not all refused at once.
        width = cap or 1 + 1.5 * inferred.approach.current * self.concurrency.latency
        self.concurrency.reopen(4 if inferred.brackets and not inferred.approach.current else width)
        symptom = self.blame.symptoms.get(closure.symptom)
        # Limiters hardly ever answer as a broken server does, so there a rate need not be tried.
        if closure.outage and closure.cause.status not in (None, 503):
            paced_at = paced_at or inferred.approach.current
        futile = symptom and (inferred.is_futile or 0 < paced_at < symptom.flow / FAR)
        if symptom and futile and not inferred.is_proven:
            self.no_limit(symptom, now)
            symptom.healed, symptom.retried = symptom.healed + 1, symptom.retried + 1
        elif not cap and inferred.knows_limit:
            if symptom and symptom.closes and symptom.slow_at <= FIRST_SLOWING:
                symptom.refusal = True  # however much it looks like a fault
            inferred.at_least(symptom.flow / FAR / 2 if symptom else 0.0)
            self.concurrency.lift()
            self.effects += [] if searching else [inferred.conclusion]

    def closure_at(self, moment: float) -> PastClosure | None:
        if (closure := self.closure) and moment >= closure.since:
            return PastClosure.of(closure, math.inf)
        return next((past for past in self.past if past.since <= moment < past.until), None)


def _asks_for_more(closure: Closure, answer: Answer) -> bool:
    """Its wait is far longer than the site has asked for, so it may be the page's own."""
    return told_wait(answer.diagnosis) > max(MINUTE, 2 * told_wait(closure.cause))
