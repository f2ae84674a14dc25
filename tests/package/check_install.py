"""The package as a user installs it. This needs a package index: run ``make test-package``."""

import json
import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from tests.harness import Reply, free_port

ROOT = Path(__file__).parent.parent.parent
SETTINGS_LINE = 'ADDONS = {"scrapy_resilience.Addon": 100}'
SPIDER = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        for n in range(3):
            yield scrapy.Request(f"{self.site}/page/{n}")

    def parse(self, response):
        yield {"url": response.url}
"""


def run(*argv, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        argv, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with what the checkout would commit, so that the build leaves nothing here."""
    copy = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    """The ``bin`` folder of a new environment with no extra. pip builds the wheel from git."""
    folder, target = tmp_path_factory.mktemp("installed"), f"git+{source.as_uri()}"
    venv.create(folder / "venv", with_pip=True)
    run(folder / "venv/bin/pip", "install", target, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture
def scrapy(installed, tmp_path):
    """Run ``scrapy`` in a new project that has the one settings line."""
    run(installed / "scrapy", "startproject", "demo", tmp_path)
    with (tmp_path / "demo/settings.py").open("a") as settings:
        settings.write(f"\n{SETTINGS_LINE}\n")
        settings.write("TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False\n")
    (tmp_path / "demo/spiders/shop.py").write_text(SPIDER)
    return lambda *argv, status=0: run(installed / "scrapy", *argv, cwd=tmp_path, status=status)


def urls_in(feed):
    return sorted(json.loads(line)["url"] for line in Path(feed).read_text().splitlines())


def test_every_file_of_the_package_is_installed_and_nothing_else(installed, source):
    def files(folder):
        paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in paths}

    (packages,) = installed.parent.glob("lib/python*/site-packages")
    assert files(packages / "scrapy_resilience") == files(source / "scrapy_resilience")
    (top_level,) = packages.glob("scrapy_resilience-*.dist-info/top_level.txt")
    assert top_level.read_text().split() == ["scrapy_resilience"]


def test_a_crawl_and_all_five_commands(scrapy, serve):
    broken = {"/page/1": Reply(502, {"code": "UPSTREAM_FAILED", "title": "No answer"})}
    site = serve(lambda hit: broken.get(hit.path))
    first, lost, last = site.urls(3)

    assert json.loads(scrapy("status", "--json").stdout)["spiders"]
    assert json.loads(scrapy("preflight", first).stdout)["status"] == "HEALTHY"

    log = scrapy("crawl", "shop", f"-asite={site.url}", "-o", "items.jsonl").stderr
    assert urls_in("items.jsonl") == [first, last]
    assert "2 of 3 requests succeeded" in log
    assert "Warning:" not in log

    assert lost in scrapy("failures", "--check", status=1).stdout

    scrapy("report", "-o", "report.html")
    assert "UPSTREAM_FAILED" in Path("report.html").read_text()

    broken.clear()
    scrapy("replay", "shop", f"-asite={site.url}", "-o", "missing.jsonl")
    assert urls_in("missing.jsonl") == [lost]
    scrapy("failures", "--run", "all", "--check")


@pytest.mark.parametrize(
    ("setting", "package"),
    [
        ("RESILIENCE_REDIS_URL=redis://127.0.0.1:{port}", "redis"),
        ("RESILIENCE_METRICS_PORT={port}", "prometheus_client"),
    ],
    ids=["redis", "prometheus"],
)
def test_a_missing_extra_stops_the_start_with_its_install_line(scrapy, serve, setting, package):
    site, option = serve(), setting.format(port=free_port())
    log = scrapy("crawl", "shop", f"-asite={site.url}", "-s", option, status=1).stderr
    message = log.strip().splitlines()[-1]
    assert f"{option.partition('=')[0]} needs" in message
    assert package in message.partition("pip install")[2]
    assert site.hits == []
