"""Each example spider, with the project's own settings, against the project's mock."""

import json
import shutil
from pathlib import Path

import pytest

from example_project.example import settings as project_settings
from example_project.example.spiders.anyhunt import AnyhuntSpider
from example_project.example.spiders.github import GitHubSpider
from example_project.example.spiders.news import NewsSpider
from example_project.example.spiders.orders import OrdersSpider
from example_project.example.spiders.soft_errors import PricesSpider, ProductsSpider
from example_project.example.spiders.unsplash import UnsplashSpider
from example_project.mock_api import (
    Anyhunt,
    Gazette,
    GitHub,
    MockServer,
    Orders,
    Shop,
    Unsplash,
    Window,
)
from example_project.mock_api.anyhunt import STATUS
from tests.harness import crawl, scrapy_command

pytestmark = pytest.mark.virtual_time
PROJECT = Path(project_settings.__file__).parents[1]
# These concern the account and not one page, so they have crawls of their own or end the crawl.
ACCOUNT_CODES = {"UNAUTHORIZED", "QUOTA_EXCEEDED", "PAYMENT_REQUIRED"}
# Anyhunt doesn't call these retryable, and the page may have been billed.
OUTCOME_UNKNOWN = {"BAD_GATEWAY", "GATEWAY_TIMEOUT", "STORAGE_ERROR", "UNKNOWN_ERROR"}


def run(spider, server, settings=None, **arguments):
    settings = {"ADDONS": project_settings.ADDONS, **(settings or {})}
    return crawl(spider, settings, base_url=server.url, **arguments)


def articles(count, section="articles"):
    return [f"https://example.com/{section}/{n}" for n in range(count)]


def listed(urls):
    path = Path("list.txt").resolve()
    path.write_text("\n".join(urls))
    return str(path)


@pytest.mark.real_time
def test_scrapy_crawl_in_the_project_gets_every_page_from_the_mock(monkeypatch):
    urls = articles(45)
    monkeypatch.chdir(shutil.copytree(PROJECT, "project", ignore=shutil.ignore_patterns(".*")))
    api = Anyhunt(Window(1000, 60))
    with MockServer(api) as server:
        arguments = ["-a", f"base_url={server.url}/", "-a", f"urls={listed(urls)}"]
        result = scrapy_command("crawl", "anyhunt", *arguments, "-O", "items.jsonl")
    items = map(json.loads, Path("items.jsonl").read_text().splitlines())
    assert result.exit_code == 0
    assert sorted(item["url"] for item in items) == sorted(urls)
    assert server.statuses == {200: 45}


def test_anyhunts_limit_is_kept(mock):
    server = mock(Anyhunt(Window(20, 60)))
    assert len(run(AnyhuntSpider, server, urls=listed(articles(45))).urls) == 45
    assert server.statuses == {200: 45}


def test_anyhunt_posts_are_sent_again_only_for_codes_that_may_pass(mock):
    urls, expected = [], {}
    refusals = {code for code in STATUS if "LIMIT" in code or STATUS[code] == 429}
    # The refusals come last and together, so that they share their waits.
    for code in sorted(STATUS.keys() - ACCOUNT_CODES, key=lambda code: (code in refusals, code)):
        faulty = f"https://example.com/once/{code}"
        passing = STATUS[code] == 429 or STATUS[code] >= 500
        expected[faulty] = 2 if passing and code not in OUTCOME_UNKNOWN else 1
        if code == min(refusals):  # A failure right before them would be put down to the limit.
            urls += articles(20, section="between")
        urls += [faulty, *articles(0 if code in refusals else 2, section=code)]
    api = Anyhunt(Window(1000, 60))
    server = mock(api)
    result = run(AnyhuntSpider, server, urls=listed(urls))
    assert {url: api.attempts[url] for url in expected} == expected
    assert result.urls == sorted(url for url in urls if expected.get(url) != 1)
    assert result.stats["resilience/lost/unknown"] == len(OUTCOME_UNKNOWN)
    assert result.reason == "finished"


def test_one_broken_page_among_posts_is_not_waited_for_as_a_pagination(mock):
    faulty = ["https://example.com/once/BROWSER_ERROR", "https://example.com/always/NETWORK_ERROR"]
    urls = [*articles(20), *faulty, *articles(50, section="later")]
    result = run(AnyhuntSpider, mock(Anyhunt(Window(1000, 60))), urls=listed(urls))
    assert (len(result.urls), result.reason) == (71, "finished")
    assert result.seconds < 90


def test_anyhunts_spent_quota_closes_the_spider(mock):
    server = mock(Anyhunt(Window(1000, 60), quota=10))
    result = run(AnyhuntSpider, server, urls=listed(articles(100)))
    assert result.reason == "quota_exhausted"
    assert len(result.items) == 10
    assert server.statuses[429] <= 16  # only what was in flight


@pytest.mark.slow
def test_a_wrong_anyhunt_key_closes_the_spider_and_stays_out_of_the_log(mock):
    server = mock(Anyhunt(Window(1000, 60)))
    result = run(AnyhuntSpider, server, key="ah_revoked", urls=listed(articles(400)))
    assert result.reason == "circuit_open"
    assert server.statuses[401] < 300
    assert "ah_revoked" not in result.log


def test_unsplash_recovers_without_a_reset_time(mock):
    api = Unsplash(Window(6, 60), photos=95)
    server = mock(api)
    result = run(UnsplashSpider, server, per_page="10")
    assert sorted(item["id"] for item in result.items) == sorted(f"photo-{n}" for n in range(95))
    assert server.statuses[200] == 10
    assert api.window.refused <= 20  # the length of the window has to be found by trying


def test_error_pages_named_by_the_hook_never_reach_the_callback(mock):
    shop = Shop()
    server = mock(shop)
    result = run(ProductsSpider, server, count="20")
    names = sorted(item["name"] for item in result.items)
    assert names == sorted(f"Product {n}" for n in range(20))
    repeated = {path: visits for path, visits in shop.visits.items() if visits > 1}
    assert repeated == {"/products/7": 2, "/products/17": 2}


def test_a_callback_retries_a_page_without_a_price_until_retries_run_out(mock):
    shop = Shop()
    server = mock(shop)
    result = run(PricesSpider, server, {"RETRY_TIMES": 1}, count="15")
    prices = sorted(item["price"] for item in result.items)
    assert prices == sorted(f"{n}.99" for n in range(15) if n != 13)
    assert (shop.visits["/prices/7"], shop.visits["/prices/13"]) == (2, 2)
    assert sum(shop.visits.values()) == 17
    assert result.stats["retry/max_reached"] == 1
    assert "spider_exceptions/count" not in result.stats


def test_each_expired_token_is_renewed_once(mock):
    api = Orders(token_uses=40)
    server = mock(api)
    result = run(OrdersSpider, server, count="100")
    assert sorted(item["order"] for item in result.items) == list(range(100))
    assert len(api.uses_left) == 3
    assert server.statuses[401] <= 2 * 16  # what was in flight at each of the two expiries


@pytest.mark.slow
def test_a_site_that_bans_without_warning_gives_every_article(mock):
    site = Gazette(Window(50, 60), ban=60)
    result = run(NewsSpider, mock(site))
    titles = sorted(item["title"] for item in result.items)
    assert titles == sorted(f"Article {n}" for n in range(200))
    assert 1 <= site.bans <= 2


def github(mock, **accounts):
    api = GitHub(core=Window(60, 3600), search=Window(30, 60))
    api.accounts |= {f"demo-{name.replace('_', '-')}": owner for name, owner in accounts.items()}
    server = mock(api)
    result = run(GitHubSpider, server)
    assert sorted(item["watchers"] for item in result.items) == list(range(150))
    assert "demo-token" not in result.log
    return server, result


def test_three_accounts_tokens_fetch_in_one_window_what_takes_one_token_three(mock):
    server, result = github(mock)
    assert server.statuses == {200: 152}
    assert result.seconds < 60


def test_one_accounts_tokens_keep_to_its_budget(mock):
    server, result = github(mock, token_2=1, token_3=1)
    assert server.statuses[403] <= 2 * 2  # the other two are tried in each of two waits
    assert 2 * 3600 <= result.seconds < 2 * 3600 + 60
    assert "does not fit in the quota" not in result.log


def test_a_revoked_token_is_benched_and_costs_no_repository(mock):
    _, result = github(mock, token_2=None)
    assert result.log.count("Key 2 of RESILIENCE_KEYS is turned down") == 1
    assert result.seconds < 3600 + 60
