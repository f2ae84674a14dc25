"""A crawl with no network: download handlers that answer by themselves, for measuring the rest."""

from __future__ import annotations

import asyncio
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import scrapy
from scrapy import exceptions, signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import AsyncCrawlerProcess, Crawler
from scrapy.http import Request, Response, TextResponse

# Scrapy's cookies would otherwise download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""

QUIET = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, "LOG_LEVEL": "ERROR"}
ADDON = {"ADDONS": {"scrapy_resilience.Addon": 100}}


class Handler(BaseDownloadHandler):
    """Answers with limit headers, from a budget that is never spent."""

    remaining = 100_000_000

    async def download_request(self, request: Request) -> Response:
        self.remaining -= 1
        headers = {
            "Content-Type": "application/json",
            "X-RateLimit-Limit": "100000000",
            "X-RateLimit-Remaining": str(self.remaining),
            "X-RateLimit-Reset": "3600",
        }
        return TextResponse(request.url, headers=headers, body=b'{"n": 1}')


class Web(BaseDownloadHandler):
    """Hosts that answer in 50 to 150 ms, but for a fifth that are dead.

    Of those, half have no address, four in ten refuse the connection, and one in ten never answers.
    """

    async def download_request(self, request: Request) -> Response:
        dice = random.Random(request.url.split("/")[2])
        fate, latency = dice.random(), dice.uniform(0.05, 0.15)
        if fate < 0.02:
            await asyncio.sleep(request.meta["download_timeout"])
            raise exceptions.DownloadTimeoutError(f"Getting {request.url} took too long.")
        await asyncio.sleep(latency)
        if fate < 0.1:
            raise exceptions.DownloadConnectionRefusedError("111: Connection refused.")
        if fate < 0.2:
            raise exceptions.CannotResolveHostError("DNS lookup failed.")
        headers = {"Content-Type": "application/json"}
        response = TextResponse(request.url, headers=headers, body=b'{"n": 1}')
        request.meta["download_latency"] = latency
        self.crawler.signals.send_catch_log(
            signals.headers_received,
            headers=response.headers,
            body_length=len(response.body),
            request=request,
            spider=self.crawler.spider,
        )
        return response


FAKE = {
    **QUIET,
    "DOWNLOAD_HANDLERS": {"http": Handler},
    # Scrapy's own filter keeps every fingerprint, which would hide our memory in its growth.
    "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",
}


def run(spider: type[scrapy.Spider], settings: dict[str, Any], **arguments: Any) -> Crawler:
    process = AsyncCrawlerProcess(settings)
    crawler = process.create_crawler(spider)
    process.crawl(crawler, **arguments)
    process.start()
    return crawler


def megabytes(field: str) -> float:
    """What this process holds now ("VmRSS"), or has at its peak ("VmHWM"). Needs Linux."""
    [size] = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(size) * 1024 / 1e6


def in_new_process(script: str, folder: str, *arguments: object) -> Any:
    """Run ``script --child ARGUMENTS`` in ``folder``, and read the JSON that it prints."""
    command = [sys.executable, str(Path(script).resolve()), "--child", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=folder))
