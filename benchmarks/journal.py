"""Measure the journal: its cost to a crawl, lookup by ID, and a replay's memory.

    python benchmarks/journal.py [--attempts 1000000] [--whole]

Journals of a tenth of that size and of the full size are written through the add-on's own encoder
and store, with four attempts to a request. ``scrapy replay`` then plans the whole of each and sends
its first 10,000 requests, or with ``--whole`` all of them, to a middleware that answers in place of
a server. Needs Linux, for the peak memory.
"""

import argparse
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import Settings
from scrapy.utils.request import RequestFingerprinter

from scrapy_resilience.journal.display import history_lines
from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.identity import Identities
from scrapy_resilience.journal.reader import Reader
from scrapy_resilience.journal.records import PENDING, Cause, Ended, Failed, Stored
from scrapy_resilience.journal.store import Store
from scrapy_resilience.masking.names import Names

ATTEMPTS_PER_REQUEST = 4
#: Several times what a replay queues at once, so that its memory has levelled off.
SENT = 10_000
BASE = "http://127.0.0.1:9"


def request_for(number):
    headers = {"Authorization": "Bearer 0123456789abcdef", "Accept": "application/json"}
    return Request(f"{BASE}/items/{number}?per_page=50", headers=headers, meta={"number": number})


class Answer:
    def process_request(self, request):
        return Response(request.url)


class Items(Spider):
    name = "items"
    custom_settings = {
        "ADDONS": {"scrapy_resilience.Addon": 100},
        "DOWNLOADER_MIDDLEWARES": {Answer: 900},
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }

    async def start(self):
        yield request_for("first")

    def parse(self, response):
        pass

    def closed(self, reason):
        print(Path("/proc/self/status").read_text())


def tools():
    context = EncodingContext(Settings(), Items(), Names())
    context.sources.add_start_request(request_for("first"))
    return context, Identities(context.names, context.sources, RequestFingerprinter())


def write_journal(path, attempts):
    context, identities = tools()
    store = Store(path, "items", replay=False, jobdir=None, started=time.time())
    batch = []
    for number in range(attempts // ATTEMPTS_PER_REQUEST):
        request = request_for(number)
        text = Encoder(request, context).encode(logged_in=False)
        identity = identities.of(request)
        stored = Stored(identity, "GET", request.url, "127.0.0.1", "parse", True, None, text)
        id = random.randbytes(16).hex()
        for attempt in range(ATTEMPTS_PER_REQUEST):
            cause = Cause(f"req-{attempt}-{number}", 503, "transient", "BUSY", "Try again later")
            batch.append(Failed(id, time.time(), PENDING, cause, stored))
        batch.append(Failed(id, time.time(), "failed", cause, stored))
        if len(batch) >= 5000:
            store.write(batch, [random.getrandbits(63) for _ in range(4000)])
            batch.clear()
    store.write([*batch, Ended("finished", {})], [])
    store.close()


def lookup_times(path, attempts):
    """Each from opening the file to the last line of the history, in milliseconds."""
    for number in random.sample(range(attempts // ATTEMPTS_PER_REQUEST), 100):
        began = time.perf_counter()
        reader = Reader(path)
        (entry,) = reader.history(f"req-2-{number}")
        assert len(list(history_lines(reader, entry))) > ATTEMPTS_PER_REQUEST
        reader.close()
        yield (time.perf_counter() - began) * 1000


def replay(path, most):
    """How many requests were sent, and the peak memory in MiB."""
    command = [sys.executable, "-m", "scrapy", "replay", Path(__file__).resolve(), "-L", "ERROR"]
    command += ["--journal", path, "-s", f"CLOSESPIDER_PAGECOUNT={most}"]
    out = subprocess.check_output(command, cwd=path.parent, text=True)
    sent = re.search(r"Replayed ([\d,]+) requests and left out 0\.", out)
    assert sent, out
    return sent[1], int(re.search(r"VmHWM:\s*(\d+)", out)[1]) / 1024


def microseconds(function, requests):
    began = time.process_time()
    for request in requests:
        function(request)
    return (time.process_time() - began) / len(requests) * 1e6


def print_costs():
    context, identities = tools()
    shapes = {
        "plain URL": lambda n: Request(f"{BASE}/items/{n}"),
        "key in the query": lambda n: Request(f"{BASE}/items?page={n}&api_key=0123456789abcdef"),
        "JSON body": lambda n: Request(BASE, method="POST", body=f'{{"query": "tea", "n": {n}}}'),
    }
    for name, shape in shapes.items():
        cost = microseconds(identities.of, [shape(n) for n in range(20_000)])
        print(f"Noting an answered request, {name}: {cost:.1f} µs")
    requests = [request_for(n) for n in range(5000)]
    cost = microseconds(lambda r: Encoder(r, context).encode(logged_in=False), requests)
    print(f"Masking and encoding a failed request: {cost:.0f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    parser.add_argument("--whole", action="store_true", help="replay every request")
    options = parser.parse_args()
    print_costs()
    for attempts in (options.attempts // 10, options.attempts):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "items.sqlite3")
            write_journal(path, attempts)
            size = path.stat().st_size / 2**20
            times = list(lookup_times(path, attempts))
            sent, peak = replay(path, 0 if options.whole else SENT)
            print(
                f"{attempts:,} attempts, {size:.0f} MiB: lookup {statistics.median(times):.1f} ms"
                f" (slowest {max(times):.1f}), replay of {sent} requests peaks at {peak:.0f} MiB"
            )


if __name__ == "__main__":
    main()
