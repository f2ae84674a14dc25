"""Which requests a healthy site may get from the add-on, given those it got from plain Scrapy.

Beyond plain Scrapy's own, there are four:

- The retry of a failure, but for a POST no more attempts than plain Scrapy made.
- The retry of a GET on an independent route that was broken off as a stall.
- Another fetch of a barren page, on an independent route whose pages nearly always yield.
- The canary: a GET of ``/`` as a new visitor, where robots.txt allows it, once for each trouble.
"""

from collections import Counter

from worlds.handler import ROUND_TRIP

#: A stall has lasted this long at least, and this many times as long as the slowest good answer.
STALL_SECONDS, STALL_TIMES = 10, 3
#: A route nearly always yields if at least so many of its pages have, and this share of them.
YIELDED, NEARLY_ALWAYS = 5, 0.8


def identity(hit):
    return hit.method, hit.path, hit.body


def is_answered(hit):
    return hit.status is not None and hit.status < 400 and not hit.cancelled


def nearly_always_yields(before, route):
    """Barren pages at the end are what is in question, so they do not count against it."""
    first = {}
    for one in before:
        if one.route == route and is_answered(one.hit):
            first.setdefault(identity(one.hit), not one.barren)
    yields = list(first.values())
    while yields and not yields[-1]:
        yields.pop()
    return sum(yields) >= max(YIELDED, NEARLY_ALWAYS * len(yields))


def may_fetch_again(exchange, before):
    """The route may have shown that it yields by the page's first fetch, or by this one."""
    same = [n for n, one in enumerate(before) if identity(one.hit) == identity(exchange.hit)]
    moments = before[: same[0]], before
    return (
        exchange.independent
        and all(before[n].barren for n in same)
        and any(nearly_always_yields(moment, exchange.route) for moment in moments)
    )


def is_stall(exchange, shop):
    hit = exchange.hit
    least = max(STALL_SECONDS, STALL_TIMES * shop.seconds) - ROUND_TRIP
    return exchange.independent and hit.method == "GET" and hit.cancelled - hit.time >= least


def fault_of_canary(hit, before, shop):
    if hit.method != "GET" or "Cookie" in hit.headers or "Authorization" in hit.headers:
        return "a canary that is no new visitor's GET"
    if shop.disallowed == "/$":
        return "a canary that robots.txt disallows"
    last = max((n for n, one in enumerate(before) if one.hit.bare_path == "/"), default=0)
    if all(is_answered(one.hit) and not may_fetch_again(one, before) for one in before[last:]):
        return "a canary with no trouble before it"
    return None


def excess(log, plain, shop):
    """What is wrong with each request in ``log`` that is not allowed."""
    attempts = Counter(identity(one.hit) for one in plain)
    answers = Counter(identity(one.hit) for one in plain if is_answered(one.hit))
    sent, answered, faults = Counter(), Counter(), []
    for index, exchange in enumerate(log):
        hit, key, fault = exchange.hit, identity(exchange.hit), None
        if hit.bare_path == "/":
            fault = fault_of_canary(hit, log[:index], shop)
        elif key not in attempts:
            fault = "not the spider's"
        elif hit.method == "POST" and sent[key] >= attempts[key]:
            fault = "more attempts than in plain Scrapy"
        elif hit.cancelled and not is_stall(exchange, shop):
            fault = "broken off"
        elif answered[key] >= max(1, answers[key]) and not may_fetch_again(exchange, log[:index]):
            fault = "sent again after an answer"
        sent[key] += 1
        answered[key] += is_answered(hit)
        faults += [f"{hit.method} {hit.path} at {hit.at:.1f} s: {fault}"] * bool(fault)
    return faults
