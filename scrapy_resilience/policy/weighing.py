"""Weighing a page's answer: whether it calls for a control request, opens a closure or ends one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy_resilience.diagnosis.model import REFUSALS, Kind
from scrapy_resilience.policy import inquiries
from scrapy_resilience.policy.blame import Symptom
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.effects import Concluded, Insight
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.inquiries import Inquiry
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MINUTE
from scrapy_resilience.policy.looks import is_outage, is_soft
from scrapy_resilience.policy.slowing import Slowing
from scrapy_resilience.policy.stated import told_wait

if TYPE_CHECKING:
    from scrapy_resilience.policy.guard import Guard

#: A request that has met this many closures no longer brings one about by itself.
SUSPICIOUS_CLOSURES = 5


def passed(guard: Guard, permit: Permit, answer: Answer) -> None:
    closure, inquiry, blame = guard.closure, guard.inquiry, guard.blame
    healed_of = answer.earlier and not guard.closure_at(answer.earlier_at)
    if permit.purpose is Purpose.CONTROL:
        inquiries.control_passed(guard, permit, answer)
        return
    guard.worked = True
    blame.passed(permit, answer.earlier if healed_of else "", first=not answer.earlier)
    if (slowing := guard.slowing) and slowing.shows_limit(permit):
        guard.slowing, slowing.symptom.refusal = None, True
        guard.inferred.search(slowing.rate)
    if closure and permit.sent >= closure.step_at:
        guard.reopen(closure, permit)
    elif closure and closure.cause.timed_out and permit.answered > closure.step_at:
        guard.dismiss(closure, permit.answered)  # the site is only slow
    elif closure and permit.sent > closure.since:
        closure.overtakers += 1
        if closure.is_stray and not closure.told and not guard.inferred.approach.current:
            guard.dismiss(closure, permit.answered)
    elif inquiry and not closure and not inquiry.failures and _outdoes(guard, permit, inquiry):
        guard.end_inquiry(permit.answered)


def _outdoes(guard: Guard, permit: Permit, inquiry: Inquiry) -> bool:
    family = guard.blame.family(inquiry.suspect.route)
    return family in ("", permit.route) and permit.sent > inquiry.suspect.answered


def failed(guard: Guard, permit: Permit, answer: Answer, chance: float) -> None:
    if (closure := guard.closure) and _got_in(guard, closure, permit, answer):
        guard.reopen(closure, permit)
    if permit.purpose is Purpose.CONTROL:
        inquiries.control_failed(guard, permit, answer, chance)
    elif closure := guard.closure:
        guard.met_closure(closure, permit, answer, chance)
    elif guard.closure_at(permit.sent):
        pass  # it hung until after the end
    else:
        symptom = guard.blame.failed(permit, answer)
        if not symptom.refusal:
            guard.inferred.failed(permit)
        _weigh(guard, permit, answer, symptom, chance)
        if answer.earlier == answer.symptom and not guard.closure:
            guard.blame.failed_again(symptom)
            if symptom.own and symptom.refusal and not symptom.closes:
                guard.no_limit(symptom, permit.answered)


def _got_in(guard: Guard, closure: Closure, permit: Permit, answer: Answer) -> bool:
    """A probe is past the door, although its page is gone, has moved or is short."""
    if permit.scout or permit.sent < closure.step_at or permit.purpose is Purpose.CONTROL:
        return False
    symptom, status = guard.blame.symptom(answer), answer.diagnosis.status
    ordinary = symptom.plain or symptom.own or (is_soft(answer.symptom) and not answer.leads_to)
    return ordinary and not symptom.closes and status != closure.cause.status


def _weigh(guard: Guard, permit: Permit, answer: Answer, symptom: Symptom, chance: float) -> None:
    blame, outage, now = guard.blame, is_outage(answer), permit.answered
    if symptom.conceded:
        return
    if symptom.refusal or symptom.healed or answer.diagnosis.kind is Kind.TRANSIENT:
        # Where every request hangs, fewer at once would only leave no room to find out why.
        if guard.concurrency.failed(permit, answer.symptom, overload=outage) and not answer.stalled:
            guard.effects.append(Concluded(Insight.CAP, guard.concurrency.limit))
            return
    else:
        guard.concurrency.answered(permit)
    slowing = _calls_for_pause(guard, permit, symptom, outage=outage)
    symptom.refusal |= slowing
    run, told = blame.run_of(permit.route), told_wait(answer.diagnosis)
    if slowing or _is_believed(guard, answer, symptom, len(run)):
        trusted = permit.bet or (symptom.closes and not symptom.healed and symptom.doubt == 1)
        cheap = told <= (BRIEF if len(run) > 1 else CHEAP_WAIT)
        if cheap or (trusted and told <= MINUTE) or not guard.rules.guarded:
            guard.open(permit, answer, chance)
        else:
            guard.inquire(Inquiry(permit, answer, alone=True), now, pausing=True)
    elif answer.handled and not blame.successes:
        pass  # the spider may expect nothing else
    elif guard.rules.guarded and (permit.bet or answer.stalled):
        guard.inquire(Inquiry(permit, answer), now, pausing=True)
    elif guard.rules.guarded and blame.is_alarming(permit.route, symptom, guard.rules.failures):
        whole = len(blame.runs.get("", ())) >= len(run)
        pausing = whole and not symptom.own and symptom.tolerance == 1
        guard.inquire(Inquiry(permit, answer), now, pausing=pausing)


def _calls_for_pause(guard: Guard, permit: Permit, symptom: Symptom, *, outage: bool) -> bool:
    """A limit that is taken for chance would be hammered, so slowing down is tried on it."""
    now, blame = permit.answered, guard.blame
    if guard.slowing and guard.slowing.shows_chance(permit, symptom):
        guard.stop_slowing()
    if guard.inferred.knows_limit:
        return False
    if guard.relapses(symptom, now):
        return True
    if not blame.wants_slowing(symptom, outage=outage):
        return False
    guard.slowing = Slowing.of(symptom, guard.concurrency.recent, blame.share, now)
    if guard.slowing:
        guard.inferred.hold(guard.slowing.rate)
    return guard.slowing is None


def _is_believed(guard: Guard, answer: Answer, symptom: Symptom, run: int) -> bool:
    """Whether a refusal is taken at its word."""
    limited = guard.inferred.knows_limit or bool(guard.inferred.approach.marks)
    if not symptom.refusal or (answer.handled and answer.diagnosis.kind not in REFUSALS):
        return False
    if answer.earlier and not (limited and answer.closures < SUSPICIOUS_CLOSURES):
        return False  # a page that keeps failing is no news
    doubtful = answer.diagnosis.kind not in REFUSALS and not limited
    return run > (0 if guard.inferred.knows_limit else doubtful + min(symptom.strays, 2))


def wonder(guard: Guard, permit: Permit, answer: Answer, now: float) -> None:
    """No later success has vouched for an answer, and none is about to."""
    blame, symptom = guard.blame, guard.blame.symptom(answer)
    if guard.closure or guard.inquiry:
        return
    soft = is_soft(answer.symptom) and not answer.leads_to
    if not blame.successes or symptom.plain or (soft and (symptom.own or not blame.is_curious)):
        blame.released_at = now
    else:
        blame.spent += soft
        guard.inquire(Inquiry(permit, answer, for_held=True), now, pausing=False)
