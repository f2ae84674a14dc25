import json
import re
import signal
from pathlib import Path

import pytest
import scrapy
from w3lib.http import basic_auth_header

from tests.harness import DROP, HANG, Reply, free_port, scrapy_command

pytestmark = pytest.mark.virtual_time

PAGES = {"/": "/a /b", "/a": "/ /b /c", "/b": "/d", "/c": "/a /d /e"}
NEW_SCRAPY = pytest.mark.skipif(scrapy.version_info < (2, 20), reason="new in Scrapy 2.20")


def pages(hit):
    return Reply(body=PAGES.get(hit.path.partition("?")[0], "leaf"))


def paths(result):
    return sorted(item["path"] for item in result.items)


def sent(site):
    return sorted(hit.path for hit in site.hits)


def test_fetches_just_what_is_missing_past_the_cache_and_only_once(project, flaky):
    project.configure(HTTPCACHE_ENABLED=True)
    site = flaky({"/a": 404}, pages)
    assert paths(project.crawl("links", base=site.url)) == ["/", "/b", "/d"]
    site.mend()
    replay = project.replay("links", base=site.url)
    assert paths(replay) == sent(site) == ["/a", "/c", "/e"]
    assert Path("reason").read_text() == "replay_finished"
    assert not re.search("DeprecationWarning: (?!.*[Rr]eactor)", replay.log)
    assert "Nothing to replay" in project.replay("links", base=site.url).out
    assert len(site.hits) == 3
    assert project.failures("--check").exit_code == 0


def test_what_fails_in_a_replay_is_left_for_the_next(project, flaky):
    site = flaky({"/a": 500}, pages)
    project.crawl("links", base=site.url)
    site.broken = {"/c": 404}
    Path("callback-is-broken").touch()
    project.replay("links", base=site.url)
    assert [row["code"] for row in project.lost()] == ["ValueError"]
    Path("callback-is-broken").unlink()
    assert paths(project.replay("links", base=site.url)) == ["/a"]
    site.mend()
    assert paths(project.replay("links", base=site.url)) == sent(site) == ["/c", "/e"]


def test_each_crawl_has_its_own_record_of_what_was_done(project, flaky):
    site = flaky({"/gone": 404}, pages)
    project.crawl("links", base=site.url, paths="/,/gone")
    site.broken["/a"] = 500
    project.crawl("links", base=site.url)
    site.mend()
    assert paths(project.replay("links", base=site.url)) == ["/a", "/c", "/e", "/gone"]


def test_a_later_crawl_resolves_or_replaces_entries_whatever_its_key(project, flaky):
    site = flaky({"/b": 500, "/c": 500}, pages)
    project.crawl("links", base=site.url, query="?key=0ld-k3y-123")
    del site.broken["/b"]
    project.crawl("links", base=site.url, query="?key=n3w-k3y-456")
    site.mend()
    project.replay("links", base=site.url, query="?key=3rd-k3y-789")
    assert sent(site) == ["/c?key=3rd-k3y-789", "/e?key=3rd-k3y-789"]


def test_the_request_comes_back_whole(project, flaky):
    site = flaky({"/order": 404, "/lambda": 404})
    project.crawl("orders", base=site.url)
    first = next(hit for hit in site.hits if hit.path == "/order")
    assert project.replay("orders", base=site.url).items == [{"refused": "tea"}]
    site.mend()
    replay = project.replay("orders", base=site.url)
    assert replay.items == [{"product": "Product(name='tea', price=3)", "note": "('a', 1)"}]
    (again,) = site.hits
    assert (again.method, again.body) == ("POST", first.body)
    assert dict(again.headers) == dict(first.headers)
    assert "its callback is not a method of the spider" in replay.out


def test_a_write_of_unknown_outcome_is_sent_only_on_request(project, flaky):
    site = flaky({"/order": DROP})
    project.crawl("orders", base=site.url)
    site.mend()
    assert "--include-unknown" in project.replay("orders", base=site.url).out
    assert not site.hits
    project.replay("orders", "--include-unknown", base=site.url)
    assert sent(site) == ["/order"]


@pytest.mark.real_time
def test_a_write_in_flight_when_a_replay_is_killed_is_not_sent_again(project, flaky):
    site = flaky({"/order": 404}, lambda hit: HANG if hit.path == "/order" else None)
    project.crawl("orders", base=site.url)
    site.mend()
    replay = project.start("replay", "orders", base=site.url)
    replay.until(lambda: site.hits and project.sql("orders", "SELECT 1 FROM requests WHERE run=2"))
    assert "Another replay" in project.replay("orders", base=site.url).log
    replay.interrupt(signal.SIGKILL).wait()
    assert "--include-unknown" in project.replay("orders", base=site.url).out
    assert len(site.hits) == 1


def test_dry_run_and_filters(project, flaky):
    site = flaky({"/x": 404, "/y": 500})
    project.crawl("links", base=site.url, paths="/x,/y")
    site.mend()
    out = project.replay("links", "--dry-run", "--kind", "transient", base=site.url).out
    assert f"Would send: GET {site.url}/y" in out
    assert "/x" not in out
    assert project.replay("links", "--dryrun", base=site.url).exit_code == 2
    assert not site.hits
    assert paths(project.replay("links", "--code", "404", base=site.url)) == ["/x"]
    assert [row["status"] for row in project.lost("--run", "all")] == [500]


def test_feeds_and_jobdir_are_left_alone(project, flaky):
    project.configure(FEEDS={"all.csv": {"format": "csv", "overwrite": True}})
    site = flaky({"/a": 500}, pages)
    scrapy_command("crawl", "exporting", f"-abase={site.url}")

    def files():
        found = [Path("nightly.jsonl"), Path("all.csv"), *Path("job").rglob("*")]
        return {path: path.read_bytes() for path in found if path.is_file()}

    before = files()
    assert before[Path("nightly.jsonl")].count(b"\n") == 3
    site.mend()
    assert paths(project.replay("exporting", base=site.url)) == ["/a", "/c", "/e"]
    assert files() == before


def test_items_are_kept_when_the_only_output_is_a_configured_feed(project, flaky):
    site = flaky({"/": 500})
    project.crawl("links", base=site.url)
    project.configure(FEEDS={"nightly.jsonl": {"format": "jsonlines"}}, FEED_MODE="create")
    Path("links-replayed.jsonl").touch()
    site.mend()
    out = scrapy_command("replay", "links", f"-abase={site.url}").out
    assert "links-replayed.jsonl" in out
    assert json.loads(Path("links-replayed.jsonl").read_text()) == {"path": "/"}
    assert not Path("nightly.jsonl").exists()


@pytest.mark.real_time
def test_output_is_appended_whatever_feed_mode_says_and_a_failed_feed_shows(project, flaky):
    project.configure(FEED_MODE="create")
    site = flaky({"/": 500})
    project.crawl("links", base=site.url)
    site.mend()
    Path("all.jsonl").write_text("earlier\n")
    remote = f"ftp://127.0.0.1:{free_port()}/all.jsonl"
    replay = scrapy_command("replay", "links", f"-abase={site.url}", "-oall.jsonl", "-o", remote)
    assert Path("all.jsonl").read_text() == 'earlier\n{"path": "/"}\n'
    assert replay.exit_code == 2
    assert "A feed was not stored" in replay.log


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "retries"), [("finish", 0), ("close", 1)])
def test_what_a_replay_could_not_store_is_left_for_the_next(project, flaky, fault, retries):
    site = flaky({"/a": 500}, lambda hit: 500 if hit.index < retries else pages(hit))
    site.broken["/"] = Reply(body=PAGES["/"])
    project.crawl("fragile", base=site.url)
    site.mend()
    Path("broken").write_text(fault)
    assert project.replay("fragile", "-y", "-sRETRY_TIMES=1", base=site.url).exit_code == 2
    assert [row["state"] for row in project.lost()] == ["unscraped"]
    Path("broken").unlink()
    assert paths(project.replay("fragile", "-y", base=site.url)) == sorted(["/a", "/c", "/e"] * 2)
    assert project.passes("all")


@NEW_SCRAPY
def test_awaited_requests_userinfo_and_a_callbacks_own_retry(project, flaky):
    def answer(hit):
        return Reply(body=f"t0ken-number-{hit.attempt}") if hit.path == "/login" else None

    site = flaky(dict.fromkeys(["/ann", "/bob", "/token", "/file", "/away"], 404), answer)
    other = flaky({}, lambda hit: Reply(302, headers={"Location": f"{site.url}/away"}))
    project.crawl("awaiting", base=site.url, other=other.url, key="0ldk3y")
    assert not re.search(b"0ldk3y|t0ken", project.written())
    site.mend()
    replay = project.replay("awaiting", base=site.url, other=other.url, key="n3wk3y")
    assert paths(replay) == ["/ann", "/away", "/bob", "/file", "/token"]
    assert {hit.path: hit.headers["Authorization"] for hit in site.hits} == {
        **dict.fromkeys(["/login", "/file", "/detail", "/away"]),
        **{f"/{u}": basic_auth_header(u, f"n3wk3y/{u}").decode() for u in ("ann", "bob")},
        "/token": "Bearer t0ken-number-2",
    }
    assert project.lost("--run", "all") == []


@NEW_SCRAPY
@pytest.mark.real_time
def test_a_fast_stop_leaves_the_dropped_downloads_recorded(project, flaky):
    site = flaky(dict.fromkeys(["/a", "/b"], HANG), pages)
    run = project.start("crawl", "links", base=site.url)
    run.until(lambda: len(site.hits) > 1).interrupt().until(lambda: "Closing spider" in run.log)
    assert "Fast shutdown dropped" in run.interrupt().wait().log
    site.mend()
    assert paths(project.replay("links", base=site.url)) == ["/a", "/b", "/c", "/d", "/e"]


def test_the_journal_keeps_no_response_alive(project, flaky):
    site = flaky({"/gone": 404})
    project.crawl("carrying", base=site.url)
    assert Path("alive").read_text() == "False"


def test_pipelines_need_consent(project, flaky):
    site = flaky({"/": 500})
    project.crawl("links", base=site.url)
    site.mend()
    project.configure(ITEM_PIPELINES={"tests.journal.spiders.Rebuild": 1})
    declined = project.replay("links", base=site.url)
    assert declined.exit_code == 1
    assert "tests.journal.spiders.Rebuild" in declined.out
    addons = {"scrapy_resilience.Addon": 100, "tests.journal.spiders.RebuildAddon": 1}
    late = project.replay("links", f"-sADDONS={json.dumps(addons)}", "-sITEM_PIPELINES={}")
    assert late.exit_code != 0
    assert "--yes" in late.log
    assert not site.hits
    assert not Path("table-dropped").exists()
    assert paths(project.replay("links", base=site.url, stdin="y\n")) == ["/"]
    assert Path("table-dropped").exists()


def test_a_crawl_spider_with_edited_rules(project, flaky):
    links = {"/": ["/list/1", "/item/1"], "/list/1": ["/", "/item/1", "/item/2"]}

    def html(hit):
        body = "".join(f'<a href="{link}">x</a>' for link in links.get(hit.path, []))
        return Reply(body=f"<html>{body}</html>", headers={"Content-Type": "text/html"})

    site = flaky({"/list/1": 500}, html)
    project.crawl("site", base=site.url)
    site.mend()
    replay = project.replay("site", base=site.url, edited=1)
    assert replay.items == [{"list": "/list/1"}, {"item": "/item/2"}]


def test_a_redirect_to_a_finished_page_doubles_no_item(project, flaky):
    moved = Reply(301, headers={"Location": "/new"})
    site = flaky({"/old": 500}, lambda hit: moved if hit.path == "/old" else None)
    project.crawl("links", base=site.url, paths="/old,/new")
    site.mend()
    assert project.replay("links", base=site.url).items == []
    assert project.lost("--run", "all") == []


def test_a_replay_that_is_stopped_keeps_the_links_it_had_queued(project, flaky):
    links = [f"/{n}" for n in range(20)]
    site = flaky({"/": 500}, lambda hit: Reply(body=" ".join(links) if hit.path == "/" else ""))
    project.crawl("links", base=site.url)
    site.mend()
    stopped = project.replay(
        "links", "-sCLOSESPIDER_PAGECOUNT=3", "-sCONCURRENT_REQUESTS=2", base=site.url
    )
    assert len(stopped.items) < 15
    rest = project.replay("links", base=site.url)
    assert sorted(paths(stopped) + paths(rest)) == sent(site) == sorted(["/", *links])


class NeverOpens:
    def open_spider(self):
        raise OSError("The database is down.")


def test_a_replay_that_cannot_start_fails(project, flaky):
    site = flaky({"/a": 500}, pages)
    project.crawl("links", base=site.url)
    site.mend()
    pipelines = f'-sITEM_PIPELINES={{"{__name__}.NeverOpens": 1}}'
    result = scrapy_command("replay", "links", "--yes", f"-abase={site.url}", pipelines)
    assert "The database is down." in result.log
    assert (result.exit_code, site.hits) == (1, [])
