"""scrapy-poet, which puts page objects into a request's ``cb_kwargs``."""

from pathlib import Path

import pytest

from tests.harness.runner import ADDON
from tests.neighbours.support import CHALLENGE, require_package

pytestmark = pytest.mark.virtual_time

STYLES = ["page", "item", "generated"]


@pytest.fixture(autouse=True)
def with_poet(project):
    require_package("scrapy_poet")
    addons = {**ADDON["ADDONS"], "scrapy_poet.Addon": 300}
    project.configure(ADDONS=addons, SPIDER_MODULES=["tests.neighbours.poet_spiders"])


def assert_replayed(project, site, first, style):
    missing = f"{site.url}/page/1"
    assert first.urls == site.urls(3)[::2]
    assert [(row["url"], row["unreplayable"]) for row in project.lost()] == [(missing, None)]
    Path("broken").write_text("")
    site.mend()
    replay = project.replay("books", "-y", site=site.url, style=style)
    assert replay.items == [{"url": missing, "shelf": "top"}]
    assert [hit.path for hit in site.hits] == ["/page/1"]
    assert project.passes("all")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("fault", ["to_item", "retry"])
def test_a_page_whose_to_item_raises_is_replayed(project, flaky, fault, style):
    site = flaky({})
    Path("broken").write_text(f"{fault} /page/1")
    assert_replayed(project, site, project.crawl("books", site=site.url, style=style), style)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("answer", [404, 500, CHALLENGE])
def test_so_is_one_that_was_built_from_an_error(project, flaky, answer, style):
    site = flaky({"/page/1": answer})
    assert_replayed(project, site, project.crawl("books", site=site.url, style=style), style)
