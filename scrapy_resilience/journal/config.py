"""The journal's settings, and where its files are."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote, unquote

from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg
from scrapy.utils.project import data_path

from scrapy_resilience.masking.names import Names
from scrapy_resilience.settings import SettingError

FOLDER = "resilience"
#: Values that are a switch, and not the name of a folder.
ON = ("1", "true", "on", "yes")
OFF = ("0", "false", "off", "no", "none", "null", "")
SUFFIX = ".sqlite3"
#: The file in ``JOBDIR`` that tells a resumed job from a new one in the same folder.
JOB_FILE = "resilience-journal.id"


def journal_folder(settings: BaseSettings) -> Path | None:
    """The folder that ``RESILIENCE_JOURNAL`` names, or None if the journal is off."""
    # Settings.get() would give the default for None.
    value = settings["RESILIENCE_JOURNAL"] if "RESILIENCE_JOURNAL" in settings else True  # noqa: SIM401
    word = str(value).strip().lower() if not isinstance(value, os.PathLike) else None
    if word in OFF:
        return None
    if word in ON:
        try:
            return Path(data_path(FOLDER)).absolute()
        except (NotConfigured, OSError):  # There is no scrapy.cfg, or its disk is read-only.
            return (Path(closest_scrapy_cfg()).parent / ".scrapy" / FOLDER).absolute()
    if not isinstance(value, str | os.PathLike) or "://" in str(value):
        raise SettingError("RESILIENCE_JOURNAL must be the path of a local folder, or None")
    return Path(value).expanduser().absolute()


def masked_names(settings: BaseSettings) -> Names:
    try:
        overrides = settings.getdict("RESILIENCE_JOURNAL_MASK")
        if all(isinstance(k, str) and isinstance(v, bool) for k, v in overrides.items()):
            return Names(overrides)
    except (TypeError, ValueError):
        pass
    raise SettingError(
        "RESILIENCE_JOURNAL_MASK must map field names to True (mask) or False (keep),"
        ' such as {"X-Shop": False}'
    )


def journal_file(folder: Path, spider: str) -> Path:
    return folder / (quote(spider, safe="") + SUFFIX)


def spider_of(file: Path) -> str:
    return unquote(file.stem)


def lock_file(journal: Path, holder: int | str) -> Path:
    """The file that a run keeps locked while its process lives."""
    return journal.with_name(f"{journal.name}.{holder}.lock")
