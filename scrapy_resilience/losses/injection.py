"""Callback arguments that scrapy-poet builds from each response, and builds again in a replay."""

from __future__ import annotations

import sys
from functools import cached_property
from types import NoneType
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler


class Injections:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @cached_property
    def _injector(self) -> Any:
        poet = sys.modules.get("scrapy_poet")
        middleware = poet and self._crawler.get_downloader_middleware(poet.InjectionMiddleware)
        return middleware and middleware.injector

    def own_arguments(self, request: Request) -> dict[str, Any]:
        """The ``cb_kwargs`` that the spider gave."""
        if not (request.cb_kwargs and self._injector):
            return request.cb_kwargs
        try:
            _, builders = self._injector.build_plan(request)[-1]
        except Exception:  # Then scrapy-poet has failed on it too, and has added nothing.
            return request.cb_kwargs
        # An optional argument that it cannot build is left to the spider.
        built = {name for name, builder in builders.items() if builder is not NoneType}
        return {name: value for name, value in request.cb_kwargs.items() if name not in built}

    def removed(self, request: Request) -> Request:
        own = self.own_arguments(request)
        return request if len(own) == len(request.cb_kwargs) else request.replace(cb_kwargs=own)
