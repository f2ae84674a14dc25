import gc
import os

import pytest
from hypothesis import settings

from tests.harness import Site
from tests.harness.network import Network
from tests.harness.runner import kill_leftovers

# Scrapy's cookies would otherwise download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "virtual_time: crawls and sites are in virtual time")
    config.addinivalue_line("markers", "real_time: they are not, whatever the module's mark")
    config.addinivalue_line("markers", "slow: it takes seconds, so make test leaves it out")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is collected lives to the end, so the garbage collector need not walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SCRAPY_SETTINGS_MODULE", raising=False)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(autouse=True)
def network(request, monkeypatch):
    """The virtual network and its clock, or None in a test that runs in real time."""
    marked = request.node.get_closest_marker
    virtual = marked("virtual_time") and not marked("real_time")
    monkeypatch.setattr(Network, "current", Network() if virtual else None)
    yield Network.current
    kill_leftovers()


@pytest.fixture
def serve(network):
    """Start sites, virtual or on loopback, for the length of the test."""
    sites = []

    def start(*args, **kwargs):
        sites.append(Site(*args, **kwargs))
        return sites[-1]

    yield network.serve if network else start
    for site in sites:
        site.stop()
