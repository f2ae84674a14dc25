"""The steps of docs/guide.md, as written, against the example's mock."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from example_project.mock_api import Gazette, Window
from tests.harness import scrapy_command

pytestmark = pytest.mark.virtual_time
GUIDE = (Path(__file__).parents[2] / "docs/guide.md").read_text()
TITLES = sorted(f"Article {n}" for n in range(200))


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


def run(line):
    return scrapy_command(*shlex.split(line)[1:])


def titles(feed):
    return sorted(json.loads(line)["title"] for line in Path(feed).read_text().splitlines())


def night(network):
    """Run the script in a shell that hands each ``scrapy`` to this test, for its exit status."""
    network.sleep(86400)
    stubs = f"""exec 3>&1; date() {{ echo {int(network.now)}; }}
        scrapy() {{ echo "$@" >&3; read status; return $status; }}"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    commands = []
    with subprocess.Popen(["sh", "-c", f"{stubs}; . ./nightly.sh"], **pipes) as shell:
        for line in shell.stdout:
            commands.append(line.split()[0])
            print(scrapy_command(*line.split()).exit_code, file=shell.stdin, flush=True)
    return shell.returncode, commands


@pytest.mark.slow
def test_the_guide_leads_from_a_new_project_to_a_nightly_job(mock, network, monkeypatch):
    site = Gazette(Window(50, 5), ban=5)
    (start, cd), (crawl,), (cut, listing, replay, check, report), nightly = map(
        str.splitlines, blocks("sh")
    )
    settings, spider = blocks("python")
    assert run(start).exit_code == 0
    monkeypatch.chdir(cd.removeprefix("cd "))
    with Path("gazette/settings.py").open("a") as file:
        file.write(settings)
    spider = spider.replace("http://127.0.0.1:8765", mock(site).url)
    Path("gazette/spiders/news.py").write_text(spider)

    run(crawl)
    assert titles("news.jsonl") == TITLES
    assert site.bans

    network.sleep(60)
    run(cut)
    assert [run(line).exit_code for line in (listing, check, replay, check)] == [0, 1, 0, 0]
    assert titles("news.jsonl") == TITLES
    run(report)
    assert Path("scrapy-report.html").exists()

    Path("news.jsonl").unlink()
    Path("nightly.sh").write_text("\n".join(nightly))
    assert night(network) == (0, ["crawl", "failures", "failures"])
    assert titles("news.jsonl") == TITLES

    site.articles = 0
    assert night(network) == (1, ["crawl", "failures", "replay", "failures"])
    assert titles("news.jsonl") == TITLES
