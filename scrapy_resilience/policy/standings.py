"""What a scope makes of one failure, for ``retry.py`` to decide by."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy_resilience.policy.blame import is_plain
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.exchange import Answer, Permit
from scrapy_resilience.policy.looks import REDIRECT, is_soft
from scrapy_resilience.policy.retry import Standing

if TYPE_CHECKING:
    from scrapy_resilience.policy.scope import Scope


def standing(scope: Scope, permit: Permit, answer: Answer, now: float, *, capped: bool) -> Standing:
    """``capped``: the user has set its number of retries, which no mere trial may add to."""
    guard, blame = scope.guard, scope.guard.blame
    if permit.limited:
        return Standing(closure=permit.answered)
    met = guard.closure_at(permit.sent) or guard.closure_at(permit.answered)
    earlier = guard.closure_at(answer.earlier_at) if answer.earlier else None
    current = guard.closure_at(guard.closure.since) if guard.closure else None
    if capped:
        met, earlier, current = (None if c and c.unproven else c for c in (met, earlier, current))
    symptom = blame.symptoms.get(answer.symptom)
    if met and is_plain(answer.diagnosis) and met.status != answer.diagnosis.status:
        return Standing()
    if met or symptom is None or answer.excused:
        return Standing(
            closure=met.since if met else None,
            outage=bool(met and met.outage),
            earlier_closure=earlier.since if earlier else None,
        )
    if symptom.conceded and is_soft(answer.symptom):
        return Standing()  # waiting has not helped, so neither will retries
    known = symptom.plain or symptom.own or symptom.healed or symptom.conceded
    untested = not known and blame.successes > 0 and _is_worth_testing(scope, permit, answer)
    checking = guard.breaker.state is State.CHECKING
    # A key or proxy that has worked may have been shut out alone.
    struck = (
        permit.identity in scope.members.strikes and permit.identity in scope.members.identities
    )
    vouched = blame.vouches_for(permit, answer, symptom, by_others=not struck)
    if current and not vouched:  # it may have been the first to meet it
        return Standing(closure=current.since, outage=current.outage)
    return Standing(
        earlier_closure=earlier.since if earlier else None,
        in_doubt=scope.rules.guarded and not guard.closure and (checking or not vouched),
        repeated=answer.earlier == answer.symptom,
        chance=blame.chance_of(symptom) and blame.chance,
        untested=untested,
        tested_until=symptom.tested_until if now < symptom.tested_until else 0.0,
    )


def _is_worth_testing(scope: Scope, permit: Permit, answer: Answer) -> bool:
    if not is_soft(answer.symptom) or answer.leads_to or answer.digest in scope.looks.shared:
        return True
    # A route's first page may be short only beside those of other routes.
    comparable = permit.route in scope.looks.sizes and not answer.symptom.startswith(REDIRECT)
    return comparable and scope.guard.blame.is_curious
