"""What a crawl got, as counts. It holds no value of any item."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, field

#: What a harvest keeps by name. Smaller routes are counted together.
MAX_ROUTES, MAX_FIELDS = 50, 100
#: So many paths with one page each are the pages of one route, as ``/product/blue-shirt`` is.
SIBLINGS = 3
#: The route of all that has no other.
REST = "*"


@dataclass(slots=True)
class RouteCounts:
    pages: int = 0
    items: int = 0
    #: Pages that gave an item, and those that gave an item or a request.
    with_items: int = 0
    with_output: int = 0
    #: Pages whose item was like the one before in all but its URL.
    alike: int = 0
    #: The longest run of those that came after items had differed.
    streak: int = 0

    def __add__(self, other: RouteCounts) -> RouteCounts:
        return RouteCounts(
            self.pages + other.pages,
            self.items + other.items,
            self.with_items + other.with_items,
            self.with_output + other.with_output,
            self.alike + other.alike,
            max(self.streak, other.streak),
        )


@dataclass(slots=True, kw_only=True)
class Harvest:
    #: The items that passed the pipelines.
    items: int = 0
    #: By host and route, as in ``shop.example/product/*``.
    routes: dict[str, RouteCounts] = field(default_factory=dict)
    #: By kind of item: how many there were, and how many of them had each field filled.
    kinds: Counter[str] = field(default_factory=Counter)
    filled: dict[str, Counter[str]] = field(default_factory=dict)
    #: Requests that were answered with 404 or 410.
    gone: int = 0
    #: Every start URL led off the site.
    moved: bool = False

    @property
    def pages(self) -> int:
        return sum(route.pages for route in self.routes.values())

    @property
    def yielded(self) -> int:
        return sum(route.items for route in self.routes.values())

    def route(self, name: str) -> RouteCounts:
        return self.routes.get(name) or RouteCounts()

    def add(self, other: Harvest, masked: Callable[[str], str]) -> dict[str, str]:
        """Take in a run's counts, and return what each of its routes is called here.

        ``masked`` makes a name fit to be stored.
        """
        self.items += other.items
        self.gone += other.gone
        self.moved |= other.moved
        self.kinds += other.kinds
        for kind, filled in other.filled.items():
            both = self.filled.get(kind, Counter()) + Counter(
                {masked(n): c for n, c in filled.items()}
            )
            self.filled[kind] = Counter(dict(both.most_common(MAX_FIELDS)))
        routes = _renamed([*self.routes.items(), *other.routes.items()], {})
        names = {route: masked(name) for route, name in _fold(routes).items()}
        self.routes = _renamed(routes.items(), names)
        return names

    def to_json(self) -> str:
        routes = {name: astuple(counts) for name, counts in self.routes.items()}
        values = {"items": self.items, "routes": routes, "kinds": self.kinds, "filled": self.filled}
        return json.dumps(values | {"gone": self.gone, "moved": self.moved}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Harvest:
        """Raises ValueError if it is damaged."""
        try:
            values = json.loads(text)
            return cls(
                items=int(values["items"]),
                routes={name: RouteCounts(*map(int, n)) for name, n in values["routes"].items()},
                kinds=_counter(values["kinds"]),
                filled={kind: _counter(filled) for kind, filled in values["filled"].items()},
                gone=int(values["gone"]),
                moved=bool(values["moved"]),
            )
        except (LookupError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(repr(error)) from error


def _counter(counts: Mapping[str, int]) -> Counter[str]:
    return Counter({name: int(count) for name, count in counts.items()})


def wider(route: str) -> tuple[str, str, str]:
    """Ever wider routes that hold this one: those of its first segment, its host, and all."""
    if route == REST:
        return REST, REST, REST
    host, _, path = route.partition("/")
    first, _, rest = path.partition("?")[0].partition("/")
    return f"{host}/{first}/*" if rest and first != "*" else f"{host}/*", f"{host}/*", REST


def _renamed(
    routes: Iterable[tuple[str, RouteCounts]], names: Mapping[str, str]
) -> dict[str, RouteCounts]:
    summed: dict[str, RouteCounts] = {}
    for route, counts in routes:
        name = names.get(route, route)
        summed[name] = summed[name] + counts if name in summed else counts
    return summed


def _fold(routes: Mapping[str, RouteCounts]) -> dict[str, str]:
    """A name for each route, so that few are left, and the same ones in each run."""
    names = {route: route for route in routes}
    for level in range(2):
        now = _renamed(routes.items(), names)
        lone = {name: wider(name)[level] for name, counts in now.items() if counts.pages <= 1}
        siblings = Counter(lone.values())
        up = {name: to for name, to in lone.items() if siblings[to] >= SIBLINGS or to in now}
        names = {route: up.get(name, name) for route, name in names.items()}
    for level in range(3):
        now = _renamed(routes.items(), names)
        if len(now) > MAX_ROUTES:
            ranked = sorted(now, key=lambda name: (-now[name].items, -now[name].pages, name))
            kept = set(ranked[: MAX_ROUTES - 1 if level == 2 else MAX_ROUTES // 2])
            names = {r: name if name in kept else wider(name)[level] for r, name in names.items()}
    return names
