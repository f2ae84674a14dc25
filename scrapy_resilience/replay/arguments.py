"""The spider arguments of a replay: those that it is given, and else those that its crawls had."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from scrapy_resilience.journal.reader import Reader
from scrapy_resilience.journal.schema import JOURNAL


class Recalled(NamedTuple):
    arguments: dict[str, Any]
    #: The names of those that were not kept, and that the replay has not been given.
    lacking: list[str]
    #: The first runs of the crawls that had other arguments, and are left for another replay.
    others: set[int]


def recall(reader: Reader, crawls: Collection[int], given: Mapping[str, Any]) -> Recalled:
    """Those of the latest crawl. One who names any that are kept has chosen for all crawls."""
    try:
        noted = {
            since: dict(notes[-1]) for since in crawls if (notes := reader.noted("given", since))
        }
        latest = noted[max(noted)] if noted else {}
        kept = {name: text for name, text in latest.items() if text is not None}
        others = {since for since, own in noted.items() if own != latest}
        if any(own.get(name) is not None for own in noted.values() for name in given):
            kept = {
                n: text for n, text in kept.items() if all(o.get(n) == text for o in noted.values())
            }
            others = set()
        arguments = {name: json.loads(text) for name, text in kept.items()} | dict(given)
    except (TypeError, ValueError) as error:
        raise JOURNAL.damaged(reader.path, "a run's arguments cannot be read") from error
    return Recalled(arguments, [name for name in latest if name not in arguments], others)
