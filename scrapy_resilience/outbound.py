"""The text that may leave the machine: in an alert, in a metric or through Redis.

Nothing here looks for secrets. What is not on one of these lists is hashed or left out.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import lru_cache

from scrapy.settings import BaseSettings

from scrapy_resilience import settings
from scrapy_resilience.diagnosis import Diagnosis
from scrapy_resilience.diagnosis.vendors import COMMON_CODES, plain
from scrapy_resilience.digests import digest
from scrapy_resilience.masking import printable, shown_name
from scrapy_resilience.masking.shapes import is_opaque
from scrapy_resilience.patterns import regex

logger = logging.getLogger(__name__)

#: Scrapy's and ours. ``CloseSpider`` takes any text.
FINISH_REASONS = frozenset(
    {"finished", "shutdown", "cancelled", "start_error", "memusage_exceeded", "robotstxt_denied"}
    | {"closespider_timeout", "closespider_itemcount", "closespider_pagecount"}
    | {"closespider_errorcount", "closespider_timeout_no_item", "closespider_pagecount_no_item"}
    | {"circuit_open", "quota_exhausted", "preflight_failed", "unsupported_scrapy"}
    | {"replay_finished"}
)

_SITE = regex(r"(?:https?://|\*\.)(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?")
#: Some services put an account's key in the host.
_LONG_LABEL = regex(r"[\w-]{16,}")
_PART = regex(r" (on|via|with key|without a key or proxy)(?: |$)")
#: A key's hash, or its number in the pool.
_KEY = regex(r"[0-9a-f]{6}|\d{1,4}")


@lru_cache(maxsize=1024)
def is_site(name: str) -> bool:
    """Whether it is an origin or a domain, and no more."""
    return bool(_SITE.fullmatch(name)) and not any(map(is_opaque, _LONG_LABEL.findall(name)))


def site(name: str) -> str:
    return name if is_site(name) else digest(name)


def _exceptions(base: type[BaseException]) -> Iterator[str]:
    yield base.__name__
    for cls in base.__subclasses__():
        yield from _exceptions(cls)


@lru_cache(maxsize=256)
def _is_exception(name: str) -> bool:
    return name in _exceptions(BaseException)


class AllowList:
    """It also has the scopes and error codes that the user has named in the settings."""

    def __init__(self, values: BaseSettings) -> None:
        self._scopes = {shown_name(str(name)) for name in values.getdict(settings.LIMITS.name)}
        self._codes = set(map(str, values.getdict(settings.RULES.name)))

    def scope(self, name: str) -> str:
        """``https://api.example on /search`` gives ``https://api.example on #3fa9c1d07e``."""
        home, *parts = _PART.split(name)
        words = [printable(home) if home in self._scopes else site(home)]
        for link, part in zip(parts[::2], parts[1::2], strict=True):
            words += [link, part if link == "with key" and _KEY.fullmatch(part) else digest(part)]
        if (shown := " ".join(filter(None, words))) != name:
            _explain(name, shown)
        return shown

    def code(self, diagnosis: Diagnosis) -> str | None:
        """Its code, if that is a well-known one, one of the user's rules or an exception's name."""
        code = diagnosis.code
        if code and (code in self._codes or plain(code) in COMMON_CODES):
            return printable(code)[:60]
        return code if code and diagnosis.status is None and _is_exception(code) else None


@lru_cache(maxsize=1024)
def _explain(name: str, shown: str) -> None:
    """Once for each, so that whoever has the log can read a hash."""
    logger.info("In alerts and metrics, %s is called %s", printable(name), shown)
