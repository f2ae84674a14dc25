"""The worlds' scoring and the generator, which must be right before they can judge the add-on."""

import os
from dataclasses import replace

import pytest

from worlds import sites
from worlds.generated import Comparison
from worlds.generator import generate
from worlds.messages import HANG
from worlds.model import CRASHED, ENDLESS, Score, World, urls
from worlds.play import play
from worlds.suite import WORLDS


def troubled():
    layers = [
        sites.when(lambda hit: hit.number == 1, sites.bare(404)),
        sites.when(lambda hit: hit.number == 2, sites.NOTICE),
        sites.when(lambda hit: hit.number == 3, sites.redirect("/p/0")),
        sites.moved(lambda hit: hit.number == 4),
    ]
    requests = [*urls(10), {"url": urls(10)[9], "dont_filter": True}]
    served = sites.site(*layers, sites.pages(1))
    return World(served, requests, wanted=7, aliases=frozenset([urls(4)[3]]))


def test_a_score_counts_what_was_doubled_junk_or_lost_in_silence():
    score = play(troubled, "plain", name="")
    assert replace(score, seconds=0) == Score(
        "finished", wanted=7, got=7, doubled=1, junk=1, unaccounted=2, sent=12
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
        ({}, {"reason": ENDLESS}, [ENDLESS]),
        ({"reason": CRASHED, "got": 0}, {}, ["no mark"]),
    ],
)
def test_violations(plain, addon, violations):
    assert Comparison(0, replace(PLAIN, **plain), replace(PLAIN, **addon)).violations == violations


def test_generated_worlds_differ_by_seed_alone_and_stay_small():
    worlds = [generate(seed) for seed in range(300)]
    assert len({world.description for world in worlds}) == 300
    assert [generate(seed).description for seed in range(20)] == [
        w.description for w in worlds[:20]
    ]
    for world in worlds:
        assert 0 < world.pages <= len(world.requests) * (world.chain + 1) <= 600


def test_every_named_world_can_be_built_and_has_a_goal():
    for world in (build() for build in WORLDS.values()):
        assert min(world.ideal, world.goal, world.pages) > 0
