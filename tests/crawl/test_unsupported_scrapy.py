"""A Scrapy that lacks what the add-on relies on must not crawl, nor seem to have done so."""

import pytest
import scrapy
from scrapy.core import downloader

from tests.harness.runner import FAILED_START, run_command, start

pytestmark = pytest.mark.virtual_time

SPIDER = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = [{url!r}]
    custom_settings = {{"ADDONS": {{"scrapy_resilience.Addon": 100}}}}
"""


def run_without(files, owner, attribute, argv):
    cls = getattr(downloader, owner)
    build = cls.__init__

    def build_without(self, *args, **kwargs):
        build(self, *args, **kwargs)
        delattr(self, attribute)

    cls.__init__ = build_without
    run_command(files, argv)


@pytest.mark.parametrize(
    ("owner", "attribute"), [("Slot", "queue"), ("Downloader", "ip_concurrency")]
)
def test_the_start_fails_and_names_the_version(serve, tmp_path, owner, attribute):
    site = serve()
    (tmp_path / "shop.py").write_text(SPIDER.format(url=site.url))
    argv = ["runspider", "shop.py", "-sTELNETCONSOLE_ENABLED=0", "-sREMOTE_CONTROL_ENABLED=0"]
    result = start(run_without, owner, attribute, argv).wait(timeout=1)
    assert f"on Scrapy {scrapy.__version__}, which lacks {owner}.{attribute}." in result.log
    assert (result.exit_code, site.hits) == (FAILED_START, [])
