"""Failures that are not the site's, or that someone else is to mend."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy_resilience.crawl import clock, neighbours
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.examiner import is_denial
from scrapy_resilience.crawl.keys import FIRST_BENCHING, Key
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import proxy_name
from scrapy_resilience.diagnosis import Diagnosis, Kind
from scrapy_resilience.diagnosis.model import REFUSALS
from scrapy_resilience.policy.exchange import Answer
from scrapy_resilience.policy.retry import LONG_WAIT
from scrapy_resilience.policy.stated import stated_wait

if TYPE_CHECKING:
    from scrapy_resilience.crawl.controller import Controller


def excuse(
    controller: Controller, attempt: Attempt, scope: LiveScope, answer: Answer, *, intercepted: bool
) -> None:
    """Note if a failure is not the site's, or is someone else's to deal with."""
    request, diagnosis = attempt.request, answer.diagnosis
    spared = attempt.key is not None and _change_key(
        controller, attempt, attempt.key, scope, diagnosis
    )
    if by_proxy := diagnosis.status == 407 and bool(request.meta.get("proxy")):
        controller.reporter.proxy_denies(proxy_name(request))
    ours = diagnosis.status is None and (
        diagnosis.kind is Kind.PERMANENT or controller.vitals.stopped
    )
    # Another middleware deals with what it intercepts, and may know it for a proxy's fault.
    theirs = intercepted and diagnosis.kind is not Kind.RATE_LIMITED
    theirs |= diagnosis.status is None and neighbours.has_rotating_proxy(request)
    theirs |= answer.leads_to == "login" and scope.logs_in
    answer.excused = by_proxy or ours or theirs or spared
    answer.excused |= controller.examiner.calls_for_renewal(attempt, answer)
    if not (answer.excused or attempt.handled):
        answer.excused = controller.denials.is_the_spiders(attempt, scope, answer)
        attempt.left_to_spider = answer.excused
    answer.has_login = controller.examiner.repeats.is_logged_in(request)
    answer.final = bool(request.meta.get("dont_retry")) or not controller.examiner.may_repeat(
        attempt
    )
    if answer.excused and attempt.control:
        attempt.control.answered = False


def _change_key(
    controller: Controller, attempt: Attempt, key: Key, scope: LiveScope, diagnosis: Diagnosis
) -> bool:
    """Have the request try another of the pool's keys. True if this one takes the blame."""
    unstated = FIRST_BENCHING if diagnosis.kind is Kind.QUOTA else 0.0
    now, wait = clock.now(), stated_wait(diagnosis) or unstated
    if attempt.aside:
        return False
    if diagnosis.kind in REFUSALS and wait > LONG_WAIT:
        # A scope that keeps count knows by itself when each key has room.
        unexplained = not scope.policy.keeps_count or not diagnosis.windows
        attempt.has_other_key = unexplained and controller.keys.refused(key, wait, now)
        return False
    # A bare 403 is no ban for speed if the key has never worked, or is kept within its count.
    bare = diagnosis.kind is Kind.AUTH and diagnosis.status == 403
    if is_denial(diagnosis) or (bare and (not key.passed_at or scope.policy.has_stated_limit)):
        attempt.has_other_key = controller.keys.denied(key, attempt.request, now)
    return attempt.has_other_key and controller.keys.has_spare(key, now)
