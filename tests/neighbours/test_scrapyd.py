"""The commands of docs/deployment.md, against a real Scrapyd that runs the example as an egg."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from example_project.mock_api import Anyhunt, MockServer, Window
from example_project.mock_api.server import KEY
from tests.harness import eventually, free_port
from tests.harness.runner import STUCK
from tests.neighbours.support import require, require_package

ROOT = Path(__file__).parents[2]
SECTION = (ROOT / "docs/deployment.md").read_text().partition("## Scrapyd")[2].partition("\n## ")[0]
SETTINGS, SCHEDULE, CHECK, REPLAY = re.findall(r"```\w+\n(.*?)```", SECTION, re.DOTALL)
CONFIG = """
[scrapyd]
bind_address = 127.0.0.1
http_port = {port}
poll_interval = 0.1
max_proc = 2
items_dir = items
"""


class Scrapyd:
    def __init__(self, folder):
        self.folder, self.home, self.port = folder, folder / "scrapyd", free_port()
        self.home.mkdir()
        (self.home / "scrapyd.conf").write_text(CONFIG.format(port=self.port))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {**os.environ, "PATH": path, "HOME": str(folder), "PYTHONPATH": str(ROOT)}
        self.process = subprocess.Popen(["scrapyd"], cwd=self.home, env=self.env)

    def listens(self):
        assert self.process.poll() is None, "Scrapyd has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def localized(self, text):
        """With the test's own folders and ports."""
        metrics = free_port()
        for old, new in {
            "/var/lib/scrapyd": self.home,
            "/srv": self.folder,
            "127.0.0.1:6800": f"127.0.0.1:{self.port}",
            "9410, 9419": f"{metrics}, {metrics + 9}",
        }.items():
            text = text.replace(old, str(new))
        return text

    def shell(self, commands, cwd, status=0):
        argv = ["sh", "-ec", self.localized(commands)]
        done = subprocess.run(
            argv, cwd=cwd, env=self.env, input="", capture_output=True, text=True, timeout=STUCK
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def finished(self):
        with urlopen(f"http://127.0.0.1:{self.port}/daemonstatus.json") as response:
            return json.load(response)["finished"]


@pytest.fixture
def scrapyd(tmp_path):
    require_package("scrapyd")
    require_package("scrapyd_client")
    require(shutil.which("curl"), "curl")
    daemon = Scrapyd(tmp_path)
    try:
        eventually(daemon.listens)
        yield daemon
    finally:
        daemon.process.terminate()
        daemon.process.wait()


def copy_example(scrapyd, api):
    project = scrapyd.folder / "checkout"
    shutil.copytree(ROOT / "example_project", project, ignore=shutil.ignore_patterns(".*", "build"))
    config, base = project / "scrapy.cfg", project / "example/base.py"
    config.write_text(scrapyd.localized(config.read_text()))
    base.write_text(base.read_text().replace("http://127.0.0.1:8765", api.url))
    with (project / "example/settings.py").open("a") as settings:
        settings.write(scrapyd.localized(SETTINGS))
    return project


def scraped(feeds):
    return [json.loads(line)["url"] for feed in feeds for line in feed.read_text().splitlines()]


def test_what_two_jobs_lost_is_read_and_replayed(scrapyd, tmp_path):
    urls = [f"https://example.com/articles/{n}" for n in range(20)]
    (tmp_path / "first.txt").write_text("\n".join(urls[:10]))
    (tmp_path / "second.txt").write_text("\n".join(urls[10:]))
    service = Anyhunt(Window(100, 1), quota=7)
    with MockServer(service) as api:
        project = copy_example(scrapyd, api)
        assert scrapyd.shell(SCHEDULE, project).count('"status": "ok"') == 3
        shutil.rmtree(project)  # From here on there is only the egg.
        eventually(lambda: scrapyd.finished() == 2)
        crawled = scraped(scrapyd.home.glob("items/example/anyhunt/*"))
        assert len(crawled) == 7

        listing = scrapyd.shell(CHECK, tmp_path, status=1)
        assert "13 requests lost" in listing
        assert "QUOTA_EXCEEDED" in listing

        service.quota = 100
        scrapyd.shell(REPLAY, scrapyd.home)
    assert sorted(crawled + scraped([scrapyd.home / "missing.jsonl"])) == sorted(urls)
    assert service.used == len(urls)
    scrapyd.shell(CHECK, tmp_path)

    logs = [log.read_text() for log in scrapyd.home.glob("logs/example/anyhunt/*")]
    assert ["Traceback" in log for log in logs] == [False, False]
    assert all("Metrics are at" in log for log in logs)
    assert KEY.encode() not in b"".join(map(Path.read_bytes, scrapyd.home.glob("resilience/*")))
