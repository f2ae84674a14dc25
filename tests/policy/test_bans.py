"""The budget for bans."""

import pytest

from scrapy_resilience.policy.bans import Bans


def after(*lengths, has_account=False):
    bans = Bans(has_account=has_account)
    for length in lengths:
        bans.met(length)
    return bans


@pytest.mark.parametrize(("has_account", "most"), [(False, 2), (True, 1)])
def test_no_gain_is_worth_a_ban_beyond_the_budget(has_account, most):
    assert after(*[60] * (most - 1), has_account=has_account).worth(1e6, 0.9, 60) > 0
    assert after(*[60] * most, has_account=has_account).worth(1e6, 0.9, 60) == 0


def test_an_experiment_that_risks_no_ban_is_always_allowed():
    assert after(60, 60, 60).worth(100, 0.5, 0) == 50


def test_a_ban_costs_more_than_its_seconds():
    assert after().worth(60, 0.5, 60) < 0 < after().worth(120, 0.5, 60)


def test_bans_that_grow_are_told_from_those_that_only_vary():
    assert after(60, 120, 60).growing
    assert not after(60, 80, 30).growing
