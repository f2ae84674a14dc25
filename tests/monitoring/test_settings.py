import sys

import pytest
from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured

from scrapy_resilience import parsers
from scrapy_resilience.monitoring import Alerts, Metrics, Progress, Timeline
from scrapy_resilience.settings import SettingError


@pytest.mark.parametrize(
    ("extension", "name", "value"),
    [
        (Progress, "RESILIENCE_PROGRESS", "maybe"),
        *((Metrics, "RESILIENCE_METRICS_PORT", v) for v in ("http", 70000, -1, True, [9, 1], 1.5)),
        (Metrics, "RESILIENCE_METRICS_HOST", ""),
        (Metrics, "RESILIENCE_METRICS_LINGER", -1),
        (Alerts, "RESILIENCE_WEBHOOK_URL", "hooks.example/s3cret"),
        (Alerts, "RESILIENCE_WEBHOOK_URL", "file:///s3cret"),
        (Alerts, "RESILIENCE_WEBHOOK_URL", "https://hooks.example:s3cret/"),
        (Alerts, "RESILIENCE_WEBHOOK_URL", ["https://hooks.example/s3cret"]),
    ],
)
def test_a_wrong_value_is_named_and_a_secret_is_not(extension, name, value):
    with pytest.raises(SettingError, match=name) as error:
        extension.from_crawler(Crawler(Spider, {name: value}))
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("extension", "settings"),
    [
        (Metrics, {}),
        (Metrics, {"RESILIENCE_METRICS_PORT": ""}),
        (Alerts, {}),
        (Timeline, {"RESILIENCE_TIMELINE": False}),
        (Timeline, {"RESILIENCE_JOURNAL": None}),
        (Progress, {"RESILIENCE_PROGRESS": "False"}),
    ],
)
def test_off(extension, settings):
    with pytest.raises(NotConfigured):
        extension.from_crawler(Crawler(Spider, settings))


def test_ports_as_the_command_line_gives_them():
    assert list(parsers.ports("9410")) == [9410]
    assert list(parsers.ports("9410, 9411")) == list(parsers.ports([9410, 9411])) == [9410, 9411]


def test_a_missing_extra_is_named_with_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(SettingError, match=r'pip install "\.\[prometheus\]"'):
        Metrics.from_crawler(Crawler(Spider, {"RESILIENCE_METRICS_PORT": 9410}))
