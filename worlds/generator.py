"""Small worlds with random numbers and mixtures of the parts. A seed always gives the same one.

Every limit lets a patient client through, and every outage and the first three bans end within ten
minutes, so the pages that can be had are known: all but those that a part takes away for good.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, TypeVar

from worlds import caches, firewalls, sites
from worlds.limiters import Bucket, Fixed, Limiter, Moving, SlidingCounter
from worlds.messages import DROP, HANG, REFUSE, Reply
from worlds.model import World, urls
from worlds.sites import Layer, Site, bare, html, redirect

T = TypeVar("T")

#: Worlds from this seed on also have caches, late firewalls, limits on one route, and keys.
STACKED = 100_000

#: Where redirects lead, and what is there.
NOTICES = {
    "/sorry": sites.NOTICE,
    "/login": Reply(200, html("Sign in", "<form><input name=user></form>")),
    "/maintenance": Reply(503, html("Maintenance", "Back soon.")),
}
STATUS_REFUSALS = {"429": sites.TOO_MANY, "403": sites.FORBIDDEN, "503": bare(503)}
REFUSALS = {
    **STATUS_REFUSALS,
    "401": bare(401),
    "418": bare(418),
    "a challenge": sites.CHALLENGE,
    "a refused connection": REFUSE,
    "a dropped connection": DROP,
    "a hang": HANG,
    "a notice as 200": sites.NOTICE,
    "a foreign notice as 200": sites.FOREIGN_NOTICE,
    **{f"a redirect to {path}": redirect(path) for path in NOTICES},
}
ERRORS = {**{str(status): bare(status) for status in (500, 502, 503, 504)}, "a drop": DROP}


class Dice(Random):
    def about(self, low: float, high: float) -> float:
        """As likely to be small as large, by ratio; to two digits."""
        return float(f"{math.exp(self.uniform(math.log(low), math.log(high))):.2g}")

    def count(self, low: int, high: int) -> int:
        return round(self.about(low, high))

    def named(self, options: dict[str, T]) -> tuple[str, T]:
        return self.choice(list(options.items()))

    def refusal(self) -> tuple[str, Reply]:
        return self.named(STATUS_REFUSALS if self.random() < 0.4 else REFUSALS)

    def some_pages(self, count: int) -> tuple[str, frozenset[int]]:
        """Their numbers: scattered, or a run that may be the first. Never more than half."""
        size = max(1, round(count * self.about(0.01, 0.5)))
        if self.random() < 0.6:
            return f"{size} scattered pages", frozenset(self.sample(range(count), size))
        first = self.choice([0, self.randrange(count - size + 1)])
        return f"{size} pages from {first}", frozenset(range(first, first + size))


@dataclass(frozen=True)
class Part:
    description: str
    #: Makes the layer, anew for each site.
    make: Callable[[], Layer]
    #: Numbers of pages that can never be had.
    takes: frozenset[int] = field(default_factory=frozenset)
    #: Those lead to a page that is crawled anyway.
    aliased: bool = False
    #: Numbers of pages that can be had whatever the parts inside say.
    keeps: frozenset[int] = field(default_factory=frozenset)
    #: How many pages of the route ``/search`` are asked for, besides the others.
    searches: int = 0


# Each of these is given the number of pages on one host.


def outage(dice: Dice, count: int) -> Part:
    start, length = dice.choice([0, dice.about(0.5, 20), dice.about(0.5, 20)]), dice.about(2, 600)
    others = {"refusal": REFUSE, "a hang": HANG, "a redirect": redirect("/maintenance")}
    name, reply = dice.named(ERRORS | others)
    text = f"down with {name} for {length:g} s from {start:g} s"
    return Part(text, partial(sites.outage, start, length, reply))


def ban(dice: Dice, count: int) -> Part:
    most, seconds, renewed = dice.count(30, 200), dice.count(5, 60), dice.random() < 0.25
    length = dice.count(10, 120 if renewed else 600)
    name, reply = dice.refusal()
    text = f"bans with {name} for {length} s{' renewed' * renewed} after {most} in {seconds} s"
    return Part(text, partial(sites.ban, most, seconds, length, reply, renewed=renewed))


def _limiter(dice: Dice) -> tuple[str, Callable[[], Limiter]]:
    seconds, rate = dice.choice([1, 5, 10, 30, 60, 60, 120]), dice.about(0.5, 15)
    most, burst = max(2, round(rate * seconds)), dice.count(2, 100)
    per = f"of {most} in {seconds} s"
    limiters: dict[str, Callable[[], Limiter]] = {
        f"a window {per}": partial(Fixed, most, seconds),
        f"a window on the clock {per}": partial(Fixed, most, seconds, aligned=True),
        f"a moving window {per}": partial(Moving, most, seconds),
        f"a sliding counter {per}": partial(SlidingCounter, most, seconds),
        f"a bucket of {burst} at {rate:g}/s": partial(Bucket, burst, rate),
        f"a bucket of 2 at {rate:g}/s": partial(Bucket, 2, rate),
    }
    return dice.named(limiters)


def stated_limit(dice: Dice, count: int) -> Part:
    (text, make), (name, reply) = _limiter(dice), dice.named(STATUS_REFUSALS)
    tells: sites.Tells = "counters" if dice.random() < 0.65 else "wait"
    make_layer = partial(sites.limit, make, tells=tells, refusal=reply)
    return Part(f"{text}, with {name} and its {tells}", make_layer)


def unstated_limit(dice: Dice, count: int) -> Part:
    (text, make), (name, reply) = _limiter(dice), dice.refusal()
    make_layer = partial(sites.limit, make, tells="nothing", refusal=reply)
    return Part(f"{text}, with only {name}", make_layer)


def cap(dice: Dice, count: int) -> Part:
    most = dice.count(1, 12)
    name, reply = dice.named(STATUS_REFUSALS | {"refusal": REFUSE, "a drop": DROP})
    return Part(f"{name} above {most} at once", partial(sites.at_once, most, reply))


def chance(dice: Dice, count: int) -> Part:
    share = dice.about(0.01, 0.6)
    name, reply = dice.named(ERRORS | {"429": sites.TOO_MANY, "a challenge": sites.CHALLENGE})
    seconds = dice.choice([0, dice.about(0.05, 1)])
    text = f"{name} by chance for {share:.0%}, after {seconds:g} s"
    return Part(text, partial(sites.sometimes, share, reply, seconds))


def stalls(dice: Dice, count: int) -> Part:
    share = dice.about(0.003, 0.08)
    return Part(f"{share:.1%} hang", partial(sites.sometimes, share, HANG))


def false_headers(dice: Dice, count: int) -> Part:
    left = dice.choice([0, 1])
    counters = {"X-RateLimit-Limit": 1000, "X-RateLimit-Remaining": left, "X-RateLimit-Reset": 3600}
    name, headers = dice.named({f"{left} left": counters, "to wait": {"Retry-After": 120}})
    return Part(f"every page falsely says {name}", partial(sites.adding, headers))


def _answering(numbers: frozenset[int], reply: Reply) -> Callable[[], Layer]:
    return partial(sites.when, lambda hit: hit.number in numbers, reply, 0.05)


def broken_pages(dice: Dice, count: int) -> Part:
    which, numbers = dice.some_pages(count)
    replies = {
        **{str(status): bare(status) for status in (401, 404, 410, 500, 503)},
        "403": sites.FORBIDDEN,
        "a drop": DROP,
        "429 and a wait of 5 s": bare(429, {"Retry-After": 5}),
        "503 and a wait of an hour": bare(503, {"Retry-After": 3600}),
    }
    name, reply = dice.named(replies)
    return Part(f"{which} always give {name}", _answering(numbers, reply), numbers)


def removed_pages(dice: Dice, count: int) -> Part:
    which, numbers = dice.some_pages(count)
    target = min(set(range(count)) - numbers)
    make = _answering(numbers, redirect(f"/p/{target}", dice.choice([301, 302])))
    return Part(f"{which} redirect to page {target}", make, numbers, aliased=True)


def moved_pages(dice: Dice, count: int) -> Part:
    which, numbers = dice.some_pages(count)
    return Part(f"{which} have moved", partial(sites.moved, lambda hit: hit.number in numbers))


def short_pages(dice: Dice, count: int) -> Part:
    which, numbers = dice.some_pages(count)
    return Part(f"{which} are rightly the same short one", _answering(numbers, sites.NO_RESULTS))


def cache(dice: Dice, count: int) -> Part:
    which, numbers = dice.some_pages(count) if dice.random() < 0.5 else ("no pages", frozenset())
    says, by_query = dice.random() < 0.6, dice.random() < 0.6
    text = (
        f"a{' silent' * (not says)} cache{' blind to queries' * (not by_query)} with {which} warm"
    )
    options: dict[str, Any] = {"says": says, "by_query": by_query}
    make = partial(caches.cdn, math.inf, warm=lambda hit: hit.number in numbers, **options)
    return Part(text, make, keeps=numbers)


def kept_errors(dice: Dice, count: int) -> Part:
    seconds = dice.count(2, 20)
    return Part(
        f"a 502 is kept for {seconds} s", partial(caches.keeping_errors, seconds, bare(502))
    )


def late_rule(dice: Dice, count: int) -> Part:
    most, seconds, every = dice.count(30, 200), dice.count(30, 300), dice.count(3, 30)
    name, reply = dice.named(STATUS_REFUSALS)
    text = f"looks every {every} s, and blocks with {name} while above {most} in {seconds} s"
    return Part(text, partial(firewalls.late_rule, most, seconds, every, reply))


def late_ban(dice: Dice, count: int) -> Part:
    size, rate, lag = dice.count(20, 100), dice.about(0.5, 8), dice.count(1, 10)
    length, (name, reply) = dice.count(10, 600), dice.refusal()
    text = (
        f"bans with {name} for {length} s, {lag} s after a bucket of {size} at {rate:g}/s is empty"
    )
    return Part(text, partial(firewalls.late_ban, size, rate, lag, length, reply))


def growing_ban(dice: Dice, count: int) -> Part:
    most, seconds, length = dice.count(30, 200), dice.count(5, 60), dice.count(10, 150)
    name, reply = dice.refusal()
    text = f"bans with {name} for {length} s, doubling, after {most} in {seconds} s"
    return Part(text, partial(sites.ban, most, seconds, length, reply, growth=2))


def on_searches(dice: Dice, count: int) -> Part:
    part = dice.choice([stated_limit, unstated_limit, unstated_limit, ban, outage])(dice, count)
    searches = max(1, round(count * dice.about(0.1, 1)))
    text = f"only on its {searches} searches: {part.description}"
    return Part(text, lambda: sites.on("search", part.make()), searches=searches)


def fragile(dice: Dice, count: int) -> Part:
    most, seconds = dice.count(2, 12), dice.count(5, 60)
    text = f"crashes for {seconds} s above {most} at once"
    return Part(text, partial(sites.fragile, most, seconds))


def backend(dice: Dice, count: int) -> Part:
    seconds, kind = dice.about(0.05, 2), dice.random()
    if kind < 0.12:
        size = dice.count(1, 6)
        timeout = dice.choice([None, round(seconds * dice.uniform(4, 10), 1)])
        text = f"{size} workers at {seconds:g} s" + (f", 504 after {timeout} s" if timeout else "")
        return Part(text, partial(sites.workers, size, seconds, timeout))
    if kind < 0.22:
        knee, power = dice.count(2, 16), dice.about(1.2, 2)
        text = f"pages of {seconds:g} s, thrashing above {knee} at once by a power of {power:g}"
        return Part(text, partial(sites.thrashing, knee, seconds, power))
    if kind < 0.32:
        every, slow = dice.count(10, 100), dice.about(5, 25)
        text = f"pages of {seconds:g} s, one in {every} of {slow:g} s"
        make = partial(sites.pages, lambda hit: slow if hit.number % every == 7 else seconds, 0.1)
        return Part(text, make)
    spread = dice.choice([0.1, 0.3, 0.3, 0.8])
    return Part(f"pages of {seconds:g} s, spread {spread}", partial(sites.pages, seconds, spread))


#: Outermost first. A site has at most one from each row; the number is the chance of that.
Troubles = list[tuple[float, list[Callable[[Dice, int], Part]]]]
TROUBLES: Troubles = [
    (0.15, [outage]),
    (0.15, [ban]),
    (0.40, [*[stated_limit, unstated_limit] * 4, false_headers]),
    (0.15, [cap]),
    (0.25, [chance]),
    (0.15, [stalls]),
    (0.40, [broken_pages, broken_pages, removed_pages, moved_pages, short_pages]),
]
STACKED_TROUBLES: Troubles = [
    (0.40, [cache, cache, cache, kept_errors]),
    (0.20, [outage]),
    (0.35, [ban, late_rule, late_ban, growing_ban, fragile]),
    (0.25, [on_searches]),
    (0.20, [stated_limit, unstated_limit, unstated_limit]),
    (0.15, [chance]),
    (0.05, [stalls]),
    TROUBLES[-1],
]
#: These would end a chain of pages, or lead it astray.
BREAK_CHAINS = (broken_pages, removed_pages, moved_pages)


def _parts(dice: Dice, troubles: Troubles, count: int, chained: bool) -> list[Part]:
    kinds = [dice.choice(row) for share, row in troubles if dice.random() < share]
    kinds = [kind for kind in kinds if not (chained and kind in BREAK_CHAINS)]
    return [kind(dice, count) for kind in [*kinds, backend]]


def _site(parts: list[Part]) -> Site:
    def notice(path: str) -> Layer:
        return sites.when(lambda hit: hit.path == path, NOTICES[path])

    return sites.site(*map(notice, NOTICES), *(part.make() for part in parts))


def _settings(dice: Dice) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if lanes := dice.choice([0, 0, 0, 0, 0, 1, 2, 4, 16, 32, 64]):
        settings["CONCURRENT_REQUESTS_PER_DOMAIN"] = lanes
        settings["CONCURRENT_REQUESTS"] = max(16, lanes)
    if dice.random() < 0.1:
        settings["DOWNLOAD_DELAY"] = dice.about(0.05, 1)
    if dice.random() < 0.15:
        settings["DOWNLOAD_TIMEOUT"] = dice.choice([45, 60, 90])
    if dice.random() < 0.2:
        settings["ROBOTSTXT_OBEY"] = True
    return settings


def _hosts(dice: Dice, count: int) -> tuple[str, list[str], str]:
    """A description, their names, and which of them have the troubles."""
    if count == 1:
        return "one host", ["site.test"], "each"
    layout = dice.choice(["each", "shared", "first", "dying"])
    one_domain = layout == "shared" or dice.random() < 0.3
    names = [f"shop{n}.platform.test" if one_domain else f"www.site{n}.test" for n in range(count)]
    texts = {
        "each": "each with its own",
        "shared": "all sharing",
        "first": "only the first with",
        "dying": "of which the first dies, and the others each have",
    }
    return f"{count} hosts{' of one domain' * one_domain}, {texts[layout]}", names, layout


def _with_searches(pages: list[str], host: str, first: int, count: int) -> list[str]:
    """Spread evenly among the pages. Their numbers are those of no other page."""
    searches = urls(first + count, host, "search")[first:]
    places = {url: n / len(some) for some in (pages, searches) for n, url in enumerate(some)}
    return sorted(places, key=places.__getitem__)


def generate(seed: int, *, key: bool = False) -> World:
    """With ``key``, the same world is crawled with an API key."""
    dice, stacked = Dice(seed), seed >= STACKED
    total, host_count = dice.count(100, 500), dice.count(2, 20) if dice.random() < 0.3 else 1
    heading, hosts, layout = _hosts(dice, host_count)
    chains = dice.count(1, 5) if layout != "dying" and dice.random() < 0.15 else 0
    # The pages of one host, or of one chain.
    count = math.ceil(total / host_count / (chains or 1))
    parts = _parts(dice, STACKED_TROUBLES if stacked else TROUBLES, count, bool(chains))
    settings, searches = _settings(dice), sum(part.searches for part in parts)

    shared = _site(parts)
    served = {host: shared if layout == "shared" else _site(parts) for host in hosts}
    troubled, gone = hosts, 0
    if layout == "first":
        troubled = hosts[:1]
        served |= {host: _site(parts[-1:]) for host in hosts[1:]}
    elif layout == "dying":
        troubled, gone = hosts[1:], count + searches - (lives := dice.randrange(count))
        served[hosts[0]] = sites.site(sites.dies_after(lives), sites.pages(0.2))

    by_host = [
        [f"https://{host}/c{n}/0" for n in range(chains)] if chains else urls(count, host)
        for host in hosts
    ]
    by_host = [
        _with_searches(pages, host, count, searches)
        for host, pages in zip(hosts, by_host, strict=True)
    ]
    groups = zip(*by_host, strict=True) if dice.random() < 0.5 else by_host
    requests = [url for group in groups for url in group]
    key = key or (stacked and dice.random() < 0.15)
    asked = host_count * (count * (chains or 1) + searches)
    kept = {number for part in parts for number in part.keeps}
    gone += len(troubled) * sum(len(part.takes - kept) for part in parts)
    aliased = [number for part in parts if part.aliased for number in part.takes]
    shape = f"{asked} pages" + (f" in chains of {count}" if chains else "")
    notes = [part.description for part in parts] + [f"{k}={v}" for k, v in settings.items()]
    notes += ["with a key"] * key
    return World(
        served,
        requests,
        settings=settings,
        wanted=asked - gone,
        aliases=frozenset(f"https://{host}/p/{n}" for host in troubled for n in aliased),
        chain=count - 1 if chains else 0,
        keys=("key-number-one",) * key,
        description=f"{shape} on {heading}: {'; '.join(notes)}",
    )
