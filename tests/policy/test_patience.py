"""How long a closure is waited for."""

from dataclasses import fields, replace

import pytest

from scrapy_resilience.policy.exchange import Look
from scrapy_resilience.policy.patience import Evidence, Situation, patience
from scrapy_resilience.policy.rules import ScopeRules

BAN, OUTAGE = 5000, 1000
RULES = ScopeRules(ban_patience=BAN, outage_patience=OUTAGE)
FLAGS = [field.name for field in fields(Evidence) if field.name != "look"]
#: Unless a case says "not": much is at stake, on a route that has always worked.
USUAL = {"crawl_worked", "worked"}
CASES = {
    "refusal": BAN,
    "refusal, few": BAN,
    "refusal, few, canary_passed": 70,
    "refusal, few, canary_passed, closes": BAN,
    "refusal, told, not worked, not crawl_worked": BAN,
    "refusal, not worked, not crawl_worked": 300,
    "outage": OUTAGE,
    "outage, few": 30,
    "outage, few, canary_failed": OUTAGE,
    "outage, chain, canary_passed": 300,
    "refusal, told, apart": 30,
    "outage, shared": OUTAGE,
    "outage, shared, canary_passed": 30,
    "outage, own": 0,
    "outage, own, canary_failed": OUTAGE,
    "outage, not worked, not crawl_worked": 300,
    "outage, not worked": 300,
    "outage, not worked, apart": 30,
    "silence": OUTAGE,
    "silence, closes": BAN,
    "silence, not worked, not crawl_worked": 70,
    "silence, not worked": 30,
    "denial": 300,
    "denial, few": 0,
    "denial, canary_failed": BAN,
    "denial, canary_failed, few": 300,
    "denial, closes, few": BAN,
    "denial, not worked": 0,
    "barren": 70,
    "missing": 30,
}


def evidence(case):
    look, *words = case.split(", ")
    assert {word.removeprefix("not ") for word in words} <= set(FLAGS)
    flags = {name: name in {*words, *USUAL} and f"not {name}" not in words for name in FLAGS}
    return Evidence(look=Look(look), **flags)


@pytest.mark.parametrize("case", CASES)
def test_patience_follows_the_evidence_and_the_stake(case):
    assert patience(evidence(case), RULES) == CASES[case]


def test_every_row_decides_some_case():
    assert {evidence(case).situation for case in CASES} == set(Situation)


def test_the_users_shorter_patience_holds_in_every_case():
    rules = replace(RULES, ban_patience=2, outage_patience=2)
    assert max(patience(evidence(case), rules) for case in CASES) == 2
