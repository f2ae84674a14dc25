"""Ending a closure that has been waited for long enough: by giving up, or by going on."""

from __future__ import annotations

import math
from dataclasses import replace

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
from scrapy_resilience.policy.limits import BRIEF
from scrapy_resilience.policy.patience import FEW, Evidence, patience
from scrapy_resilience.policy.rules import CIRCUIT_OPEN, QUOTA_EXHAUSTED, GivenUp

#: How long a circuit stays given up at first, and at most. A spent quota stays for the longest.
FIRST_REST, LONGEST_REST = 2.0, 600.0


def review(judge: Judge, circuit: Circuit, closure: Closure, now: float, queued: int) -> float:
    """End the closure if its time is up. Otherwise, say when to look again."""
    if circuit.breaker.given_up or closure.canary is Canary.ASKED:
        return math.inf
    log = judge.tree.whole.window.log
    passed_over = log and log[-1].sent > closure.next_probe + RIGHT_OF_WAY
    if closure.turn is Turn.SKIP and not closure.probe and (passed_over or not queued):
        closure.next_round(now, judge.rules.pauses)
    if closure.turn is Turn.PROOF and not closure.probe and now > closure.next_probe + HUNG_PROBE:
        judge.end(circuit, closure, Verdict.UNTESTED, now)
        return math.inf
    evidence = _evidence(judge, circuit, closure, queued)
    rule, seconds = patience(evidence, judge.rules)
    asks = closure.canary is Canary.UNASKED and _wants_canary(closure, evidence)
    if asks:  # as soon as its answer could end the wait
        seconds = min(seconds, patience(replace(evidence, canary_passed=True), judge.rules)[1])
    end = min(closure.noticed + seconds + RIGHT_OF_WAY * (seconds > 0), closure.deadline)
    if closure.fault.told > judge.rules.max_wait or closure.revivals:
        rule, end = "the wait is too long", 0.0
    if now < end:
        return end
    if again := _unfinished(closure, evidence, now, end, queued):
        return again
    if asks:
        closure.canary = Canary.ASKED
        judge.effects.append(SendCanary(anywhere=evidence.network))
        return math.inf
    name = judge.tree.owner(circuit, closure).name
    measured = f"{closure.fault.symptom} for {now - closure.since:.0f} s, {closure.pages} pages"
    fatal = _is_fatal(circuit, closure, evidence)
    action = "give up" if fatal else "stop waiting"
    barren = (
        evidence.look is Look.BARREN
        and closure.pages > 1
        and (seconds or (evidence.own and not evidence.few))
    )
    found = Conclusion(Insight.BARREN, closure.pages, now - closure.since) if barren else None
    judge.effects.append(Decision(action, rule, measured, f"{seconds:g} s", name, found))
    if fatal:
        _give_up(judge, circuit, closure, now)
    else:
        judge.end(circuit, closure, Verdict.CONCEDED, now)
        if seconds and not (evidence.canary_failed or circuit.is_shared):
            own = OwnAnswer(closure.refused[0].route, closure.fault.symptom)
            judge.symptoms.entry(own.route, own.symptom).outlasted = True
            judge.effects.append(own)
    return math.inf


def _evidence(judge: Judge, circuit: Circuit, closure: Closure, queued: int) -> Evidence:
    route, symptom = closure.refused[0].route, closure.fault.symptom
    record, network = judge.tree.branch(route).record, judge.tree.shared[:1]
    chain = record.is_chain and not closure.awaited
    by_identity = circuit.tier is Tier.IDENTITY
    alone = closure.narrow or circuit.is_shared or (by_identity and len(judge.tree.identities) > 1)
    # Barren pages are on no record, so a few that stay so are too little to write off a run.
    outlasted = closure.fault.look is not Look.BARREN or judge.symptoms.of(route, symptom).outlasted
    return Evidence(
        look=closure.fault.look,
        told=closure.fault.told > 0,
        crawl_worked=judge.worked or any(wide.pages for wide in network),
        worked=circuit.breaker.served_at > 0 if alone else judge.worked,
        # Denials of the spider's credential have gone on to it, and are counted already.
        reliable=record.was_reliable(but_for=closure.pages * closure.personal),
        own=outlasted and not circuit.is_shared and judge.is_own(route, symptom),
        closes=judge.symptoms.closes(route, symptom),
        canary_failed=closure.canary is Canary.FAILED,
        canary_passed=closure.canary is Canary.PASSED,
        few=closure.pages + queued <= FEW and not chain and not circuit.is_shared,
        chain=chain,
        only_old=not closure.pages,
        by_identity=by_identity,
        narrow=closure.narrow,
        network=circuit.tier is Tier.NETWORK,
    )


def _unfinished(closure: Closure, evidence: Evidence, now: float, end: float, queued: int) -> float:
    """When to look again, if a probe should still have its say. Else 0."""
    if closure.probe:
        return closure.probe.sent + HUNG_PROBE if now < closure.probe.sent + HUNG_PROBE else 0.0
    if closure.turn is Turn.PROOF:
        return closure.next_probe + HUNG_PROBE
    if closure.revivals:
        return 0.0 if closure.shut_until > closure.opened else math.inf
    if queued and not closure.rounds and not evidence.own and now < closure.opened + HUNG_PROBE:
        return closure.opened + HUNG_PROBE
    # The last probe goes when the time is up, not a long pause later.
    waited = end > closure.opened + BRIEF
    if waited and closure.shut_until < end and not closure.fault.told and now < end + BRIEF:
        closure.next_probe = min(closure.next_probe, now)
        return end + BRIEF
    return 0.0


def _wants_canary(closure: Closure, evidence: Evidence) -> bool:
    """Only where its answer could change the outcome."""
    if closure.narrow or closure.revivals or evidence.look in (Look.MISSING, Look.BARREN):
        return False
    if evidence.is_refusal:
        return closure.pages < 2 or not evidence.told
    return evidence.look in TRANSIENT or not (evidence.own and evidence.few)


def _is_fatal(circuit: Circuit, closure: Closure, evidence: Evidence) -> bool:
    """Whether the site is so surely closed that the queued requests need not be tried."""
    if closure.revivals or closure.handled:
        return not closure.handled
    if evidence.own or evidence.network or closure.pages < 2:
        return evidence.canary_failed and evidence.look in TRANSIENT
    if evidence.look is Look.DENIAL:
        of_all = closure.personal and circuit.bans.has_account and not closure.narrow
        keyed = (of_all or circuit.tier is Tier.IDENTITY) and not evidence.few
        named = closure.cause.status == 401 or closure.cause.kind is Kind.BLOCKED
        return keyed or (evidence.canary_failed and (evidence.worked or named))
    if evidence.few and not evidence.canary_failed:
        return evidence.told
    return evidence.is_refusal or (
        evidence.is_outage and not evidence.canary_passed and not closure.narrow
    )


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
