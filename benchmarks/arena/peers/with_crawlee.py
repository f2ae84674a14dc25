"""Crawlee's HTTP crawler behind its ThrottlingRequestManager, with default settings."""

import asyncio
import json

import job
from crawlee import HttpHeaders
from crawlee.crawlers import HttpCrawler
from crawlee.request_loaders import ThrottlingRequestManager
from crawlee.storages import RequestQueue


async def main():
    throttler = ThrottlingRequestManager(
        inner=await RequestQueue.open(),
        domains=["127.0.0.1"],
        request_manager_opener=RequestQueue.open,
    )
    crawler = HttpCrawler(request_manager=throttler)

    @crawler.pre_navigation_hook
    async def authorize(context):
        context.request.headers |= HttpHeaders(job.next_headers())

    @crawler.router.default_handler
    async def parse(context):
        job.save(json.loads(await context.http_response.read()))

    await crawler.run(job.URLS)


asyncio.run(main())
