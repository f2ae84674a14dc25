"""The scopes of a running crawl: which one a request belongs to, and forgetting idle ones.

A request's scope is its origin, or the name that the user gave it. A key or a proxy whose counts
prove to be its own becomes a part, with a scope of its own. All scopes share the network's circuit,
and those of one domain the domain's.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from scrapy_resilience.bounded import trim
from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.crawl.wording import described
from scrapy_resilience.origins import ByHost, domain_of
from scrapy_resilience.policy.bans import Bans
from scrapy_resilience.policy.circuit import Circuit, Tier
from scrapy_resilience.policy.limits import Ration, Window
from scrapy_resilience.policy.rules import ScopeRules
from scrapy_resilience.policy.scope import Scope
from scrapy_resilience.policy.stated.members import proxy_in

#: Idle scopes that keep what they have learnt, and parts that are remembered.
MAX_IDLE, MAX_PARTS = 256, 4096


class Directory:
    def __init__(self, rules: ScopeRules, limits: ByHost[tuple[Window, ...]]) -> None:
        self.rules = rules
        #: Every proxy is a part from the start.
        self.per_address = False
        #: Told of each scope that is made.
        self.on_new: Callable[[LiveScope], None] = lambda scope: None
        #: It rises whenever requests may have come to belong to another scope.
        self.version = 0
        self._limits = limits
        self._all: dict[str, LiveScope] = {}
        self._idle: OrderedDict[str, None] = OrderedDict()
        #: By a scope's name and an identity, the name of the part.
        self._parts: dict[tuple[str, str], str] = {}
        self._network = Circuit(Tier.NETWORK, "the network", Bans())
        self._domains: WeakValueDictionary[str, Circuit] = WeakValueDictionary()
        #: The user's limits, whose counts outlast idle scopes: by origin, or by a wildcard's entry.
        self._rations: dict[str | int, Ration] = {}
        #: By origin, the Crawl-delay that is kept to.
        self._delays: dict[str, Ration] = {}

    def __iter__(self) -> Iterator[LiveScope]:
        return iter(list(self._all.values()))

    @property
    def is_divided(self) -> bool:
        """Some requests may have another scope than that of their origin or chosen name."""
        return bool(self.version or self.per_address)

    def find(self, name: str) -> LiveScope | None:
        return self._all.get(name)

    def home(self, name: str, origin: str) -> LiveScope:
        """The scope of a request's origin or chosen name, whatever key or route it has."""
        scope = self._all.get(name)
        if scope is None:
            scope = self._add(name, Scope(name, self.rules, self._shared(name)))
            self._set_limits(scope, origin)
        elif self._idle:
            self._idle.pop(name, None)
        return scope

    def resolve(self, place: Place) -> LiveScope:
        scope = self.home(place.home, place.origin)
        if self.per_address and (proxy := proxy_in(place.identity)):
            scope = self._part_named(scope, f"{scope.name} via {proxy}", own_limits=True)
        if self._parts and (name := self._parts.get((scope.name, place.identity))):
            scope = self._part_named(scope, name)
        return scope

    def _shared(self, name: str) -> tuple[Circuit, ...]:
        """A host for which the user has stated a limit answers for no other."""
        domain = None if self._limits and self._limits.all(name) else domain_of(name)
        if domain is None:
            return (self._network,)
        circuit = self._domains.get(domain)
        if circuit is None:
            circuit = self._domains[domain] = Circuit(Tier.DOMAIN, f"*.{domain}", Bans())
        return self._network, circuit

    def sharing_circuit(self, name: str) -> list[LiveScope]:
        return [scope for scope in self._all.values() if name in scope.policy.shared_names]

    def _add(self, name: str, policy: Scope, whole: LiveScope | None = None) -> LiveScope:
        scope = self._all[name] = LiveScope(name, policy, whole=whole.name if whole else None)
        scope.feeders = {whole.name} if whole else None
        self.on_new(scope)
        return scope

    def _part_named(self, whole: LiveScope, name: str, *, own_limits: bool = False) -> LiveScope:
        self._idle.pop(whole.name, None)  # its parts are found through it
        self._idle.pop(name, None)
        return self._all.get(name) or self._add(
            name, whole.policy.fork(own_limits=own_limits), whole
        )

    def _set_limits(self, scope: LiveScope, origin: str) -> None:
        kept = self._delays.get(origin)
        if not (self._limits or kept):
            return
        share, rations = 1 - self.rules.reserve, [kept] if kept else []
        if own := self._limits.exact(origin, scope.name):
            ration = Ration(tuple(window.share(share) for window in own))
            is_named = scope.name != origin  # there may be no end of names
            rations.append(ration if is_named else self._rations.setdefault(origin, ration))
        for entry in self._limits.wildcards(origin):
            ration = Ration(tuple(window.share(share) for window in entry))
            rations.append(self._rations.setdefault(id(entry), ration))
        scope.policy.keep_to(tuple(rations))

    def set_crawl_delay(self, origin: str, seconds: float) -> None:
        self._delays.setdefault(origin, Ration(())).windows = (Window(1, seconds),)
        if scope := self.find(origin):
            self._set_limits(scope, origin)

    def set_apart(self, whole: LiveScope, member: str, policy: Scope) -> LiveScope:
        name = f"{whole.name} {described(member)}"
        self.assign(whole, member, name)
        if part := self._all.get(name):
            part.policy = policy
            return part
        return self._add(name, policy, whole)

    def assign(self, whole: LiveScope, member: str, name: str | None) -> None:
        """Send a member to a part, or with None back to the whole."""
        self._parts.pop((whole.name, member), None)
        whole.partings += 1
        self.version += 1
        if name:
            self._parts[whole.name, member] = name
            trim(self._parts, MAX_PARTS)

    def parts_of(self, whole: LiveScope, most: int) -> list[LiveScope]:
        """The latest ones."""
        latest = zip(range(most), reversed(self._parts.items()), strict=False)
        names = dict.fromkeys(name for _, ((of, _), name) in latest if of == whole.name)
        return [self._all[name] for name in names if name in self._all]

    def sharing(self, part: LiveScope, identity: str) -> list[str]:
        """The identities in a part besides its first, if ``identity`` is one of the part's."""
        whole = part.whole or ""
        if not part.is_shared or self._parts.get((whole, identity)) != part.name:
            return []
        members = (member for (_, member), name in self._parts.items() if name == part.name)
        return [member for member in members if f"{whole} {described(member)}" != part.name]

    def take_back(self, whole: LiveScope, part: LiveScope) -> bool:
        """False if the user has set it apart."""
        members = [member for (_, member), name in self._parts.items() if name == part.name]
        for member in members:
            self.assign(whole, member, None)
        return bool(members)

    def release(self, scope: LiveScope) -> None:
        """Note that the scope may have become idle."""
        if not scope.is_idle:
            return
        if self._all.get(scope.name) is scope:
            self._idle[scope.name] = None
        if scope.whole and (whole := self._all.get(scope.whole)):
            self.release(whole)
        for _ in range(min(2, len(self._idle) - MAX_IDLE)):
            name, _ = self._idle.popitem(last=False)
            idle = self._all[name]
            if idle.is_idle and idle.policy.is_waiting(clock.now()) and len(self._idle) < MAX_PARTS:
                self._idle[name] = None
            elif idle.is_idle:
                del self._all[name]
