"""The preflight's settings, read and checked once."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.settings import BaseSettings
from w3lib.url import safe_url_string

from scrapy_resilience import settings as table
from scrapy_resilience.journal.config import masked_names
from scrapy_resilience.journal.sources import setting_fields
from scrapy_resilience.lists import read_list
from scrapy_resilience.masking.fields import Field
from scrapy_resilience.origins import parse_host
from scrapy_resilience.settings import SettingError

MAX_TARGETS = 1000


class Thresholds(NamedTuple):
    critical_below: float = table.PREFLIGHT_CRITICAL_BELOW.default
    degraded_below: float = table.PREFLIGHT_DEGRADED_BELOW.default
    slow_ms: float = table.PREFLIGHT_SLOW_MS.default


class PreflightConfig(NamedTuple):
    targets: tuple[str, ...]
    probes: int
    timeout: float
    deadline: float
    thresholds: Thresholds
    wait: float
    #: What the project allows itself: requests at a time to a host, and seconds between them.
    concurrency: int
    delay: float
    #: The settings' credentials, which may stand anywhere in a target's URL.
    secrets: tuple[Field, ...] = ()
    #: By target, the spider's own request, if the targets are its start URLs.
    requests: Mapping[str, Request] = {}

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> PreflightConfig:
        thresholds = Thresholds(
            critical_below=table.PREFLIGHT_CRITICAL_BELOW.read(settings),
            degraded_below=table.PREFLIGHT_DEGRADED_BELOW.read(settings),
            slow_ms=table.PREFLIGHT_SLOW_MS.read(settings),
        )
        fields = setting_fields(settings, masked_names(settings))
        if thresholds.critical_below > thresholds.degraded_below:
            raise SettingError(
                "RESILIENCE_PREFLIGHT_CRITICAL_BELOW is wrong: it is above "
                f"RESILIENCE_PREFLIGHT_DEGRADED_BELOW ({thresholds.degraded_below:g})"
            )
        return cls(
            targets=table.PREFLIGHT.read_with(
                settings, lambda value: few_enough(read_list(value, parse_target, "URLs"))
            ),
            probes=int(table.PREFLIGHT_PROBES.read(settings)),
            timeout=table.PREFLIGHT_TIMEOUT.read(settings),
            deadline=table.PREFLIGHT_DEADLINE.read(settings),
            thresholds=thresholds,
            wait=table.PREFLIGHT_WAIT.read(settings),
            concurrency=max(1, settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")),
            delay=settings.getfloat("DOWNLOAD_DELAY"),
            secrets=tuple(field for field in fields if field.distinctive),
        )


def few_enough(targets: list[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(targets))
    if len(distinct) > MAX_TARGETS:
        raise ValueError(f"{len(distinct)} targets are more than {MAX_TARGETS}; give a sample")
    return distinct


def parse_target(text: str) -> str:
    """Read one entry of a list. The errors quote none of it, since it may hold a key."""
    url = text if re.match(r"[A-Za-z][\w+.-]*:/", text) else f"http://{text.removeprefix('//')}"
    try:
        parts = urlsplit(url)
        host = parse_host(parts.netloc)
        readable = host and "*" not in host[1] and parts.port != 0
        # Without a scheme, a single word is a column's heading sooner than a host.
        is_word = url != text and not re.search(r"[.:]|^localhost$", parts.netloc)
        if parts.scheme in ("http", "https") and readable and not is_word:
            if re.search(r"[\s,;]https?://|[\t\ufffd]", url.partition("?")[0]):
                raise ValueError
            return safe_url_string(url)
    except ValueError:
        pass
    raise ValueError("expected one http:// or https:// URL, or host:port")
