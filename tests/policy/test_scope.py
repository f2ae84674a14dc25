"""Breakers and giving up, on a fake clock."""

import math

import pytest
from scrapy_resilience.policy.blame import LONGEST_RUN
from scrapy_resilience.policy.closure import OUTAGE_PAUSE

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.breaker import State
from scrapy_resilience.policy.exchange import Purpose
from scrapy_resilience.policy.retry import (
    MAX_OUTAGES,
    Attempts,
    Fail,
    Retry,
    Standing,
    Terms,
    decide,
)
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
    """Sends one request at a time, each as soon as the scope allows."""

    def __init__(self, *, page=True):
        #: Whether control requests have a good page to ask for, or only robots.txt.
        self.page = page
        self.scope = new_scope()
        self.now = self.start = 1_000_000.0

    @property
    def state(self):
        return self.scope.guard.breaker.state

    def send(self, *diagnoses, **more):
        for diagnosis in diagnoses:
            ready = self.scope.ready_at(self.now, "/", "")
            self.exchange(ready, Purpose.PAGE, answer_of(diagnosis, 0.01, **more))
        return self

    def control(self, diagnosis):
        """Answer control requests until the scope asks for no more."""
        assert self.scope.question
        while self.scope.question:
            ready = self.scope.side_ready_at(self.now, "/", Purpose.CONTROL)
            self.exchange(ready, Purpose.CONTROL, answer_of(diagnosis, 0.01, weak=not self.page))
        return self

    def probe(self, diagnosis):
        """A page, and whatever control requests it calls for, get the same answer."""
        self.send(diagnosis)
        return self.control(diagnosis) if self.scope.question else self

    def exchange(self, ready, purpose, answer):
        assert ready < self.start + 86400
        self.now = max(self.now, ready)
        permit = self.scope.admit(self.now, "/", "", purpose, 0.5, 0)
        self.now += 0.01
        self.scope.record(permit, self.now, answer, 0.5)
        self.latest = permit, answer

    def fail_until_asked(self):
        """How many failures it takes until a control request is asked for."""
        return next((n for n in range(1, 500) if self.send(BROKEN).scope.question), math.inf)


def outage():
    return Run().send(OK, *[BROKEN] * 5).control(BROKEN)


def test_five_failures_in_a_row_ask_for_a_control_request():
    run = Run().send(OK)
    assert (run.fail_until_asked(), run.state) == (5, State.CHECKING)
    assert run.scope.ready_at(run.now, "/", "") == math.inf


def test_failures_among_successes_do_not_until_their_run_is_beyond_chance():
    run = Run().send(*[OK, BROKEN] * 30, OK)
    assert (run.state, run.scope.question) == (State.CLOSED, None)
    assert run.fail_until_asked() == 10


def test_broken_pages_make_it_ask_ever_more_rarely_until_things_are_well():
    run = Run().send(*[OK] * 100)
    runs = []
    for _ in range(7):
        runs.append(run.fail_until_asked())
        assert runs[-1] <= LONGEST_RUN
        assert run.control(OK).state is State.CLOSED
    assert runs[0] == 5
    assert runs == sorted(runs)
    assert runs[-1] >= 10
    assert run.send(*[OK] * 101).fail_until_asked() == 5


def test_probes_go_singly_after_growing_pauses_until_the_time_is_up():
    run = outage()
    assert run.scope.ready_at(run.now + 5, "/", "", ["/"]) == math.inf
    pauses = []
    while not run.scope.given_up:
        pauses.append((run.now - run.start, run.scope.open_at(run.now) - run.now))
        run.probe(BROKEN)
    lengths = [pause for _, pause in pauses]
    assert lengths[0] == pytest.approx(1)
    assert lengths == sorted(lengths)
    assert max(lengths[:-1]) <= 60
    assert max(pause for at, pause in pauses if at < 300) <= 1.25 * OUTAGE_PAUSE
    assert 900 <= run.now - run.start < 902


def test_a_good_probe_closes_it_and_marks_the_outage():
    run = Run().send(OK, BROKEN)
    before = run.latest
    run.send(OK).fail_until_asked()
    during = run.control(BROKEN).probe(BROKEN).latest
    assert run.probe(OK).state is State.CLOSED
    after = run.send(BROKEN).latest
    outages = [run.scope.standing(*each, run.now).outage for each in (before, during, after)]
    assert outages == [False, True, False]


def test_a_late_success_from_before_the_outage_does_not_close_it():
    run = Run().send(*[OK] * 3)
    slow = run.scope.admit(run.now - 0.005, "/", "", Purpose.PAGE, 0.5, 0)
    run.send(*[BROKEN] * 5).control(BROKEN)
    run.scope.record(slow, run.now, answer_of(OK, 1), 0.5)
    assert run.state is State.OPEN


@pytest.mark.parametrize(("failure", "seconds"), [(DENIED, (4, 7)), (UNREACHABLE, (20, 30))])
def test_a_scope_that_never_worked_is_given_up_after_a_few_probes(failure, seconds):
    run = Run(page=False)
    while not run.scope.given_up:
        run.probe(failure)
    assert seconds[0] < run.now - run.start < seconds[1]


@pytest.mark.parametrize(("page", "shut"), [(False, True), (True, False)])
def test_a_hundred_failed_requests_outweigh_robots_txt_but_not_a_page(page, shut):
    run = Run(page=page).send(*[OK] * page)
    for _ in range(200):
        if run.send(DENIED).scope.question:
            run.control(OK)
        if run.scope.is_shut:
            break
    assert run.scope.is_shut is shut


def test_failures_that_are_someone_elses_to_mend_do_not_count():
    run = Run().send(*[BROKEN] * 50, excused=True)
    assert (run.state, run.scope.question) == (State.CLOSED, None)


@pytest.mark.parametrize(
    ("before", "refusal", "seconds"),
    [([OK], REFUSED, 3900), ([], REFUSED, 75), ([OK], spent(None), 3900)],
)
def test_endless_refusals_are_given_up_in_time(before, refusal, seconds):
    run = Run(page=bool(before)).send(*before)
    while not (given_up := run.scope.barred(run.now, "/", "")):
        run.probe(refusal)
    assert given_up.reason == "circuit_open"
    assert seconds <= run.now - run.start <= seconds + 300


def test_one_long_wait_that_the_server_asked_for_is_not_a_failure():
    run = Run().send(OK).probe(spent(3000)).send(OK)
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
    run = Run().send(OK).probe(diagnosis)
    assert run.scope.barred(run.now, "/", "").reason == "quota_exhausted"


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


def test_attempts_lost_to_an_outage_are_given_back_but_not_for_ever():
    terms = Terms(
        retries=0, charged=True, most=0, resendable=True, backoff=Backoff(1, 30), firm=False,
        told=0, max_wait=3900,
    )  # fmt: skip
    attempts = Attempts(charged=2, tries=2)

    def meet(began):
        standing = Standing(closure=began, outage=True, earlier_closure=began)
        return decide(attempts, terms, standing, 0.5)

    assert [meet(1.0) for _ in range(30)] == [Retry(0)] * 30
    assert attempts.charged == 0
    assert [meet(2.0 + n) for n in range(MAX_OUTAGES)] == [*[Retry(0)] * (MAX_OUTAGES - 1), Fail()]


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
