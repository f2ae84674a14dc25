"""What the add-on has to know of other Scrapy packages: paid services and browsers."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import deferred_from_coro

from scrapy_resilience.crawl import state

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: Meta of requests that go through a paid service. Without it they would go out directly.
BILLED_META = frozenset({"zyte_api", "zyte_api_automap", "zyte_api_provider", "splash"})
#: A handler chosen by name may be such a service too.
HANDLER = "download_handler"
#: The settings that send every request through one, whatever its meta.
ALL_BILLED = "ZYTE_API_TRANSPARENT_MODE"
#: A spider's attribute of the same name, in lower case, overrides each of these.
_BILLED_BY_PROXY = ("ZYTE_SMARTPROXY_ENABLED", "CRAWLERA_ENABLED")
BROWSER_META = frozenset({"playwright", "selenium", "pyppeteer"})
#: The live page that scrapy-playwright puts in ``meta``.
PAGE = "playwright_page"
_SPECIAL_META = BILLED_META | BROWSER_META | {HANDLER, "body_file"}


def is_billed(request: Request) -> bool:
    return any(request.meta.get(key) not in (None, False) for key in BILLED_META)


def bills_everything(crawler: Crawler) -> bool:
    is_set, spider = crawler.settings.getbool, crawler.spider or crawler.spidercls
    by_proxy = (getattr(spider, name.lower(), is_set(name)) for name in _BILLED_BY_PROXY)
    return is_set(ALL_BILLED) or any(by_proxy)


def is_ordinary(request: Request, response: Response | None = None) -> bool:
    """Sending it once more costs no money, opens no browser page and overwrites no file."""
    values = request.meta
    return (
        _SPECIAL_META.isdisjoint(values)
        # Zyte API's transparent mode needs no meta. A cached answer has only the slot to show it.
        and not (response and "zyte-api" in response.flags)
        and not str(values.get("download_slot")).startswith("zyte-api@")
    )


def has_rotating_proxy(request: Request) -> bool:
    """scrapy-rotating-proxies chose it, and keeps choosing it until it sees a request fail."""
    return bool(request.meta.get("_rotating_proxy"))


def is_media(request: Request) -> bool:
    """Media pipelines, unlike a spider that logs in, ask for every status and name no callback."""
    wants_all = "handle_httpstatus_all" in request.meta or "handle_httpstatus_list" in request.meta
    return request.callback is NO_CALLBACK and wants_all


def note_given_page(request: Request) -> None:
    """A browser page that the spider passes in has state that the spider counts on."""
    page = request.meta[PAGE]
    state.note(request, given_page=hasattr(page, "is_closed") and not page.is_closed())


def release_page(retry: Request) -> None:
    """Close the browser page that was opened for a failed attempt. The retry gets a new one.

    It would otherwise hold one of the browser's few places while the retry waits, and keep the
    retry out of ``JOBDIR``.
    """
    if retry.meta.get(PAGE) and not state.of(retry).get("given_page"):
        deferred_from_coro(_close(retry.meta.pop(PAGE)))


async def _close(page: Any) -> None:
    with suppress(Exception):  # the browser may have gone
        await page.close()
