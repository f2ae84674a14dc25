"""Serve every mock on 127.0.0.1 until Ctrl-C."""

import argparse
import contextlib
import time

from . import Anyhunt, Gazette, GitHub, MockServer, Orders, Shop, Unsplash, Window

parser = argparse.ArgumentParser(prog="python -m mock_api", description=__doc__)
parser.add_argument("--port", type=int, default=8765)
parser.add_argument("--quota", type=int, default=10_000, help="Anyhunt's pages for the month")
parser.add_argument(
    "--outage",
    type=float,
    nargs=2,
    metavar=("AFTER", "SECONDS"),
    help="answer 503 for SECONDS, starting AFTER seconds from the first request",
)
args = parser.parse_args()

services = (
    Anyhunt(Window(20, 2), args.quota),
    Gazette(Window(50, 5), ban=5),
    GitHub(core=Window(20, 5), search=Window(3, 5)),
    Unsplash(Window(10, 3)),
    Shop(),
    Orders(),
)
try:
    server = MockServer(*services, port=args.port, outage=args.outage)
except OSError as error:
    parser.error(f"cannot listen on port {args.port}: {error.strerror}")
with server, contextlib.suppress(KeyboardInterrupt):
    print(f"Listening on {server.url}", flush=True)
    while True:
        time.sleep(3600)
