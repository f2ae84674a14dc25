"""Sites that state no limit, and a spider that tells their pages from what stands in for them."""

import itertools
import math
import random
from collections import deque

from tests.harness import Pages, Reply
from worlds.sites import REAL, html


def page(hit, delay=0.1, **options):
    if hit.path == "/robots.txt":
        return Reply(404, "")
    text = REAL + "Some text. " * (200 + hit.number * 37 % 300)
    return Reply(200, html(f"{hit.host}{hit.path}", text), delay=delay, **options)


class Reader(Pages):
    def parse(self, response):
        yield {"url" if REAL.encode() in response.body else "junk": response.url}


def assert_complete(result, urls):
    """The callback got each of these pages once, and nothing else."""
    assert [item for item in result.items if "url" not in item] == []
    assert result.urls == sorted(urls)
    assert result.reason == "finished"


class Banning:
    """More than ``most`` requests in any ``seconds`` earn a ban."""

    def __init__(self, most, seconds, length, refusal=403, *, renewed=False, growth=1, inner=page):
        self.most, self.seconds, self.length, self.refusal = most, seconds, length, refusal
        self.renewed, self.growth, self.inner = renewed, growth, inner
        self.seen, self.ends = deque(), -math.inf
        #: When each ban began, and the requests that met one.
        self.bans, self.refused = [], []

    def __call__(self, hit):
        if hit.time >= self.ends:
            self.seen.append(hit.time)
            while self.seen[0] <= hit.time - self.seconds:
                self.seen.popleft()
            if len(self.seen) <= self.most:
                return self.inner(hit)
            self.seen.clear()
            self.ends = hit.time + self.length * self.growth ** len(self.bans)
            self.bans.append(hit.time)
        elif self.renewed:
            self.ends = hit.time + self.length
        self.refused.append(hit)
        return self.refusal


def by_chance(share, failure, inner=page, seed=1):
    dice = random.Random(seed)
    return lambda hit: failure if dice.random() < share else inner(hit)


def gaps(hits):
    return [later.time - earlier.time for earlier, later in itertools.pairwise(hits)]
