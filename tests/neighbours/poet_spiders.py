"""Each way in which a callback can ask scrapy-poet for something."""

from decimal import Decimal

import attrs
import scrapy
from scrapy_poet import DummyResponse, callback_for
from web_poet import HttpResponse, PageParams, WebPage, handle_urls
from web_poet.exceptions import Retry

from tests.journal.spiders import fail_if_broken, is_broken


@attrs.define
class Book:
    url: str
    shelf: str


@handle_urls("")
@attrs.define
class BookPage(WebPage[Book]):
    params: PageParams

    async def to_item(self):
        path = "/" + str(self.url).split("/", 3)[3]
        fail_if_broken("to_item", path)
        if is_broken("retry", path):
            raise Retry("no price")
        return Book(str(self.url), self.params["shelf"])


class Books(scrapy.Spider):
    name = "books"

    async def start(self):
        own = {"price": Decimal(3)} if self.style == "page" else {}
        for n in range(3):
            yield scrapy.Request(
                f"{self.site}/page/{n}",
                getattr(self, f"parse_{self.style}"),
                cb_kwargs=own,
                meta={"page_params": {"shelf": "top"}},
            )

    async def parse_page(self, response, page: BookPage, raw: HttpResponse, price: Decimal | None):
        assert price == 3
        yield await page.to_item()

    def parse_item(self, response: DummyResponse, book: Book):
        yield book

    parse_generated = callback_for(BookPage)
