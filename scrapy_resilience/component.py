"""The base of a Scrapy component that is built from its crawler alone."""

from __future__ import annotations

from typing import TypeVar

from scrapy.crawler import Crawler

C = TypeVar("C", bound="Component")


class Component:
    def __init__(self, crawler: Crawler) -> None:
        raise NotImplementedError

    @classmethod
    def from_crawler(cls: type[C], crawler: Crawler) -> C:
        return cls(crawler)
