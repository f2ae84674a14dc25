"""Counting a run's pages and items as they come, in bounded memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from itemadapter import ItemAdapter

from scrapy_resilience.history.harvest import Harvest, RouteCounts, wider

#: Routes that are counted apart during a run. Each wider kind of route gets as many again.
MAX_COUNTED = 1000
MAX_KINDS, MAX_NAMES = 20, 200
#: After so many items of a kind, only one in ``STRIDE`` is looked into, and stands for the others.
#: A prime, so that it falls on every place of a page in turn.
ALL_ITEMS, STRIDE = 500, 23
#: A route's items have differed if so many have, and this share of them.
DIFFERED, DIFFERED_SHARE = 5, 0.8
#: Once so many have, an item is compared whole only if one field fails to tell it from the last.
PLAINLY_DIFFER = 50

_EMPTIABLE = (bytes, list, dict, tuple, set, frozenset)
_PLAIN = frozenset({str, int, float, bool, type(None)})


@dataclass(slots=True)
class _Likeness:
    """How the first items of a route's pages follow each other."""

    url: str = ""
    values: list[object] = field(default_factory=list)
    pairs: int = 0
    differed: int = 0
    #: Items in a row that are alike.
    run: int = 0
    #: The places of the values that have told items apart.
    telling: set[int] = field(default_factory=set)
    #: The field that is compared alone, for as long as it differs, and its last value.
    sentinel: Any = None
    last: object = None

    def add(self, url: str, fields: Mapping[Any, Any], counts: RouteCounts) -> None:
        before, self.url = self.url, url
        self.pairs += 1
        if self.sentinel is None:
            self._compare(before, fields, counts)
            return
        last, self.last = self.last, _comparable(fields.get(self.sentinel))
        if _differ(last, self.last, before, url):
            self.differed += 1
        else:  # These two may begin a run, which the next item will show.
            self.sentinel, self.values, self.run = None, _values(fields), 2

    def _compare(self, before: str, fields: Mapping[Any, Any], counts: RouteCounts) -> None:
        earlier, self.values = self.values, _values(fields)
        if len(earlier) != len(self.values):
            self.differed, self.run = self.differed + 1, 1
            return
        pairs = enumerate(zip(earlier, self.values, strict=True))
        if places := [n for n, (old, new) in pairs if _differ(old, new, before, self.url)]:
            self.telling.update(places[:MAX_NAMES])
            if self.differed >= PLAINLY_DIFFER and self.run == 1:
                place = min(places, key=lambda n: type(self.values[n]) not in _PLAIN)
                self.sentinel, self.last = list(fields)[place], self.values[place]
            self.differed, self.run = self.differed + 1, 1
            return
        self.run += 1
        counts.alike += 1
        had_differed = self.differed > max(DIFFERED, DIFFERED_SHARE * (self.pairs - self.run))
        if had_differed and not self._only_measures_agree(earlier):
            counts.streak = max(counts.streak, self.run)

    def _only_measures_agree(self, earlier: list[object]) -> bool:
        """Whether both have their own name, and share only such numbers as a size or a price.

        A notice in a page's place gives a text or nothing where the items had differed.
        """
        shared = [value for place, value in enumerate(self.values) if place in self.telling]
        return earlier != self.values and all(type(v) in (int, float) and v for v in shared)


class Census:
    def __init__(self) -> None:
        self.routes: dict[str, RouteCounts] = {}
        self._likeness: dict[str, _Likeness] = {}
        #: By kind of item: how many came, how many the fields were counted for, and those counts.
        self._seen: dict[str, int] = {}
        self._kinds: Counter[str] = Counter()
        self._filled: dict[str, dict[Any, int]] = {}

    def name(self, route: str) -> str:
        """Under which name the route's pages are counted."""
        if route not in self.routes:
            for level, name in enumerate((route, *wider(route)), 1):
                if name in self.routes or len(self.routes) < level * MAX_COUNTED:
                    self.routes.setdefault(name, RouteCounts())
                    return name
        return route

    def page(self, name: str, items: int, requests: int, *, again: bool) -> None:
        """``again`` is for a page that has been counted, when it gave nothing."""
        counts = self.routes[name]
        counts.pages += not again
        if items:
            counts.items += items
            counts.with_items += 1
        if items or requests:
            counts.with_output += 1

    def item(self, item: Any, callback: str) -> None:
        kind = callback if type(item) is dict else type(item).__name__
        seen = self._seen.get(kind, 0) + 1
        if seen == 1 and len(self._seen) >= MAX_KINDS:
            return
        self._seen[kind] = seen
        if seen > ALL_ITEMS and (seen - ALL_ITEMS) % STRIDE:
            return
        weight, filled = STRIDE if seen > ALL_ITEMS else 1, self._filled.setdefault(kind, {})
        names = [name for name, value in _fields(item).items() if _is_filled(value)]
        self._kinds[kind] += weight
        for name in names:
            if name in filled or len(filled) < MAX_NAMES:
                filled[name] = filled.get(name, 0) + weight

    def first_item(self, name: str, url: str, item: Any) -> None:
        if len(fields := _fields(item)) < 2:  # A URL alone is like nothing.
            return
        counts = self.routes[name]
        # Where each page has a path of its own, they are compared with their neighbours.
        key = name if counts.with_items else wider(name)[0]
        likeness = self._likeness.get(key)
        if likeness is None:
            if len(self._likeness) >= MAX_COUNTED:
                return
            likeness = self._likeness[key] = _Likeness()
        likeness.add(url, fields, counts)

    def harvest(self) -> Harvest:
        """Without its total."""
        filled = {
            kind: Counter({str(name)[:60]: count for name, count in counts.items()})
            for kind, counts in self._filled.items()
        }
        return Harvest(routes=self.routes, kinds=+self._kinds, filled=filled)


def _fields(item: Any) -> Any:
    return item if type(item) is dict else ItemAdapter(item)


def _is_filled(value: object) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    return bool(value) if isinstance(value, _EMPTIABLE) else value is not None


def _differ(old: object, new: object, old_url: str, new_url: str) -> bool:
    """In more than what their URLs say."""
    return old != new and not (str(old) in old_url and str(new) in new_url)


def _values(fields: Mapping[Any, Any]) -> list[object]:
    return list(map(_comparable, fields.values()))


def _comparable(value: object) -> object:
    """Keeps nothing alive, and cannot change later. A time may be that of the scraping."""
    if type(value) in _PLAIN:
        return value
    if type(value) is list and len(value) == 1 and type(value[0]) in _PLAIN:
        return value[0]  # As an item loader gives it.
    # In a tuple, lest it be taken for a number of the item's.
    return None if isinstance(value, date) else (hash(repr(value)),)
