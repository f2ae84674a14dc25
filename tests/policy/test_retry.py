"""What becomes of a request whose attempt has failed."""

from dataclasses import replace

import pytest

from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.retry import (
    FEWEST_TRIES,
    LAST_RETRY,
    LATE_TRIES,
    MAX_OUTAGES,
    MAX_REFUSALS,
    Attempts,
    Blame,
    Fail,
    Hold,
    Retry,
    Standing,
    decide,
)
from tests.policy.simulation import TERMS

NOW = 1000.0


def once(attempts, standing, **terms):
    return decide(attempts, replace(TERMS, backoff=Backoff(1, 30), **terms), standing, NOW, 0.5)


def delays(standing, **terms):
    """Before each retry of a page that always fails at once."""
    attempts, found = Attempts(first_failed_at=NOW), []
    while isinstance(decision := once(attempts, standing, **terms), Retry):
        found.append(decision.delay)
        assert len(found) < 1000
    assert decision == Fail()
    return found


def test_a_pages_own_failure_gets_the_retries_of_the_settings():
    assert delays(Standing(), retries=3) == [1, 2, 4]
    assert delays(Standing(), retries=0) == []


def test_the_last_retry_outlasts_a_cached_error_unless_the_user_chose_the_backoff():
    assert delays(Standing(), lingers=True) == [1, LAST_RETRY]
    assert delays(Standing(), lingers=True, firm=True) == [1, 2]


def test_a_wait_that_the_answer_asks_for_is_kept_up_to_the_longest():
    assert delays(Standing(), told=120) == [120, 120]
    assert delays(Standing(), told=120, max_wait=100) == []


def test_failures_that_heal_get_what_chance_calls_for_within_the_users_cap():
    assert len(delays(Standing(needed=9))) == 9 + LATE_TRIES
    assert len(delays(Standing(needed=9), most=2)) == 2


def test_a_failure_that_is_not_retried_is_sampled_if_that_is_allowed():
    assert delays(Standing(sample=True), retries=0) == [0] * FEWEST_TRIES
    assert delays(Standing(sample=True), retries=0, most=0) == []


def test_it_is_held_while_others_sample_its_symptom():
    held = once(Attempts(), Standing(sampled_until=NOW + 5), retries=0)
    assert held == Hold(Blame.PAGE, NOW + 5)
    assert once(Attempts(), Standing(sampled_until=NOW), retries=0) == Fail()


@pytest.mark.parametrize(
    ("blame", "tries"), [(Blame.IN_CLOSURE, 0), (Blame.UNKNOWN, 1), (Blame.UNKNOWN, 2)]
)
def test_no_last_retry_is_spent_while_the_site_may_be_closed(blame, tries):
    attempts = Attempts(tries=tries, charged=tries)
    assert once(attempts, Standing(blame=blame)) == Hold(blame)
    assert attempts == Attempts(tries=tries, charged=tries)


def test_an_earlier_retry_need_not_wait_for_that():
    assert once(Attempts(), Standing(blame=Blame.UNKNOWN)) == Retry(1)


def test_probes_leave_a_page_its_last_retry():
    attempts = Attempts()
    assert all(once(attempts, Standing(blame=Blame.PROBE)).probe for _ in range(10))
    assert [type(once(attempts, Standing())) for _ in range(2)] == [Retry, Fail]


def test_a_proven_closure_gives_all_attempts_back():
    attempts = Attempts(tries=2, charged=2, spent=9)
    assert once(attempts, Standing(blame=Blame.SITE)) == Retry(0, urgent=True)
    assert attempts == Attempts(refusals=1)


@pytest.mark.parametrize(("outage", "free"), [(False, MAX_REFUSALS), (True, MAX_OUTAGES)])
def test_but_not_for_ever(outage, free):
    assert delays(Standing(blame=Blame.SITE, outage=outage)) == [0] * free + [1, 2]


@pytest.mark.parametrize("blame", Blame)
def test_what_must_not_be_sent_again_is_neither_held_nor_a_probe(blame):
    standing = Standing(blame=blame, needed=9, sample=True)
    assert delays(standing, retries=0, most=0, resendable=False) == []


def test_the_users_cap_holds_for_a_page_that_fails_alone():
    assert delays(Standing(blame=Blame.PROBE, alone=True), capped=True) == [1, 2]
    assert once(Attempts(tries=2), Standing(blame=Blame.PROBE), capped=True).probe
