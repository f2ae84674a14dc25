"""Random sites, faults and stops. What a check passes has arrived, and a replay gets the rest."""

import os
import random
from collections import Counter
from pathlib import Path

import pytest

from tests.harness import DROP, HANG, Reply

pytestmark = pytest.mark.virtual_time

#: Raise this for a longer search.
SEEDS = range(int(os.environ.get("CRAWL_EXAMPLES", "4")))
FAULTS = {
    "refusal": Reply(429, headers={"Retry-After": 20}),
    "bare refusal": 429,
    "unavailable": 503,
    "error": 500,
    "missing": 404,
    "unauthorized": 401,
    "dropped": DROP,
    "hung": HANG,
    "cut short": Reply(headers={"Content-Length": 999}),
    "spent quota": Reply(429, headers={"Retry-After": 80000}),
}
#: What can be broken in the spider ``fragile`` and its components, for one page or for all.
PAGE_PARTS = (
    *("callback", "retry", "pipeline", "spider-middleware", "export", "start"),
    *("process_request", "middleware-retry"),
)
WHOLE_PARTS = ("open", "close", "finish")
PARTS = (*PAGE_PARTS, *WHOLE_PARTS, "download")
COMPONENTS = {
    "DOWNLOADER_MIDDLEWARES": {"tests.journal.spiders.FragileDownloads": 543},
    "SPIDER_MIDDLEWARES": {"tests.journal.spiders.FragileOutput": 543},
}


class Web:
    """Pages that are numbered, and can all be reached from the start pages."""

    def __init__(self, serve, chance, size):
        self.pages = range(size)
        self.parents = [
            chance.randrange(n) if n and chance.random() < 0.8 else None for n in self.pages
        ]
        self.links = [chance.choices(self.pages, k=2) for _ in range(chance.randint(0, 8))]
        self.redirected = set()
        #: What each page answers before it works, and what some of the site's hits all get.
        self.faults, self.outage = {}, (range(0), None)
        self.site = serve(self.answer)
        self.starts = [page for page in self.pages if self.parents[page] is None]
        self.arguments = {"base": self.site.url, "paths": ",".join(f"/{n}" for n in self.starts)}

    def answer(self, hit):
        if hit.path.startswith("/?"):  # the canary
            return self.outage[1] if hit.index in self.outage[0] else Reply(body="Welcome")
        if hit.path == "/maintenance":
            return Reply(body="Back soon")
        page = int(hit.path.split("/")[1])
        if hit.index in self.outage[0]:
            return self.outage[1]
        if hit.attempt <= len(faults := self.faults.get(page, ())):
            return faults[hit.attempt - 1]
        if page in self.redirected and not hit.path.endswith("/moved"):
            return Reply(302, headers={"Location": f"/{page}/moved"})
        children = [child for child, parent in enumerate(self.parents) if parent == page]
        children += [target for source, target in self.links if source == page]
        return Reply(body=" ".join(["page", *(f"/{child}" for child in children)]))

    def mend(self, network):
        self.faults, self.outage = {}, (range(0), None)
        Path("broken").write_text("")
        network.sleep(86400)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_crawl_and_its_replay_give_every_item_once(project, serve, network, seed):
    chance, faults = random.Random(seed), list(FAULTS.values())
    web = Web(serve, chance, size := chance.randint(5, 20))
    web.redirected = set(chance.choices(web.pages, k=3))
    for page in chance.sample(web.pages, 4):
        web.faults[page] = chance.choices(faults, k=chance.randint(1, 4))
    first = chance.randrange(size)
    web.outage = (range(first, first + chance.choice([0, 5, 15])), chance.choice(faults))
    stop, after = chance.choice([None, None, "ctrl-c", "count"]), chance.randint(1, size)
    jobdir = chance.choice([None, "job"])

    project.configure(RETRY_TIMES=2, JOBDIR=jobdir)
    limit = f"-sCLOSESPIDER_PAGECOUNT={after if stop == 'count' else 0}"
    run = project.start("crawl", "links", limit, **web.arguments)
    if stop == "ctrl-c":
        run.until(lambda: len(web.site.hits) >= after or "Closing spider" in run.log)
        if "Closing spider" not in run.log:
            run.interrupt()
    results = [run.wait()]
    assert len(results[0].items) == size or not project.passes("all")
    web.mend(network)
    if jobdir:
        results.append(project.crawl("links", **web.arguments))
    results.append(project.replay("links", **web.arguments))
    pages = Counter(int(item["path"].split("/")[1]) for run in results for item in run.items)
    assert pages == Counter(web.pages)
    assert project.passes("all")


def check_passes_only_if_every_item_arrived(project, web, network):
    expected = {(f"/{page}", n) for page in web.pages for n in (0, 1)}
    arrived = set()

    def run(command, *options):
        result = command("fragile", *options, **web.arguments)
        arrived.update((item["path"], item["n"]) for item in result.items)
        return result

    first = run(project.crawl)
    assert arrived >= expected or not (project.passes() or "(100%)" in first.log)
    web.mend(network)
    run(project.replay, "-y")
    # What a replay cannot fetch must be named as a gap, and nothing else may be left.
    assert project.lost("--run", "all") == []
    assert arrived >= expected or project.gaps("--run", "all")
    assert project.passes("all") != bool(project.gaps("--run", "all"))


@pytest.mark.parametrize("seed", range(max(3 * len(SEEDS), len(PARTS))))
def test_whatever_fails_the_check_passes_only_if_every_item_arrived(project, serve, network, seed):
    chance = random.Random(seed)
    web = Web(serve, chance, chance.randint(3, 7))
    project.configure(RETRY_TIMES=chance.randint(0, 2), **COMPONENTS)
    # One fault would hide a second that goes unseen, so most examples have only one.
    broken = []
    for part in [PARTS[seed % len(PARTS)], *chance.choices(PARTS, k=chance.choice([0, 0, 2]))]:
        page = chance.choice(web.starts if part == "start" else web.pages)
        if part == "download":
            web.faults[page] = [chance.choice(list(FAULTS.values()))] * chance.choice([1, 99])
        else:
            broken.append(part if part in WHOLE_PARTS else f"{part} /{page}")
    Path("broken").write_text("\n".join(broken))
    check_passes_only_if_every_item_arrived(project, web, network)


LATE_FAULTS = {
    "process_response": None,
    "corrupt gzip": Reply(body=b"junk", headers={"Content-Encoding": "gzip"}),
    "redirect loop": Reply(302, headers={"Location": "/0"}),
    "maintenance page": Reply(302, headers={"Location": "/maintenance"}),
}


@pytest.mark.parametrize("fault", LATE_FAULTS)
def test_so_it_does_when_a_response_fails_in_a_middleware(project, serve, network, fault):
    web = Web(serve, random.Random(0), 4)
    project.configure(**COMPONENTS)
    web.faults[0] = [LATE_FAULTS[fault]] * 99
    broken = "process_response /0" if fault == "process_response" else "callback /maintenance"
    Path("broken").write_text(broken)
    check_passes_only_if_every_item_arrived(project, web, network)


def test_so_it_does_when_a_redirect_leads_to_a_stand_in_with_a_plain_name(project, serve, network):
    web = Web(serve, random.Random(0), 4)
    web.faults[0] = [Reply(302, headers={"Location": "/9"})] * 99
    Path("broken").write_text("callback /9")
    check_passes_only_if_every_item_arrived(project, web, network)
