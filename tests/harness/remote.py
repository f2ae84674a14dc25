"""A virtual crawl's side of the pipe to its test.

The sites live in the test's process. The crawl stands still from each thing that it tells the test
until the test's next order, so the test sees and interrupts it at exact moments.
"""

import logging
import random
import resource
import threading
import time
from dataclasses import dataclass

from worlds import clock
from worlds.handler import ModelHandler
from worlds.messages import Reply

#: Ends a crawl that spins. Unlike a limit on the time that it takes, load cannot trip it.
CPU_SECONDS = 60


@dataclass
class Order:
    #: For a hit, its number in this crawl and its reply.
    reply: tuple[int, Reply] | None
    #: The moment at which to stand still again at the latest.
    pause_at: float
    #: Whether to stand still after each log line too.
    watch_log: bool


class Link:
    def __init__(self, pipe):
        self.pipe = pipe
        self.watch_log = False

    def tell(self, event, detail=None):
        # A signal's handler may log during the wait, and would take the order that is due.
        self.watch_log = False
        self.pipe.send((event, time.time(), detail))
        order = self.pipe.recv()
        self.watch_log = order.watch_log
        clock.set_alarm(order.pause_at, lambda: self.tell("pause"))
        return order.reply


class RemoteHandler(ModelHandler):
    link = None

    async def answer(self, hit, patience):
        hit.index, reply = self.link.tell("hit", hit)
        return reply

    def hung_up(self, hit):
        self.link.tell("hung up", hit.index)


def connect(pipe, start):
    """Put this process in virtual time, with the test's sites as its network."""
    clock.run_virtual(start)
    random.seed(0)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 5))
    link = RemoteHandler.link = Link(pipe)
    RemoteHandler.install()
    handle = logging.Logger.handle

    def handle_and_tell(logger, record):
        handle(logger, record)
        if link.watch_log and threading.current_thread() is threading.main_thread():
            link.tell("log")

    logging.Logger.handle = handle_and_tell
    link.tell("start")
    return link
