"""Crawl real applications night after night, and see what ``scrapy failures --check`` says.

python -m benchmarks.apps.nights [APP ...]
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from .application import Application
from .crawl import ADDON, SETTINGS, crawl
from .dokuwiki import DokuWiki
from .gitea import Gitea
from .mediawiki import MediaWiki
from .trac import Trac

NIGHTS = 3
#: The spider of spider.py, but with a selector for its items, as most spiders have.
PICKY = """
import runpy

class Picky(runpy.run_path({spider!r})["SiteSpider"]):
    def parse_page(self, response):
        if b"html" in response.headers.get("Content-Type", b"") and response.css({css!r}):
            yield from super().parse_page(response)
"""


def scrapy(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    options = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    argv = [sys.executable, "-m", "scrapy", *arguments, *options]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)


def check(folder: Path, label: str) -> bool:
    result = scrapy(folder, "failures", "--check", "--json")
    found = json.loads(result.stdout)
    known = sum(cause["count"] for cause in found["known"])
    print(f"{label}: exit {result.returncode}, {found['lost']} lost, {known} known", flush=True)
    for line in [*(gap["text"] for gap in found["gaps"]), *found["causes"]]:
        print(f"    {line}")
    return not result.returncode


def healthy(app: Application, folder: Path, *, login: bool) -> bool:
    passed = []
    for night in range(1, NIGHTS + 1):
        items = crawl(app, folder, ADDON, login=login).items.total()
        label = f"{type(app).__name__}{' logged in' * login}, night {night}, {items} items"
        passed.append(check(folder, label))
    return all(passed)


def redesigned(app: DokuWiki, folder: Path, *, login: bool) -> bool:
    folder.mkdir()
    spider, plain = folder / "picky.py", str(Path(__file__).with_name("spider.py"))
    spider.write_text(PICKY.format(spider=plain, css="div.page"))
    for _ in range(NIGHTS):
        good = crawl(app, folder, ADDON, spider=spider, login=login)
    template = app.template.read_text()
    app.template.write_text(template.replace('"page group"', '"article group"'))
    app.restart()
    short = crawl(app, folder, ADDON, spider=spider, login=login)
    failed = not check(folder, f"After the redesign{', logged in' * login}")
    mended = PICKY.format(spider=plain, css="div.article")
    spider.write_text(
        mended.replace("yield from", 'self.site["content"] = "div.article"; yield from')
    )
    # The argument holds a password only for a login, and is remembered otherwise.
    site = {name: getattr(app, name) for name in ("url", "start", "deny", "content", "login")}
    given = ["-a", f"site={json.dumps(site)}"] * login
    earlier = len(app.nginx.hits())
    replay = scrapy(folder, "replay", spider.name, "-o", "more.jsonl", *given)
    print(*(replay.stderr if replay.returncode else replay.stdout).splitlines()[-3:], sep="\n")
    requests = len(app.nginx.hits()) - earlier
    items = short.items + Counter((folder / "more.jsonl").read_text().splitlines())
    label = f"After a replay of {requests} requests, {items.total()} of {good.items.total()} items"
    app.template.write_text(template)
    app.restart()
    return check(folder, label) and failed and items == good.items


def main() -> int:
    results = []
    for kind in (DokuWiki, MediaWiki, Gitea, Trac):
        if sys.argv[1:] and kind.__name__.lower() not in sys.argv[1:]:
            continue
        with kind.running() as app, tempfile.TemporaryDirectory() as root:
            for login in (False, True) if app.login else (False,):
                results.append(healthy(app, Path(root, f"healthy-{login}"), login=login))
                if isinstance(app, DokuWiki):
                    results.append(redesigned(app, Path(root, f"changed-{login}"), login=login))
    print("All as expected." if all(results) else "A miss.")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
