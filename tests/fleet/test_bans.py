"""What one worker has learnt from a ban, the others know."""

from tests.crawl.servers import wait_for
from tests.crawl.websites import Banning, Reader, assert_complete
from tests.harness import crawl, start_crawl


def test_a_worker_keeps_to_the_rate_that_another_was_banned_for(serve, server):
    ban = Banning(20, 10, 11, wait_for(11))  # a shorter one is too cheap to be shared
    site = serve(ban)
    settings = {**server.settings, "RESILIENCE_MEMORY": False}
    first = crawl(Reader, settings, urls=site.urls(25))
    assert_complete(first, site.urls(25))
    run = start_crawl(Reader, settings, urls=site.urls(60)[25:])
    second = run.until(" waits ").interrupt().wait()
    assert len(ban.bans) == 1
    assert second.urls
    name = f"resilience/conclusions/{site.url}"
    assert second.stats[name] == first.stats[name]
