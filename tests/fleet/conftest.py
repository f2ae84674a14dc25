import os
import shutil
import socket
import subprocess

import pytest
import redis

from tests.harness import eventually, free_port

PASSWORD = "s3cr3t-Pa55"


class RedisServer:
    def __init__(self, binary):
        self.binary, self.port = binary, free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.settings = {"RESILIENCE_REDIS_URL": self.url}
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD]
        argv = [self.binary, *options, "--save", ""]
        self.process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
        eventually(self.listens)

    def listens(self):
        assert self.process.poll() is None, "redis-server has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def events(self):
        return [
            values.get(b"event", b"") for _, values in self.client.xrange("resilience:events:1")
        ]


@pytest.fixture
def server():
    binary = shutil.which("redis-server") or shutil.which("valkey-server")
    if not binary:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    started = RedisServer(binary)
    yield started
    started.stop()
