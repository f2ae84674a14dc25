"""Worlds built as deployed sites are: behind caches, with late firewalls, limited on one route."""

from __future__ import annotations

import asyncio
import math
from dataclasses import replace

from worlds.caches import cdn, keeping_errors
from worlds.firewalls import late_ban, late_rule, strikes
from worlds.limiters import Fixed
from worlds.messages import REFUSE, Hit, Reply
from worlds.model import Suite, World, urls
from worlds.sites import (
    CHALLENGE,
    FORBIDDEN,
    REAL,
    Inner,
    ban,
    bare,
    bucket,
    fragile,
    html,
    luck,
    on,
    only,
    outage,
    pages,
    queueing,
    site,
    sometimes,
    tarpit,
    themed,
    when,
    window,
)
from worlds.suite import WIDE, lanes, steady

WORLDS = Suite()
world = WORLDS.add


def mixed(count: int, every: int, rare: str) -> list[str]:
    """One in ``every`` is on the route ``rare``."""
    return [f"https://site.test/{'p' if n % every else rare}/{n}" for n in range(count)]


def in_gap(hit: Hit) -> bool:
    return hit.number > 0 and hit.number % 500 >= 250


# A CDN in front.


@world
def origin_down_behind_cdn() -> World:
    down = site(cdn(3600, by_query=False), outage(15, 120, bare(502)), pages(0.2))
    return World(down, urls(1500), 120 + 45, goal=0.80, tuned=steady(5))


@world
def origin_down_behind_silent_cache() -> World:
    down = site(cdn(600, says=False), outage(10, 45, bare(503)), pages(0.3))
    return World(down, urls(1200), 45 + 51, goal=0.70, tuned=steady(5))


@world
def origin_limits_behind_cdn() -> World:
    limited = site(cdn(3600), window(120, 60, tells="nothing"), pages(0.2))
    return World(limited, urls(1150), 542, goal=0.85, tuned=steady(2))


@world
def origin_bans_behind_cdn() -> World:
    banned = site(cdn(3600, by_query=False), ban(100, 30, 120, FORBIDDEN), pages(0.2))
    return World(banned, urls(2000), 19 * 30 + 3, goal=0.40, tuned=steady(100 / 30))


@world
def half_cached_limit() -> World:
    limited = site(
        cdn(7200, warm=lambda hit: hit.number * 7919 % 10 < 5),
        window(60, 60, tells="nothing"),
        pages(0.2),
    )
    return World(limited, urls(1150), 542, goal=0.80, tuned=steady(1.8))


@world
def half_cached_outage() -> World:
    down = site(
        cdn(7200, warm=lambda hit: hit.number * 7919 % 10 < 4), outage(8, 90, bare(521)), pages(0.2)
    )
    return World(down, urls(1500), 90 + 30, goal=0.70, tuned=steady(5))


@world
def errors_kept_by_the_cache() -> World:
    """One request in 20 fails, and the cache repeats that answer for 15 s."""
    flaky = site(keeping_errors(15, bare(502)), sometimes(0.05, bare(502), 0.4), pages(0.4))
    return World(flaky, urls(3000), 3000 / 0.95 * 0.44 / 8, goal=0.80, tuned={"RETRY_TIMES": 1000})


# Firewalls.


@world
def rule_that_acts_late() -> World:
    limited = site(late_rule(300, 300, 30, FORBIDDEN), pages(0.2))
    return World(limited, urls(3000), 1000, goal=0.60, tuned=steady(1))


@world
def short_rule_that_acts_late() -> World:
    limited = site(late_rule(200, 60, 10, bare(429)), pages(0.4))
    return World(
        limited,
        urls(2500),
        2500 / 200 * 60 * 0.6,
        goal=0.55,
        tuned=steady(200 / 60),
        most={"bans": 5},
    )


@world
def ten_seconds_then_ten() -> World:
    banned = site(ban(50, 10, 10, bare(429, {"Retry-After": 10})), pages(0.15))
    return World(banned, urls(2000), 39 * 10 + 2, goal=0.85, tuned=steady(5))


@world
def bans_that_double() -> World:
    banned = site(ban(120, 60, 300, REFUSE, growth=2), pages(0.2))
    return World(banned, urls(2400), 19 * 60 + 4, goal=0.35, tuned=steady(2))


@world
def refusals_earn_a_ban() -> World:
    """Five 429s in ten minutes get the address firewalled for ten."""
    jail = strikes(5, 429, 600, 600, REFUSE)
    limited = site(jail, bucket(20, 4, tells="nothing"), pages(0.2))
    return World(limited, urls(3000), 2980 / 4, goal=0.40, tuned=steady(4))


@world
def bucket_that_bans_late() -> World:
    """More pages pass before the ban than any burst may hold."""
    banned = site(late_ban(60, 3, 6, 900, FORBIDDEN), pages(0.25))
    return World(banned, urls(4000), 3940 / 3, goal=0.30, tuned=steady(3))


@world
def missing_pages_earn_a_ban() -> World:
    """One link in eight is dead, and 20 404s a minute earn a ban."""
    jail = strikes(20, 404, 60, 240, FORBIDDEN)
    dead = when(lambda hit: hit.number % 8 == 5, bare(404), 0.2)
    return World(
        site(jail, dead, pages(0.2)), urls(2000), 12 * 60, goal=0.35, wanted=1750, tuned=steady(2.5)
    )


@world
def limiter_that_queues() -> World:
    return World(
        site(queueing(5, 20, bare(503)), pages(0.1)),
        urls(1500),
        300,
        goal=0.95,
        settings=WIDE,
        tuned=lanes(8),
    )


@world
def slowed_instead_of_refused() -> World:
    """Past 100 a minute, answers take 20 s."""
    return World(
        site(tarpit(Fixed(100, 60), 20), pages(0.2)),
        urls(1000),
        1000 / 124 * 60,
        goal=0.85,
        tuned=steady(100 / 60),
    )


@world
def two_unstated_windows() -> World:
    limited = site(window(10, 1, tells="nothing"), window(300, 600, tells="nothing"), pages(0.2))
    return World(
        limited, urls(1100), 1800 + 20, goal=0.85, tuned=steady(0.5), most={"refused": 0.08}
    )


@world
def themed_notice() -> World:
    """The notice is as long as a page."""
    limited = site(
        window(120, 60, tells="nothing", refusal=themed("You are browsing too fast.")), pages(0.2)
    )
    return World(limited, urls(1150), 542, goal=0.85, tuned=steady(2), most={"junk": math.inf})


@world
def themed_notice_with_a_reference() -> World:
    """Each copy of the notice differs by a reference number."""

    async def stamp(hit: Hit, inner: Inner) -> Reply:
        reply = await inner()
        return replace(reply, body=reply.body + f"<p>Ref {luck.getrandbits(64):x} {hit.path}</p>")

    notice = themed("Bitte versuchen Sie es erneut.")
    limited = site(stamp, window(120, 60, tells="nothing", refusal=notice), pages(0.2))
    return World(limited, urls(1150), 542, goal=0.85, tuned=steady(2), most={"junk": math.inf})


@world
def limit_shown_as_404() -> World:
    limited = site(
        window(40, 20, tells="nothing", refusal=Reply(404, html("Not found", ""))), pages(0.2)
    )
    return World(limited, urls(1150), 561, goal=0.85, tuned=steady(2))


# One part of a site.


@world
def search_has_its_own_limit() -> World:
    limited = site(on("search", window(10, 60, tells="nothing")), pages(0.2))
    return World(limited, mixed(2000, 20, "search"), 9 * 60 + 1, goal=0.85, tuned=steady(3))


@world
def search_bans_only_search() -> World:
    banned = site(on("search", ban(20, 60, 120, FORBIDDEN)), pages(0.2))
    return World(banned, mixed(1500, 10, "search"), 7 * 60 + 1, goal=0.45, tuned=steady(3))


@world
def limited_route_beside_forbidden_pages() -> World:
    """One status is the pages' own answer on one route, and a limit on another."""
    private = when(lambda hit: hit.route == "p" and hit.number % 15 == 8, FORBIDDEN, 0.2)
    export = on("export", window(20, 45, tells="nothing", refusal=FORBIDDEN))
    return World(
        site(private, export, pages(0.2)),
        mixed(1500, 10, "export"),
        7 * 45 + 1,
        goal=0.75,
        wanted=1400,
        tuned=steady(4),
    )


@world
def one_service_is_down() -> World:
    """Reviews are down for three minutes, and the rest of the site works."""
    down = site(on("reviews", outage(10, 180, bare(500))), pages(0.4))
    return World(down, mixed(2000, 3, "reviews"), 190 + 33, goal=0.75, tuned=steady(4))


# Servers that come and go.


@world
def down_at_the_start() -> World:
    down = site(outage(0, 90, bare(503)), pages(0.2))
    return World(down, urls(1), 90 + 300 * 0.24, goal=0.75, chain=299, tuned={"DOWNLOAD_DELAY": 10})


@world
def refused_at_the_start() -> World:
    down = site(outage(0, 20, REFUSE), pages(0.2))
    return World(down, urls(600), 20 + 18, goal=0.60, tuned=steady(2))


@world
def outage_in_pagination() -> World:
    down = site(outage(20, 200, bare(502)), pages(0.3))
    return World(
        down, urls(1), 200 + 400 * 0.34, goal=0.85, chain=399, tuned={"DOWNLOAD_DELAY": 10}
    )


@world
def crash_loop() -> World:
    """Down for 10 s of every 40."""
    down = site(when(lambda hit: hit.at % 40 >= 30, bare(502)), pages(0.4))
    return World(down, urls(4000), 4000 * 0.44 / 8 * 40 / 30, goal=0.75, tuned=steady(4))


@world
def load_crashes_it() -> World:
    """More than five at once kill the server for 20 s."""
    return World(
        site(fragile(5, 20), pages(0.5)),
        urls(2000),
        2000 * 0.54 / 5,
        goal=0.55,
        tuned=lanes(5),
        most={"bans": 4},
    )


@world
def cold_start() -> World:
    """The first requests take 25 s while it wakes up."""
    return World(
        site(pages(lambda hit: max(0.2, 25 - hit.at), spread=0.1)),
        urls(1500),
        25 + 45,
        goal=0.90,
        most={"sent": 1520},
    )


@world
def one_bad_backend_of_three() -> World:
    bad = site(when(lambda hit: 10 < hit.at < 100 and luck.random() < 1 / 3, bare(502)), pages(0.3))
    return World(bad, urls(3000), 3000 * 0.34 / 8 + 6, goal=0.85)


@world
def busy_by_others() -> World:
    """For five minutes, other visitors make half of all requests fail, whatever we do."""
    busy = site(
        when(lambda hit: 20 < hit.at < 320 and luck.random() < 0.5, bare(503), 0.3), pages(0.5)
    )
    return World(busy, urls(5000), 5000 * 0.54 / 8 + 115, goal=0.70, tuned={"RETRY_TIMES": 20})


# Healthy sites that look odd.


@world
def mixed_sizes_and_speeds() -> World:
    """Listings are slow and long, and a fifth of the products are short stubs."""
    stub = when(
        lambda hit: hit.number * 31 % 5 == 1, Reply(200, html("Sold out", REAL + "Sold out")), 0.1
    )
    timed = pages(lambda hit: 4 if hit.route == "list" else 0.1, spread=0.6)
    return World(
        site(on("p", stub), timed),
        mixed(3000, 25, "list"),
        (120 * 4.04 + 2880 * 0.14) / 8,
        goal=0.88,
        most={"sent": 3030},
    )


@world
def ids_with_gaps() -> World:
    """IDs are counted up, and long runs of them don't exist."""
    gaps = when(in_gap, bare(404), 0.2)
    return World(
        site(gaps, pages(0.2)),
        urls(2000),
        2000 * 0.24 / 8,
        goal=0.96,
        wanted=1000,
        most={"sent": 2020},
    )


@world
def ids_with_gaps_as_500() -> World:
    gaps = when(in_gap, bare(500), 0.2)
    return World(
        site(gaps, pages(0.2)),
        urls(2000),
        4000 * 0.24 / 8,
        goal=0.90,
        wanted=1000,
        tuned={"RETRY_TIMES": 2},
        most={"sent": 4040},
    )


@world
def searches_without_results() -> World:
    """Two searches in five find nothing, on a page whose banner changes."""

    async def nothing(hit: Hit, inner: Inner) -> Reply:
        await asyncio.sleep(0.2)
        return themed(f"Nothing found. Offer {luck.randrange(20)}")

    searches = site(only(lambda hit: hit.number * 7919 % 1000 >= 600, nothing), pages(0.2))
    return World(
        searches,
        urls(1000),
        1000 * 0.24 / 8,
        goal=0.92,
        wanted=600,
        most={"sent": 1020, "junk": math.inf},
    )


@world
def ids_run_out() -> World:
    """The last 400 IDs don't exist, and an API's front page doesn't either."""
    missing = when(lambda hit: hit.number >= 1600 or hit.bare_path == "/", bare(404), 0.4)
    return World(
        site(missing, pages(0.4)),
        urls(2000),
        2000 * 0.44 / 8,
        goal=0.90,
        wanted=1600,
        most={"sent": 2030},
    )


@world
def small_job_with_dead_hosts() -> World:
    gone = {"www.off.test": REFUSE, "www.parked.test": bare(503), "www.guarded.test": CHALLENGE}
    hosts = {f"www.site{n}.test": site(pages(1.5)) for n in range(5)}
    asked = [url for host in hosts for url in urls(60, host)] + [
        url for host in gone for url in urls(5, host)
    ]
    hosts |= {host: site(when(lambda hit: True, reply)) for host, reply in gone.items()}
    return World(hosts, asked, 300 * 1.54 / 16, goal=0.80, wanted=300)


@world
def tiny_job() -> World:
    return World(site(pages(0.5)), urls(8), 0.54 * 1.4, goal=0.85)


@world
def many_small_hosts() -> World:
    hosts = {f"www.site{n}.test": site(pages(0.5)) for n in range(200)}
    asked = [url for host in hosts for url in urls(5, host)]
    return World(hosts, asked, 1000 * 0.54 / 16, goal=0.93, most={"sent": 1002})


@world
def few_pages_wide() -> World:
    return World(site(pages(0.5)), urls(200), 4 * 0.54, goal=0.80, settings=WIDE)
