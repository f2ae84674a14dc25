"""Files that a media pipeline did not get, and the pages whose items lack them.

Only the page can make the item again, but Scrapy tells a pipeline nothing of pages. So two of the
pipeline's hooks are wrapped to see which files an item lacks, and the signal that then announces
the item gives its page. A context variable carries the files from the one to the other.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from scrapy import Request
from scrapy import signals as scrapy_signals
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.pipelines.media import MediaPipeline
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import arg_to_iter

from scrapy_resilience import signals
from scrapy_resilience.crawl import scrapy_api
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.diagnosis.exceptions import causes
from scrapy_resilience.losses import events
from scrapy_resilience.losses.gaps import Gap, GapKind
from scrapy_resilience.losses.ledger import Ledger, message_of, raised
from scrapy_resilience.masking import mask_url, printable
from scrapy_resilience.signals import Outcome

#: In ``meta``: the fingerprint of the request as the pipeline made it, before any redirect.
FILE_KEY = "resilience_file"

_NO_WEB_PAGE = re.compile(r"\.(pdf|jpe?g|png|gif|webp|avif|bmp|tiff?|svg|ico)$", re.IGNORECASE)
_WEB_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*){0,5}"
    rb"<(?:!doctype html|html|head|body|title|meta|script|div|h1|p)[\s>]",
    re.IGNORECASE | re.DOTALL,
)

_requested: ContextVar[list[Request]] = ContextVar("requested")
_missing: ContextVar[list[Request]] = ContextVar("missing")


@dataclass(slots=True)
class LostFile:
    diagnosis: Diagnosis | None
    outcome: Outcome
    failure_id: str
    #: A pipeline asks for a file once, however many pages' items name it.
    pages: WeakSet[Request] = field(default_factory=WeakSet)


class MediaWatcher:
    def __init__(self, crawler: Crawler, ledger: Ledger) -> None:
        self._crawler, self._ledger = crawler, ledger
        self._lost: dict[str, LostFile] = {}
        #: Files that were answered with a web page, until their pipeline has dealt with them.
        self._web_pages: set[str] = set()
        self._stored_pages = 0
        for pipeline in scrapy_api.pipelines(crawler):
            if isinstance(pipeline, MediaPipeline):
                self._wrap(pipeline)
                crawler.signals.connect(self._request_lost, signals.request_lost)
                crawler.signals.connect(self._received, scrapy_signals.response_received)

    def close(self) -> None:
        self._lost.clear()

    def _wrap(self, pipeline: Any) -> None:
        get_requests: Callable[..., Any] = pipeline.get_media_requests
        completed: Callable[..., Any] = pipeline.item_completed

        def get_media_requests(*args: Any, **kwargs: Any) -> list[Request]:
            requests = list(arg_to_iter(get_requests(*args, **kwargs)))
            assert self._crawler.request_fingerprinter is not None
            for request in requests:
                if isinstance(request, Request):
                    fingerprint = self._crawler.request_fingerprinter.fingerprint(request)
                    request.meta[FILE_KEY] = fingerprint.hex()
            _requested.set(requests)
            return requests

        def item_completed(results: Any, *args: Any, **kwargs: Any) -> Any:
            for request, (stored, value) in zip(_requested.get([]), results, strict=False):
                if stored:
                    self._ledger.reporter.send(events.file_stored, request=request)
                    self._file_stored(request)
                elif isinstance(request, Request):
                    self._file_failed(request, value.value)
            return completed(results, *args, **kwargs)

        pipeline.get_media_requests, pipeline.item_completed = get_media_requests, item_completed

    def _received(self, request: Request, response: Response) -> None:
        key = request.meta.get(FILE_KEY)
        if key and response.status == 200 and _WEB_PAGE.match(response.body[:1024]):
            self._web_pages.add(key)

    def _file_stored(self, request: Request) -> None:
        if (key := request.meta.get(FILE_KEY)) not in self._web_pages:
            return
        self._web_pages.remove(key)
        if _NO_WEB_PAGE.search(urlparse_cached(request).path):
            self._stored_pages += 1
            url = printable(mask_url(request.url.partition("?")[0]))[:200]
            files = f"{self._stored_pages:,} files, such as " if self._stored_pages > 1 else ""
            text = f"A web page was stored in place of {files}{url}."
            self._ledger.gap(GapKind.MEDIA, text)
            self._ledger.gaps[GapKind.MEDIA] = Gap(text)

    def _request_lost(
        self, request: Request, diagnosis: Diagnosis | None, outcome: Outcome, failure_id: str
    ) -> None:
        if key := request.meta.get(FILE_KEY):
            self._lost[key] = LostFile(diagnosis, outcome, failure_id)

    def _file_failed(self, request: Request, error: BaseException) -> None:
        key = request.meta[FILE_KEY]
        self._web_pages.discard(key)
        if key not in self._lost:  # The download was no failure, but the file is empty, say.
            chain = causes(error)
            if any(map(_is_deliberate, chain)):
                return
            self._ledger.unscraped(request, raised("Storing the file", chain[-1]))
        if key in self._lost:
            _missing.set([*_missing.get([]), request])
            # Connected this late, it costs the items of a healthy crawl nothing.
            for name in ("item_scraped", "item_dropped", "item_error"):
                self._crawler.signals.connect(self._item_ended, getattr(scrapy_signals, name))

    def _item_ended(self, response: object) -> None:
        missing = _missing.get([])
        page = response.request if isinstance(response, Response) else None
        while missing:  # Emptied in place: a handler runs in a copy of the item's context.
            request = missing.pop()
            file = self._lost[request.meta[FILE_KEY]]
            if page and page not in file.pages:
                file.pages.add(page)
                # The first page takes the file's own entry, and each further one gets a new one.
                failure_id, file.failure_id = file.failure_id, uuid.uuid4().hex
                self._ledger.reporter.send(
                    events.file_missing,
                    request=request,
                    page=self._ledger.snapshots.restored(page),
                    diagnosis=file.diagnosis,
                    outcome=file.outcome,
                    failure_id=failure_id,
                )


def _is_deliberate(error: BaseException) -> bool:
    """The file is offsite or forbidden, or the image is below ``IMAGES_MIN_WIDTH``."""
    return isinstance(error, IgnoreRequest) or message_of(error).startswith("Image too small")
