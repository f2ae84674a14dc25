"""Finding the spider that ``scrapy replay`` is given."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from scrapy import Spider
from scrapy.exceptions import UsageError
from scrapy.utils.spider import iter_spider_classes

from scrapy_resilience.journal.spiders import crawls_on_import, split_target

if TYPE_CHECKING:
    from scrapy.crawler import CrawlerProcessBase


def load_spider(process: CrawlerProcessBase, target: str) -> type[Spider]:
    """By name, or from a file as ``scrapy runspider`` does."""
    file, name = split_target(target)
    if file is None or not file.is_file():
        try:
            return process.spider_loader.load(target)
        except KeyError:
            raise UsageError(f"no spider is called {target}") from None
    if crawls_on_import(file):
        raise UsageError(f'{file} must start its crawl under if __name__ == "__main__"')
    spiders = [cls for cls in iter_spider_classes(_imported(file)) if name in ("", cls.name)]
    if not spiders:
        raise UsageError(f"{file} has no spider {name}".rstrip())
    return spiders[-1]


def _imported(file: Path) -> ModuleType:
    """As a member of its package, if it is in one, so that relative imports work."""
    root, parts = file.resolve().parent, [file.stem]
    sys.path.insert(0, str(root))
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    return importlib.import_module(".".join(parts))
