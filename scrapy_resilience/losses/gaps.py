"""The ways in which a run can lack data that no recorded request stands for."""

from __future__ import annotations

import json
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from scrapy_resilience.crawl.extension import CIRCUIT_OPEN, QUOTA_EXHAUSTED

PREFLIGHT_FAILED = "preflight_failed"
#: How the finish reasons begin of a crawl that was given up, and of one that was stopped.
GIVEN_UP = (CIRCUIT_OPEN, QUOTA_EXHAUSTED, PREFLIGHT_FAILED)
STOPPED = ("shutdown", "closespider_", "memusage_exceeded")
REPLAY_FINISHED = "replay_finished"


class GapKind(str, Enum):
    #: ``start()`` raised or was not read to its end, or the crawl never got that far.
    START = "start"
    ROBOTS = "robots"
    #: A pipeline failed on an item from ``start()``, or as it closed.
    PIPELINE = "pipeline"
    FEED = "feed"
    #: Requests were lost, and which ones is not known.
    UNRECORDED = "unrecorded"
    #: The spider or an extension closed the crawl as failed.
    ERROR = "error"
    #: The scheduler keeps requests for the next run, because their hosts were given up.
    HELD_BACK = "held_back"
    #: It keeps them because the run was stopped, which is no failure.
    PAUSED = "paused"
    #: It got less than its spider usually gets, or pages that stand in for the real ones.
    SHORT = "short"
    #: A media pipeline stored a web page in place of a file.
    MEDIA = "media"
    #: Its process was killed, or it ran a killed job again and found nothing queued.
    KILLED = "killed"
    #: This is never stored: a journal's reader infers it from how the run ended.
    GIVEN_UP = "given_up"

    def __str__(self) -> str:
        return self.value


UNFINISHED = "The job is unfinished: resume it."
#: After one of these, it is not known which of a run's items were kept.
UNSTORED = (GapKind.FEED, GapKind.PIPELINE)
#: After one of these, a replay leaves all that it fetched to the next one.
TAKEN_BACK = (*UNSTORED, GapKind.SHORT)


class Gap(NamedTuple):
    #: Sentences that hold no message of a server's or an exception's. They may name a route.
    text: str
    #: What the exception said, which may quote a credential.
    detail: str = ""


def was_cut_short(reason: str) -> bool:
    """As opposed to running out of requests, or the spider deciding that it is done."""
    return reason.startswith(GIVEN_UP + STOPPED)


def unfinished_kind(reason: str) -> GapKind:
    """The gap of a job that ended for this reason with work left."""
    return GapKind.PAUSED if reason.startswith(STOPPED) else GapKind.HELD_BACK


def has_queue(jobdir: Path) -> bool:
    """Whether the scheduler left requests in the folder when it last closed."""
    try:
        state = json.loads((jobdir / "requests.queue/active.json").read_bytes())
    except (OSError, ValueError):
        return False
    return any(state.values()) if isinstance(state, dict) else bool(state)
