import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.http import HtmlResponse
from scrapy.settings import Settings

from scrapy_resilience import Diagnosis, Kind, RateLimit, diagnose
from scrapy_resilience.preflight import report
from scrapy_resilience.preflight.config import PreflightConfig, Thresholds, parse_target
from scrapy_resilience.preflight.probes import Probe, plan
from scrapy_resilience.preflight.verdict import Probation, judge
from scrapy_resilience.preflight.walls import behind_wall
from scrapy_resilience.proxies.proxy import Proxy
from scrapy_resilience.settings import ALL, SettingError

DOCS = Path(__file__).parents[2] / "docs"
URL = "http://site.test/"
SETTINGS = [setting.name for setting in ALL if "PREFLIGHT" in setting.name]
POOL_SETTINGS = [setting.name for setting in ALL if "PROX" in setting.name]


def answers(count, kind=Kind.OK, latency=0.1, **details):
    diagnosis = Diagnosis(kind=kind, **details)
    return [Probe(URL, sent=True, diagnosis=diagnosis, latency=latency) for _ in range(count)]


@pytest.mark.parametrize(
    ("probes", "expected"),
    [
        (answers(9) + answers(1, Kind.TRANSIENT), ("HEALTHY", 16, 1, 10, 2)),
        (answers(3, latency=2), ("HEALTHY", 16, 1, 10, 2)),
        (answers(19) + answers(1, latency=9), ("HEALTHY", 16, 1, 10, 2)),
        ([*answers(1), Probe(URL)], ("HEALTHY", 16, 1, 10, 2)),
        (answers(18) + answers(2, latency=8), ("DEGRADED", 4, 2, 30, 3)),
        (answers(8) + answers(1, Kind.BLOCKED), ("DEGRADED", 8, 2, 30, 3)),
        ([*answers(1), Probe(URL, sent=True)], ("DEGRADED", 8, 2, 30, 3)),
        (answers(2) + answers(1, Kind.TRANSIENT, retry_after=7.5), ("DEGRADED", 8, 8, 30, 3)),
        (answers(49) + answers(51, Kind.AUTH), ("CRITICAL", 1, 5, 60, 5)),
        (answers(99) + answers(1, Kind.RATE_LIMITED, retry_after=2), ("CRITICAL", 1, 5, 60, 5)),
        (answers(99) + answers(1, Kind.QUOTA, retry_after=600), ("CRITICAL", 1, 600, 600, 5)),
        ([Probe(URL)], ("CRITICAL", 1, 5, 60, 5)),
        (answers(3, rate_limit=RateLimit(30, 27, 1, window=1)), ("HEALTHY", 3, 1, 10, 2)),
        (answers(3, rate_limit=RateLimit(5000, 4997, 3600)), ("HEALTHY", 16, 1, 10, 2)),
    ],
)
def test_the_table_of_verdicts(probes, expected):
    v = judge(probes, Thresholds(), 16)
    assert (v.status, v.concurrency, v.backoff_start, v.backoff_cap, v.retries) == expected


def test_thresholds_are_settings():
    chosen = {"CRITICAL_BELOW": "0.1", "DEGRADED_BELOW": "0.2", "SLOW_MS": "5000"}
    settings = Settings({f"RESILIENCE_PREFLIGHT_{name}": value for name, value in chosen.items()})
    thresholds = PreflightConfig.from_settings(settings).thresholds
    assert judge(answers(1, latency=4) + answers(3, Kind.AUTH), thresholds, 8).status == "HEALTHY"


@pytest.mark.parametrize("name", SETTINGS)
def test_a_wrong_setting_is_named(name):
    with pytest.raises(SettingError, match=f"{name} is wrong"):
        PreflightConfig.from_settings(Settings({name: -1}))


def test_latency_figures():
    probes = [probe for n in range(1, 101) for probe in answers(1, latency=n / 1000)]
    chosen = PreflightConfig.from_settings(Settings({"RESILIENCE_PREFLIGHT": [URL]}))
    latency = report.document(probes, [], chosen, 1)["latency_ms"]
    assert latency == {"mean": 50.5, "p50": 50, "p95": 95, "p99": 99}


def test_the_docs_name_every_field_and_setting():
    chosen = PreflightConfig.from_settings(Settings({"RESILIENCE_PREFLIGHT": [URL]}))
    probes = answers(1, rate_limit=RateLimit(2, 1, 1))
    document = report.document(probes, [Proxy("http://gate.test:1")], chosen, 1)
    fields = re.findall(r"'(\w+)':", repr(document))
    text = (DOCS / "preflight.md").read_text() + (DOCS / "settings.md").read_text()
    names = [*fields, *SETTINGS, *POOL_SETTINGS]
    assert [name for name in names if f"`{name}`" not in text] == []


@given(st.integers(1, 30), st.integers(0, 250), st.integers(1, 5))
def test_a_plan_tries_every_target_and_proxy_in_time(targets, proxies, each):
    urls, pool = [f"{URL}{n}" for n in range(targets)], [Proxy(str(n)) for n in range(proxies)]
    probes = plan(urls, pool, each, delay=0, room=3)
    by_target, by_proxy = Counter(p.target for p in probes), Counter(p.proxy for p in probes)
    assert min(by_target[url] for url in urls) >= each
    assert max(by_target.values()) <= max(10, each + proxies / targets + 1)
    assert (len(by_proxy), len(set(by_proxy.values()))) == (proxies or 1, 1)
    assert max(probe.offset for probe in probes) <= 3 + 1e-9


@pytest.mark.parametrize(("delay", "offsets"), [(0, [0, 0.25, 0.5]), (2, [0, 2]), (30, [0])])
def test_a_targets_probes_keep_the_download_delay(delay, offsets):
    assert [probe.offset for probe in plan([URL], [], 3, delay=delay, room=3)] == offsets


def test_a_crawl_proves_itself_by_a_run_of_good_answers():
    probation = Probation(judge(answers(3, latency=3), Thresholds(), 8), Thresholds())
    assert not any(probation.proves_healthy(n % 4 > 0, 0.1) for n in range(100))
    assert not any(probation.proves_healthy(True, 9) for _ in range(100))
    assert [probation.proves_healthy(True, 3) for _ in range(45)].count(True) == 2


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("site.test:8080/a", "http://site.test:8080/a"),
        ("localhost/a", "http://localhost/a"),
        ("HTTPS://site.test/ä b", "https://site.test/%C3%A4%20b"),
        ("http://[::1]:81/?next=a,http://b", "http://[::1]:81/?next=a,http://b"),
    ],
)
def test_targets(text, url):
    assert parse_target(text) == url


@pytest.mark.parametrize(
    "text",
    ["url", "http://", "http:/a.test", "ftp://a.test", "a.test:x", "http://a.test/ http://b.test"],
)
def test_what_is_no_target(text):
    with pytest.raises(ValueError, match="expected one http"):
        parse_target(text)


def test_a_configured_key_is_masked_in_a_targets_path():
    target = "https://api.test/v6/hunter22abc/latest?token=f00dFace99"
    settings = Settings({"RESILIENCE_PREFLIGHT": [target], "RATES_API_KEY": "hunter22abc"})
    document = report.document([], [], PreflightConfig.from_settings(settings), 1)
    assert document["targets"][0]["url"] == "https://api.test/v6/***/latest?token=***"


FORM = '<form><input name="user"><input type="password" name="pass"></form>'
MENU = '<a href="/x">x</a>' * 20


@pytest.mark.parametrize(
    ("target", "landed", "body", "code"),
    [
        ("account", "users/sign_in?next=/account", "", "login wall"),
        ("account", "account", FORM, "login wall"),
        ("account", "gate", f"<title>Sign in | Shop</title>{MENU}{FORM}", "login wall"),
        ("", "maintenance.html", "", "maintenance page"),
        ("", "blocked", "", "block page"),
        ("login", "en/login", FORM, None),
        ("", "", f"<title>Shop</title>{FORM}{MENU}", None),
        ("help", "docs/login", "<h1>How to log in</h1>", None),
    ],
)
def test_walls(target, landed, body, code):
    response = HtmlResponse(URL + landed, body=body.encode())
    found = behind_wall(URL + target, response, diagnose(response))
    assert (found.code, found.kind is Kind.OK) == (code, code is None)
