"""One page for each cause of loss, to see what the site sent."""

from __future__ import annotations

import time

from scrapy.http import HtmlResponse, Response, TextResponse

from scrapy_resilience.journal.encoder import Encoder, EncodingContext
from scrapy_resilience.journal.provenance import key_like_spans
from scrapy_resilience.journal.records import SamplePage
from scrapy_resilience.masking.fields import request_fields
from scrapy_resilience.masking.spans import blank

#: Masking a page takes the event loop's time, so both their size and their number are capped.
MAX_BYTES, MAX_SAMPLES = 128 * 1024, 30


class Samples:
    def __init__(self, context: EncodingContext) -> None:
        self._context = context
        self._taken: set[str] = set()

    def take(self, cause: str, response: Response) -> SamplePage | None:
        """None unless it is the run's first page of text for this cause."""
        request, context = response.request, self._context
        if cause in self._taken or len(self._taken) >= MAX_SAMPLES:
            return None
        if not (request and isinstance(response, TextResponse) and response.body):
            return None
        self._taken.add(cause)
        try:
            text = response.body[:MAX_BYTES].decode(response.encoding, "replace")
            # With the cookies that the answer sets, which the page may repeat.
            issued = [value.partition(b";")[0] for value in response.headers.getlist("Set-Cookie")]
            cookies = request_fields(request.replace(headers={"Cookie": issued}), context.names)
            encoder = Encoder(request, context)
            text = encoder.shown_page(text, cookies)
            if not isinstance(response, HtmlResponse):  # It may be the answer that issues a token.
                text = blank(text, key_like_spans(text))
            page, url = text.encode(response.encoding, "replace"), encoder.shown_url()
        except Exception:  # An object in ``meta`` may raise anything when it is read.
            return None
        return SamplePage(cause, time.time(), url, page[:MAX_BYTES])
