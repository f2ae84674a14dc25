"""Which of a host's budgets each route draws on."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

#: A path segment that is long or has a digit is an ID or a key, unless it is a version.
ID_SEGMENT = re.compile(r"/(?!v\d+(?:/|$))(?:[^/\d]*\d|[^/]{20})[^/]*")
#: Many applications have one path, and name what is asked for in one of these query fields.
ACTION_FIELD = re.compile(
    r"(?:^|&)((?:do|act|action|cmd|op|task|route|controller|module|view|mode)=[A-Za-z_/.]{1,19})(?:&|$)"
)
MAX_ROUTES = 48
ROBOTS_TXT = "/robots.txt"
#: What tells one counter from another: its owning route, the server's bucket, its name and size.
Key = tuple[str, str | None, str, float | None]


def route_of(path: str, query: str = "") -> str:
    """``/v2/users/17/posts`` gives ``/v2/users/*/posts``. ``id=7&do=edit`` adds ``?do=edit``."""
    route = "/".join(ID_SEGMENT.sub("/*", path[:200]).split("/", 5)[:5]) or "/"
    action = query and ACTION_FIELD.search(query)
    return f"{route}?{action[1]}" if action else route


@dataclass(slots=True)
class Route:
    #: Keys of the counters that its responses show.
    counters: list[Key] = field(default_factory=list)
    #: Its own name where it is counted apart from the host's other routes, else "".
    owner: str = ""
    answered: int = 0
    #: Successes in a row that left out one of its counters.
    misses: int = 0
    refused: bool = False
    #: Each of its pages so far has come with ``Retry-After``.
    always_hints: bool = True


@dataclass(slots=True)
class Routes:
    known: dict[str, Route] = field(default_factory=dict)

    def name(self, route: str) -> str:
        """On a site of endless paths, new ones are known by their first segment, then by none."""
        if route in self.known or len(self.known) < MAX_ROUTES:
            return route
        first = "/".join(route.split("/", 2)[:2])
        return first if first in self.known or len(self.known) < 2 * MAX_ROUTES else ""

    def any_name(self) -> str:
        """A route that stands for all, where they share their budget."""
        return max(self.known, key=lambda name: len(self.known[name].counters), default="")

    def find(self, name: str) -> Route | None:
        """The route, or for a new one the most similar route that has been answered."""
        if route := self.known.get(name):
            return route
        parts = name.split("/")

        def likeness(other: str) -> tuple[int, bool]:
            pairs = zip(parts, other.split("/"), strict=False)
            common = next((n for n, (a, b) in enumerate(pairs) if a != b), len(parts))
            return common, bool(self.known[other].counters)

        return self.known[max(self.known, key=likeness)] if self.known else None

    def add(self, name: str) -> Route:
        if name not in self.known:
            similar = self.find(name) if any(r.owner for r in self.known.values()) else None
            same_start = similar and similar.owner.split("/")[:2] == name.split("/")[:2]
            self.known[name] = Route(owner=similar.owner if similar and same_start else "")
        return self.known[name]
