"""What follows from the answer to a control request, or from there being none to send."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from scrapy_resilience.diagnosis.model import REFUSALS, Kind
from scrapy_resilience.policy.blame import FIRST_SLOWING
from scrapy_resilience.policy.breaker import Trigger
from scrapy_resilience.policy.effects import Innocent
from scrapy_resilience.policy.exchange import Answer, Permit
from scrapy_resilience.policy.looks import is_outage
from scrapy_resilience.policy.retry import LONG_WAIT
from scrapy_resilience.policy.stated import told_wait

if TYPE_CHECKING:
    from scrapy_resilience.policy.guard import Guard

#: Without a good page to ask: the different pages that must fail before the site is blamed,
#: and the same for refusals on a route that has never worked.
MANY_PAGES, MANY_REFUSED = 100, 12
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


def control_passed(guard: Guard, permit: Permit, answer: Answer) -> None:
    inquiry, closure, blame, now = guard.inquiry, guard.closure, guard.blame, permit.answered
    if answer.weak:
        without_control(guard, now, 0.5, host_is_up=True)
        return
    guard.pages_last = True
    if inquiry is None:
        return
    symptom = blame.symptom(inquiry.answer)
    if closure and closure.verified:
        guard.reopen(closure, permit)
    elif closure:
        guard.dismiss(closure, now)
        guard.no_limit(symptom, now)
    elif inquiry.first_failed:
        # It failed in company and passed alone, or failed by chance.
        blame.passed(permit, inquiry.answer.symptom, first=False)
        if cap := guard.concurrency.cap_behind([inquiry.first_failed]):
            guard.cap(cap, now)
    blame.cleared(symptom, now, proven=not (inquiry.first_failed or closure))
    blame.vouch(blame.family(inquiry.suspect.route), permit.sent)
    blame.released_at = permit.sent if inquiry.for_held else blame.released_at
    guard.effects.append(Innocent())
    guard.end_inquiry(now)


def control_failed(guard: Guard, permit: Permit, answer: Answer, chance: float) -> None:
    inquiry, closure, now = guard.inquiry, guard.closure, permit.answered
    if inquiry is None:
        return
    status, suspect = answer.diagnosis.status, inquiry.answer.diagnosis
    alike = status == suspect.status and (status or 0) // 100 != 2
    alike = alike or answer.symptom == inquiry.answer.symptom
    if answer.weak and not alike and answer.diagnosis.kind is not Kind.TRANSIENT:
        without_control(guard, now, chance, host_is_up=True)
        return
    if not alike and not closure and status in EXPIRED and not guard.pages_last:
        without_control(guard, now, chance, host_is_up=True)
        return
    inquiry.failures, inquiry.alone = inquiry.failures + 1, True
    inquiry.first_failed = inquiry.first_failed or permit
    if inquiry.failures < _controls_needed(guard, answer, alike=alike):
        guard.breaker.fire(Trigger.SUSPECTED, now)
        guard.ask(inquiry)
    elif closure:
        guard.inquiry, closure.verified, closure.sure, closure.fatal = None, True, True, True
        guard.blame.symptom(answer).closes = True
        guard.knock_failed(closure, permit, answer, chance)
    elif not answer.weak and status in EXPIRED and _may_have_expired(guard, answer):
        inquiry.second_opinion, inquiry.failures = True, 0
        guard.ask(inquiry)
    else:
        _confirm(guard, inquiry, permit, answer, chance)


def _controls_needed(guard: Guard, answer: Answer, *, alike: bool) -> int:
    if guard.closure:
        return 1 if alike else 3
    said = told_wait(answer.diagnosis) and not guard.blame.share_before
    second_opinion = guard.inquiry is not None and guard.inquiry.second_opinion
    return 1 if alike and (said or second_opinion) else guard.blame.controls_needed()


def _may_have_expired(guard: Guard, answer: Answer) -> bool:
    return not (guard.pages_last or answer.diagnosis.explicit)


def _confirm(guard: Guard, inquiry: Inquiry, permit: Permit, answer: Answer, chance: float) -> None:
    """Control requests fail too, so the site is closed."""
    suspect, status = inquiry.answer, inquiry.answer.diagnosis.status
    about_us = suspect.diagnosis.kind in (*REFUSALS, Kind.BLOCKED)
    # Many hosts forbid robots.txt, or have none that works.
    changed = guard.robots_status not in (None, status)
    proof = not answer.weak or inquiry.second_opinion or changed or about_us
    proof = proof or status in (None, 401, 502, 503)
    symptom = guard.blame.symptom(suspect)
    symptom.closes, symptom.doubt = proof, 1.0
    # One that chance has explained before, or that looks like a fault, is checked each time.
    symptom.refusal |= proof and not is_outage(suspect) and symptom.slow_at <= FIRST_SLOWING
    # A long wait that a good page is not told is the suspect's own.
    own_wait = told_wait(suspect.diagnosis) > LONG_WAIT and not answer.weak
    telling = answer if told_wait(answer.diagnosis) or own_wait else suspect
    guard.open(permit, telling, chance, verified=proof, sweep=not proof)


def without_control(guard: Guard, now: float, chance: float, *, host_is_up: bool = False) -> None:
    """No good page can be asked. At most, robots.txt has shown that the host is up."""
    inquiry, closure, blame = guard.inquiry, guard.closure, guard.blame
    if inquiry is None:
        return
    guard.inquiry = None
    if closure:
        closure.costly, closure.probes = False, closure.probes + 1
        guard.pause(closure, now, closure.cause, chance)
        return
    suspect, answer = inquiry.suspect, inquiry.answer
    pages = sum(first for _, first in blame.run_of(suspect.route))
    symptom, refusal = blame.symptom(answer), answer.diagnosis.kind in REFUSALS
    if refusal:
        dear = host_is_up and told_wait(answer.diagnosis) > LONG_WAIT
        enough = MANY_REFUSED if dear and not blame.family(suspect.route) else 2
    else:
        unasked = guard.worked and not host_is_up and symptom.tolerance == 1
        # Retries may fill the run before as many different pages have failed.
        long = len(blame.run_of(suspect.route)) >= guard.rules.failures
        enough = (2 if long else guard.rules.failures) if unasked else MANY_PAGES
    if (
        inquiry.second_opinion
        or (pages >= enough and not symptom.plain)
        or (pages >= MANY_PAGES and answer.diagnosis.status == 401)
    ):
        suspect.answered = now
        verified = inquiry.second_opinion or (
            inquiry.failures > 0 and guard.worked and not host_is_up
        )
        guard.open(suspect, answer, chance, verified=verified, sweep=not refusal)
        return
    blame.cleared(symptom, now, proven=False)
    blame.released_at = now if inquiry.for_held else blame.released_at
    if refusal:
        guard.concurrency.reopen(1)
    guard.effects.append(Innocent())
    guard.end_inquiry(now)
