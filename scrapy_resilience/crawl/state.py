"""What the add-on keeps in a request's ``meta``: only primitives while the request is queued."""

from __future__ import annotations

import hashlib
import uuid
from dataclasses import fields
from operator import attrgetter
from typing import Any

from scrapy import Request

from scrapy_resilience.policy.retry import Attempts
from scrapy_resilience.policy.routes import ROBOTS_TXT

DIAGNOSIS = "resilience_diagnosis"
SCOPE = "resilience_scope"
STATE = "resilience_state"
#: The name of the pool's proxy that carries the request.
PROXY = "resilience_proxy"
TIME_BUDGET = "resilience_time_budget"

_ATTEMPT_FIELDS = [field.name for field in fields(Attempts)]
_attempt_values = attrgetter(*_ATTEMPT_FIELDS)
_FOR_ONE_ATTEMPT = frozenset(
    {"refresh", "queued_as", "bounces", "via", "pinned", "own_wait", "recalled"}
    | {"skipped_cache", "filter_again", "obey_again", "usual_timeout"}
)


def of(request: Request) -> dict[str, Any]:
    """The request's state, to read. Copies of a request share it, so change it with ``note``."""
    return request.meta.get(STATE) or {}


def note(request: Request, **values: Any) -> None:
    request.meta[STATE] = {**of(request), **values}


def take(request: Request, key: str) -> Any:
    """Remove a one-time note from the state, and return it."""
    state = request.meta.get(STATE)
    if not state or key not in state:
        return None
    request.meta[STATE] = {other: value for other, value in state.items() if other != key}
    if not request.meta[STATE]:
        del request.meta[STATE]
    return state[key]


def failure_id_of(request: Request) -> str:
    """The ID that the request has had since its first failure, or a new one."""
    return of(request).get("failure_id") or uuid.uuid4().hex


def attempts_of(request: Request) -> Attempts:
    state = of(request)
    attempts = Attempts(**{name: state[name] for name in _ATTEMPT_FIELDS if name in state})
    attempts.charged = request.meta.get("retry_times", 0)
    attempts.tries = max(attempts.tries, attempts.charged)
    attempts.failure_id = failure_id_of(request)
    return attempts


def save_attempts(request: Request, attempts: Attempts) -> None:
    values = dict(zip(_ATTEMPT_FIELDS, _attempt_values(attempts), strict=True))
    if (charged := values.pop("charged")) or "retry_times" in request.meta:
        request.meta["retry_times"] = charged
    note(request, **values)


def for_rescheduling(request: Request) -> Request:
    """A copy that gets past the dupefilter once. Its redirects are filtered as usual."""
    copy = request.replace(dont_filter=True)
    copy.meta.pop(DIAGNOSIS, None)
    if not request.dont_filter:
        note(copy, filter_again=True)
    # Scrapy 2.20 would have a spider's own request for robots.txt wait for itself.
    if request.url.endswith(ROBOTS_TXT) and not request.meta.get("dont_obey_robotstxt"):
        copy.meta["dont_obey_robotstxt"] = True
        note(copy, obey_again=True)
    return copy


def limit_timeout(request: Request, seconds: float) -> None:
    """Shorten the download timeout for this attempt only."""
    usual = request.meta.get("download_timeout")
    if usual and seconds < usual:
        note(request, usual_timeout=of(request).get("usual_timeout", usual))
        request.meta["download_timeout"] = max(seconds, 0.001)


def restore(request: Request) -> None:
    """Undo what held for one attempt, before a redirect or the spider inherits it."""
    meta, noted = request.meta, of(request)
    if _FOR_ONE_ATTEMPT.isdisjoint(noted):
        return
    meta[STATE] = {key: value for key, value in noted.items() if key not in _FOR_ONE_ATTEMPT}
    if not meta[STATE]:
        del meta[STATE]
    if noted.get("skipped_cache"):
        meta.pop("dont_cache", None)
    if noted.get("filter_again"):
        request.dont_filter = False
    if noted.get("obey_again"):
        meta.pop("dont_obey_robotstxt", None)
    if usual := noted.get("usual_timeout"):
        meta["download_timeout"] = usual


def forget_failures(request: Request) -> None:
    """For a redirect, which is another page than the one that failed."""
    if noted := of(request):
        kept = {key: value for key, value in noted.items() if key not in _ATTEMPT_FIELDS}
        request.meta[STATE] = kept


def note_wanted(request: Request, redirect: Request) -> None:
    """Note which of the ``redirect_urls`` was asked for. Earlier ones may be inherited."""
    if redirect.method != request.method:
        take(redirect, "wanted")  # a POST has been carried out, and its result is the page
    elif "wanted" not in of(redirect):
        note(redirect, wanted=len(redirect.meta["redirect_urls"]) - 1)


def first_url(request: Request) -> str:
    """Where the redirects began that have led to the request, if any have."""
    first: str = request.meta.get("redirect_urls", [request.url])[0]
    return first


def wanted_url(request: Request) -> str | None:
    """What was asked for, if this request is one of its redirects."""
    urls, first = request.meta.get("redirect_urls", ()), of(request).get("wanted")
    return urls[first] if first is not None and first < len(urls) else None


def mute(request: Request) -> None:
    """Keep a RetryMiddleware subclass behind ours from starting over."""
    if not request.meta.get("dont_retry"):
        request.meta["dont_retry"] = True
        note(request, muted=True)


def unmute(request: Request) -> None:
    if take(request, "muted"):
        request.meta.pop("dont_retry", None)


def mark_finished(request: Request) -> None:
    """Tie the state to this request, before a spider can pass its ``meta`` on."""
    if STATE in request.meta:
        note(request, owner=_identity(request), times=request.meta.get("retry_times"))


def drop_inherited(request: Request) -> None:
    """Clear what came along with ``meta=response.meta``."""
    if request.meta.pop(DIAGNOSIS, None) is None or STATE not in request.meta:
        return
    unmute(request)
    owner, times = take(request, "owner"), take(request, "times")
    if owner == _identity(request):
        note(request, refusals=0, outages=0, tries=0, arrivals=0, spent=0.0, symptom="")
        note(request, first_failed_at=0.0, not_before=0.0)
    elif owner:
        request.meta.pop(STATE, None)
        # If it has risen, the spider is counting its own retries of a changed request.
        if request.meta.get("retry_times") == times:
            request.meta.pop("retry_times", None)


def _identity(request: Request) -> str:
    return hashlib.sha256(f"{request.method} {request.url} ".encode() + request.body).hexdigest()
