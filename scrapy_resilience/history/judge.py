"""Whether a harvest is what its spider usually gets. Pure: it reads no clock and no file.

Two kinds of measure are judged. A share, such as that of the pages that give an item, holds from
night to night however much a site has to offer, so one earlier run is enough to know it. A volume
may vary for good reasons, and is judged by how much it has varied before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise
from statistics import median, median_high
from typing import NamedTuple

from scrapy_resilience.history.harvest import REST, Harvest, RouteCounts, wider
from scrapy_resilience.journal.tally import count_of

#: The usual runs that a run is compared with.
REMEMBERED = 28
#: Fewer runs than this have not shown a weekend, so only a volume that is constant is known.
WEEK = 7
#: How far a constant volume may range, for each run that has shown it: as a share of its level,
#: and of the deviation that it would have if its items came by chance.
CONSTANT, CONSTANT_DEVIATION = 0.005, 0.1
#: No fall to this share of the lowest usual value is news, nor one by so few items.
MARGIN, FEW = 0.8, 3
#: How many typical steps from one run to the next a volume may fall below its lowest.
STEPS = 3
#: What rarely gives fewer than ``FEW`` items, and mostly this many, gives none only if broken.
PLENTY = 10
#: A share above this is a rule. It may fall by half until a week of runs has shown that.
ALWAYS, EARLY_MARGIN = 0.9, 0.5
#: Any other share may fall to this much of its lowest, as when a sale ends. A small one may vanish.
OPTIONAL_MARGIN, SMALL = 0.2, 0.08
#: A share that chance would give more often than this is no news: if it is none, and otherwise.
CHANCE_OF_NONE, CHANCE = 0.005, 0.0001
#: Shares drift, so one run is worth no more than so many trials.
TRIALS = 100
#: From this share on, a route's pages are there for their items and not for their links.
FOR_ITEMS = 0.25
#: With no usual yet, a crawl of so many pages is expected to meet up to this share of dead links.
MANY_PAGES, DEAD_LINKS = 100, 0.25
#: Items in a row that are alike, and those of a replay that are all alike.
LONG_STREAK, REPLAYED_ALIKE = 20, 5

#: How many had it, of how many.
Share = tuple[int, int]


class Deficit(NamedTuple):
    #: None if it is not known where the items are missing.
    route: str | None
    text: str


class Usual:
    def __init__(self, runs: Sequence[Harvest]) -> None:
        """``runs`` are the oldest first."""
        #: A spider's first runs may be from before it worked.
        self.runs = list(dropwhile(lambda run: not run.items, runs)) or list(runs)
        #: All the runs' counts together.
        self.routes: dict[str, RouteCounts] = {}
        for run in self.runs:
            for name, counts in run.routes.items():
                self.routes[name] = self.routes.get(name, RouteCounts()) + counts

    @property
    def items(self) -> int | None:
        return _level([run.items for run in self.runs]) if self.runs else None

    def nearest(self, route: str) -> str | None:
        """The route, or else the narrowest that holds it, if pages of it are known."""
        names = (name for name in (route, *wider(route)) if name in self.routes)
        return next((name for name in names if self.routes[name].pages), None)

    def pooled(self, route: str) -> RouteCounts | None:
        return self.routes.get(self.nearest(route) or "")

    def shortfalls(self, run: Harvest, *, whole: bool = True) -> list[Deficit]:
        """``whole`` is False for a worker that gets any part of a crawl."""
        is_low = whole and _is_low(run.items, [usual.items for usual in self.runs])
        names = sorted(self.routes, key=lambda name: -self.routes[name].items)
        short = [name for name in names if self._is_short(run, name, whole)]
        if is_low and not short:
            short = [name for name in names if self._has_fallen(run, name)]
        found = [Deficit(name, self._describe(run, name)) for name in short]
        if is_low and not short:
            text = f"It gave {count_of(run.items, 'item')}; it usually gives {self.items:,}."
            found.append(Deficit(None, text))
        if run.moved and not any(usual.moved for usual in self.runs):
            found.insert(0, Deficit(None, "Every start URL redirects off the site."))
        return [*found, *self._streaks(run), *self._fields(run)]

    def allows_gone(self, run: Harvest) -> bool:
        """Whether its share of 404s and 410s is within the usual."""
        shares = [usual.gone / (usual.gone + usual.pages) for usual in self.runs if usual.pages]
        if not shares:
            return run.pages >= MANY_PAGES and run.gone <= DEAD_LINKS * (run.gone + run.pages)
        return run.gone <= _at_most(median(shares), run.gone + run.pages)

    def _is_short(self, run: Harvest, name: str, whole: bool) -> bool:
        now, past = run.route(name), [usual.route(name) for usual in self.runs]
        if _is_rare((now.with_items, now.pages), [(c.with_items, c.pages) for c in past]):
            return True
        items = [counts.items for counts in past]
        parts = [(n, usual.yielded) for n, usual in zip(items, self.runs, strict=True)]
        unreached = not now.pages and _is_rare((0, run.yielded), parts, least=SMALL)
        low = unreached or _is_low(now.items, items)
        return whole and low and not self._is_explained(run, name)

    def _has_fallen(self, run: Harvest, name: str) -> bool:
        usual = _level([usual.route(name).items for usual in self.runs])
        return run.route(name).items < MARGIN * usual

    def _describe(self, run: Harvest, name: str) -> str:
        now, past = run.route(name), [usual.route(name) for usual in self.runs]
        gave = f"{count_of(now.items, 'item')} from {count_of(now.pages, 'page')}"
        usual = f"{_level([counts.items for counts in past]):,}"
        if not self._has_fallen(run, name):
            usual += f" from {_level([counts.pages for counts in past]):,}"
        return f"{self._shown(run, name)} gave {gave}; it usually gives {usual}."

    def _is_explained(self, run: Harvest, name: str) -> bool:
        """Whether a route's items have come under another name, or were only a backlog."""
        last = self.runs[-1]
        if len(self.runs) == 1 and 0 < run.items < MARGIN * (last.items - last.route(name).items):
            return True  # All of it is smaller, as after an incremental spider's first run.
        relatives = (
            other
            for other in run.routes
            if other != name
            and (other not in last.routes or other in wider(name) or name in wider(other))
        )
        gained = sum(max(0, run.route(r).items - last.route(r).items) for r in relatives)
        return gained > 0 and 2 * gained >= last.route(name).items - run.route(name).items

    def _streaks(self, run: Harvest) -> Iterator[Deficit]:
        for name, counts in run.routes.items():
            usual = self.pooled(name) or RouteCounts()
            if counts.streak >= max(LONG_STREAK, 2 * usual.streak):
                alike = f"{counts.streak:,} items in a row that are alike in all but their URL"
                yield Deficit(name, f"{self._shown(run, name)} gave {alike}.")

    def _fields(self, run: Harvest) -> Iterator[Deficit]:
        for kind, count in run.kinds.items():
            runs = [usual for usual in self.runs if usual.kinds[kind] and kind in usual.filled]
            for name in runs[-1].filled[kind] if runs else ():
                past = [(usual.filled[kind][name], usual.kinds[kind]) for usual in runs]
                if _is_rare((filled := run.filled[kind][name], count), past):
                    items = "items" if len(run.kinds) == 1 else f"the items of {kind}"
                    usual = 1 - median(had / of for had, of in past)
                    empty = f"{1 - filled / count:.0%} of {items}; usually {usual:.0%}"
                    yield Deficit(None, f"`{name}` is empty in {empty}.")

    def _shown(self, run: Harvest, name: str) -> str:
        hosts = {route.partition("/")[0] for route in (*self.routes, *run.routes)} - {REST}
        if name == REST:
            return "The smaller routes"
        return f"`{name}`" if len(hosts) > 1 else f"`/{name.partition('/')[2]}`"


def is_barren(requests: int, usual: RouteCounts) -> bool:
    """Whether a page that gave no item, and so many requests, lacks what such pages give."""
    return _is_for_items(usual) or (not requests and usual.with_output >= FOR_ITEMS * usual.pages)


def is_as_barren_as_usual(counts: RouteCounts, usual: RouteCounts | None) -> bool:
    """Where nothing is usual yet, whether most of the pages gave something."""
    if usual is None:
        return 2 * counts.with_output > counts.pages
    now, before = (c.with_items if _is_for_items(usual) else c.with_output for c in (counts, usual))
    return counts.pages - now <= _at_most(max(0.0, 1 - before / usual.pages), counts.pages)


def _is_for_items(usual: RouteCounts) -> bool:
    return usual.with_items >= FOR_ITEMS * usual.pages


def are_stand_ins(replayed: RouteCounts, usual: RouteCounts) -> bool:
    """Whether a replay got one and the same item from pages whose items usually differ."""
    all_alike = REPLAYED_ALIKE <= replayed.with_items <= replayed.alike + 1
    return all_alike and usual.with_items > 1 and usual.alike < (1 - MARGIN) * usual.with_items


def _level(past: Sequence[int]) -> int:
    return round(median(past[-WEEK:]))


def _at_most(share: float, trials: int) -> float:
    """Three standard deviations above the mean."""
    return trials * share + 3 * math.sqrt(trials * share * (1 - share))


def _is_low(now: int, past: Sequence[int]) -> bool:
    if not past or not min(past):
        return False
    leeway = min(CONSTANT * min(past), CONSTANT_DEVIATION * math.sqrt(min(past)))
    constant = max(past) - min(past) <= len(past) * leeway
    if not now:
        rarely_few = sum(n < FEW for n in past) <= len(past) // WEEK
        return sum(past) >= FEW if constant else rarely_few and median(past) >= PLENTY
    if len(past) < (2 if constant else WEEK):
        return False
    # Each dip is measured against its own week, so that growth is not taken for variation.
    dip = min(n / median(past[max(0, i - 3) : i + 4]) for i, n in enumerate(past))
    lowest = min(dip * _level(past), *past[-WEEK:])
    step = median(abs(math.log(a / b)) for a, b in pairwise(past))
    return now < min(lowest * min(MARGIN, math.exp(-STEPS * step)), lowest - FEW)


def _is_rare(now: Share, past: Sequence[Share], *, least: float = FOR_ITEMS) -> bool:
    """A share that is usually below ``least`` is not judged."""
    (had, of), past = now, [share for share in past if share[1]]
    if not of or not past:
        return False
    hits = sum(h * min(1, TRIALS / n) for h, n in past)
    trials = sum(min(n, TRIALS) for _, n in past)
    pooled = min(1.0, hits / trials)
    # A run of a few items says little, so each run's share is drawn toward the pooled one.
    shares = [(h + 5 * pooled) / (n + 5) for h, n in past]
    lowest = min(pooled, *shares)
    if lowest >= ALWAYS:
        margin = MARGIN if len(past) >= WEEK else EARLY_MARGIN
    elif median_high(shares) >= ALWAYS:  # A bad night that was learnt does not undo the rule.
        margin = EARLY_MARGIN
    else:
        margin = OPTIONAL_MARGIN if len(past) >= WEEK else 0
    if lowest < least or had > of * lowest * margin:
        return False
    return _chance(had, of, hits, trials) < (CHANCE if had else CHANCE_OF_NONE)


def _chance(had: int, of: int, hits: float, trials: int) -> float:
    """Of just ``had`` in ``of``, after ``hits`` in ``trials``: the beta-binomial distribution."""

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    # The prior expects most shares to be near all or near none.
    a, b = hits + 0.1, max(0, trials - hits) + 0.1
    ways = -math.log(of + 1) - log_beta(had + 1, of - had + 1)
    return math.exp(ways + log_beta(had + a, of - had + b) - log_beta(a, b))
