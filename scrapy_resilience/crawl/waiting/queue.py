"""The scheduler's priority queue, which hands out only requests that may leave now.

In ``JOBDIR`` it has the layout of Scrapy's default queue, so either can resume the other's job.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.pqueues import ScrapyPriorityQueue

from scrapy_resilience.crawl import clock, jobdir, leftovers, scrapy_api, state
from scrapy_resilience.crawl.leftovers import Leftover
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.passage import Passage
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.crawl.waiting.lanes import MIXED, Lane, Outlook, lane_key, outlook

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: Lanes asked, or requests moved between lanes, before the event loop gets a turn.
MAX_STEPS = 500
#: Requests held for each lane before a lazy ``start()`` is told to stop.
BACKLOG = 32
#: Beyond so many lanes, the requests for new hosts share one, and are sorted as they come out.
MAX_LANES = 128
#: The key of that one, which no name of a scope can be.
UNSORTED = "\t"
#: Meta that may put a request in another lane than that of its origin.
_SORTING_META = frozenset({"download_slot", state.SCOPE, state.STATE})


class PriorityQueue:
    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> PriorityQueue:
        return cls(crawler, *args, **kwargs)

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        startprios: Mapping[str, Iterable[int]] | Iterable[int] = (),
        *,
        start_queue_cls: Any = None,
    ) -> None:
        self._crawler = crawler
        self._folder = key  # empty for the queue in memory
        #: What it holds at the end is left for another run.
        self._lasts = bool(key and jobdir.lasting(crawler))
        self._classes = downstream_queue_cls, start_queue_cls
        self._passage = Passage.of(crawler)
        self._passage.add_queue(self)
        self._controller = self._passage.controller
        self._slots_are_hosts = self._controller.slots.downloader.slots_are_hosts
        #: What is on disk stays there until it leaves.
        self._few = 0 if key else min(crawler.settings.getint("CONCURRENT_REQUESTS"), MAX_STEPS)
        self._lanes: dict[str, Lane] = {}
        #: The lane that was emptied last is kept, since it is often needed again at once.
        self._emptied: Lane | None = None
        self._line: deque[Lane] = deque()
        #: Set once the lane at the head of the line has been found ready.
        self._head_ready = False
        #: How it was found so: by its scope having room for anything, or by this outlook.
        self._head_is_free = False
        self._head: Outlook | None = None
        #: Lanes that wait for a moment, and requests in their backoff.
        self._timers: list[tuple[float, int, Lane | Request]] = []
        self.backoffs = 0
        self._order = itertools.count()
        self._alarm = clock.Alarm(lambda: scrapy_api.wake_engine(crawler))
        self.size = 0
        #: ``state()`` has changed. The scheduler resets this, under ``JOBDIR_SYNC_EVERY``.
        self.changed = False
        self._resume(startprios)

    def _resume(self, stored: Mapping[str, Iterable[int]] | Iterable[int]) -> None:
        if isinstance(stored, Mapping):
            for key, priorities in stored.items():
                self._new_lane(key, priorities)
        elif stored:  # ScrapyPriorityQueue keeps its files in the folder itself
            self._new_lane("/", stored, folder=self._folder)
        for lane in list(self._lanes.values()):
            self._resize(lane, len(lane.requests))
            self._line_up(lane)
        # That layout has no name in ours, so it is moved over at once.
        while not isinstance(stored, Mapping) and (flat := self._lanes.get("/")):
            if request := self._take(flat):
                self._put(request)

    def _new_lane(self, key: str, priorities: Iterable[int] = (), folder: str = "") -> Lane:
        folder = folder or (self._folder and f"{self._folder}/{scrapy_api.queue_folder(key)}")
        queue_cls, start_cls = self._classes
        requests = ScrapyPriorityQueue(
            self._crawler, queue_cls, folder, priorities, start_queue_cls=start_cls
        )
        lane = self._lanes[key] = Lane(key, requests, self._lane_changed)
        return lane

    def __len__(self) -> int:
        return self.size

    def push(self, request: Request) -> None:
        if state.DIAGNOSIS in request.meta:
            state.drop_inherited(request)
        if request.dont_filter:
            self._controller.scheduled_again(request)
        if self._controller.keys.keys:
            request = self._controller.keys.taken_off(request)
        noted = request.meta.get(state.STATE)
        if noted and noted.get("not_before", 0) > clock.now():
            self._back_off(request, noted["not_before"])
            return
        place = self._place_of(request)
        if (
            place
            and len(self._lanes) >= MAX_LANES
            and not (noted or self._controller.scopes.find(place.home))
        ):
            self._add(request, self._lanes.get(UNSORTED) or self._new_lane(UNSORTED), None)
        else:
            self._sort(request, place)

    def _sort(self, request: Request, place: Place | None) -> None:
        scope = self._put(request, place).scope
        if scope and place and not request.meta.get(state.STATE):
            self._controller.asked(request, scope, place)

    def _back_off(self, request: Request, until: float) -> None:
        heapq.heappush(self._timers, (until, next(self._order), request))
        self._alarm.set(until)
        self.size += 1
        self.backoffs += 1
        if state.of(request).get("own_wait"):
            self._controller.vitals.on_trouble()

    def hurry(self, deadline: float) -> float:
        """The crawl is otherwise done, so end the waits of single pages by its ``deadline``.

        Returns when the last of them ends.
        """
        last = 0.0
        for index, (until, order, request) in enumerate(self._timers):
            if isinstance(request, Request) and state.of(request).get("own_wait"):
                due = self._controller.shortened_wait(request, until, deadline)
                last = max(last, due)
                if due < until:
                    state.note(request, not_before=due, hurried=True)
                    self._timers[index] = due, order, request
                    self._alarm.set(due)
        heapq.heapify(self._timers)
        return last

    def _place_of(self, request: Request) -> Place | None:
        place = self._controller.place_of(request)
        if place and state.STATE in request.meta and (was := state.of(request).get("queued_as")):
            return Place(was[0], place.origin, was[1], place.route)
        return place

    def _put(self, request: Request, place: Place | None = None, *, aside: bool = False) -> Lane:
        """``aside``: it has to wait, while others of its home may go."""
        scopes, place = self._controller.scopes, place or self._place_of(request)
        lane = None
        if place and not (aside or scopes.is_divided) and _SORTING_META.isdisjoint(request.meta):
            lane = self._lanes.get(place.home) if self._slots_are_hosts else None
        if lane is None or not lane.known:
            lane, place = self._lane_for(request, place, aside=aside)
        self._add(request, lane, place)
        return lane

    def _add(self, request: Request, lane: Lane, place: Place | None) -> None:
        try:
            lane.requests.push(request)
        except ValueError:
            if not lane.size:
                self._remove(lane)
            raise
        if self._folder:
            self._note_change(lane)
        if place and place != lane.place:
            lane.take_in(place)
        if look_again := lane.version != self._controller.scopes.version or lane.frozen:
            self._thaw(lane)
            self._bind(lane)
        self._resize(lane, 1)
        if not lane.in_line and (look_again or lane.size == 1 or self._may_be_unlike(lane)):
            self._line_up(lane)

    @staticmethod
    def _may_be_unlike(lane: Lane) -> bool:
        """Whether a new request in a lane that waits might be free to go."""
        return (
            lane.is_mixed
            and lane.scope is not None
            and lane.scope.policy.sorts_requests(clock.now())
        )

    def _lane_for(
        self, request: Request, place: Place | None, *, aside: bool
    ) -> tuple[Lane, Place | None]:
        """Its lane, and its place as that lane knows it."""
        scopes, slot = self._controller.scopes, self._controller.slots.downloader.slot_of(request)
        pinned, recalled = (name in state.of(request) for name in ("pinned", "recalled"))
        side, partings = None, 0
        if place:
            home, scope = scopes.home(place.home, place.origin), scopes.resolve(place)
            if aside or pinned or recalled or scope is not home:
                # Lanes are folders, so there must not be one for each of endless tokens.
                known = scope is not home or home.policy.knows(place.identity) or not place.identity
                route = home.policy.route_name(place.route)
                side = place = Place(*place[:2], place.identity if known else MIXED, route)
            partings = scope.partings
        key = lane_key(
            request, place, slot, side and side[2:], pinned, partings, *[recalled] * recalled
        )
        lane = self._lanes.get(key) or self._new_lane(key)
        if not lane.known:
            lane.known, lane.slot, lane.partings = True, slot, partings
            lane.is_side, lane.pinned, lane.recalled = side is not None, pinned, recalled
            lane.place = Place(*place[:2], MIXED, MIXED) if place and lane.size else place
            lane.is_mixed = lane.place is not None and MIXED in lane.place[2:]
        return lane, place

    def _bind(self, lane: Lane) -> None:
        scopes = self._controller.scopes
        lane.version, self._head_ready = scopes.version, False
        self._watch(lane, scopes.resolve(lane.place) if lane.place else None)

    def _watch(self, lane: Lane, scope: LiveScope | None) -> None:
        before, lane.scope = lane.scope, scope
        if scope is before:
            return
        if scope:
            scope.watchers.append(lane)
            scope.backlog += lane.size
        if before:
            before.watchers.remove(lane)
            before.backlog -= lane.size
            self._controller.scopes.release(before)

    def _resize(self, lane: Lane, change: int) -> None:
        lane.size += change
        self.size += change
        if lane.scope:
            lane.scope.backlog += change

    def _thaw(self, lane: Lane) -> None:
        self.size += lane.size * lane.frozen
        lane.frozen = False

    def _line_up(self, lane: Lane) -> None:
        if not lane.in_line and not lane.frozen and lane.size:
            lane.in_line = True
            self._line.append(lane)

    def _lane_changed(self, lane: Lane) -> None:
        self._head_ready = False
        if lane.frozen:
            self._thaw(lane)
        if lane.size and not lane.in_line:
            self._line_up(lane)
            scrapy_api.wake_engine(self._crawler)

    def has_ready(self) -> bool:
        """Find a lane that may hand out a request now, and leave it at the head of the line."""
        if self._head_ready or not self.size:
            return self._head_ready
        now = clock.now()
        if self._timers and self._timers[0][0] <= now:
            self._wake_due(now)
        for _ in range(MAX_STEPS):
            if not self._line:
                break
            lane = self._line[0]
            ready = self._ready_at(lane, now)
            if ready <= now:
                self._head_ready = True
                return True
            self._rest(lane, ready)
        if self._line or self._timers:
            self._alarm.set(now if self._line else self._timers[0][0])
        return False

    def _rest(self, lane: Lane, until: float) -> None:
        if lane.in_line:
            self._line.remove(lane)
            lane.in_line = False
        if until < lane.wake_at:
            lane.wake_at = until
            heapq.heappush(self._timers, (until, next(self._order), lane))

    def has_plenty(self) -> bool:
        return self.size >= BACKLOG * (len(self._lanes) + self.backoffs or 1)

    def _wake_due(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            moment, _, due = heapq.heappop(self._timers)
            if isinstance(due, Request):
                self.size -= 1
                self.backoffs -= 1
                self._end_backoff(due)
            elif due.wake_at == moment:
                due.wake_at = math.inf
                self._line_up(due)

    def _end_backoff(self, request: Request) -> None:
        try:
            self._put(request)
        except ValueError:  # the disk can't store it; the scheduler made its queue in memory first
            self._passage.queues[0].push(request)
            scrapy_api.wake_engine(self._crawler)

    def _ready_at(self, lane: Lane, now: float) -> float:
        controller, self._head = self._controller, None
        if lane.place and lane.size and lane.version != controller.scopes.version:
            self._bind(lane)
        scope, place = lane.scope, lane.place
        if scope is None or place is None:
            return now
        delay = controller.slots.may_reserve(lane.slot)
        if delay is None:
            controller.slots.await_room(lane.slot, lane)
            return math.inf
        self._head_is_free = controller.has_room(scope, place.route, len(scope.reserved))
        if self._head_is_free:
            return now + delay
        if lane.partings != scope.partings and lane.is_mixed and not scope.choices:
            return now + delay  # some of its requests may belong to a part that has room
        found = self._head = outlook(controller, scope, place, now, lane)
        if found.given_up:
            if not self._lasts:
                return now  # the gate turns them away, so that their errbacks run
            controller.turned_away(found.scope, found.given_up, lane.contents()[0])
            lane.frozen = True
            self.size -= lane.size
            scrapy_api.wake_engine(self._crawler)  # it may be idle now
        elif found.ready > now:
            scope.awaits_gate |= bool(scope.reserved)
            if found.ready < math.inf:
                controller.reporter.held(
                    found.scope, lane.contents()[0], lane.identity, now, found.ready
                )
                scope.was_held |= found.scope.was_held
        return max(found.ready, now + delay)

    def next_priority(self) -> int | None:
        """By this the scheduler chooses between its queues in memory and on disk."""
        return self._line[0].priority if self.has_ready() else None

    def state(self) -> dict[str, list[int]]:
        return {key: lane.requests.state() for key, lane in self._lanes.items()}

    def pop(self) -> Request | None:
        for _ in range(MAX_STEPS):
            if not self.has_ready():
                return None
            self._head_ready = False
            lane = self._line.popleft()
            scope, lane.in_line = lane.scope, False
            if scope:
                scope.busy += 1  # it must not be forgotten while its last request is in our hands
            probing = scope and not (self._head_is_free or lane.recalled)
            depth = (
                scope.policy.depth(lane.contents()[0], lane.identity) if scope and probing else 0
            )
            request = self._take(lane, depth)
            if lane.size:
                self._line_up(lane)
            request = request and self._let_out(request, lane, scope)
            if scope:
                scope.busy -= 1
            if request:
                return request
        self._alarm.set(clock.now())
        return None

    def _take(self, lane: Lane, depth: int = 0) -> Request | None:
        if depth:
            request = lane.pop_behind(depth, in_place=bool(self._folder))
        else:
            request = lane.pop(self._few) if lane.size else None
        self._resize(lane, -1 if request else -lane.size)
        if lane.size:
            if self._folder:
                self._note_change(lane)
        elif self._folder:
            self._remove(lane)
        elif lane is not self._emptied:
            before, self._emptied = self._emptied, lane
            if before and not before.size:
                self._remove(before)
        return request

    def _note_change(self, lane: Lane) -> None:
        if getattr(lane.requests, "changed", False):
            lane.requests.changed, self.changed = False, True

    def _remove(self, lane: Lane) -> None:
        if self._lanes.get(lane.key) is not lane:
            return
        del self._lanes[lane.key]
        lane.requests.close()
        if self._folder:
            self.changed = True
            with suppress(OSError):
                Path(self._folder, scrapy_api.queue_folder(lane.key)).rmdir()
        self._watch(lane, None)

    def _let_out(self, request: Request, lane: Lane, scope: LiveScope | None) -> Request | None:
        """Reserve the request's place, or put it where it belongs."""
        controller, place, found = self._controller, lane.place, self._head
        noted = request.meta.get(state.STATE)
        if noted and noted.get("not_before", 0) > clock.now():  # it was stored in its backoff
            self._back_off(request, noted["not_before"])
            return None
        if not lane.known:
            self._sort(request, self._place_of(request))
            return None
        if scope is None or place is None:
            return request
        if lane.is_mixed or lane.is_side:
            place = self._place_of(request) or place
        if self._head_is_free and not lane.is_side and request not in controller.attempts:
            controller.reserve(request, place, scope, lane.slot)
            return request
        now = clock.now()
        sorts = lane.is_mixed and (scope.choices or scope.policy.sorts_requests(now))
        if found is None or (sorts and not found.exploring):
            scope = scope if scope.choices else controller.scopes.resolve(place)
            found = outlook(controller, scope, place, now, lane)
            if found.ready > now and (self._lasts or not found.given_up):
                if self._put(request, aside=True) is lane:  # it can be sorted no further
                    lane.partings, scope.awaits_gate = scope.partings, True
                    self._rest(lane, found.ready)
                return None
        if found.given_up and leftovers.was_turned_away(controller, scope, request, found.given_up):
            return None
        if request in controller.attempts:
            request = request.copy()  # attempts are known by their request
        attempt = controller.reserve(request, place, scope, lane.slot)
        attempt.exploring, attempt.hopeless = found.exploring, found.given_up is not None
        if found.exploring and scope.choices:
            scope.choices.looks -= 1
        return request

    def _flush_backoffs(self) -> None:
        self._wake_due(math.inf)
        self._alarm.cancel()

    def close(self) -> dict[str, list[int]]:
        """The scheduler calls this only for the queue on disk."""
        if not self._lasts:
            return {}  # abandon() takes what is left
        self._flush_backoffs()
        if kept := sum(lane.size for lane in self._lanes.values() if lane.frozen):
            self._controller.reporter.count("kept", kept)
        stored = {key: lane.requests.close() for key, lane in self._lanes.items()}
        self._lanes.clear()
        self.size = 0
        return stored

    def abandon(self) -> list[Leftover]:
        """The crawl is over: what is left, unless another run will have it."""
        self._flush_backoffs()
        lanes = () if self._lasts else [lane for lane in self._lanes.values() if lane.size]
        return [Leftover(lane.scope, lane.size, self._drain(lane)) for lane in lanes]

    def _drain(self, lane: Lane) -> Iterator[Request]:
        while request := self._take(lane):
            yield request
