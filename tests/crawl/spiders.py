import scrapy

from tests.harness import Pages


class Chain(Pages):
    """Fetches its URLs one after another, passing ``meta`` on as many spiders do."""

    async def start(self):
        yield scrapy.Request(self.urls[0], errback=self.failed, meta={"n": 0})

    def parse(self, response):
        yield from super().parse(response)
        if (n := response.meta["n"] + 1) < len(self.urls):
            yield scrapy.Request(self.urls[n], errback=self.failed, meta={**response.meta, "n": n})


class AllAtOnce(Pages):
    """Has its whole queue before the first download."""

    async def start(self):
        async for request in super().start():
            self.crawler.engine.crawl(request)
        return
        yield


class Files(Pages):
    custom_settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": "files",
    }

    def parse(self, response):
        yield {"file_urls": self.files}
