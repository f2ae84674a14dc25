"""``meta["rule"]`` is an index into a CrawlSpider's rules, which may have been edited since."""

from __future__ import annotations

import zlib
from typing import Any

from scrapy import Spider
from scrapy.spiders import CrawlSpider, Rule

from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.journal.values import Unreplayable


def _describe(rule: Rule) -> list[Any]:
    """What the rule does with a page, a checksum of which links it takes, and any name."""
    callback = getattr(rule.callback, "__name__", rule.callback)
    extractor = rule.link_extractor
    patterns = [pattern.pattern for pattern in getattr(extractor, "allow_res", ())]
    links = repr((patterns, getattr(extractor, "restrict_xpaths", ())))
    return [
        callback if isinstance(callback, str) else None,
        rule.follow,
        zlib.crc32(links.encode()),
        *filter(None, [scrapy_api.rule_name(rule)]),
    ]


def describe_rule(spider: Spider, index: object) -> list[Any] | None:
    if isinstance(spider, CrawlSpider) and isinstance(index, int) and index < len(spider.rules):
        return _describe(spider.rules[index])
    return None


def _find(rules: list[list[Any]], described: list[Any], index: int) -> int:
    same = [position for position, rule in enumerate(rules) if rule == described]
    if index in same:
        return index
    named = [position for position, rule in enumerate(rules) if rule[3:] == described[3:] != []]
    alike = [position for position, rule in enumerate(rules) if rule[:2] == described[:2]]
    renamed = [position for position in alike if rules[position][2] == described[2]]
    for found in (same, named, renamed, alike):
        if len(found) == 1:
            return found[0]
    raise Unreplayable(f"its rule (callback {described[0]}) cannot be told among the spider's")


def restore_rule(spider: Spider, described: list[Any], meta: dict[str, Any]) -> None:
    rules = list(getattr(spider, "rules", ()))
    index = _find([_describe(rule) for rule in rules], described, meta["rule"])
    meta.update(scrapy_api.rule_meta(rules[index], index))
