"""The cron line of docs/deployment.md, night after night."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import scrapy
from filelock import FileLock
from scrapy.settings import Settings

from scrapy_resilience.recurring import _survives_kill
from tests.harness import Reply, eventually, start_command

pytestmark = pytest.mark.virtual_time

DOCS = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
EVERY_PATH = sorted(f"/{route}/{n}" for route in ("list", "photo") for n in range(12))


def commands_of(script, now):
    """The arguments that a shell gives to each ``scrapy`` of the script."""
    stubs = f'cd() {{ :; }}; date() {{ echo {now}; }}; scrapy() {{ printf "%s\\n" "$@" ""; }}\n'
    out = subprocess.run(["sh", "-c", stubs + script], capture_output=True, text=True, check=True)
    return [command.splitlines() for command in out.stdout.strip().split("\n\n")]


@pytest.fixture
def night(project, serve, network):
    """Run the line with a quota of so many requests, and give its exit status."""
    line = re.search(r"^0 2 \* \* \* (.*)", DOCS, re.MULTILINE)[1]
    assert "%" not in line.replace("\\%", "")  # cron would end the command there

    def run(quota=100, *options, stop=None):
        network.sleep(86400)
        last = len(site.hits) + quota
        spent = Reply(429, headers={"Retry-After": 80000})
        site.answer = lambda hit: (
            site.broken.get(hit.path) or (spent if hit.index >= last else None)
        )
        crawl, check = commands_of(line.replace("\\%", "%"), int(network.now))
        crawling = start_command(*crawl, f"-sSITE={site.url}", *options)
        if stop:
            crawling.until(lambda: len(site.hits) >= last - 1)
            # A thread records the run, in real time.
            eventually(lambda: "still running" in project.failures().out)
            crawling.interrupt(stop)
        crawling.wait()
        return project.failures(*check[1:]).exit_code

    project.configure(FEED_MODE="create")  # as in a project that Scrapy 2.20 made
    site = run.site = serve()
    site.broken = {}
    return run


def outputs():
    files = sorted(Path().glob("photos-*.jsonl"))
    return [sorted(json.loads(line)["path"] for line in f.read_text().splitlines()) for f in files]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["eager", "lazy"])
def test_it_goes_on_with_unfinished_work_and_else_starts_afresh(night, start):
    Path("broken").write_text(start)
    assert [night(10), night(10), night(10)] == [1, 1, 0]
    assert outputs() == [EVERY_PATH]
    assert len(night.site.answered(200)) == len(EVERY_PATH)
    if start == "lazy":  # What follows a finished job does not depend on how it began.
        assert night() == 0
        assert outputs() == [EVERY_PATH, EVERY_PATH]


def test_it_fails_for_what_an_earlier_night_of_the_job_lost(night):
    night.site.broken["/list/0"] = 404
    assert night(100, "-sCLOSESPIDER_PAGECOUNT=3") == 1
    night.site.broken.clear()
    assert [night(), night()] == [1, 0]
    assert outputs()[1] == EVERY_PATH


def test_a_paused_job_is_missing_data_but_its_run_has_lost_none(night, project):
    assert night(100, "-sCLOSESPIDER_PAGECOUNT=3") == 1
    assert project.passes()
    assert night() == 0
    assert outputs() == [EVERY_PATH]


def test_a_night_on_which_the_spider_cannot_open_leaves_the_job_as_it_is(night):
    assert night(15) == 1
    Path("broken").write_text("open")
    assert night(100, '-sITEM_PIPELINES={"tests.journal.spiders.FragilePipeline": 1}') == 1
    assert night() == 0
    assert outputs() == [EVERY_PATH]


SYNCED = ["-sJOBDIR_SYNC_EVERY=1", "-sDUPEFILTER_CLASS=scrapy.dupefilters.DiskDupeFilter"]
QUEUES = [
    "-sSCHEDULER_DISK_QUEUE=scrapy.squeues.PickleLifoSQLiteQueue",
    "-sSCHEDULER_START_DISK_QUEUE=scrapy.squeues.PickleFifoSQLiteQueue",
]
since_2_20 = pytest.mark.skipif(scrapy.version_info < (2, 20), reason="new in Scrapy 2.20")


def test_a_killed_job_whose_queue_is_not_durable_starts_afresh(night):
    assert [night(10), night(5, stop=9), night(100)] == [1, 1, 0]
    assert outputs()[-1] == EVERY_PATH


@since_2_20
@pytest.mark.parametrize("options", [QUEUES, SYNCED + QUEUES[:1]])
def test_a_queue_is_durable_only_if_all_of_it_is_synced(options):
    assert not _survives_kill(Settings(dict(option[2:].split("=") for option in options)))


@pytest.mark.slow
@since_2_20
@pytest.mark.parametrize("start", ["eager", "lazy"])
def test_a_killed_job_with_durable_queues_goes_on(night, start):
    Path("broken").write_text(start)
    durable = [*SYNCED, *QUEUES, "-sCONCURRENT_REQUESTS=1"]
    # The check fails for the whole job, since a kill takes what was in flight with it.
    assert [night(10, *durable, stop=9), night(100, *durable)] == [1, 1]
    asked = [hit.path for hit in night.site.hits]
    assert len(asked) == len(set(asked)) >= len(EVERY_PATH) - 2
    assert len(outputs()) == 1
    if start == "lazy":
        assert night(100, *durable) == 0
        assert outputs()[1] == EVERY_PATH


def test_start_requests_that_an_earlier_release_noted_are_not_repeated(night):
    Path("broken").write_text("lazy")
    assert night(100, "-sCLOSESPIDER_PAGECOUNT=5") == 1
    started, state = (Path("jobs/photos/resilience-job" + end) for end in (".started", ".json"))
    stored = json.loads(state.read_text()) | {"queued": started.read_text().split()}
    state.write_text(json.dumps(stored))
    started.unlink()
    assert night() == 0
    assert outputs() == [EVERY_PATH]


def test_a_crawl_that_never_began_does_not_pass_on_the_run_before(night):
    assert night() == 0
    Path("broken").write_text("init")
    assert night() == 2
    Path("broken").unlink()
    with FileLock("jobs/photos/resilience-job.lock"):  # Last night's run is still going on.
        assert night() == 2
    assert Path("jobs/photos/requests.seen").stat().st_size
    assert outputs() == [EVERY_PATH]


def test_the_script_for_ci_does_not_either(project, serve, network):
    script = re.search(r"```sh\n(started=.*?)```", DOCS, re.DOTALL)[1]
    project.configure(SITE=serve().url)
    for broken, status in (("", 0), ("init", 2)):
        network.sleep(60)
        Path("broken").write_text(broken)
        crawl, check = commands_of(script, int(network.now))[-2:]
        start_command(*crawl).wait()
        assert project.failures(*check[1:]).exit_code == status
