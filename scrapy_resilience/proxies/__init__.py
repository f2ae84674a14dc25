"""A pool of proxies, each with a breaker. docs/scaling.md describes it."""

from scrapy_resilience.proxies.middlewares import FailoverMiddleware, ProxyMiddleware

__all__ = ["FailoverMiddleware", "ProxyMiddleware"]
