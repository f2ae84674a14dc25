"""What a request carried when it was answered.

A callback often adds to an item in ``cb_kwargs``, or pops from ``meta``, before it raises. A replay
of what it left would add the same again, or find nothing to pop.
"""

from __future__ import annotations

import contextlib
import io
import pickle
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request

from scrapy_resilience.crawl.scrapy_api import SLOT_STAMP
from scrapy_resilience.losses.injection import Injections
from scrapy_resilience.masking.fields import BOOKKEEPING

#: Bounds the work for each response of a spider that carries a growing list from page to page.
MAX_SIZE = 64 * 1024
#: Keys of ``meta`` that are not the spider's data. Most requests have no others.
_NOT_DATA = BOOKKEEPING | {
    *("depth", "is_start_request", "download_slot", SLOT_STAMP, "download_timeout"),
    *("redirect_urls", "redirect_reasons", "dont_retry", "proxy", "rule", "link_text"),
}


class _BoundedBuffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_SIZE:
            raise OverflowError
        return super().write(data)


class Snapshots:
    def __init__(self, injections: Injections) -> None:
        self._own_arguments = injections.own_arguments
        # Pickles are the fastest deep copy, and keep nothing alive. They never leave the process.
        self._taken: WeakKeyDictionary[Request, bytes] = WeakKeyDictionary()

    def take(self, request: Request) -> None:
        meta, arguments = request.meta, request.cb_kwargs and self._own_arguments(request)
        if arguments or not _NOT_DATA.issuperset(meta):
            data = {key: meta[key] for key in meta.keys() - _NOT_DATA}
            try:
                pickle.dump((data, arguments), buffer := _BoundedBuffer())
            except Exception:  # It is too large, or cannot be pickled.
                return
            self._taken[request] = buffer.getvalue()

    def restored(self, request: Request) -> Request:
        """A copy of the request, with the values of its snapshot if it has one."""
        if taken := self._taken.get(request):
            with contextlib.suppress(Exception):  # A class of the user's may raise anything.
                data, cb_kwargs = pickle.loads(taken)
                return request.replace(meta=request.meta | data, cb_kwargs=cb_kwargs)
        return request.replace(cb_kwargs=self._own_arguments(request))
