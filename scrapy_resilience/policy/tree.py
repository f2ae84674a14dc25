"""The circuits that one scope's requests pass, and which of them a run of failures opens.

    network - domain - scope -+- route
                              +- key or proxy

The narrowest circuit that explains a run opens first, and the others' requests go on, singly. If
one of those fails alike, the closure moves up to the scope. If one passes, it is narrow.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from scrapy_resilience.policy.bans import Bans
from scrapy_resilience.policy.breaker import Closure
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.deadline import Deadline
from scrapy_resilience.policy.exchange import Fault, Look, Permit
from scrapy_resilience.policy.limits import MINUTE
from scrapy_resilience.policy.routes import MAX_ROUTES
from scrapy_resilience.policy.stated.members import MAX_MEMBERS, proxy_in
from scrapy_resilience.policy.track_record import TrackRecord

#: A domain or the network is blamed only if this many hosts fail together.
HOSTS_TOGETHER = 3


@dataclass(slots=True)
class Branch:
    """What is kept for one route."""

    circuit: Circuit
    #: The circuits of its requests, the widest first, less that of a key or proxy.
    path: tuple[Circuit, ...]
    record: TrackRecord = field(default_factory=TrackRecord)
    deadline: Deadline = field(default_factory=Deadline)


class Tree:
    __slots__ = ("active", "branches", "identities", "shared", "whole")

    def __init__(self, shared: tuple[Circuit, ...]) -> None:
        #: The network's and the domain's.
        self.shared = shared
        self.whole = Circuit(Tier.SCOPE, "", Bans())
        self.branches: dict[str, Branch] = {}
        self.identities: dict[str, Circuit] = {}
        #: Its own circuits that have a closure or a limit.
        self.active: list[Circuit] = []

    def branch(self, route: str) -> Branch:
        return self.branches.get(route) or self._grow(route)

    def _grow(self, route: str) -> Branch:
        route = route if len(self.branches) < 4 * MAX_ROUTES else ""
        circuit = Circuit(Tier.ROUTE, route, self.whole.bans)
        return self.branches.setdefault(route, Branch(circuit, (*self.shared, self.whole, circuit)))

    def path(self, route: str, identity: str) -> tuple[Circuit, ...]:
        """A request's circuits, the widest first."""
        path = self.branch(route).path
        if not identity:
            return path
        if identity not in self.identities and len(self.identities) < MAX_MEMBERS:
            self.identities[identity] = Circuit(Tier.IDENTITY, identity, self.whole.bans)
        return (*path, self.identities[identity]) if identity in self.identities else path

    def own_path(self, route: str, identity: str) -> tuple[Circuit, ...]:
        """Those of them that no other scope shares."""
        return self.path(route, identity)[len(self.shared) :]

    @property
    def is_calm(self) -> bool:
        for circuit in self.shared:
            if circuit.breaker.closure or circuit.rate or circuit.window.lesson:
                return False
        return not self.active

    def in_force(self, route: str | None, identity: str | None) -> list[Circuit]:
        """The active ones that hold for such a request. None is one that none singles out."""
        names = {Tier.SCOPE: "", Tier.ROUTE: route, Tier.IDENTITY: identity}
        own = [circuit for circuit in self.active if names[circuit.tier] == circuit.name]
        return [circuit for circuit in self.shared if circuit.is_active] + own

    def closures(self) -> list[tuple[Circuit, Closure]]:
        circuits = (*self.shared, *self.active)
        return [(c, c.breaker.closure) for c in circuits if c.breaker.closure]

    def refresh(self, *circuits: Circuit) -> None:
        """These may have become active, or ceased to be."""
        candidates = dict.fromkeys([*self.active, *circuits])
        active = (c for c in candidates if c.is_active and not c.is_shared)
        self.active = sorted(active, key=lambda circuit: circuit.tier.value)

    def owner(self, circuit: Circuit, closure: Closure) -> Circuit:
        """The circuit that a closure is put down to: the scope, for want of evidence."""
        return circuit if circuit.is_shared or closure.narrow or circuit.has_limit else self.whole

    def to_open(self, path: tuple[Circuit, ...], fault: Fault, run: int) -> Circuit | None:
        """The circuit that explains a run of this length, if there is such a run."""
        for circuit in self.shared:
            breaker = circuit.breaker
            together = breaker.is_alarming(max(run, HOSTS_TOGETHER)) and breaker.served_at
            alike = (p.scope for p in breaker.run if p.fault and p.fault.look is fault.look)
            if together and len(set(alike)) >= HOSTS_TOGETHER:
                return circuit
        own = path[len(self.shared) :]
        alarming = [c for c in own if c.breaker.is_alarming(run) and not c.breaker.closure]
        if not alarming or any(circuit.breaker.closure for circuit in path):
            return None
        return self.narrowest(own, alarming[0].breaker.run, fault)

    def narrowest(self, own: tuple[Circuit, ...], run: list[Permit], fault: Fault) -> Circuit:
        _, route, *identity = own
        personal = len(self.identities) > 1 or fault.look is Look.DENIAL
        # Silence, or a long wait, may be for one proxy alone, though no other has been seen yet.
        by_address = fault.look is Look.SILENCE or fault.told > MINUTE
        personal |= by_address and bool(proxy_in(run[0].identity))
        if identity and personal and all(p.identity == identity[0].name for p in run):
            one_route = fault.look is Look.DENIAL and self.whole.breaker.served_at > run[0].sent
            if len(self.identities) > 1 or not one_route:
                return identity[0]
        return route if all(permit.route == route.name for permit in run) else self.whole

    def widen(self, fault: Fault) -> None:
        """A request from outside a closure has failed, which may show it to be the scope's."""
        for circuit in self.active:
            closure, breaker = circuit.breaker.closure, self.whole.breaker
            if closure and not closure.narrow and closure.fault.is_like(fault):
                breaker.closure, breaker.given_up = closure, circuit.breaker.given_up
                circuit.breaker.closure = circuit.breaker.given_up = None
                self.refresh(self.whole)
                return

    def absorb(self) -> None:
        """Drop the closures that one of the domain's, or the network's, has come to explain."""
        for wide in self.shared:
            breaker = wide.breaker
            latest = breaker.closure or (breaker.past[-1] if breaker.past else None)
            until = breaker.past[-1].until if latest and not breaker.closure else float("inf")
            for circuit in self.active if latest else ():
                closure = circuit.breaker.closure
                if (
                    latest
                    and closure
                    and latest.since - 1 <= closure.since
                    and closure.opened < until
                ):
                    circuit.breaker.closure, circuit.breaker.given_up = None, None
                    circuit.breaker.run = []
                    self.refresh()
