import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.http import Response

from scrapy_resilience import Diagnosis, Kind, RateLimit, diagnose
from scrapy_resilience.monitoring.forecast import Pace, forecast
from scrapy_resilience.monitoring.progress import lines, warning
from scrapy_resilience.monitoring.survey import Overview, ScopeStatus
from scrapy_resilience.policy.exchange import Answer, Purpose
from scrapy_resilience.policy.limits import Window
from scrapy_resilience.policy.scope import Scope
from tests.policy.simulation import answer_of, new_scope, simulate
from worlds.limiters import Fixed, Moving

NOW, DAY = 1_780_000_000.0, 86400
INSTANT = Pace(concurrency=1e9)


def scope_with(*windows, given=(), **rules):
    scope = new_scope(*given, **rules)
    if windows:
        answer(scope, "/item", *windows)
    return scope


def answer(scope, route, *windows, bucket=None):
    diagnosis = Diagnosis(kind=Kind.OK, windows=windows, rate_limit=windows[0], bucket=bucket)
    permit = scope.admit(NOW - 0.01, route, "", Purpose.PAGE, 0.5, 0)
    scope.record(permit, NOW, Answer(diagnosis, 0.01))


def foresee(scope, backlog, now, pace):
    return forecast(scope.snapshot(backlog, now), now, pace)


def line_of(found, waiting):
    status = ScopeStatus(
        name="api", waiting=waiting, paused=True, cause="", conclusion="", forecast=found
    )
    (line,) = lines(Overview(NOW, [status], busy=1), 0)
    return line


def done_in(scope, backlog, pace=INSTANT, now=NOW):
    backlog = backlog if isinstance(backlog, dict) else {"/item": backlog}
    finish_at = foresee(scope, backlog, now, pace).finish_at
    return finish_at and pytest.approx(finish_at - now, abs=2)


@pytest.mark.parametrize(("waiting", "seconds"), [(10, 0), (11, 600), (510, 600), (511, 4200)])
def test_the_finish_is_in_the_window_that_takes_the_last_request(waiting, seconds):
    assert done_in(scope_with(RateLimit(500, 10, 600, 3600)), waiting) == seconds


def test_a_download_delay_counts_where_it_is_slower_than_the_limit():
    assert done_in(scope_with(RateLimit(500, 499, 60, 60)), 100, Pace(delay=3)) == 300


def test_the_reserve_and_even_pacing_slow_the_estimate():
    window = RateLimit(100, 99, 60, 60)
    assert done_in(scope_with(window, reserve=0.5), 199) == 180
    assert done_in(scope_with(window, even=True), 50) == 30


def test_a_short_window_paces_the_last_of_a_long_one():
    scope = scope_with(RateLimit(1000, 0, 600, 3600, "h"), RateLimit(10, 9, 10, 10, "s"))
    assert done_in(scope, 100) == 690


def test_a_given_limit_is_known_before_any_answer():
    assert done_in(scope_with(given=[Window(100, 60)]), 1000) == 540


def test_routes_with_budgets_of_their_own_run_side_by_side():
    scope = scope_with()
    answer(scope, "/item", RateLimit(100, 0, 60, 60), bucket="core")
    answer(scope, "/search", RateLimit(10, 0, 60, 60), bucket="search")
    backlog = {"/item": 200, "/search": 30}
    assert done_in(scope, backlog) == 180
    assert foresee(scope, backlog, NOW, INSTANT).budget.limit == 10


def test_a_count_from_a_window_that_is_over_is_not_shown():
    found = foresee(scope_with(RateLimit(50, 0, 10, 60)), {}, NOW + 30, INSTANT)
    assert (found.budget.remaining, found.finish_at) == (50, None)


def test_no_finish_is_made_up_for_an_unknown_window_or_an_open_breaker():
    assert done_in(scope_with(RateLimit(50, 5)), 100) is None
    scope = scope_with(RateLimit(50, 5, 10, 60))
    outage = answer_of(Diagnosis(kind=Kind.TRANSIENT, status=500), 0.01)
    for now in range(int(NOW) + 1, int(NOW) + 14):
        scope.record(scope.admit(now - 0.01, "/item", "", Purpose.PAGE, 0.5, 0), now, outage)
    found = foresee(scope, {"/item": 100}, now, INSTANT)
    assert (found.breaker, found.finish_at) == ("open", None)
    assert now < found.probe_at == scope.open_at(now)


@pytest.mark.parametrize(
    "window", [RateLimit(1000, 300, 50_000), RateLimit(1000, 300, None, 30 * DAY)]
)
def test_a_queue_that_does_not_fit_in_a_long_quota(window):
    assert foresee(scope_with(window), {"/item": 300}, NOW, INSTANT).shortfall is None
    found = foresee(scope_with(window), {"/item": 301}, NOW, INSTANT)
    assert (found.shortfall.fitting, found.shortfall.stops, found.finish_at) == (300, True, None)


def test_a_quota_that_resets_soon_gives_one_more_day():
    scope = scope_with(RateLimit(1000, 5, 600, DAY))
    assert foresee(scope, {"/item": 1005}, NOW, INSTANT).shortfall is None
    assert foresee(scope, {"/item": 1006}, NOW, INSTANT).shortfall.fitting == 1005


def test_a_quota_that_the_crawl_may_wait_out_or_is_too_slow_to_spend():
    window = RateLimit(1000, 999, DAY, DAY)
    patient = foresee(scope_with(window, max_wait=2 * DAY), {"/item": 1500}, NOW, INSTANT)
    assert "The rest will wait" in warning(patient.shortfall, NOW, kept=False)
    assert patient.finish_at == pytest.approx(NOW + DAY, abs=5)
    assert foresee(scope_with(window), {"/item": 5000}, NOW, Pace(delay=100)).shortfall is None


@pytest.mark.parametrize(
    "window",
    [RateLimit(0, 0, 0, 0), RateLimit(None, 0, 1e15), RateLimit(1, 0, 1, 1e15), RateLimit(5, 9, 1)],
)
def test_odd_counts_still_give_a_line(window):
    found = foresee(scope_with(window, max_wait=1e18), {None: 10**6}, NOW, Pace())
    assert "1,000,000 waiting" in line_of(found, 10**6)


ODD = st.sampled_from(["0", "1", "0.001", "60", "-5", "1e9", "9" * 15, "9" * 400, "inf", "nan"])


@given(st.lists(st.tuples(ODD, ODD, ODD, ODD), min_size=1, max_size=3), st.booleans())
def test_no_header_breaks_the_forecast(answers, even):
    scope = scope_with(even=even, max_wait=1e18)
    for limit, left, reset, length in answers:
        headers = {"RateLimit-Limit": limit, "RateLimit-Remaining": left, "RateLimit-Reset": reset}
        headers["RateLimit-Policy"] = f"{limit};w={length}"
        if windows := diagnose(Response("https://api.example", headers=headers), NOW).windows:
            answer(scope, "/item", *windows)
    found = foresee(scope, {None: 1000}, NOW + 1, Pace())
    assert found.finish_at is None or found.finish_at >= NOW
    assert "1,000 waiting" in line_of(found, 1000)


def test_a_healthy_scope_is_not_reported():
    assert not scope_with().is_notable(NOW)
    assert scope_with(RateLimit(5, 4, 1)).is_notable(NOW)


class Watched(Scope):
    """Forecasts before every hundredth request."""

    def admit(self, now, route, identity, purpose, chance, backlog):
        if (backlog + 1) % 100 == 0:
            self.estimates.append((now, foresee(self, {route: backlog + 1}, now, Pace())))
        return super().admit(now, route, identity, purpose, chance, backlog)


@pytest.mark.parametrize("style", ["epoch", "seconds", "exact"])
@pytest.mark.parametrize(("limiter", "limit", "length"), [(Fixed, 500, 3600), (Moving, 60, 60)])
def test_estimates_come_true_in_a_simulated_crawl(limiter, limit, length, style):
    scope = new_scope(kind=Watched)
    scope.estimates = []
    end = simulate(limiter(limit, length), 1050, style, scope=scope).times[-1]
    assert len(scope.estimates) == 10
    for now, found in scope.estimates:
        assert found.finish_at - now == pytest.approx(end - now, rel=0.15, abs=1)
