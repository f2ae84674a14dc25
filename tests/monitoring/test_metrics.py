import contextlib
import json
import re
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.settings import Settings

from scrapy_resilience import Diagnosis, Kind
from scrapy_resilience.digests import digest
from scrapy_resilience.monitoring.forecast import Forecast
from scrapy_resilience.monitoring.instruments import PREFIX, Instruments
from scrapy_resilience.monitoring.survey import Overview, ScopeStatus
from scrapy_resilience.outbound import AllowList
from scrapy_resilience.policy.snapshot import Budget
from tests.crawl.servers import limited, spell, wait_for
from tests.harness import Pages, Reply, Site, crawl, free_port, start_crawl
from tests.harness.runner import ADDON, QUIET, start
from tests.monitoring.support import ROOT, problem, program
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time
SHIPPED = ROOT / "monitoring"


def fetch(port, path="/metrics"):
    with (
        contextlib.suppress(OSError),
        urlopen(f"http://127.0.0.1:{port}{path}", timeout=60) as page,
    ):
        return page.read().decode()
    return ""


def total(text, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == PREFIX + name and labels.items() <= sample.labels.items()
    )


@pytest.fixture
def prometheus(tmp_path):
    """A real Prometheus with the shipped configuration: its port, and the one that it scrapes."""
    port, target = free_port(), free_port()
    config = (SHIPPED / "prometheus.yml").read_text().replace("9410", str(target))
    config = config.replace("10s", "500ms").replace("alerts.yml", str(SHIPPED / "alerts.yml"))
    (tmp_path / "prometheus.yml").write_text(config)
    command = [
        program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(command) as server:
        yield port, target
        server.kill()


def query(port, expression):
    answer = fetch(port, f"/api/v1/query?{urlencode({'query': expression})}")
    found = json.loads(answer)["data"]["result"] if answer else []
    return [float(series["value"][1]) for series in found if series["value"][1] != "NaN"]


def rules(port):
    return json.loads(fetch(port, "/api/v1/rules"))["data"]["groups"][0]["rules"]


@pytest.mark.slow
@pytest.mark.real_time
def test_prometheus_scrapes_a_crawl_and_every_dashboard_query_has_data(serve, prometheus):
    port, target = prometheus
    limit = limited(Fixed(4, 1))

    def answer(hit):
        reply = limit(hit)
        return problem("OOPS", 500) if hit.index % 9 == 8 else reply

    site = serve(answer)
    run = start_crawl(urls=site.urls(800), settings={"RESILIENCE_METRICS_PORT": target})
    dashboard = json.loads((SHIPPED / "grafana-dashboard.json").read_text())
    expressions = {
        re.sub(r"\$job|\$spider", ".*", target["expr"]).replace("$__rate_interval", "1m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
    assert len(expressions) > 15
    run.until(lambda: query(port, f"sum(rate({PREFIX}retries_total[1m])) > 0"))
    for expression in expressions:
        run.until(lambda expression=expression: query(port, expression))
    assert query(port, f"{PREFIX}budget_limit") == [4]
    run.until(lambda: "unknown" not in {rule["health"] for rule in rules(port)})
    assert {rule["health"] for rule in rules(port)} == {"ok"}
    text = fetch(target)
    for name in re.findall(rf"{PREFIX}\w+", " ".join(rule["query"] for rule in rules(port))):
        assert f"\n{name}{{" in text
    for name in re.findall(rf"# TYPE {PREFIX}(\w+)", text):
        assert f"`{name}`" in (ROOT / "docs/monitoring.md").read_text()
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)
    run.interrupt().wait()


def test_promtool_accepts_the_rules_and_they_fire_only_on_trouble():
    for arguments in (
        ["check", "config", SHIPPED / "prometheus.yml"],
        ["test", "rules", ROOT / "tests/monitoring/alerts_test.yml"],
    ):
        subprocess.run([program("promtool"), *arguments], check=True)


def test_the_last_scrape_has_the_final_counts_and_no_credential(serve):
    key, port, text = "k3y0123456789abcdef", free_port(), ""
    first = {"/page/0": problem(f"BAD_{key}"), "/page/1": 500}
    closed = spell(5, 50, wait_for(50))
    site = serve(lambda hit: closed(hit) or (first.get(hit.path) if hit.attempt == 1 else None))
    urls = [{"url": url, "headers": {"X-Api-Key": key}} for url in site.urls(30)]
    run = start_crawl(urls=urls, settings={"RESILIENCE_METRICS_PORT": port})
    while 'running{spider="pages"} 0' not in text:
        run.after(15)
        text = fetch(port)
    result = run.wait(timeout=1)
    assert f"Metrics are at http://127.0.0.1:{port}/metrics" in result.log
    assert total(text, "responses_total", kind="ok", code="200") == len(site.answered(200)) >= 29
    assert total(text, "responses_total", kind="rate_limited", code="429") == len(
        site.answered(429)
    )
    assert total(text, "responses_total", code="400") == 1
    assert total(text, "latency_seconds_count") == len(site.hits)
    assert total(text, "retries_total") == result.stats["retry/count"] >= 2
    assert total(text, "lost_requests_total", outcome="failed") == 1
    assert total(text, "wait_seconds_total") > 45
    assert key not in text


def test_ctrl_c_ends_the_wait_for_a_last_scrape(serve):
    port, site = free_port(), serve(lambda hit: Reply(delay=130))
    settings = {"RESILIENCE_METRICS_PORT": port, "RESILIENCE_METRICS_LINGER": 600}
    run = start_crawl(urls=site.urls(1), settings=settings)
    for _ in range(2):
        run.after(60)
        assert fetch(port)
    assert run.until("for a last scrape").interrupt().wait(timeout=1).reason == "finished"


def run_two(files, settings, urls):
    process = AsyncCrawlerProcess(settings)
    for own in urls:
        process.crawl(Pages, urls=own)
    process.start()


def test_two_crawlers_in_one_process_share_a_port(serve):
    port, quick = free_port(), serve()
    waiting = serve(lambda hit: wait_for(600) if hit.index else None)
    settings = {**QUIET, **ADDON, "RESILIENCE_METRICS_PORT": port}
    run = start(run_two, settings, [quick.urls(3), waiting.urls(5)])
    # One has ended, and the other's wait is counted while it lasts.
    run.after(60)
    text = fetch(port)
    assert (total(text, "running"), round(total(text, "wait_seconds_total"), -1)) == (1, 60)
    counts = [total(text, "responses_total", kind="ok", spider=s) for s in ("pages", "pages#2")]
    assert sorted(counts) == [1, 3]
    assert text.count(f"# TYPE {PREFIX}responses_total") == 1
    assert "ERROR" not in run.interrupt().wait().log


def test_a_port_in_use_is_one_clear_error_and_the_crawl_goes_on(serve, request):
    site, squatter = serve(), Site()
    request.addfinalizer(squatter.stop)
    port = squatter.server_port
    result = crawl(urls=site.urls(3), settings={"RESILIENCE_METRICS_PORT": port})
    assert f"port {port}: Address already in use" in result.log
    assert (len(result.urls), result.stats["log_count/ERROR"]) == (3, 1)
    assert "Traceback" not in result.log
    ports = [port, port + 50]
    result = crawl(urls=site.urls(1), settings={"RESILIENCE_METRICS_PORT": ports})
    assert port < int(re.search(r"Metrics are at http://127.0.0.1:(\d+)", result.log)[1])


def status(name, budget=None):
    breaker = "closed" if budget else "open"
    found = Forecast(
        breaker=breaker, probe_at=None, budget=budget, finish_at=None, shortfall=None, last_sent=0
    )
    return ScopeStatus(name=name, waiting=1, paused=True, cause="", conclusion="", forecast=found)


def test_labels_stay_bounded_over_10_000_hosts_and_invented_codes():
    rules = {f"E{first}": "permanent" for first in range(0, 10_000, 50)}
    instruments, series = Instruments(AllowList(Settings({"RESILIENCE_RULES": rules}))), {}

    def scrape():
        for family in instruments.collect():
            series.update({(s.name, *s.labels.values()): s.value for s in family.samples})

    for first in range(0, 10_000, 50):
        hosts = [status(f"https://host{n}.example") for n in range(first, first + 50)]
        for host in hosts:
            instruments.breaker_changed(host.name, "open")
        instruments.surveyed(Overview(0, hosts))
        invented = Diagnosis(kind=Kind.PERMANENT, status=400 + first // 50 % 600, code=f"E{first}")
        instruments.diagnosed(invented, 0.1)
        if first % 500 == 0:
            scrape()
    instruments.surveyed(Overview(0, [status("https://api on /k3y", Budget(remaining=7, limit=9))]))
    scrape()
    assert len([key for key in series if not key[0].endswith("_created")]) < 250
    assert series[f"{PREFIX}breakers", "open"] == 10_000
    assert series[f"{PREFIX}budget_remaining", f"https://api on {digest('/k3y')}"] == 7
    assert sum(n for key, n in series.items() if key[0] == f"{PREFIX}responses_total") == 200
