"""The extension that serves a crawl's metrics to Prometheus."""

from __future__ import annotations

import logging
from importlib.util import find_spec
from typing import TYPE_CHECKING

from scrapy import Spider
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_resilience import settings, signals
from scrapy_resilience.component import Component
from scrapy_resilience.crawl import clock, scrapy_api
from scrapy_resilience.crawl.scrapy_api import in_thread
from scrapy_resilience.monitoring.survey import Survey
from scrapy_resilience.outbound import AllowList
from scrapy_resilience.settings import SettingError

if TYPE_CHECKING:
    from scrapy_resilience.monitoring.endpoint import Endpoint

logger = logging.getLogger(__name__)


class Metrics(Component):
    def __init__(self, crawler: Crawler) -> None:
        self._ports = settings.METRICS_PORT.read(crawler.settings)
        self._host = settings.METRICS_HOST.read(crawler.settings)
        self._linger = settings.METRICS_LINGER.read(crawler.settings)
        if not self._ports or scrapy_api.is_interactive(crawler):
            raise NotConfigured
        if not find_spec("prometheus_client"):
            raise SettingError(
                "RESILIENCE_METRICS_PORT needs the prometheus extra: run"
                ' pip install ".[prometheus]" in a clone, or pip install prometheus_client'
            )
        from scrapy_resilience.monitoring.instruments import Instruments

        self._crawler, self._survey = crawler, Survey.of(crawler)
        self._instruments = Instruments(AllowList(crawler.settings))
        self._endpoint: Endpoint | None = None
        crawler.signals.connect(self._opened, scrapy_signals.spider_opened)
        crawler.signals.connect(self._closed, scrapy_signals.spider_closed)

    async def _opened(self, spider: Spider) -> None:
        from scrapy_resilience.monitoring.endpoint import Endpoint

        instruments, host, ports = self._instruments, self._host, self._ports
        try:
            self._endpoint = await in_thread(Endpoint.join, host, ports, spider.name, instruments)
        except (OSError, UnicodeError) as error:
            logger.error(
                "Metrics cannot be served on %s, port %s: %s. The crawl goes on without them;"
                " check RESILIENCE_METRICS_PORT and RESILIENCE_METRICS_HOST.",
                host,
                ports[0] if len(ports) == 1 else f"{ports[0]} to {ports[-1]}",
                getattr(error, "strerror", None) or error,
            )
            return
        logger.info("Metrics are at %s", self._endpoint.url)
        self._survey.listeners.append(instruments.surveyed)
        connect = self._crawler.signals.connect
        connect(instruments.diagnosed, signals.attempt_diagnosed)
        connect(instruments.retrying, signals.retry_scheduled)
        connect(instruments.lost, signals.request_lost)
        connect(instruments.breaker_changed, signals.breaker_changed)
        connect(instruments.given_up, signals.scope_given_up)

    async def _closed(self, reason: str) -> None:
        if not (endpoint := self._endpoint):
            return
        assert self._crawler.stats is not None
        self._instruments.closed(self._crawler.stats.get_value("resilience/wait_seconds", 0))
        # Most losses come at the very end, where a scraper would never see them.
        now = clock.now()
        gap, due = endpoint.scrape_gap, endpoint.scraped_at + endpoint.scrape_gap
        if reason != "shutdown" and gap and due <= now + self._linger:
            deadline = min(due + gap / 2 + 0.5, now + self._linger)
            if deadline > now + 2:
                logger.info("Waiting up to %.0f s for a last scrape of metrics", deadline - now)
            # A Ctrl-C that comes after the closing began shows only in ``crawling``.
            while endpoint.scraped_at < now and clock.now() < deadline and self._crawler.crawling:
                await clock.sleep(0.05)
        await in_thread(endpoint.leave, self._instruments)
