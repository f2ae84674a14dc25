"""Measure how many permits a second one Redis can pass, and what each costs a worker.

    python benchmarks/permits.py

The workers here only claim and answer, through the add-on's own link, so the figure is that of
Redis and the stream. Every worker also reads every other's events, which is the tighter bound.
"""

from __future__ import annotations

import queue
import socket
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor

import redis
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.statscollectors import StatsCollector

from scrapy_resilience import Diagnosis, Kind, RateLimit
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.extension import PeerDesk
from scrapy_resilience.fleet import events
from scrapy_resilience.fleet.events import Message
from scrapy_resilience.fleet.link import Link
from scrapy_resilience.fleet.mirror import Mirror

SECONDS, IN_FLIGHT, SCOPE, ROUTE = 5, 8, "https://api.example.com", "/items/*"


def answer(worker: str, number: int, now: float) -> Message:
    window = RateLimit(10**9, 10**9 - number - 1, 3600)
    diagnosis = Diagnosis(kind=Kind.OK, status=200, windows=(window,), rate_limit=window)
    data = {
        "sent": now,
        "answered": now,
        "latency": 0.1,
        "earlier": "",
        "excused": False,
        "shut": False,
    }
    data["diagnosis"] = events.encode_diagnosis(diagnosis)
    return Message(events.ANSWER, worker, SCOPE, number, ROUTE, data)


def work(url: str, name: str) -> int:
    link, inbox = Link(url, "benchmark", 60), queue.SimpleQueue()
    link.start(inbox.put, lambda error: None)
    for number in range(IN_FLIGHT):
        link.send(Message(events.CLAIM, name, SCOPE, number, ROUTE))
    granted, ends = 0, time.monotonic() + SECONDS
    while time.monotonic() < ends:
        for event in inbox.get(timeout=5):
            if event.worker == name and event.type == events.CLAIM:
                link.send(answer(name, event.claim, event.at))
                link.send(Message(events.CLAIM, name, SCOPE, granted + IN_FLIGHT, ROUTE))
                granted += 1
    link.stop()
    return granted


def mirroring_cost() -> float:
    """Seconds that a worker spends on one permit of another's, decoding included."""
    crawler = Crawler(Spider, {"RESILIENCE_JOURNAL": None})
    crawler.stats = StatsCollector(crawler)
    mirror, count = Mirror(PeerDesk(Controller.of(crawler)), 3900), 20_000
    texts = []
    for number in range(count):
        now = 1e9 + number / 100
        claim = Message(events.CLAIM, "other", SCOPE, number, ROUTE)
        texts += [(claim.encode(), now), (answer("other", number, now).encode(), now)]
    began = time.process_time()
    for text, now in texts:
        mirror.apply(Message.decode(text, now), 0.0)
    return (time.process_time() - began) / count


def main() -> None:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url, argv = f"redis://127.0.0.1:{port}", ["redis-server", "--bind", "127.0.0.1", "--save", ""]
    with subprocess.Popen([*argv, "--port", str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            for workers in (1, 2, 4):
                before = cpu_seconds(url)
                with ProcessPoolExecutor(workers) as pool:
                    permits = sum(pool.map(work, [url] * workers, map(str, range(workers))))
                each = (cpu_seconds(url) - before) / permits * 1e6
                print(f"{workers} workers: {permits / SECONDS:.0f} permits a second", end="; ")
                print(f"{each:.0f} µs of Redis's CPU for each")
        finally:
            server.terminate()
    print(f"mirroring one permit of another worker: {mirroring_cost() * 1e6:.0f} µs")


def cpu_seconds(url: str) -> float:
    with redis.Redis.from_url(url) as client:
        info = client.info("cpu")
    return float(info["used_cpu_sys"] + info["used_cpu_user"])


if __name__ == "__main__":
    main()
