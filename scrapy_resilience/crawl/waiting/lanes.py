"""One of the queues that the priority queue is made of, and when it may hand out a request."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapy import Request
from scrapy.pqueues import ScrapyPriorityQueue
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl.choices import Choices
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.crawl.live import LiveScope
from scrapy_resilience.crawl.places import Place
from scrapy_resilience.policy.limits import CHEAP_WAIT
from scrapy_resilience.policy.rules import GivenUp

#: Keys become folder names, with a hash added.
MAX_KEY = 150
#: Stands for a lane's identity or route where its requests differ in that.
MIXED = "*"


@dataclass(slots=True, eq=False)
class Lane:
    """Requests of one home and download slot, in the order that Scrapy would send them."""

    key: str
    requests: ScrapyPriorityQueue
    on_change: Callable[[Lane], None]
    size: int = 0
    #: Those that have been taken out of ``requests``, to go first: its last few, or skipped ones.
    ahead: list[Request] = field(default_factory=list)
    #: False for the lane of new hosts, and for one in ``JOBDIR`` until a request shows whose it is.
    known: bool = False
    #: What its requests have in common. None if nothing limits them.
    place: Place | None = None
    is_mixed: bool = False
    slot: str = ""
    #: The place's scope, as of this version of the directory.
    scope: LiveScope | None = None
    version: int = -1
    #: How often parts had left that scope when the lane was begun. Later ones may be in it.
    partings: int = 0
    #: It holds requests that were sorted out of another lane, to wait while those go on.
    is_side: bool = False
    #: Its requests keep their key and proxy, whatever middlewares choose for others.
    pinned: bool = False
    #: Its requests are failed pages that a closure has asked for as probes.
    recalled: bool = False
    #: It is in line to be asked for a request.
    in_line: bool = False
    wake_at: float = math.inf
    #: Its scope was given up, and its requests stay on disk for the next run.
    frozen: bool = False

    @property
    def priority(self) -> int | None:
        """Of its next request, as Scrapy's queues count it: lower goes first."""
        queued = self.requests.curprio
        if self.ahead and (queued is None or -self.ahead[0].priority <= queued):
            return -self.ahead[0].priority
        return queued

    def pop(self, few: int) -> Request | None:
        """A ``few`` requests take turns, as they do in the downloader of plain Scrapy.

        With the latest first, one chain of pages would wait until another has ended.
        """
        ahead = self.ahead
        if not ahead and not 1 < self.size <= few:
            return self.requests.pop()
        if ahead and self.priority != -ahead[0].priority:
            return self.requests.pop()
        if not ahead:
            ahead += iter(self.requests.pop, None)
        return ahead.pop(0) if ahead else None

    def pop_behind(self, depth: int, *, in_place: bool) -> Request | None:
        """Pass over so many requests. Those of a queue on disk are put back ``in_place``."""
        ahead = self.ahead
        while len(ahead) <= depth and (request := self.requests.pop()):
            ahead.append(request)
        request = ahead.pop(min(depth, len(ahead) - 1)) if ahead else None
        while in_place and ahead:
            self.requests.push(ahead.pop())
        return request

    def scope_changed(self) -> None:
        self.on_change(self)

    def contents(self) -> tuple[str | None, int]:
        return self.place and _unless_mixed(self.place.route), self.size

    @property
    def identity(self) -> str | None:
        return self.place and _unless_mixed(self.place.identity)

    def take_in(self, place: Place) -> None:
        """Note the place of a request that is being added."""
        own = self.place if self.place and self.size else place
        identity = own.identity if own.identity == place.identity else MIXED
        route = own.route if own.route == place.route else MIXED
        if self.place is None or (identity, route) != self.place[2:]:
            self.place, self.version = Place(own.home, own.origin, identity, route), -1
            self.is_mixed = MIXED in (identity, route)


def lane_key(request: Request, place: Place | None, slot: str, *more: object) -> str:
    key = place.home if place else ""
    if slot != urlparse_cached(request).hostname:
        key += f" {slot}"
    if any(more):
        key += f" {more}"
    if len(key) > MAX_KEY or not key.isascii():
        return hashlib.sha256(key.encode(errors="replace")).hexdigest()
    return key


class Outlook(NamedTuple):
    ready: float
    #: The scope that this holds for.
    scope: LiveScope
    given_up: GivenUp | None = None
    #: A request may leave only to see what the middlewares make of it.
    exploring: bool = False


def outlook(
    controller: Controller, scope: LiveScope, place: Place, now: float, lane: Lane
) -> Outlook:
    """When a request for this place may leave the queue."""
    if scope.choices and not lane.pinned:
        return _best_choice(controller, scope, scope.choices, place.route, now, lane.recalled)
    return _outlook(controller, scope, place, now, scope.reserved, lane.recalled)


def _outlook(
    controller: Controller,
    scope: LiveScope,
    place: Place,
    now: float,
    ahead: list[str],
    recalled: bool,
) -> Outlook:
    route = _unless_mixed(place.route)
    identity = None if place.identity == MIXED else place.identity
    scope.policy.advance(now)
    if given_up := controller.barred(scope, now, route, identity):
        return Outlook(math.inf, scope, given_up)
    return Outlook(
        controller.ready_at(scope, now, route, identity, ahead, recalled=recalled), scope
    )


def _best_choice(
    controller: Controller,
    home: LiveScope,
    choices: Choices,
    route: str,
    now: float,
    recalled: bool,
) -> Outlook:
    best: Outlook | None = None
    alike: set[LiveScope] = set()
    busy = False
    for name, identity in reversed(choices.seen):
        place = Place(name, choices.origin, identity, route)
        scope = controller.scopes.resolve(place)
        if scope in alike:
            continue
        found = _outlook(controller, scope, place, now, home.reserved, recalled)
        if found.ready <= now:
            return found
        scope.fed_by(home)
        busy |= scope.busy > 0
        if not scope.policy.sorts_identities(now):
            alike.add(scope)
        if best is None or (bool(found.given_up), found.ready) < (bool(best.given_up), best.ready):
            best = found
    if best is None:
        return Outlook(now, home)
    waits = best.given_up or now + CHEAP_WAIT < best.ready < math.inf
    idle = not (home.reserved or busy or controller.vitals.given_up)
    return Outlook(now, home, exploring=True) if waits and idle and choices.looks else best


def _unless_mixed(name: str) -> str | None:
    return None if name == MIXED else name
