"""Posting one message to a webhook, outside Scrapy's downloader, which would log the URL."""

from __future__ import annotations

import base64
import threading
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from w3lib.url import safe_url_string

from scrapy_resilience.monitoring.chats import chat_at

TIMEOUT = 10.0
#: Discord answers with the whole message.
LONGEST_ANSWER = 64 * 1024


class NoRedirects(HTTPRedirectHandler):
    """A redirected POST would be sent as a GET, without its message."""

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None


class Delivery(threading.Thread):
    """A daemon thread, so that a webhook that hangs cannot keep the process alive."""

    def __init__(self, url: str, text: str) -> None:
        super().__init__(name="resilience-webhook", daemon=True)
        self._url, self._text = urlsplit(url), text
        self._chat = chat_at(self._url)
        #: Why it has not arrived, in words that hold no part of the URL. None once it has.
        self.problem: str | None = "no answer in time"
        self.start()

    def run(self) -> None:
        try:
            self.problem = self._post()
        except HTTPError as error:
            self.problem = f"HTTP {error.code}"
            error.close()
        except Exception as error:
            cause = error.reason if isinstance(error, URLError) else error
            self.problem = type(cause if isinstance(cause, Exception) else error).__name__

    def _post(self) -> str | None:
        with build_opener(NoRedirects).open(self._request(), timeout=TIMEOUT) as response:
            answer = response.read(LONGEST_ANSWER).decode("utf-8-sig", "replace")
        if not self._chat.confirms(answer):
            return f"HTTP {response.status}, but the body does not confirm the message"
        return None

    def _request(self) -> Request:
        parts = self._chat.address(self._url)
        login, _, host = parts.netloc.rpartition("@")
        headers = {"Content-Type": "application/json", "User-Agent": "scrapy-resilience"}
        if login:
            pair = unquote(login if ":" in login else f"{login}:")
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        url = safe_url_string(parts._replace(netloc=host).geturl())
        return Request(url, self._chat.body(self._text), headers)
