"""A page that is replayed for its items' files should not give its other items again."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from itemadapter import ItemAdapter, is_item
from scrapy import Request

#: In the page's ``meta``: the URLs of the missing files.
FILES_KEY = "resilience_files"


def for_files(page: Request, output: list[Any]) -> list[Any]:
    """The items that name a missing file, or all items if some file is named by none.

    Links were followed when the page first came, so only a retry of the page itself goes on.
    """
    items = [entry for entry in output if is_item(entry)]
    texts = [unquote(repr(ItemAdapter(item).asdict())) for item in items]
    patterns = [re.compile(re.escape(unquote(url)) + "['\">]") for url in page.meta[FILES_KEY]]
    if all(any(map(pattern.search, texts)) for pattern in patterns):
        named = (any(pattern.search(text) for pattern in patterns) for text in texts)
        items = [item for item, is_named in zip(items, named, strict=True) if is_named]
    return items + [
        entry for entry in output if isinstance(entry, Request) and entry.url == page.url
    ]
