import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from parsel import Selector
from scrapy.exceptions import UsageError

from scrapy_resilience.commands import status as command
from scrapy_resilience.history.status import is_overdue
from tests.harness import Reply, scrapy_command

pytestmark = pytest.mark.virtual_time
DAY = 86400


@pytest.fixture
def status(project, network, monkeypatch):
    monkeypatch.setattr(command, "time", SimpleNamespace(time=lambda: network.now))
    return partial(project.run, command)


@pytest.mark.slow
def test_each_spider_has_a_row_that_follows_its_runs(project, shop, night, status):
    def rows(*options):
        spiders = json.loads(status("--json", *options).out)["spiders"]
        return {row.pop("spider"): row for row in spiders}

    for _ in range(3):
        night(spider="twice")
    night(), night()
    shop.pages["/review/1"] = Reply(400)
    project.crawl("crawler", base=shop.url)
    shop.name_tag = "h3"
    night()

    found = rows()
    assert [
        (name, row["state"], row["items"], row["usual"], row["lost"]) for name, row in found.items()
    ] == [
        ("shop", "short", 1, 12, 11),
        ("crawler", "lost", 11, None, 1),
        ("twice", "overdue", 2, 2, 0),
        ("files", "never run", None, None, 0),
        ("member", "never run", None, None, 0),
    ]
    assert found["shop"]["recent"] == [12, 12, 1]
    shown = status()
    assert shown.exit_code == 0
    assert shown.out.splitlines()[1].split()[-3:] == ["1", "12", "11"]
    assert "shop: `/product/*` gave 0 items from 10 pages" in shown.out
    assert list(rows("--journal", project.folder)) == ["shop", "crawler", "twice"]

    page = Selector(scrapy_command("report", "--run", "all", "-o", "-").out)
    table = page.css("header + section .spiders tbody tr")
    assert [row.css("td::text").getall()[:2] for row in table] == [
        ["shop", "short"],
        ["crawler", "lost"],
        ["twice", "overdue"],
    ]
    assert table[0].css("rect title::text").getall() == ["12 items", "12 items", "1 item"]
    assert not Selector(project.report("shop")).css(".spiders")

    assert status("--check", "shop").exit_code == 1
    shop.pages = {}
    Path("mended").touch()
    project.replay("shop")
    assert (status("--check", "shop").exit_code, rows()["shop"]["items"]) == (0, 12)
    assert status("--check", "shop", "files").exit_code == 1
    with pytest.raises(UsageError, match="no spider is called shpo"):
        status("shpo")
    project.journal("files").write_text("no journal")
    assert (status().exit_code, rows()["files"]["state"], len(rows())) == (2, "unreadable", 5)


@pytest.mark.parametrize(
    ("days", "now", "expected"),
    [
        ([0, 1, 2], 3.2, False),
        ([0, 1, 2], 3.6, True),
        ([0, 1, 2, 3, 4, 7, 8, 9, 10, 11], 13.9, False),  # It rests at weekends.
        ([0, 0.0001, 0.0002, 0.0003], 9, False),  # Trials.
        ([0, 30, 61], 100, False),
        ([0], 100, False),
    ],
)
def test_a_spider_is_overdue_by_its_own_schedule(days, now, expected):
    assert is_overdue([day * DAY for day in days], now * DAY) == expected
