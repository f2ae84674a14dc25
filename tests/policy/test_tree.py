"""Which circuit a run of failures opens, and whose requests that holds back."""

import pytest

from scrapy_resilience import Diagnosis, Kind
from scrapy_resilience.policy.bans import Bans
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.exchange import Purpose
from scrapy_resilience.policy.routes import MAX_ROUTES
from scrapy_resilience.policy.scope import Scope
from scrapy_resilience.policy.stated.members import MAX_MEMBERS
from scrapy_resilience.policy.tree import Tree
from tests.policy.simulation import GUARDED, answer_of

OK = Diagnosis(kind=Kind.OK, status=200)
BROKEN = Diagnosis(kind=Kind.TRANSIENT, status=500)
UNREACHABLE = Diagnosis(kind=Kind.TRANSIENT, code="refused", never_sent=True)


class Hosts:
    """Four hosts of one domain, each of which has served a page on two routes."""

    def __init__(self):
        shared = Circuit(Tier.NETWORK, "network", Bans()), Circuit(Tier.DOMAIN, "domain", Bans())
        self.scopes = [Scope(f"host {n}", GUARDED, shared) for n in range(4)]
        self.now = 1000.0
        for host in range(4):
            self.send(OK, host=host).send(OK, "/b", host=host)

    def send(self, diagnosis, route="/a", identity="", host=0, times=1):
        for _ in range(times):
            scope, self.now = self.scopes[host], self.now + 0.02
            permit = scope.admit(self.now - 0.01, route, identity, Purpose.PAGE, 0.5, 0)
            scope.record(permit, self.now, answer_of(diagnosis, 0.01))
        return self

    def shut(self, route="/a", identity="", host=0):
        """The tiers whose closures hold such a request back."""
        scope = self.scopes[host]
        scope.advance(self.now)
        return [c.tier for c in scope.tree.in_force(route, identity) if c.breaker.closure]


@pytest.fixture
def hosts():
    return Hosts()


def test_a_run_on_one_route_opens_that_route_alone(hosts):
    hosts.send(BROKEN, times=5)
    assert (hosts.shut("/a"), hosts.shut("/b"), hosts.shut(host=1)) == ([Tier.ROUTE], [], [])


def test_pages_of_another_route_do_not_hide_that_run(hosts):
    for _ in range(5):
        hosts.send(OK, "/b").send(BROKEN)
    assert (hosts.shut("/a"), hosts.shut("/b")) == ([Tier.ROUTE], [])


def test_a_run_across_routes_opens_the_host(hosts):
    hosts.send(BROKEN, times=3).send(BROKEN, "/b", times=2)
    assert (hosts.shut("/c"), hosts.shut(host=1)) == ([Tier.SCOPE], [])


def test_a_closure_moves_up_when_another_route_fails_alike(hosts):
    hosts.send(BROKEN, times=5).send(BROKEN, "/b")
    assert hosts.shut("/a") == hosts.shut("/c") == [Tier.SCOPE]


def test_but_not_once_another_route_has_been_served(hosts):
    hosts.send(BROKEN, times=5).send(OK, "/b").send(BROKEN, "/b")
    assert (hosts.shut("/a"), hosts.shut("/b")) == ([Tier.ROUTE], [])


def test_a_run_of_one_key_among_several_opens_that_key_alone(hosts):
    hosts.send(OK, identity="good|").send(BROKEN, identity="bad|", times=5)
    assert (hosts.shut("/b", "bad|"), hosts.shut("/a", "good|")) == ([Tier.IDENTITY], [])


@pytest.mark.parametrize(
    ("failure", "failing", "shut"),
    [(BROKEN, 2, []), (BROKEN, 3, [Tier.DOMAIN]), (UNREACHABLE, 3, [Tier.NETWORK])],
)
def test_it_takes_three_hosts_to_hold_back_a_fourth(hosts, failure, failing, shut):
    for number in range(5):
        hosts.send(failure, host=number % failing)
    assert hosts.shut(host=3) == shut


def test_endless_routes_and_keys_keep_bounded_state():
    tree = Tree(())
    for number in range(8 * max(MAX_ROUTES, MAX_MEMBERS)):
        tree.path(f"/{number}", f"{number}|")
    assert len(tree.branches) <= 4 * MAX_ROUTES + 1
    assert len(tree.identities) == MAX_MEMBERS
