"""A page that is replayed for its items' files should not give its other items again."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from itemadapter import ItemAdapter, is_item
from scrapy import Request
from scrapy.http import Response

#: In the page's ``meta``: the URLs of the missing files.
FILES_KEY = "resilience_files"


def _wanted(output: list[Any], files: list[str]) -> list[Any]:
    """The items that name a missing file, or all items if some file is named by none.

    Links were followed when the page first came, so only a retry of the page itself goes on.
    """
    items = [entry for entry in output if is_item(entry)]
    texts = [unquote(repr(ItemAdapter(item).asdict())) for item in items]
    patterns = [re.compile(re.escape(unquote(url)) + "['\">]") for url in files]
    if all(any(map(pattern.search, texts)) for pattern in patterns):
        named = (any(pattern.search(text) for pattern in patterns) for text in texts)
        return [item for item, is_named in zip(items, named, strict=True) if is_named]
    return items


class FileItemsMiddleware:
    def process_spider_output(
        self, response: Response | None, result: Iterable[Any]
    ) -> Iterable[Any]:
        return _selected(response, list(result)) if _is_for_files(response) else result

    async def process_spider_output_async(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        if _is_for_files(response):
            for entry in _selected(response, [entry async for entry in result]):
                yield entry
        else:
            async for entry in result:
                yield entry


def _is_for_files(response: Response | None) -> bool:
    return response is not None and FILES_KEY in response.meta


def _selected(response: Response | None, output: list[Any]) -> Iterator[Any]:
    assert response is not None
    yield from _wanted(output, response.meta[FILES_KEY])
    yield from (r for r in output if isinstance(r, Request) and r.url == response.url)
