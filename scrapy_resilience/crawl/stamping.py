"""Putting the server's request ID on items."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from itemadapter import ItemAdapter, is_item
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware

from scrapy_resilience.crawl import state
from scrapy_resilience.settings import REQUEST_ID_FIELD

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)


class RequestIdMiddleware(BaseSpiderMiddleware):
    """A spider middleware that fills the item field named by ``RESILIENCE_REQUEST_ID_FIELD``."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        name = REQUEST_ID_FIELD.read(crawler.settings)
        if not name:
            raise NotConfigured
        self._field = name
        self._unstampable: set[type] = set()

    def get_processed_item(self, item: Any, response: Response | None) -> Any:
        if response is None or response.request is None or not is_item(item):
            return item
        diagnosis, adapter = response.meta.get(state.DIAGNOSIS), ItemAdapter(item)
        if adapter.get(self._field) is not None or type(item) in self._unstampable:
            return item
        try:
            adapter[self._field] = diagnosis.request_id if diagnosis else None
        except (KeyError, AttributeError, TypeError, ValueError):
            self._unstampable.add(type(item))
            logger.warning(
                "%s has no writable field %r, so such items get no request ID",
                type(item).__name__,
                self._field,
                extra={"spider": self.crawler.spider},
            )
        return item
