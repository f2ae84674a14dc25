"""Several workers, one real Redis."""

import signal
import time

import pytest

from scrapy_resilience.crawl.attempt import Attempt
from scrapy_resilience.crawl.controller import Controller
from scrapy_resilience.fleet.extension import CLAIM_TIMEOUT, Fleet
from tests.crawl.servers import QUICK, limited, lines, spell, wait_for
from tests.fleet.conftest import PASSWORD
from tests.harness import HANG, Pages, Reply, crawl, free_port, scrapy_command, start_crawl
from tests.harness.runner import FAILED_START
from worlds.limiters import Fixed

#: Commands that only a running crawl needs, so the start has to try them.
NEEDED_LATER = ("xread", "zadd", "zremrangebyscore")


def start_workers(site, count, each, settings):
    """Worker N fetches /page/N?..., so that all share one route."""
    shares = [[f"{site.url}/page/{n}?{page}" for page in range(each)] for n in range(count)]
    return [start_crawl(urls=urls, settings=settings) for urls in shares]


@pytest.mark.slow
def test_workers_share_one_budget(serve, server):
    site = serve(limited(Fixed(24, 2)))
    results = [run.wait() for run in start_workers(site, 3, 24, server.settings)]
    assert [len(result.urls) for result in results] == [24] * 3
    # What a worker sends before its first answer is not claimed: one request, or two if it is slow.
    assert len(site.answered(429)) <= 4
    assert not any(lines(result, "WARNING") for result in results)


@pytest.mark.slow
def test_no_worker_starves_on_a_small_budget(serve, server):
    site = serve(lambda hit: Reply(delay=0.02))
    settings = {**server.settings, "RESILIENCE_LIMITS": {"127.0.0.1": "1/0.1s"}}
    runs = start_workers(site, 3, 200, settings)
    for run in runs:
        run.until(lambda run=run: "Spider opened" in run.log)
    begin = len(site.hits) + 5
    runs[0].until(lambda: min(map([hit.path[6] for hit in site.hits[begin:]].count, "012")) >= 5)
    assert len(site.hits) - begin < 150
    [run.interrupt() for run in runs], [run.wait() for run in runs]


@pytest.mark.slow
def test_without_redis_workers_on_one_key_still_lose_nothing(serve):
    site = serve(limited(Fixed(12, 1)))
    assert [len(run.wait().urls) for run in start_workers(site, 3, 10, {})] == [10] * 3


@pytest.mark.parametrize("meta", [{}, {"resilience_scope": "shop"}], ids=["origin", "named scope"])
def test_a_worker_that_starts_later_honours_the_wait(serve, server, meta):
    site = serve(lambda hit: wait_for(600))
    urls = [{"url": url, "meta": meta} for url in site.urls(3)]
    first = start_crawl(urls=urls[:1], settings=server.settings)
    first.until(lambda: " waits " in first.log).interrupt().wait()
    before = len(site.hits)
    server.client.delete("resilience:events:1")  # as if a busy scope had pushed the refusal out
    start_crawl(urls=urls, settings=server.settings).until(" waits ").interrupt().wait()
    assert len(site.hits) == before


def test_a_prefix_keeps_fleets_apart(serve, server):
    site = serve(lambda hit: wait_for(600))
    first = start_crawl(urls=site.urls(1), settings=server.settings)
    first.until(lambda: " waits " in first.log).interrupt().wait()
    site.answer = lambda hit: None
    other = {**server.settings, "RESILIENCE_REDIS_PREFIX": "other"}
    assert len(crawl(urls=site.urls(3), settings=other).urls) == 3


def test_a_quota_spent_earlier_does_not_stop_a_new_run(serve, server):
    site = serve(lambda hit: wait_for(86400))
    assert crawl(urls=site.urls(1), settings=server.settings).reason == "quota_exhausted"
    site.answer = lambda hit: None
    assert len(crawl(urls=site.urls(3), settings=server.settings).urls) == 3


@pytest.mark.slow
def test_one_worker_probes_an_open_breaker_for_all(serve, server):
    site = serve(lambda hit: Reply(delay=0.5))
    settings = {**server.settings, **QUICK, "RESILIENCE_BREAKER_PAUSE": 0.3}
    runs = start_workers(site, 3, 100, settings)
    runs[0].until(lambda: {hit.path[6] for hit in site.hits[20:]} == set("012"))
    with site.lock:
        site.answer = spell(len(site.hits), 3.2, 500)
    assert [len(run.wait().urls) for run in runs] == [100] * 3
    failed = site.answered(500)
    first_of_each = {hit.path[6]: hit.time for hit in reversed(failed)}
    begin = max(first_of_each.values()) + 0.7
    # One breaker sends about five probes in this time, and three about fifteen.
    assert sum(begin < hit.time < begin + 2.3 for hit in failed) <= 10


@pytest.mark.slow
def test_a_killed_workers_permits_come_back(serve, server):
    answer = limited(Fixed(10, 1))

    def hangs_for_the_first_worker(hit):
        reply = answer(hit)
        return HANG if hit.path.startswith("/page/0") and hit.index else reply

    site = serve(hangs_for_the_first_worker)
    [doomed] = start_workers(site, 1, 20, server.settings)
    doomed.until(lambda: len(site.hits) >= 9).interrupt(signal.SIGKILL).wait()
    assert len(crawl(urls=site.urls(16)[1:], settings=server.settings).urls) == 15


@pytest.mark.slow
def test_workers_carry_on_while_redis_is_away_and_rejoin(serve, server):
    site = serve(limited(Fixed(10, 1)))
    runs = start_workers(site, 2, 120, server.settings)
    runs[0].until(lambda: {hit.path[6] for hit in site.hits} == set("01"))
    server.stop()
    gone_at = len(site.hits)
    runs[0].until(lambda: len(site.hits) > gone_at + 15)
    server.start()
    for run in runs:
        run.until(lambda run=run: "rejoined" in run.log)
    site.answer = limited(Fixed(1000, 1))  # the rest was only to keep both running until now
    for result in [run.wait() for run in runs]:
        assert len(result.urls) == 120
        assert len(lines(result, "WARNING", "Redis is away")) == 1
        assert len(lines(result, "INFO", "rejoined")) == 1
        assert PASSWORD not in result.log
    assert any(b'"claim"' in event for event in server.events())


@pytest.mark.slow
def test_a_frozen_redis_does_not_stall_the_crawl(serve, server):
    counted = limited(Fixed(10, 1))

    def answer(hit):
        if hit.index == 5:
            server.process.send_signal(signal.SIGSTOP)
        return counted(hit)

    [run] = start_workers(serve(answer), 1, 20, server.settings)
    result = run.wait()
    assert (len(result.urls), len(lines(result, "WARNING", "Redis is away"))) == (20, 1)


class Blocks(Pages):
    def parse(self, response):
        if response.url.endswith("/9"):
            fleet = self.crawler.get_extension(Fleet)
            attempt = Attempt(
                response.request, Controller.of(self.crawler).place_of(response.request)
            )
            fleet.claim(attempt, lambda: False)  # held back, as a lone worker's claims are
            time.sleep(CLAIM_TIMEOUT + 0.1)
        yield from super().parse(response)


@pytest.mark.slow
def test_neither_a_slow_callback_nor_a_urls_options_pass_for_an_outage(serve, server):
    url = f"{server.url}?decode_responses=True&protocol=3&socket_timeout=0.1"
    site = serve(limited(Fixed(1000, 60)))
    result = crawl(Blocks, {"RESILIENCE_REDIS_URL": url}, urls=site.urls(30))
    assert (len(result.urls), lines(result, "WARNING")) == (30, [])


def test_redis_is_left_alone_where_no_limit_is_known(serve, server):
    assert len(crawl(urls=serve().urls(50), settings=server.settings).urls) == 50
    assert server.events() == [b""]  # the worker's joining


@pytest.mark.slow
def test_keys_expire_and_hold_no_credentials(serve, server):
    secret = "sunflower"
    headers = {"Retry-After": 2, "X-RateLimit-Bucket": secret, "RateLimit": f'"{secret}";r=0;t=2'}
    site = serve(spell(2, 2, Reply(429, {"code": secret, "detail": secret}, headers)))
    request = {"headers": {"Authorization": secret}, "meta": {"resilience_scope": secret}}
    urls = [{"url": f"{site.url}/bot{secret}/{n}?key={secret}", **request} for n in range(5)]
    server.client.xadd("resilience:events:1", {"event": '["answer", "x", "y", 1, "/", {}]'})
    assert len(crawl(urls=urls, settings=server.settings).urls) == 5
    keys = server.client.keys()
    assert len(keys) == 2
    assert all(0 < server.client.ttl(key) <= 4500 for key in keys)
    stored = [*server.events(), *server.client.zrange("resilience:waits:1", 0, -1)]
    assert not any(secret.encode() in text for text in stored)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:wrong-Pa55@127.0.0.1:{port}", "invalid username-password"),
        ("redis://:wrong-Pa55@127.0.0.1:{closed}", "Connection refused"),
        ("http://:wrong-Pa55@127.0.0.1:{port}", "must specify one of the following schemes"),
        ("redis://:wrong-Pa55/x@127.0.0.1:{port}", "Port"),
        *(
            (f"redis://no-{name}:wrong-Pa55@127.0.0.1:{{port}}", f"run the '{name}' command")
            for name in NEEDED_LATER
        ),
    ],
)
def test_a_wrong_url_stops_the_start_without_showing_the_password(server, tmp_path, url, cause):
    (tmp_path / "spider.py").write_text("import scrapy\nclass S(scrapy.Spider): name = 's'")
    for name in NEEDED_LATER:
        server.client.execute_command(f"ACL SETUSER no-{name} on >wrong-Pa55 ~* +@all -{name}")
    url = url.format(port=server.port, closed=free_port())
    options = ['-sADDONS={"scrapy_resilience.Addon": 100}', f"-sRESILIENCE_REDIS_URL={url}"]
    result = scrapy_command("runspider", "spider.py", *options)
    assert result.exit_code == FAILED_START
    assert "RESILIENCE_REDIS_URL cannot be used" in result.log
    assert cause in result.log
    assert "wrong-Pa55" not in result.log
