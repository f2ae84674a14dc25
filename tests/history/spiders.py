from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from scrapy import FormRequest, Request
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_resilience import retry


def mended():
    return Path("mended").exists()


def product(response, name="h1::text"):
    if title := response.css(f"{name}, h3::text" if mended() else name).get():
        price = response.css("b::text").get()
        yield {"path": urlsplit(response.url).path, "name": title, "price": price}


class Shop(scrapy.Spider):
    name = "shop"
    currency = "EUR"
    #: A careless spider takes any heading for a product's name.
    careless = False

    async def start(self):
        yield Request(f"{self.base}/", dont_filter=True)

    def parse(self, response):
        links = "a" if mended() else "a.link"
        yield from response.follow_all(css=links, callback=self.product, errback=self.failed)

    def product(self, response):
        if "Wait" in response.text:
            yield retry(response)
        for item in product(response, "h1::text, h2::text" if self.careless else "h1::text"):
            yield item | {"currency": self.currency}

    def failed(self, failure):
        return []


class Twice(Shop):
    name = "twice"

    async def start(self):
        for _ in range(2):
            yield Request(f"{self.base}/product/1", self.product, dont_filter=True)


class Member(Shop):
    """Goes from the front page to the form, and logs in."""

    name = "member"
    checks = True

    def parse(self, response):
        yield response.follow(response.css("a.login")[0], self.form)

    def form(self, response):
        fields = {"user": "ann", "password": self.word, "csrf": response.css("::attr(value)").get()}
        return FormRequest(response.url, self.entered, formdata=fields, dont_filter=True)

    def entered(self, response):
        yield from super().parse(response)
        if not self.checks:
            yield Request(f"{self.base}/product/0", self.product)


class Crawler(CrawlSpider):
    name = "crawler"
    allowed_domains = ["shop.example"]
    rules = [Rule(LinkExtractor(), "product", follow=True)]

    async def start(self):
        yield Request(f"{self.base}/", dont_filter=True)

    def product(self, response):
        return product(response)


class Files(scrapy.Spider):
    name = "files"
    custom_settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "files",
    }

    async def start(self):
        yield Request(f"{self.base}/")

    def parse(self, response):
        yield {"file_urls": [f"{self.base}/{name}" for name in ("a.pdf", "b.html", "c.svg")]}
