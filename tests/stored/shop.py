"""The spiders whose journal, cache and job are stored here."""

import asyncio
import datetime

import scrapy
from scrapy import Request
from scrapy.http import JsonRequest

SHOP, API, PLANS = "https://shop.example", "https://api.example", "https://plans.example"
BANNING = "https://banning.example"
#: The key that the stored crawl had.
KEY = "0ld-k3y-0123456789abcdef"


class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        headers = {"Authorization": f"Bearer {self.key}"}
        yield Request(f"{SHOP}/list?api_key={self.key}", headers=headers)

    def parse(self, response):
        headers = {"Authorization": f"Bearer {self.key}"}
        for name in ("fine", "flaky", "gone", "down"):
            yield Request(
                f"{SHOP}/{name}",
                self.product,
                headers=headers,
                meta={"day": datetime.date(2026, 12, 24)},
                cb_kwargs={"shelf": (name, 7)},
            )
        yield JsonRequest(f"{SHOP}/order", self.product, data={"tea": "茶"}, headers=headers)

    def product(self, response, shelf=None):
        yield {"url": response.url, "shelf": repr(shelf), "day": str(response.meta.get("day"))}
        if shelf:
            yield Request(f"{SHOP}/fine", self.product)


class Job(scrapy.Spider):
    name = "job"
    resumed = False

    async def start(self):
        if not self.resumed:
            yield Request(f"{API}/home", self.home)

    def home(self, response):
        yield Request(f"{SHOP}/flaky", meta={"shelf": 7}, cb_kwargs={"note": "retried"})
        yield Request(f"{API}/search/0", self.searched)
        for n in range(3):
            yield Request(f"{PLANS}/plan/{n}", meta={"resilience_scope": "second-account"})

    def searched(self, response):
        for n in range(1, 4):
            yield Request(f"{API}/search/{n}")
            yield Request(f"{API}/repo/{n}")

    def parse(self, response, note=None):
        kept = {key: response.meta.get(key) for key in ("shelf", "retry_times", "resilience_scope")}
        yield {"url": response.url, "note": note, **kept}


class Nightly(scrapy.Spider):
    """Its callback raises on one page, and its ``start()`` is stopped before it has ended."""

    name = "nightly"
    mended = False

    async def start(self):
        for name in ("fine", "odd", "down"):
            yield Request(f"{SHOP}/{name}", dont_filter=True)
        if not self.mended:
            await asyncio.sleep(60)
        yield Request(f"{SHOP}/late", dont_filter=True)

    def parse(self, response):
        if response.url.endswith("odd") and not self.mended:
            raise ValueError("no price")
        yield {"url": response.url}


class Many(scrapy.Spider):
    name = "many"
    start_urls = [f"{BANNING}/page/{n}" for n in range(200)]

    def parse(self, response):
        yield {"url": response.url}
