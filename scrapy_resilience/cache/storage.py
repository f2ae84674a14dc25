"""The class that ``HTTPCACHE_STORAGE`` names."""

from __future__ import annotations

import logging
import sqlite3
import time
from pathlib import Path
from urllib.parse import quote

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.project import data_path

from scrapy_resilience.cache.database import Database
from scrapy_resilience.cache.entries import to_entry, to_response
from scrapy_resilience.sqlite import StorageError

logger = logging.getLogger(__name__)


class SqliteCacheStorage:
    """Whatever goes wrong with the file is a miss, never a failed request."""

    def __init__(self, settings: BaseSettings) -> None:
        self._folder = Path(data_path(settings["HTTPCACHE_DIR"]))
        self._expiration = settings.getint("HTTPCACHE_EXPIRATION_SECS")
        self._compress = settings.getbool("HTTPCACHE_GZIP")
        self._scope = settings.get("HTTPCACHE_SCOPE", "spider")
        if self._scope not in ("spider", "none"):
            raise ValueError(
                f'HTTPCACHE_SCOPE must be "spider" or "none" with this storage, not {self._scope!r}'
            )
        self._database: Database | None = None
        self._warned: set[str] = set()

    def open_spider(self, spider: Spider) -> None:
        assert spider.crawler.request_fingerprinter is not None
        self._key_of = spider.crawler.request_fingerprinter.fingerprint
        name = quote(spider.name, safe="") if self._scope == "spider" else "httpcache"
        self._path = self._folder / f"{name}.sqlite3"
        try:
            self._database = Database(self._path)
        except StorageError as error:
            logger.warning("%s The crawl goes on without it.", error)
        else:
            logger.debug("Using SQLite cache storage in %s", self._path, extra={"spider": spider})

    def close_spider(self, spider: Spider) -> None:
        database, self._database = self._database, None
        try:
            if database:
                database.close()
        except (StorageError, sqlite3.Error) as error:
            self._warn("written", error, "Some responses are not cached.")

    def retrieve_response(self, spider: Spider, request: Request) -> Response | None:
        if not self._database:
            return None
        key = self._key_of(request)
        try:
            entry = self._database.get(key)
            if entry is None or 0 < self._expiration < time.time() - entry.time:
                return None
            response = to_response(request, entry, key)
        except Exception as error:  # A damaged row, or a response class, may raise anything.
            self._warn("read", error, "Such entries are downloaded again.")
            return None
        if response is not None:
            request.meta["cache_timestamp"] = entry.time
        return response

    def store_response(self, spider: Spider, request: Request, response: Response) -> None:
        if not self._database:
            return
        key = self._key_of(request)
        try:
            self._database.put(key, to_entry(request, response, key, compress=self._compress))
        except Exception as error:
            self._warn("written", error, "Some responses are not cached.")

    def _warn(self, verb: str, error: Exception, outcome: str) -> None:
        if verb not in self._warned:
            self._warned.add(verb)
            # Any other error's text may quote the request.
            safe = isinstance(error, StorageError | sqlite3.Error | OSError)
            cause = error if safe else type(error).__name__
            logger.warning("The cache %s cannot be %s: %s. %s", self._path, verb, cause, outcome)
