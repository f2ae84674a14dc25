from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy.http import Request, TextResponse

from ..base import ExampleSpider


class NewsSpider(ExampleSpider):
    """Reads every article of a site that bans without warning. It has no code for that."""

    name = "news"

    async def start(self) -> AsyncIterator[Request]:
        yield Request(self.endpoint("/news/"))

    def parse(self, response: TextResponse) -> Iterator[Request]:
        yield from response.follow_all(css="a", callback=self.parse_article)

    def parse_article(self, response: TextResponse) -> Iterator[dict[str, Any]]:
        yield {"url": response.url, "title": response.css("h1::text").get()}
