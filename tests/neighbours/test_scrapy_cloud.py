"""Scrapy Cloud's entrypoint, started as the platform starts it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import Reply
from tests.harness.runner import QUIET, STUCK
from tests.neighbours.support import require_package

ROOT = Path(__file__).parents[2]
SPENT = Reply(429, headers={"Retry-After": 80000})


@pytest.fixture
def job(project):
    """Run a job, and give what it sent to the platform, by the kind of message."""
    require_package("sh_scrapy")
    project.configure(SPIDER_MODULES=["tests.neighbours.spiders"], **QUIET)

    def run(site, **settings):
        data = {"key": "1/2/3", "auth": "x", "spider": "catalogue", "spider_args": {"site": site}}
        environment = {
            "SHUB_JOB_DATA": json.dumps(data),
            "SHUB_SETTINGS": json.dumps({"job_settings": settings}),
            "SHUB_FIFO_PATH": "pipe",
            "SCRAPY_SETTINGS_MODULE": "project_settings",
            "PYTHONPATH": os.pathsep.join([str(Path.cwd()), str(ROOT)]),
            "TMPDIR": str(Path.cwd()),
        }
        command = [sys.executable, "-m", "sh_scrapy.crawl"]
        subprocess.run(command, env=os.environ | environment, timeout=STUCK, check=False)
        sent = {}
        for line in Path("pipe").read_text().splitlines():
            sent.setdefault(line[:3], []).append(json.loads(line[4:]))
        sent["LOG"] = "\n".join(entry["message"] for entry in sent["LOG"])
        print(sent["LOG"])
        return sent

    return run


def scraped(sent):
    return sorted(item["url"] for item in sent["ITM"])


def failed(sent):
    return sorted(re.findall(r"Errback: (\S+)", sent["LOG"]))


def test_a_healthy_job_keeps_its_queue_on_disk_and_its_spiders_state(job, project, serve):
    site = serve()
    sent = job(site.url)
    assert scraped(sent) == sorted(site.urls(50))
    assert sent["FIN"] == [{"outcome": "finished"}]
    assert sent["STA"][-1]["stats"]["scheduler/enqueued/disk"] == 50
    assert list(Path().glob("jobdata-*/spider.state"))
    assert project.passes()


def test_what_a_spent_quota_leaves_is_lost_and_can_be_replayed(job, project, serve):
    site = serve(lambda hit: SPENT if hit.index >= 10 else None)
    sent = job(site.url)
    missing = sorted(set(site.urls(50)) - set(scraped(sent)))
    assert len(missing) == 40
    assert failed(sent) == missing
    assert sorted(entry["url"] for entry in project.lost()) == missing
    assert sent["FIN"] == [{"outcome": "quota_exhausted"}]
    assert "resume it" not in sent["LOG"]
    assert "in JOBDIR" not in sent["LOG"]
    site.answer = lambda hit: None
    assert project.replay("catalogue", "-y", site=site.url).urls == missing
    assert project.passes("all")


def test_what_a_stopped_job_had_queued_can_be_replayed(job, project, serve):
    site = serve(lambda hit: Reply(delay=0.1))
    sent = job(site.url, CLOSESPIDER_PAGECOUNT=10, CONCURRENT_REQUESTS=2)
    assert not project.passes()
    site.answer = lambda hit: None
    rest = project.replay("catalogue", "-y", site=site.url).urls
    assert sorted(scraped(sent) + rest) == sorted(site.urls(50))


def test_a_jobdir_of_the_users_own_is_resumed(job, project, serve):
    site = serve(lambda hit: SPENT if hit.index >= 10 else None)
    sent = job(site.url, JOBDIR=".scrapy/job")
    assert failed(sent) == []
    assert "held_back" in project.gaps()
