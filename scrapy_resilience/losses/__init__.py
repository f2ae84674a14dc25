"""Data that goes missing outside the downloader, where the core cannot see it.

There are two kinds. A page that was answered but not scraped whole is a lost request like any
other, and a replay can send it. What no request stands for, such as the rest of a ``start()``
that raised, is a gap in the run, and only another crawl can fill it.
"""

from scrapy_resilience.losses.watcher import watch

__all__ = ["watch"]
