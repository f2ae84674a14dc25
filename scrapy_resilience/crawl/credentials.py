"""Renewing credentials through the spider's ``resilience_authorize`` hook.

The hook is called for one request. What it changes there is changed alike in every other
request of the scope that still has the old value, those in the queue too.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from scrapy import Request
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.httpobj import urlparse_cached
from w3lib.url import add_or_replace_parameters

from scrapy_resilience.crawl import clock, state
from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.masking import scrub
from scrapy_resilience.masking.submissions import Submission, query_fields
from scrapy_resilience.policy.retry import Attempts

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

#: Renewals that one request may be sent again for.
MAX_RENEWALS = 3
#: Credentials that have not worked since their renewal are not renewed again before this.
FUTILE_FOR = 60.0
#: Old values that are still recognised, for each field.
MAX_OLD_VALUES = 1000

#: A part of a request, such as ``("header", "Authorization")``.
Field = tuple[str, Any]


async def authorize(spider: Any, request: Request) -> Request:
    """The request as the hook wants it sent. The hook gets a copy."""
    copy = request.replace(cookies=request.cookies.copy())
    answer = await ensure_awaitable(spider.resilience_authorize(copy))
    if answer is not None and not isinstance(answer, Request):
        raise TypeError(f"expected a Request or None, got {type(answer).__name__}")
    return answer or copy


def _body_fields(request: Request) -> tuple[str, list[tuple[str, Any]]]:
    """Of a form or of one JSON object. No other body can be written anew from its fields."""
    sent = Submission(request, len(request.body))
    if b"x-www-form-urlencoded" in (request.headers.get("Content-Type") or b""):
        return "form", sent.fields if sent.kind == "form" else []
    return "json", sent.fields if len(sent.calls) == 1 and sent.text[0] == "{" else []


def _fields(request: Request) -> dict[Field, Any]:
    kind, body = _body_fields(request)
    parts: dict[str, Mapping[Any, Any]] = {
        "header": {name.title(): value for name, value in request.headers.items()},
        "cookie": request.cookies if isinstance(request.cookies, dict) else {},
        "query": dict(query_fields(request.url)),
        "meta": {key: value for key, value in request.meta.items() if isinstance(value, str)},
        kind: dict(body),
    }
    return {(part, name): value for part in parts for name, value in parts[part].items()}


def _with_fields(request: Request, values: Mapping[Field, Any]) -> Request:
    def part(wanted: str) -> dict[Any, Any]:
        return {name: value for (kind, name), value in values.items() if kind == wanted}

    changes: dict[str, Any] = {"meta": {**request.meta, **part("meta")}}
    if query := part("query"):
        changes["url"] = add_or_replace_parameters(request.url, query)
    if (cookies := part("cookie")) and isinstance(request.cookies, dict):
        changes["cookies"] = {**request.cookies, **cookies}
    if form := part("form"):
        others = [pair for pair in _body_fields(request)[1] if pair[0] not in form]
        changes["body"] = urlencode([*others, *form.items()])
    if document := part("json"):
        changes["body"] = json.dumps(dict(_body_fields(request)[1]) | document)
    changed: Request = request.replace(**changes)
    changed.headers.update(part("header"))
    return changed


@dataclass(slots=True)
class Patch:
    """The changes that the hook has made, to be made alike in other requests."""

    new: dict[Field, Any] = field(default_factory=dict)
    old: dict[Field, list[Any]] = field(default_factory=dict)

    def learn(self, before: Request, after: Request) -> None:
        had = _fields(before)
        for place, value in _fields(after).items():
            if had.get(place) != value:
                replaced = [had.get(place), *([self.new[place]] if place in self.new else [])]
                self.old[place] = (self.old.get(place, []) + replaced)[-MAX_OLD_VALUES:]
                self.new[place] = value

    def apply(self, request: Request) -> Request:
        """The request itself if it has no outdated value, else an updated copy."""
        has = _fields(request) if self.new else {}
        kind = _body_fields(request)[0] if request.body else None
        outdated = {
            place: value
            for place, value in self.new.items()
            if has.get(place) != value
            and has.get(place) in self.old[place]
            and (place[0] not in ("form", "json") or (place[0] == kind and place in has))
        }
        return _with_fields(request, outdated) if outdated else request


@dataclass(slots=True)
class Renewal:
    patch: Patch = field(default_factory=Patch)
    running: bool = False
    #: When the hook last returned, and whether it did so without an error.
    at: float = 0.0
    succeeded: bool = False
    #: The request that the hook was called for.
    failure_id: str = ""
    ended: clock.Event = field(default_factory=clock.Event)

    async def finished(self) -> None:
        while self.running:
            await self.ended.wait()


class Credentials:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        #: By scope and origin: a credential is never copied to another host.
        self.renewals: dict[tuple[str | None, str, str], Renewal] = {}

    @staticmethod
    def _key(attempt: Attempt) -> tuple[str | None, str, str]:
        url = urlparse_cached(attempt.request)
        return attempt.request.meta.get(state.SCOPE), url.scheme, url.netloc

    async def updated(self, attempt: Attempt) -> Request:
        """The request with the latest credentials, before it is sent."""
        renewal = self.renewals.get(self._key(attempt))
        if renewal is None or (renewal.running and attempt.direct):
            return attempt.request  # it may be the hook's own request for a token
        await renewal.finished()
        return renewal.patch.apply(attempt.request)

    async def renewed(self, attempt: Attempt, attempts: Attempts) -> Request | None:
        """The request to send after a 401, or None if there are no better credentials."""
        request, sent = attempt.request, attempt.permit.sent if attempt.permit else 0.0
        renewal = self.renewals.setdefault(self._key(attempt), Renewal())
        # The hook's own request for a token may be the one that was refused.
        if attempts.renewals >= MAX_RENEWALS or (renewal.running and attempt.direct):
            return None
        await renewal.finished()
        attempts.renewals += 1
        if sent < renewal.at:
            return renewal.patch.apply(request) if renewal.succeeded else None
        worked = attempt.scope is not None and attempt.scope.policy.has_passed_since(renewal.at)
        # Its retry may have waited until the next expiry, so only a third 401 is the page's own.
        forbidden = renewal.failure_id == attempts.failure_id and attempts.renewals > 2
        futile = not worked or forbidden
        if futile and clock.now() < renewal.at + FUTILE_FOR:
            return None
        renewal.failure_id = attempts.failure_id
        return await self._renew(renewal, request)

    async def _renew(self, renewal: Renewal, request: Request) -> Request | None:
        assert self._crawler.stats is not None
        self._crawler.stats.inc_value("resilience/renewals")
        renewal.running, renewal.succeeded = True, False
        try:
            renewed = await authorize(self._crawler.spider, request)
        except Exception as error:
            message = scrub(repr(error), request)
            extra = {"spider": self._crawler.spider}
            logger.error("resilience_authorize() failed: %s", message, extra=extra)
            return None
        else:
            renewal.patch.learn(request, renewed)
            renewal.succeeded = True
            return renewed
        finally:
            renewal.running, renewal.at = False, clock.now()
            renewal.ended.fire()
