"""Answers that are not the page: redirects, cut bodies and errors of middlewares and proxies."""

import pytest
import scrapy

from scrapy_resilience import Kind
from tests.crawl.servers import lines
from tests.harness import Pages, Reply, crawl
from tests.journal.conftest import Project

pytestmark = pytest.mark.virtual_time

JOURNAL = {"RESILIENCE_JOURNAL": Project.folder}


def lost_urls(project):
    return sorted(entry["url"] for entry in project.lost())


def redirect(target):
    return Reply(302, headers={"Location": target})


class Rejects:
    def process_response(self, request, response):
        if response.body == b"poison":
            raise ValueError("cannot read it")
        return response


FAULTS = {
    "a redirect to itself": lambda hit: redirect(hit.path),
    "two that lead to each other": lambda hit: redirect(f"/bad/{1 - hit.number}"),
    "endless redirects": lambda hit: redirect(f"/bad/{hit.number + 1}"),
    "corrupt gzip": lambda hit: Reply(body=b"junk", headers={"Content-Encoding": "gzip"}),
    "a middleware raises": lambda hit: Reply(body="poison"),
}


@pytest.mark.parametrize("dont_filter", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_response_that_ends_in_a_middleware_is_a_loss(serve, project, fault, dont_filter):
    site = serve(lambda hit: FAULTS[fault](hit) if hit.route == "bad" else None)
    settings = {**JOURNAL, "DOWNLOADER_MIDDLEWARES": {Rejects: 700}}
    bad = {"url": f"{site.url}/bad/0", "dont_filter": dont_filter}
    result = crawl(settings=settings, urls=[*site.urls(3), bad])
    assert result.urls == site.urls(3)
    assert "3 of 4 requests succeeded" in result.log
    assert lost_urls(project) == [bad["url"]]
    assert not project.passes()


class Json(Pages):
    def parse(self, response):
        yield {"url": response.url, "data": response.json()}


class Chunked:
    """A virtual site always states a length."""

    def process_response(self, request, response):
        del response.headers["Content-Length"]
        return response


UNFINISHED = {
    "cut JSON": Reply(200, '{"a": [1, 2', {"Content-Type": "application/json"}),
    "empty 202": Reply(202, ""),
}


@pytest.mark.parametrize("fault", UNFINISHED)
def test_an_unfinished_answer_is_fetched_again(serve, project, fault):
    def answer(hit):
        unfinished = hit.number == 4 or (hit.number == 2 and hit.attempt == 1)
        return UNFINISHED[fault] if unfinished else Reply(body={"a": 1})

    site = serve(answer)
    result = crawl(Json, {**JOURNAL, "DOWNLOADER_MIDDLEWARES": {Chunked: 999}}, urls=site.urls(5))
    assert result.urls == site.urls(4)
    assert (site.counts["/page/2"], site.counts["/page/4"] > 1) == (2, True)
    assert lost_urls(project) == site.urls(5)[4:]
    assert not project.passes()


def sessions(pages_each):
    """Each login is good for so many pages. The others redirect to the form."""
    session = {"id": "s0", "pages": 0}

    def answer(hit):
        if hit.path == "/session":
            session.update(id=f"s{hit.attempt}", pages=0)
            return Reply(body=session["id"], headers={"Content-Type": "text/plain"})
        if hit.route != "page":
            return Reply(body='<form><input type="password" name="pw"></form>')
        valid = f"sid={session['id']}" in (hit.headers["Cookie"] or "")
        session["pages"] += valid
        if valid and session["pages"] <= pages_each:
            return Reply(body=f"page {hit.number}", delay=0.05)
        return redirect(f"/login?next={hit.path}" if hit.number % 2 else "/login")

    return answer


class LogsIn(Pages):
    async def resilience_authorize(self, request):
        login = scrapy.Request(request.url.partition("/page")[0] + "/session")
        answer = await self.crawler.engine.download_async(login)
        return request.replace(cookies={"sid": answer.text})


def logged_in(urls):
    return [{"url": url, "cookies": {"sid": "s0"}} for url in urls]


def test_an_expired_session_is_renewed(serve, project):
    site = serve(sessions(15))
    # A session that ends before any of its pages has arrived is taken not to work.
    result = crawl(LogsIn, JOURNAL | {"CONCURRENT_REQUESTS": 4}, urls=logged_in(site.urls(40)))
    assert result.urls == sorted(site.urls(40))
    assert site.counts["/session"] == 2
    assert project.passes()


@pytest.mark.parametrize("pages", [11, 12, 40])
def test_without_a_hook_the_wanted_pages_are_recorded_and_not_the_form(serve, project, pages):
    site = serve(sessions(10))
    result = crawl(settings=JOURNAL, urls=logged_in(site.urls(pages)))
    missing = sorted(set(site.urls(pages)) - set(result.urls))
    assert len(missing) == pages - 10
    assert lost_urls(project) == missing
    assert "(100%)" not in result.log
    assert not project.passes()


class NeedsAPage(Pages):
    def parse(self, response):
        yield {"url": response.url, "number": int(response.text.removeprefix("page "))}


@pytest.mark.parametrize("form", [200, 404, 500])
def test_a_page_is_lost_once_whatever_becomes_of_its_detour(serve, project, form):
    expiring = sessions(10)
    site = serve(lambda hit: form if hit.route == "login" else expiring(hit))
    result = crawl(NeedsAPage, JOURNAL, urls=logged_in(site.urls(12)))
    assert lost_urls(project) == sorted(set(site.urls(12)) - set(result.urls))
    assert result.stats["resilience/lost"] == 2
    assert "10 of 12 requests succeeded" in result.log


class SeesRedirects(Pages):
    def resilience_diagnose(self, response, diagnosis):
        return Kind.TRANSIENT if response.headers.get("Location") == b"/elsewhere" else None


@pytest.mark.parametrize(
    ("spider", "settings"),
    [(SeesRedirects, {}), (Pages, {"RESILIENCE_RULES": {302: "transient"}})],
    ids=["hook", "rule"],
)
def test_a_redirect_is_judged_before_it_is_followed(serve, project, spider, settings):
    def answer(hit):
        turned_away = hit.number == 3 or (hit.number == 1 and hit.attempt == 1)
        return redirect("/elsewhere") if turned_away else None

    site = serve(answer)
    result = crawl(spider, {**JOURNAL, **settings}, urls=site.urls(4))
    assert result.urls == site.urls(3)
    assert "/elsewhere" not in site.counts
    assert lost_urls(project) == result.failed == site.urls(4)[3:]


@pytest.mark.skipif(scrapy.version_info < (2, 20), reason="new in Scrapy 2.20")
def test_a_crawl_or_replay_that_is_given_up_exits_with_1(serve, project):
    site = serve(lambda hit: Reply(429, headers={"Retry-After": 80_000}) if hit.index > 2 else None)
    arguments = {"base": site.url, "paths": ",".join(f"/{n}" for n in range(20))}
    assert project.crawl("links", **arguments).exit_code == 1
    assert project.replay("links", **arguments).exit_code == 1
    site.answer = lambda hit: None
    assert project.replay("links", **arguments).exit_code == 0


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_407_fails_within_seconds_and_names_the_proxy(serve, scheme):
    site = serve(host="shop.example", scheme=scheme)
    serve(lambda hit: 407, host="proxy.example", port=3128)
    meta = {"proxy": "http://me:wrong-pass-1@proxy.example:3128"}
    result = crawl(urls=[{"url": url, "meta": meta} for url in site.urls(20)])
    assert (result.failed, result.seconds < 5) == (sorted(site.urls(20)), True)
    (error,) = lines(result, "ERROR")
    assert "proxy.example:3128" in error
    assert "wrong-pass-1" not in result.log
    assert not lines(result, "WARNING", f"{site.url} ")


class LogsInByForm(Pages):
    async def start(self):
        yield scrapy.FormRequest(f"{self.site}/login", self.go_on, formdata={"u": "me", "p": "pw"})

    def go_on(self, response):
        yield from map(scrapy.Request, self.urls)


def test_pages_that_lead_to_the_form_after_a_login_are_lost_but_logging_out_is_not(serve):
    def answer(hit):
        if hit.bare_path == "/login":
            return Reply(headers={"Set-Cookie": "session=1"})
        return Reply(302, headers={"Location": f"/login?g={hit.path}"})

    site = serve(answer)
    result = crawl(LogsInByForm, site=site.url, urls=[*site.urls(3), f"{site.url}/logout"])
    assert result.stats["resilience/lost"] == 3
