"""What one worker has learnt from a ban, the others know."""

import pytest

from scrapy_resilience.policy import scope
from tests.crawl.servers import spell, wait_for
from tests.crawl.websites import Banning, Reader, assert_complete, page
from tests.harness import crawl


class Sharing(Reader):
    """Shares even a ban of seconds, which is otherwise too cheap for that."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        scope.BRIEF = 1.0


@pytest.mark.slow
def test_a_worker_keeps_to_the_rate_that_another_was_banned_for(serve, server):
    # The first ban comes by count, so that a slow worker earns it too.
    first_ban, limit = spell(20, 3, wait_for(3)), Banning(20, 2, 3, wait_for(3))
    site = serve(lambda hit: first_ban(hit) or (page if hit.index < 20 else limit)(hit))
    settings = {**server.settings, "RESILIENCE_MEMORY": False}
    first = crawl(Sharing, settings, urls=site.urls(25))
    assert_complete(first, site.urls(25))
    second = crawl(Sharing, settings, urls=site.urls(21, "more"))
    assert_complete(second, site.urls(21, "more"))
    assert limit.bans == []
    name = f"resilience/conclusions/{site.url}"
    assert second.stats[name] == first.stats[name]
