"""Pace requests by rate limits, survive outages and replay failures, with one settings line."""

from scrapy_resilience import exceptions, signals
from scrapy_resilience.addon import Addon
from scrapy_resilience.crawl.barren import YieldMiddleware
from scrapy_resilience.crawl.callbacks import retry
from scrapy_resilience.crawl.ending import CircuitBreaker
from scrapy_resilience.crawl.middlewares import (
    ProblemDetailsMiddleware,
    RateLimitMiddleware,
    RetryMiddleware,
)
from scrapy_resilience.crawl.stamping import RequestIdMiddleware
from scrapy_resilience.crawl.waiting.queue import PriorityQueue
from scrapy_resilience.diagnosis import Diagnosis, Kind, RateLimit, diagnose
from scrapy_resilience.journal import Journal

__all__ = [
    "Addon",
    "CircuitBreaker",
    "Diagnosis",
    "Journal",
    "Kind",
    "PriorityQueue",
    "ProblemDetailsMiddleware",
    "RateLimit",
    "RateLimitMiddleware",
    "RequestIdMiddleware",
    "RetryMiddleware",
    "YieldMiddleware",
    "diagnose",
    "exceptions",
    "retry",
    "signals",
]
