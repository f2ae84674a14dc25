"""The limits that a server or the user states: counters, refills and costs."""

from scrapy_resilience.policy.stated.ledger import Stated, stated_wait, told_wait

__all__ = ["Stated", "stated_wait", "told_wait"]
