"""Whether a request may be sent again without doing its work twice."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from scrapy_resilience.bounded import trim
from scrapy_resilience.diagnosis.intent import Call, Intent, intent_of, shows_action
from scrapy_resilience.diagnosis.model import Diagnosis, is_unprocessed
from scrapy_resilience.diagnosis.redirects import purpose_of
from scrapy_resilience.diagnosis.values import host_of
from scrapy_resilience.diagnosis.vendors import plain
from scrapy_resilience.masking import has_login
from scrapy_resilience.masking.names import DEFAULT_NAMES, Level
from scrapy_resilience.masking.submissions import query_fields
from scrapy_resilience.patterns import regex

#: Of the routes that write, and of the hosts with a login, the latest are remembered.
MAX_REMEMBERED = 4096

_KEY_HEADERS = ("Idempotency-Key", "X-Idempotency-Key")
_WRITE_STATUSES = (201, 303)
_LOGIN_HINT = regex(r"log[_-]?[io]n|sign[_-]?in|auth|session")
_ID_SEGMENT = regex(r"/(?!v\d+(?:/|$))[^/]*\d[^/]*")

#: The parameters of signed, expiring and single-use links, in lower case and without separators.
_FLEETING_PARAMETER = regex(
    r"\w*(?:signature|hmac|nonce)|sig|sign|(?:xamz|xgoog|xoss|url|link)?expires?(?:at)?|expiry|exp"
    r"|validuntil|validto|keypairid|hdnts|hdnea|hdntl|authkey|wssecret|txsecret|tempauth|oe"
    r"|otp|ott|ticket|(?:onetime|download|reset|confirmation|verification|login|magic)token"
)
#: Akamai's token, wherever in the URL it is, and Cloudinary's signature.
_FLEETING_TEXT = regex(r"exp(?:=|%3D)\d{10}(?:~|%7E)|/s--[\w-]{8,32}--/|[?&]__token__=", re.I)


class Repeats:
    """Decides, for one crawl, which requests may be sent again.

    A POST without a credential is repeated unless something shows that it writes. One with a
    credential has to show that it reads. With ``strict``, any POST has to be plainly a search.
    """

    def __init__(self, methods: Collection[str], *, strict: bool = False) -> None:
        self._methods = methods
        self._strict = strict
        self._write_routes: dict[Hashable, None] = {}
        self._logged_in_hosts: dict[Hashable, None] = {}

    def observe(self, request: Request, status: int) -> None:
        """Learn from an answered POST which routes write, and where the cookies are a login's."""
        may_be_login = status in (302, 303) or _LOGIN_HINT.search(request.url.lower())
        if status >= 400 or not (may_be_login or status in _WRITE_STATUSES):
            return
        call = Call(request)
        if status in _WRITE_STATUSES:
            _remember(self._write_routes, _route(call))
        if may_be_login and (_has_password(call) or purpose_of(request.url) == "login"):
            _remember(self._logged_in_hosts, host_of(request.url))

    def is_safe(self, request: Request, diagnosis: Diagnosis) -> bool:
        """Say whether ``request``, which ended as ``diagnosis``, may be sent once more."""
        if _was_not_processed(diagnosis):
            return True
        declared = request.meta.get("resilience_idempotent")
        if declared is not None:
            return bool(declared)
        return (
            diagnosis.repeatable
            or request.method in self._methods
            or has_idempotency_key(request)
            or (request.method == "POST" and self._is_safe_post(request))
        )

    def may_have_written(self, request: Request, diagnosis: Diagnosis) -> bool:
        """Whether a POST that is not plainly a read may have been carried out."""
        if request.method != "POST" or diagnosis.repeatable or _was_not_processed(diagnosis):
            return False
        return not (has_idempotency_key(request) or self.only_reads(request))

    def only_reads(self, request: Request) -> bool:
        """Whether a POST may be sent again even if it has been carried out."""
        declared = request.meta.get("resilience_idempotent")
        if declared is not None or request.method in self._methods:
            return declared is None or bool(declared)
        return self._is_safe_post(request, (Intent.SEARCH, Intent.READ))

    def is_logged_in(self, request: Request) -> bool:
        """It has the cookies of a host that has taken a password."""
        return b"Cookie" in request.headers and host_of(request.url) in self._logged_in_hosts

    def _is_safe_post(self, request: Request, among: Collection[Intent] = tuple(Intent)) -> bool:
        call = Call(request)
        if (intent := intent_of(call)) not in among:
            return False
        # These two often answer 303, and NestJS answers 201 to every POST.
        if intent is Intent.SEARCH or (intent is Intent.LOGIN and not self._strict):
            return True
        if self._strict or intent is Intent.WRITE or _route(call) in self._write_routes:
            return False
        return intent is Intent.READ or not (self.is_logged_in(request) or has_login(request))


def has_idempotency_key(request: Request) -> bool:
    return any(request.headers.get(name) for name in _KEY_HEADERS)


def is_harmless(request: Request) -> bool:
    """Whether nothing is done by sending ``request`` when the spider did not ask for it."""
    declared = request.meta.get("resilience_idempotent")
    if request.method not in ("GET", "HEAD") or not (declared is None or declared):
        return False
    return not shows_action(Call(request))


def is_lasting(url: str) -> bool:
    """Whether the URL will work later too: it is not signed, expiring or for a single use."""
    names = (plain(name) for name, value in query_fields(url) if value)
    return not (_FLEETING_TEXT.search(url) or any(map(_FLEETING_PARAMETER.fullmatch, names)))


def _was_not_processed(diagnosis: Diagnosis) -> bool:
    return (
        diagnosis.never_sent
        or is_unprocessed(diagnosis.kind, diagnosis.status)
        # Stopped at the door, for want of credentials or by a challenge.
        or diagnosis.status in (401, 407)
        or diagnosis.vendor is not None
    )


def _has_password(call: Call) -> bool:
    names = (each.name[-100:] for each in call.parameters if each.value)
    return Level.SURE in map(DEFAULT_NAMES.level, names)


def _remember(known: dict[Hashable, None], key: Hashable) -> None:
    known[key] = known.pop(key, None)
    trim(known, MAX_REMEMBERED)


def _route(call: Call) -> int:
    """The same for requests that differ only in their IDs and data. A hash, to bound its size."""
    path = _ID_SEGMENT.sub("/*", call.path)
    return hash((urlparse_cached(call.request).netloc, path, frozenset(call.operations)))
