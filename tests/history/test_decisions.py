import pytest
from parsel import Selector

from scrapy_resilience.monitoring.timeline import MAX_DECISIONS
from tests.crawl.servers import spell
from tests.harness import crawl, scrapy_command

pytestmark = pytest.mark.virtual_time


def decisions():
    rows = Selector(scrapy_command("report", "-o", "-").out).css(".decisions tbody tr")
    return [row.css("td::text").getall() for row in rows]


def test_the_report_shows_each_decision_with_its_grounds(serve):
    site = serve(spell(10, 60, 503))
    assert len(crawl(urls=site.urls(60)).urls) == 60
    rows = decisions()
    assert (rows[0][1:3], len(rows[0])) == ([site.url, "pause"], 6)
    assert "resume" in [row[2] for row in rows]


def test_only_so_many_of_a_kind_are_kept(serve):
    sites = [serve(spell(3, 20, 503), host=f"site{n}.example") for n in range(MAX_DECISIONS + 5)]
    crawl(urls=[url for site in sites for url in site.urls(15)])
    assert [row[2] for row in decisions()].count("pause") == MAX_DECISIONS
