"""What a response means, in terms that no longer depend on the vendor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

MAX_CODE_LENGTH, MAX_ID_LENGTH, MAX_DETAIL_LENGTH = 128, 200, 500

_R = TypeVar("_R", bound="_Record")
_new, _set = dict.__new__, object.__setattr__


class Kind(str, Enum):
    OK = "ok"
    RATE_LIMITED = "rate_limited"
    QUOTA = "quota"
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    AUTH = "auth"
    BLOCKED = "blocked"

    __str__ = str.__str__


class _Record(dict[str, Any]):
    """The base of a frozen dataclass whose unset fields fall back on the class's defaults.

    It is also a dict of the fields that are set, because spiders write ``response.meta`` as JSON.
    The dict is only a copy: changing it changes no attribute.
    """

    # Or dict's own would compare the items, whatever the dataclass's ``__eq__`` says.
    __ne__ = object.__ne__

    def __post_init__(self) -> None:
        self.update(vars(self))

    @classmethod
    def of(cls: type[_R], values: dict[str, Any]) -> _R:
        """Build one on ``values``, several times faster than a frozen ``__init__`` does."""
        record = _new(cls)
        record.update(values)
        _set(record, "__dict__", values)
        return record

    def __setstate__(self, state: dict[str, Any] | list[Any]) -> None:
        # A JOBDIR may hold one that was pickled as the list of its first fields.
        names = type(self).__annotations__
        vars(self).update(state if isinstance(state, dict) else zip(names, state, strict=False))
        self.__post_init__()


@dataclass(frozen=True)
class RateLimit(_Record):
    """One window of a server's budget."""

    limit: float | None = None
    remaining: float | None = None
    #: Seconds from now, as the server stated it.
    reset_in: float | None = None
    #: The window's length in seconds, where it is stated or is in the vendor's contract.
    window: float | None = None
    #: Tells this window from the response's others, and is the same on the next response.
    name: str = ""
    #: The reset was a whole second on the clock, so ``reset_in`` may be a second off.
    reset_on_clock: bool = False
    #: False for budgets of tokens, points or bytes, of which a request may spend many.
    counts_requests: bool = True
    #: What this request took from the window or, if it was refused, would have taken.
    cost: float | None = None
    #: Units that come back each second, where the server states it.
    refill_rate: float | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis(_Record):
    kind: Kind
    #: None for a download exception.
    status: int | None = None
    #: The vendor's error code, or the class name of a download exception.
    code: str | None = None
    detail: str | None = None
    request_id: str | None = None
    retry_after: float | None = None
    #: The binding one of ``windows``. On a success, of those whose size the server states.
    rate_limit: RateLimit | None = None
    windows: tuple[RateLimit, ...] = ()
    #: The server's name for this route's budget, such as GitHub's ``search``.
    bucket: str | None = None
    #: The RFC 9457 members and extensions.
    problem: Mapping[str, Any] | None = None
    #: Who served the challenge, for ``blocked``.
    vendor: str | None = None
    #: Even a write may be sent again: it was not processed, or the vendor says so.
    repeatable: bool = False
    #: The kind comes from an error code, a header or a rule, not from the status alone.
    explicit: bool = False
    #: A cache answered, so the response says nothing about the budget.
    cached: bool = False
    #: ``retry_after`` is the vendor's documented default, because the response named no time.
    wait_assumed: bool = False
    #: The download failed before any of the request could reach the server.
    never_sent: bool = False
    #: The download timed out, so its outcome is unknown.
    timed_out: bool = False
    #: The download was cancelled on our side, as by ``DOWNLOAD_MAXSIZE``.
    cancelled: bool = False


#: The server turned the request away for its budget's sake.
REFUSALS = frozenset({Kind.RATE_LIMITED, Kind.QUOTA})
_UNPROCESSED_STATUSES = frozenset({408, 425, 429, 503})


def is_unprocessed(kind: Kind, status: int | None) -> bool:
    """Whether such an answer says that the server did not carry the request out."""
    return kind in REFUSALS or status in _UNPROCESSED_STATUSES


def states_a_reset(windows: Iterable[RateLimit]) -> bool:
    """Whether a spent window says when it ends."""
    return any(window.remaining == 0 and window.reset_in for window in windows)
