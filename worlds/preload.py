"""Imported once by the process that all crawls fork from. Nothing here may install a reactor."""

import contextlib
import importlib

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


SINGLE_COMPONENTS = (
    *("SCHEDULER", "SCHEDULER_DISK_QUEUE", "SCHEDULER_PRIORITY_QUEUE", "DUPEFILTER_CLASS"),
    *("DOWNLOADER", "ITEM_PROCESSOR", "STATS_CLASS", "LOG_FORMATTER", "SPIDER_LOADER_CLASS"),
)

clock.install()
_import_components()
for module in ("scrapy.resolver", "twisted.internet.asyncioreactor", "worlds.handler"):
    importlib.import_module(module)
