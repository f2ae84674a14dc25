"""Getting past downloads that hang.

A harmless request that is far later than its host's answers gets a second copy, and the first stays
out, so that a page which is honestly slow is never lost. Only where every connection that the user
allows is hung, or the site has closed, is a download broken off and queued again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from scrapy import Request, signals
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available

from scrapy_resilience.crawl import clock, scrapy_api, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.scrapy_api import Download
from scrapy_resilience.diagnosis import Kind, diagnose
from scrapy_resilience.policy.exchange import Permit, Purpose
from scrapy_resilience.policy.stalls import EARLIEST, FIRST_LATE

#: How often one request is broken off, unless its site has closed.
MAX_STALLS = 2
#: How soon a late download is looked at again, if nothing can be done for it yet.
AGAIN = 0.5
#: The least time between looks, each of which goes through all downloads.
SOON = 0.02


@dataclass(slots=True, eq=False)
class Transfer:
    attempt: Attempt
    scope: LiveScope
    request: Request
    send: Download
    running: clock.Interruptible[Response]
    #: When it left, and when it is next looked at.
    since: float
    due: float
    #: When its body last grew, once that is being watched.
    grew_at: float = 0.0
    #: The copy that is out, if any.
    copying: clock.Tasks | None = None
    #: A place in its slot is being kept for a copy.
    keeps_place: bool = False
    is_late: bool = False


class Hedger:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._slots = controller, controller.slots
        self._transfers: dict[Request, Transfer] = {}
        self._alarm = clock.Alarm(self._look)
        self._on_asyncio = is_asyncio_available()
        self._watches_bytes = False

    async def send(
        self, attempt: Attempt, scope: LiveScope, send: Download, request: Request
    ) -> Response:
        now = clock.now()
        running: clock.Interruptible[Response] = clock.Interruptible(on_asyncio=self._on_asyncio)
        transfer = Transfer(attempt, scope, request, send, running, now, now + EARLIEST)
        self._transfers[request] = transfer
        request.meta.pop("download_latency", None)  # it shows that the headers have come
        self._alarm.set(transfer.due)
        try:
            return await running.run(send(request))
        finally:
            del self._transfers[request]
            if transfer.is_late:
                self._give_place_back(transfer)
                if transfer.copying:
                    transfer.copying.cancel()

    def close(self) -> None:
        self._alarm.cancel()

    def scope_changed(self) -> None:
        """A place has come free."""
        for transfer in self._transfers.values():
            if transfer.keeps_place:
                transfer.due = 0.0
                self._alarm.set(0.0)

    def contents(self) -> tuple[str | None, int]:
        return None, 0

    def _look(self) -> None:
        now = clock.now()
        for transfer in list(self._transfers.values()):
            if transfer.due <= now:
                transfer.due = self._tend(transfer, now)
            self._alarm.set(max(transfer.due, now + SOON))
        if self._watches_bytes and not any(t.grew_at for t in self._transfers.values()):
            self._controller.crawler.signals.disconnect(self._grew, signals.bytes_received)
            self._watches_bytes = False

    def _grew(self, request: Request) -> None:
        if transfer := self._transfers.get(request):
            transfer.grew_at = clock.now()

    def _tend(self, transfer: Transfer, now: float) -> float:
        """Do what can be done for a download, and say when to look at it again."""
        attempt, policy = transfer.attempt, transfer.scope.policy
        stalls = state.of(attempt.request).get("stalls", 0)
        busy = transfer.scope.backlog or policy.is_shut or policy.knows_limit or policy.is_capped
        late = policy.stalls.late if busy else policy.stalls.late_for_the_last
        late *= 1 if policy.hangs else 4**stalls
        if "download_latency" in transfer.request.meta and not transfer.grew_at:
            transfer.grew_at, self._watches_bytes = now, True
            self._controller.crawler.signals.connect(self._grew, signals.bytes_received)
        # A body that has begun is a large download, unless it stops for long.
        due = (
            transfer.grew_at + max(late, FIRST_LATE) if transfer.grew_at else transfer.since + late
        )
        if now < due:
            return min(due, now + AGAIN)  # quick answers, or an empty queue, may bring that forward
        if not transfer.is_late and not self._controller.examiner.may_double(attempt):
            return math.inf
        transfer.is_late, age = True, now - transfer.since
        if policy.is_shut:
            # Where all hang, the oldest stays out, in case the site is only very slow.
            oldest = next(t for t in self._transfers.values() if t.scope is transfer.scope)
            blocks = oldest is not transfer if policy.hangs else transfer.since > policy.shut_since
            hopeless = blocks and policy.stalls.is_unheard_of(age)
            return self._break_off(transfer, now) if hopeless else now + late
        if transfer.copying:  # the copy is late too, so the page may be slow
            transfer.copying.cancel()
            return now + (AGAIN if policy.stalls.is_lost(age) else 2 * age)
        if not policy.stalls.may_copy(age):
            self._give_place_back(transfer)
            return now + late
        if not self._all_hang(transfer):
            return self._copy(transfer, now, late)
        self._give_place_back(transfer)
        # A control request is waited for, unless it has no connection to go by.
        asking = policy.question and not self._fill_slots(transfer)
        if stalls >= MAX_STALLS or asking or not policy.stalls.is_unheard_of(age):
            return now + AGAIN
        youngest = next(t for t in reversed(self._transfers.values()) if t.is_late)
        if youngest is not transfer and youngest.attempt.slot == attempt.slot:
            return now + AGAIN
        policy.stalls.copied(age)
        return self._break_off(transfer, now)

    def _all_hang(self, transfer: Transfer) -> bool:
        own = [t.since for t in self._transfers.values() if t.is_late and t.scope is transfer.scope]
        stopped = transfer.scope.policy.may_have_stopped(len(own), max(own))
        return stopped or self._fill_slots(transfer)

    def _fill_slots(self, transfer: Transfer) -> bool:
        slots = [other.attempt.slot for other in self._transfers.values() if other.is_late]
        full = slots.count(transfer.attempt.slot) >= self._slots.ceiling(transfer.attempt.slot)
        return full or not self._slots.downloader.has_room(len(slots))

    def _break_off(self, transfer: Transfer, now: float) -> float:
        transfer.attempt.stalled, transfer.is_late = True, False
        self._give_place_back(transfer)
        if transfer.copying:
            transfer.copying.cancel()
        self._controller.reporter.count("stalls/broken_off")
        message = f"No answer came for {now - transfer.since:.0f} seconds"
        transfer.running.interrupt(scrapy_api.timeout_error(message))
        return math.inf

    def _copy(self, transfer: Transfer, now: float, late: float) -> float:
        attempt, scope, slots = transfer.attempt, transfer.scope, self._slots
        first, slot = attempt.permit, attempt.slot
        if first is None or self._controller.vitals.stopped or scope.policy.question:
            return now + AGAIN
        if (ready := scope.policy.side_ready_at(now, first.route, Purpose.ASIDE)) > now:
            self._give_place_back(transfer)
            return min(ready, now + late)
        if not transfer.keeps_place:
            transfer.keeps_place = True
            slots.keep(slot)
        if not slots.may_send(slot):
            slots.await_room(slot, self)
            return now + AGAIN
        if slots.is_full:
            slots.wanted = True
            return now + SOON
        if wait := slots.downloader.take_turn(slot):
            return now + wait
        scope.policy.stalls.copied(now - transfer.since)
        permit = self._controller.admit_copy(attempt, scope, first)
        self._give_place_back(transfer)
        transfer.copying = clock.Tasks()
        transfer.copying.start(self._send_copy(transfer, permit))
        return now + max(late, now - transfer.since)

    def _give_place_back(self, transfer: Transfer) -> None:
        if transfer.keeps_place:
            transfer.keeps_place = self._slots.wanted = False
            self._slots.give_back(transfer.attempt.slot)
            scrapy_api.wake_engine(self._controller.crawler)

    async def _send_copy(self, transfer: Transfer, permit: Permit) -> None:
        attempt, copy, response = transfer.attempt, transfer.request.copy(), None
        self._controller.reporter.count("stalls/copies")
        try:
            if attempt.carrier:
                attempt.carrier.reroute(copy)
            response = await transfer.send(copy)
            response.request = response.request or copy
        except Exception:  # the first may yet be answered
            pass
        finally:
            # A failure may be for being the second: one too many, or with a nonce that is used up.
            usable = response is not None and _is_page(response, transfer.scope, permit)
            won = (
                usable and self._transfers.get(transfer.request) is transfer and not attempt.stalled
            )
            self._controller.end_copy(attempt, transfer.scope, permit, won=won)
        if won and response is not None:
            self._controller.reporter.count("stalls/overtaken")
            transfer.scope.policy.stalls.overtaken()
            if attempt.carrier:
                attempt.carrier.overtaken(copy)
            transfer.request.meta["download_latency"] = copy.meta.get("download_latency", 0.0)
            response.request = None if response.request is copy else response.request
            transfer.running.interrupt(response)


def _is_page(response: Response, scope: LiveScope, permit: Permit) -> bool:
    if diagnose(response).kind is not Kind.OK:
        return False
    # The size of a body that is still compressed says nothing.
    comparable = response.status == 200 and b"Content-Encoding" not in response.headers
    return not (comparable and scope.policy.looks_odd(permit.route, len(response.body), 0))
