import pytest
from scrapy import Request

from tests.diagnosis.build import read
from tests.diagnosis.test_challenges import HTML, page

SHOP = "https://shop.example.com/products/429"
SORRY = "<p>Please try again in a while.</p>"
TITLES = {
    "Too Many Requests": "rate_limited",
    "429 Too Many Requests": "rate_limited",
    "Error 429: too many requests!": "rate_limited",
    "\n  Rate limit exceeded | Shoes &amp; Co\n": "rate_limited",
    "Shoes \N{EN DASH} You&#39;re being rate limited": "rate_limited",
    "Robot Check": "blocked",
    "Shoes - Are you a robot?": "blocked",
    "Please verify you are a human": "blocked",
    "Pardon Our Interruption": "blocked",
}


@pytest.mark.parametrize("status", [200, 403, 503])
@pytest.mark.parametrize(("title", "kind"), TITLES.items())
def test_a_short_page_with_a_refusal_for_its_title(status, title, kind):
    found = read(status, HTML, page(title, SORRY), SHOP)
    assert (found.kind, found.status, found.explicit) == (kind, status, True)


@pytest.mark.parametrize(
    "body",
    [
        page("Too Many Requests"),
        page("Too Many Requests", SORRY, f"<style>{'a{b:c}' * 5000}</style>"),
        page("Shoes", f"<h1 class='big'>Too many requests</h1>{SORRY}"),
        "<H1>Too Many Requests</H1>",
    ],
)
def test_forms_of_a_notice(body):
    assert read(200, HTML, body, SHOP).kind == "rate_limited"


def test_a_notice_keeps_its_wait():
    found = read(200, {**HTML, "Retry-After": 30}, page("Too Many Requests", SORRY))
    assert (found.retry_after, found.detail) == (30, "Too Many Requests")


def test_a_notice_behind_a_redirect():
    url = "https://shop.example.com/too-many-requests"
    request = Request(url, meta={"redirect_urls": [SHOP]})
    assert read(200, HTML, page("Too Many Requests"), url, request=request).kind == "rate_limited"


@pytest.mark.parametrize(("status", "kind"), [(404, "permanent"), (429, "rate_limited")])
def test_statuses_that_say_more_than_a_title(status, kind):
    assert read(status, HTML, page("Robot Check", SORRY)).kind == kind


@pytest.mark.parametrize(
    "body",
    [
        page("Too Many Requests", "<p>What the status means, and what to do. </p>" * 20),
        page("Too Many Requests", "<article>A stub.</article>"),
        page("Too Many Requests - Wiki", "<nav><a href='/'>Home</a></nav><p>A stub.</p>"),
        page("Too Many Requests", "<a href='/x'>x</a>" * 6),
        page("Too Many Requests", "<time>May</time> A haiku."),
        page("Robot Check", "A board game, $20", "<meta property='og:title' content='x'>"),
        page("Robot Check | Games", "<div id='app'></div><script src='/app.js'></script>"),
        page("Too Many Requests: a memoir", "$20"),
        page("How to fix 429 Too Many Requests", "Wait."),
        page("Rate limits", "Ten a second."),
        page("Product 429", "$20"),
        page("429", "A comic."),
        page("Slow Down", "A song."),
        page("Captcha", "A film."),
        page("Access Denied", "Log in to edit this page."),
        page("Log in", "<form><h2>Are you a robot?</h2></form>"),
        page("Sign up", "<h1>Sign up</h1><form><h1>Are you a robot?</h1></form>"),
        page("Shoes", "<h1>Shoes</h1>$20<div hidden><h1>Too many requests</h1></div>"),
        page("Shoes", "$20<script>show('<h1>Too many requests</h1>')</script>"),
        page("Shoes", "$20<!-- <title>Robot Check</title> -->"),
        "<?xml version='1.0'?><rss><channel><title>Too Many Requests</title></channel></rss>",
        "<svg xmlns='http://www.w3.org/2000/svg'><title>Robot Check</title></svg>",
    ],
)
def test_a_page_about_refusals(body):
    assert read(200, body=body, url=SHOP).kind == "ok"


@pytest.mark.parametrize(
    "path", ["wiki/Too_Many_Requests", "?q=too%20many+requests", "status/429", "http-429.html"]
)
def test_the_page_that_was_asked_for(path):
    body = page("429 Too Many Requests", "The client has sent too many.")
    assert read(200, HTML, body, f"https://example.org/{path}").kind == "ok"
