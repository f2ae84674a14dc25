"""Each decision is one record with its grounds: a signal, and a line of the debug log."""

import math

import pytest

from scrapy_resilience import signals
from tests.crawl.servers import lines, spell
from tests.crawl.websites import Banning, page
from tests.harness import HANG, Pages, crawl

pytestmark = pytest.mark.virtual_time


class Listens(Pages):
    async def start(self):
        self.crawler.stats.set_value("decisions", [])
        self.crawler.signals.connect(self.decided, signals.decision_made)
        async for request in super().start():
            yield request

    def decided(self, scope, decision):
        self.crawler.stats.get_value("decisions").append((scope, decision))


def decisions_on(site, pages):
    """By the signal, which the log must agree with."""
    result = crawl(Listens, urls=site.urls(pages))
    sent = result.stats["decisions"]
    logged = [line.partition("DEBUG: ")[2] for line in lines(result, "DEBUG", "by the rule")]
    assert logged == [
        f"{scope}: {each.action}, by the rule: {each.rule}. "
        f"Measured: {each.measured}. Threshold: {each.threshold}."
        for scope, each in sent
    ]
    assert all(scope == site.url for scope, _ in sent)
    assert all(each.rule and each.measured and each.threshold for _, each in sent)
    return [decision for _, decision in sent]


def test_a_healthy_crawl_needs_none(serve):
    assert decisions_on(serve(page), 50) == []


def test_a_ban_is_one_pause_and_one_limit(serve):
    pause, resume, limit = decisions_on(serve(Banning(20, 30, 120)), 35)
    assert (pause.action, resume.action, limit.action) == ("pause", "resume", "limit")
    assert (pause.measured, pause.threshold) == ("5 of 403 in a row", "5 in a row")
    assert limit.measured.startswith("20 passed, then shut for 120.")


@pytest.mark.slow
def test_giving_up_names_the_patience_that_ran_out(serve):
    pause, end = decisions_on(serve(spell(10, math.inf, 502)), 60)
    assert (pause.action, end.action, end.threshold) == ("pause", "give up", "900 s")
    assert end.measured.startswith("502 for 90")


def test_a_stall_names_its_deadline(serve):
    site = serve(lambda hit: HANG if (hit.number, hit.attempt) == (20, 1) else page(hit))
    [decision] = decisions_on(site, 30)
    assert (decision.action, decision.threshold) == ("break off", "10 s")
    assert decision.measured.startswith("10 s of silence")
