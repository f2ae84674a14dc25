"""A response as a row of the cache, without the credentials of its request.

Servers echo credentials, in a next-page link for one. Each echo is cut out, and a hash is kept in
its place. A later request that has the same credential fills the hole; for any other it is a miss.
"""

from __future__ import annotations

import hashlib
import ipaddress
import json
import re
import sys
import time
import zlib
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes

from scrapy_resilience.crawl.scrapy_api import decompressed
from scrapy_resilience.masking.fields import PROXY_HEADERS, request_fields
from scrapy_resilience.masking.names import HIDDEN
from scrapy_resilience.masking.spans import forms

#: The most of a compressed body that is decoded to look for credentials.
MAX_DECODED = 32 * 2**20
_NOT_EXTRAS = frozenset({"url", "status", "headers", "body", "flags", "request", "certificate"})
_SENT = ("url:", "header:", "cookie:", "body:", PROXY_HEADERS)

Holes = list[tuple[int, str]]


class CacheEntry(NamedTuple):
    time: float
    status: int
    #: JSON: the headers, the class and its other attributes, and the URL if not the request's.
    head: bytes
    body: bytes
    compressed: bool
    #: JSON: for the head and for the body, each cut's offset and hash.
    holes: str | None


def _spellings(request: Request) -> set[bytes]:
    """Each way in which a server may write a credential that it was sent."""
    fields = request_fields(request)
    sent = [field.value for field in fields if field.name.startswith(_SENT) and field.distinctive]
    # A pool's key is added on the way out, so the request that the cache sees does not have it.
    values = (*sent, *HIDDEN)
    return {form.encode(errors="backslashreplace") for value in values for form in forms(value)}


def _hash(spelling: bytes, salt: bytes) -> str:
    return hashlib.sha256(salt + spelling).hexdigest()[:32]


def _echoes(data: bytes, spellings: set[bytes]) -> list[bytes]:
    """The longest first."""
    found: list[bytes] = []
    absent: list[bytes] = []
    for spelling in sorted(spellings, key=len):
        # Without its token, a large body need not be searched for "Bearer token".
        if len(data) < 10_000 or not any(part in spelling for part in absent):
            (found if spelling in data else absent).append(spelling)
    return found[::-1]


def _cut(data: bytes, spellings: set[bytes], salt: bytes) -> tuple[bytes, Holes]:
    if not (found := _echoes(data, spellings)):
        return data, []
    pieces = re.split(b"(" + b"|".join(map(re.escape, found)) + b")", data)
    holes, offset = [], 0
    for kept, spelling in zip(pieces[::2], pieces[1::2], strict=False):
        offset += len(kept)
        holes.append((offset, _hash(spelling, salt)))
    return b"".join(pieces[::2]), holes


def _fill(data: bytes, holes: Holes, known: dict[str, bytes]) -> bytes:
    pieces, start = [], 0
    for offset, digest in holes:
        pieces += [data[start:offset], known[digest]]
        start = offset
    return b"".join([*pieces, data[start:]])


def _decoded_if_echoing(response: Response, spellings: set[bytes]) -> Response:
    decoded = decompressed(response, MAX_DECODED) if spellings else response
    if decoded is response or not _echoes(decoded.body, spellings):
        return response
    headers = decoded.headers.copy()
    del headers["Content-Encoding"]
    headers.pop("Content-Length", None)
    cls = responsetypes.from_args(headers=headers, url=response.url, body=decoded.body)
    return cls(response.url, response.status, headers, decoded.body, response.flags)


def _head(request: Request, response: Response, spellings: set[bytes]) -> bytes:
    headers = {
        name.decode("latin-1"): [
            value.decode("latin-1")
            for value in values
            # Renewing a cookie tells the jar nothing, and would tie the entry to one session.
            if name.lower() != b"set-cookie" or not _renews(value, spellings)
        ]
        for name, values in response.headers.items()
    }
    head = {
        "class": [type(response).__module__, type(response).__qualname__],
        "url": None if response.url == request.url else response.url,
        "headers": {name: values for name, values in headers.items() if values},
        "flags": [flag for flag in response.flags if flag != "cached"],
        "extras": {n: getattr(response, n) for n in response.attributes if n not in _NOT_EXTRAS},
    }
    return json.dumps(head, separators=(",", ":"), default=_address_or_nothing).encode()


def _renews(set_cookie: bytes, spellings: set[bytes]) -> bool:
    return set_cookie.partition(b";")[0].partition(b"=")[2].strip(b'" ') in spellings


def _address_or_nothing(value: object) -> str | None:
    return str(value) if isinstance(value, ipaddress.IPv4Address | ipaddress.IPv6Address) else None


def to_entry(request: Request, response: Response, key: bytes, *, compress: bool) -> CacheEntry:
    spellings = _spellings(request)
    response = _decoded_if_echoing(response, spellings)
    head, head_holes = _cut(_head(request, response, spellings), spellings, key)
    body, body_holes = _cut(response.body, spellings, key)
    holes = json.dumps([head_holes, body_holes]) if head_holes or body_holes else None
    body = zlib.compress(body) if compress else body
    return CacheEntry(time.time(), response.status, head, body, compress, holes)


def to_response(request: Request, entry: CacheEntry, key: bytes) -> Response | None:
    """None if the response echoed a credential that this request does not have."""
    raw_head, body = entry.head, zlib.decompress(entry.body) if entry.compressed else entry.body
    if entry.holes:
        head_holes, body_holes = json.loads(entry.holes)
        known = {_hash(spelling, key): spelling for spelling in _spellings(request)}
        if any(digest not in known for _, digest in head_holes + body_holes):
            return None
        raw_head, body = _fill(raw_head, head_holes, known), _fill(body, body_holes, known)
    head = json.loads(raw_head)
    url, headers = head["url"] or request.url, Headers(head["headers"], encoding="latin-1")
    headers.encoding = "utf-8"
    extras: dict[str, Any] = head["extras"]
    if extras.get("ip_address"):
        extras["ip_address"] = ipaddress.ip_address(extras["ip_address"])
    # Only among loaded modules, so that a cache file cannot have code imported.
    module, name = head["class"]
    cls = getattr(sys.modules.get(module), name, None)
    if not (isinstance(cls, type) and issubclass(cls, Response)):
        cls = responsetypes.from_args(headers=headers, url=url, body=body)
    extras = {name: value for name, value in extras.items() if name in cls.attributes}
    response: Response = cls(
        url=url, status=entry.status, headers=headers, body=body, flags=head["flags"], **extras
    )
    return response
