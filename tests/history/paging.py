import scrapy

from tests.history.spiders import mended


class Pages(scrapy.Spider):
    """Follows a cursor. Once mended, it follows every link."""

    name = "pages"
    unfiltered = False

    async def start(self):
        yield scrapy.Request(f"{self.base}/list")

    def parse(self, response):
        links = response.css("a" if mended() else "a.link")
        yield from response.follow_all(links, dont_filter=bool(self.unfiltered))
        for name in response.css("h1::text, h3::text" if mended() else "h1::text").getall():
            yield {"path": name}
