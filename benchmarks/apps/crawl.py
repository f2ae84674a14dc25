"""Crawl an application in another process, and collect what the spider and the server got."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .application import Application
from .nginx import Hit
from .processes import HOST

SPIDER = Path(__file__).with_name("spider.py")
ADDON = {"ADDONS": json.dumps({"scrapy_resilience.Addon": 100})}
# Scrapy would otherwise open two ports.
SETTINGS = {"TELNETCONSOLE_ENABLED": "0", "REMOTE_CONTROL_ENABLED": "0", "LOG_LEVEL": "INFO"}


@dataclass
class Crawl:
    items: Counter[str]  # as lines of JSON
    hits: list[Hit]
    seconds: float
    status: int | None  # the exit status, or None if it ran out of time


def crawl(
    app: Application,
    folder: Path,
    settings: dict[str, str],
    *,
    login: bool = False,
    timeout: float = 300,
    spider: Path = SPIDER,
) -> Crawl:
    """Crawls in one `folder` are runs of one project."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scrapy.cfg").touch()
    feed = folder / "items.jsonl"
    feed.write_text("")
    site = {name: getattr(app, name) for name in ("url", "start", "deny", "content")}
    site["login"] = app.login if login else None
    argv = [sys.executable, "-m", "scrapy", "runspider", str(spider), "-O", feed.name]
    argv += ["-a", f"site={json.dumps(site)}"]
    argv += [f"--set={name}={value}" for name, value in (SETTINGS | settings).items()]
    earlier, start = len(app.nginx.hits()), time.monotonic()
    with (folder / "scrapy.log").open("w") as log:
        child = subprocess.Popen(argv, cwd=folder, env=_environment(), stdout=log, stderr=log)
    try:
        status = child.wait(timeout)
    except subprocess.TimeoutExpired:
        status = None
    finally:
        child.kill()
        child.wait()
    seconds = time.monotonic() - start
    hits = app.nginx.hits()[earlier:]
    (folder / "requests.log").write_text("".join(" ".join(hit) + "\n" for hit in hits))
    return Crawl(Counter(feed.read_text().split("\n")[:-1]), hits, seconds, status)


def addon_folder() -> str:
    """Where the crawls import the add-on from."""
    argv = [sys.executable, "-c", "import scrapy_resilience as s; print(*s.__path__)"]
    return subprocess.check_output(argv, cwd=SPIDER.parent, env=_environment(), text=True).strip()


def _environment() -> dict[str, str]:
    search = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    absolute = os.pathsep.join(str(Path(entry).resolve()) for entry in search if entry)
    # Scrapy's cookie middleware would otherwise download the list of public suffixes.
    offline = {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", "no_proxy": HOST}
    return {**os.environ, **offline, "PYTHONPATH": absolute}
