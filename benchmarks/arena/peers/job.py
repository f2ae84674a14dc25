"""What the arena gives a peer, and where it wants the items."""

import itertools
import json
import os
from pathlib import Path

URLS = Path("urls.txt").read_text().split()
KEYS = itertools.cycle(os.environ["ARENA_KEYS"].split())


def next_headers():
    """Take the keys in turn, if the scenario has any."""
    key = next(KEYS, None)
    return {"Authorization": f"Bearer {key}"} if key else {}


def save(item):
    """Write at once, so that a crawl which is cut off still shows what it got."""
    with Path("feed.jsonl").open("a") as feed:
        feed.write(json.dumps(item) + "\n")
