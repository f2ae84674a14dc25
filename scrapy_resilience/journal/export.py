"""Write failures to feed URIs, as the items of a crawl that sends nothing."""

from __future__ import annotations

import logging
import sys
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any

from scrapy import Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exporters import CsvItemExporter
from scrapy.extensions.feedexport import FeedExporter
from scrapy.settings import Settings, default_settings

from scrapy_resilience.journal.schema import JournalError
from scrapy_resilience.masking import mask_url, printable

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

#: The project's components have no business with these items, nor its feed options.
_RESET = (
    *("ADDONS", "ITEM_PIPELINES", "SPIDER_MIDDLEWARES", "DOWNLOADER_MIDDLEWARES", "SPIDER_MODULES"),
    *("DOWNLOAD_HANDLERS", "SCHEDULER", "SCHEDULER_PRIORITY_QUEUE", "DUPEFILTER_CLASS", "JOBDIR"),
    *("STATS_CLASS", "LOG_FORMATTER", "LOG_FILE", "LOG_STDOUT", "HTTPCACHE_ENABLED"),
    *("TWISTED_REACTOR", "FEED_EXPORT_FIELDS", "FEED_EXPORT_BATCH_ITEM_COUNT", "FEED_STORE_EMPTY"),
    *("DOWNLOAD_HANDLERS_BY_NAME", "LOG_LEVELS"),
)


class TextCsvExporter(CsvItemExporter):
    """A spreadsheet would run a cell that starts like a formula."""

    def serialize_field(self, field: Any, name: str, value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value


class _Rows(Spider):
    rows: Iterable[dict[str, Any]]

    async def start(self) -> AsyncIterator[Any]:
        for row in self.rows:
            yield row


class _Errors(logging.Handler):
    """Scrapy logs a feed's URI with its password, so its messages are shown masked."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += 1
        cause = f": {record.exc_info[1]}" if record.exc_info else ""
        message = record.getMessage().partition("\n")[0] + cause
        print(printable(mask_url(message)), file=sys.stderr)


def export(
    rows: Iterable[dict[str, Any]], feeds: dict[str, Any], project: BaseSettings, spider: str
) -> None:
    # With their priorities, or Scrapy would take its deprecated defaults for the user's choice.
    settings = Settings(project.copy())
    settings.setdict({name: getattr(default_settings, name, None) for name in _RESET}, "cmdline")
    settings["FEED_EXPORTERS"].set("csv", TextCsvExporter, "cmdline")
    own = {"FEEDS": feeds, "FEED_URI": None, "FEED_EXPORT_ENCODING": "utf-8", "LOG_ENABLED": False}
    settings.setdict({**own, "EXTENSIONS_BASE": {FeedExporter: 0}, "EXTENSIONS": {}}, "cmdline")
    settings.set("LOG_INSTALL_ROOT_HANDLER", False, "cmdline")
    process = AsyncCrawlerProcess(settings)
    errors = _Errors(logging.ERROR)
    logging.getLogger().addHandler(errors)
    process.crawl(_Rows, name=spider, rows=rows)
    process.start()
    if errors.count or process.bootstrap_failed:
        raise JournalError("The export failed.")
