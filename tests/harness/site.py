"""Sites that answer by a function and log what they received: on loopback, or virtual."""

import contextlib
import itertools
import os
import random
import socket
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from worlds.messages import HANG, Hit, Reply


def own_ports():
    """Below the ports that the system hands out, and apart from those of pytest's other workers."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    # Shuffled, for another run of the tests on the same machine.
    return itertools.cycle(random.SystemRandom().sample(ports, len(ports)))


PORTS = own_ports()


def free_port():
    """No other test gets it meanwhile, so it can also stand for a server that is down."""
    while True:
        with socket.socket() as sock, contextlib.suppress(OSError):
            sock.bind(("127.0.0.1", next(PORTS)))
            return sock.getsockname()[1]


class VirtualSite:
    """``answer(hit)`` returns a Reply, a status, or None for 200."""

    def __init__(self, answer, url):
        self.answer = answer
        self.url = url
        self.hits = []
        self.counts = Counter()

    def reply_to(self, hit):
        self.counts[hit.path] += 1
        hit.index, hit.attempt = len(self.hits), self.counts[hit.path]
        self.hits.append(hit)
        hit.at = hit.time - self.hits[0].time
        reply = self.answer(hit) or Reply()
        reply = Reply(reply) if isinstance(reply, int) else reply
        hit.status = reply.status if isinstance(reply.status, int) else None
        return reply

    def urls(self, count, route="page"):
        return [f"{self.url}/{route}/{n}" for n in range(count)]

    def answered(self, status):
        return [hit for hit in self.hits if hit.status == status]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        with self.server.lock:
            reply = self.server.receive(self.command, self.path, self.headers, body)
            hit = self.server.hits[-1]
        time.sleep(reply.delay)
        if reply.status == HANG.status:
            self.rfile.read()
            hit.cancelled = time.time()
        if hit.status is None:
            self.close_connection = True
            return
        headers, body = reply.encoded()
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        time.sleep(reply.transfer)
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass


class Site(VirtualSite, ThreadingHTTPServer):
    """The same on a loopback socket. ``answer`` runs under a lock, and cannot refuse to connect."""

    request_queue_size = 128

    def __init__(self, answer=lambda hit: None, host="127.0.0.1", port=0):
        ThreadingHTTPServer.__init__(self, (host, port), Handler)
        VirtualSite.__init__(self, answer, f"http://{host}:{self.server_port}")
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def receive(self, method, path, headers, body):
        return self.reply_to(Hit(method, path, headers, body, time.time(), self.url))

    def server_bind(self):
        # HTTPServer's own would look the address up in the DNS.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()
        self.server_name, self.server_port = self.server_address

    def stop(self):
        self.socket.shutdown(socket.SHUT_RDWR)  # wakes the accepting thread at once
        self.shutdown()
        self.server_close()
