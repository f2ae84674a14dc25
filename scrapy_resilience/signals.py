"""Scrapy signals for the add-on's decisions. docs/monitoring.md lists their arguments.

A handler runs on the event loop, and the request it gets still holds its credentials.
"""

from enum import Enum


class Outcome(str, Enum):
    """How a request ended without giving its items."""

    #: The server answered with an error, or the download failed.
    FAILED = "failed"
    #: The download timed out, or the request's time budget ran out.
    TIMED_OUT = "timed_out"
    #: The download was cancelled, or the crawl closed while it waited for a retry.
    CANCELLED = "cancelled"
    #: A write that the server may or may not have carried out.
    UNKNOWN = "unknown"
    #: It was held back for good, or the crawl was stopped, before its first attempt.
    UNSENT = "unsent"
    #: It was answered, but its callback or a pipeline raised, or the spider gave up retrying it.
    UNSCRAPED = "unscraped"

    __str__ = str.__str__


#: Every answer or download exception: ``request``, ``scope``, ``diagnosis``, ``latency``.
attempt_diagnosed = object()
#: A failed attempt, retried or not: ``request``, ``scope``, ``diagnosis``, ``failure_id``.
attempt_failed = object()
#: ``request``, ``scope``, ``diagnosis``, ``delay``.
retry_scheduled = object()
#: ``request``, ``scope``, ``diagnosis``, ``failure_id``, ``outcome``.
request_lost = object()
#: A request that had failed got through: ``request``, ``scope``, ``failure_id``.
request_recovered = object()
#: ``scope``, ``reason``, ``until`` (epoch seconds).
scope_paused = object()
#: ``scope``, ``waited`` (seconds).
scope_resumed = object()
#: A pause, a learnt limit or a giving-up, with its grounds: ``scope``, ``decision``.
decision_made = object()
#: ``scope`` (None for the spider's breaker), ``state`` ("closed", "open" or "half_open").
breaker_changed = object()
#: ``scope`` (None for the whole spider), ``reason`` (a finish reason), ``diagnosis``.
scope_given_up = object()
