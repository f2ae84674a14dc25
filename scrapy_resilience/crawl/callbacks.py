"""Asking for a retry from a callback."""

from __future__ import annotations

import math

from scrapy import Request
from scrapy.http import Response

from scrapy_resilience.crawl import state
from scrapy_resilience.diagnosis import Diagnosis, Kind


def retry(response: Response, reason: str = "retry", *, wait: float | None = None) -> Request:
    """A request that fetches ``response`` again, for a callback to yield.

    It waits out the backoff, or ``wait`` seconds if that is longer, and counts against
    ``RETRY_TIMES``. The failure is recorded under the code ``reason``. When no retry is left,
    the request's errback gets ``RetriesExhausted``.
    """
    if response.request is None:
        raise ValueError("retry() needs a response that came from a request")
    if wait is not None and not 0 <= wait < math.inf:
        raise ValueError(f"wait must be a number of seconds, not {wait!r}")
    seen: Diagnosis | None = response.request.meta.get(state.DIAGNOSIS)
    request = state.for_rescheduling(response.request)
    state.unmute(request)
    state.take(request, "owner")
    asked = [str(reason), wait, response.status, seen.request_id if seen else None]
    state.note(request, asked=asked)
    return request


def take_requested_retry(request: Request) -> Diagnosis | None:
    """What the callback that yielded this request found wrong, if one did."""
    if not (asked := state.take(request, "asked")):
        return None
    reason, wait, status, request_id = asked
    return Diagnosis(
        kind=Kind.TRANSIENT,
        status=status,
        code=reason,
        request_id=request_id,
        retry_after=wait,
        explicit=True,
        cached=True,  # the cache has stored the response, if it didn't serve it
    )
