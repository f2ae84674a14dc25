"""Putting failures, durations and conclusions in words that are fit for a log."""

from __future__ import annotations

from dataclasses import dataclass

from scrapy import Request

from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.masking import mask_url, printable, scrub
from scrapy_resilience.policy.decisions import Conclusion, Insight


def clean(text: str, request: Request) -> str:
    return printable(scrub(text, request))


def code_of(diagnosis: Diagnosis, request: Request) -> str:
    """Only an answer's code can be the server's text. An exception's is its class."""
    code = diagnosis.code or ""
    return clean(code, request) if code and diagnosis.status else code


def describe(diagnosis: Diagnosis, request: Request) -> str:
    parts = (diagnosis.status, diagnosis.vendor, code_of(diagnosis, request))
    return " ".join(str(part) for part in parts if part)


@dataclass(frozen=True, slots=True)
class ShownUrl:
    """For a log line's arguments: masking is dear, and most debug lines are never written."""

    request: Request

    def __str__(self) -> str:
        return clean(mask_url(self.request.url), self.request)

    __repr__ = __str__


def described(member: str) -> str:
    """What follows a scope's name for one of its routes, keys or proxies."""
    if "|" not in member:
        return f"on {printable(member)}" if member else "without a key or proxy"
    credential, _, proxy = member.partition("|")
    return " ".join(filter(None, (credential and f"with {credential}", proxy and f"via {proxy}")))


def name_of(scope: str, circuit: str | None) -> str:
    """As users see it. A domain's circuit, or the network's, has a name of its own."""
    if not circuit:
        return scope
    is_part = circuit.startswith("/") or "|" in circuit
    return f"{scope} {described(circuit)}" if is_part else circuit


def spoken(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"


def conclusion(found: Conclusion) -> str:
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
        Insight.BARREN: f"has stopped giving data: {amount:,.0f} or more pages yield nothing",
        Insight.NO_LIMIT: "shows no limit",
    }[found.insight]
