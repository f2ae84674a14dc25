"""The steps of docs/guide.md, as written, against the example's mock."""

import json
import re
import shlex
from pathlib import Path

import pytest

from example_project.mock_api import Gazette, Window
from tests.harness import scrapy_command
from tests.journal.test_recurring import commands_of

pytestmark = pytest.mark.virtual_time
GUIDE = (Path(__file__).parents[2] / "docs/guide.md").read_text()
TITLES = sorted(f"Article {n}" for n in range(200))


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


def run(line):
    return scrapy_command(*shlex.split(line)[1:])


def titles(feed):
    return sorted(json.loads(line)["title"] for line in Path(feed).read_text().splitlines())


def test_the_guide_leads_from_a_new_project_to_a_nightly_job(mock, network, monkeypatch):
    site = Gazette(Window(50, 5), ban=5)
    (start, cd), (crawl,), (cut, listing, replay, check, report) = map(str.splitlines, blocks("sh"))
    settings, spider = blocks("python")
    assert run(start).exit_code == 0
    monkeypatch.chdir(cd.removeprefix("cd "))
    with Path("gazette/settings.py").open("a") as file:
        file.write(settings)
    spider = spider.replace("http://127.0.0.1:8765", mock(site).url)
    Path("gazette/spiders/news.py").write_text(spider)

    run(crawl)
    assert titles("news.jsonl") == TITLES
    assert site.bans

    network.sleep(60)
    run(cut)
    assert [run(line).exit_code for line in (listing, check, replay, check)] == [0, 1, 0, 0]
    assert titles("news.jsonl") == TITLES
    run(report)
    assert Path("scrapy-report.html").exists()

    network.sleep(86400)
    line = re.search(r"^0 2 \* \* \* (.*)", GUIDE, re.MULTILINE)[1]
    nightly = commands_of(line.replace("\\%", "%"), int(network.now))
    assert [scrapy_command(*command).exit_code for command in nightly] == [0, 0]
    assert [titles(feed) for feed in Path().glob("news-*.jsonl")] == [TITLES]
