"""Turning decisions into stats, signals and log lines."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from scrapy import Request

from scrapy_resilience import signals
from scrapy_resilience.crawl import clock, internals, meta
from scrapy_resilience.crawl.exchange import Exchange
from scrapy_resilience.crawl.scopes import LiveScope, Wait
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.masking import printable, scrub
from scrapy_resilience.policy.scope import QUOTA_EXHAUSTED, GivenUp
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
RESPONSE_STATS = {kind: f"resilience/responses/{kind}" for kind in Kind}


class Reporter:
    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats is not None
        self._crawler = crawler
        self._stats = crawler.stats
        self._codes: set[str] = set()
        self._lost_by_code: Counter[str] = Counter()
        #: The journal sets this to the command that shows the failures.
        self.see_failures = ""
        #: Another component will call ``summarize``, once the feeds have been stored.
        self.summary_waits = False

    def count(self, name: str, amount: float = 1) -> None:
        self._stats.inc_value(f"resilience/{name}", amount)

    def send(self, signal: object, **arguments: Any) -> None:
        self._crawler.signals.send_catch_log(signal, spider=self._crawler.spider, **arguments)

    def log(self, level: int, message: str, *arguments: object) -> None:
        logger.log(level, message, *arguments, extra={"spider": self._crawler.spider})

    def diagnosed(self, exchange: Exchange, diagnosis: Diagnosis) -> None:
        self._stats.inc_value(RESPONSE_STATS[diagnosis.kind])
        # Sending to nobody would be a good part of what a healthy crawl pays for the add-on.
        if internals.has_receivers(self._crawler, signals.attempt_diagnosed):
            self.send(
                signals.attempt_diagnosed,
                request=exchange.request,
                scope=exchange.scope_name,
                diagnosis=diagnosis,
                latency=exchange.latency,
            )
        if diagnosis.kind is Kind.BLOCKED and (scope := exchange.scope) and not scope.challenged:
            scope.challenged = True
            self.log(logging.WARNING, "%s answers with a challenge: %s", scope.name, scope.cause)

    def code(self, diagnosis: Diagnosis, request: Request) -> str:
        """The failure's name in stats and in the summary."""
        code = clean(diagnosis.code, request)[:60] if diagnosis.code else str(diagnosis.status)
        if len(self._codes) < MAX_CODES:
            self._codes.add(code)
        return code if code in self._codes else "other"

    def attempt_failed(self, request: Request, scope: str | None, diagnosis: Diagnosis) -> None:
        self.count(f"errors/{self.code(diagnosis, request)}")
        failure_id = meta.state_of(request)["failure_id"]
        arguments = {"request": request, "scope": scope, "failure_id": failure_id}
        self.send(signals.attempt_failed, diagnosis=diagnosis, **arguments)

    def retrying(
        self, request: Request, scope: str | None, diagnosis: Diagnosis, delay: float
    ) -> None:
        self.count("retries")
        self.count(f"retries/{diagnosis.kind}")
        arguments = {"request": request, "scope": scope, "delay": delay}
        self.send(signals.retry_scheduled, diagnosis=diagnosis, **arguments)

    def delivered(self, request: Request, scope: str | None) -> None:
        self._stats.inc_value("resilience/delivered")
        state = request.meta.get(meta.STATE)
        if state and (failure_id := state.get("failure_id")):
            self._unlose(request)
            self.count("recovered")
            self.send(
                signals.request_recovered, request=request, scope=scope, failure_id=failure_id
            )

    def lost(
        self, request: Request, scope: str | None, diagnosis: Diagnosis | None, outcome: Outcome
    ) -> None:
        failure_id = meta.failure_id_of(request)
        self._unlose(request)
        # One that was never sent is counted as that, whatever closed its scope.
        unanswered = diagnosis is None or outcome is Outcome.UNSENT
        code = self.code(diagnosis, request) if diagnosis and not unanswered else str(outcome)
        meta.note(request, failure_id=failure_id, lost=[code, str(outcome)])
        self._tally(code, outcome, 1)
        arguments = {"request": request, "scope": scope, "failure_id": failure_id}
        self.send(signals.request_lost, diagnosis=diagnosis, outcome=outcome, **arguments)

    def is_lost(self, request: Request) -> bool:
        return "lost" in meta.state_of(request)

    def left(self, request: Request, scope: str | None) -> None:
        """The crawl was stopped before the request's turn came."""
        arguments = {"request": request, "scope": scope, "failure_id": meta.failure_id_of(request)}
        self.send(signals.request_lost, diagnosis=None, outcome=Outcome.UNSENT, **arguments)

    def _unlose(self, request: Request) -> None:
        """An errback, or the user's own retry middleware, has given it another try."""
        code, outcome = meta.take(request, "lost") or ("", "")
        if self._lost_by_code[code]:
            self._tally(code, outcome, -1)

    def _tally(self, code: str, outcome: str, amount: int) -> None:
        self._lost_by_code[code] += amount
        self.count("lost", amount)
        self.count(f"lost/{outcome}", amount)

    def held(self, scope: LiveScope, route: str | None, now: float, until: float) -> None:
        """A request of the scope has to wait. Say so once for each wait."""
        policy, length = scope.policy, until - now
        # Answers that are due may change the wait, unless they belong to other routes.
        pacer = policy.pacer
        busy = pacer.flying or scope.reserved
        awaits_answers = busy and (length <= pacer.patience or not pacer.split)
        scope.was_held |= not awaits_answers
        failing, wait = policy.breaker.is_open, scope.wait
        if wait and failing and not wait.failing:
            wait.failing = wait.announced = notable = True  # it has turned into an outage
        elif not wait and (failing or (length >= SHORTEST_WAIT and not awaits_answers)):
            notable = failing or scope.sent_since_wait >= 3 or length >= NOTABLE_WAIT
            scope.wait = Wait(now, route, announced=notable, failing=failing)
            self.count("waits")
        else:
            return
        if policy.breaker.is_open:
            reason = f"it keeps failing ({scope.cause})"
        elif policy.steps:
            reason = f"it refuses requests ({scope.cause})"
        else:
            reason = "its rate limit is used up"
        self.send(signals.scope_paused, scope=scope.name, reason=reason, until=until)
        level = logging.INFO if notable else logging.DEBUG
        moment = time.strftime("%H:%M:%S", time.localtime(until))
        self.log(level, "%s waits %s, until %s: %s", scope.name, spoken(length), moment, reason)

    def resumed(self, scope: LiveScope, route: str, sent: float) -> None:
        wait = scope.wait
        if wait is None or sent < wait.since:
            return
        if scope.policy.pacer.split and wait.route not in (None, route):
            return
        waited = self._end_wait(scope, sent)
        self.send(signals.scope_resumed, scope=scope.name, waited=waited)
        level = logging.INFO if wait.announced else logging.DEBUG
        self.log(level, "%s resumes after %s", scope.name, spoken(waited))

    def _end_wait(self, scope: LiveScope, now: float) -> float:
        waited = now - scope.wait.since if scope.wait else 0.0
        scope.wait, scope.sent_since_wait = None, 1
        total = self._stats.get_value("resilience/wait_seconds", 0) + waited
        self._stats.set_value("resilience/wait_seconds", round(total, 3))
        return waited

    def offline(self, until: float | None) -> None:
        """The spider's breaker has opened, or (None) closed again."""
        if until is None:
            self.log(logging.INFO, "Hosts can be reached again, so the crawl resumes")
        else:
            wait = spoken(until - clock.now())
            self.log(
                logging.WARNING, "No host can be reached. The crawl waits; next try in %s", wait
            )

    def given_up(self, scope: LiveScope | None, given_up: GivenUp, why: str = "") -> None:
        name = scope.name if scope else None
        if scope and given_up.reason == QUOTA_EXHAUSTED:
            left = scope.open_at(clock.now()) - clock.now()
            why = "its quota is spent" + (
                f" for the next {spoken(left)}" if 60 < left < 1e9 else ""
            )
        elif scope:
            why = "it keeps failing"
        if scope:
            why += f" ({scope.cause})" if scope.cause else ""
            self._end_wait(scope, clock.now())
        kept = "stay in JOBDIR" if self._crawler.settings.get("JOBDIR") else "are not sent"
        self.count(f"given_up/{given_up.reason}")
        self.log(
            logging.ERROR, "Giving up on %s: %s. Its requests %s.", name or "the crawl", why, kept
        )
        self.send(
            signals.scope_given_up, scope=name, reason=given_up.reason, diagnosis=given_up.cause
        )

    def close(self, scopes: Iterable[LiveScope], *, quiet: bool) -> None:
        for scope in scopes:
            if scope.wait:
                self._end_wait(scope, clock.now())
        if not quiet and not self.summary_waits:
            self.summarize()

    def summarize(self, gaps: Sequence[str] = ()) -> None:
        """``gaps`` are sentences about missing data that no lost request stands for."""
        counted = (self._stats.get_value(f"resilience/{n}") for n in ("delivered", "lost", "kept"))
        if gaps or any(counted):
            missing = gaps or self._stats.get_value("resilience/lost", 0)
            self.log(logging.WARNING if missing else logging.INFO, "%s", self._summary(gaps))

    def _summary(self, gaps: Sequence[str]) -> str:
        delivered, lost, retries, kept, waited = (
            self._stats.get_value(f"resilience/{name}", 0)
            for name in ("delivered", "lost", "retries", "kept", "wait_seconds")
        )
        total = delivered + lost
        # Rounded down, so that 100% means that nothing was lost.
        rate = f" ({1000 * delivered // total / 10:g}%)" if total and not gaps else ""
        text = f"{delivered} of {total} requests succeeded{rate}; {retries} retries"
        text += f"; waited {spoken(waited)}."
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


def clean(text: str, request: Request) -> str:
    return printable(scrub(text, request))


def describe(diagnosis: Diagnosis, request: Request) -> str:
    parts = (diagnosis.status, diagnosis.vendor, diagnosis.code and clean(diagnosis.code, request))
    return " ".join(str(part) for part in parts if part)


def spoken(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"
