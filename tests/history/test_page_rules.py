import gzip

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse, TextResponse

from scrapy_resilience.diagnosis import Rules, diagnose
from tests.harness import crawl
from tests.harness.runner import FAILED_START
from tests.history.conftest import html

TEXT = {"kind": "blocked", "text": "Ungewöhnlich"}
NO_PRICE = {"kind": "transient", "css": "b.price", "missing": True, "route": "/product/*"}


def kind(rule, url="https://shop.example/product/1", body="<p>Ungewöhnlich</p>", **response):
    cls, request = response.pop("cls", HtmlResponse), response.pop("request", Request(url))
    page = cls(url, body=body, encoding="latin-1", request=request, **response)
    return Rules({"MINE": rule}).apply(diagnose(page), url, page).kind


def test_a_text_or_a_selector_is_present_or_missing():
    assert kind(TEXT) == kind({"kind": "blocked", "css": "p"}) == "blocked"
    assert kind(TEXT, status=403) == "blocked"
    assert kind(TEXT, body="<p>Tee</p>") == kind(TEXT | {"host": "other.example"}) == "ok"
    assert kind(NO_PRICE) == "transient"
    assert kind(NO_PRICE, body='<b class="price">3</b>') == "ok"
    assert kind({**TEXT, "missing": True, "host": "shop.example"}, body="Tee") == "blocked"


def test_only_a_whole_page_can_lack_something():
    assert kind(NO_PRICE, status=404) == "permanent"
    assert kind(NO_PRICE, cls=TextResponse, body="{}") == "ok"
    assert kind(NO_PRICE, request=Request("https://shop.example/product/1", method="HEAD")) == "ok"


@pytest.mark.parametrize(
    ("route", "path", "matches"),
    [
        ("/product/*", "/product/tea/1?x=1", True),
        ("/product/*", "/review/1", False),
        ("/search", "/search?q=tea", True),
        ("/doku.php?*do=edit*", "/doku.php?id=a&do=edit", True),
        ("/doku.php?do=edit", "/doku.phpXdo=edit", False),
        ("/café/*", "/caf%C3%A9/1", True),
    ],
)
def test_a_route_is_a_path_with_stars(route, path, matches):
    assert (kind(TEXT | {"route": route}, f"https://shop.example{path}") == "blocked") == matches


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"A": {"kind": "blocked", "css": "p >"}}, "is not a CSS selector"),
        ({"A": {"kind": "blocked", "css": "p:nope"}}, "is not a CSS selector"),
        ({"A": {"kind": "blocked", "text": " "}}, "not blank"),
        ({"A": TEXT | {"css": "p"}}, "either text or css"),
        ({"A": {"kind": "blocked", "missing": True}}, "either text or css"),
        ({"A": TEXT | {"missing": "yes"}}, "True or False"),
        ({"A": TEXT | {"missing": True}}, "needs a host or a route"),
        ({"A": TEXT | {"route": "product"}}, "route must be a path"),
        ({403: TEXT}, "needs a name"),
    ],
)
def test_a_wrong_rule_is_named(rules, message):
    with pytest.raises(ValueError, match=f"^rule .*: .*{message}"):
        Rules(rules)


@pytest.mark.virtual_time
def test_a_wrong_rule_stops_the_start(project, shop):
    project.configure(RESILIENCE_RULES={"A": {"kind": "blocked", "css": "p >"}})
    result = project.crawl("links", base=shop.url)
    assert (result.exit_code, shop.hits) == (FAILED_START, [])
    assert "RESILIENCE_RULES is wrong: rule 'A': 'p >' is not a CSS selector" in result.log


@pytest.mark.virtual_time
def test_a_sites_own_block_page_is_waited_out_and_reaches_no_callback(serve):
    notice = html("", **{"Content-Encoding": "gzip"})
    notice.body = gzip.compress(b'<html><div id="cool-off">Have some tea</div></html>')
    site = serve(lambda hit: notice if hit.index >= 10 and hit.at < 60 else html(hit.path))
    rules = {"COOL_OFF": {"kind": "rate_limited", "css": "#cool-off"}}
    result = crawl(urls=site.urls(20), settings={"RESILIENCE_RULES": rules})
    assert result.urls == sorted(site.urls(20))
    assert {hit.path for hit in site.hits if hit.index < 10 or hit.at >= 60} == set(site.counts)
    assert result.stats["resilience/errors/COOL_OFF"]
