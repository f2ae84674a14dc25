import os

import pytest

from tests.harness import Site
from tests.proxies.servers import Tinyproxy, find_tinyproxy


@pytest.fixture
def start(network):
    """Start a server of any class, and stop it after the test. Only a Site can be virtual."""
    servers = []

    def start(cls, *args, **kwargs):
        if network:
            assert cls is Site, f"a {cls.__name__} needs real time"
            return network.serve(*args, **kwargs)
        if cls is Tinyproxy and not find_tinyproxy():
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up("tinyproxy is not installed (on Debian: tinyproxy-bin)")
        servers.append(cls(*args, **kwargs))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
