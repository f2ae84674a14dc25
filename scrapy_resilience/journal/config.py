"""The journal's settings, and where its files are."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote, unquote

from scrapy.settings import BaseSettings

from scrapy_resilience.masking.names import Names
from scrapy_resilience.settings import JOURNAL_MASK

SUFFIX = ".sqlite3"
#: The file in ``JOBDIR`` that tells a resumed job from a new one in the same folder.
JOB_FILE = "resilience-journal.id"


def masked_names(settings: BaseSettings) -> Names:
    return Names(JOURNAL_MASK.read(settings))


def journal_file(folder: Path, spider: str) -> Path:
    return folder / (quote(spider, safe="") + SUFFIX)


def spider_of(journal: Path) -> str:
    return unquote(journal.name.removesuffix(SUFFIX))


def lock_file(journal: Path, holder: int | str) -> Path:
    """The file that a run keeps locked while its process lives."""
    return journal.with_name(f"{journal.name}.{holder}.lock")
