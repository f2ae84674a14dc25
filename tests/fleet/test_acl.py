"""The Redis user of docs/scaling.md has every command that a fleet needs, and no other."""

import re
from pathlib import Path

from tests.crawl.servers import limited, lines, wait_for
from tests.harness import start_crawl
from worlds.limiters import Fixed

PAGE = (Path(__file__).parents[2] / "docs/scaling.md").read_text()
RULE = re.search(r"^ACL SETUSER .*", PAGE, re.MULTILINE)[0]
URL = re.search(r"`(redis://crawler:.*?)`", PAGE)[1]


def test_the_documented_user_can_do_all_that_a_fleet_does(serve, server):
    server.client.execute_command(*RULE.split())
    url = URL.replace("redis.internal:6379", f"127.0.0.1:{server.port}")
    settings = {"RESILIENCE_REDIS_URL": url}
    site, closed = serve(limited(Fixed(6, 1))), serve(lambda hit: wait_for(600))
    server.client.config_resetstat()
    runs = [start_crawl(urls=site.urls(6), settings=settings) for _ in range(2)]
    results = [run.wait() for run in runs]
    waiting = start_crawl(urls=closed.urls(1), settings=settings)
    results.append(waiting.until(" waits ").interrupt().wait())

    stats = server.client.info("commandstats")
    used = {name.removeprefix("cmdstat_") for name, stat in stats.items() if stat["calls"]}
    refused = {entry["object"] for entry in server.client.acl_log()}
    assert refused <= {"client|setinfo"}
    assert used - {"auth", "config|resetstat"} == set(re.findall(r" \+(\S+)", RULE))
    assert [len(result.urls) for result in results] == [6, 6, 0]
    assert sum(result.stats.get("resilience/fleet/claims", 0) for result in results) > 0
    assert not any("Redis" in line for result in results for line in lines(result, "WARNING"))
