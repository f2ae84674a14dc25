"""The code, message, wait and budget in an error body, whatever its shape."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from http import HTTPStatus
from itertools import islice
from typing import Any

from scrapy_resilience.diagnosis import documents, trailers
from scrapy_resilience.diagnosis.model import (
    MAX_CODE_LENGTH,
    MAX_DETAIL_LENGTH,
    MAX_ID_LENGTH,
    RateLimit,
)
from scrapy_resilience.diagnosis.values import Clock, count, duration, one_line
from scrapy_resilience.diagnosis.vendors import plain
from scrapy_resilience.patterns import regex

# Member names are in the spelling of plain(), and in order of preference.
_ENVELOPES = (
    *("error", "errors", "fault", "detail", "extensions", "innererror", "body", "meta", "status"),
    "response",
)
_ATTACHMENTS = ("details", "parameters", "metadata", "violations", "data")
_CODES = ("code", "errorcode", "errcode", "errorname", "errortype", "error", "reason", "faultcode")
_CATEGORIES = ("type", "status", "category", "errortag", "errorstatus")
_MESSAGES = (
    *("detail", "message", "errordescription", "errormessage", "description", "info", "msg"),
    *("errmsg", "errorsummary", "faultstring", "text", "error", "errors", "title", "reason"),
    *("errormsg", "details", "result", "note", "information"),
)
#: Any other member whose name ends so holds a message too, as ``retMsg`` and ``status_message`` do.
_MESSAGE_ENDINGS = ("message", "messages", "msg")
_PERIODS = ("policyname", "period", "quotaid", "quotalimit", "violatedpolicies")
_WAITS = {
    **dict.fromkeys(("retryafterms", "retryaftermillis", "retryaftermilliseconds"), 0.001),
    **dict.fromkeys(("retryafter", "retryafterseconds", "retryaftersec", "retrydelay"), 1.0),
    **dict.fromkeys(("retryin", "retryinseconds", "retryat", "waitseconds", "backoff"), 1.0),
}
_RESETS = ("resetat", "resetsat", "reset", "resetin", "resetsin", "resetafter", "resettime")
_MAX_PARTS = 32

_CODE = regex(r"[\w.:/#-]+")
_NO_CODES = frozenset(
    {"error", "fail", "failed", "failure", "about:blank", *(each.phrase for each in HTTPStatus)}
)
_TITLE = regex(r"<title[^<>]{0,200}>([^<]*)", re.I)
#: Apart, because a pattern that begins with plain text is found far faster.
_CLOUDFLARE_CODES = (
    r"\Aerror code: (1\d{3})\s*\Z",
    r'cf-error-code">(1\d{3})<',
    r"errorCode: (1\d{3})\b",
)
_PROBLEM_MEMBERS = {"type": str, "title": str, "detail": str, "instance": str, "status": int}


class ErrorBody:
    """An error body, seen as the objects in it that may describe the error."""

    def __init__(self, body: bytes, content_type: str | None, status: int) -> None:
        text = documents.decode(body, content_type).lstrip()
        self._status = status
        self.document, is_xml_problem = documents.parse(text)
        # A list is Salesforce's, or of Google's streaming calls.
        first = self.document[0] if isinstance(self.document, list) and self.document else None
        root = next((each for each in (self.document, first) if isinstance(each, dict)), {})
        self.is_web_page = not isinstance(self.document, dict) and text.startswith("<")
        self.problem = _problem(root, is_xml_problem, "problem+" in (content_type or "").lower())
        envelopes, self._parts = _parts(root, _ENVELOPES), _parts(root, _ENVELOPES + _ATTACHMENTS)
        self._members, outer = _index(self._parts), _index(envelopes)
        matches = (re.search(code, text) for code in _CLOUDFLARE_CODES if self.document is None)
        page_codes = [match[1] for match in matches if match]
        self.from_cloudflare = bool(page_codes) or root.get("cloudflare_error") is True
        found = [
            *page_codes[:1],
            bare_code(aws) if isinstance(aws := root.get("__type"), str) else None,
            *(part.get(name) for part in envelopes for name in _CODES),
            *self._values("errorcode"),
            *filter(_is_category, _values(outer, _CATEGORIES)),
            # PayPal's code. In lower case it is the name of a field that failed validation.
            *(name for name in outer.get("name", ()) if not str(name).islower()),
            *self._values("reason"),
        ]
        self._codes = [str(code) for code in found if code and self._is_code(code)]
        self.point_bucket = trailers.point_bucket(self.member("cost"))
        #: What the server says in words. Of a web page that is the title alone.
        self.messages = self._messages(text, outer, first)

    def codes(self, own_member: str = "") -> list[str]:
        """The vendor's code first, then wider categories and reasons."""
        own = self.member(own_member) if own_member else None
        return [str(own), *self._codes] if self._is_code(own) else self._codes

    def _is_code(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, (str, int)):
            return False
        text = str(value)
        return (
            len(text) <= MAX_CODE_LENGTH
            and text not in (str(self._status), "0")
            and text not in _NO_CODES
            and _CODE.fullmatch(text) is not None
        )

    def _messages(self, text: str, outer: dict[str, list[Any]], first: object) -> list[str]:
        others = [name for name in outer if name.endswith(_MESSAGE_ENDINGS)]
        values = _values(outer, dict.fromkeys([*_MESSAGES, *others[:8]]))
        found = [value[0] if isinstance(value, list) and value else value for value in values]
        if isinstance(by_field := self.member("errors"), dict) and len(by_field) == 1:
            found += by_field.values()
        if text.startswith("<"):
            title = _TITLE.search(text) if self.document is None else None
            found.append(title[1] if title else self.document)
        else:
            found.append(first if text.startswith(("{", "[")) or "\0" in text else text)
        lines = (one_line(each, MAX_DETAIL_LENGTH) for each in found if isinstance(each, str))
        return [line for line in lines if line]

    def _values(self, *names: str) -> list[Any]:
        return _values(self._members, names)

    def member(self, name: str) -> Any:
        return self._members[name][0] if name in self._members else None

    def identifier(self, *names: str) -> str | None:
        found = [value for value in self._values(*names) if value and type(value) in (str, int)]
        return one_line(str(found[0]), MAX_ID_LENGTH) if found else None

    def periods(self) -> list[str]:
        """The names of the policies that were broken, such as HubSpot's ``DAILY``."""
        found = (each for value in self._values(*_PERIODS) for each in listed(value)[:_MAX_PARTS])
        return [name[:MAX_ID_LENGTH] for name in found if isinstance(name, str)]

    def retry_after(self, clock: Clock) -> float | None:
        for name in filter(self._members.get, _WAITS):
            for value in self._members[name]:
                if (seconds := clock.until(value, _WAITS[name])[0]) is not None:
                    return seconds
        # Shopify's GraphQL states the points that are missing and how fast they come back.
        bucket = self.point_bucket
        if bucket and bucket.cost and bucket.refill_rate:
            return duration((bucket.cost - (bucket.remaining or 0)) / bucket.refill_rate)
        return None

    def window(self, clock: Clock) -> RateLimit | None:
        for part in self._parts:
            limit = count(part.get("limit", part.get("quota")))
            remaining, used = count(part.get("remaining")), count(part.get("used"))
            if remaining is None and limit is not None and used is not None:
                remaining = max(limit - used, 0.0)
            reset_in, on_clock = clock.until(next((part[n] for n in _RESETS if n in part), None))
            if remaining is not None or reset_in is not None:
                name = "quota" if "quota" in part else "body"
                return RateLimit(limit, remaining, reset_in, name=name, reset_on_clock=on_clock)
        return None


#: A site that fails mostly sends the same body each time.
read_error = lru_cache(maxsize=32)(ErrorBody)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def bare_code(code: str) -> str:
    """AWS's ``namespace#Code:url`` and ``Code;Sender`` as ``Code``."""
    return re.split("[:;]", code, maxsplit=1)[0].rpartition("#")[2].strip()


def _is_category(value: object) -> bool:
    return isinstance(value, str) and not value.isdigit() and "/" not in value and ":" not in value


def _parts(root: dict[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    """The root and the objects nested in it under these names, outermost first."""
    parts = [_respelt(root)]
    for part in parts:
        children = (child for name in names if name in part for child in listed(part[name]))
        nested = (_respelt(child) for child in children if isinstance(child, dict))
        parts += islice(nested, _MAX_PARTS - len(parts))
    return parts


def _respelt(part: dict[str, Any]) -> dict[str, Any]:
    return {plain(name): value for name, value in part.items() if value is not None}


def _index(parts: list[dict[str, Any]]) -> dict[str, list[Any]]:
    index: dict[str, list[Any]] = {}
    for part in parts:
        for name, value in part.items():
            index.setdefault(name, []).append(value)
    return index


def _values(index: dict[str, list[Any]], names: Iterable[str]) -> list[Any]:
    return [value for name in names if name in index for value in index[name]]


def _problem(root: dict[str, Any], is_xml: bool, labelled: bool) -> dict[str, Any] | None:
    members = dict(root)
    if is_xml and (status := count(members.get("status"))):
        members["status"] = int(status)
    # RFC 9457 has a member of the wrong type ignored.
    for name, wanted in _PROBLEM_MEMBERS.items():
        if name in members and type(members[name]) is not wanted:
            del members[name]
    by_shape = len(members.keys() & _PROBLEM_MEMBERS) > 1 and (
        "title" in members or ":" in members.get("type", "") or "detail" in members
    )
    return members if members and (is_xml or labelled or by_shape) else None
