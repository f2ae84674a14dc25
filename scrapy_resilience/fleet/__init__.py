"""Sharing budgets, waits and breakers among workers, through Redis."""

from scrapy_resilience.fleet.extension import Fleet

__all__ = ["Fleet"]
