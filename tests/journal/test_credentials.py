import base64
import re
from pathlib import Path

from scrapy_resilience.masking import shown_name
from tests.harness import Reply

OLD, NEW = "0ldXk3y91", "n3wYk3y72"


def seen(hit):
    """All that the server received, with Basic credentials decoded."""
    text = f"{hit.path} {sorted(hit.headers.items())} {hit.body.decode()}"
    return re.sub(r"Basic ([\w+/=]+)", lambda m: base64.b64decode(m[1]).decode(), text)


def test_no_credential_is_written_and_a_replay_has_fresh_ones(project, serve):
    def answer(hit):
        if failing and "/first/query" not in hit.path:
            problem = {"title": "Unknown", "code": "NOPE", "detail": f"no such thing: {seen(hit)}"}
            return Reply(404, problem, {"Content-Type": "application/problem+json"})
        return None

    site, failing = serve(answer), True
    project.configure(SHOP_API_KEY=f"{OLD}-setting")
    crawl = project.crawl("keys", base=site.url, key=OLD)
    assert all(
        OLD in seen(hit) for hit in site.hits if not re.search("meta|kwargs|basic", hit.path)
    )
    lost = project.lost()
    assert len(lost) == 25
    assert [row["detail"] for row in lost if "no such thing" not in row["detail"]] == []
    own_log = "".join(line for line in crawl.log.splitlines() if "[scrapy_resilience" in line)
    written = project.written() + own_log.encode()
    for text in (OLD, f"me:{OLD}"):
        assert text.encode() not in written
        assert base64.b64encode(text.encode())[:-4] not in written

    failing = False
    site.hits.clear()
    project.configure(SHOP_API_KEY=f"{NEW}-setting")
    replay = project.replay("keys", base=site.url, key=NEW)
    replayed = list(site.hits)
    site.hits.clear()
    fresh = project.crawl("keys", base=site.url, key=NEW)

    def without_referer(hits):
        for hit in hits:
            del hit.headers["Referer"]
        return sorted(seen(hit) for hit in hits if "/first/query" not in hit.path)

    assert without_referer(replayed) == without_referer(site.hits)
    assert [item for item in fresh.items if item not in replay.items] == [
        {"path": "/first/query", "kept": None}
    ]
    assert NEW.encode() not in project.written()


def login_site(flaky, reply):
    broken = {f"/data/{n}": 404 for n in range(3)}
    return flaky(broken, lambda hit: reply if hit.path == "/login" else None)


def test_a_token_comes_from_logging_in_again_and_nothing_is_sent_without_it(project, flaky):
    site = login_site(flaky, Reply(body="issued-token-1"))
    project.crawl("login", base=site.url)
    site.hits.clear()
    site.broken["/login"] = Reply(body="issued-token-2")
    project.replay("login", base=site.url)
    assert [hit.headers["Authorization"] for hit in site.hits[1:]] == ["Bearer issued-token-2"] * 3

    project.sql("login", "UPDATE runs SET logins = NULL")
    site.mend()
    replay = project.replay("login", base=site.url)
    assert replay.out.count("no fresh value for header authorization") == 3
    assert not site.hits
    assert len(project.lost("--run", "all")) == 3


def test_nor_without_the_cookie_of_a_login(project, flaky):
    site = login_site(flaky, Reply(body="", headers={"Set-Cookie": "sessionid=issued-cookie-1"}))
    project.crawl("login", base=site.url)
    project.sql("login", "UPDATE runs SET logins = NULL")
    site.mend()
    assert "no fresh value for cookie sessionid" in project.replay("login", base=site.url).out
    assert not site.hits
    assert b"issued-cookie-1" not in project.written()


def test_a_cookie_from_the_server_is_no_obstacle_without_a_login(project, flaky):
    welcome = Reply(body="/next", headers={"Set-Cookie": "PHPSESSID=anonymous-1"})
    site = flaky({"/next": 500}, lambda hit: welcome)
    project.crawl("links", base=site.url)
    site.mend()
    assert project.replay("links", base=site.url).items == [{"path": "/next"}]


def test_the_hook_is_asked_once(project, flaky):
    site = login_site(flaky, Reply(body="issued-token-1"))
    project.crawl("renewing", base=site.url)
    site.mend()
    replay = project.replay("renewing", base=site.url)
    assert [hit.headers["Authorization"] for hit in site.hits] == ["Bearer renewed-token-2"] * 3
    assert [item["token"] for item in replay.items] == ["renewed-token-2"] * 3
    assert Path("renewals").read_text() == "x"


def test_a_middleware_may_supply_the_credential(project, flaky):
    project.configure(DOWNLOADER_MIDDLEWARES={"tests.journal.spiders.Signing": 543})
    site = flaky({"/": 404})
    project.crawl("links", f"-sSIGN_WITH={OLD}", base=site.url)
    site.mend()
    project.replay("links", f"-sSIGN_WITH={NEW}", base=site.url)
    assert [hit.headers["X-Api-Key"] for hit in site.hits] == [NEW[::-1]]


def test_a_key_that_was_missing_altogether_is_added(project, serve):
    site = serve(lambda hit: None if NEW in hit.path else 401)
    project.crawl("links", base=site.url, query="?api_key=")
    assert project.replay("links", base=site.url, query=f"?api_key={NEW}").items == [{"path": "/"}]


def test_a_cursor_called_token_is_not_replaced_by_another(project, flaky):
    site = flaky({"/more": 400})
    project.crawl("tokens", base=site.url)
    assert "no fresh value for url token" in project.replay("tokens", base=site.url).out
    assert site.counts.total() == 2
    project.configure(RESILIENCE_JOURNAL_MASK={"token": False})
    project.crawl("tokens", base=site.url)
    site.mend()
    replay = project.replay("tokens", base=site.url)
    assert replay.items == [{"url": f"{site.url}/more?token=second-page-cursor"}]


def test_one_accounts_key_does_not_stand_in_for_anothers(project, flaky):
    site = flaky({"/mine": 404}, lambda hit: Reply(body="key-of-a-customer"))
    project.crawl("accounts", base=site.url)
    site.mend()
    assert "no fresh value for header x-api-key" in project.replay("accounts", base=site.url).out
    assert not site.hits


def test_a_value_is_found_again_in_a_constant_of_any_name(project, flaky):
    site = flaky({"/stock": 404})
    project.crawl("constants", base=site.url, k=OLD)
    assert not re.search(f"{OLD}|berlin".encode(), project.written())
    site.mend()
    assert project.replay("constants", base=site.url, k=NEW).items == [{"path": "/stock"}]
    (hit,) = site.hits
    assert hit.path == f"/stock?api_key={NEW}"
    assert hit.headers["Authorization"] == f"Bearer {NEW}"
    assert hit.headers["X-Store"] == "store-berlin-7"


def test_inferred_credentials_are_in_no_output_and_a_replay_finds_them(project, serve):
    def answer(hit):
        if failing and hit.path not in ("/0", "/1"):
            problem = {"title": "Unknown", "detail": f"no such thing: {seen(hit)}"}
            return Reply(404, problem, {"Content-Type": "application/problem+json"})
        return None

    site, failing = serve(answer), True
    storage = "scrapy_resilience.cache.SqliteCacheStorage"
    cache = ["-sHTTPCACHE_ENABLED=1", f"-sHTTPCACHE_STORAGE={storage}"]
    crawl = project.crawl("secretive", *cache, base=site.url, key=OLD)
    first = {hit.path: hit.body for hit in site.hits}
    project.failures("-o", "lost.csv")
    project.report()
    assert "no such thing" in Path("lost.csv").read_text()
    assert "no such thing" in Path("report.html").read_text()
    assert list(Path(".scrapy/httpcache").glob("*.sqlite3"))
    own_log = [line for line in crawl.log.splitlines() if "[scrapy_resilience" in line]
    files = [Path("lost.csv"), Path("report.html"), *Path(".scrapy").glob("*/*")]
    assert [path for path in files if OLD.encode() in path.read_bytes()] == []
    assert [line for line in own_log if OLD in line] == []

    failing = False
    site.hits.clear()
    replay = project.replay("secretive", base=site.url, key=OLD)
    assert {item["path"]: item["scope"] for item in replay.items} == {
        "/0/more": f"{OLD}-scope0",
        "/1/more": f"{OLD}-scope1",
        "/login": None,
        "/ticket": None,
    }
    assert all(first[hit.path] == hit.body for hit in site.hits)


def test_a_scope_whose_key_is_gone_is_replayed_under_its_hash(project, flaky):
    site = flaky({"/0/more": 404})
    project.crawl("secretive", base=site.url, key=OLD)
    site.mend()
    replay = project.replay("secretive", base=site.url, key=NEW)
    assert replay.items == [{"path": "/0/more", "scope": shown_name(f"{OLD}-scope0")}]
