"""Putting failures, durations and conclusions in words that are fit for a log."""

from __future__ import annotations

from scrapy import Request

from scrapy_resilience.masking import printable, scrub
from scrapy_resilience.policy import looks
from scrapy_resilience.policy.effects import Concluded, Insight
from scrapy_resilience.policy.exchange import Answer


def clean(text: str, request: Request) -> str:
    return printable(scrub(text, request))


def describe(answer: Answer, request: Request) -> str:
    diagnosis = answer.diagnosis
    if answer.symptom.startswith(looks.REDIRECT):
        return f"a redirect to {'a ' + answer.leads_to if answer.leads_to else 'one other'} page"
    if looks.is_soft(answer.symptom):
        return "a notice in place of the page"
    parts = (diagnosis.status, diagnosis.vendor, diagnosis.code and clean(diagnosis.code, request))
    return " ".join(str(part) for part in parts if part)


def spoken(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"


def conclusion(found: Concluded) -> str:
    """What follows a scope's name."""
    amount, time = found.amount, spoken(found.seconds).replace(".0 ", " ")
    requests = "1 request" if round(amount) == 1 else f"{amount:,.0f} requests"
    rate = f"{requests} a second" if amount >= 2 else f"{60 * amount:.0f} requests a minute"
    return {
        Insight.BAN: f"bans after about {requests} in {time}",
        Insight.WINDOW: f"allows about {requests} in {time}",
        Insight.RATE: f"allows about {rate}",
        Insight.CAP: f"does best with about {requests} at once",
        Insight.CHANCE: f"fails about {amount:.0%} of requests by chance",
        Insight.NO_LIMIT: "shows no limit",
    }[found.insight]
