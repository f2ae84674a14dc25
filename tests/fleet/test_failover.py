"""Redis fails over behind one address, as with a managed service or a Kubernetes service."""

import socket
import threading
from contextlib import suppress

import pytest

from tests.crawl.servers import limited, lines
from tests.fleet.conftest import PASSWORD, RedisServer
from tests.harness import eventually, start_crawl
from worlds.limiters import Fixed


class Endpoint:
    """New connections go to ``primary``, and open ones stay where they are."""

    def __init__(self, primary):
        self.primary, self.listener = primary, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError), self.listener:
            while True:
                ends = [self.listener.accept()[0]]
                ends.append(socket.create_connection(("127.0.0.1", self.primary.port)))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self.pass_on, args=pair, daemon=True).start()

    @staticmethod
    def pass_on(source, target):
        with suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def standby(server):
    started = RedisServer(server.binary)
    yield started
    started.stop()


@pytest.mark.slow
def test_a_worker_rejoins_at_the_new_primary(serve, server, standby):
    endpoint, site = Endpoint(server), serve(limited(Fixed(10, 1)))
    run = start_crawl(settings={"RESILIENCE_REDIS_URL": endpoint.url}, urls=site.urls(150))
    run.until(lambda: len(site.hits) >= 5)
    # The address follows the failover late, as a name in the DNS does.
    server.client.execute_command("REPLICAOF", "127.0.0.1", standby.port)
    run.until("Redis is away")
    endpoint.primary = standby
    run.until("rejoined")
    eventually(lambda: any(b'"answer"' in event for event in standby.events()))
    site.answer = limited(Fixed(1000, 1))  # the rest was only to keep it running until now
    result = run.wait()
    endpoint.listener.shutdown(socket.SHUT_RDWR)
    assert (len(result.urls), len(lines(result, "INFO", "rejoined"))) == (150, 1)
