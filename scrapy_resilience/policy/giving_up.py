"""Ending a closure that has been waited for long enough: by giving up, or by going on."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from scrapy_resilience.diagnosis.model import Kind
from scrapy_resilience.policy.breaker import (
    HUNG_PROBE,
    RIGHT_OF_WAY,
    Canary,
    Closure,
    Turn,
    Verdict,
)
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.decisions import (
    Conclusion,
    Decision,
    Insight,
    OwnAnswer,
    SendCanary,
    Spread,
)
from scrapy_resilience.policy.exchange import TRANSIENT, Look
from scrapy_resilience.policy.judge import Judge
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT
from scrapy_resilience.policy.patience import FEW, Evidence, patience
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp, ScopeRules
from scrapy_resilience.policy.stated.members import proxy_in

#: How long a circuit stays given up at first, and at most. A spent quota stays for the longest.
FIRST_REST, LONGEST_REST = 2.0, 600.0


class TimeLimit(NamedTuple):
    rule: str
    seconds: float
    end: float


def review(judge: Judge, circuit: Circuit, closure: Closure, now: float, queued: int) -> float:
    """End the closure if its time is up. Otherwise, say when to look again."""
    if circuit.breaker.given_up or closure.canary is Canary.ASKED:
        return math.inf
    if closure.turn is Turn.SKIP and not closure.probe:
        # An untried page should have come. Of other scopes' queues, only time can show that.
        log, due = judge.tree.whole.window.log, closure.next_probe + RIGHT_OF_WAY
        if not queued or (log and log[-1].sent > due) or (circuit.is_shared and now > due + BRIEF):
            closure.next_round(now, judge.rules.pauses)
    if now >= closure.overdue_at:
        if closure.turn is Turn.PROOF:
            judge.end(circuit, closure, Verdict.UNTESTED, now)
            return math.inf
        closure.recalled, closure.next_probe = False, now  # so another page is asked for
    few = closure.pages + queued <= FEW and not circuit.is_shared
    evidence = _evidence(judge, circuit, closure, few=few)
    asks = closure.canary is Canary.UNASKED and _wants_canary(closure, evidence)
    wait = _wait_for(closure, evidence, judge.rules, asks=asks)
    if now < wait.end:
        soon = max(now, closure.next_probe) + BRIEF if circuit.is_shared else math.inf
        return min(wait.end, soon, closure.overdue_at)
    first_round = HUNG_PROBE if queued and now < closure.deadline else CHEAP_WAIT
    if again := closure.last_word(now, wait.end, 0.0 if evidence.own else first_round):
        return again
    if asks:
        closure.canary = Canary.ASKED
        judge.effects.append(SendCanary(anywhere=circuit.tier is Tier.NETWORK))
    else:
        _stop_waiting(judge, circuit, closure, evidence, wait, now, few=few)
    return math.inf


def _wait_for(closure: Closure, evidence: Evidence, rules: ScopeRules, *, asks: bool) -> TimeLimit:
    """``asks``: a canary is yet to go, which it does as soon as its answer could end the wait."""
    if closure.fault.told > rules.max_wait:
        return TimeLimit("the wait is too long", rules.max_wait, 0.0)
    if closure.revivals:
        return TimeLimit("it was given up before, and still fails", 0.0, 0.0)
    seconds = patience(evidence, rules)
    if asks:
        seconds = min(seconds, patience(replace(evidence, canary_passed=True), rules))
    # Pages that had all failed before have been waited for since then.
    began = closure.noticed if closure.pages else closure.refused[0].earlier_at or closure.noticed
    end = began + seconds + RIGHT_OF_WAY * (seconds > 0)
    if closure.deadline < end:
        seconds = max(round(closure.deadline - began), 1)
        return TimeLimit("the rest of the crawl is done", seconds, closure.deadline)
    return TimeLimit(evidence.situation.value, seconds, end)


def _stop_waiting(
    judge: Judge,
    circuit: Circuit,
    closure: Closure,
    evidence: Evidence,
    wait: TimeLimit,
    now: float,
    *,
    few: bool,
) -> None:
    name, lasted = judge.tree.owner(circuit, closure).name, now - closure.since
    measured = f"{closure.fault.symptom} for {lasted:.0f} s, {closure.pages} pages"
    fatal = _is_fatal(circuit, closure, evidence, few=few and not evidence.chain)
    action = "give up" if fatal else "stop waiting"
    barren = evidence.look is Look.BARREN and closure.pages > 1
    barren = barren and bool(wait.seconds or (evidence.own and not few))
    found = Conclusion(Insight.BARREN, closure.pages, lasted) if barren else None
    judge.effects.append(Decision(action, wait.rule, measured, f"{wait.seconds:g} s", name, found))
    if fatal:
        _give_up(judge, circuit, closure, now)
        return
    judge.end(circuit, closure, Verdict.CONCEDED, now)
    if wait.seconds and not (evidence.canary_failed or circuit.is_shared):
        own = OwnAnswer(closure.refused[0].route, closure.fault.symptom)
        judge.symptoms.entry(own.route, own.symptom).outlasted = True
        judge.effects.append(own)


def _evidence(judge: Judge, circuit: Circuit, closure: Closure, *, few: bool) -> Evidence:
    route, fault, tree = closure.refused[0].route, closure.fault, judge.tree
    record, by_identity = tree.branch(route).record, circuit.tier is Tier.IDENTITY
    alone = closure.narrow or circuit.is_shared or (by_identity and len(tree.identities) > 1)
    worked = circuit.breaker.served_at > 0 if alone else judge.worked
    never_open = closure.narrow and not worked
    chain, transient = record.is_chain and not closure.awaited, fault.look in TRANSIENT
    told, look = transient and fault.told > 0, fault.look
    if told:
        look = Look.REFUSAL
    elif by_identity and proxy_in(circuit.name) and not worked and look is Look.SILENCE:
        look = Look.DENIAL  # a proxy that has never let us in
    # Barren pages are on no record, so a few that stay so are too little to write off a run.
    outlasted = look is not Look.BARREN or judge.symptoms.of(route, fault.symptom).outlasted
    own = outlasted and not circuit.is_shared and judge.is_own(route, fault.symptom)
    # Denials of the spider's credential have gone on to it, and are counted already.
    reliable = transient or record.was_reliable(but_for=closure.pages * closure.personal)
    return Evidence(
        look=look,
        told=told,
        crawl_worked=judge.crawl_worked,
        worked=worked,
        # The network is waited for only if a canary to the host that worked last fails too.
        own=own or circuit.tier is Tier.NETWORK,
        closes=judge.symptoms.closes(route, fault.symptom),
        canary_failed=closure.canary is Canary.FAILED,
        canary_passed=closure.canary is Canary.PASSED,
        few=not reliable or (few and not chain),
        apart=not (closure.pages or chain) or (never_open and fault.look is not Look.REFUSAL),
        chain=chain,
        shared=circuit.is_shared,
    )


def _wants_canary(closure: Closure, evidence: Evidence) -> bool:
    """Only where its answer could change the outcome."""
    if closure.narrow or closure.revivals or evidence.look in (Look.MISSING, Look.BARREN):
        return False
    if evidence.told:
        return closure.pages < 2
    return evidence.look in TRANSIENT or not (evidence.own and evidence.few)


def _is_fatal(circuit: Circuit, closure: Closure, evidence: Evidence, *, few: bool) -> bool:
    """Whether the site is so surely closed that the queued requests need not be tried."""
    look = closure.fault.look
    if closure.handled or closure.revivals:
        return not closure.handled
    if evidence.own or closure.pages < 2:
        return evidence.canary_failed and look in TRANSIENT
    if look is Look.DENIAL:
        of_account = closure.personal and circuit.bans.has_account and not closure.narrow
        keyed = (of_account or circuit.tier is Tier.IDENTITY) and not few
        named = closure.cause.status == 401 or closure.cause.kind is Kind.BLOCKED
        return keyed or (evidence.canary_failed and (evidence.worked or named))
    if few and not evidence.canary_failed:
        return evidence.told
    is_outage = look in TRANSIENT and not (evidence.canary_passed or closure.narrow)
    return evidence.look is Look.REFUSAL or is_outage


def _give_up(judge: Judge, circuit: Circuit, closure: Closure, now: float) -> None:
    told = closure.fault.told
    spent = told > judge.rules.max_wait or closure.cause.kind is Kind.QUOTA
    reason, until = (QUOTA_EXHAUSTED, now + told) if spent else (CIRCUIT_OPEN, 0.0)
    part = circuit.name if closure.narrow else None
    if not (closure.narrow or circuit.is_shared or circuit.tier is Tier.IDENTITY):
        judge.tree.widen(closure.fault)
        circuit = judge.tree.whole
    circuit.breaker.given_up = GivenUp(reason, closure.cause, part, until)
    rest = told if spent else FIRST_REST * 2 ** min(closure.revivals, 5)
    closure.next_probe, closure.recalled = now + min(rest, LONGEST_REST), False
    if circuit.is_shared:
        judge.effects.append(Spread(circuit.name))


def ask_again(circuit: Circuit, closure: Closure, now: float) -> None:
    """A new request gives a circuit that was given up one more probe, once it has rested."""
    if circuit.breaker.given_up and now >= closure.next_probe:
        circuit.breaker.given_up = None
        closure.revivals, closure.opened, closure.turn = closure.revivals + 1, now, Turn.RETRY
