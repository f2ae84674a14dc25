"""Breakers and giving up, on a fake clock."""

import math
from dataclasses import replace

import pytest

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.digests import digest
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.breaker import LONGEST_RUN, OUTAGE_PAUSE, SKIPS, State
from scrapy_resilience.policy.decisions import SendCanary
from scrapy_resilience.policy.exchange import Purpose
from scrapy_resilience.policy.patience import RESTART, WINDOW
from scrapy_resilience.policy.retry import Blame
from tests.policy.simulation import answer_of, new_scope

OK = Diagnosis(kind=Kind.OK, status=200)
BROKEN = Diagnosis(kind=Kind.TRANSIENT, status=500)
DENIED = Diagnosis(kind=Kind.AUTH, status=401)
UNREACHABLE = Diagnosis(kind=Kind.TRANSIENT, code="refused", never_sent=True)
REFUSED = Diagnosis(kind=Kind.RATE_LIMITED, status=429)


def spent(reset_in, kind=Kind.RATE_LIMITED, status=403):
    window = RateLimit(50, 0, reset_in)
    return Diagnosis(kind=kind, status=status, windows=(window,), rate_limit=window, explicit=True)


class Run:
    """Sends one request of a long queue at a time, each as soon as the scope allows."""

    def __init__(self):
        self.scope = new_scope()
        self.now = self.start = 1_000_000.0
        self.canaries = 0
        for number in range(100):
            self.scope.asked("/", number)

    @property
    def ready_at(self):
        """When the next request may leave, once the closures that time out first have."""
        while True:
            review = self.scope.review(self.now, {"/": 100})
            ready = max(self.now, self.scope.ready_at(self.now, "/", ""))
            if SendCanary(anywhere=False) in self.scope.effects:
                self.scope.effects.clear()
                self.canaries += 1
                self.scope.canary_answered(self.now, self.answer.fault, conclusive=True)
            elif review < ready:
                self.now = review
            else:
                return ready

    @property
    def barred(self):
        return self.ready_at and self.scope.barred(self.now, "/", "")

    def send(self, *diagnoses, **more):
        for diagnosis in diagnoses:
            self.now = self.ready_at
            assert self.now < self.start + 86400
            self.permit = self.scope.admit(self.now, "/", "", Purpose.PAGE, 0.5, 100)
            self.now, self.answer = self.now + 0.01, answer_of(diagnosis, 0.01, **more)
            self.scope.record(self.permit, self.now, self.answer)
        return self

    def retry(self, diagnosis):
        """Send the page again that has just failed."""
        return self.send(diagnosis, earlier=self.answer.fault.symptom, earlier_at=self.now)

    def fail_until_shut(self):
        """How many failures that takes."""
        return next((n for n in range(1, 500) if self.send(BROKEN).scope.is_shut), math.inf)

    def fail_until_given_up(self, diagnosis):
        while not self.barred:
            self.send(diagnosis)
        return self.barred

    def blame(self, permit):
        return self.scope.blaming.standing(permit, self.now).blame


def test_five_failures_in_a_row_open_the_breaker_and_probes_go_singly():
    run = Run().send(OK)
    assert run.fail_until_shut() == 5
    assert run.now < run.ready_at < run.now + 1
    assert run.scope.ready_at(run.now + 5, "/", "", ["/"]) == math.inf


def test_failures_that_heal_do_not_until_their_run_is_beyond_chance():
    run = Run()
    for _ in range(30):
        assert not run.send(OK, OK, BROKEN).retry(OK).scope.is_shut
    assert run.send(*[OK] * 2).fail_until_shut() > 5


def test_runs_of_broken_pages_open_it_ever_more_rarely_until_things_are_well():
    run, runs = Run().send(*[OK] * 100), []
    for _ in range(4):
        runs.append(run.fail_until_shut())
        failed_at = run.now
        assert not run.send(OK).send(BROKEN, earlier="500", earlier_at=failed_at).scope.is_shut
        run.send(OK)
    assert runs[0] == 5
    assert runs == sorted(set(runs))
    assert runs[-1] <= LONGEST_RUN
    assert not run.scope.knows_limit
    assert run.send(*[OK] * 600).fail_until_shut() == 5


def test_untried_probes_come_from_ever_further_down_the_queue():
    run = Run().send(OK, *[BROKEN] * 5)
    depths = [run.send(BROKEN).scope.depth("/", "") for _ in range(SKIPS + 1)]
    assert depths == [1, 4, 16, 64, 256, 1024, 0]


def test_probes_go_after_growing_pauses_until_the_time_is_up():
    run, pauses = Run().send(OK, *[BROKEN] * 5), []
    while not run.barred:
        pauses.append((run.now - run.start, run.ready_at - run.now))
        run.send(BROKEN)
    assert max(pause for at, pause in pauses if at < 3) <= 3
    assert 10 < max(pause for at, pause in pauses if at < 200) <= 1.25 * OUTAGE_PAUSE
    assert max(pause for _, pause in pauses) <= 60
    assert len(pauses) < 70
    assert 900 <= run.now - run.start < 902
    assert (run.barred.reason, run.canaries) == ("circuit_open", 1)


def test_a_failed_page_that_arrives_closes_it_and_puts_the_blame_on_the_site():
    run = Run().send(OK, BROKEN)
    before = run.permit
    during = run.send(OK, OK, *[BROKEN] * 20).permit
    assert run.scope.condition is State.OPEN
    assert run.retry(OK).scope.condition is State.CLOSED
    after = run.send(BROKEN).permit
    assert list(map(run.blame, (before, during, after))) == [Blame.PAGE, Blame.SITE, Blame.UNKNOWN]
    assert run.send(OK, OK).blame(after) is Blame.PAGE


def test_a_page_from_a_cache_does_not_show_that_the_site_is_open():
    run = Run().send(OK, BROKEN)
    failure = run.permit
    assert run.send(*[replace(OK, cached=True)] * 2).blame(failure) is Blame.UNKNOWN
    assert run.send(*[BROKEN] * 20).retry(replace(OK, cached=True)).scope.is_shut


def test_a_late_success_from_before_the_outage_does_not_close_it():
    run = Run().send(*[OK] * 3)
    slow = run.scope.admit(run.now - 0.005, "/", "", Purpose.PAGE, 0.5, 0)
    run.send(*[BROKEN] * 5).scope.record(slow, run.now, answer_of(OK, 1))
    assert run.scope.is_shut


@pytest.mark.parametrize(
    ("failure", "seconds"), [(DENIED, 0), (UNREACHABLE, WINDOW), (BROKEN, RESTART)]
)
def test_a_scope_that_never_worked_is_given_up_early(failure, seconds):
    run = Run()
    run.fail_until_given_up(failure)
    assert seconds < run.now - run.start < seconds + 2


def test_failures_that_are_someone_elses_to_mend_do_not_count():
    assert not Run().send(*[BROKEN] * 50, excused=True).scope.is_shut


@pytest.mark.parametrize(
    ("before", "refusal", "seconds"),
    [([OK], REFUSED, 3900), ([], REFUSED, RESTART), ([OK], spent(None), 3900)],
)
def test_endless_refusals_are_given_up_in_time(before, refusal, seconds):
    run = Run().send(*before)
    assert run.fail_until_given_up(refusal).reason == "circuit_open"
    assert seconds <= run.now - run.start <= seconds + 300


def test_one_long_wait_that_the_server_asked_for_is_not_a_failure():
    run = Run().send(OK, spent(3000), spent(3000), OK)
    assert run.now - run.start > 3000
    assert run.scope.barred(run.now, "/", "") is None


@pytest.mark.parametrize(
    "diagnosis",
    [
        spent(2_000_000, Kind.QUOTA),
        spent(4000),
        Diagnosis(kind=Kind.QUOTA, status=429, explicit=True),
    ],
)
def test_a_wait_beyond_the_longest_is_a_spent_quota(diagnosis):
    run = Run().send(OK)
    assert run.fail_until_given_up(diagnosis).reason == "quota_exhausted"
    assert run.now - run.start < 1


def test_a_success_that_shows_a_long_quota_as_spent_is_tested_once():
    run = Run().send(OK, spent(2_000_000, Kind.OK, 200))
    assert run.scope.barred(run.now, "/", "") is None
    assert run.send(spent(2_000_000)).scope.barred(run.now, "/", "").reason == "quota_exhausted"
    assert run.now - run.start < 1


def test_a_wait_hint_on_a_success_pauses_unless_it_only_repeats_the_reset():
    window = RateLimit(100, 99, 3000)
    standing = Diagnosis(kind=Kind.OK, status=200, retry_after=2999, windows=(window,))
    run = Run().send(standing, OK)
    assert run.now - run.start < 1
    run.send(Diagnosis(kind=Kind.OK, status=200, retry_after=10), OK)
    assert 10 < run.now - run.start < 11


def test_backoff_doubles_with_jitter_up_to_its_cap():
    backoff = Backoff(1, 30)
    assert [backoff.delay(step, 0.5) for step in (0, 1, 2, 9, 9999)] == [1, 2, 4, 30, 30]
    assert (backoff.delay(2, 0), backoff.delay(2, 1)) == (3, 5)


@pytest.mark.parametrize(
    "constant",
    [
        Diagnosis(kind=Kind.OK, status=200, retry_after=60),
        Diagnosis(kind=Kind.OK, status=200, windows=(RateLimit(100, 0, 60),)),
    ],
)
def test_a_header_that_never_changes_is_not_believed(constant):
    run = Run().send(*[constant] * 50)
    assert run.now - run.start < 1


@pytest.mark.parametrize(("counts", "apart"), [((22, 23), False), ((23, 23), True)])
def test_routes_are_told_apart_by_their_counts_and_not_by_the_order_of_answers(counts, apart):
    scope = new_scope()
    permits = [scope.admit(1000.0, route, "", Purpose.PAGE, 0.5, 0) for route in ("/a", "/b")]
    for permit, remaining in zip(permits, counts, strict=True):
        window = RateLimit(24, remaining, 60)
        scope.record(permit, 1000.1, answer_of(replace(OK, windows=(window,)), 0.1))
    assert scope.stated.budgets.split == apart


def test_a_count_is_the_same_whether_its_name_comes_as_text_or_as_a_digest():
    scope = new_scope()
    for number, name in enumerate([digest("hourly"), "hourly"]):
        permit = scope.admit(1000.0 + number, "/", "", Purpose.PAGE, 0.5, 0)
        window = replace(RateLimit(24, 23 - number, 60), name=name)
        scope.record(permit, 1000.1 + number, answer_of(replace(OK, windows=(window,)), 0.1))
    assert len(scope.stated.budgets.counters) == 1
