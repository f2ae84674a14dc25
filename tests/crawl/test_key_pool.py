"""RESILIENCE_KEYS."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from parsel import Selector

from tests.crawl.accounts import HOST, KEYS, PLACES, counting, key_of, pool, served
from tests.crawl.servers import lines, wait_for
from tests.crawl.spiders import AllAtOnce, Chain, Files
from tests.harness import Pages, Reply, crawl, scrapy_command
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time


@pytest.fixture
def api(serve):
    return lambda answer=lambda hit: None: serve(answer, host=HOST, scheme="https")


def revoking(keys, answer=lambda hit: Reply(delay=0.05), after=0, denial=401):
    return lambda hit: denial if key_of(hit) in keys and hit.index >= after else answer(hit)


@pytest.mark.parametrize("place", PLACES)
def test_four_keys_give_four_budgets_and_the_crawl_waits_when_all_are_spent(api, place):
    site = api(counting(lambda key: Fixed(10, 600)))
    result = crawl(settings=pool(KEYS[:4], place), urls=site.urls(80))
    assert result.urls == sorted(site.urls(80))
    assert served(site) == dict.fromkeys(KEYS[:4], 20)
    assert (len(site.hits), sum(hit.at < 5 for hit in site.hits)) == (80, 40)
    assert result.seconds < 630


def test_keys_come_from_a_file(api):
    Path("keys.txt").write_text(f"# ours\n{KEYS[0]}\n\n{KEYS[1]}  # spare\n")
    site = api()
    crawl(settings=pool("keys.txt"), urls=site.urls(6))
    assert served(site) == dict.fromkeys(KEYS[:2], 3)


def test_a_spent_key_rests_until_its_reset(api):
    site = api(counting(lambda key: Fixed(3, 100) if key == KEYS[0] else Fixed(10, 30)))
    result = crawl(settings=pool(KEYS[:2]), urls=site.urls(55))
    assert (len(result.urls), len(site.hits)) == (55, 55)
    assert [hit.at // 10 for hit in site.hits if key_of(hit) == KEYS[0]] == [0] * 3 + [10] * 3
    assert result.seconds < 130


@pytest.mark.parametrize("spider", [Pages, Chain])
@pytest.mark.parametrize("wait", [3600, 80_000])
@pytest.mark.parametrize("counters", [True, False])
def test_a_key_that_others_have_spent_holds_nothing_up(api, spider, wait, counters):
    def answer(hit):
        spent = key_of(hit) == KEYS[0]
        values = {"Limit": 100, "Remaining": 0 if spent else 99 - hit.index, "Reset": wait}
        headers = {f"X-RateLimit-{name}": v for name, v in values.items() if counters}
        return (
            Reply(429, headers={"Retry-After": wait, **headers})
            if spent
            else Reply(200, "ok", headers)
        )

    site = api(answer)
    result = crawl(spider, pool(KEYS[:2]), urls=site.urls(20))
    assert (len(result.urls), result.reason) == (20, "finished")
    assert len(site.answered(429)) <= 2
    assert result.seconds < 10


def test_a_key_without_credit_is_not_tried_for_every_page(api):
    site = api(revoking(KEYS[:1], denial=Reply(402, {"error": "Out of credits"})))
    result = crawl(Chain, pool(KEYS[:2]), urls=site.urls(20))
    assert (len(result.urls), len(site.hits) < 25) == (20, True)


def test_one_pages_wait_of_a_day_idles_no_key(api):
    counted = counting(lambda key: Fixed(10, 60))
    site = api(lambda hit: wait_for(80_000) if hit.number == 15 else counted(hit))
    result = crawl(settings=pool(KEYS[:3]), urls=site.urls(80))
    assert (len(result.urls), result.seconds < 135) == (79, True)


def test_a_pool_of_one_accounts_keys_is_not_refused(api):
    site = api(counting(lambda _: Fixed(20, 600), by=lambda hit: "account"))
    result = crawl(settings=pool(KEYS[:4]), urls=site.urls(60))
    assert (len(result.urls), len(site.hits)) == (60, 60)


@pytest.mark.parametrize("after", [0, 20])
@pytest.mark.parametrize("denial", [401, 403, Reply(400, {"error": "invalid_api_key"})], ids=str)
def test_a_revoked_key_is_benched_with_one_warning_and_its_requests_move(api, after, denial):
    site = api(revoking(KEYS[:1], counting(lambda key: Fixed(15, 60)), after, denial))
    result = crawl(settings=pool(KEYS[:3]), urls=site.urls(80))
    assert (result.urls, result.reason) == (sorted(site.urls(80)), "finished")
    assert len(site.hits) <= 80 + 8
    (warning,) = lines(result, "WARNING")
    assert "key 1" in warning.lower()
    assert "log_count/ERROR" not in result.stats
    assert result.seconds < 135


def test_a_page_that_no_key_may_see_benches_none(api):
    site = api(lambda hit: 401 if hit.number % 10 == 5 else Reply(delay=0.05))
    result = crawl(settings=pool(KEYS[:4]), urls=site.urls(40))
    assert (len(result.urls), len(result.failed), result.reason) == (36, 4, "finished")
    assert "benched" not in result.log


@pytest.mark.parametrize("after", [0, 10])
def test_the_crawl_is_given_up_when_all_keys_are_dead(api, after):
    site = api(revoking([*KEYS, None], after=after))
    result = crawl(AllAtOnce, pool(KEYS[:3]), urls=site.urls(100))
    assert (result.reason, len(result.urls)) == ("circuit_open", after)
    assert result.stats["resilience/lost"] == 100 - after
    assert len(site.hits) < after + 70


def test_the_crawl_ends_when_all_keys_are_spent_for_the_day(api):
    site = api(counting(lambda key: Fixed(10, 80_000)))
    result = crawl(settings=pool(KEYS[:3]), urls=site.urls(50))
    assert (result.reason, len(result.urls)) == ("quota_exhausted", 30)
    assert result.stats["resilience/lost"] == 20
    assert (len(site.hits) <= 33, result.seconds < 60) == (True, True)


def test_a_job_goes_on_with_the_next_days_budgets(api, network):
    site = api(counting(lambda key: Fixed(10, 80_000)))
    job = {"settings": {**pool(KEYS[:3]), "JOBDIR": "job"}, "urls": site.urls(50)}
    first = crawl(**job)
    network.sleep(86_400)
    second = crawl(**job)
    assert (first.reason, second.reason) == ("quota_exhausted", "finished")
    assert sorted(first.urls + second.urls) == sorted(site.urls(50))


def test_with_one_key_dead_and_one_spent_the_crawl_waits(api):
    site = api(revoking(KEYS[:1], counting(lambda key: Fixed(10, 1800))))
    result = crawl(settings=pool(KEYS[:2]), urls=site.urls(25))
    assert (len(result.urls), result.reason, site.answered(429)) == (25, "finished", [])
    assert len(lines(result, "WARNING", "benched")) == 1


@pytest.mark.parametrize("place", PLACES)
def test_a_key_goes_only_to_its_own_origin(api, serve, place):
    others = [
        serve(host="cdn.example.com", scheme="https"),
        serve(host=f"eu.{HOST}", scheme="https"),
        serve(host=HOST, scheme="https", port=8443),
        serve(host=HOST),
    ]

    def answer(hit):
        path, mark, query = hit.path.partition("?")
        target = [*others, site][int(path[-1])].url
        moved = Reply(302, headers={"Location": f"{target}/moved/{path[-1]}{mark}{query}"})
        return moved if hit.route == "page" else None

    site = api(answer)
    result = crawl(settings=pool(KEYS[:2], place), urls=site.urls(5) + others[0].urls(1))
    assert len(result.urls) == 6
    assert all(key_of(hit) in KEYS for hit in site.hits if hit.path != "/robots.txt")
    assert all(other.hits for other in others)
    assert "zk_" not in str([(hit.path, str(hit.headers)) for o in others for hit in o.hits])


@pytest.mark.parametrize("place", PLACES)
def test_a_request_with_its_own_credential_is_left_alone(api, place):
    site = api(lambda hit: 401 if hit.route == "denied" else None)
    urls = [
        {"url": f"{site.url}/header", "headers": {"X-Api-Key": "mine-1"}},
        {"url": f"{site.url}/denied/1", "headers": {"X-Api-Key": "mine-2"}},
        {"url": f"{site.url}/bearer", "headers": {"Authorization": "Bearer mine-3"}},
        f"{site.url}/query?api_key=mine-4",
    ]
    result = crawl(settings=pool(KEYS[:2], place), urls=urls)
    assert (len(result.urls), len(result.failed)) == (3, 1)
    assert "zk_" not in str([(hit.path, str(hit.headers)) for hit in site.hits])


class Paging(Pages):
    def parse(self, response):
        yield from super().parse(response)
        if response.text:
            yield response.follow(response.text)


def test_a_link_that_echoes_a_key_is_not_tied_to_it(api):
    counted = counting(lambda key: Fixed(5, 600))

    def answer(hit):
        link = f"/page/{hit.index + 1}?api_key={key_of(hit)}&size=5"
        return replace(counted(hit), body=link if hit.index < 9 else "")

    site = api(answer)
    result = crawl(Paging, pool(KEYS[:2], "param"), urls=site.urls(1))
    assert (served(site), result.seconds < 10) == (dict.fromkeys(KEYS[:2], 5), True)
    assert "zk_" not in result.log


def test_media_downloads_use_the_pool(api):
    site = api(revoking(KEYS[:1], counting(lambda key: Fixed(10, 600))))
    result = crawl(Files, pool(KEYS[:3]), urls=site.urls(1), files=site.urls(19, "file"))
    assert (len(result.items[0]["files"]), site.answered(429)) == (19, [])
    assert result.seconds < 10


@pytest.mark.parametrize("place", PLACES)
def test_a_replay_uses_the_pool_as_it_is_by_then(api, project, place):
    site = api(lambda hit: 500 if hit.path.startswith("/b") else None)
    arguments = {"base": site.url, "paths": "/a,/b1,/b2"}
    project.configure(**pool(KEYS[:2], place))
    project.crawl("links", **arguments)
    site.answer = lambda hit: None
    site.hits.clear()
    project.configure(**pool(KEYS[2:4], place))
    replay = project.replay("links", **arguments)
    assert sorted(item["path"] for item in replay.items) == ["/b1", "/b2"]
    assert served(site) == dict.fromkeys(KEYS[2:4], 1)
    assert project.passes("all")


def test_the_preflight_uses_the_pool(api, project):
    site = api(lambda hit: None if key_of(hit) in KEYS else 401)
    project.configure(**pool(KEYS[:2]))
    assert scrapy_command("preflight", f"{site.url}/page/1").exit_code == 0
    assert served(site).keys() == set(KEYS[:2])


def test_the_progress_line_and_the_report_show_each_key_by_its_number(api):
    site = api(revoking(KEYS[1:2], counting(lambda key: Fixed(10, 100))))
    result = crawl(settings={**pool(KEYS[:3]), "RESILIENCE_JOURNAL": "journal"}, urls=site.urls(30))
    sent = [str(sum(key_of(hit) == key for hit in site.hits)) for key in KEYS[:3]]
    (line,) = lines(result, "INFO", "Progress: key 1")
    assert re.search(r"key 1 rests .*, 10 sent.*key 2 .*benched.*key 3 rests .*, 10 sent", line)
    assert scrapy_command("report", "--journal", "journal", "-o", "report.html").exit_code == 0
    cells = Selector(Path("report.html").read_text()).css(".keys td::text").getall()
    assert cells == ["1", sent[0], "in use", "2", sent[1], "benched", "3", sent[2], "in use"]


def test_the_progress_line_shows_a_key_with_room_as_in_use(api):
    site = api(lambda hit: Reply(delay=25))
    result = crawl(Chain, pool(KEYS[:2]), urls=site.urls(4))
    assert lines(result, "INFO", "Progress: key 1 in use, 2 sent; key 2 in use, 1 sent")


@pytest.mark.parametrize(
    "entry",
    [
        {"header": "X-Api-Key", "values": []},
        {"header": "X-Api-Key", "values": [KEYS[0], None]},
        {"header": "X-Api-Key", "values": [f"{KEYS[0]}\n{KEYS[1]}"]},
        {"header": "X-Api-Key", "values": "missing.txt"},
        {"header": "X-Api-Key", "values": f"/{KEYS[0]}"},
        {"header": "X-Api-Key", "param": "key", "values": KEYS},
        {"header": f"X-Api-Key: {KEYS[0]}", "values": KEYS},
        {"X-Api-Key": KEYS[0]},
        KEYS,
    ],
)
def test_a_bad_pool_stops_the_start_naming_the_entry_and_no_key(api, entry):
    site = api()
    result = crawl(settings={"RESILIENCE_KEYS": {HOST: entry}}, urls=site.urls(1))
    assert site.hits == []
    assert re.search(f"RESILIENCE_KEYS.*{HOST}", result.log)
    assert "zk_" not in result.log + result.out
