"""Showing an answer to each part of a scope that learns from it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from scrapy_resilience.diagnosis.model import REFUSALS, Diagnosis, Kind
from scrapy_resilience.policy import inquiries, parting, weighing
from scrapy_resilience.policy.breaker import Trigger
from scrapy_resilience.policy.concurrency import RAMP_TO
from scrapy_resilience.policy.effects import Concluded, Insight, Parted, Rejoined
from scrapy_resilience.policy.exchange import Answer, Permit, Purpose
from scrapy_resilience.policy.looks import REDIRECT, is_soft
from scrapy_resilience.policy.members import credential_in

if TYPE_CHECKING:
    from scrapy_resilience.policy.scope import Scope

#: Refusals against its own count, after which a part is taken to share the whole's budget.
SURPRISES = 2


def passed(scope: Scope, permit: Permit, answer: Answer) -> None:
    guard, purpose = scope.guard, permit.purpose
    scope.stated.passed(permit, answer.diagnosis, answer.latency)
    if scope.stated.answers == 1 and scope.stated.budgets.counters:
        guard.is_counted = True
        scope.concurrency.widen(RAMP_TO)  # a server that counts is built for clients like us
    if closure := guard.closure:
        parting.passed_closure(scope, closure, permit)
    if purpose is Purpose.ASIDE:
        guard.robots_status = guard.robots_status or answer.diagnosis.status
        scope.concurrency.answered(permit)
    else:
        weighing.passed(guard, permit, answer)
        if purpose is Purpose.CONTROL and not answer.weak:
            scope.members.strikes.pop(permit.identity, None)
        if closure and not guard.closure:
            scope.members.closed(closure)
            scope.concurrency.widen(scope.flying + 1)  # what still hangs must not fill it
    # robots.txt is often served past the limiter, and a count that is too high costs a ban.
    if purpose is not Purpose.ASIDE and not answer.weak and scope.inferred.passed(permit):
        scope.effects.append(scope.inferred.conclusion)
        if not scope.inferred.knows_limit:
            scope.concurrency.reopen(1)
    if purpose is Purpose.PAGE:
        _page_passed(scope, permit, answer)


def _page_passed(scope: Scope, permit: Permit, answer: Answer) -> None:
    concurrency, limit = scope.concurrency, scope.concurrency.limit
    concurrency.passed(permit)
    scope.members.passed(permit)
    scope.stalls.passed(permit.answered - permit.sent)
    if answer.size:
        scope.looks.passed(permit.route, answer.size, answer.digest)
    if limit != concurrency.limit < math.inf and not concurrency.before:
        scope.effects.append(Concluded(Insight.CAP, concurrency.limit))
    if answer.earlier:
        _healed(scope, answer.earlier)


def _healed(scope: Scope, name: str) -> None:
    blame = scope.guard.blame
    scope.stalls.seen |= name == "timeout"
    symptom = blame.symptoms.get(name)
    capped = scope.concurrency.limit < math.inf  # which may be why they heal
    if symptom and not (symptom.refusal or capped) and symptom.healed > symptom.announce_at:
        symptom.announce_at += 10
        scope.effects.append(Concluded(Insight.CHANCE, blame.chance_of(symptom)))


def failed(scope: Scope, permit: Permit, answer: Answer, chance: float) -> None:
    stated, guard, diagnosis = scope.stated, scope.guard, answer.diagnosis
    if diagnosis.kind in REFUSALS:
        had_room = all(c.reading.remaining >= 2 for c in stated.budgets.of(permit.route))
        permit.limited = stated.refused(permit, diagnosis)
        scope.members.surprises += permit.limited and had_room and stated.answers > 0
        if scope.members.surprises >= SURPRISES:
            scope.members.surprises = 0
            scope.effects.append(Rejoined())
    elif diagnosis.kind in (Kind.OK, Kind.PERMANENT):
        stated.passed(permit, diagnosis, answer.latency)
    else:
        stated.failed(permit, diagnosis)
    if permit.limited:
        _limited(scope, permit, diagnosis)
    elif permit.purpose is Purpose.ASIDE:
        guard.robots_status = guard.robots_status or diagnosis.status
        scope.concurrency.answered(permit)
    elif answer.excused or (permit.purpose is Purpose.PEER and not guard.closure):
        scope.concurrency.answered(permit)
        if permit.sent >= guard.breaker.entered:
            guard.breaker.fire(Trigger.INCONCLUSIVE, permit.answered)
    else:
        suspect(scope, permit, answer, chance)


def _limited(scope: Scope, permit: Permit, diagnosis: Diagnosis) -> None:
    """The count says when to go on, so the host is up and no closure is called for."""
    scope.cause, guard = diagnosis, scope.guard
    if permit.scout:
        scope.members.refused_scouts.append(permit.identity)
    if guard.inquiry and permit.purpose is Purpose.CONTROL:
        inquiries.without_control(guard, permit.answered, 0.5)
    elif guard.closure and permit.sent >= guard.closure.step_at:
        guard.abandon(permit.answered)


def suspect(scope: Scope, permit: Permit, answer: Answer, chance: float) -> None:
    guard, page = scope.guard, permit.purpose is Purpose.PAGE
    scope.inferred.has_account |= answer.has_login or bool(credential_in(permit.identity))
    if page and is_soft(answer.symptom) and not answer.earlier:
        if _is_singular(scope, answer) and not guard.closure:
            # A site that sends each page its own way is open.
            guard.blame.vouch("", permit.sent)
            guard.blame.released_at = permit.sent
            scope.inferred.settle()
        scope.looks.suspected(answer.digest)
    weighing.failed(guard, permit, answer, chance)
    if page and permit.identity and not answer.earlier and not guard.closure:
        symptom, blame = guard.blame.symptom(answer), guard.blame
        telling = not (symptom.plain or is_soft(answer.symptom) or blame.chance_of(symptom) > 0.1)
        if telling and scope.members.strike(permit, blame.passed_at.get("", 0.0)):
            scope.effects.append(
                Parted(parting.struck_out(scope, permit, answer), identity=permit.identity)
            )


def _is_singular(scope: Scope, answer: Answer) -> bool:
    redirect = answer.symptom.startswith(REDIRECT) and not answer.leads_to
    return redirect and not scope.looks.is_repeat(answer.digest)
