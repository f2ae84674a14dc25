"""A site that counts by key."""

from collections import Counter
from urllib.parse import parse_qs, urlsplit

from tests.crawl.servers import limited
from tests.harness import Reply

HOST = "api.example.com"
KEYS = [f"zk_{n}q7Zr2Xw9Lp4Vb8Nc{n}" for n in range(1, 9)]
PLACES = {"header": "X-Api-Key", "param": "api_key"}


def key_of(hit):
    return hit.headers["X-Api-Key"] or parse_qs(urlsplit(hit.path).query).get("api_key", [None])[0]


def counting(make_limiter, by=key_of, refusal=429):
    """Each value of ``by(hit)`` has the budget that ``make_limiter(value)`` gives."""
    answers = {}

    def answer(hit):
        if (who := by(hit)) not in answers:
            answers[who] = limited(make_limiter(who))
        reply = answers[who](hit)
        return Reply(200 if reply.status == 200 else refusal, headers=reply.headers, delay=0.05)

    return answer


def pool(keys, place="header", host=HOST):
    return {"RESILIENCE_KEYS": {host: {place: PLACES[place], "values": keys}}}


def served(site, by=key_of):
    """The pages that each key got."""
    return Counter(by(hit) for hit in site.answered(200))
