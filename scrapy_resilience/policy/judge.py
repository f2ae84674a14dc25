"""Showing pages and failures to a scope's circuits: when a closure opens, ends and teaches."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from scrapy_resilience.policy.breaker import FIRST_PAUSE, REAL, Closure, Turn, Verdict
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.concurrency import Concurrency
from scrapy_resilience.policy.decisions import Conclusion, Decision, Effect, Insight, Spread
from scrapy_resilience.policy.exchange import DOWN, TRANSIENT, Answer, Fault, Look, Permit
from scrapy_resilience.policy.limits import BRIEF, CHEAP_WAIT, MINUTE
from scrapy_resilience.policy.rate import RateSearch, Trial
from scrapy_resilience.policy.rules import ScopeRules
from scrapy_resilience.policy.symptoms import ANY, SAMPLES, Symptoms
from scrapy_resilience.policy.tree import Tree

#: A run of failures that chance gives at less than these odds opens a breaker.
ALARM_ODDS = 1e-3
#: Failures that heal are tried as a limit if they are this common: refusals, and a server's faults.
COMMON_REFUSAL, COMMON_FAULT = 0.1, 0.4
#: How much each failure in a disproven closure counts as a sample.
IN_A_RUN = 0.3
#: After a closure, this many go at once where a window paces them, or this share more than a
#: steady rate needs.
REOPENING, SLACK = 4, 1.5
#: An outage that ends within so many rounds of probes may have been chance.
QUICK_ROUNDS = 2
#: The odds are reported once so many pages have healed, and each time that has doubled.
FIRST_REPORT = 10


@dataclass(slots=True)
class Judge:
    rules: ScopeRules
    tree: Tree
    concurrency: Concurrency
    effects: list[Effect]
    symptoms: Symptoms = field(default_factory=Symptoms)
    #: The server states a count.
    counted: bool = False
    #: A page has got through, in this run or before the scope was forgotten.
    worked: bool = False
    healed: int = 0
    trial: Trial | None = None

    def is_own(self, route: str, symptom: str) -> bool:
        works = self.tree.branch(route).record.fruitful > 0
        return self.symptoms.is_own(route, symptom, route_works=works)

    # Pages

    def served(self, permit: Permit, answer: Answer) -> None:
        """The origin itself has answered on the request's merits."""
        tree, self.worked = self.tree, True
        path = tree.path(permit.route, permit.identity)
        for circuit in path:
            circuit.breaker.served(permit)
            circuit.pages += 1
        explained = answer.earlier and any(c.breaker.explains(answer.earlier_at) for c in path)
        if not answer.fault:
            self._arrived(permit, answer, by_chance=not explained)
        if tree.is_calm:
            return
        for circuit, closure in tree.closures():
            if permit.sent < closure.opened:
                within = circuit in path and permit.sent > closure.since
                if within and closure.is_false_alarm(len(circuit.breaker.run)):
                    self.end(circuit, closure, Verdict.FALSE_ALARM, permit.answered)
            elif circuit in path:
                self._got_through(circuit, closure, permit, answer)
            elif not closure.reopened:
                closure.narrow = True
        self._weigh_trial(permit)
        shut = any(circuit.breaker.closure for circuit in path)
        for circuit in () if self.trial or shut else path:
            if circuit.has_limit and (decision := circuit.served(permit)):
                self.effects.append(decision)
                tree.refresh()

    def _arrived(self, permit: Permit, answer: Answer, *, by_chance: bool) -> None:
        self.symptoms.arrived(permit.route, answer.earlier if by_chance else "", answer.tries)
        if not (answer.earlier and by_chance):
            return
        self.healed += 1
        doubled = self.healed % FIRST_REPORT == 0 and (self.healed // FIRST_REPORT).bit_count() == 1
        if doubled and self.tree.is_calm:
            found = Conclusion(Insight.CHANCE, self.symptoms.chance)
            measured, threshold = f"{self.healed} pages healed", f"{FIRST_REPORT}"
            self.effects.append(Decision("retry", "failures heal", measured, threshold, "", found))

    def _got_through(
        self, circuit: Circuit, closure: Closure, permit: Permit, answer: Answer
    ) -> None:
        now, closure.probe = permit.answered, None
        # A key that works again after a wait had been banned.
        closure.personal &= not (permit.identity == closure.refused[0].identity != "")
        if answer.earlier and answer.earlier_at >= closure.since:
            closure.reopened = closure.reopened or permit.sent
            self.end(circuit, closure, Verdict.PROVEN, now)
        elif closure.turn is not Turn.PROOF and closure.may_be_tested(permit.sent):
            closure.untried_passed(permit, now)
            self._spread(circuit)
        else:
            closure.reopened = closure.reopened or permit.sent
            # With no page to send again, a refusal that a pause has ended is taken at its word.
            rested = closure.reopened >= closure.shut_until + FIRST_PAUSE
            believed = (rested or self.tree.whole.pace > 0) and closure.fault.look is Look.REFUSAL
            lasted = closure.shut_until > closure.opened + BRIEF
            untested = Verdict.EXPLAINED if lasted else Verdict.UNTESTED
            self.end(circuit, closure, Verdict.PROVEN if believed else untested, now)

    def inconclusive(self, permit: Permit, *, followed: bool = False) -> bool:
        """True for a probe. Another may go: first the redirect, if that is ``followed``."""
        for circuit, closure in self.tree.closures():
            if closure.probe is permit:
                closure.probe, closure.recalled = None, followed
                closure.next_probe = max(closure.next_probe, permit.answered)
                self._spread(circuit)
                return True
        return False

    # Failures

    def failed(self, permit: Permit, answer: Answer, fault: Fault, now: float) -> None:
        tree, symptoms, route = self.tree, self.symptoms, permit.route
        path = tree.path(route, permit.identity)
        if self._is_ordinary(path, permit, fault):
            self.concurrency.answered(permit)
            self.served(permit, answer)
            return
        permit.fault = fault
        symptoms.failed(fault.symptom, in_closure=bool(tree.closures()))
        if any(circuit.breaker.explains(permit.sent, ended=True) for circuit in path):
            return  # it hung until after the end
        is_old = self._failed_again(permit, answer, fault)
        # A page that keeps failing is no news, unless it is all that there is to go by.
        repeated = answer.tries > 0 and permit.crowd > 1
        self._add_to_runs(
            path,
            permit,
            fault,
            news=not (repeated or (is_old and self.is_own(route, fault.symptom))),
        )
        if not any(circuit.breaker.closure for circuit in path):
            tree.widen(fault)
        shut = next((circuit for circuit in path if circuit.breaker.closure), None)
        if shut and (closure := shut.breaker.closure):
            closure.pages += not permit.is_retry and permit.earlier_at < closure.since
            self._met(shut, closure, permit, fault, now)
        if self.rules.guarded or fault.may_be_limit:
            if not shut:
                self._weigh_crowd(permit, fault)
            run = self._alarming_run(path, permit, fault, in_closure=shut is not None)
            circuit = tree.to_open(path, fault, run)
            if circuit and not circuit.breaker.closure:
                threshold = f"{circuit.breaker.alarming(run)} in a row"
                self.open(circuit, permit, answer, now, threshold).needed = run
        self._weigh_trial(permit)
        self._try_slower(permit, fault, now)

    def _try_slower(self, permit: Permit, fault: Fault, now: float) -> None:
        """A limit that is taken for chance would be hammered."""
        symptoms, whole, name = self.symptoms, self.tree.whole, fault.symptom
        refusal = fault.may_be_limit or fault.look not in TRANSIENT
        seen, common = symptoms.of(ANY, name), COMMON_REFUSAL if refusal else COMMON_FAULT
        due = seen.healed > SAMPLES and seen.seen >= seen.chance_until and symptoms.chance > common
        if not (due and self.tree.is_calm and not self.counted):
            return
        sends = [page.sent for page in self.concurrency.recent]
        if trial := Trial.of(name, sends, symptoms.chance, now):
            self.trial, whole.rate = trial, whole.rate or RateSearch()
            whole.rate.search(trial.rate)
            self.tree.refresh(whole)
            measured = f"{symptoms.chance:.0%} of pages heal of {name}"
            self.effects.append(
                Decision("slow down", "it may be a limit", measured, f"{common:.0%}")
            )

    def _weigh_trial(self, permit: Permit) -> None:
        trial, whole = self.trial, self.tree.whole
        if trial is None or permit.sent < trial.since:
            return
        trial.note(permit.fault.symptom if permit.fault else None)
        if not trial.failures:
            self._no_limit(whole, trial.symptom)
        elif not trial.pages and whole.rate:
            self.trial, self.symptoms.entry(ANY, trial.symptom).closes = None, True
            whole.rate.search(trial.rate)

    def _is_ordinary(self, path: tuple[Circuit, ...], permit: Permit, fault: Fault) -> bool:
        """It shows that the site is open, as a page would."""
        if fault.look is not Look.MISSING:
            return fault.look is Look.PLAIN
        closures = [circuit.breaker.closure for circuit in path if circuit.breaker.closure]
        if closures:
            # A server that is going down may answer 404 to what it has in hand.
            return closures[0].fault.look is not Look.MISSING and permit.sent >= closures[0].opened
        route = permit.route
        return self.is_own(route, fault.symptom) and not self.symptoms.closes(route, fault.symptom)

    def _failed_again(self, permit: Permit, answer: Answer, fault: Fault) -> bool:
        """Count a retry that has failed alike, if the site was open in between."""
        if answer.earlier != fault.symptom or self.witnessed(permit.route) < answer.earlier_at:
            return False
        if answer.tries == 1 and not (answer.diagnosis.cached or self.tree.closures()):
            self.symptoms.failed_again(permit.route, fault.symptom)
        return True

    def witnessed(self, route: str) -> float:
        """When the latest request left that speaks for the route, which may have closed alone."""
        tree = self.tree
        return tree.branch(route).circuit.breaker.served_at or tree.whole.breaker.served_at

    @property
    def crawl_worked(self) -> bool:
        return self.worked or any(network.pages for network in self.tree.shared[:1])

    def _add_to_runs(
        self, path: tuple[Circuit, ...], permit: Permit, fault: Fault, *, news: bool
    ) -> None:
        for circuit in path:
            if circuit.tier is Tier.NETWORK and fault.look is not Look.SILENCE:
                circuit.breaker.served(permit)
                if (closure := circuit.breaker.closure) and permit.sent >= closure.opened:
                    closure.reopened = permit.sent
                    self.end(circuit, closure, Verdict.PROVEN, permit.answered)
            elif circuit.tier is Tier.DOMAIN and fault.look is Look.SILENCE and not self.worked:
                pass  # many a domain has hosts that don't exist
            elif news:
                circuit.breaker.failed(permit)

    def _met(
        self, circuit: Circuit, closure: Closure, permit: Permit, fault: Fault, now: float
    ) -> None:
        closure.met(permit, fault, now)
        if permit.sent >= closure.turn_at:
            if closure.probe_failed(permit, fault, now, self.rules.pauses):
                self.end(circuit, closure, Verdict.DISPROVEN, now)
            self._spread(circuit)

    def _alarming_run(
        self, path: tuple[Circuit, ...], permit: Permit, fault: Fault, *, in_closure: bool
    ) -> int:
        """How many failures in a row open a breaker."""
        symptoms, route, name = self.symptoms, permit.route, fault.symptom
        by_odds = max(self.rules.failures, symptoms.run_beyond(ALARM_ODDS))
        heals, closes = symptoms.heals(route, name), symptoms.closes(route, name)
        if in_closure:
            return 1 if fault.may_be_limit else by_odds
        if self.is_own(route, name):
            return by_odds
        if fault.told > CHEAP_WAIT:
            return 1
        seen = symptoms.of(ANY, name)
        if permit.crowd > self.concurrency.limit or seen.seen < seen.chance_until:
            return by_odds
        limited = closes and not self.trial and any(circuit.has_limit for circuit in path)
        if limited or (fault.told and not heals):
            return 1
        return 2 if fault.may_be_limit and not heals else by_odds

    def _weigh_crowd(self, permit: Permit, fault: Fault) -> None:
        """Show the failure to the limit on concurrency, if too many at once could cause it."""
        symptoms, route, name = self.symptoms, permit.route, fault.symptom
        passing = (
            fault.look in TRANSIENT or symptoms.heals(route, name) or symptoms.closes(route, name)
        )
        if not passing or self.is_own(route, name):
            self.concurrency.answered(permit)
        elif self.concurrency.failed(permit, name, overload=fault.look in DOWN):
            self.capped(f"{name} with {permit.crowd} at once", "no such failure with fewer")

    def capped(self, measured: str, threshold: str) -> None:
        found = Conclusion(Insight.CAP, self.concurrency.limit)
        rule = "fewer at once get more pages"
        self.effects.append(Decision("limit", rule, measured, threshold, "", found))

    # Closures

    def open(
        self, circuit: Circuit, permit: Permit, answer: Answer, now: float, threshold: str
    ) -> Closure:
        fault, tree, breaker = permit.fault, self.tree, circuit.breaker
        assert fault is not None
        run = sorted({*breaker.run, permit}, key=lambda failure: failure.sent)
        since = run[0].sent
        knows = circuit if circuit.is_shared or circuit.has_limit else tree.whole
        before = [p for p in knows.window.since(knows.window.reopened) if p.sent < since]
        closes = self.symptoms.closes(permit.route, fault.symptom)
        closure = breaker.closure = Closure(
            fault,
            answer.diagnosis,
            run,
            opened=now,
            began=before[0].arrived if before else since,
            passed=len(before),
            doubtful=not (closes or fault.look is Look.REFUSAL) or circuit.is_shared,
            hints=knows.window.expected_end(run[0].arrived) if closes else [],
            narrow=not circuit.is_shared and tree.whole.breaker.served_at > run[0].answered,
            awaited=answer.awaited,
            handled=answer.handled,
            personal=answer.personal,
            pages=sum(not each.is_retry and each.earlier_at < since for each in run),
        )
        gap = min(1 / knows.pace, MINUTE) if knows.pace else 0.0
        closure.start(gap, check_wait=not closes or fault.told > MINUTE)
        tree.refresh(circuit)
        measured = f"{len(run)} of {fault.symptom} in a row"
        name = circuit.name if circuit.is_shared or closure.narrow else ""
        self.effects.append(Decision("pause", "a run of failures", measured, threshold, name))
        self._spread(circuit)
        return closure

    def end(self, circuit: Circuit, closure: Closure, verdict: Verdict, now: float) -> None:
        tree, first = self.tree, closure.refused[0]
        circuit.breaker.end(closure, verdict, now)
        own = tree.own_path(first.route, first.identity)
        for other in {circuit, *own}:
            other.breaker.start_over(verdict)
        owner = tree.owner(circuit, closure)
        measured = f"{closure.rounds} rounds of probes in {now - closure.since:.1f} s"
        self.effects.append(
            Decision(
                "resume",
                verdict.value,
                measured,
                "a probe that passes, or no patience left",
                owner.name,
            )
        )
        seen = self.symptoms.of(ANY, closure.fault.symptom)
        by_chance = seen.seen < seen.chance_until and now < closure.since + MINUTE
        if verdict is Verdict.PROVEN:
            self.symptoms.reopened(first.route, closure.fault.symptom)
        if verdict is Verdict.PROVEN and not (closure.personal or by_chance):
            self._learn(owner, closure, now)
        elif verdict not in (*REAL, Verdict.FALSE_ALARM) and not circuit.is_shared:
            weight = IN_A_RUN * (len(closure.refused) + closure.skips)
            weight = IN_A_RUN if self.symptoms.are_rife else max(weight, 1.0)
            weight = SAMPLES if verdict is Verdict.CONCEDED else weight
            for route in {permit.route for permit in closure.refused}:
                # What other routes' pages do shows nothing of one that had worked.
                if verdict is Verdict.CONCEDED or self.witnessed(route) > closure.since:
                    self.symptoms.stayed(route, closure.fault.symptom, weight)
        tree.refresh(owner)
        self._spread(circuit)

    def _learn(self, owner: Circuit, closure: Closure, now: float) -> None:
        concurrency, fault = self.concurrency, closure.fault
        lasted = closure.reopened - closure.noticed > BRIEF
        route = closure.refused[0].route if owner.tier is Tier.ROUTE else ANY
        paced = owner.rate and owner.rate.current and owner.rate.confidence > 2
        cap = (
            None
            if owner.is_shared or paced or (lasted and owner.has_limit)
            else self._cap_behind(closure, lasted=lasted)
        )
        self.trial = None
        if cap:
            owner.skip(closure)
            concurrency.cap(cap, now)
            self.capped(
                f"{fault.symptom} came with {cap} others out", "few pages came with as many"
            )
            if lasted:
                owner.bans.met(closure.reopened - closure.noticed)
                concurrency.crashes = True
        elif owner.tier is not Tier.NETWORK:
            if decision := owner.learn(closure, counted=self.counted):
                self.effects.append(decision)
                concurrency.lift()
            width = (
                REOPENING if owner.window.lesson else 1 + SLACK * owner.pace * concurrency.latency
            )
            if closure.rounds > QUICK_ROUNDS or owner.rate:
                concurrency.reopen(width)
        concurrency.may_widen = owner.bans.allow_experiments and not concurrency.crashes
        self.symptoms.entry(route, fault.symptom).closes |= bool(lasted or cap or owner.has_limit)
        if owner.is_futile:
            self._no_limit(owner, fault.symptom)

    def _cap_behind(self, closure: Closure, *, lasted: bool) -> int | None:
        if not lasted:
            return None if closure.rounds else self.concurrency.cap_behind(closure.refused)
        # A server that has crashed refuses all, so only the first failure shows the cause.
        crashed = closure.fault.look in DOWN
        return self.concurrency.cap_behind(closure.refused[:1]) if crashed else None

    def _no_limit(self, owner: Circuit, symptom: str) -> None:
        measured = f"still {symptom} at {owner.pace:.1f} a second"
        self.trial = None
        owner.forget()
        self.tree.refresh()
        self.symptoms.put_down_to_chance(symptom)
        self.concurrency.lift()
        self.concurrency.reopen(math.inf)
        rule = "slowing down has not kept the failures away"
        chance = Conclusion(Insight.CHANCE, self.symptoms.chance)
        found = owner.conclusion if owner.has_limit else chance
        self.effects.append(Decision("limit", rule, measured, "none", owner.name, found))

    def _spread(self, circuit: Circuit) -> None:
        if circuit.is_shared:
            self.effects.append(Spread(circuit.name))
