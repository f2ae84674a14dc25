import json
from pathlib import Path

import pytest
from parsel import Selector

from scrapy_resilience.history.status import is_overdue
from tests.harness import Reply, scrapy_command

pytestmark = pytest.mark.virtual_time
DAY = 86400


def status(*options):
    return scrapy_command("status", *options)


def rows(*options):
    return {row.pop("spider"): row for row in json.loads(status("--json", *options).out)["spiders"]}


@pytest.fixture
def crawled(project, shop, night):
    # By its module, so that the test does not depend on when the package was installed.
    project.configure(
        SPIDER_MODULES=["tests.history.spiders"], COMMANDS_MODULE=f"{__package__}.commands"
    )
    for _ in range(3):
        night(spider="twice")
    night(), night()
    shop.pages["/review/1"] = Reply(400)
    project.crawl("crawler", base=shop.url)
    shop.name_tag = "h3"
    night()


def test_each_spider_has_a_row_and_the_worst_come_first(crawled, project):
    found = rows()
    assert [
        (name, row["state"], row["items"], row["usual"], row["lost"]) for name, row in found.items()
    ] == [
        ("shop", "short", 5, 36, 31),
        ("crawler", "lost", 35, None, 1),
        ("twice", "overdue", 2, 2, 0),
        ("files", "never run", None, None, 0),
        ("member", "never run", None, None, 0),
    ]
    assert found["shop"]["recent"] == [36, 36, 5]
    shown = status()
    assert shown.exit_code == 0
    assert shown.out.splitlines()[1].split()[-3:] == ["5", "36", "31"]
    assert "shop: `/product/*` gave 0 items from 30 pages" in shown.out
    assert list(rows("--journal", project.folder)) == ["shop", "crawler", "twice"]


def test_the_check_follows_a_replay_and_survives_a_damaged_journal(crawled, project, shop):
    assert status("--check", "shop").exit_code == 1
    shop.pages = {}
    Path("mended").touch()
    project.replay("shop")
    assert (status("--check", "shop").exit_code, rows()["shop"]["items"]) == (0, 36)
    assert status("--check", "shop", "files").exit_code == 1
    assert status("shpo").exit_code == 2
    project.journal("files").write_text("no journal")
    assert (status().exit_code, rows()["files"]["state"], len(rows())) == (2, "unreadable", 5)


def test_a_report_on_several_spiders_opens_with_their_table(crawled):
    page = Selector(scrapy_command("report", "--run", "all", "-o", "-").out)
    table = page.css("header + section .spiders tbody tr")
    assert [row.css("td::text").getall()[:2] for row in table] == [
        ["shop", "short"],
        ["crawler", "lost"],
        ["twice", "overdue"],
    ]
    assert table[0].css("rect title::text").getall() == ["36 items", "36 items", "5 items"]
    assert not Selector(scrapy_command("report", "shop", "-o", "-").out).css(".spiders")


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
