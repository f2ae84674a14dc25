"""Modelled spiders, their harvests night by night, and what can break.

python -m tests.history.nights FIRST_SEED SPIDERS FIRST_BROKEN_NIGHT prints the figures.
"""

import math
import random
import sys
from collections import Counter
from dataclasses import replace

from scrapy_resilience.history.harvest import Harvest, RouteCounts
from scrapy_resilience.history.judge import REMEMBERED, Usual

KINDS = ("steady", "growing", "weekly", "incremental", "tiny", "news")
NIGHTS = 30
BREAKAGES = BARREN, UNREACHED, EMPTY, HALF = (
    "a route's pages give nothing",
    "a route is not reached",
    "a field is empty",
    "half the items",
)
#: A breakage that touches fewer items is scored apart.
FEW = 10
LIST = "shop.example/list/*"


def poisson(chance, mean):
    if mean > 50:
        return max(0, round(chance.gauss(mean, math.sqrt(mean))))
    count, left = 0, chance.expovariate(1)
    while left < mean:
        count, left = count + 1, left + chance.expovariate(1)
    return count


def binomial(chance, trials, share):
    if trials < 100:
        return sum(chance.random() < share for _ in range(trials))
    rare = min(trials, poisson(chance, trials * min(share, 1 - share)))
    return rare if share < 0.5 else trials - rare


class Model:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.kind = KINDS[seed % len(KINDS)]
        self.size = 10 ** chance.uniform(1.5, 4.5)
        self.noise = chance.choice([0, 0.005, 0.02, 0.05, 0.1])
        self.growth, self.weekday = chance.uniform(0.005, 0.06), chance.randrange(7)
        self.weekend = chance.choice([0.02, 0.1, 0.3, 0.5, 0.7])
        self.new = 10 ** chance.uniform(0, 2.5)
        self.few = chance.choice([1, 2, 3, 5])
        shares = [1, 0.4, 0.15][: 1 if self.kind == "tiny" else chance.randint(1, 3)]
        #: Each route's share of the pages, and the share of those that give an item.
        self.routes = {
            f"shop.example/route{n}/*": (share / sum(shares), chance.choice([1, 1, 0.99, 0.9, 0.7]))
            for n, share in enumerate(shares)
        }
        optional = {f"extra{n}": chance.choice([0.98, 0.8, 0.5, 0.2, 0.03]) for n in range(4)}
        self.fields = {"url": 1, "title": 1, "price": chance.choice([1, 1, 0.97]), **optional}

    def volume(self, night):
        chance = self.chance
        noisy = self.size * chance.lognormvariate(0, self.noise)
        if self.kind == "steady":
            return noisy
        if self.kind == "growing":
            return noisy * (1 + self.growth) ** night
        if self.kind == "weekly":
            return poisson(chance, noisy * (self.weekend if (night + self.weekday) % 7 > 4 else 1))
        if self.kind == "incremental":
            new = poisson(chance, self.new * chance.lognormvariate(0, 0.4))
            return new if night else 30 * self.new + self.size
        if self.kind == "tiny":
            return poisson(chance, self.few) if self.noise > 0.01 else self.few
        return chance.randint(3, 50)

    def night(self, night):
        chance, volume = self.chance, self.volume(night)
        lists = 1 + int(volume // 20)
        run = Harvest(routes={LIST: RouteCounts(lists, 0, 0, lists if volume else 0)})
        for name, (share, fruitful) in self.routes.items():
            fixed = self.kind in ("steady", "growing")
            if pages := round(volume * share) if fixed else binomial(chance, round(volume), share):
                items = binomial(chance, pages, fruitful)
                run.routes[name] = RouteCounts(pages, items, items, items)
        return self.filled(run)

    def filled(self, run):
        """An optional field's share drifts from night to night."""
        run.items = sum(route.items for route in run.routes.values())
        run.kinds, run.filled = Counter(parse=run.items) + Counter(), {"parse": Counter()}
        for name, share in self.fields.items():
            drifted = min(1, share * self.chance.uniform(0.7, 1.3)) if share < 0.9 else share
            if count := binomial(self.chance, run.items, drifted):
                run.filled["parse"][name] = count
        return run

    def breakages(self, run):
        """The same night with each thing that can break, if it would have cost anything."""
        route = self.chance.choice(list(self.routes))
        if run.route(route).items:
            broken = replace(run, routes=dict(run.routes))
            broken.routes[route] = RouteCounts(run.route(route).pages)
            yield BARREN, self.filled(broken)
            broken = replace(run, routes=dict(run.routes))
            del broken.routes[route]
            yield UNREACHED, self.filled(broken)
        if run.filled["parse"][name := self.chance.choice(["title", "price"])]:
            broken = replace(run, filled={"parse": run.filled["parse"].copy()})
            del broken.filled["parse"][name]
            yield EMPTY, broken
        if self.kind == "steady":
            broken = replace(run, routes=dict(run.routes))
            for name, c in broken.routes.items():
                broken.routes[name] = RouteCounts(c.pages // 2, *[c.items // 2] * 3)
            yield HALF, self.filled(broken)


def score(seeds, first_broken=1):
    """Nights, and those with an alarm, by what broke and the kind of spider.

    Nobody accepts a new normal, and each breakage is tried on every third night.
    """
    nights, alarms = Counter(), Counter()
    for seed in seeds:
        model, runs = Model(seed), []
        for night in range(NIGHTS):
            usual, run = Usual(runs[-REMEMBERED:]), model.night(night)
            cases = [("nothing", run)]
            if night >= first_broken and (night + seed // len(KINDS)) % 3 == 0:
                cases += model.breakages(run)
            for what, harvest in cases:
                short = bool(usual.shortfalls(harvest))
                if what != "nothing" and (run.items - harvest.items or run.items) < FEW:
                    what = f"any, of under {FEW} items"
                nights[what, model.kind] += 1
                alarms[what, model.kind] += short
                runs += [run] if what == "nothing" and not short else []
    return nights, alarms


def share(scores, what, kinds=KINDS):
    nights, alarms = (sum(counts[w, k] for w in what for k in kinds) for counts in scores)
    return alarms / nights if nights else math.nan


if __name__ == "__main__":
    first, count, first_broken = map(int, sys.argv[1:])
    scores = score(range(first, first + count), first_broken)
    causes = list(dict.fromkeys(what for what, _ in scores[0]))
    print(f"{'':40}", *(f"{kind:>11}" for kind in ("all", *KINDS)))
    for what in [*([cause] for cause in causes), causes[1:]]:
        shares = (share(scores, what, kinds) for kinds in (KINDS, *zip(KINDS)))
        print(
            f"{what[0] if len(what) == 1 else 'any breakage':40}", *(f"{s:11.2%}" for s in shares)
        )
