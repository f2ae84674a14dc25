"""Whose fault is a failure that has been recorded: the page's, or the site's?"""

from __future__ import annotations

from dataclasses import dataclass

from scrapy_resilience.policy.breaker import REAL, Verdict
from scrapy_resilience.policy.exchange import DOWN, Answer, Fault, Look, Permit
from scrapy_resilience.policy.judge import Judge
from scrapy_resilience.policy.retry import LAST_RETRY, LOSS_ODDS, Blame, Retry, Standing
from scrapy_resilience.policy.symptoms import ANY
from scrapy_resilience.policy.tree import Tree

#: How long failures wait for the outcome of the retries that sample their symptom.
SAMPLING = 10.0


@dataclass(slots=True)
class Blaming:
    judge: Judge
    tree: Tree

    def standing(self, permit: Permit, now: float) -> Standing:
        fault, judge = permit.fault, self.judge
        if permit.limited:
            return Standing(blame=Blame.SITE)
        if fault is None:
            return Standing()
        blame, outage = self.blame(permit, fault, now), fault.look in DOWN
        symptoms, route, name = judge.symptoms, permit.route, fault.symptom
        alone = blame is not Blame.SITE and not any(c.pages > 1 for _, c in self.tree.closures())
        limiting = symptoms.closes(route, name) and fault.look is not Look.MISSING
        if symptoms.heals(route, name) or (limiting and not judge.is_own(route, name)):
            needed = symptoms.run_beyond(LOSS_ODDS)
            return Standing(blame=blame, outage=outage, alone=alone, needed=needed)
        # A 404 is tried again only as a probe, or once it has been the look of a closure.
        open_question = fault.look is not Look.MISSING and not judge.is_own(route, name)
        open_question = open_question and self.tree.branch(route).circuit.breaker.served_at > 0
        known = symptoms.of(ANY, name)
        resample = known.is_own and fault.look is not Look.MISSING and known.resample_at > 0
        sample = (open_question or resample) and symptoms.may_sample(name)
        awaited = open_question and known.samples and not known.is_own
        return Standing(
            blame=blame,
            outage=outage,
            alone=alone,
            sample=(sample or symptoms.closes(route, name)) and permit.earlier != name,
            sampled_until=known.sampled_at + SAMPLING if awaited else 0.0,
        )

    def blame(self, permit: Permit, fault: Fault, now: float) -> Blame:
        judge, path = self.judge, self.tree.path(permit.route, permit.identity)
        pasts = [past for circuit in path if (past := circuit.breaker.past_of(permit))]
        if any(past.verdict in REAL for past in pasts):
            return Blame.SITE
        lenient = fault.look is Look.MISSING
        witnessed = self.tree.whole.breaker.served_at if lenient else judge.witnessed(permit.route)
        met = () if pasts else path  # a closure that has ended accounts for it
        for circuit in met:
            closure = circuit.breaker.closure
            if closure and circuit.breaker.given_up:
                return Blame.NOBODY
            if closure and (permit.answered >= closure.since or witnessed <= permit.arrived):
                had_turn = circuit.is_shared and permit.scope in closure.probers
                wanted = closure.wants_page(permit.sent + fault.told)
                wanted &= not had_turn or now > closure.next_probe
                return Blame.PROBE if wanted or not judge.rules.guarded else Blame.IN_CLOSURE
        if any(past.verdict is Verdict.CONCEDED for past in pasts):
            return Blame.NOBODY
        # A host that has never answered, while others have, is most likely gone for good.
        gone = fault.look is Look.SILENCE and judge.crawl_worked and not judge.worked
        final = pasts or permit.cleared or witnessed > permit.arrived or gone
        return Blame.PAGE if final or not judge.rules.guarded else Blame.UNKNOWN

    def retried(self, permit: Permit, standing: Standing, retry: Retry, now: float) -> None:
        """A failure with this standing is being sent again."""
        if retry.probe:
            path = self.tree.path(permit.route, permit.identity)
            next(c.breaker.closure for c in path if c.breaker.closure).recalled = True
        elif standing.sample and permit.fault and standing.blame is not Blame.SITE:
            self.judge.symptoms.sampled(permit.fault.symptom, now)

    def accept(self, permit: Permit) -> None:
        """A failure goes on as the page's own."""
        if permit.fault and permit.fault.look is Look.MISSING:
            self.judge.symptoms.stayed(permit.route, permit.fault.symptom)
        if permit.fault and permit.fault.look in (Look.MISSING, Look.DENIAL, Look.BARREN):
            self.tree.branch(permit.route).record.empty += 1

    def suspect(self, permit: Permit, answer: Answer, now: float) -> None:
        """No later request is about to show whether the site was open for this failure."""
        fault, tree, route = permit.fault, self.tree, permit.route
        assert fault is not None
        usual = fault.look in (Look.MISSING, Look.BARREN) and not self.judge.symptoms.closes(
            route, fault.symptom
        )
        denied = fault.look is Look.DENIAL and (
            self.judge.is_own(route, fault.symptom) or not tree.branch(route).record.fruitful
        )
        conceded = any(
            past.verdict is Verdict.CONCEDED and now < past.until + LAST_RETRY
            for circuit in tree.path(route, permit.identity)
            for past in circuit.breaker.past
        )
        known = answer.earlier == fault.symptom or self.judge.is_own(route, fault.symptom)
        if usual or denied or (conceded and known):
            permit.cleared = True
            return
        own = tree.own_path(route, permit.identity)
        circuit = tree.narrowest(own, own[0].breaker.run or [permit], fault)
        self.judge.open(circuit, permit, answer, now, "no later request is left")
