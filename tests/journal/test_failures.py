import csv
import json
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from parsel import Selector

from tests.harness import DROP, Reply, crawl, free_port, scrapy_command
from tests.harness.runner import ADDON, QUIET, start

pytestmark = pytest.mark.virtual_time

DETAIL = "=HYPERLINK(1) \x1b页面不存在"


def answer(hit):
    if hit.path == "/ok" or (hit.path == "/slow" and hit.attempt > 1):
        return None
    if hit.path.startswith("/gone"):
        headers = {"Content-Type": "application/problem+json", "X-Request-Id": f"id{hit.path[1:]}"}
        return Reply(404, {"title": "No", "code": "NO_PAGE", "detail": DETAIL}, headers)
    return Reply(500, headers={"X-Request-Id": f"try{hit.path[1:]}-{hit.attempt}"})


def test_causes_filters_and_check(project, serve):
    assert project.failures().exit_code == 0
    assert project.failures("--check").exit_code == 2
    site = serve(answer)
    result = project.crawl("links", base=site.url, paths="/ok,/gone1,/gone2,/broken")
    assert "scrapy failures --spider links" in result.log
    shown = project.failures()
    assert shown.exit_code == 0
    assert "3 requests lost" in shown.out
    assert "2  404 permanent NO_PAGE" in shown.out
    assert "=HYPERLINK(1) 页面不存在" in shown.out
    assert "\x1b" not in shown.out
    assert project.failures("--check").exit_code == 1
    assert len(project.lost("--code", "no_page")) == 2
    assert [row["status"] for row in project.lost("--kind", "transient")] == [500]
    assert len(project.lost("--host", site.url.removeprefix("http://"))) == 3
    assert len(project.lost("--host", f"{site.url.upper()}/")) == 3
    assert project.lost("--host", "elsewhere.example") == []
    assert project.lost("--host", site.url.replace("http:", "https:")) == []
    with pytest.raises(SystemExit, match="2"):
        project.failures("--check", "--host", f"{site.url}/gone1")

    project.crawl("links", base=site.url, paths="/ok")
    clean = project.failures("--check")
    assert clean.exit_code == 0
    assert "3 unresolved from other runs" in clean.out
    assert len(project.lost("--run", "1", "--spider", "links")) == 3
    assert project.failures("--run", "9").exit_code == 2


def test_history_by_any_id_across_retries_and_replays(project, serve):
    site = serve(answer)
    project.crawl("links", "-sRETRY_TIMES=1", base=site.url, paths="/broken,/slow")
    project.replay("links", base=site.url)
    requests = json.loads(project.failures("trybroken-1", "--json").out)["requests"]
    history = [attempt["request_id"] for request in requests for attempt in request["history"]]
    assert history == ["trybroken-1", "trybroken-2", "trybroken-3"]
    assert [request["state"] for request in requests] == ["superseded", "failed"]
    assert "trybroken-3" in project.failures(requests[0]["id"]).out
    assert "got through on a retry" in project.failures("tryslow-1").out
    assert project.failures("no-such-id").exit_code == 1


@pytest.mark.real_time
def test_export(project, serve):
    site = serve(answer)
    project.crawl("links", base=site.url, paths="/gone1,/gone2")
    project.configure(FEEDS={"nightly.csv": {"format": "csv"}}, FEED_EXPORT_FIELDS=["price"])
    Path("lost.csv").touch()
    uri = Path("out/%(name)s.txt").absolute()
    outputs = ["-o", "lost.csv", "-o", f"file://{uri}:jsonlines", "-sFEED_MODE=create"]
    exported = scrapy_command("failures", *outputs)
    assert (exported.exit_code, exported.log) == (0, "")
    with Path("lost.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["request_id"] for row in rows) == ["idgone1", "idgone2"]
    assert rows[0]["detail"] == "'=HYPERLINK(1) 页面不存在"
    lines = Path("out/links.txt").read_text("utf-8").splitlines()
    assert [json.loads(line) for line in lines] == project.lost()
    assert scrapy_command("failures", "-o", "-:jsonlines").out.splitlines() == lines
    assert not Path("nightly.csv").exists()

    failed = scrapy_command(
        "failures", "-o", f"ftp://me:hunter22@127.0.0.1:{free_port()}/lost.jsonl"
    )
    assert failed.exit_code == 2
    assert "Connection refused" in failed.log
    assert "hunter22" not in failed.log


def test_several_workers_journals_are_read_together(project, serve):
    site = serve(answer)
    for worker in "12":
        project.crawl(
            "links", f"-sRESILIENCE_JOURNAL=w{worker}", base=site.url, paths=f"/gone{worker}"
        )
    shutil.copy("w2/links.sqlite3", "copied.db")
    lost = project.lost("--journal", "w1", "--journal", "copied.db")
    assert [row["request_id"] for row in lost] == ["idgone1", "idgone2"]
    assert "--journal copied.db -o FILE" in project.failures("--journal", "copied.db").out.replace(
        f"{Path.cwd()}/", ""
    )
    assert project.failures("--journal", "w3").exit_code == 2


def test_an_example_shows_its_masked_body(project, serve):
    site = serve(answer)
    body = json.dumps({"url": "https://shop.example/页面", "apiKey": "hunter22", "pad": "x" * 300})
    settings = {"RESILIENCE_JOURNAL": str(project.folder), "RETRY_TIMES": 0}
    crawl(settings=settings, urls=[{"url": f"{site.url}/gone1", "method": "POST", "body": body}])
    for shown in (project.failures().out, project.failures("idgone1").out):
        assert 'body {"url": "https://shop.example/页面", "apiKey": "***", "pad": "xx' in shown
        assert "x" * 200 not in shown


def test_there_is_no_replay_hint_if_a_replay_would_send_nothing(project, flaky):
    site = flaky({"/order": DROP, "/lambda": 404})
    project.crawl("orders", base=site.url)
    assert project.failures().out.splitlines()[-2:] == [
        "1 could not be stored: see scrapy replay --dry-run.",
        "1 may have been carried out: see --include-unknown.",
    ]
    assert 'class="replay"' not in project.report()
    project.crawl("links", base=site.url, paths="/lambda")
    hints = [line for line in project.failures("--run", "all").out.splitlines() if "again" in line]
    assert hints == ["To send them again: scrapy replay links -o FILE"]


SPIDER = """
import scrapy
from scrapy.crawler import CrawlerProcess

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = [{url!r}]

    def parse(self, response):
        yield {{"url": response.url}}
"""
SCRIPT = """
class Other(scrapy.Spider):
    name = "other"

def main():
    process = CrawlerProcess({settings!r})
    process.crawl(Shop)
    process.start()
"""


def run_script(files, path):
    runpy.run_path(path, run_name="__main__")


def write_spider(site, ending=None):
    script = SCRIPT.format(settings=QUIET | ADDON) + ending if ending else ""
    Path("my shop").mkdir()
    Path("my shop/shop.py").write_text(SPIDER.format(url=f"{site.url}/") + script)
    return "my shop/shop.py"


@pytest.mark.parametrize("how", ["runspider", "script"])
def test_the_replay_hint_works_outside_a_project(flaky, how):
    site = flaky({"/": 404})
    if how == "script":
        start(run_script, write_spider(site, 'if __name__ == "__main__":\n    main()')).wait()
    else:
        scrapy_command("runspider", write_spider(site), f"-sADDONS={json.dumps(ADDON['ADDONS'])}")
    site.mend()
    hint = scrapy_command("failures").out.splitlines()[-1].partition("again: scrapy ")[2]
    assert scrapy_command(*shlex.split(hint.replace("FILE", "items.jsonl"))).exit_code == 0
    assert json.loads(Path("items.jsonl").read_text()) == {"url": f"{site.url}/"}


def test_a_script_that_crawls_when_it_is_imported_is_not_replayed(flaky):
    site = flaky({"/": 404})
    start(run_script, path := write_spider(site, "main()")).wait()
    site.mend()
    shown = scrapy_command("failures").out
    assert "__main__" in shown
    assert "To send them again" not in shown
    assert "__main__" in scrapy_command("replay", path).log
    assert not site.hits


def quota(site, pages):
    """Let this many more requests through, and then none for a day."""
    last = len(site.hits) + pages
    spent = Reply(429, headers={"Retry-After": 86400})
    site.answer = lambda hit: spent if hit.index >= last else None


def test_all_runs_pass_once_replays_have_fetched_what_a_spent_quota_left(project, serve, network):
    site, items = serve(), []
    arguments = {"base": site.url, "paths": ",".join(f"/{n}" for n in range(12))}
    for command in (project.crawl, project.replay, project.replay):
        assert not project.passes("all")
        quota(site, 5)
        result = command("links", **arguments)
        items += result.items
        if command == project.replay:
            assert result.exit_code == (len(items) < 12)
        network.sleep(86400)
    assert sorted(item["path"] for item in items) == sorted(arguments["paths"].split(","))
    assert project.passes("all")


def test_a_replay_that_is_given_up_in_an_outage_exits_with_1(project, serve):
    site = serve(lambda hit: 404)
    project.crawl("links", base=site.url, paths=",".join(f"/{n}" for n in range(40)))
    site.answer = lambda hit: DROP
    assert project.replay("links", "-sRETRY_TIMES=2", base=site.url).exit_code == 1
    assert Path("reason").read_text() == "circuit_open"
    assert len(project.lost("--run", "all")) == 40


def test_a_given_up_run_fails_whatever_the_filters(project, serve):
    quota(site := serve(), 1)
    project.crawl("links", base=site.url, paths="/1,/2,/3")
    checked = project.failures("--check", "--code", "404")
    assert checked.exit_code == 1
    assert "given up as quota_exhausted" in checked.out
    assert "No request lost" not in checked.out


def test_what_the_core_could_not_record_is_said_everywhere(project, flaky):
    site = flaky({"/": 404})
    said = "31,000 requests are missing and unrecorded"
    assert said in project.crawl("noting", base=site.url, _stats='{"unrecorded": 31000}').log
    site.mend()
    assert said in project.replay("noting", base=site.url).out
    assert said in project.replay("noting", base=site.url).out
    assert said in project.failures("--run", "all").out
    assert said in project.report("--run", "all")
    assert not project.passes("all")
    project.crawl("noting", base=site.url)
    assert project.passes("all")


def test_the_report_shows_conclusions_and_keys(project, serve):
    stats = {"conclusions/<i>a.example": "It bans after about <b>100</b> requests in 30 s"}
    stats |= {"keys/10/sent": 1200, "keys/10/state": "benched"}
    stats |= {"keys/2/sent": 7, "keys/2/state": "in use"}
    project.crawl("noting", base=serve().url, _stats=json.dumps(stats))
    page = Selector(project.report())
    assert page.css(".conclusions td::text").getall() == ["<i>a.example", *list(stats.values())[:1]]
    assert page.css(".keys td::text").getall() == ["2", "7", "in use", "10", "1,200", "benched"]
