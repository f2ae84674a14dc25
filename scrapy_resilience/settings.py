"""Every setting of the add-on, with its default and its parser. docs/settings.md describes them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg
from scrapy.utils.project import data_path

from scrapy_resilience import parsers as parse
from scrapy_resilience.diagnosis import Rules
from scrapy_resilience.diagnosis.repeat import Repeats
from scrapy_resilience.policy.backoff import Backoff
from scrapy_resilience.policy.rules import ScopeRules

T = TypeVar("T")
U = TypeVar("U")


class SettingError(ValueError):
    """A setting has a value that the add-on cannot use."""


@dataclass(frozen=True, slots=True)
class Setting(Generic[T]):
    name: str
    default: Any
    parser: Callable[[Any], T]

    def read(self, settings: BaseSettings) -> T:
        return self.read_with(settings, self.parser)

    def read_with(self, settings: BaseSettings, parser: Callable[[Any], U]) -> U:
        try:
            if isinstance(self.default, dict):
                return parser(settings.getdict(self.name))
            if isinstance(self.default, list):
                return parser(settings.getlist(self.name, self.default))
            # None turns a switch off, and leaves any other setting at its default.
            given = self.name in settings and (
                self.default is True or settings[self.name] is not None
            )
            return parser(settings[self.name] if given else self.default)
        except (TypeError, ValueError) as error:
            raise SettingError(f"{self.name} is wrong: {error}") from None

    def is_set(self, settings: BaseSettings) -> bool:
        return set_by_user(settings, self.name)


LIMITS = Setting("RESILIENCE_LIMITS", {}, parse.limits)
KEYS = Setting("RESILIENCE_KEYS", {}, parse.key_sets)
RESERVE = Setting("RESILIENCE_RESERVE", 0, parse.number(below=1))
PACING = Setting("RESILIENCE_PACING", "adaptive", parse.one_of("adaptive", "even"))
MAX_WAIT = Setting("RESILIENCE_MAX_WAIT", 3900, parse.number())
CRAWL_DELAY = Setting("RESILIENCE_CRAWL_DELAY", False, parse.switch)
MEMORY = Setting("RESILIENCE_MEMORY", True, parse.switch)

RULES = Setting("RESILIENCE_RULES", {}, Rules)
IDEMPOTENT_METHODS = Setting(
    "RESILIENCE_IDEMPOTENT_METHODS",
    ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "PROPFIND", "REPORT", "SEARCH", "QUERY"],
    parse.methods,
)
STRICT_POSTS = Setting("RESILIENCE_STRICT_POSTS", False, parse.switch)
BACKOFF_START = Setting("RESILIENCE_BACKOFF_START", 1, parse.number())
BACKOFF_CAP = Setting("RESILIENCE_BACKOFF_CAP", 30, parse.number())
TIME_BUDGET = Setting("RESILIENCE_TIME_BUDGET", 0, parse.number())
BREAKER_FAILURES = Setting("RESILIENCE_BREAKER_FAILURES", 5, parse.number(1))
BREAKER_PAUSE = Setting("RESILIENCE_BREAKER_PAUSE", 1, parse.number(0.001))
GIVE_UP_AFTER = Setting("RESILIENCE_GIVE_UP_AFTER", 900, parse.number())

JOURNAL = Setting("RESILIENCE_JOURNAL", True, parse.folder)
JOURNAL_MASK = Setting("RESILIENCE_JOURNAL_MASK", {}, parse.mask)
RECURRING_JOB = Setting("RESILIENCE_RECURRING_JOB", False, parse.switch)
TIMELINE = Setting("RESILIENCE_TIMELINE", True, parse.switch)
REQUEST_ID_FIELD = Setting("RESILIENCE_REQUEST_ID_FIELD", None, parse.text)

PROGRESS = Setting("RESILIENCE_PROGRESS", True, parse.switch)
METRICS_PORT = Setting("RESILIENCE_METRICS_PORT", None, parse.ports)
METRICS_HOST = Setting("RESILIENCE_METRICS_HOST", "127.0.0.1", parse.address)
METRICS_LINGER = Setting("RESILIENCE_METRICS_LINGER", 20, parse.number())
WEBHOOK_URL = Setting("RESILIENCE_WEBHOOK_URL", None, parse.webhook)

PREFLIGHT = Setting("RESILIENCE_PREFLIGHT", None, parse.as_given)
PREFLIGHT_PROBES = Setting("RESILIENCE_PREFLIGHT_PROBES", 3, parse.number(1, 101))
PREFLIGHT_TIMEOUT = Setting("RESILIENCE_PREFLIGHT_TIMEOUT", 5, parse.number(0.01, 86400))
PREFLIGHT_DEADLINE = Setting("RESILIENCE_PREFLIGHT_DEADLINE", 10, parse.number(0.1, 86400))
PREFLIGHT_CRITICAL_BELOW = Setting("RESILIENCE_PREFLIGHT_CRITICAL_BELOW", 0.5, parse.share)
PREFLIGHT_DEGRADED_BELOW = Setting("RESILIENCE_PREFLIGHT_DEGRADED_BELOW", 0.9, parse.share)
PREFLIGHT_SLOW_MS = Setting("RESILIENCE_PREFLIGHT_SLOW_MS", 2000, parse.number())
PREFLIGHT_WAIT = Setting("RESILIENCE_PREFLIGHT_WAIT", 0, parse.number())

PROXIES = Setting("RESILIENCE_PROXIES", None, parse.as_given)
PROXY_MOVES = Setting("RESILIENCE_PROXY_MOVES", 5, parse.number())
PROXY_BUDGET = Setting("RESILIENCE_PROXY_BUDGET", "shared", parse.one_of("shared", "per_address"))

REDIS_URL = Setting("RESILIENCE_REDIS_URL", None, parse.text)
REDIS_PREFIX = Setting("RESILIENCE_REDIS_PREFIX", "resilience", parse.text)

ALL: list[Setting[Any]] = [value for value in list(vars().values()) if isinstance(value, Setting)]
DATA_FOLDER = "resilience"


def set_by_user(settings: BaseSettings, name: str) -> bool:
    return (settings.getpriority(name) or 0) > 0


def check(settings: BaseSettings) -> None:
    """Raise SettingError for the first setting that is wrong."""
    for setting in ALL:
        setting.read(settings)


def scope_rules(settings: BaseSettings) -> ScopeRules:
    pause, max_wait = BREAKER_PAUSE.read(settings), MAX_WAIT.read(settings)
    patience = GIVE_UP_AFTER.read(settings)
    return ScopeRules(
        max_wait=max_wait,
        reserve=RESERVE.read(settings),
        even=PACING.read(settings) == "even",
        failures=int(BREAKER_FAILURES.read(settings)),
        pauses=Backoff(pause, max(pause, 60.0), 1.6),
        outage_patience=patience,
        ban_patience=patience if GIVE_UP_AFTER.is_set(settings) else max(patience, max_wait),
    )


def backoff(settings: BaseSettings) -> Backoff:
    return Backoff(BACKOFF_START.read(settings), BACKOFF_CAP.read(settings))


def repeats(settings: BaseSettings) -> Repeats:
    return Repeats(IDEMPOTENT_METHODS.read(settings), strict=STRICT_POSTS.read(settings))


def journal_folder(settings: BaseSettings) -> Path | None:
    """The folder that ``RESILIENCE_JOURNAL`` names, or None if the journal is off."""
    folder = JOURNAL.read(settings)
    if folder is not True:
        return folder or None
    try:
        return Path(data_path(DATA_FOLDER)).absolute()
    except (NotConfigured, OSError):  # There is no scrapy.cfg, or its disk is read-only.
        return (Path(closest_scrapy_cfg()).parent / ".scrapy" / DATA_FOLDER).absolute()
