"""Worlds with one trouble each. In ``ideal``, 8 pages go at once, each with a 0.04 s round trip."""

from __future__ import annotations

import math
from typing import Any

from worlds.messages import HANG, REFUSE, Hit, Reply
from worlds.model import Suite, World, urls
from worlds.sites import (
    CHALLENGE,
    FORBIDDEN,
    FOREIGN_NOTICE,
    NO_RESULTS,
    NOTICE,
    Layer,
    Site,
    adding,
    at_once,
    ban,
    bare,
    bucket,
    by_key,
    by_proxy,
    dies_after,
    html,
    luck,
    outage,
    pages,
    redirect,
    site,
    sometimes,
    thrashing,
    when,
    window,
    workers,
)

WORLDS = Suite()
world = WORLDS.add
WIDE = {"CONCURRENT_REQUESTS": 64, "CONCURRENT_REQUESTS_PER_DOMAIN": 64}


def steady(per_second: float, **more: Any) -> dict[str, Any]:
    # Scrapy 2.20 has a new name for the second setting.
    even = {"RANDOMIZE_DOWNLOAD_DELAY": False, "DOWNLOAD_DELAY_JITTER": 0}
    return {"DOWNLOAD_DELAY": 1.02 / per_second, **even, **more}


def lanes(count: int) -> dict[str, Any]:
    return {"CONCURRENT_REQUESTS_PER_DOMAIN": count}


# Nothing is wrong, or nothing that waiting could mend. Plain Scrapy is the mark here.


@world
def healthy() -> World:
    return World(site(pages(0.2)), urls(1500), 1500 * 0.24 / 8, goal=0.98, most={"sent": 1502})


@world
def healthy_wide() -> World:
    uneven = site(pages(0.8, spread=0.8))
    return World(
        uneven, urls(3000), 3000 * 0.84 / 64, goal=0.88, settings=WIDE, most={"sent": 3030}
    )


@world
def slow_reports() -> World:
    """One page in 25 honestly takes 40 s."""
    reports = site(pages(lambda hit: 40 if hit.number % 25 == 24 else 0.2, spread=0.1))
    return World(reports, urls(1000), (40 * 40.04 + 960 * 0.24) / 8, goal=0.87, most={"sent": 1015})


@world
def members_only() -> World:
    """600 pages in a row are forbidden."""
    closed = site(when(lambda hit: 300 <= hit.number < 900, FORBIDDEN, 0.2), pages(0.2))
    return World(closed, urls(1500), 1500 * 0.24 / 8, goal=0.93, wanted=900, most={"sent": 1560})


@world
def removed_products() -> World:
    """A third of the pages redirect to one that is crawled anyway."""
    gone = site(when(lambda hit: hit.number % 3 == 2, redirect("/p/0", 301), 0.2), pages(0.2))
    return World(
        gone,
        urls(900),
        900 * 0.24 / 8,
        goal=0.95,
        wanted=600,
        aliases=frozenset(urls(900)[2::3]),
        most={"sent": 920},
    )


@world
def empty_results() -> World:
    """500 searches in a row rightly give the same short page."""
    empty = when(lambda hit: 300 <= hit.number < 800, NO_RESULTS, 0.2)
    return World(
        site(empty, pages(0.2)), urls(1200), 1200 * 0.24 / 8, goal=0.95, most={"sent": 1220}
    )


@world
def members_only_first() -> World:
    closed = site(when(lambda hit: 0 <= hit.number < 150, FORBIDDEN, 0.2), pages(0.2))
    return World(closed, urls(1500), 1500 * 0.24 / 8, goal=0.80, wanted=1350, most={"sent": 1560})


@world
def one_paywall() -> World:
    paywall = Reply(403, html("You have reached your monthly article limit", "Subscribe."))
    metered = site(when(lambda hit: hit.number == 30, paywall, 0.2), pages(0.2))
    return World(metered, urls(1000), 1000 * 0.24 / 8, goal=0.95, wanted=999)


@world
def section_in_maintenance() -> World:
    """Ten pages ask, for ever, to come back in an hour."""
    closed = when(lambda hit: "/blog/" in hit.path, bare(503, {"Retry-After": 3600}))
    asked = urls(40) + urls(10, route="blog") + urls(1400, route="shop")
    return World(site(closed, pages(1.0)), asked, 1440 * 1.04 / 8, goal=0.85, wanted=1440)


@world
def count_stuck_at_zero() -> World:
    """Every page says that nothing is left until tomorrow, and none is ever refused."""
    headers = {"X-RateLimit-Limit": 1000, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 86400}
    return World(site(adding(headers), pages(0.2)), urls(1500), 1500 * 0.24 / 8, goal=0.90)


@world
def host_dies_in_broad_crawl() -> World:
    """One of 100 hosts goes away for good after five pages."""
    hosts = {f"www.site{n}.test": site(pages(1.6)) for n in range(100)}
    hosts["www.site0.test"] = site(dies_after(5), pages(1.6))
    asked = [url for host in hosts for url in urls(20, host)]
    return World(hosts, asked, 1985 * 1.64 / 16, goal=0.80, wanted=1985)


# Limits that the server states.


@world
def hourly_limit() -> World:
    limited = site(window(500, 3600), pages(0.2))
    return World(
        limited,
        urls(1400),
        7200 + 400 * 0.03,
        goal=0.99,
        tuned=steady(500 / 3600),
        most={"refused": 0},
    )


@world
def points() -> World:
    """A budget in points: each request costs 25."""
    limited = site(window(2000, 60, cost=lambda hit: 25), pages(0.5))
    return World(
        limited,
        urls(610),
        420 + 50 * 0.54 / 8,
        goal=0.97,
        tuned=steady(80 / 60),
        most={"refused": 0.005},
    )


@world
def mixed_points() -> World:
    """A bucket of points: a search costs 50 and an item 2."""
    limited = site(bucket(1000, 50, cost=lambda hit: 50 if "search" in hit.path else 2), pages(0.3))
    asked = [f"https://site.test/{'item' if n % 4 else 'search'}/{n}" for n in range(1000)]
    ideal = (250 * 50 + 750 * 2 - 1000) / 50
    return World(limited, asked, ideal, goal=0.97, tuned=steady(50 / 14), most={"refused": 0.005})


@world
def counters_per_backend() -> World:
    """Three servers behind a balancer, each counting for itself."""
    backends = [site(window(100, 60), pages(0.2)) for _ in range(3)]
    return World(
        lambda hit: luck.choice(backends)(hit), urls(1300), 240 + 3, goal=0.90, tuned=steady(4.5)
    )


@world
def limit_per_proxy() -> World:
    """The spider names one of ten proxies for each request, and the site counts by address."""
    asked = [
        {"url": url, "meta": {"proxy": f"http://p{n % 10}.test:3128"}}
        for n, url in enumerate(urls(1400))
    ]
    limited = site(window(30, 60, per=by_proxy), pages(0.2))
    return World(limited, asked, 240 + 6, goal=0.95, tuned=steady(5), most={"refused": 0.005})


@world
def keys_in_turn() -> World:
    """Three keys, each with its own budget, that the project's middleware rotates."""
    limited = site(window(100, 60, per=by_key), pages(0.2))
    keys = ("key-number-one", "key-number-two", "key-number-three")
    return World(
        limited, urls(1400), 240 + 6, goal=0.95, keys=keys, tuned=steady(5), most={"refused": 0.005}
    )


def plans(**more: Any) -> World:
    free, paid = site(window(20, 60, per=by_key), pages(0.2)), site(window(260, 60), pages(0.2))
    denied = site(when(lambda hit: True, bare(401)))

    def plan(hit: Hit) -> Site:
        return paid if "paid" in by_key(hit) else free if "free" in by_key(hit) else denied

    return World(
        lambda hit: plan(hit)(hit),
        urls(1400),
        240 + 6,
        tuned=steady(1, RETRY_HTTP_CODES=[401, 429]),
        most={"refused": 0.005},
        **more,
    )


@world
def unequal_keys() -> World:
    """The same with a paid key and two free ones."""
    return plans(goal=0.90, keys=("key-paid-plan", "key-free-one", "key-free-two"))


@world
def key_pool() -> World:
    """The add-on is handed those keys, and a revoked one."""
    keys = ("key-revoked", "key-paid-plan", "key-free-one", "key-free-two")
    pool = {"site.test": {"header": "Authorization", "values": [f"Bearer {key}" for key in keys]}}
    return plans(goal=0.97, keys=keys, addon={"RESILIENCE_KEYS": pool})


# Limits that it does not state.


def unstated(refusal: Reply, *layers: Layer, goal: float = 0.90, **more: Any) -> World:
    limited = site(*layers, window(120, 60, tells="nothing", refusal=refusal), pages(0.2))
    return World(limited, urls(1150), 540 + 2, goal=goal, tuned=steady(2), **more)


@world
def bare_429() -> World:
    return unstated(bare(429), goal=0.95)


@world
def bare_403() -> World:
    return unstated(FORBIDDEN)


@world
def notice_as_200() -> World:
    return unstated(NOTICE)


@world
def unknown_notice_as_200() -> World:
    """No table could know this page. It reaches the callback, but no page may be lost."""
    return unstated(FOREIGN_NOTICE, most={"junk": math.inf, "refused": 0.05})


@world
def redirect_to_notice() -> World:
    return unstated(redirect("/sorry"), when(lambda hit: hit.path == "/sorry", NOTICE))


@world
def bucket_with_403() -> World:
    """Refusals and pages alternate, which looks like chance until the crawl slows down."""
    limited = site(bucket(30, 3, tells="nothing", refusal=FORBIDDEN), pages(0.2))
    return World(limited, urls(1500), 1470 / 3, goal=0.85, tuned=steady(3), most={"refused": 0.05})


@world
def shops_on_one_platform() -> World:
    """40 hosts under one domain share one limit."""
    asked = [url for n in range(40) for url in urls(29, f"shop{n}.platform.test")]
    limited = site(window(120, 60, tells="wait"), pages(0.2))
    return World(limited, asked, 540 + 1.2, goal=0.95, tuned=steady(2 / 40))


def banning(
    reply: Reply, length: float = 300, renewed: bool = False, goal: float = 0.40, **more: Any
) -> World:
    """More than 100 requests in 30 s earn a ban. The ideal has none, so finding the limit costs."""
    banned = site(ban(100, 30, length, reply, renewed=renewed), pages(0.2))
    return World(banned, urls(3000), 29 * 30 + 3, goal=goal, tuned=steady(100 / 30), **more)


@world
def ban_429() -> World:
    return banning(bare(429))


@world
def ban_403() -> World:
    return banning(FORBIDDEN)


@world
def ban_by_challenge() -> World:
    return banning(CHALLENGE)


@world
def ban_by_firewall() -> World:
    return banning(REFUSE)


@world
def ban_renewed_by_knocking() -> World:
    """Each request during the ban starts its 100 s anew."""
    return banning(bare(429), length=100, renewed=True, goal=0.35)


@world
def ban_third_night() -> World:
    return banning(FORBIDDEN, nights=3, goal=0.80, most={"bans": 0})


# Servers that can take only so much at once.


@world
def two_connections() -> World:
    return World(
        site(at_once(2, bare(503)), pages(0.5)),
        urls(800),
        800 * 0.54 / 2,
        goal=0.90,
        tuned=lanes(2),
    )


@world
def five_connections_wide() -> World:
    limited = site(at_once(5, bare(429)), pages(1.0, spread=0.6))
    return World(limited, urls(1000), 1000 * 1.04 / 5, goal=0.88, settings=WIDE, tuned=lanes(5))


@world
def small_pool() -> World:
    """Two workers behind a gateway that gives up after 5 s."""
    return World(
        site(workers(2, 1.5, gateway_timeout=5)),
        urls(600),
        600 * 1.5 / 2,
        goal=0.90,
        tuned=lanes(3),
    )


@world
def thrashing_database() -> World:
    """It never fails, but three at once get more done than eight."""
    return World(site(thrashing(3, 0.4)), urls(1000), 1000 * 0.4 / 3, goal=0.78, tuned=lanes(3))


@world
def thrashing_wide() -> World:
    return World(
        site(thrashing(16, 0.5)),
        urls(3000),
        3000 * 0.5 / 16,
        goal=0.75,
        settings=WIDE,
        tuned=lanes(17),
    )


# Faults.


@world
def stalls() -> World:
    """2% of requests never get an answer."""
    stalling = site(sometimes(0.02, HANG), pages(0.3))
    return World(stalling, urls(2000), 2000 * 0.34 / 8, goal=0.75, tuned={"DOWNLOAD_TIMEOUT": 10})


@world
def stalls_in_pagination() -> World:
    stalling = site(sometimes(0.02, HANG), pages(0.5))
    return World(
        stalling, urls(1), 600 * 0.54, goal=0.80, chain=599, tuned={"DOWNLOAD_TIMEOUT": 10}
    )


@world
def flaky_fifth() -> World:
    flaky = site(sometimes(0.2, bare(502), 0.2), pages(0.2))
    return World(flaky, urls(1500), 1500 / 0.8 * 0.24 / 8, goal=0.80)


@world
def flaky_half() -> World:
    flaky = site(sometimes(0.5, bare(500), 0.2), pages(0.2))
    return World(flaky, urls(1500), 1500 / 0.5 * 0.24 / 8, goal=0.65, tuned={"RETRY_TIMES": 20})


@world
def flaky_pagination() -> World:
    flaky = site(sometimes(0.25, bare(502), 0.5), pages(0.5))
    return World(flaky, urls(1), 400 / 0.75 * 0.54, goal=0.55, chain=399)


@world
def stray_429() -> World:
    """15% of requests are refused by chance, however slowly they come."""
    stray = site(sometimes(0.15, bare(429), 0.2), pages(0.2))
    return World(stray, urls(2000), 2000 / 0.85 * 0.24 / 8, goal=0.65)


@world
def challenge_by_chance() -> World:
    """A gateway picks a new address for each request, and 30% of them are challenged."""
    gateway = site(sometimes(0.3, CHALLENGE, 0.2), pages(0.2))
    return World(
        gateway, urls(1500), 1500 / 0.7 * 0.24 / 8, goal=0.65, tuned={"RETRY_HTTP_CODES": [403]}
    )


@world
def ten_minute_outage() -> World:
    down = site(outage(15, 600, bare(503)), pages(0.2))
    return World(down, urls(1500), 600 + 1500 * 0.24 / 8, goal=0.90, tuned=steady(10))
