"""Layers that answer from a cache, and so hide what the origin would say."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from worlds.messages import Hit, Reply
from worlds.sites import Inner, Layer, page, with_headers

ROBOTS = Reply(200, "User-agent: *\nAllow: /\n", {"Content-Type": "text/plain"})


def cdn(
    seconds: float,
    *,
    says: bool = True,
    by_query: bool = True,
    warm: Callable[[Hit], bool] = lambda hit: False,
) -> Layer:
    """Keeps each page for ``seconds``. Other visitors have just asked for the ``warm`` ones."""
    kept: dict[str, tuple[float, Reply]] = {}

    async def layer(hit: Hit, inner: Inner) -> Reply:
        if hit.path == "/robots.txt":
            return ROBOTS
        now, path = time.time(), hit.path if by_query else hit.bare_path
        key = hit.origin + path
        if path == hit.bare_path and key not in kept and warm(hit):
            kept[key] = now - 5, page(hit)
        if key in kept and (age := now - kept[key][0]) < seconds:
            reply, headers = kept[key][1], {"Age": int(age), "X-Cache": "HIT"}
        else:
            reply, headers = await inner(), {"X-Cache": "MISS"}
            if reply.status == 200 and not reply.refusal:
                kept[key] = time.time(), reply
        return with_headers(reply, headers) if says else reply

    return layer


def keeping_errors(seconds: float, error: Reply) -> Layer:
    """A page that gave this error gives it again for ``seconds``."""
    failed: dict[str, float] = {}

    async def layer(hit: Hit, inner: Inner) -> Reply:
        key = hit.origin + hit.bare_path
        if time.time() - failed.get(key, -math.inf) < seconds:
            return with_headers(error, {"X-Cache": "HIT"})
        reply = await inner()
        if reply.status == error.status:
            failed[key] = time.time()
        return reply

    return layer
