"""Parts from which a site is built. A site is ``site(layer, ..., layer, pages)``, outermost first.

Each crawl has a process of its own, so ``luck`` and ``bans`` belong to one crawl.
"""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Literal

from worlds.limiters import Bucket, Fixed, Limiter
from worlds.messages import REFUSE, Hit, Reply

Site = Callable[[Hit], Awaitable[Reply]]
Inner = Callable[[], Awaitable[Reply]]
#: It answers a hit, or awaits the layers inside it.
Layer = Callable[[Hit, Inner], Awaitable[Reply]]
#: What a limiter says of itself: counters on each answer, Retry-After on refusals, or nothing.
Tells = Literal["counters", "wait", "nothing"]

#: The site's own chance, so that a client's use of ``random`` does not change its luck.
luck = random.Random()
#: How often each layer has shut the client out.
bans: Counter[Layer] = Counter()
#: The spider takes a page with this mark for real content, and any other for junk.
REAL = "<main>"


def html(title: str, text: str) -> str:
    return f"<html><head><title>{title}</title></head><body>{text}</body></html>"


def bare(status: int, headers: dict[str, Any] | None = None) -> Reply:
    return Reply(status, "", headers or {})


def themed(words: str) -> Reply:
    """A notice inside the site's usual header and footer, and so as long as a page."""
    return Reply(200, html(words, f"<nav>{'Menu item. ' * 260}</nav><p>{words}</p>"))


def redirect(path: str, status: int = 302) -> Reply:
    return bare(status, {"Location": path})


TOO_MANY = bare(429)
FORBIDDEN = Reply(403, html("403 Forbidden", "Forbidden"))
CHALLENGE = Reply(
    403, html("Just a moment...", ""), {"cf-mitigated": "challenge", "Server": "cloudflare"}
)
NOTICE = Reply(200, html("Too many requests", "Please slow down."))
FOREIGN_NOTICE = Reply(200, html("Hetkinen", "Palaa hetken kuluttua."))
NO_RESULTS = Reply(200, html("Search", REAL + "No results"))


def site(*layers: Layer) -> Site:
    async def serve(hit: Hit, index: int = 0) -> Reply:
        return await layers[index](hit, lambda: serve(hit, index + 1))

    return serve


def only(test: Callable[[Hit], bool], part: Layer) -> Layer:
    """The other hits pass ``part`` by."""
    return lambda hit, inner: part(hit, inner) if test(hit) else inner()


def on(route: str, part: Layer) -> Layer:
    return only(lambda hit: hit.route == route, part)


def about(seconds: float, spread: float = 0.3) -> float:
    """A log-normal time with this mean."""
    return seconds * luck.lognormvariate(-(spread**2) / 2, spread)


def everyone(hit: Hit) -> str:
    return ""


def by_key(hit: Hit) -> str:
    return hit.headers.get("Authorization", "")


def by_proxy(hit: Hit) -> str:
    return hit.proxy or ""


def page(hit: Hit) -> Reply:
    if hit.path == "/robots.txt":
        return bare(404)
    text = REAL + "Some text. " * (200 + hit.number * 37 % 300)
    return Reply(200, html(f"{hit.host}{hit.path}", text))


# The innermost layers, which make the pages.


def pages(seconds: float | Callable[[Hit], float], spread: float = 0.3) -> Layer:
    """Pages that take ``seconds``, however many are asked for."""

    async def layer(hit: Hit, inner: Inner) -> Reply:
        await asyncio.sleep(about(seconds(hit) if callable(seconds) else seconds, spread))
        return page(hit)

    return layer


def workers(count: int, seconds: float, gateway_timeout: float | None = None) -> Layer:
    """Pages from a fixed pool. A gateway may give up on one, but the pool still does the work."""
    pool = asyncio.Semaphore(count)

    async def work(hit: Hit) -> Reply:
        async with pool:
            await asyncio.sleep(about(seconds))
        return page(hit)

    async def layer(hit: Hit, inner: Inner) -> Reply:
        task = asyncio.ensure_future(work(hit))
        await asyncio.wait([task], timeout=gateway_timeout)
        return task.result() if task.done() else replace(bare(504), refusal=True)

    return layer


def thrashing(knee: int, seconds: float, power: float = 2.0) -> Layer:
    """Pages from a database that does less work in all once more than ``knee`` are asked for."""
    busy = 0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal busy
        busy += 1
        left = about(seconds)
        while left > 0:
            step = min(left, seconds / 4)
            await asyncio.sleep(step * max(1.0, busy / knee) ** power)
            left -= step
        busy -= 1
        return page(hit)

    return layer


# Limits.


def with_headers(reply: Reply, headers: dict[str, Any]) -> Reply:
    return replace(reply, headers={**reply.headers, **headers})


def limit(
    make: Callable[[], Limiter],
    *,
    tells: Tells = "counters",
    per: Callable[[Hit], str] = everyone,
    cost: Callable[[Hit], int] = lambda hit: 1,
    refusal: Reply = TOO_MANY,
) -> Layer:
    """A model from ``limiters``, made anew for each client that ``per`` tells apart."""
    limiters: dict[str, Limiter] = defaultdict(make)

    async def layer(hit: Hit, inner: Inner) -> Reply:
        limiter, now = limiters[per(hit)], time.time()
        verdict = limiter.admit(now, hit.route, cost(hit))
        if verdict.allowed:
            reply = await inner()
        else:
            reply = replace(refusal, refusal=True)
            back = (
                limiter.retry_at(now, cost(hit)) if isinstance(limiter, Bucket) else verdict.reset
            )
            if tells != "nothing":
                reply = with_headers(reply, {"Retry-After": math.ceil(back - now)})
        if tells != "counters":
            return reply
        counters = {
            "X-RateLimit-Limit": verdict.limit,
            "X-RateLimit-Remaining": verdict.remaining,
            "X-RateLimit-Reset": math.ceil(verdict.reset),
        }
        return with_headers(reply, counters)

    return layer


def window(most: int, seconds: float, **options: Any) -> Layer:
    return limit(lambda: Fixed(most, seconds), **options)


def bucket(size: int, rate: float, **options: Any) -> Layer:
    return limit(lambda: Bucket(size, rate), **options)


def ban(
    most: int,
    seconds: float,
    length: float,
    reply: Reply,
    *,
    renewed: bool = False,
    growth: int = 1,
) -> Layer:
    """More than ``most`` requests in any ``seconds`` earn a ban, which each may have renewed.

    Each ban is ``growth`` times as long as the last.
    """
    seen: deque[float] = deque()
    end = 0.0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal end
        now = time.time()
        if now >= end:
            seen.append(now)
            while seen[0] <= now - seconds:
                seen.popleft()
            if len(seen) <= most:
                return await inner()
            seen.clear()
            end = now + length * growth ** bans[layer]
            bans[layer] += 1
        elif renewed:
            end = now + length
        return replace(reply, refusal=True)

    return layer


def at_once(most: int, refusal: Reply) -> Layer:
    busy = 0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal busy
        if busy >= most:
            return replace(refusal, refusal=True)
        busy += 1
        reply = await inner()
        busy -= 1
        return reply

    return layer


def queueing(rate: float, burst: int, refusal: Reply) -> Layer:
    """Holds requests back to ``rate``, and refuses once ``burst`` are waiting."""
    free = 0.0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal free
        now = time.time()
        wait = max(0.0, free - now)
        if wait * rate > burst:
            return replace(refusal, refusal=True)
        free = now + wait + 1 / rate
        await asyncio.sleep(wait)
        return await inner()

    return layer


def tarpit(limiter: Limiter, seconds: float) -> Layer:
    """What the limiter would refuse is answered ``seconds`` late."""

    async def layer(hit: Hit, inner: Inner) -> Reply:
        if not limiter.admit(time.time(), hit.route).allowed:
            await asyncio.sleep(seconds)
        return await inner()

    return layer


# Faults.


def fragile(most: int, seconds: float) -> Layer:
    """More than ``most`` at once crash the server for ``seconds``, which counts as a ban."""
    busy, back = 0, 0.0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal busy, back
        if busy >= most and time.time() >= back:
            back = time.time() + seconds
            bans[layer] += 1
        if time.time() < back:
            return replace(bare(502), refusal=True)
        busy += 1
        reply = await inner()
        busy -= 1
        return reply

    return layer


def when(test: Callable[[Hit], bool], reply: Reply, seconds: float = 0.0) -> Layer:
    """Answer the hits that pass ``test`` at once, or after ``seconds``."""

    async def layer(hit: Hit, inner: Inner) -> Reply:
        if not test(hit):
            return await inner()
        await asyncio.sleep(seconds)
        return reply

    return layer


def sometimes(share: float, reply: Reply, seconds: float = 0.0) -> Layer:
    return when(lambda hit: luck.random() < share, reply, seconds)


def outage(start: float, seconds: float, reply: Reply) -> Layer:
    return when(lambda hit: start <= hit.at < start + seconds, reply)


def dies_after(count: int, reply: Reply = REFUSE) -> Layer:
    """Once this many different pages have been asked for, the site is gone for good."""
    asked: set[str] = set()

    def is_gone(hit: Hit) -> bool:
        if len(asked) >= count:
            return True
        if hit.number >= 0:
            asked.add(hit.path)
        return False

    return when(is_gone, reply)


def moved(test: Callable[[Hit], bool]) -> Layer:
    """These pages redirect, each to a new address of its own."""

    async def layer(hit: Hit, inner: Inner) -> Reply:
        if hit.route != "new" and test(hit):
            return redirect(f"/new{hit.path}", 301)
        return await inner()

    return layer


def adding(headers: dict[str, Any]) -> Layer:
    async def layer(hit: Hit, inner: Inner) -> Reply:
        return with_headers(await inner(), headers)

    return layer
