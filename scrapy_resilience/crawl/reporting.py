"""Turning decisions into stats, signals and log lines."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Request

from scrapy_resilience import signals
from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock, jobdir, scrapy_api, state, wording
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.live import LiveScope, Waiting
from scrapy_resilience.crawl.wording import ShownUrl, spoken
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.masking import printable
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.decisions import Conclusion, Decision, Insight
from scrapy_resilience.policy.exchange import Answer, Permit
from scrapy_resilience.policy.rules import QUOTA_EXHAUSTED, GivenUp
from scrapy_resilience.policy.window import Lesson
from scrapy_resilience.signals import Outcome

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_resilience")

#: Anything shorter is pacing, not a wait.
SHORTEST_WAIT = 0.9
#: A wait after only a request or two is logged at DEBUG, unless it is this long.
NOTABLE_WAIT = 30.0
#: Different codes that get a stat of their own, however many a server invents.
MAX_CODES = 50
#: Scopes whose conclusions get a stat, and lines of each kind that are logged above DEBUG.
MAX_CONCLUSIONS = MAX_LINES = 50
MAX_LOSSES = 10_000
#: These change all the time, so only the first of a kind is news.
REFINED = (Insight.RATE, Insight.CAP, Insight.CHANCE)
FAULT = "scrapy-resilience could not learn from an answer. The crawl goes on; please report this."
RESPONSE_STATS = {kind: f"resilience/responses/{kind}" for kind in Kind}


class Reporter:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats is not None
        self._crawler = crawler
        self._stats = crawler.stats
        self._codes: set[str] = set()
        self._lost_by_code: Counter[str] = Counter()
        #: By failure ID, the code and outcome of the latest losses, which may yet be taken back.
        self._losses: dict[str, tuple[str, Outcome]] = {}
        self._concluded: set[str] = set()
        self._gave_up = False
        #: The latest scope that has waited, and whether any other has.
        self._waiter, self._others_waited = "", False
        self._lines: Counter[str] = Counter()
        #: The journal sets this to the command that shows the failures.
        self.see_failures = ""
        #: Another component will call ``summarize``, once the feeds have been stored.
        self.summary_waits = False

    def count(self, name: str, amount: float = 1) -> None:
        self._stats.inc_value(f"resilience/{name}", amount)

    def put(self, name: str, value: object) -> None:
        self._stats.set_value(f"resilience/{name}", value)

    def send(self, signal: object, **arguments: Any) -> None:
        self._crawler.signals.send_catch_log(signal, spider=self._crawler.spider, **arguments)

    def log(self, level: int, message: str, *arguments: object) -> None:
        logger.log(level, message, *arguments, extra={"spider": self._crawler.spider})

    def say(self, level: int, message: str, *arguments: object) -> None:
        """Log a line that a broad crawl could bring about for every host."""
        self._lines[message] += 1
        self.log(level if self._lines[message] <= MAX_LINES else logging.DEBUG, message, *arguments)

    def fault(self, error: Exception) -> None:
        if not self._lines[FAULT]:
            logger.error(FAULT, exc_info=error, extra={"spider": self._crawler.spider})
        self._lines[FAULT] += 1

    def give_up_level(self, request: Request | None = None) -> int:
        own = request and request.meta.get("give_up_log_level")
        level = own or self._crawler.settings.get("RETRY_GIVE_UP_LOG_LEVEL", "ERROR")
        return level if isinstance(level, int) else int(logging.getLevelName(level))

    def diagnosed(self, attempt: Attempt, scope: LiveScope, permit: Permit, answer: Answer) -> None:
        diagnosis = answer.diagnosis
        self._stats.inc_value(RESPONSE_STATS[diagnosis.kind])
        # Sending to nobody would be a good part of what a healthy crawl pays for the add-on.
        if scrapy_api.has_receivers(self._crawler, signals.attempt_diagnosed):
            arguments = {"request": attempt.request, "scope": scope.name, "diagnosis": diagnosis}
            self.send(signals.attempt_diagnosed, latency=attempt.latency, **arguments)
        if scope.waiting and not scope.policy.is_shut and not permit.limited and not attempt.aside:
            self._resumed(scope, scope.waiting, permit)
        if diagnosis.kind is Kind.BLOCKED and not scope.challenged:
            scope.challenged = True
            self.log(logging.WARNING, "%s answers with a challenge: %s", scope.name, scope.cause)

    def proxy_denies(self, proxy: str) -> None:
        if len(self._lines) < 4 * MAX_LINES and not self._lines[proxy]:
            self._lines[proxy] = 1
            message = "The proxy %s answers 407: it does not accept the login that it was given"
            self.log(self.give_up_level(), message, proxy)

    def decided(self, scope: LiveScope, decision: Decision) -> None:
        name = wording.name_of(scope.name, decision.circuit)
        message = "%s: %s, by the rule: %s. Measured: %s. Threshold: %s."
        grounds = decision.rule, printable(decision.measured), decision.threshold
        self.log(logging.DEBUG, message, name, decision.action, *grounds)
        self.send(signals.decision_made, scope=name, decision=decision)
        if decision.conclusion:
            self.concluded(scope, name, decision.conclusion)

    def concluded(self, scope: LiveScope, name: str, found: Conclusion) -> None:
        text = wording.conclusion(found)
        if text == scope.conclusion or (found.insight is Insight.NO_LIMIT and not scope.conclusion):
            return
        refined = found.insight in REFINED and found.insight is scope.insight
        level = logging.WARNING if found.insight is Insight.BARREN else logging.INFO
        self.say(logging.DEBUG if refined else level, "%s %s", name, text)
        self._keep_conclusion(scope, name, found.insight, text)

    def recalled(self, scope: LiveScope, name: str, lesson: Lesson, path: Path | None) -> None:
        found = Conclusion(
            Insight.BAN if lesson.penalty else Insight.WINDOW, lesson.limit, lesson.safe
        )
        self._keep_conclusion(scope, name, found.insight, wording.conclusion(found))
        if path:
            message = "%s %s, as an earlier run found. To forget that, delete %s"
            self.say(logging.INFO, message, name, scope.conclusion, path)

    def _keep_conclusion(self, scope: LiveScope, name: str, insight: Insight, text: str) -> None:
        scope.insight, scope.conclusion = insight, text
        if len(self._concluded) < MAX_CONCLUSIONS:
            self._concluded.add(name)
        if name in self._concluded:
            self.put(f"conclusions/{name}", text)

    def breaker_changed(self, scope: LiveScope | None, condition: State) -> None:
        def shown(state: State) -> str:
            return State.OPEN.value if state is State.GIVEN_UP else state.value

        if scope:
            before, scope.condition = scope.condition, condition
            if shown(before) == shown(condition):
                return
            if State.CLOSED in (before, condition):
                self.count("breaker/closed" if condition is State.CLOSED else "breaker/opened")
        self.send(signals.breaker_changed, scope=scope and scope.name, state=shown(condition))

    def code(self, diagnosis: Diagnosis, request: Request) -> str:
        """The failure's name in stats and in the summary."""
        code = wording.code_of(diagnosis, request)[:60] or str(diagnosis.status)
        if len(self._codes) < MAX_CODES:
            self._codes.add(code)
        return code if code in self._codes else "other"

    def attempt_failed(self, request: Request, scope: str | None, diagnosis: Diagnosis) -> None:
        self.count(f"errors/{self.code(diagnosis, request)}")
        failure_id = state.of(request)["failure_id"]
        arguments = {"request": request, "scope": scope, "failure_id": failure_id}
        self.send(signals.attempt_failed, diagnosis=diagnosis, **arguments)

    def retrying(
        self, request: Request, scope: str | None, diagnosis: Diagnosis, delay: float
    ) -> None:
        self.count("retries")
        self.count(f"retries/{diagnosis.kind}")
        arguments = {"request": request, "scope": scope, "delay": delay}
        self.send(signals.retry_scheduled, diagnosis=diagnosis, **arguments)

    def told_to_wait(self, request: Request, delay: float) -> None:
        if delay >= NOTABLE_WAIT:
            url = ShownUrl(request)
            self.say(logging.INFO, "%s waits %s, as its answer asks", url, spoken(delay))

    def delivered(self, request: Request, scope: str | None) -> None:
        if "detour" not in state.of(request):
            self._stats.inc_value("resilience/delivered")
        if state.STATE in request.meta:
            self.recovered(request, scope)

    def recovered(self, request: Request, scope: str | None) -> None:
        if failure_id := state.of(request).get("failure_id"):
            self._unlose(request)
            self.count("recovered")
            arguments = {"request": request, "scope": scope, "failure_id": failure_id}
            self.send(signals.request_recovered, **arguments)

    def lost(
        self, request: Request, scope: str | None, diagnosis: Diagnosis | None, outcome: Outcome
    ) -> None:
        failure_id = state.failure_id_of(request)
        self._unlose(request)
        # One that was never sent is counted as that, whatever closed its scope.
        unanswered = diagnosis is None or outcome is Outcome.UNSENT
        code = self.code(diagnosis, request) if diagnosis and not unanswered else str(outcome)
        state.note(request, failure_id=failure_id)
        self._losses[failure_id] = code, outcome
        trim(self._losses, MAX_LOSSES)
        self._tally(code, outcome, 1)
        arguments = {"request": request, "scope": scope, "failure_id": failure_id}
        self.send(signals.request_lost, diagnosis=diagnosis, outcome=outcome, **arguments)

    @property
    def is_short(self) -> bool:
        """Some request has been lost, or its scope given up."""
        return bool(+self._lost_by_code or self._gave_up)

    def is_lost(self, request: Request) -> bool:
        return state.of(request).get("failure_id") in self._losses

    def left(self, request: Request, scope: str | None) -> None:
        """The crawl was stopped before the request's turn came."""
        arguments = {"request": request, "scope": scope, "failure_id": state.failure_id_of(request)}
        self.send(signals.request_lost, diagnosis=None, outcome=Outcome.UNSENT, **arguments)

    def _unlose(self, request: Request) -> None:
        """An errback, or the user's own retry middleware, has given it another try."""
        if loss := self._losses.pop(state.of(request).get("failure_id", ""), None):
            self._tally(*loss, -1)

    def _tally(self, code: str, outcome: Outcome, amount: int) -> None:
        self._lost_by_code[code] += amount
        self.count("lost", amount)
        self.count(f"lost/{outcome}", amount)

    def held(
        self, scope: LiveScope, route: str | None, identity: str | None, now: float, until: float
    ) -> None:
        """A request of the scope has to wait. Say so once for each wait."""
        policy, waiting = scope.policy, scope.waiting
        until = min(until, max(now, policy.probe_at()))
        length = until - now
        failing = scope.condition is not State.CLOSED
        if policy.awaits_answers(length, reserved=len(scope.reserved)):
            return
        if waiting and failing and not waiting.failing:
            waiting.failing = waiting.announced = notable = True  # it has turned into an outage
        elif waiting and until > max(now, waiting.until) + NOTABLE_WAIT * (1 + 3 * failing):
            waiting.until, waiting.announced, notable = until, True, True
        elif waiting or not (failing or length >= SHORTEST_WAIT):
            return
        else:
            notable = failing or scope.sent_since_wait >= 3 or length >= NOTABLE_WAIT
            name = wording.name_of(scope.name, policy.part_for(route, identity))
            waiting = scope.waiting = Waiting(now, until, route, name, notable, failing)
            scope.was_held = True
            self._others_waited |= self._waiter not in ("", scope.name)
            self._waiter = scope.name
            self.count("waits")
        if policy.is_shut:
            brief = "refuses requests" if policy.is_refusing else "fails"
            reason = f"it {'keeps failing' if failing else brief} ({scope.cause})"
        else:
            reason = "its rate limit is used up"
        self.send(signals.scope_paused, scope=waiting.name, reason=reason, until=until)
        level = logging.INFO if notable else logging.DEBUG
        moment = time.strftime("%H:%M:%S", time.localtime(until))
        span = f"{spoken(length)}, until {moment}" if length >= SHORTEST_WAIT else "for a probe"
        self.log(level, "%s waits %s: %s", waiting.name, span, reason)

    def _resumed(self, scope: LiveScope, waiting: Waiting, permit: Permit) -> None:
        if permit.sent < waiting.since or not scope.policy.share_budget(
            waiting.route, permit.route
        ):
            return
        waited = self._end_wait(scope, permit.sent)
        self.send(signals.scope_resumed, scope=waiting.name, waited=waited)
        level = logging.INFO if waiting.announced else logging.DEBUG
        self.log(level, "%s resumes after %s", waiting.name, spoken(waited))

    def _end_wait(self, scope: LiveScope, now: float) -> float:
        waited = now - scope.waiting.since if scope.waiting else 0.0
        scope.waiting, scope.sent_since_wait = None, 1
        total = self._stats.get_value("resilience/wait_seconds", 0) + waited
        self.put("wait_seconds", round(total, 3))
        return waited

    def given_up(self, scope: LiveScope | None, given_up: GivenUp, why: str = "") -> None:
        name = what = scope.name if scope else None
        self._gave_up = True
        if scope:
            why, left = "it keeps failing", given_up.until - clock.now()
            if given_up.reason == QUOTA_EXHAUSTED:
                why = "its quota is spent"
                why += f" for the next {spoken(left)}" if 60 < left < 1e9 else ""
            why += f" ({scope.cause})" if scope.cause and given_up.cause else ""
            what = wording.name_of(scope.name, given_up.part)
            self._end_wait(scope, clock.now())
        kept = "stay in JOBDIR" if jobdir.lasting(self._crawler) else "are not sent"
        self.count(f"given_up/{given_up.reason}")
        level = self.give_up_level() if scope else logging.ERROR
        self.log(level, "Giving up on %s: %s. Its requests %s.", what or "the crawl", why, kept)
        arguments = {"scope": name, "reason": given_up.reason, "diagnosis": given_up.cause}
        self.send(signals.scope_given_up, **arguments)

    def close(self, scopes: Iterable[LiveScope], *, quiet: bool) -> None:
        for scope in scopes:
            if scope.waiting:
                self._end_wait(scope, clock.now())
        if not quiet and not self.summary_waits:
            self.summarize()

    def summarize(self, gaps: Sequence[str] = ()) -> None:
        """``gaps`` are sentences about missing data that no lost request stands for."""
        counted = (self._stats.get_value(f"resilience/{n}") for n in ("delivered", "lost", "kept"))
        if gaps or any(counted):
            missing = gaps or any(
                self._stats.get_value(f"resilience/{n}") for n in ("lost", "left")
            )
            self.log(logging.WARNING if missing else logging.INFO, "%s", self._summary(gaps))

    def _summary(self, gaps: Sequence[str]) -> str:
        delivered, lost, left, retries, kept, barren, waited = (
            self._stats.get_value(f"resilience/{name}", 0)
            for name in ("delivered", "lost", "left", "retries", "kept", "barren", "wait_seconds")
        )
        total = delivered + lost
        # Rounded down, so that 100% means that nothing was lost.
        rate = (
            f" ({1000 * delivered // total / 10:g}%)"
            if total and not (gaps or left or kept)
            else ""
        )
        text = f"{delivered} of {total} requests succeeded{rate}; {retries} retries"
        text += f"; waited {spoken(waited)}{', summed over scopes' * self._others_waited}."
        if barren:
            text += f" {barren} yielded nothing, unlike most pages of their routes."
        if left:
            text += f" {left} were still queued when the crawl was stopped."
        if kept:
            text += f" {kept} held back in JOBDIR."
        if gaps:
            text += f" The crawl is incomplete. {' '.join(gaps)}"
        if lost:
            causes = ", ".join(f"{code}: {n}" for code, n in (+self._lost_by_code).most_common(10))
            text += f" Failures by code: {causes}."
            if self.see_failures:
                text += f" To see them: {self.see_failures}"
        return text
