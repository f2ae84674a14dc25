"""Spiders for the tests that run ``scrapy`` commands."""

import scrapy


class Plain(scrapy.Spider):
    name = "plain"

    def meta(self):
        return {}

    async def start(self):
        for n in range(2):
            yield scrapy.Request(f"{self.site}/page/{n}", meta=self.meta())

    def parse(self, response):
        yield {"url": response.url}


class Rendered(Plain):
    name = "rendered"

    def meta(self):
        from scrapy_playwright.page import PageMethod

        methods = [PageMethod("evaluate", "document.title = 'rendered'")]
        return {
            "playwright": True,
            "playwright_include_page": True,
            "playwright_page_methods": methods,
        }

    async def parse(self, response):
        page = response.meta["playwright_page"]
        yield {"url": response.url, "title": await page.title()}
        await page.close()


class Catalogue(Plain):
    name = "catalogue"

    async def start(self):
        for n in range(50):
            yield scrapy.Request(f"{self.site}/page/{n}", errback=self.failed)

    def failed(self, failure):
        # On Scrapy 2.20 the entrypoint's middleware cannot take an errback's items.
        self.logger.info("Errback: %s", failure.request.url)
