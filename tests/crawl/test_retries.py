"""Scrapy's retry settings keep their meaning, and writes are not sent twice."""

import gzip
import json

import pytest
from scrapy.downloadermiddlewares.retry import RetryMiddleware

from tests.crawl.servers import lines
from tests.crawl.spiders import Chain
from tests.harness import DROP, HANG, Pages, Reply, crawl

pytestmark = pytest.mark.virtual_time


def by_status(hit):
    """``/500`` answers 500, and the front page works."""
    if hit.bare_path == "/":
        return None
    return DROP if hit.path == "/drop" else int(hit.path[1:4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "attempts"),
    [
        ({}, {"/500": 3, "/503": 3, "/404": 1, "/403": 1, "/drop": 3}),
        ({"RETRY_TIMES": 4}, {"/500": 5}),
        ({"RETRY_TIMES": 0}, {"/500": 1, "/drop": 1}),
        ({"RETRY_ENABLED": False}, {"/500": 1, "/429": 1, "/drop": 1}),
        ({"RETRY_HTTP_CODES": [403, 404]}, {"/403": 3, "/404": 3, "/500": 1, "/429": 1}),
        ({"RETRY_EXCEPTIONS": []}, {"/drop": 1, "/500": 3}),
        ({"RESILIENCE_RULES": {404: "transient", 500: "permanent"}}, {"/404": 3, "/500": 1}),
    ],
)
def test_settings_decide_the_attempts(serve, settings, attempts):
    sites = {path: serve(by_status) for path in attempts}
    urls = [site.url + path for path, site in sites.items()]
    result = crawl(urls=urls, settings={"RETRY_TIMES": 2} | settings)
    assert {path: site.counts[path] for path, site in sites.items()} == attempts
    assert len(result.failed) == len(attempts)


def test_unless_retry_times_is_set_a_lone_5xx_is_waited_for_five_minutes(serve):
    site = serve(by_status)
    result = crawl(urls=[f"{site.url}/500"])
    assert result.failed == [f"{site.url}/500"]
    assert 300 < result.seconds < 310
    assert len(site.hits) < 30


def test_meta_decides_the_attempts_and_scrapys_stats_count_them(serve):
    site = serve(by_status)
    metas = {"/500a": {"dont_retry": True}, "/500b": {"max_retry_times": 1}}
    result = crawl(urls=[{"url": site.url + p, "meta": m} for p, m in metas.items()])
    assert site.counts == {"/500a": 1, "/500b": 2}
    assert result.stats["retry/reason_count/500 Internal Server Error"] == 1
    assert result.stats["retry/max_reached"] == 1
    assert f"ERROR: Gave up retrying <GET {site.url}/500b> (failed 2 times): 500" in result.log
    assert "Failures by code: 500: 2. To see them: scrapy failures" in result.log


def test_retries_back_off_and_honour_retry_after(serve):
    replies = [Reply(500), Reply(500), Reply(500, headers={"Retry-After": 120})]
    site = serve(lambda hit: replies.pop(0) if replies and hit.route == "page" else None)
    settings = {"RETRY_TIMES": 3}
    assert crawl(urls=site.urls(1), settings=settings).urls
    first, second, third, fourth = (hit.time for hit in site.hits if hit.route == "page")
    assert (second - first > 0.75, third - second > 1.5, fourth - third >= 120) == (True,) * 3


def test_a_handled_status_reaches_the_callback_and_is_no_failure(serve):
    site = serve(lambda hit: 404 if "gone" in hit.path else 500)
    urls = site.urls(10, "gone") + site.urls(10, "broken")
    result = crawl(urls=urls, handle_httpstatus_list=[404, 500])
    assert result.urls == sorted(urls)
    assert len(site.hits) == 10 + 10 * 3
    assert not {"resilience/lost", "resilience/breaker/canaries"} & set(result.stats)


def test_a_write_of_unknown_outcome_is_sent_once(serve):
    site = serve(lambda hit: by_status(hit) if hit.attempt == 1 else None)
    post = {"method": "POST", "body": "action=create"}
    urls = [{"url": site.url + path, **post} for path in ("/500", "/drop", "/503", "/429")]
    urls += [
        {"url": f"{site.url}/500/key", "headers": {"Idempotency-Key": "1"}, **post},
        {"url": f"{site.url}/500/meta", "meta": {"resilience_idempotent": True}, **post},
    ]
    result = crawl(urls=urls, settings={"RESILIENCE_BREAKER_FAILURES": 50})
    assert result.failed == [f"{site.url}/500", f"{site.url}/drop"]
    assert site.counts["/500"] == site.counts["/drop"] == 1
    assert result.stats["resilience/lost/unknown"] == 2
    assert len(lines(result, "ERROR", "RESILIENCE_IDEMPOTENT_METHODS")) == 1


class Diagnoses(Pages):
    def parse(self, response):
        diagnosis = response.meta["resilience_diagnosis"]
        yield {"kind": diagnosis.kind, "id": diagnosis.request_id}

    def failed(self, failure):
        diagnosis = failure.request.meta["resilience_diagnosis"]
        yield {"kind": diagnosis.kind, "code": diagnosis.code, "title": diagnosis.problem["title"]}


def test_the_spider_finds_the_diagnosis_of_a_compressed_body_with_rules_applied(serve):
    problem = gzip.compress(json.dumps({"title": "No", "code": "NOPE"}).encode())
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/problem+json"}
    replies = [Reply(500, problem, headers), Reply(headers={"X-Request-Id": "r1"})]
    site = serve(lambda hit: replies[int(hit.path[-1])])
    result = crawl(Diagnoses, {"RESILIENCE_RULES": {"NOPE": "permanent"}}, urls=site.urls(2))
    assert sorted(result.items, key=len) == [
        {"kind": "ok", "id": "r1"},
        {"kind": "permanent", "code": "NOPE", "title": "No"},
    ]
    assert len(site.hits) == 2


def test_copied_meta_does_not_carry_attempts_to_the_next_page(serve):
    site = serve(lambda hit: 500 if hit.attempt < 3 else None)
    result = crawl(Chain, {"JOBDIR": "job"}, urls=site.urls(4))
    assert result.urls == site.urls(4)
    assert result.stats["resilience/recovered"] == 4
    assert "scheduler/unserializable" not in result.stats


class OwnRetries(RetryMiddleware):
    def process_response(self, request, response):
        if response.body == b"captcha":
            return self._retry(request, "captcha") or response
        return super().process_response(request, response)


def test_a_retry_subclass_keeps_its_own_rule_and_does_not_multiply_attempts(serve):
    def answer(hit):
        return by_status(hit) if "500" in hit.path else Reply(body="captcha" * (hit.attempt < 2))

    site = serve(answer)
    stock = "scrapy.downloadermiddlewares.retry.RetryMiddleware"
    settings = {"DOWNLOADER_MIDDLEWARES": {stock: None, OwnRetries: 550}, "RETRY_TIMES": 2}
    urls = [f"{site.url}/500", f"{site.url}/page", {"url": f"{site.url}/500w", "method": "PATCH"}]
    result = crawl(urls=urls, settings=settings)
    assert (site.counts["/500"], site.counts["/500w"]) == (3, 1)
    assert result.urls == [f"{site.url}/page"]
    assert result.stats["retry/reason_count/captcha"] == result.stats["retry/max_reached"] == 1


def test_the_time_budget_ends_a_request_but_ignores_told_waits(serve):
    def answer(hit):
        if hit.path == "/slow":
            return HANG
        return Reply(503, headers={"Retry-After": 120}) if hit.attempt == 1 else None

    slow, told = serve(answer), serve(answer)
    settings = {"RESILIENCE_TIME_BUDGET": 90, "RETRY_TIMES": 9}
    result = crawl(urls=[f"{slow.url}/slow", f"{told.url}/told"], settings=settings)
    assert (result.urls, result.failed) == ([f"{told.url}/told"], [f"{slow.url}/slow"])
    assert result.stats["resilience/lost/timed_out"] == 1
    assert max(hit.cancelled for hit in slow.hits) - slow.hits[0].time < 91


def test_cancelled_timed_out_and_failed_requests_are_told_apart(serve):
    replies = {"/big": Reply(body="x" * 500), "/slow": HANG, "/gone": Reply(404)}
    site = serve(lambda hit: replies[hit.path])
    urls = [{"url": site.url + path, "meta": {"download_maxsize": 100}} for path in replies]
    stats = crawl(urls=urls, settings={"RETRY_TIMES": 0}).stats
    assert [stats[f"resilience/lost/{o}"] for o in ("cancelled", "timed_out", "failed")] == [1] * 3


def test_a_broken_page_is_waited_for_once_however_long_the_crawl(serve):
    site = serve(lambda hit: 500 if hit.number == 3 else Reply(delay=1))
    result = crawl(urls=site.urls(100), settings={"RETRY_PRIORITY_ADJUST": 1})
    assert (len(result.failed), result.seconds < 40) == (1, True)
    assert site.counts["/page/3"] <= 6
    assert len(lines(result, "INFO", "Only retries of failed pages are left")) == 1


def test_a_page_whose_connection_always_breaks_gets_no_late_retry(serve):
    site = serve(lambda hit: DROP if hit.number == 3 else Reply(delay=1))
    result = crawl(urls=site.urls(100), settings={"RETRY_PRIORITY_ADJUST": 1})
    assert (len(result.failed), site.counts["/page/3"], result.seconds < 20) == (1, 3, True)


@pytest.mark.parametrize("method", ["PROPFIND", "REPORT", "SEARCH", "QUERY"])
def test_a_method_that_only_reads_is_retried(serve, method):
    site = serve(lambda hit: DROP if hit.attempt == 1 else None)
    assert crawl(urls=[{"url": site.urls(1)[0], "method": method}]).urls == site.urls(1)
