"""Finding out whether a site has closed, and seeing the closure through.

``blame.py`` weighs the failures, and ``breaker.py`` has the states. This module takes the steps
between them: it asks for control requests, opens a closure, times its probes and ends it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy.blame import COMMON_REFUSAL, FIRST_SLOWING, Blame, Symptom
from scrapy_resilience.policy.breaker import Breaker, State, Trigger
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.concurrency import Concurrency
from scrapy_resilience.policy.effects import (
    AskControl,
    Concluded,
    Effect,
    Innocent,
    Insight,
    Shut,
)
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.inferred import FIRST_PAUSE, Inferred
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MARGIN, MINUTE
from scrapy_resilience.policy.looks import is_soft
from scrapy_resilience.policy.retry import LONG_WAIT
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp, ScopeRules
from scrapy_resilience.policy.stated import spent_windows, stated_wait

#: Without a good page to ask: the different pages that must fail before the site is blamed,
#: and the same for refusals on a route that has never worked.
MANY_PAGES, MANY_REFUSED = 100, 12
#: Untried requests that may be spent, beyond the probes, on getting past a run of bad pages.
LONGEST_SWEEP = 200
#: A request that has met this many closures no longer brings one about by itself.
SUSPICIOUS_CLOSURES = 5
#: How long a scope stays given up at first, and at most. A spent quota stays for the longest.
FIRST_REST, LONGEST_REST = 2.0, 600.0
#: Closures with so few successes between them may be chance, which gets so many quick probes.
SHORT_RUN, CHANCE_KNOCKS = 4, 15
#: Failures that call for a rate this many times below what passed between them are no limit.
FAR = 3
#: Statuses that a link gives which was good only once.
EXPIRED = frozenset({401, 403, 404, 410})


@dataclass(slots=True)
class Inquiry:
    """A question that control requests are answering."""

    suspect: Permit
    answer: Answer
    #: Control requests that have failed, and the first of them.
    failures: int = 0
    first_failed: Permit | None = None
    #: The next goes only once the others have been answered.
    alone: bool = False
    not_before: float = 0.0
    #: Answers are being held for it.
    for_held: bool = False
    #: Good pages have failed, and robots.txt is to show if they have merely expired.
    second_opinion: bool = False


@dataclass(frozen=True, slots=True)
class PastClosure:
    since: float
    until: float
    outage: bool
    status: int | None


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
    given_up: GivenUp | None = None
    #: A page has got through, in this run or an earlier one.
    worked: bool = False
    #: A good page has been seen to stay good when it is fetched again.
    pages_last: bool = False
    robots_status: int | None = None
    #: The server states a count.
    is_counted: bool = False

    def passed(self, permit: Permit, answer: Answer) -> None:
        closure, inquiry, blame = self.closure, self.inquiry, self.blame
        healed_of = answer.earlier and not self.closure_at(answer.earlier_at)
        if permit.purpose is Purpose.CONTROL:
            self._control_passed(permit, answer)
            return
        self.worked = True
        blame.passed(permit, answer.earlier if healed_of else "", first=not answer.earlier)
        if closure and permit.sent >= closure.step_at:
            self._reopen(closure, permit)
        elif closure and closure.cause.timed_out and permit.answered > closure.step_at:
            self._dismiss(closure, permit.answered)  # the site is only slow
        elif closure and permit.sent > closure.since:
            closure.overtakers += 1
            if closure.is_stray and not closure.told and not self.inferred.approach.current:
                self._dismiss(closure, permit.answered)
        elif inquiry and not closure and not inquiry.failures and self._outdoes(permit, inquiry):
            self._end_inquiry(permit.answered)

    def _outdoes(self, permit: Permit, inquiry: Inquiry) -> bool:
        family = self.blame.family(inquiry.suspect.route)
        return family in ("", permit.route) and permit.sent > inquiry.suspect.answered

    def failed(self, permit: Permit, answer: Answer, chance: float) -> None:
        if (closure := self.closure) and self._got_in(closure, permit, answer):
            self._reopen(closure, permit)
        if permit.purpose is Purpose.CONTROL:
            self._control_failed(permit, answer, chance)
        elif closure := self.closure:
            self._met_closure(closure, permit, answer, chance)
        elif self.closure_at(permit.sent):
            pass  # it hung until after the end
        else:
            symptom = self.blame.failed(permit, answer)
            if not symptom.refusal:
                self.inferred.failed(permit)
            self._weigh(permit, answer, symptom, chance)
            if answer.earlier == answer.symptom and not self.closure:
                self.blame.failed_again(symptom)
                if symptom.own and symptom.refusal and not symptom.closes:
                    self._no_limit(symptom)

    def _got_in(self, closure: Closure, permit: Permit, answer: Answer) -> bool:
        """A probe is past the door, although its page is gone, has moved or is short."""
        if permit.scout or permit.sent < closure.step_at or permit.purpose is Purpose.CONTROL:
            return False
        symptom, status = self.blame.symptom(answer), answer.diagnosis.status
        ordinary = symptom.plain or symptom.own or (is_soft(answer.symptom) and not answer.leads_to)
        return ordinary and not symptom.closes and status != closure.cause.status

    def _weigh(self, permit: Permit, answer: Answer, symptom: Symptom, chance: float) -> None:
        blame, outage, now = self.blame, _is_outage(answer), permit.answered
        if symptom.conceded:
            return
        if symptom.refusal or symptom.healed or answer.diagnosis.kind is Kind.TRANSIENT:
            if self.concurrency.failed(permit, overload=outage):
                self.effects.append(Concluded(Insight.CAP, self.concurrency.limit))
                return
        else:
            self.concurrency.answered(permit)
        symptom.refusal = symptom.refusal or blame.wants_slowing(symptom, outage=outage)
        run, told = blame.run_of(permit.route), _told(answer.diagnosis)
        if self._is_believed(answer, symptom, len(run)):
            trusted = permit.bet or (symptom.closes and not symptom.healed and symptom.doubt == 1)
            cheap = told <= (BRIEF if len(run) > 1 else CHEAP_WAIT)
            if cheap or (trusted and told <= MINUTE) or not self.rules.guarded:
                self._open(permit, answer, chance)
            else:
                self._inquire(Inquiry(permit, answer, alone=True), now, pausing=True)
        elif answer.handled and not blame.successes:
            pass  # the spider may expect nothing else
        elif self.rules.guarded and (permit.bet or answer.stalled):
            self._inquire(Inquiry(permit, answer), now, pausing=True)
        elif self.rules.guarded and blame.is_alarming(permit.route, symptom, self.rules.failures):
            whole = len(blame.runs.get("", ())) >= len(run)
            pausing = whole and not symptom.own and symptom.tolerance == 1
            self._inquire(Inquiry(permit, answer), now, pausing=pausing)

    def _is_believed(self, answer: Answer, symptom: Symptom, run: int) -> bool:
        """Whether a refusal is taken at its word."""
        limited = self.inferred.knows_limit or bool(self.inferred.approach.marks)
        if not symptom.refusal or (answer.handled and answer.diagnosis.kind not in REFUSALS):
            return False
        if answer.earlier and not (limited and answer.closures < SUSPICIOUS_CLOSURES):
            return False  # a page that keeps failing is no news
        doubtful = answer.diagnosis.kind not in REFUSALS and not limited
        return run > (0 if self.inferred.knows_limit else doubtful + min(symptom.strays, 2))

    # Control requests

    def wonder(self, permit: Permit, answer: Answer, now: float) -> None:
        """No later success has vouched for an answer, and none is about to."""
        blame, symptom = self.blame, self.blame.symptom(answer)
        if self.closure or self.inquiry:
            return
        soft = is_soft(answer.symptom) and not answer.leads_to
        if not blame.successes or symptom.plain or (soft and (symptom.own or not blame.is_curious)):
            blame.released_at = now
        else:
            blame.spent += soft
            self._inquire(Inquiry(permit, answer, for_held=True), now, pausing=False)

    def _inquire(self, inquiry: Inquiry, now: float, *, pausing: bool) -> None:
        if pausing:
            self.breaker.fire(Trigger.SUSPECTED, now)
        if self.inquiry is None:
            self.inquiry = inquiry
            self._ask(inquiry)

    def _ask(self, inquiry: Inquiry) -> None:
        answer, route = inquiry.answer, inquiry.suspect.route
        # A page on another route may be under another limit.
        apart = self.blame.family(route) and answer.diagnosis.kind in REFUSALS
        pages = not inquiry.second_opinion
        telling = answer.diagnosis.status == 401 or not self.blame.symptom(answer).plain
        robots_txt = inquiry.second_opinion or (
            telling and not self.closure and not inquiry.for_held
        )
        self.effects.append(AskControl(route, not apart, pages, robots_txt))

    def _end_inquiry(self, now: float) -> None:
        self.inquiry = None
        self.breaker.fire(Trigger.PASSED, now)

    def _control_passed(self, permit: Permit, answer: Answer) -> None:
        inquiry, closure, blame, now = self.inquiry, self.closure, self.blame, permit.answered
        if answer.weak:
            self.without_control(now, 0.5, host_is_up=True)
            return
        self.pages_last = True
        if inquiry is None:
            return
        symptom = blame.symptom(inquiry.answer)
        if closure and closure.verified:
            self._reopen(closure, permit)
        elif closure:
            self._dismiss(closure, now)
            self._no_limit(symptom)
        elif inquiry.first_failed:
            # It failed in company and passed alone, or failed by chance.
            blame.passed(permit, inquiry.answer.symptom, first=False)
            if cap := self.concurrency.cap_behind([inquiry.first_failed]):
                self._cap(cap, now)
        blame.cleared(symptom, now, proven=not (inquiry.first_failed or closure))
        blame.vouch(self.blame.family(inquiry.suspect.route), permit.sent)
        blame.released_at = permit.sent if inquiry.for_held else blame.released_at
        self.effects.append(Innocent())
        self._end_inquiry(now)

    def _control_failed(self, permit: Permit, answer: Answer, chance: float) -> None:
        inquiry, closure, now = self.inquiry, self.closure, permit.answered
        if inquiry is None:
            return
        status, suspect = answer.diagnosis.status, inquiry.answer.diagnosis
        alike = status == suspect.status and (status or 0) // 100 != 2
        alike = alike or answer.symptom == inquiry.answer.symptom
        if answer.weak and not alike and answer.diagnosis.kind is not Kind.TRANSIENT:
            self.without_control(now, chance, host_is_up=True)
            return
        if not alike and not closure and status in EXPIRED and not self.pages_last:
            self.without_control(now, chance, host_is_up=True)
            return
        inquiry.failures, inquiry.alone = inquiry.failures + 1, True
        inquiry.first_failed = inquiry.first_failed or permit
        if inquiry.failures < self._controls_needed(answer, alike=alike):
            self.breaker.fire(Trigger.SUSPECTED, now)
            self._ask(inquiry)
        elif closure:
            self.inquiry, closure.verified, closure.sure, closure.fatal = None, True, True, True
            self.blame.symptom(answer).closes = True
            self._knock_failed(closure, permit, answer, chance)
        elif not answer.weak and status in EXPIRED and self._may_have_expired(answer):
            inquiry.second_opinion, inquiry.failures = True, 0
            self._ask(inquiry)
        else:
            self._confirm(inquiry, permit, answer, chance)

    def _controls_needed(self, answer: Answer, *, alike: bool) -> int:
        if self.closure:
            return 1 if alike else 3
        said = _told(answer.diagnosis) and not self.blame.share_before
        second_opinion = self.inquiry is not None and self.inquiry.second_opinion
        return 1 if alike and (said or second_opinion) else self.blame.controls_needed()

    def _may_have_expired(self, answer: Answer) -> bool:
        return not (self.pages_last or answer.diagnosis.explicit)

    def _confirm(self, inquiry: Inquiry, permit: Permit, answer: Answer, chance: float) -> None:
        """Control requests fail too, so the site is closed."""
        suspect, status = inquiry.answer, inquiry.answer.diagnosis.status
        about_us = suspect.diagnosis.kind in (*REFUSALS, Kind.BLOCKED)
        # Many hosts forbid robots.txt, or have none that works.
        changed = self.robots_status not in (None, status)
        proof = not answer.weak or inquiry.second_opinion or changed or about_us
        proof = proof or status in (None, 401, 502, 503)
        symptom = self.blame.symptom(suspect)
        symptom.closes, symptom.doubt = proof, 1.0
        # One that chance has explained before, or that looks like a fault, is checked each time.
        symptom.refusal |= proof and not _is_outage(suspect) and symptom.slow_at <= FIRST_SLOWING
        telling = answer if _told(answer.diagnosis) else suspect
        self._open(permit, telling, chance, verified=proof, sweep=not proof)

    def without_control(self, now: float, chance: float, *, host_is_up: bool = False) -> None:
        """No good page can be asked. At most, robots.txt has shown that the host is up."""
        inquiry, closure, blame = self.inquiry, self.closure, self.blame
        if inquiry is None:
            return
        self.inquiry = None
        if closure:
            closure.costly = False
            self._pause(closure, now, closure.cause, chance)
            return
        suspect, answer = inquiry.suspect, inquiry.answer
        pages = sum(first for _, first in blame.run_of(suspect.route))
        symptom, refusal = blame.symptom(answer), answer.diagnosis.kind in REFUSALS
        if refusal:
            dear = host_is_up and _told(answer.diagnosis) > LONG_WAIT
            enough = MANY_REFUSED if dear and not blame.family(suspect.route) else 2
        else:
            unasked = self.worked and not host_is_up and symptom.tolerance == 1
            # Retries may fill the run before as many different pages have failed.
            long = len(blame.run_of(suspect.route)) >= self.rules.failures
            enough = (2 if long else self.rules.failures) if unasked else MANY_PAGES
        if (
            inquiry.second_opinion
            or (pages >= enough and not symptom.plain)
            or (pages >= MANY_PAGES and answer.diagnosis.status == 401)
        ):
            suspect.answered = now
            self._open(suspect, answer, chance, verified=inquiry.second_opinion, sweep=not refusal)
            return
        blame.cleared(symptom, now, proven=False)
        blame.released_at = now if inquiry.for_held else blame.released_at
        if refusal:
            self.concurrency.reopen(1)
        self.effects.append(Innocent())
        self._end_inquiry(now)

    # Closures

    def _open(
        self,
        permit: Permit,
        answer: Answer,
        chance: float,
        *,
        verified: bool = False,
        sweep: bool = False,
    ) -> None:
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
            self.inferred.began(first.sent), _is_outage(answer), first,
        )  # fmt: skip
        for failed, fresh in run:
            closure.met(failed, first=fresh)
        closure.sudden = any(name != answer.symptom for name in self.blame.symptoms)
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
        self._pause(closure, now, cause, chance, first=True)

    def _chance_knocks(self, closure: Closure) -> list[float]:
        """Where failures come and go, pauses don't grow until chance can't explain their run."""
        flaps = self.past and self.inferred.run <= SHORT_RUN and not self.inferred.brackets
        if not (flaps or self.blame.chance_before > COMMON_REFUSAL):
            return []
        gap = self.inferred.rate.gap or FIRST_PAUSE
        return [closure.step_at + gap * n for n in range(1, CHANCE_KNOCKS)]

    def shut_out(self, permit: Permit, answer: Answer, since: float) -> None:
        """Others get through where this scope's requests have failed ever ``since``."""
        self._open(permit, answer, 0.5)
        self.effects.clear()
        if closure := self.closure:
            closure.since, closure.checked, closure.sure, closure.fatal = since, True, True, True

    def adopt(self, closure: Closure, until: float, now: float) -> None:
        """Take on a closure that was found elsewhere."""
        self.closure, self.inquiry = closure, None
        self.inferred.shut(closure.since)
        self.blame.void()
        self.breaker.fire(Trigger.SHUT, now, until)

    def _note_refusal(self, closure: Closure, permit: Permit, answer: Answer) -> None:
        diagnosis = answer.diagnosis
        if told := _told(diagnosis):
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

    def _met_closure(self, closure: Closure, permit: Permit, answer: Answer, chance: float) -> None:
        closure.met(permit, first=not answer.earlier)
        now = permit.answered
        if permit.scout:
            return
        if permit.sent < closure.step_at or self.breaker.state is not State.HALF_OPEN:
            self._note_refusal(closure, permit, answer)
            if self.breaker.state is State.OPEN and not closure.probes:
                self._pause(closure, now, answer.diagnosis, chance, first=True)
            return
        closure.costly |= answer.final
        closure.shut_until = permit.sent
        if closure.burst and not answer.earlier:
            closure.burst, closure.sweep = closure.burst - 1, closure.sweep - 1
            closure.sweeping = True
            self.breaker.fire(Trigger.INCONCLUSIVE, now)
        elif permit.purpose is Purpose.PAGE and self._doubts_probe(closure, answer, now):
            closure.checked, closure.step_at, closure.cause = True, now, answer.diagnosis
            self._inquire(Inquiry(permit, answer), now, pausing=True)
        else:
            self._knock_failed(closure, permit, answer, chance)

    def _doubts_probe(self, closure: Closure, answer: Answer, now: float) -> bool:
        """A probe is one of the spider's requests, and may fail for reasons of its own."""
        if not self.rules.guarded or closure.sweep:
            return False
        if answer.symptom != closure.symptom or closure.revivals:
            return True
        if closure.checked:
            return closure.verified and closure.probes % 8 == 7 and now > closure.since + 60
        symptom = self.blame.symptom(answer)
        plain = closure.cause.kind in REFUSALS and not (symptom.strays or symptom.healed)
        known = (
            closure.sure and (symptom.closes or plain) and symptom.doubt == 1 and closure.pages > 1
        )
        return not known and now + _told(answer.diagnosis) >= closure.since + BRIEF - 1

    def _knock_failed(
        self, closure: Closure, permit: Permit, answer: Answer, chance: float
    ) -> None:
        closure.shut_until, closure.step_at = permit.sent, permit.answered
        closure.probes += 1
        if answer.symptom == closure.symptom or answer.diagnosis.kind in REFUSALS:
            closure.cause = answer.diagnosis
        self._note_refusal(closure, permit, answer)
        self._pause(closure, permit.answered, answer.diagnosis, chance, counted=True)

    def _pause(
        self,
        closure: Closure,
        now: float,
        latest: Diagnosis,
        chance: float,
        *,
        first: bool = False,
        counted: bool = False,
    ) -> None:
        """Set the time of the next probe, or give up."""
        rules, told = self.rules, _told(latest)
        if not first and not counted:
            closure.probes += 1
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
        closure.burst, closure.sweeping = min(4**closure.probes - 1, closure.sweep), False
        self.breaker.fire(Trigger.SHUT, now, until)
        if closure.costly and closure.verified:
            inquiry = Inquiry(closure.first, Answer(closure.cause, symptom=closure.symptom))
            inquiry.not_before = until
            self._inquire(inquiry, now, pausing=True)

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

    def _dismiss(self, closure: Closure, now: float) -> None:
        """The site was not shut after all."""
        if symptom := self.blame.symptoms.get(closure.symptom):
            symptom.strays += 1
        self._close(now)

    def _no_limit(self, symptom: Symptom) -> None:
        symptom.refusal, symptom.slow_at = False, max(symptom.slow_at, 16 * symptom.seen + 1000)
        self.inferred.forget()
        self.concurrency.widen(math.inf)

    def _cap(self, most: int, now: float) -> None:
        self.concurrency.cap(most, now)
        self.effects.append(Concluded(Insight.CAP, most))

    def _reopen(self, closure: Closure, permit: Permit) -> None:
        now, inferred = permit.answered, self.inferred
        self._close(now)
        if closure.sweeping:
            # It passed right after others failed: those were bad pages, or a ban has just ended.
            self.pages_last = False
            return
        self.past = [
            *self.past[-7:],
            PastClosure(closure.since, permit.sent, closure.outage, closure.cause.status),
        ]
        brief = not closure.probes and closure.length < CHEAP_WAIT and not closure.bet
        cap = self.concurrency.cap_behind(closure.refused) if brief else None
        isolated = brief and closure.refusals == 1 and closure.first.crowd > 4
        if closure.is_stray or (isolated and not cap and not inferred.knows_limit):
            self._dismiss(closure, now)
            return
        if closure.revivals:
            inferred.run = 0
        inferred.reopened(closure, permit, capped=bool(cap), counted=self.is_counted)
        if cap:
            self._cap(cap, now)
        self.concurrency.reopen(4 if inferred.brackets and not inferred.rate.gap else 1)
        symptom = self.blame.symptoms.get(closure.symptom)
        if symptom and (inferred.is_futile or 0 < inferred.approach.current < symptom.flow / FAR):
            self._no_limit(symptom)
            symptom.healed, symptom.retried = symptom.healed + 1, symptom.retried + 1
        elif not cap and inferred.knows_limit:
            if symptom and symptom.closes and symptom.slow_at <= FIRST_SLOWING:
                symptom.refusal = True  # however much it looks like a fault
            self.concurrency.lift()
            self.effects.append(inferred.conclusion)

    def closure_at(self, moment: float) -> PastClosure | None:
        if (closure := self.closure) and moment >= closure.since:
            return PastClosure(closure.since, math.inf, closure.outage, closure.cause.status)
        return next((past for past in self.past if past.since <= moment < past.until), None)


def _told(diagnosis: Diagnosis) -> float:
    """How long a failure says to wait. For ever, if a quota is spent and it doesn't say."""
    wait = stated_wait(diagnosis)
    return (
        math.inf
        if wait is None and diagnosis.kind is Kind.QUOTA and diagnosis.explicit
        else wait or 0.0
    )


def _is_outage(answer: Answer) -> bool:
    """It looks like a fault of the site's or of our credentials', and not like a limit."""
    diagnosis = answer.diagnosis
    if answer.leads_to:
        return answer.leads_to != "block"
    return diagnosis.kind is Kind.TRANSIENT or diagnosis.status in (401, 404)
