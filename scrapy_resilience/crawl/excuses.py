"""Failures that are not the site's, or that someone else is to mend."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy_resilience.crawl import clock, neighbours
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.denials import Denials
from scrapy_resilience.crawl.examiner import Examiner, is_denial
from scrapy_resilience.crawl.key import Key
from scrapy_resilience.crawl.keys import FIRST_BENCHING, KeyPool
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import proxy_name
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.policy.exchange import Answer
from scrapy_resilience.policy.retry import LONG_WAIT
from scrapy_resilience.policy.stated import stated_wait


@dataclass(slots=True)
class Excuses:
    examiner: Examiner
    keys: KeyPool
    denials: Denials
    reporter: Reporter

    def excuses(
        self, attempt: Attempt, scope: LiveScope, answer: Answer, *, intercepted: bool
    ) -> bool:
        """``intercepted``: another middleware has dealt with it before ours saw it."""
        request, diagnosis = attempt.request, answer.diagnosis
        spared = attempt.key is not None and self._change_key(
            attempt, attempt.key, scope, diagnosis
        )
        if by_proxy := diagnosis.status == 407 and bool(request.meta.get("proxy")):
            self.reporter.proxy_denies(proxy_name(request))
        ours = diagnosis.status is None and diagnosis.kind is not Kind.TRANSIENT
        # The other middleware may know it for a proxy's fault.
        theirs = intercepted and diagnosis.kind is not Kind.RATE_LIMITED
        theirs |= diagnosis.status is None and neighbours.has_rotating_proxy(request)
        expected = attempt.handled and diagnosis.kind not in (*REFUSALS, Kind.TRANSIENT)
        if by_proxy or ours or theirs or spared or expected or attempt.stands_in(diagnosis):
            return True
        if self.examiner.calls_for_renewal(attempt):
            return True
        attempt.left_to_spider = self.denials.is_the_spiders(attempt, scope, answer)
        return attempt.left_to_spider and self.denials.is_mended(request, answer)

    def _change_key(
        self, attempt: Attempt, key: Key, scope: LiveScope, diagnosis: Diagnosis
    ) -> bool:
        """Have the request try another of the pool's keys. True if this one takes the blame."""
        unstated = FIRST_BENCHING if diagnosis.kind is Kind.QUOTA else 0.0
        now, wait, stated = clock.now(), stated_wait(diagnosis) or unstated, scope.policy.stated
        if attempt.aside:
            return False
        if diagnosis.kind in REFUSALS and wait > LONG_WAIT:
            # A scope that keeps count knows by itself when each key has room.
            unexplained = not stated.budgets.counters or not diagnosis.windows
            attempt.has_other_key = unexplained and self.keys.refused(
                key, attempt.request, wait, now
            )
            return attempt.has_other_key
        # A bare 403 is no ban for speed if the key has never worked, or is kept within its count.
        bare = diagnosis.kind is Kind.AUTH and diagnosis.status == 403
        if is_denial(diagnosis) or (bare and (not key.passed_at or stated.knows_limit)):
            attempt.has_other_key = self.keys.denied(key, attempt.request, now)
        return attempt.has_other_key and self.keys.has_spare(key, now)
