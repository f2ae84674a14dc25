"""What an error's words say of a budget. A code is read as the words that it is made of."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple

from scrapy_resilience.patterns import regex

#: The phrase of status 429, as servers translate it.
TOO_MANY_REQUESTS = (
    "too many requests|zu viele anfragen|trop de requêtes|demasiadas solicitudes"
    "|demasiadas peticiones|muitas requisições|muitas solicitações|troppe richieste"
    "|слишком много запросов|请求过于频繁|访问过于频繁"
)

_WORD_BREAK = regex(r"[_-]|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CLAUSE_END = regex(r"[.!;|] ")
#: From here to its end, a clause tells of another plan's limits, or of what might happen.
_ASIDE = regex(
    r"\b(?:upgrad|subscribe|pricing|increase|higher|if\b|unless|avoid|approach|almost|nearly"
    r"|about to|close to|(?:will|would|may|has not|have not|not yet) ).*"
)

_CALLS = r"(?:requests|calls|queries|searches|lookups)"
_LONG_PERIOD = regex(
    r"\b(?:daily|weekly|monthly|yearly|today|tomorrow|24 ?h(?:ours?|rs?)?)\b|total requests limit"
    r"|(?:\b(?:per|a|the|this|each|every|current|per 1) |/)(?:day|week|month)\b"
    r"|billing (?:cycle|period)|(?<!\d )\b(?:day|month) (?:limit|quota)"
    r"|[每当今本][日天月]|[日天月](?:配额|调用)"
)
_SHORT_PERIOD = regex(
    r"(?:\b(?:per|every|current|this) |/)(?!24)(?:\d+ ?)?(?:sec|second|min|minute|hour)s?\b"
    r"|(?<!\d )\b(?:second|minute|hour)(?:ly| limit| quota)|concurren|qps\b|\bburst"
    r"|每[秒分]|并发"
)

_REFUSED = regex(
    rf"{TOO_MANY_REQUESTS}|too many (?:\w+ ){{0,2}}(?:{_CALLS}|visits)|too frequent|slow down"
    r"|^(?:request )?throttling\b|(?<!not )\b(?:rate ?limited|throttled)"
    r"|^rate ?limit(?: error)?$|spike arrest"
    r"|(?:请求|访问|操作|调用).{0,4}(?:频繁|频率|过快)|限流"
)
#: A budget of requests. A bare "limit" may be a page's size, and a "quota" a disk's.
_BUDGET = regex(
    r"rate ?limit|\brate (?:threshold|exceeded)|(?:over|request|call) rate\b|qps\b"
    r"|\b(?:api|request|call|query|usage|access|frequency|concurrency|concurrent|throttle"
    r"|bandwidth)s? (?:count |volume )?(?:limit|quota|cap\b|allowance)"
    r"|(?:^|\b(?:your|its|key|plan) )quota"
    rf"|\b(?:number of|maximum|max|allowed|concurrent) (?:\w+ )?{_CALLS}"
    r"|(?:调用|请求|访问)(?:量|次数)|配额"
)
_ALLOWANCE = regex(
    rf"limit|quota|\bcap\b|allowance|maximum|threshold|credits|{_CALLS}|try again|上限|配额"
)
_SPENT = regex(
    r"exceed|\breach|exhaust|deplet|surpass|violat|\bspent|\bused (?:up|all)|\bhit\b|\bover\b"
    r"|too many|out of|超|上限|用完"
)
#: Limits on one request, on what an account holds, or on money. They say nothing of other pages.
_OTHER_LIMIT = regex(
    r"\b(?:size|length|storage|disk|upload|batch|depth|offset|range|duration|param|must"
    r"|per (?:request|page)|amount|withdraw|transfer|price|order)"
)
_NO_CREDIT = regex(
    r"(?:insufficient|(?<!\d )out of|not enough|exhausted|used (?:up )?all) "
    rf"(?:(?:of|the|your|its|free|available|api|\w+ly|\d+) )*(?:\w+ )?(?:credits|{_CALLS})\b"
    rf"|\bno (?:\w+ ){{0,2}}(?:credits|{_CALLS}) (?:left|remaining)"
    r"|credits (?:\w+ ){0,2}(?:exhausted|depleted|used up)|credit balance is too low"
    r"|insufficient quota"
)
#: Only for a status that speaks of a budget. Elsewhere a balance may be the data, as in an order.
_NO_BALANCE = regex(
    r"(?:insufficient|out of|no|not enough) (?:\w+ )?(?:credits?\b(?! card)|balance|funds)"
    r"|(?:credits?|balance) (?:\w+ ){0,2}(?:exceeded|exhausted|empty|too low|used up|zero)"
)


class Said(NamedTuple):
    limited: bool
    no_credit: bool
    no_balance: bool
    #: Whether the budget lasts less than a day.
    period: Literal["short", "long", "both"] | None


@lru_cache(maxsize=256)
def said_in(*texts: str) -> Said:
    words = _WORD_BREAK.sub(" ", " | ".join(texts)).lower()
    whole = (_ASIDE.sub("", clause).strip(" .!") for clause in _CLAUSE_END.split(words))
    clauses = [
        each for each in whole if "rate limit exceeded" in each or not _OTHER_LIMIT.search(each)
    ]
    signs = (_says_limited, _NO_CREDIT.search, _NO_BALANCE.search)
    limited, no_credit, no_balance = (any(map(sign, clauses)) for sign in signs)
    # The clause that says it is spent knows best.
    period = _period(list(filter(_SPENT.search, clauses))) or _period(clauses)
    return Said(limited, no_credit, no_balance, period)


def _period(clauses: list[str]) -> Literal["short", "long", "both"] | None:
    is_short = any(map(_SHORT_PERIOD.search, clauses))
    if any(_LONG_PERIOD.search(each) and _ALLOWANCE.search(each) for each in clauses):
        return "both" if is_short else "long"
    return "short" if is_short else None


def _says_limited(clause: str) -> bool:
    if _REFUSED.search(clause):
        return True
    has_period = _LONG_PERIOD.search(clause) or _SHORT_PERIOD.search(clause)
    names_budget = _BUDGET.search(clause) or (has_period and _ALLOWANCE.search(clause))
    return bool(names_budget and _SPENT.search(clause))
