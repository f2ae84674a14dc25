"""A Scrapling spider with AutoThrottle on, and otherwise default settings."""

import job
from scrapling.spiders import Request, Spider


class ScraplingSpider(Spider):
    name = "arena"
    autothrottle_enabled = True

    async def start_requests(self):
        for url in job.URLS:
            yield Request(url, headers=job.next_headers())

    async def retry_blocked_request(self, request, response):
        # A request has no public way to change its headers.
        request._session_kwargs["headers"] = job.next_headers()
        return request

    async def parse(self, response):
        if response.status == 200:
            yield response.json()

    async def on_scraped_item(self, item):
        job.save(item)
        return item


ScraplingSpider().start()
