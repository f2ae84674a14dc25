"""Sites that close without saying why, or for how long."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from parsel import Selector

from tests.crawl.servers import lines
from tests.crawl.websites import Banning, Reader, assert_complete, page
from tests.harness import DROP, HANG, REFUSE, Reply, crawl, scrapy_command
from worlds import stacks
from worlds.limiters import Bucket, Fixed, SlidingCounter
from worlds.play import play
from worlds.sites import CHALLENGE, FORBIDDEN, FOREIGN_NOTICE, NOTICE, REAL, html, redirect
from worlds.suite import WIDE

pytestmark = pytest.mark.virtual_time

OUTLASTS_PATIENCE = pytest.mark.xfail(
    strict=True, reason="it is taken for an outage, whose probes are never ten minutes apart"
)
REFUSALS = {
    "429": 429,
    "403": FORBIDDEN,
    "401": 401,
    "418": 418,
    "challenge": CHALLENGE,
    "refused": REFUSE,
    "dropped": DROP,
    "hanging": HANG,
    "notice": NOTICE,
    "foreign notice": FOREIGN_NOTICE,
    "to block": redirect("/blocked"),
    "to login": redirect("/login?next=%2F"),
    "to maintenance": redirect("/maintenance.html"),
    "to anywhere": redirect("/hetkinen"),
}


class Extracts(Reader):
    """Like most spiders, it finds nothing to yield in what stands in for a page."""

    def parse(self, response):
        if REAL.encode() in response.body:
            yield {"url": response.url}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_pages_that_met_any_refusal_arrive_in_the_end(serve, refusal):
    # Where only the spider can tell that nothing came of a page, it is waited for 70 s.
    length = 60 if refusal in ("foreign notice", "to anywhere") else 120
    ban = Banning(20, 30, length, REFUSALS[refusal])
    landing = Reply(body=html("Sorry", "Come back later."))
    site = serve(lambda hit: ban(hit) if hit.route in ("page", "") else landing)
    result = crawl(Extracts, urls=site.urls(35))
    assert_complete(result, site.urls(35))
    assert "35 of 35 requests succeeded" in result.log
    assert len(ban.bans) == 1
    assert len(ban.refused) < 45
    assert result.seconds < 240


@pytest.mark.slow
@pytest.mark.parametrize(("spared", "length"), [("/robots.txt", 600), ("/", 240)])
def test_a_ban_that_spares_a_page_is_not_taken_for_bad_pages(serve, spared, length):
    """While the front page is served, 403s are waited for five minutes."""
    ban = Banning(20, 30, length)
    site = serve(lambda hit: page(hit) if hit.bare_path == spared else ban(hit))
    assert_complete(crawl(Reader, urls=site.urls(80)), site.urls(80))


@pytest.mark.slow
@pytest.mark.parametrize("refusal", ["403", "refused"])
def test_the_rate_is_learnt_and_most_bans_are_avoided(serve, refusal):
    ban = Banning(25, 30, 300, REFUSALS[refusal])
    site = serve(ban)
    result = crawl(Reader, urls=site.urls(200))
    assert_complete(result, site.urls(200))
    assert len(ban.bans) <= 3
    # Running into each ban would take seven. One that refuses connections may pass for a crash.
    assert result.seconds < (7 if refusal == "403" else 9) * 300


@pytest.mark.parametrize(
    ("refusal", "length"),
    [
        ("429", 60),
        ("403", 600),
        ("refused", 60),
        pytest.param("refused", 600, marks=OUTLASTS_PATIENCE),
    ],
)
def test_a_ban_that_each_request_renews_is_waited_out(serve, refusal, length):
    site = serve(Banning(30, 10, length, REFUSALS[refusal], renewed=True))
    assert_complete(crawl(Reader, urls=site.urls(50)), site.urls(50))


@pytest.mark.slow
def test_no_ban_is_risked_after_one_that_was_longer_than_the_last(serve):
    ban = Banning(20, 50, 60, growth=4)
    site = serve(ban)
    assert_complete(crawl(Reader, urls=site.urls(300)), site.urls(300))
    assert len(ban.bans) <= 2


class WithoutErrback(Reader):
    """An errback would be handed one of the 403s, in case it logs in again."""

    failed = None


def test_an_account_is_not_banned_twice(serve):
    ban = Banning(20, 50, 120)
    site = serve(ban)
    urls = [
        {"url": url, "headers": {"Authorization": "Zq8wK3pLx0Vb7Nm2"}} for url in site.urls(200)
    ]
    assert_complete(crawl(WithoutErrback, urls=urls), site.urls(200))
    assert len(ban.bans) == 1


@pytest.mark.slow
def test_a_passing_spell_of_refusals_does_not_slow_the_rest(serve):
    site = serve(lambda hit: FORBIDDEN if 0.5 < hit.at < 30 else page(hit))
    result = crawl(Reader, urls=site.urls(400))
    assert_complete(result, site.urls(400))
    assert result.seconds < 150


@pytest.mark.slow
def test_the_conclusion_is_in_the_log_the_stats_the_progress_line_and_the_report(serve):
    site = serve(Banning(20, 30, 120), host="example.com")
    result = crawl(Reader, {"RESILIENCE_JOURNAL": "journal"}, urls=site.urls(200))
    said = result.stats[f"resilience/conclusions/{site.url}"]
    count, seconds = re.fullmatch(r"bans after about (\d+) requests in ([\d.]+) s", said).groups()
    assert 18 <= int(count) <= 20
    assert 30 <= float(seconds) <= 60
    assert lines(result, "INFO", f"example.com {said}")
    assert any(said in line for line in lines(result, "INFO", "Progress:"))
    assert scrapy_command("report", "--journal", "journal/pages.sqlite3").exit_code == 0
    report = Selector(Path("scrapy-report.html").read_text())
    assert report.css(".conclusions td::text").getall() == [site.url, said]


def test_a_notice_that_overtakes_the_first_slow_pages_costs_none(serve):
    bucket = Bucket(5, 5)
    site = serve(lambda hit: page(hit, 2) if bucket.admit(hit.time, "").allowed else NOTICE)
    result = crawl(Reader, WIDE, urls=site.urls(200))
    assert result.urls == sorted(site.urls(200))


@pytest.mark.slow
def test_a_ban_that_hangs_is_learnt_below_a_high_ceiling(serve):
    ban = Banning(80, 30, 200, HANG)
    site = serve(ban)
    result = crawl(Reader, WIDE, urls=site.urls(600))
    assert_complete(result, site.urls(600))
    assert len(ban.bans) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("latency", [0.02, 0.3])
@pytest.mark.parametrize(("most", "seconds", "least_speed"), [(100, 10, 0.7), (60, 60, 0.5)])
def test_a_limiter_that_counts_refusals_is_not_kept_shut_or_underrated(
    serve, most, seconds, least_speed, latency
):
    limiter = SlidingCounter(most, seconds, counts_refusals=True)

    def stick_table(hit):
        allowed = limiter.admit(hit.time, hit.route).allowed
        return replace(page(hit), delay=latency) if allowed else FORBIDDEN

    site = serve(stick_table)
    result = crawl(Reader, urls=site.urls(600))
    assert_complete(result, site.urls(600))
    assert len(site.hits) < 700
    assert result.seconds < 600 * seconds / most / least_speed


@pytest.mark.slow
@pytest.mark.parametrize("into_second", [0.0, 0.6])
def test_a_window_of_a_second_behind_a_renewed_ban_is_found(serve, into_second):
    """As mod_evasive has it. The first run may fill two of its windows."""
    window, bans, banned_until = Fixed(50, 1, aligned=True), [], 0.0

    def evasive(hit):
        nonlocal banned_until
        if hit.at >= banned_until:
            if window.admit(hit.at + into_second, "").allowed:
                return page(hit, 0.03)
            bans.append(hit.at)
        banned_until = hit.at + 10
        return FORBIDDEN

    site = serve(evasive)
    result = crawl(Reader, urls=site.urls(2000))
    assert_complete(result, site.urls(2000))
    assert len(bans) <= 3
    assert result.seconds < 400


@pytest.mark.slow
@pytest.mark.parametrize("refusal", ["403", "429"])
@pytest.mark.parametrize("into_window", [18, 25])
def test_a_limit_is_waited_out_when_only_pages_that_it_refused_before_are_left(
    serve, refusal, into_window
):
    limiter = SlidingCounter(20, 60, counts_refusals=True)

    def stick_table(hit):
        allowed = limiter.admit(hit.at + into_window, "").allowed
        return page(hit, 0.3) if allowed else REFUSALS[refusal]

    site = serve(stick_table)
    settings = {"CONCURRENT_REQUESTS": 32, "CONCURRENT_REQUESTS_PER_DOMAIN": 32}
    assert_complete(crawl(Reader, settings, urls=site.urls(120)), site.urls(120))


@pytest.mark.slow
def test_a_long_denial_that_ends_with_the_clock_still_counts_as_a_ban():
    world = stacks.WORLDS["missing_pages_earn_a_ban"]
    score = play(world, "addon", name="missing_pages_earn_a_ban", seed=1)
    assert (score.whole, score.bans) == (True, 2)
