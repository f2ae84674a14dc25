"""What a modelled site receives, and what it answers."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import urlsplit


@dataclass
class Hit:
    method: str
    #: With the query.
    path: str
    headers: Message
    body: bytes
    #: When it arrived, in epoch seconds.
    time: float
    #: The scheme, host and port of its URL.
    origin: str = ""
    proxy: str | None = None
    #: Among all of the site's hits, from 0.
    index: int = 0
    #: Among the hits on this path, from 1.
    attempt: int = 1
    #: Seconds since the site's first hit.
    at: float = 0.0
    #: None if the connection failed instead.
    status: int | None = None
    #: When the client hung up before the reply was complete, by a timeout or on purpose.
    cancelled: float | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.origin).hostname or ""

    @property
    def bare_path(self) -> str:
        """Without the query."""
        return self.path.partition("?")[0]

    @property
    def route(self) -> str:
        """The first segment of the path."""
        return self.path.split("/")[1]

    @property
    def number(self) -> int:
        """The number that ends the path, or -1."""
        last = self.path.rpartition("/")[2]
        return int(last) if last.isdigit() else -1


@dataclass
class Reply:
    #: An HTTP status, or how the connection fails: see the constants below.
    status: int | str = 200
    #: Bytes, text, or anything else as JSON.
    body: Any = b"ok"
    headers: dict[str, Any] = field(default_factory=dict)
    #: Seconds until the headers are sent, or until the connection fails.
    delay: float = 0
    #: Seconds over which the body then arrives.
    transfer: float = 0
    #: The site turned the request away for coming too fast, or too many at once.
    refusal: bool = False

    def encoded(self) -> tuple[dict[str, str], bytes]:
        """The headers and the body, as they are sent."""
        body, usual = self.body, {}
        if not isinstance(body, bytes | str):
            body, usual = json.dumps(body), {"Content-Type": "application/json"}
        body = body.encode() if isinstance(body, str) else body
        headers = {**usual, "Content-Length": len(body), **self.headers}
        return {name: str(value) for name, value in headers.items()}, body


#: The connection is closed without an answer.
DROP = Reply("drop")
#: The connection stays open, and no answer ever comes.
HANG = Reply("hang")
#: The connection is refused. The site's model still sees the attempt, as a firewall would.
REFUSE = Reply("refuse")
#: The host's name is not found.
UNRESOLVED = Reply("unresolved")
