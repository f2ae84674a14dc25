import random

import pytest
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.http import Response
from twisted.internet.defer import CancelledError
from twisted.internet.error import DNSLookupError

from scrapy_resilience import diagnose
from scrapy_resilience.crawl.scrapy_api import UNRESOLVED_ERRORS, timeout_error
from scrapy_resilience.policy.rules import ScopeRules
from scrapy_resilience.proxies.blame import Involvement, judge_error, judge_response
from scrapy_resilience.proxies.pool import Journey, Pool
from scrapy_resilience.proxies.proxy import parse_proxy


def pool_of(names, moves=5):
    pool = Pool(names, ScopeRules(), moves, random.Random(0))
    return pool, *pool.members.values()


def failures_until_settled(pool, now, challenged=False):
    journey = Journey()
    while True:
        member = pool.choose(journey.tried)
        journey.tried.append(member.name)
        if not pool.moves_on(journey, member, "host", now, "", challenged):
            return journey


def test_proxies_take_turns_and_a_busy_one_is_passed_over():
    pool, a, *_ = pool_of("abc")
    assert [pool.choose().name for _ in range(4)] == list("abca")
    a.flying = 1
    assert [pool.choose().name for _ in range(4)] == list("bcbc")


def test_a_request_that_failed_takes_the_proxy_that_worked_last():
    pool, a, b, c = pool_of("abc")
    for now, member in enumerate([b, c, a], 1):
        pool.passed(member, "host", now)
    assert pool.choose(tried=["a"]) is c


def test_moves_are_bounded_and_stop_for_a_host_that_no_proxy_reaches():
    pool, a, *_ = pool_of("abcdefghij", moves=3)
    journeys = [failures_until_settled(pool, 1) for _ in range(4)]
    assert [len(set(journey.tried)) for journey in journeys] == [4, 4, 4, 1]
    assert not any(journey.suspects for journey in journeys)
    assert len(failures_until_settled(pool, 1, challenged=True).tried) == 2
    pool.passed(a, "host", 2)
    assert len(failures_until_settled(pool, 3).tried) == 4


@pytest.mark.parametrize(("worked_at", "tries"), [(5, 3), (1, 6)])
def test_two_proxies_settle_it_only_by_working_after_they_failed_it(worked_at, tries):
    pool, *members = pool_of("abcdef")
    for member in members:
        pool.passed(member, "elsewhere", worked_at)
    assert len(failures_until_settled(pool, 2).tried) == tries


def test_a_suspect_that_has_worked_since_is_not_convicted_unless_challenged():
    pool, a, b, c, d = pool_of("abcd")
    journey = Journey(suspects={"a": (1, "x", False), "b": (1, "y", False), "c": (1, "z", True)})
    pool.passed(b, "host", 2)
    pool.passed(c, "elsewhere", 2)
    assert pool.convicted(journey, d) == [(a, "x"), (c, "z")]


def test_strikes_count_only_while_the_host_answers_others():
    pool, a, b = pool_of("ab")
    assert not any(pool.strike(a, "host", now) for now in range(1, 20))
    benched = []
    for now in (20, 22):
        pool.passed(b, "host", now)
        benched.append(pool.strike(a, "host", now + 1))
    assert benched == [False, True]


def test_pauses_grow_while_a_proxy_flaps_and_shrink_once_it_works():
    pool, a = pool_of("a")
    pauses = []
    for successes in [1] * 12 + [10, 0]:
        pool.eject(a, 0)
        pauses.append(a.retry_at)
        pool.restore(a, 0)
        for _ in range(successes):
            pool.passed(a, "host", 1)
    assert max(pauses[0], pauses[-1]) <= 1.25
    assert pauses[-2] == 60


@pytest.mark.parametrize(("worked", "early"), [(True, False), (False, True)])
def test_a_pool_that_has_worked_is_waited_for(worked, early):
    pool, a = pool_of("a")
    if worked:
        pool.passed(a, "host", 1)
    pool.eject(a, 2)
    assert not pool.hopeless(5000)
    for _ in range(6):
        pool.probe_failed(a, 30)
    assert (pool.hopeless(30), pool.hopeless(902)) == (early, True)


@pytest.mark.parametrize(
    ("scheme", "status", "headers", "blame"),
    [
        ("http", 404, {}, Involvement.CLEAR),
        ("http", 429, {}, Involvement.CLEAR),
        ("http", 401, {}, Involvement.CLEAR),
        ("http", 503, {"Retry-After": "3"}, Involvement.CLEAR),
        ("https", 502, {}, Involvement.CLEAR),
        ("https", 407, {"Proxy-Authenticate": "Basic"}, Involvement.CLEAR),
        ("http", 407, {"Proxy-Authenticate": "Basic"}, Involvement.DEAD),
        ("http", 401, {"Server": "tinyproxy/1.11.1"}, Involvement.DEAD),
        ("http", 407, {}, Involvement.SUSPECT),
        ("http", 503, {"X-Squid-Error": "ERR_CONNECT_FAIL 111"}, Involvement.SUSPECT),
        ("http", 502, {"Proxy-Status": "gate; error=connection_refused"}, Involvement.SUSPECT),
        ("https", 429, {"x-vercel-mitigated": "challenge"}, Involvement.SUSPECT),
        ("http", 502, {}, Involvement.HINT),
        ("https", 403, {}, Involvement.HINT),
    ],
)
def test_what_a_response_says_about_its_proxy(scheme, status, headers, blame):
    response = Response(f"{scheme}://site.test/", status, headers)
    assert judge_response(response, diagnose(response), has_worked=True).blame is blame


@pytest.mark.parametrize(
    ("error", "blame", "never_sent"),
    [
        ((*UNRESOLVED_ERRORS, DNSLookupError)[0](), Involvement.DEAD, True),
        (TunnelError("[{'status': 407, 'reason': b''}]"), Involvement.DEAD, True),
        (TunnelError("[{'status': 502, 'reason': b''}]"), Involvement.SUSPECT, True),
        (timeout_error(""), Involvement.SUSPECT, False),
        (CancelledError(), Involvement.UNKNOWN, False),
    ],
)
def test_what_an_error_says_about_its_proxy(error, blame, never_sent):
    finding = judge_error(error, parse_proxy("gate.test:1"))
    assert (finding.blame, finding.diagnosis.never_sent) == (blame, never_sent)


def test_an_error_loses_the_credentials_that_it_quotes():
    error = ConnectionResetError("502, url='http://bob:hunter2@gate.test:1'")
    error.__cause__ = OSError(*error.args)
    finding = judge_error(error, parse_proxy("bob:hunter2@gate.test:1"))
    assert (str(error), error.__cause__) == ("502, url='http://gate.test:1'", None)
    assert "hunter2" not in repr(finding)
