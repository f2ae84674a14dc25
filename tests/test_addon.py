"""The one settings line, the same by hand, and settings that are wrong."""

import re
from pathlib import Path

import pytest
from scrapy.settings import Settings

import scrapy_resilience
from scrapy_resilience import Addon
from scrapy_resilience.settings import LIMITS, SettingError
from tests.crawl.servers import QUICK, limited
from tests.harness import crawl
from worlds.limiters import Fixed

ROOT = Path(__file__).parent.parent
STOCK_RETRIES = "scrapy.downloadermiddlewares.retry.RetryMiddleware"


def with_addon(**values):
    settings = Settings(values)
    Addon().update_settings(settings)
    return settings


def manual_setup():
    """The settings that the docs give for listing the components by hand."""
    page = (ROOT / "docs/settings.md").read_text()
    names = {}
    exec(re.search(r"## Without the add-on.*?```python\n(.*?)```", page, re.DOTALL)[1], {}, names)
    return names


def test_the_addon_equals_the_documented_manual_setup():
    settings, manual = with_addon(), manual_setup()
    plain = Settings().copy_to_dict()
    assert {k: v for k, v in settings.copy_to_dict().items() if v != plain[k]} == manual


@pytest.mark.virtual_time
def test_the_manual_setup_works(serve):
    site = serve(limited(Fixed(10, 1)))
    assert len(crawl(urls=site.urls(25), settings={"ADDONS": {}, **manual_setup()}).urls) == 25
    assert not site.answered(429)


@pytest.mark.parametrize(
    "key",
    [
        "scrapy_resilience.RateLimitMiddleware",
        "scrapy_resilience.crawl.middlewares.RateLimitMiddleware",
        scrapy_resilience.RateLimitMiddleware,
    ],
)
@pytest.mark.parametrize("position", [None, 940])
def test_a_position_that_the_user_gave_wins(key, position):
    middlewares = with_addon(DOWNLOADER_MIDDLEWARES={key: position})["DOWNLOADER_MIDDLEWARES"]
    assert [value for name, value in middlewares.items() if "RateLimit" in str(name)] == [position]


def test_turning_our_retries_off_leaves_scrapys_on():
    settings = with_addon(DOWNLOADER_MIDDLEWARES={"scrapy_resilience.RetryMiddleware": None})
    assert STOCK_RETRIES not in settings["DOWNLOADER_MIDDLEWARES"]


@pytest.mark.parametrize(
    "off",
    [
        {"DOWNLOADER_MIDDLEWARES": {"scrapy_resilience.RateLimitMiddleware": None}},
        {"DOWNLOADER_MIDDLEWARES": {"scrapy_resilience.ProblemDetailsMiddleware": None}},
        {"DOWNLOADER_MIDDLEWARES": {"scrapy_resilience.RetryMiddleware": None}},
        {"EXTENSIONS": {"scrapy_resilience.CircuitBreaker": None}},
        {"EXTENSIONS": {"scrapy_resilience.Journal": None}},
    ],
    ids=str,
)
@pytest.mark.virtual_time
def test_each_component_can_be_turned_off_alone(serve, off):
    failures = {"/page/3": 429, "/page/5": 500}
    site = serve(lambda hit: failures.get(hit.path) if hit.attempt == 1 else None)
    result = crawl(urls=site.urls(20), settings=QUICK | off)
    assert result.urls == sorted(site.urls(20))
    assert "log_count/ERROR" not in result.stats


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RESILIENCE_RULES", {"X": "sometimes"}),
        ("RESILIENCE_RULES", "not json"),
        ("RESILIENCE_LIMITS", {"example.com": "fast"}),
        ("RESILIENCE_LIMITS", {"example.com": "0/hour"}),
        ("RESILIENCE_LIMITS", "500/hour"),
        ("RESILIENCE_RESERVE", 1),
        ("RESILIENCE_RESERVE", "-0.1"),
        ("RESILIENCE_PACING", "quick"),
        ("RESILIENCE_MAX_WAIT", "nan"),
        ("RESILIENCE_GIVE_UP_AFTER", "soon"),
        ("RESILIENCE_IDEMPOTENT_METHODS", "GET POST"),
        ("RESILIENCE_BREAKER_FAILURES", 0),
        ("RESILIENCE_REQUEST_ID_FIELD", True),
    ],
)
def test_a_wrong_value_is_named(name, value):
    with pytest.raises(SettingError, match=name):
        with_addon(**{name: value})


@pytest.mark.parametrize(
    ("text", "windows"),
    [
        ("500/hour", [(500, 3600)]),
        ("40 per 10 Seconds", [(40, 10)]),
        ("10/s; 1000/day", [(10, 1), (1000, 86400)]),
        (["5/2m", "9/1.5s"], [(5, 120), (9, 1.5)]),
    ],
)
def test_limits_are_read_as_people_write_them(text, windows):
    limits = LIMITS.read(Settings({LIMITS.name: {"host": text}}))
    assert [(w.limit, w.length) for w in limits.exact("https://host")] == windows
