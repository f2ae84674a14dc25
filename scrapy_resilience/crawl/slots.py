"""The user's ceiling on each download slot, kept before a request reaches the downloader.

Past the gate a request can't be stopped, so it must not queue in the downloader. A request on its
way from the queue to the gate has a place reserved, in its slot and in its scope.
"""

from __future__ import annotations

from collections.abc import Callable

from scrapy_resilience.crawl import clock
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.live import LiveScope, Watcher
from scrapy_resilience.crawl.scrapy_api import DownloaderView

#: A reserved place lapses after this many seconds, or at most twice as many.
RESERVATION = 0.02


class Slots:
    def __init__(self, on_lapse: Callable[[Attempt], None]) -> None:
        #: Set later, since Scrapy builds its downloader after the extensions.
        self.downloader: DownloaderView
        #: A lower ceiling, for as long as a crawl is in doubt.
        self.caution: int | None = None
        #: Scopes whose robots.txt is being fetched. The pages that wait for it keep their places.
        self.fetching_robots: list[str] = []
        #: By slot: the places that are reserved, and those that are in use.
        self._kept: dict[str, int] = {}
        self._used: dict[str, int] = {}
        self.downloads = 0
        self._reservations: dict[Attempt, str] = {}
        self._waiting: dict[str, dict[Watcher, None]] = {}
        self._on_lapse = on_lapse
        self._alarm = clock.Alarm(self._lapse)

    def ceiling(self, slot: str) -> int:
        usual = self.downloader.concurrency(slot)
        return min(usual, self.caution) if self.caution else usual

    def may_reserve(self, slot: str) -> float | None:
        """In how many seconds the queue may let one out. None: when another is done."""
        kept = self._kept.get(slot, 0)
        if kept + self._used.get(slot, 0) >= self.ceiling(slot):
            return None
        return self.downloader.delay_left(slot, kept > 0)

    def may_send(self, slot: str, claimed: int = 0) -> bool:
        used = self._used.get(slot, 0) + claimed
        if used >= self.ceiling(slot):
            return False
        return not used or not self.downloader.is_backed_up(slot, used)

    def await_room(self, slot: str, watcher: Watcher) -> None:
        self._waiting.setdefault(slot, {})[watcher] = None

    def reserve(self, attempt: Attempt, scope: LiveScope, route: str) -> None:
        attempt.reserved, self._reservations[attempt] = True, route
        scope.reserved.append(route)
        self._kept[attempt.slot] = self._kept.get(attempt.slot, 0) + 1
        self._alarm.set(clock.now() + RESERVATION)

    def unreserve(self, attempt: Attempt) -> None:
        self._end_reservation(attempt)
        self._wake(attempt.slot)

    def _end_reservation(self, attempt: Attempt) -> None:
        if attempt.reserved and attempt.queued_in:
            attempt.reserved = False
            attempt.queued_in.reserved.remove(self._reservations.pop(attempt))
            _count_down(self._kept, attempt.slot)

    def _lapse(self) -> None:
        """Free the places of requests that another middleware is slow to pass on, or fetches."""
        for attempt in list(self._reservations):
            if attempt.overdue and attempt.scope_name not in self.fetching_robots:
                self.unreserve(attempt)
                self._on_lapse(attempt)
            else:
                attempt.overdue = True
                self._alarm.set(clock.now() + RESERVATION)

    def send(self, attempt: Attempt) -> None:
        self._end_reservation(attempt)
        self._used[attempt.slot] = self._used.get(attempt.slot, 0) + 1
        self.downloads += 1

    def free(self, slot: str) -> None:
        _count_down(self._used, slot)
        self.downloads -= 1
        self._wake(slot)

    def _wake(self, slot: str) -> None:
        for watcher in self._waiting.pop(slot, ()):
            watcher.scope_changed()

    def wake_all(self) -> None:
        for slot in list(self._waiting):
            self._wake(slot)

    def close(self) -> None:
        self._alarm.cancel()


def _count_down(counts: dict[str, int], key: str) -> None:
    if counts[key] > 1:
        counts[key] -= 1
    else:
        del counts[key]
