import pytest
from parsel import Selector

from scrapy_resilience.monitoring import timeline
from tests.crawl.servers import spell
from tests.harness import Pages, crawl

pytestmark = pytest.mark.virtual_time


class Forgetful(Pages):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        timeline.MAX_DECISIONS = 2


def test_the_report_shows_so_many_decisions_of_a_kind_with_their_grounds(project, serve):
    sites = [serve(spell(3, 20, 503), host=f"site{n}.example") for n in range(3)]
    urls = [url for site in sites for url in site.urls(15)]
    assert len(crawl(Forgetful, urls=urls).urls) == 45
    table = Selector(project.report()).css(".decisions tbody tr")
    rows = [row.css("td::text").getall() for row in table]
    assert (rows[0][1] in [site.url for site in sites], len(rows[0])) == (True, 6)
    actions = [row[2] for row in rows]
    assert (actions[0], actions.count("pause"), actions.count("resume")) == ("pause", 2, 2)
