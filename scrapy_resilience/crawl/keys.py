"""The pool of API keys that ``RESILIENCE_KEYS`` gives: which goes next, and which is benched."""

from __future__ import annotations

import logging
from collections.abc import Callable
from operator import attrgetter
from urllib.parse import parse_qsl

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.crawl import clock, state
from scrapy_resilience.crawl.key import Key
from scrapy_resilience.crawl.places import Place, place_of
from scrapy_resilience.crawl.reporting import Reporter
from scrapy_resilience.masking import hide
from scrapy_resilience.origins import ByHost, parse_host
from scrapy_resilience.parsers import KeySet
from scrapy_resilience.policy.retry import LONG_WAIT
from scrapy_resilience.policy.routes import ROBOTS_TXT
from scrapy_resilience.policy.stated.members import credential_in

#: A benched key is tried again after this long, and four times as long each time.
FIRST_BENCHING = 600.0
_TURN = attrgetter("turn")


class KeyPool:
    def __init__(self, entries: list[KeySet], reporter: Reporter) -> None:
        self._reporter = reporter
        self.keys: list[Key] = []
        by_host = {}
        for entry in entries:
            keys = [
                Key(len(self.keys) + n, entry, value) for n, value in enumerate(entry.values, 1)
            ]
            by_host[entry.host] = keys
            self.keys += keys
        for key in self.keys:
            hide(key.value)
            self._set_state(key, "in use")
        self._by_host = ByHost(by_host)
        self._turn = 0

    def offered(self, request: Request, place: Place, now: float) -> list[Key]:
        """The keys that the request may take, the least recently used first."""
        keys = self._by_host.exact(place.origin) if self.keys else None
        if not keys or credential_in(place.identity) or place.route == ROBOTS_TXT:
            return []
        entry = keys[0].entry
        if self._has_own(request, entry) or self._is_downgraded(request, entry):
            return []
        # With none left, one is still sent, so that the scope finds out and gives up.
        return sorted([key for key in keys if key.retry_at <= now] or keys[:1], key=_TURN)

    def _others(self, key: Key, now: float) -> list[Key]:
        """Those of its entry that are not benched."""
        same = (other for other in self.keys if other.entry is key.entry and other is not key)
        return [other for other in same if other.retry_at <= now]

    def taken_off(self, request: Request) -> Request:
        """The request without a key that the spider has copied from a link in a response's body."""
        place = place_of(request) if self.keys and "?" in request.url else None
        url = request.url
        for key in (place and self._by_host.exact(place.origin)) or ():
            url = key.taken_from(url) if key.entry.param else url
        return request if url == request.url else request.replace(url=url)

    def any_for(self, request: Request) -> Key | None:
        """The next key in turn, for a request that goes around the gate."""
        place = place_of(request) if self.keys else None
        keys = self.offered(request, place, clock.now()) if place else []
        if keys:
            self.sent(keys[0])
        return keys[0] if keys else None

    @staticmethod
    def _has_own(request: Request, entry: KeySet) -> bool:
        if entry.header:
            return entry.header in request.headers
        return any(name == entry.param for name, _ in parse_qsl(urlparse_cached(request).query))

    @staticmethod
    def _is_downgraded(request: Request, entry: KeySet) -> bool:
        """An entry that names only a host does not follow a redirect to another scheme or port."""
        first = request.meta.get("redirect_urls", ())[:1]
        if not first or "://" in entry.host:
            return False
        source, url = parse_host("/".join(first[0].split("/", 3)[:3])), urlparse_cached(request)
        target = parse_host(f"{url.scheme}://{url.netloc}")
        upgraded = target is not None and (target[0], target[2]) == ("https", 443)
        return source != target and not upgraded

    def choose(
        self, keys: list[Key], request: Request, outlook: Callable[[Key], tuple[bool, float]]
    ) -> Key:
        """The first that has room, or else that will. One that was denied this page comes last."""
        noted = state.of(request)
        tried = {*noted.get("denied", ()), *(number for number, _ in noted.get("refused", ()))}
        return min([key for key in keys if key.number not in tried] or keys, key=outlook)

    def sent(self, key: Key, place: Place | None = None) -> None:
        self._turn += 1
        key.turn, key.sent, key.place = self._turn, key.sent + 1, place or key.place
        self._reporter.count(f"keys/{key.number}/sent")

    def passed(self, key: Key, request: Request, now: float) -> None:
        """Bench the keys that were denied the page that this one got."""
        if key.ejected:
            key.restore(now)
            self._set_state(key, "in use")
        key.passed(now)
        for number, until in state.take(request, "refused") or ():
            for other in self.keys[number - 1 : number]:
                other.rests_until = until * (other is not key)
        denied = state.take(request, "denied") or ()
        for other in self.keys if denied else ():
            # One denial may be for this page alone, as where accounts see different data.
            if other.number in denied and (other.is_outlier if other.passed_at else other.strikes):
                self._eject(other, now)

    def denied(self, key: Key, request: Request, now: float) -> bool:
        """Note a denial. True if the request should try another key."""
        denied = [*state.of(request).get("denied", ()), key.number]
        state.note(request, denied=denied)
        # Of a key that has worked, a page that others were denied too says nothing.
        key.strikes += len(denied) == 1 or not key.passed_at
        usable = self._others(key, now)
        outdone = any(other.passed_at > key.passed_at and not other.strikes for other in usable)
        if key.is_outlier and outdone:
            self._eject(key, now)
        # If two keys that have just worked are denied it, that is the page's own answer.
        tried = [other for other in (key, *usable) if other.number in denied]
        working = sum(other.passed_at > 0 and not other.is_outlier for other in tried)
        return working < 2 and any(other.number not in denied for other in usable)

    def has_spare(self, key: Key, now: float) -> bool:
        """Whether another key may well work."""
        return any(not other.is_outlier for other in self._others(key, now))

    def refused(self, key: Key, request: Request, wait: float, now: float) -> bool:
        """Note that a key is told to wait. True if the request should try another at once.

        The wait may be the page's, so the key rests for long only once another has got that page.
        """
        refused = [*state.of(request).get("refused", ()), [key.number, now + wait]]
        tried = {number for number, _ in refused}
        spare = any(o.number not in tried and o.rests_until <= now for o in self._others(key, now))
        key.rests_until = now + LONG_WAIT * spare
        state.note(request, refused=refused * spare)
        return spare

    def _eject(self, key: Key, now: float) -> None:
        if key.retry_at > now:
            return
        if not key.ejected:
            message = "Key %d of RESILIENCE_KEYS is turned down by %s, so it is benched"
            self._reporter.log(logging.WARNING, message, key.number, key.entry.host)
        key.eject(now, lambda earlier: FIRST_BENCHING * 4**earlier)
        self._set_state(key, "benched")

    def _set_state(self, key: Key, text: str) -> None:
        self._reporter.put(f"keys/{key.number}/state", text)
