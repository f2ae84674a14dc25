"""The HTTP server that the mock services share, with its outage and its counts."""

import contextlib
import json
import math
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlsplit

KEY = "demo-key"
LATENCY = 0.03


@dataclass
class Call:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass
class Reply:
    status: int
    body: Any  # text as it is, anything else as JSON
    headers: Mapping[str, object] = field(default_factory=dict)
    content_type: str = "application/json"


def page(title: str, content: str = "") -> Reply:
    html = f"<html><title>{title}</title><body><h1>{title}</h1>{content}</body></html>"
    return Reply(200, html, content_type="text/html; charset=utf-8")


class Service(Protocol):
    def answer(self, call: Call) -> Reply | None:
        """Return None if the path is another service's."""


@dataclass
class Window:
    """A fixed window that opens at its first request, and counts what it refuses."""

    limit: int
    seconds: float
    remaining: int = 0
    refused: int = 0
    ends: float = -math.inf

    def admit(self) -> bool:
        if time.monotonic() >= self.ends:
            self.ends, self.remaining = time.monotonic() + self.seconds, self.limit
        if not self.remaining:
            self.refused += 1
            return False
        self.remaining -= 1
        return True

    @property
    def reset_in(self) -> int:
        return math.ceil(self.ends - time.monotonic())


class Handler(BaseHTTPRequestHandler):
    server: "MockServer"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), self.headers, sent)
        reply = self.server.answer(call)
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        time.sleep(LATENCY)
        self.send_response(reply.status)
        headers = {"Content-Type": reply.content_type, "Content-Length": len(body), **reply.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a crawl that stops just hangs up
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


class MockServer(ThreadingHTTPServer):
    """Serves from a thread inside ``with``. ``outage`` is (start, length) in seconds."""

    request_queue_size = 128

    def __init__(
        self, *services: Service, port: int = 0, outage: Sequence[float] | None = None
    ) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.services = services
        self.outage = outage or (0, 0)
        self.first_request: float | None = None
        self.statuses: Counter[int] = Counter()
        self.lock = threading.Lock()

    def __enter__(self) -> "MockServer":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, call: Call) -> Reply:
        with self.lock:
            reply = self.route(call)
            self.statuses[reply.status] += 1
            return reply

    def route(self, call: Call) -> Reply:
        self.first_request = self.first_request or time.monotonic()
        start, length = self.outage
        if start <= time.monotonic() - self.first_request < start + length:
            return Reply(503, "<h1>Service Unavailable</h1>", content_type="text/html")
        for service in self.services:
            if reply := service.answer(call):
                return reply
        return Reply(404, "Not Found", content_type="text/plain")
