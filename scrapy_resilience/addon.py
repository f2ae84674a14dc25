"""The add-on, which only registers ordinary Scrapy components."""

from __future__ import annotations

import logging

from scrapy.settings import BaseSettings, Settings
from scrapy.utils.misc import load_object

from scrapy_resilience.crawl.scrapy_api import check_scrapy
from scrapy_resilience.settings import check

logger = logging.getLogger(__name__)

QUEUE = "scrapy_resilience.PriorityQueue"
COMPONENTS: dict[str, dict[str, int | None]] = {
    "DOWNLOADER_MIDDLEWARES": {
        "scrapy.downloadermiddlewares.retry.RetryMiddleware": None,
        # Ahead of a retry middleware of the user's own at 550, behind JSON validation at 560.
        "scrapy_resilience.RetryMiddleware": 555,
        "scrapy_resilience.ProblemDetailsMiddleware": 570,
        "scrapy_resilience.proxies.FailoverMiddleware": 575,
        "scrapy_resilience.RateLimitMiddleware": 950,
        "scrapy_resilience.proxies.ProxyMiddleware": 960,
    },
    "SPIDER_MIDDLEWARES": {
        "scrapy_resilience.recurring.RecurringJob": 1,
        # Just ahead of HttpErrorMiddleware.
        "scrapy_resilience.losses.redirects.UnfollowedRedirects": 49,
        "scrapy_resilience.RequestIdMiddleware": 950,
        "scrapy_resilience.YieldMiddleware": 990,
        # Next to the spider, to see what a callback yields before anything is filtered.
        "scrapy_resilience.history.middleware.HistoryMiddleware": 1010,
    },
    "EXTENSIONS": {
        "scrapy_resilience.CircuitBreaker": 0,
        "scrapy_resilience.Journal": 0,
        "scrapy_resilience.fleet.Fleet": 0,
        "scrapy_resilience.preflight.Preflight": 0,
        "scrapy_resilience.monitoring.Progress": 0,
        "scrapy_resilience.monitoring.Metrics": 0,
        "scrapy_resilience.monitoring.Alerts": 0,
        "scrapy_resilience.monitoring.Timeline": 0,
    },
}


class Addon:
    def update_settings(self, settings: Settings) -> None:
        check_scrapy()
        check(settings)
        keep_stock_retries = _position(settings, "scrapy_resilience.RetryMiddleware") is None
        for setting, components in COMPONENTS.items():
            for path, position in components.items():
                if position is not None or not keep_stock_retries:
                    _set_default(settings, setting, path, position)
        settings.set("SCHEDULER_PRIORITY_QUEUE", QUEUE, priority="addon")
        if not issubclass(load_object(settings["SCHEDULER_PRIORITY_QUEUE"]), load_object(QUEUE)):
            logger.warning(
                "SCHEDULER_PRIORITY_QUEUE is set to %s, so requests wait for their rate limit "
                "in memory and may hold up other hosts. Remove the setting to use %s.",
                settings["SCHEDULER_PRIORITY_QUEUE"],
                QUEUE,
            )


def _users_keys(components: BaseSettings, path: str) -> list[object]:
    """The keys under which the user has listed the component: its class, or any path to it."""
    wanted = load_object(path)
    name = wanted.__name__
    return [
        key
        for key in components
        if (
            key.endswith(name) and _loads_as(key, wanted) if isinstance(key, str) else key is wanted
        )
    ]


def _loads_as(path: str, wanted: object) -> bool:
    try:
        return load_object(path) is wanted
    except (ImportError, NameError, ValueError):
        return False  # projects disable components that no longer exist


def _position(settings: Settings, path: str) -> int | None:
    components = settings["DOWNLOADER_MIDDLEWARES"]
    listed = [components[key] for key in _users_keys(components, path)]
    position: int | None = listed[0] if listed else COMPONENTS["DOWNLOADER_MIDDLEWARES"][path]
    return position


def _set_default(settings: Settings, setting: str, path: str, position: int | None) -> None:
    if not _users_keys(settings[setting], path):
        settings[setting].set(path, position, priority="addon")
