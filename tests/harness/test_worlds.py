"""The worlds' scoring and the generator, which must be right before they can judge the add-on."""

import os
from dataclasses import replace
from functools import partial

import pytest

from worlds import caches, firewalls, sites
from worlds.__main__ import WORLDS, Summary
from worlds.generated import Comparison
from worlds.generator import STACKED, generate
from worlds.messages import HANG
from worlds.model import CRASHED, ENDLESS, Score, World, urls
from worlds.play import play
from worlds.suite import steady


def troubled():
    layers = [
        sites.when(lambda hit: hit.number == 1, sites.bare(404)),
        sites.when(lambda hit: hit.number == 2, sites.NOTICE),
        sites.when(lambda hit: hit.number == 3, sites.redirect("/p/0")),
        sites.moved(lambda hit: hit.number == 4),
    ]
    requests = [*urls(10), {"url": urls(10)[9], "dont_filter": True}]
    served = sites.site(*layers, sites.pages(1))
    one = {"CONCURRENT_REQUESTS": 1}
    return World(served, requests, settings=one, wanted=7, aliases=frozenset([urls(4)[3]]))


def test_a_score_counts_what_was_doubled_repeated_junk_or_lost_in_silence():
    score = play(troubled, "plain", name="")
    assert replace(score, seconds=0) == Score(
        "finished", wanted=7, got=7, doubled=1, junk=1, unaccounted=2, sent=12, repeats=1
    )
    assert score == play(troubled, "plain", name="")
    assert score.seconds != play(troubled, "plain", name="", seed=1).seconds


def one_page_gone():
    gone = sites.when(lambda hit: hit.number == 1, sites.bare(500))
    return World(sites.site(gone, sites.pages(1)), urls(5), wanted=4)


def test_a_page_that_the_addon_reports_as_lost_is_accounted_for():
    score = play(one_page_gone, "addon", name="")
    assert (score.whole, score.unaccounted) == (True, 0)


def silent():
    hanging = sites.site(sites.sometimes(1, HANG))
    return World(hanging, urls(1), settings={"DOWNLOAD_TIMEOUT": 1e6})


def crashing():
    return World(lambda hit: os._exit(1), urls(1))


@pytest.mark.parametrize(("build", "reason"), [(silent, ENDLESS), (crashing, CRASHED)])
def test_a_crawl_that_does_not_finish_says_so(build, reason):
    assert play(build, "plain", name="").reason == reason


PLAIN = Score("finished", wanted=100, got=100, seconds=100)


@pytest.mark.parametrize(
    ("plain", "addon", "violations"),
    [
        ({}, {"seconds": 144}, []),
        ({}, {"seconds": 146}, ["slower"]),
        ({"got": 99}, {"seconds": 9999}, []),
        ({}, {"got": 99}, ["fewer pages"]),
        ({"got": 0}, {"got": 99, "unaccounted": 1}, ["unaccounted"]),
        ({}, {"doubled": 1}, ["doubled"]),
        ({}, {"repeats": 1}, ["repeats"]),
        ({}, {"bans": 3}, []),
        ({}, {"bans": 4}, ["bans"]),
        ({}, {"reason": ENDLESS}, [ENDLESS]),
        ({"reason": CRASHED, "got": 0}, {}, ["no mark"]),
    ],
)
def test_violations(plain, addon, violations):
    assert Comparison(0, replace(PLAIN, **plain), replace(PLAIN, **addon)).violations == violations


@pytest.mark.parametrize(("bans", "violations"), [(1, []), (2, ["bans"])])
def test_a_key_allows_one_ban(bans, violations):
    assert Comparison(0, PLAIN, replace(PLAIN, bans=bans), key=True).violations == violations


@pytest.mark.parametrize(
    ("score", "misses"),
    [
        ({"seconds": 199, "refused": 20, "bans": 3}, []),
        ({"seconds": 201}, ["speed"]),
        ({"refused": 22}, ["refused"]),
        ({"repeats": 1, "bans": 4, "got": 99}, ["repeats", "bans", "items"]),
    ],
)
def test_a_named_world_is_strict_about_all_but_speed_and_refusals(score, misses):
    world = World({}, urls(100), ideal=100, goal=1)
    assert Summary.of([replace(PLAIN, sent=100, **score)], world).misses(world) == misses


NO = sites.FORBIDDEN
MISSING = sites.when(lambda hit: hit.number < 3, sites.bare(404))
LAYERS = {
    "late rule": lambda: [firewalls.late_rule(2, 60, 4.5, NO)],
    "late ban": lambda: [firewalls.late_ban(2, 0.01, 3.5, 60, NO)],
    "strikes": lambda: [firewalls.strikes(2, 404, 60, 2.5, NO), MISSING],
    "growing ban": lambda: [sites.ban(2, 60, 1.7, NO, growth=2)],
    "warm cache": lambda: [
        caches.cdn(60, warm=lambda hit: hit.number > 6),
        sites.outage(0, 60, NO),
    ],
}


def one_a_second(name):
    """Ten pages on each of two hosts, which count apart."""
    hosts = {host: sites.site(*LAYERS[name](), sites.pages(0.001)) for host in ("a.test", "b.test")}
    return World(hosts, urls(10, "a.test") + urls(10, "b.test"), settings=steady(1.02))


@pytest.mark.parametrize(
    ("name", "got", "bans"),
    [
        ("late rule", 5, 1),
        ("late ban", 6, 1),
        ("strikes", 5, 1),
        ("growing ban", 4, 2),
        ("warm cache", 3, 0),
    ],
)
def test_what_passes_a_firewall_or_a_cache(name, got, bans):
    score = play(partial(one_a_second, name), "plain", name="")
    assert (score.got, score.bans) == (2 * got, bans)


def test_a_seed_keeps_its_world():
    assert generate(6041).description == (
        "340 pages on one host: a window of 2 in 1 s, with only a dropped connection; "
        "pages of 0.053 s, spread 0.8"
    )


@pytest.mark.parametrize("first", [0, STACKED])
def test_generated_worlds_differ_by_seed_alone_and_stay_small(first):
    worlds = [generate(seed) for seed in range(first, first + 300)]
    assert len({world.description for world in worlds}) == 300
    assert [generate(seed).description for seed in range(first, first + 20)] == [
        w.description for w in worlds[:20]
    ]
    for world in worlds:
        assert 0 < world.pages <= min(1100, len(world.requests) * (world.chain + 1))


def test_every_named_world_can_be_built_and_has_a_goal():
    for world in (build() for build in WORLDS.values()):
        assert min(world.ideal, world.goal, world.pages) > 0
