"""The seeded articles that fill every application."""

from __future__ import annotations

import random
from dataclasses import dataclass

WORDS = ["alder", "basalt", "cedar", "delta", "estuary", "fjord", "glacier", "heath", "island"]
USER = "alice"
PASSWORD = "only-on-loopback-1"


@dataclass
class Article:
    name: str
    text: str
    links: list[str]


def articles(count: int) -> list[Article]:
    """Each has a `fact` to scrape. Links lead from the first to all, and to two missing ones."""
    chance = random.Random(count)
    made = []
    for n in range(count):
        words = " ".join(chance.choices(WORDS, k=chance.choice([5, 40, 400])))
        children = [child for child in range(3 * n + 1, 3 * n + 4) if child < count]
        links = [f"topic{other}" for other in [*children, chance.randrange(count)]]
        if n in (2, count - 1):
            links.append(f"unwritten{n}")
        made.append(Article(f"topic{n}", f"{words} fact{chance.randrange(10**6):06}", links))
    return made
