"""Setting a key, proxy or route apart, once it is shut out while others get through."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from scrapy_resilience.policy.breaker import Trigger
from scrapy_resilience.policy.closure import Closure
from scrapy_resilience.policy.effects import Parted
from scrapy_resilience.policy.exchange import Answer, Permit

if TYPE_CHECKING:
    from scrapy_resilience.policy.scope import Scope


def passed_closure(scope: Scope, closure: Closure, permit: Permit) -> None:
    """If it passed while others were shut out, the closure is theirs alone."""
    beside = closure.since < permit.sent < closure.step_at and closure.verified
    if not permit.scout and not beside:
        return
    if permit.identity not in closure.identities:
        for identity in sorted(closure.identities):
            part = _part(scope, closure, scope.members.identities.get(identity, 0), permit.answered)
            part.guard.worked &= scope.members.may_have_passed(identity)
            scope.effects.append(Parted(part, identity=identity))
    elif permit.route not in closure.routes and len(closure.routes) == 1:
        (route,) = closure.routes
        part = _part(scope, closure, scope.members.routes.get(route, 0), permit.answered)
        scope.effects.append(Parted(part, route=route))
    else:
        return
    scope.guard.abandon(permit.answered)


def _part(scope: Scope, closure: Closure, passed: int, now: float) -> Scope:
    part = scope.fork()
    part.inferred.inherit(scope.inferred, passed)
    part.members.routes_share = True
    part.guard.adopt(copy.deepcopy(closure), scope.guard.breaker.until, now)
    if scope.guard.given_up:
        part.guard.given_up = scope.guard.given_up
        part.guard.breaker.fire(Trigger.HOPELESS, now)
    return part


def struck_out(scope: Scope, permit: Permit, answer: Answer) -> Scope:
    """A scope for an identity that keeps failing while others pass, and so is shut out."""
    _, since = scope.members.strikes.pop(permit.identity)
    part = scope.fork()
    part.inferred.inherit(scope.inferred, scope.members.identities.get(permit.identity, 0))
    part.guard.worked &= scope.members.may_have_passed(permit.identity)
    part.guard.shut_out(permit, answer, since)
    return part
