"""The add-on uses nothing that the installed Scrapy, Twisted or Python has deprecated."""

import warnings

import pytest

from tests.crawl.servers import QUICK, spell, wait_for
from tests.harness import DROP, Pages
from tests.harness.runner import ADDON, QUIET, REACTORS, Run, run_crawl


def run_with_all_warnings(files, settings, urls):
    warnings.simplefilter("always")
    warnings.filterwarnings("ignore", module="scrapy.http.response")  # Scrapy's own use of w3lib
    warnings.filterwarnings("ignore", ".*TWISTED_REACTOR setting")  # the test's own choice
    run_crawl(files, Pages, settings, {"urls": urls})


@pytest.mark.parametrize("reactor", REACTORS)
def test_a_crawl_through_every_kind_of_trouble_warns_of_no_deprecation(serve, reactor):
    first = {"/page/0": wait_for(0.1), "/page/1": DROP}
    outage = spell(15, 0.5, 500)
    always = {"/page/2": 404}
    site = serve(
        lambda hit: (
            outage(hit) or always.get(hit.path) or (hit.attempt == 1 and first.get(hit.path))
        )
    )
    optional = {
        "JOBDIR": "job",
        "HTTPCACHE_ENABLED": True,
        "RESILIENCE_PREFLIGHT": [f"{site.url}/health"],
    }
    settings = {**QUIET, **ADDON, **QUICK, **REACTORS[reactor], **optional}
    result = Run(run_with_all_warnings, settings, site.urls(30)).wait()
    assert len(result.urls) == 29
    assert [line for line in result.log.splitlines() if "DeprecationWarning" in line] == []
