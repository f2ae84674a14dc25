from datetime import datetime
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from example_project.mock_api import MockServer
from example_project.mock_api.server import Call
from tests.harness import Reply


@pytest.fixture
def mock(serve, network, monkeypatch):
    """The project's mock server, as a virtual site that goes by the virtual clock."""
    clock = SimpleNamespace(
        monotonic=lambda: network.now,
        time=lambda: network.now,
        now=lambda zone: datetime.fromtimestamp(network.now, zone),
    )
    for module in ("server", "gazette", "github"):
        monkeypatch.setattr(f"example_project.mock_api.{module}.time", clock)
    monkeypatch.setattr("example_project.mock_api.anyhunt.datetime", clock)

    def start(service):
        def answer(hit):
            url = urlsplit(hit.path)
            query = dict(parse_qsl(url.query))
            reply = server.answer(Call(hit.method, url.path, query, hit.headers, hit.body))
            headers = {"Content-Type": reply.content_type, **reply.headers}
            return Reply(reply.status, reply.body, headers)

        server = MockServer(service)
        server.server_close()
        server.url = serve(answer).url
        return server

    return start
