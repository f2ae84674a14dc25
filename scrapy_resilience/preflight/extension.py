"""The preflight before a crawl, and what the crawl does with its verdict."""

from __future__ import annotations

import logging
from dataclasses import replace

from scrapy import Request
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_resilience import signals
from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.extension import Backoff, Caution, Core, GivenUp, Visitor, spoken
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.losses.gaps import PREFLIGHT_FAILED
from scrapy_resilience.preflight import report
from scrapy_resilience.preflight.config import PreflightConfig
from scrapy_resilience.preflight.prober import Prober
from scrapy_resilience.preflight.probes import Probe, ProbeOutcome, proxy_states
from scrapy_resilience.preflight.run import Run
from scrapy_resilience.preflight.verdict import Assessment, Probation, Status, judge
from scrapy_resilience.proxies.blame import Finding, Involvement
from scrapy_resilience.proxies.keeper import Keeper
from scrapy_resilience.settings import BACKOFF_CAP, BACKOFF_START, MAX_WAIT, set_by_user

HOLD = "preflight"
CUT_OFF = Diagnosis(kind=Kind.TRANSIENT, code="no answer by the deadline", timed_out=True)


class Preflight(Component):
    def __init__(self, crawler: Crawler) -> None:
        self._config = config = PreflightConfig.from_settings(crawler.settings)
        if not config.targets or Core.of(crawler).interactive:
            raise NotConfigured
        self._crawler, self._core = crawler, Core.of(crawler)
        self._log = self._core.reporter.log
        self._keeper = keeper = Keeper.of(crawler)
        self._proxies = keeper.config.proxies if keeper else ()
        per_address = keeper is not None and keeper.config.per_address
        self._prober = Prober(crawler, config.timeout, per_address=per_address)
        self._tasks = clock.Tasks()
        self._run: Run | None = None
        self._request: Request | None = None
        self._probation: Probation | None = None
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._closed, scrapy_signals.spider_closed)

    def _opened(self) -> None:
        if not self._core.gated:
            self._log(logging.WARNING, "RESILIENCE_PREFLIGHT needs RateLimitMiddleware to run")
            return
        self._core.hold(HOLD, outage=False)
        self._tasks.start(self._decide())

    def _closed(self) -> None:
        self._tasks.cancel()
        if self._run:
            self._run.stop()

    async def _decide(self) -> None:
        try:
            await clock.sleep(0)  # the middlewares have yet to hear of the spider
            await self._probe_until_fit()
        finally:  # a fault of ours must not hold the crawl for ever
            if not self._core.given_up and not scrapy_api.is_closing(self._crawler):
                self._core.release(HOLD)

    async def _probe_until_fit(self) -> None:
        give_up_at, rounds = clock.now() + self._config.wait, 0
        while not scrapy_api.is_closing(self._crawler):
            began = clock.now()
            run = self._run = Run(self._config, self._proxies, self._config.deadline)
            run.on_success = self._probed
            await run.send(self._prober)
            if scrapy_api.is_closing(self._crawler):
                return
            verdict = judge(run.probes, self._config.thresholds, self._config.concurrency)
            self._announce(run.probes, verdict, clock.now() - began)
            if verdict.status is not Status.CRITICAL:
                self._begin(run.probes, verdict)
                return
            left, asked = give_up_at - clock.now(), verdict.measures.wait or 0.0
            if left <= asked:
                self._fail(run.probes, verdict)
                return
            pause = min(left, max(asked, self._backoff(verdict).delay(rounds, 0.5)))
            self._log(logging.WARNING, "The crawl waits; next preflight in %s", spoken(pause))
            self._core.hold(HOLD)
            rounds += 1
            await clock.sleep(pause)

    def _probed(self, request: Request, diagnosis: Diagnosis, latency: float, proxy: str) -> None:
        self._request = request
        self._core.count_probe(request, diagnosis, latency, proxy)

    def _announce(self, probes: list[Probe], verdict: Assessment, elapsed: float) -> None:
        figures = report.document(probes, self._proxies, self._config, elapsed)
        level = logging.INFO if verdict.status is Status.HEALTHY else logging.WARNING
        self._log(level, "Preflight:\n%s", report.table(figures))
        reporter = self._core.reporter
        reporter.count("preflight/rounds")
        reporter.count("preflight/probes", figures["probes"])
        reporter.put("preflight/status", figures["status"])
        reporter.put("preflight/success_rate", figures["success_rate"] or 0.0)

    def _fail(self, probes: list[Probe], verdict: Assessment) -> None:
        failed = [p for p in probes if p.diagnosis and p.outcome is not ProbeOutcome.OK]
        failed.sort(key=lambda probe: probe.outcome is not ProbeOutcome.LIMITED)
        # A probe's answer may echo credentials that the recorded requests don't know as such.
        cause = failed[0].diagnosis if failed else None
        cause = cause and replace(cause, detail=None, problem=None)
        why = f"the preflight is CRITICAL ({'; '.join(verdict.reasons)})"
        self._core.give_up(GivenUp(PREFLIGHT_FAILED, cause), why)
        if not self._core.rules.guarded:
            scrapy_api.close_spider(self._crawler, PREFLIGHT_FAILED)

    def _begin(self, probes: list[Probe], verdict: Assessment) -> None:
        if self._keeper:
            self._bench_bad_proxies(self._keeper, probes)
        if verdict.status is Status.DEGRADED:
            caution = Caution(
                concurrency=self._unless_set("CONCURRENT_REQUESTS_PER_DOMAIN", verdict.concurrency),
                backoff=self._backoff(verdict),
                retries=self._unless_set("RETRY_TIMES", verdict.retries),
            )
            self._core.be_cautious(caution)
            self._probation = Probation(verdict, self._config.thresholds)
            self._crawler.signals.connect(self._diagnosed, signals.attempt_diagnosed)

    def _bench_bad_proxies(self, keeper: Keeper, probes: list[Probe]) -> None:
        states = proxy_states(probes)
        if self._request:
            keeper.fallback = Visitor.of(self._request)
        for probe in probes:
            if probe.proxy is None:
                continue
            member = keeper.pool.members[probe.proxy.name]
            if states[probe.proxy] == "good":
                member.passed_at = clock.now()
                keeper.restore(member)
            elif states[probe.proxy] == "bad" and probe.blame is not Involvement.UNKNOWN:
                finding = probe.finding or Finding(Involvement.SUSPECT, CUT_OFF)
                keeper.failed(member, finding, Request(probe.target))
                keeper.eject(member, finding.cause)

    def _unless_set(self, name: str, value: int) -> int | None:
        return None if set_by_user(self._crawler.settings, name) else value

    def _backoff(self, verdict: Assessment) -> Backoff:
        settings = self._crawler.settings
        longest = MAX_WAIT.read(settings)
        suggested = ((BACKOFF_START, verdict.backoff_start), (BACKOFF_CAP, verdict.backoff_cap))
        start, cap = (
            setting.read(settings) if setting.is_set(settings) else min(value, longest)
            for setting, value in suggested
        )
        return Backoff(start, cap)

    def _diagnosed(self, diagnosis: Diagnosis, latency: float) -> None:
        answered = diagnosis.status is not None and diagnosis.kind in (Kind.OK, Kind.PERMANENT)
        if self._probation is None or not self._probation.proves_healthy(answered, latency):
            return
        core, concurrency = self._core, self._core.caution.concurrency
        if concurrency and 2 * concurrency < self._config.concurrency:
            core.be_cautious(replace(core.caution, concurrency=2 * concurrency))
        else:
            self._probation = None
            core.be_cautious(Caution())
            core.reporter.count("preflight/lifted")
            self._log(logging.INFO, "The crawl has proved healthy, and goes at full speed")
