"""The code, message, wait and budget in an error body, whatever its shape."""

from __future__ import annotations

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from scrapy_resilience.diagnosis import documents, trailers
from scrapy_resilience.diagnosis.model import RateLimit
from scrapy_resilience.diagnosis.values import (
    MAX_CODE_LENGTH,
    MAX_DETAIL_LENGTH,
    MAX_ID_LENGTH,
    Clock,
    count,
    duration,
    one_line,
)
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
_CLOUDFLARE_CODE = regex(
    r'\Aerror code: (1\d{3})\s*\Z|cf-error-code">(1\d{3})<|\berrorCode: (1\d{3})\b'
)
_PROBLEM_MEMBERS = {"type": str, "title": str, "detail": str, "instance": str, "status": int}


class ErrorBody:
    """An error body, seen as the objects in it that may describe the error."""

    def __init__(self, text: str, content_type: str | None, status: int) -> None:
        self._text = text
        self._status = status
        self.document, is_xml_problem = documents.parse(text)
        root = self.document
        if isinstance(root, list):  # Salesforce, and Google's streaming calls.
            root = root[0] if root else None
        root = root if isinstance(root, dict) else {}
        self._envelopes = _parts(root, _ENVELOPES)
        self._parts = _parts(root, _ENVELOPES + _ATTACHMENTS)
        self.problem = _problem(root, is_xml_problem, "problem+" in (content_type or "").lower())
        page_code = _CLOUDFLARE_CODE.search(text) if self.document is None else None
        self.from_cloudflare = bool(page_code) or root.get("cloudflare_error") is True
        self._aws_type = root.get("__type")
        self._page_code = next(filter(None, page_code.groups())) if page_code else None

    @property
    def is_web_page(self) -> bool:
        return not isinstance(self.document, dict) and self._text.lstrip().startswith("<")

    def codes(self, own_member: str = "") -> list[str]:
        """The vendor's code first, then wider categories and reasons."""
        found = [
            self.member(own_member) if own_member else None,
            self._page_code,
            bare_code(self._aws_type) if isinstance(self._aws_type, str) else None,
            *(part.get(name) for part in self._envelopes for name in _CODES),
            *_values(self._parts, ("errorcode",)),
            *(value for value in _values(self._envelopes, _CATEGORIES) if _is_category(value)),
            # PayPal's code. In lower case it is the name of a field that failed validation.
            *(name for name in _values(self._envelopes, ("name",)) if not str(name).islower()),
            *_values(self._parts, ("reason",)),
        ]
        return [str(code) for code in found if self._is_code(code)]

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

    def messages(self) -> list[str]:
        """What the server says in words. Of a web page that is the title alone."""
        found: list[Any] = []
        names = [n for part in self._envelopes for n in part if n.endswith(_MESSAGE_ENDINGS)]
        for value in _values(self._envelopes, tuple(dict.fromkeys([*_MESSAGES, *names[:8]]))):
            found.append(value[0] if isinstance(value, list) and value else value)
        if isinstance(by_field := self.member("errors"), dict) and len(by_field) == 1:
            found += by_field.values()
        text = self._text.lstrip()
        if text.startswith("<"):
            found += _TITLE.findall(text)[:1] if self.document is None else [self.document]
        elif not text.startswith(("{", "[")) and "\0" not in text:
            found.append(text)
        elif isinstance(self.document, list):
            found += self.document[:1]
        lines = (one_line(each, MAX_DETAIL_LENGTH) for each in found if isinstance(each, str))
        return [line for line in lines if line]

    def identifier(self, *names: str) -> str | None:
        for value in _values(self._parts, names):
            if isinstance(value, (str, int)) and not isinstance(value, bool) and value:
                return one_line(str(value), MAX_ID_LENGTH)
        return None

    def member(self, name: str) -> Any:
        return next(_values(self._parts, (name,)), None)

    def periods(self) -> list[str]:
        """The names of the policies that were broken, such as HubSpot's ``DAILY``."""
        found: list[Any] = []
        for value in _values(self._parts, _PERIODS):
            found += value[:_MAX_PARTS] if isinstance(value, list) else [value]
        return [name[:MAX_ID_LENGTH] for name in found if isinstance(name, str)]

    def retry_after(self, clock: Clock) -> float | None:
        for name, unit in _WAITS.items():
            for value in _values(self._parts, (name,)):
                if (seconds := clock.until(value, unit)[0]) is not None:
                    return seconds
        # Shopify's GraphQL states the points that are missing and how fast they come back.
        bucket = self.point_bucket()
        if bucket and bucket.cost and bucket.refill_rate:
            return duration((bucket.cost - (bucket.remaining or 0)) / bucket.refill_rate)
        return None

    def point_bucket(self) -> RateLimit | None:
        return trailers.point_bucket(self.member("cost"))

    def window(self, clock: Clock) -> RateLimit | None:
        for part in self._parts:
            limit = count(part.get("limit", part.get("quota")))
            remaining, used = count(part.get("remaining")), count(part.get("used"))
            if remaining is None and limit is not None and used is not None:
                remaining = max(limit - used, 0.0)
            reset_in, on_clock = clock.until(next(_values([part], _RESETS), None))
            if remaining is not None or reset_in is not None:
                name = "quota" if "quota" in part else "body"
                return RateLimit(limit, remaining, reset_in, name=name, reset_on_clock=on_clock)
        return None


def bare_code(code: str) -> str:
    """AWS's ``namespace#Code:url`` and ``Code;Sender`` as ``Code``."""
    return re.split("[:;]", code, maxsplit=1)[0].rpartition("#")[2].strip()


def _is_category(value: object) -> bool:
    return isinstance(value, str) and not value.isdigit() and "/" not in value and ":" not in value


def _parts(root: dict[str, Any], names: tuple[str, ...]) -> list[dict[str, Any]]:
    """The root and the objects nested in it under these names, outermost first."""
    parts = [_respelt(root)]
    for part in parts:
        for value in _values([part], names):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, dict) and len(parts) < _MAX_PARTS:
                    parts.append(_respelt(child))
    return parts


def _respelt(part: dict[str, Any]) -> dict[str, Any]:
    return {plain(name): value for name, value in part.items()}


def _values(parts: list[dict[str, Any]], names: tuple[str, ...]) -> Iterator[Any]:
    return (part[name] for name in names for part in parts if part.get(name) is not None)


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
