"""Imported once by the process that all crawls fork from. Nothing here may install a reactor."""

import contextlib
import copy
import importlib
import logging
from typing import Any

from worlds import clock


def _import_components() -> None:
    from scrapy.settings import Settings
    from scrapy.utils.misc import load_object

    settings = Settings()
    # A fault in the add-on should fail the crawl that uses it, with its own traceback.
    with contextlib.suppress(Exception):
        load_object("scrapy_resilience.Addon")().update_settings(settings)
    lists = ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS")
    paths = [path for name in lists for path in settings.getwithbase(name)]
    paths += settings.getwithbase("DOWNLOAD_HANDLERS").values()
    paths += [settings[name] for name in SINGLE_COMPONENTS]
    for path in paths:
        with contextlib.suppress(Exception):
            load_object(path)
    # The first call builds the tree of public suffixes, which is a third of a small crawl's work.
    with contextlib.suppress(Exception):
        load_object("scrapy_resilience.origins.domain_of")("http://api.example.com")


def _shorten_the_start() -> None:
    """Two steps of Scrapy's start that take a quarter of a small crawl, with the same results."""
    from scrapy.settings import SettingsAttribute

    def copy_setting(setting: SettingsAttribute, memo: dict[int, Any]) -> SettingsAttribute:
        twin = object.__new__(SettingsAttribute)
        twin.value, twin.priority = copy.deepcopy(setting.value, memo), setting.priority
        return twin

    def set_level_if_new(logger: logging.Logger, level: int | str) -> None:
        if level != logger.level:  # Each call clears the cache of every logger.
            set_level(logger, level)

    set_level = logging.Logger.setLevel
    logging.Logger.setLevel = set_level_if_new  # type: ignore[assignment]
    SettingsAttribute.__deepcopy__ = copy_setting  # type: ignore[attr-defined]


SINGLE_COMPONENTS = (
    *("SCHEDULER", "SCHEDULER_DISK_QUEUE", "SCHEDULER_PRIORITY_QUEUE", "DUPEFILTER_CLASS"),
    *("DOWNLOADER", "ITEM_PROCESSOR", "STATS_CLASS", "LOG_FORMATTER", "SPIDER_LOADER_CLASS"),
)

clock.install()
_import_components()
_shorten_the_start()
for module in ("scrapy.resolver", "twisted.internet.asyncioreactor", "worlds.handler"):
    importlib.import_module(module)
