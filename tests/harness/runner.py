"""Run crawls and ``scrapy`` commands, each in a process of its own, in real or virtual time.

Spiders and components must be defined at module level, so that the child can import them.
"""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import scrapy
import scrapy.cmdline
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess

from tests.harness import remote
from tests.harness.network import Network
from worlds import clock
from worlds.forks import forks

#: Real seconds after which a process counts as stuck. Nothing that works comes near it.
STUCK = 180
#: Virtual seconds after which a crawl counts as endless.
ENDLESS = 6 * 3600

QUIET = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}
# Scrapy starts this many tasks for each response, which is a third of a small crawl's work.
LIGHT = {"CONCURRENT_ITEMS": 4, "LOG_VERSIONS": []}
ADDON = {"ADDONS": {"scrapy_resilience.Addon": 100}}
REACTORS = {
    "asyncio": {},
    "twisted": {"TWISTED_REACTOR": None},
    "none": {"TWISTED_REACTOR_ENABLED": False},
}
#: The exit code of a crawl whose components cannot be built. Scrapy 2.14 does not notice.
FAILED_START = 1 if scrapy.version_info >= (2, 15) else 0
RUNNING = []


class Pages(scrapy.Spider):
    """Fetches ``urls``, each a URL or the keyword arguments of a Request."""

    name = "pages"
    urls = ()

    async def start(self):
        for url in self.urls:
            options = url if isinstance(url, dict) else {"url": url}
            yield scrapy.Request(errback=self.failed, **options)

    def parse(self, response):
        yield {"url": response.url, "status": response.status}

    def failed(self, failure):
        diagnosis = failure.request.meta.get("resilience_diagnosis")
        kind = diagnosis and diagnosis.kind.value
        yield {"failed": failure.request.url, "error": failure.type.__name__, "kind": kind}


@dataclass
class Result:
    exit_code: int
    out: str
    log: str
    items: list = field(default_factory=list)
    stats: dict = field(default_factory=dict)
    #: From the start of the process to its end.
    seconds: float = 0

    @property
    def reason(self):
        return self.stats["finish_reason"]

    @property
    def urls(self):
        return sorted(item["url"] for item in self.items if "url" in item)

    @property
    def failed(self):
        return sorted(item["failed"] for item in self.items if "failed" in item)


class Run:
    """A child that works in the current directory, which conftest.py makes a temporary one."""

    def __init__(self, target, *args, stdin="", virtual=None):
        self.folder = tempfile.TemporaryDirectory()
        self.files = Path(self.folder.name)
        for name, text in {"stdin": stdin, "stdout": "", "stderr": ""}.items():
            (self.files / name).write_text(text)
        arguments = (self.files, dict(os.environ), virtual, pickle.dumps((target, args)))
        self.process = processes().Process(target=child, args=arguments, daemon=True)
        self.process.start()
        self.began = self.now
        RUNNING.append(self.process)

    @property
    def now(self):
        return time.time()

    @property
    def log(self):
        return (self.files / "stderr").read_text(errors="replace")

    def until(self, condition, timeout=None):
        """Let it run until the function is true, or the text is in the log."""
        holds = (lambda: condition in self.log) if isinstance(condition, str) else condition
        assert self.proceed(holds, timeout) or holds(), (
            f"not so after {self.now - self.began:.0f} s:\n{self.log[-5000:]}"
        )
        return self

    def proceed(self, condition, timeout):
        """Whether the condition came to hold before the child ended or the time was up."""
        deadline = self.now + (timeout or STUCK)
        while self.process.is_alive() and self.now < deadline:
            if condition and condition():
                return True
            self.process.join(0.02)
        return False

    def interrupt(self, signum=signal.SIGINT):
        os.kill(self.process.pid, signum)
        return self

    def wait(self, timeout=None):
        self.proceed(None, timeout)
        seconds = self.now - self.began
        if self.process.is_alive():
            self.process.kill()
            raise AssertionError(f"still running after {seconds:.0f} s:\n{self.log[-5000:]}")
        with self.folder:
            found = self.files / "result"
            crawled = pickle.loads(found.read_bytes()) if found.exists() else ()
            out = (self.files / "stdout").read_text(errors="replace")
            print(self.log[-20000:])  # pytest shows it if the test fails
            assert "please report this" not in self.log
            return Result(self.process.exitcode, out, self.log, *crawled, seconds=seconds)


class VirtualRun(Run):
    """It runs only within ``until``, ``after`` and ``wait``, whose seconds are virtual."""

    def __init__(self, target, *args, stdin=""):
        self.network, self.hits, self.reply = Network.current, [], None
        self.pipe, far_end = processes().Pipe()
        with far_end:
            super().__init__(target, *args, stdin=stdin, virtual=(far_end, self.now))
        self.listen()

    @property
    def now(self):
        return self.network.now

    def after(self, seconds):
        """Let it run for this long."""
        self.proceed(None, seconds)
        assert self.process.is_alive(), f"ended after {self.now - self.began:.0f} s:\n{self.log}"
        return self

    def proceed(self, condition, timeout):
        deadline = self.now + (timeout or ENDLESS)
        while not self.pipe.closed and self.now < deadline:
            if condition and condition():
                return True
            with contextlib.suppress(ConnectionError):  # it was killed
                self.pipe.send(remote.Order(self.reply, deadline, watch_log=bool(condition)))
            self.listen()
        return False

    def listen(self):
        assert self.pipe.poll(STUCK), f"stuck outside the event loop:\n{self.log[-5000:]}"
        try:
            event, self.network.now, detail = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.pipe.close()
            self.process.join(STUCK)
            assert self.process.exitcode != -signal.SIGXCPU, f"it spins:\n{self.log[-5000:]}"
            return
        self.reply = None
        if event == "hit":
            self.reply = len(self.hits), self.network.deliver(detail)
            self.hits.append(detail)
        elif event == "hung up":
            self.hits[detail].cancelled = self.now


def eventually(condition):
    """Wait in real time for what a thread or another program does, even beside a virtual crawl."""
    deadline = time.monotonic() + STUCK
    while not condition():
        assert time.monotonic() < deadline, f"not so after {STUCK} s"
        time.sleep(0.02)


def processes():
    return forks("tests.harness.preload")


def start(target, *args, stdin=""):
    """Call ``target(files, *args)`` in a child, in the kind of time that the test has."""
    return (VirtualRun if Network.current else Run)(target, *args, stdin=stdin)


def kill_leftovers():
    while RUNNING:
        if (process := RUNNING.pop()).is_alive():
            process.kill()


def child(files, environment, virtual, call):
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(os.open(files / name, os.O_RDWR), number)
    sys.stdin = os.fdopen(0, closefd=False)
    link = remote.connect(*virtual) if virtual else clock.run_real()
    try:
        # Only now, because a module may read the clock as it is imported.
        target, args = pickle.loads(call)
        target(files, *args)
    finally:
        if link:
            link.tell("end")


def run_crawl(files, spider, settings, arguments):
    on_asyncio = settings.get("TWISTED_REACTOR", True)
    process = (AsyncCrawlerProcess if on_asyncio else CrawlerProcess)(settings)
    crawler = process.create_crawler(spider)
    items = []

    def collect(item):
        items.append(item)

    crawler.signals.connect(collect, scrapy.signals.item_scraped)
    started = process.crawl(crawler, **arguments)
    if not on_asyncio:  # Twisted would show a failed start only once it is garbage.
        started.addErrback(lambda failure: failure.printTraceback(sys.stderr))
    process.start()
    (files / "result").write_bytes(pickle.dumps((items, crawler.stats.get_stats())))


def run_command(files, argv):
    scrapy.cmdline.execute(["scrapy", *argv])


def start_crawl(spider=Pages, settings=None, **arguments):
    """Start a crawl with the add-on; ``settings={"ADDONS": {}}`` gives plain Scrapy."""
    reactor = REACTORS[os.environ.get("TEST_REACTOR", "asyncio")]
    return start(
        run_crawl, spider, {**QUIET, **LIGHT, **ADDON, **reactor, **(settings or {})}, arguments
    )


def crawl(spider=Pages, settings=None, **arguments):
    return start_crawl(spider, settings, **arguments).wait()


def start_command(*argv, stdin=""):
    quiet = [f"-s{name}={value}" for name, value in QUIET.items()]
    return start(run_command, [*map(str, argv), *quiet], stdin=stdin)


def scrapy_command(*argv, stdin=""):
    return start_command(*argv, stdin=stdin).wait()
