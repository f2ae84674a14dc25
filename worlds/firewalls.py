"""Layers that shut a client out later than its offence, or for something other than its rate."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import replace

from worlds.limiters import Bucket, Moving
from worlds.messages import Hit, Reply
from worlds.sites import Inner, Layer, bans


def late_rule(most: int, seconds: float, every: float, reply: Reply) -> Layer:
    """Counts the last ``seconds``, refusals included, ``every`` so often; blocks while too many."""
    seen: deque[float] = deque()
    next_look, shut = 0.0, False

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal next_look, shut
        now = time.time()
        if now >= next_look:
            looked = now - (now - next_look) % every if next_look else now
            while seen and seen[0] <= looked - seconds:
                seen.popleft()
            bans[layer] += len(seen) > most and not shut
            next_look, shut = looked + every, len(seen) > most
        seen.append(now)
        return replace(reply, refusal=True) if shut else await inner()

    return layer


def late_ban(size: int, rate: float, lag: float, length: float, reply: Reply) -> Layer:
    """A bucket that never refuses. Emptying it earns a ban, which starts ``lag`` seconds later."""
    tokens, start, end = Bucket(size, rate), 0.0, 0.0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal start, end
        now = time.time()
        if start <= now < end:
            return replace(reply, refusal=True)
        if not tokens.admit(now, hit.route).allowed and now >= end:
            bans[layer] += 1
            start, end = now + lag, now + lag + length
        return await inner()

    return layer


def strikes(most: int, status: int, seconds: float, length: float, reply: Reply) -> Layer:
    """More than ``most`` answers with this status in any ``seconds`` earn a ban, as in fail2ban."""
    log, end = Moving(most, seconds), 0.0

    async def layer(hit: Hit, inner: Inner) -> Reply:
        nonlocal end
        if time.time() < end:
            return replace(reply, refusal=True)
        answer, now = await inner(), time.time()
        if answer.status == status and now >= end and not log.admit(now, hit.route).allowed:
            log.times.clear()
            bans[layer] += 1
            end = now + length
        return answer

    return layer
