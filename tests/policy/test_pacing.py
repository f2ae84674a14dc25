"""A scope against models of limiters, in simulated time."""

import random
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.policy.exchange import Answer, Purpose
from scrapy_resilience.policy.limits import Window
from scrapy_resilience.policy.routes import route_of
from tests.policy.simulation import new_scope, simulate
from worlds.limiters import (
    Bucket,
    Fixed,
    Moving,
    PerRoute,
    SlidingCounter,
    Spell,
    Stacked,
    Stray,
    TickingBucket,
)

TWO_ROUTES = {"routes": ("/a", "/b")}


def typical(limiter, count, style, seeds=5, **options):
    """The median share of refusals and the median efficiency."""
    scores = [simulate(limiter(), count, style, seed=seed, **options) for seed in range(seeds)]
    return median(s.share for s in scores), median(s.efficiency for s in scores)


WITH_COUNTERS = {
    "fixed": (lambda: Fixed(40, 4), 200, "epoch epoch_floor epoch_by_date seconds exact", {}),
    "one second": (lambda: Fixed(10, 1), 160, "epoch seconds", {}),
    "on the clock": (lambda: Fixed(40, 4, aligned=True), 400, "epoch seconds", {}),
    "moving": (lambda: Moving(40, 4), 200, "epoch seconds exact", {}),
    "short moving": (lambda: Moving(10, 1), 160, "epoch seconds", {"seeds": 41}),
    "sliding": (lambda: SlidingCounter(40, 4), 200, "epoch", {}),
    "bucket": (lambda: Bucket(20, 10), 170, "epoch seconds exact no_reset", {}),
    "small bucket": (lambda: Bucket(5, 10), 155, "epoch seconds exact no_reset", {}),
    "slow bucket": (lambda: Bucket(20, 2, reset="next"), 50, "epoch seconds exact", {}),
    "ticking bucket": (lambda: TickingBucket(25, 10), 325, "seconds", {}),
    "stacked": (lambda: Stacked(Fixed(15, 1), Fixed(40, 4)), 175, "epoch seconds", {}),
    "routes": (lambda: PerRoute(a=Fixed(20, 4), b=Fixed(50, 4)), 200, "epoch", TWO_ROUTES),
    "equal routes": (lambda: PerRoute(a=Fixed(20, 4), b=Fixed(20, 4)), 200, "epoch", TWO_ROUTES),
    "shared by routes": (lambda: Fixed(40, 4), 200, "epoch seconds", TWO_ROUTES),
}
WITHOUT_COUNTERS = {
    "fixed": (lambda: Fixed(40, 4), 200, "retry_after bare 503"),
    "moving": (lambda: Moving(32, 4), 160, "retry_after bare"),
    "minute": (lambda: Fixed(60, 60), 300, "retry_after bare"),
    "sliding minute": (lambda: SlidingCounter(100, 60), 1000, "retry_after bare"),
    "nginx": (lambda: Bucket(6, 10), 156, "bare 503"),
    "bucket": (lambda: Bucket(20, 10), 320, "retry_after bare 503"),
    "fast bucket": (lambda: Bucket(50, 50), 800, "bare 503"),
}


@pytest.mark.parametrize("name", WITH_COUNTERS)
def test_counters_give_full_speed_and_hardly_a_refusal(name):
    limiter, count, styles, options = WITH_COUNTERS[name]
    for style in styles.split():
        share, efficiency = typical(limiter, count, style, **options)
        # A budget that is smaller than the first wave refuses the rest of it.
        most, least = (0.02, 0.94) if name == "small bucket" else (0.01, 0.95)
        assert (share <= most, efficiency >= least) == (True, True), (style, share, efficiency)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITHOUT_COUNTERS)
def test_a_limit_is_learnt_from_refusals(name):
    limiter, count, styles = WITHOUT_COUNTERS[name]
    for style in styles.split():
        share, efficiency = typical(limiter, count, style)
        assert (share <= 0.11, efficiency >= 0.85) == (True, True), (style, share, efficiency)


@settings(max_examples=40)
@given(
    kind=st.sampled_from([Fixed, Moving]),
    limit=st.integers(8, 80),
    length=st.sampled_from([1, 2, 5, 10, 60, 900]),
    style=st.sampled_from(["epoch", "seconds", "exact"]),
    latency=st.floats(0.005, 0.1),
    seed=st.integers(0, 99),
)
def test_a_counted_window_is_never_exceeded(kind, limit, length, style, latency, seed):
    assert simulate(kind(limit, length), 4 * limit, style, latency=latency, seed=seed).refused == 0


@settings(max_examples=8)
@given(latency=st.floats(0.05, 5), skew=st.floats(-1.4, 1.4), seed=st.integers(0, 99))
def test_an_hourly_limit_survives_latency_and_a_wrong_clock(latency, skew, seed):
    limiter = Fixed(1000, 3600)
    score = simulate(limiter, 2001, "epoch", latency=latency, skew=skew, seed=seed)
    assert score.refused <= 2
    assert score.efficiency > 0.99


@settings(max_examples=8)
@given(latency=st.floats(0.05, 2), seed=st.integers(0, 99))
def test_a_stranger_on_the_same_key_causes_few_refusals(latency, seed):
    score = simulate(Fixed(500, 3600), 1000, "epoch", latency=latency, stranger=0.05, seed=seed)
    assert score.share < 0.01


@settings(max_examples=8)
@given(latency=st.floats(0.05, 5), seed=st.integers(0, 99))
def test_an_hour_with_no_reset_is_found_once(latency, seed):
    score = simulate(Fixed(50, 3600), 200, "no_reset", latency=latency, seed=seed)
    assert score.refused <= 30
    assert score.efficiency > 0.99


@pytest.mark.parametrize("kind", [Fixed, Moving])
def test_a_short_window_with_no_reset_is_found_in_the_first_round(kind):
    score = simulate(kind(40, 4), 400, "no_reset")
    assert (score.refused, score.efficiency > 0.95) == (3, True)


def test_a_window_known_by_contract_needs_no_reset():
    assert simulate(Fixed(50, 3600), 200, "no_reset", window=3600).refused == 0


def test_a_job_that_fits_the_budget_is_not_slowed():
    free = simulate(Stray(0, random.Random()), 500, "bare")
    assert simulate(Fixed(5000, 3600), 500, "epoch").seconds <= free.seconds * 1.05


@pytest.mark.parametrize("style", ["bare", "retry_after"])
@pytest.mark.parametrize("after", [0, 3, 50, 500])
def test_a_spell_of_refusals_does_not_slow_the_rest(style, after):
    free = simulate(Stray(0, random.Random()), 1000, "bare")
    # It may be a limit, so speed comes back by degrees, and from less after fewer pages.
    assert simulate(Spell(after, 2), 1000, style).seconds < free.seconds + (
        14 if after == 3 else 4.5
    )


@pytest.mark.parametrize(("style", "share"), [("503", 0.02), ("503", 0.1), ("bare", 0.05)])
def test_stray_refusals_cost_only_seconds(style, share):
    runs = [simulate(Stray(share, random.Random(n)), 1000, style, seed=n) for n in range(5)]
    assert median(run.seconds for run in runs) < 12  # 4.5 with none


def test_a_lifted_limit_is_noticed():
    class Lifted(Bucket):
        admitted = 0

        def admit(self, now, route):
            self.admitted += 1
            return super().admit(now, route) if self.admitted < 150 else (True, 0, 0, now)

    times = simulate(Lifted(5, 10), 1500, "bare").times
    assert times[140] - times[40] > 9
    assert times[-1] - times[-1000] < 5


def test_even_pacing_spreads_the_budget_with_jitter():
    score = simulate(Fixed(40, 60), 120, "seconds", scope=new_scope(even=True))
    gaps = [later - earlier for earlier, later in zip(score.times, score.times[1:], strict=False)]
    assert score.refused == 0
    assert 1.3 < min(gaps[3:]) < max(gaps[3:]) - 0.1
    assert score.seconds < 190


def test_given_limits_hold_together():
    scope = new_scope(Window(5, 1), Window(12, 10))
    times = simulate(Stray(0, random.Random()), 40, "bare", scope=scope).times
    for limit, length in ((5, 1), (12, 10)):
        assert min(b - a for a, b in zip(times, times[limit:], strict=False)) >= length
    assert times[-1] - times[0] < 31


def counted(remaining, limit=10, **more):
    window = RateLimit(limit, remaining, 60, **more)
    return Diagnosis(kind=Kind.OK, windows=(window,), rate_limit=window)


def take(scope, now, route="/"):
    return scope.admit(now, route, "", Purpose.PAGE, 0.5, 0)


def passed(scope, permit, now, diagnosis, latency):
    scope.record(permit, now, Answer(diagnosis, latency))


def test_requests_in_flight_and_answers_out_of_order_are_counted():
    scope = new_scope()
    passed(scope, take(scope, 100.0), 100.1, counted(3), 0.1)
    first, second, third = (take(scope, 100.1) for _ in range(3))
    assert scope.ready_at(100.1, "/", "") > 100.1
    passed(scope, third, 100.2, counted(0), 0.1)
    passed(scope, second, 100.21, counted(1), 0.1)
    passed(scope, first, 100.22, counted(2), 0.1)
    assert 160 < scope.ready_at(100.3, "/", "") < 162


def test_a_request_that_hangs_does_not_hold_up_the_next_window():
    scope = new_scope()
    passed(scope, take(scope, 100.0), 100.1, counted(1), 0.1)
    take(scope, 100.1)
    scope.advance(162)
    assert scope.ready_at(162, "/", "") <= 162


def test_a_budget_of_tokens_is_spent_by_what_requests_cost():
    scope = new_scope()
    for n in range(1, 20):
        answer = counted(10_000 - 520 * n, 10_000, counts_requests=False)
        passed(scope, take(scope, 100.0 + n / 10), 100.05 + n / 10, answer, 0.05)
    assert scope.ready_at(102, "/", "") > 150


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/v2/users/17/posts", "/v2/users/*/posts"),
        ("/botAAHdqTcvCHvGWJxfSeofSAs/getMe", "/*/getMe"),
        ("/a/b/c/d/e/f", "/a/b/c/d"),
        ("", "/"),
    ],
)
def test_routes_leave_out_ids_and_keys(path, route):
    assert route_of(path) == route


def test_a_site_of_endless_paths_keeps_bounded_state():
    scope = new_scope()
    for n in range(3000):
        name = "/" + "".join("abcdefghij"[int(digit)] for digit in str(n))
        passed(scope, take(scope, n, name), n + 0.1, counted(5000, 5000 + n), 0.1)
    assert len(scope.stated.budgets.routes.known) < 100
    assert len(scope.stated.budgets.counters) <= 128
