"""Breakers and giving up, on a fake clock."""

import math

import pytest
from scrapy_resilience.policy.pacer import Pacer

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.policy import retries
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.breaker import Breaker, BreakerRules, State
from scrapy_resilience.policy.scope import Context, Scope

OK = Diagnosis(kind=Kind.OK, status=200)
BROKEN = Diagnosis(kind=Kind.TRANSIENT, status=500)
DENIED = Diagnosis(kind=Kind.AUTH, status=401)
REFUSED = Diagnosis(kind=Kind.RATE_LIMITED, status=429)


def spent(reset_in, kind=Kind.RATE_LIMITED, status=403):
    window = RateLimit(50, 0, reset_in)
    return Diagnosis(kind=kind, status=status, windows=(window,), rate_limit=window, explicit=True)


class Run:
    """Sends one request at a time, each as soon as the scope allows."""

    def __init__(self, *, page=True):
        self.scope = Scope(Pacer(), Breaker(BreakerRules(), has_page=page), max_wait=3900)
        self.breaker = self.scope.breaker
        self.now = self.start = 1_000_000.0

    def send(self, *diagnoses, **context):
        for diagnosis in diagnoses:
            self.now = max(self.now, self.scope.ready_at(self.now, "/"))
            assert self.now < math.inf
            permit = self.scope.take(self.now, "/", 0.5)
            self.now += 0.01
            if diagnosis.kind is Kind.OK:
                self.scope.passed(permit, self.now, diagnosis, Context(**context), 0.01)
            else:
                self.scope.failed(permit, self.now, diagnosis, Context(**context), 0.5)
        return self

    def control(self, diagnosis):
        self.now = max(self.now, self.breaker.until)
        self.breaker.sending(self.now)
        self.scope.control_answered(self.now, diagnosis, page=self.breaker.has_page, chance=0.5)
        return self

    def probe(self, diagnosis):
        return self.control(diagnosis) if self.breaker.control_is_next else self.send(diagnosis)


def test_five_failures_in_a_row_ask_for_a_control_request():
    run = Run().send(OK, *[BROKEN] * 4)
    assert run.breaker.state is State.CLOSED
    assert run.send(BROKEN).breaker.state is State.CHECKING
    assert run.scope.ready_at(run.now, "/") == math.inf


def test_half_of_the_recent_answers_failing_does_too():
    run = Run().send(*[OK, BROKEN] * 9, OK)
    assert run.breaker.state is State.CLOSED
    assert run.send(BROKEN).breaker.state is State.CHECKING


def test_broken_pages_make_it_trip_less_readily_until_things_are_well():
    run = Run().send(OK, *[BROKEN] * 5).control(OK).send(*[BROKEN] * 9)
    assert run.breaker.state is State.CLOSED
    run.send(BROKEN).control(OK).send(*[OK] * 30, *[BROKEN] * 5)
    assert run.breaker.state is State.CHECKING


def test_probes_go_singly_after_growing_pauses_until_the_time_is_up():
    run = Run().send(OK, *[BROKEN] * 5).control(BROKEN)
    assert run.scope.ready_at(run.now + 5, "/", ["/"]) == math.inf
    pauses = []
    while not run.breaker.hopeless(run.now):
        pauses.append(run.breaker.until - run.now)
        run.probe(BROKEN)
    assert pauses[0] == pytest.approx(1)
    assert pauses[:-1] == sorted(pauses[:-1])
    assert max(pauses) == pytest.approx(60)
    assert 900 <= run.now - run.start < 902


def test_a_good_probe_closes_it_and_marks_the_outage():
    run = Run().send(OK, *[BROKEN] * 5).control(BROKEN).probe(BROKEN).probe(BROKEN)
    during = run.now
    assert run.probe(OK).breaker.state is State.CLOSED
    assert run.breaker.outage_at(during)
    assert not run.breaker.outage_at(run.start)
    assert not run.breaker.outage_at(run.now + 1)


def test_a_late_success_from_before_the_outage_does_not_close_it():
    run = Run().send(OK, *[BROKEN] * 5).control(BROKEN)
    run.breaker.succeeded(run.start, run.now)
    assert run.breaker.is_open


@pytest.mark.parametrize(("patient", "seconds"), [(False, (4, 7)), (True, (20, 30))])
def test_a_scope_that_never_worked_is_given_up_after_a_few_probes(patient, seconds):
    run = Run(page=False).send(*[BROKEN] * 5).control(BROKEN)
    run.breaker.patient = patient
    while not run.breaker.hopeless(run.now):
        run.probe(BROKEN)
    assert seconds[0] < run.now - run.start < seconds[1]


@pytest.mark.parametrize(("page", "state"), [(False, State.OPEN), (True, State.CLOSED)])
def test_a_hundred_failed_requests_outweigh_robots_txt_but_not_a_page(page, state):
    run = Run(page=page)
    for _ in range(100):
        if run.send(DENIED).breaker.state is State.CHECKING:
            run.control(OK)
    assert run.breaker.state is state


def test_failures_that_the_spider_handles_do_not_count():
    assert Run().send(*[BROKEN] * 50, excused=True).breaker.state is State.CLOSED


@pytest.mark.parametrize(
    ("before", "refusal", "seconds"),
    [([OK], REFUSED, 900), ([], REFUSED, 75), ([OK], spent(None), 3900)],
)
def test_endless_refusals_are_given_up_in_time(before, refusal, seconds):
    run = Run().send(*before)
    while not run.scope.given_up:
        run.send(refusal)
    assert run.scope.given_up.reason == "circuit_open"
    assert seconds <= run.now - run.start <= seconds + 300


def test_one_long_wait_that_the_server_asked_for_is_not_a_failure():
    run = Run().send(OK, spent(3000), OK)
    assert run.now - run.start > 3000
    assert run.scope.refusal_of(run.now, "/") is None


@pytest.mark.parametrize(
    "diagnosis",
    [
        spent(2_000_000, Kind.QUOTA),
        spent(4000),
        spent(2_000_000, Kind.OK, 200),
        Diagnosis(kind=Kind.QUOTA, status=429, explicit=True),
    ],
)
def test_a_wait_beyond_the_longest_is_a_spent_quota(diagnosis):
    run = Run().send(OK, diagnosis)
    assert run.scope.refusal_of(run.now, "/").reason == "quota_exhausted"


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


def test_attempts_lost_to_an_outage_are_given_back_but_not_for_ever():
    attempts = retries.Attempts(charged=2)
    assert [retries.forgive_outage(attempts, 1.0) for _ in range(30)] == [True] * 30
    assert attempts.charged == 0
    assert [retries.forgive_outage(attempts, at) for at in (2.0, 3.0, 4.0)] == [True, True, False]


@pytest.mark.parametrize(
    "constant",
    [
        Diagnosis(kind=Kind.OK, status=200, retry_after=60),
        Diagnosis(kind=Kind.OK, status=200, windows=(RateLimit(100, 0, 60),)),
    ],
)
def test_a_header_that_never_changes_is_believed_only_twice(constant):
    run = Run().send(*[constant] * 50)
    assert 120 <= run.now - run.start < 125
