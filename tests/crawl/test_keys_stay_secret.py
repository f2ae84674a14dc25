"""No key of a pool is in any byte that the add-on wrote, whatever the server echoes."""

import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.crawl.accounts import HOST, PLACES, counting, key_of, pool
from tests.crawl.servers import limited
from tests.harness import DROP, HANG, Pages, Reply, free_port, scrapy_command, start_crawl
from tests.monitoring.test_metrics import fetch
from worlds.limiters import Fixed

pytestmark = pytest.mark.virtual_time

#: What every spelling of every key has.
MARK = b"q7Zr2Xw9Lp4V"
SECRETS = [f"zk_{n}{MARK.decode()}/b8+Nc{n}=" for n in (1, 2, 3)]


def echo(hit):
    key, url = key_of(hit), hit.origin + hit.path
    escaped, query = quote(key or "", safe=""), hit.path.partition("?")[2]
    problem = {"status": 400, "code": key, "detail": f"{key} may not get {url}"}
    replies = {
        "page": Reply(body="fine", headers={"Link": f'<{url}>; rel="self"', "X-Request-Id": key}),
        "problem": Reply(400, problem, {"Content-Type": "application/problem+json"}),
        "bare": Reply(500, key, {"X-Request-Id": key, "Content-Type": "text/plain"}),
        "missing": Reply(404, f"No {url} for {key}"),
        "soft": Reply(200, {"error": {"code": "rate_limited", "message": f"{key} is too fast"}}),
        "moved": Reply(302, headers={"Location": f"/missing/moved?{query}"}),
        "renamed": Reply(302, headers={"Location": f"/missing/renamed?k={escaped}"}),
        "nested": Reply(302, headers={"Location": f"/login?next={quote(url, safe='')}"}),
        "refresh": Reply(
            body=f'<meta http-equiv="refresh" content="0; url=/missing/refresh?{query}">',
            headers={"Content-Type": "text/html"},
        ),
        "hung": HANG,
        "dropped": DROP,
    }
    return replies.get(hit.route)


ROUTES = "page problem bare missing soft moved renamed nested refresh hung dropped".split()  # noqa: SIM905


def contents(path):
    """The file's bytes, and whatever is compressed in it or in its tables."""
    blobs = [path.read_bytes()]
    if blobs[0].startswith(b"SQLite"):
        with closing(sqlite3.connect(path)) as db:
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                rows = db.execute(f'SELECT * FROM "{table}"')
                blobs += [value for row in rows for value in row if isinstance(value, bytes)]
    for blob in blobs:
        yield blob
        with suppress(zlib.error):
            yield zlib.decompress(blob, wbits=47)  # zlib or gzip


def leaks(texts):
    found = {path: b"".join(contents(path)) for path in Path().rglob("*") if path.is_file()}
    found |= {name: text.encode() for name, text in texts.items()}
    return {
        str(name): data[max(0, at - 100) : at + 30]
        for name, data in found.items()
        if (at := data.find(MARK)) >= 0
    }


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_no_key_is_written_anywhere(serve, place):
    counted = counting(lambda key: Fixed(5, 3600))

    def answer(hit):
        if key_of(hit) == SECRETS[0]:
            return Reply(401, {"message": f"Incorrect API key provided: {key_of(hit)}"})
        return counted(hit) if hit.route == "counted" else echo(hit)

    site, port = serve(answer, host=HOST, scheme="https"), free_port()
    # What is learnt of a limit that shows no count is kept in sites.db.
    silent = serve(limited(Fixed(5, 60), counters=False), host="silent.example.org")
    pools = [pool(SECRETS, place), pool(SECRETS[1:2], place, host=silent.url)]
    settings = {
        "RESILIENCE_KEYS": pools[0]["RESILIENCE_KEYS"] | pools[1]["RESILIENCE_KEYS"],
        "JOBDIR": "job",
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_STORAGE": "scrapy_resilience.cache.SqliteCacheStorage",
        "RESILIENCE_JOURNAL": "journal",
        "RESILIENCE_METRICS_PORT": port,
        "RETRY_TIMES": 1,
        "DOWNLOAD_TIMEOUT": 5,
        "LOG_LEVEL": "DEBUG",
    }
    urls = [f"{site.url}/{route}/1" for route in ROUTES] + site.urls(20, "counted")
    run = start_crawl(Pages, settings, urls=urls + silent.urls(18)).after(600)
    metrics = fetch(port)
    result = run.interrupt().wait()
    assert scrapy_command("report", "--journal", "journal", "-o", "report.html").exit_code == 0
    assert {hit.route for hit in site.hits} >= set(ROUTES)
    assert result.stats["resilience/lost"] >= 5
    assert result.stats["httpcache/store"]
    assert HOST in metrics
    assert b"silent.example.org" in b"".join(contents(Path("journal/sites.db")))
    # Scrapy logs a meta refresh as the body has it.
    log = "\n".join(line for line in result.log.splitlines() if "(meta refresh)" not in line)
    assert leaks({"log": log, "stats": repr(result.stats), "metrics": metrics}) == {}
