"""In real time, because the webhook is a real socket that a thread writes to."""

import base64
import json
import re

import pytest
from scrapy.exceptions import CloseSpider

from scrapy_resilience.monitoring.digest import Digest, Incident, lines, quoted
from tests.crawl.servers import spell, wait_for
from tests.harness import HANG, Pages, Reply, crawl, eventually, free_port, start_crawl
from tests.monitoring.support import alerting, daily_quota, problem

SECRET = "T0B1xoxSecretPath"


def to(url, **settings):
    return alerting(f"{url}/services/{SECRET}", **settings)


def texts(hook):
    return [json.loads(hit.body)["text"] for hit in hook.hits]


@pytest.mark.slow
def test_an_outage_is_told_as_it_begins_and_when_it_is_over(serve):
    hook, outage = serve(), problem("DOWN", 500, "<!channel> @here")
    site = serve(lambda hit: outage if hit.index >= 5 and not hook.hits else None)
    result = crawl(urls=site.urls(20), settings=to(hook.url))
    opened, recovered = texts(hook)
    assert f"Breaker open: `{site.url}` (`500 transient`)" in opened
    assert "<!" not in opened
    assert "@here" not in opened
    assert recovered == f"Spider `pages`\nRecovered: `{site.url}`"
    assert hook.hits[0].headers["Content-Type"] == "application/json"
    assert (len(result.urls), result.stats["resilience/alerts/sent"]) == (20, 2)
    assert SECRET not in result.log + str(result.stats)


def test_a_spent_quota_and_the_losses_arrive_before_exit_despite_a_refusal(serve):
    hook, site = serve(lambda hit: None if hit.index else 429), serve(daily_quota(5))
    url = hook.url.replace("://", "://bot:p%40ss@")
    crawl(urls=site.urls(20), settings=to(url, GATHER=600, CONCURRENT_REQUESTS=1))
    told = "\n".join(texts(hook)[1:])
    assert f"Quota spent: `{site.url}`" in told
    assert "Ended as `quota_exhausted` with 15 of 20 requests lost: 1 failed, 14 unsent" in told
    assert "Breaker" not in told
    assert (
        hook.hits[0].headers["Authorization"] == f"Basic {base64.b64encode(b'bot:p@ss').decode()}"
    )


def test_many_failing_scopes_are_counted_not_listed(serve):
    hook, site = serve(), serve(lambda hit: problem("insufficient_quota", 429))
    urls = [
        {"url": u, "meta": {"resilience_scope": f"key-{n}"}} for n, u in enumerate(site.urls(12))
    ]
    crawl(urls=urls, settings=to(hook.url, GATHER=600))
    (told,) = texts(hook)
    assert (told.count("`#"), " and 7 more" in told) == (5, True)


class Closing(Pages):
    def parse(self, response):
        raise CloseSpider("the password sunflower was refused")


def test_no_text_of_the_spiders_or_the_servers_is_told(serve):
    hook, site = serve(), serve(lambda hit: problem("sunflower", 429, "sunflower"))
    slow = serve(lambda hit: eventually(lambda: hook.hits))
    urls = [{"url": f"{site.url}/sunflower", "meta": {"resilience_scope": "sunflower"}}]
    settings = {**to(hook.url), "RESILIENCE_RULES": {429: "quota"}}
    result = crawl(Closing, urls=[*urls, *slow.urls(1)], settings=settings)
    told = "\n".join(texts(hook))
    name = re.search(r"In alerts and metrics, sunflower is called (\S+)", result.log)[1]
    assert f"Quota spent: `{name}`" in told
    assert "Ended for a reason of its own with " in told
    assert "sunflower" not in told


def test_a_long_wait_is_told_while_it_lasts(serve):
    hook, site = serve(), serve(lambda hit: wait_for(1800) if hit.index else None)
    run = start_crawl(urls=site.urls(3), settings=to(hook.url))
    run.until(lambda: hook.hits).interrupt().wait()
    assert f"Quota spent: `{site.url}` (waiting 30 min)" in texts(hook)[0]
    assert "Ended as `shutdown` with 2 of 3 requests lost" in texts(hook)[-1]


def test_a_crawl_that_goes_well_sends_nothing(serve):
    hook, site = serve(), serve(spell(3, 0.01, wait_for(1)))
    assert len(crawl(urls=site.urls(6), settings=to(hook.url)).urls) == 6
    assert not hook.hits


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (None, "ConnectionRefusedError"),
        (HANG, "no answer in time"),
        (Reply(302, headers={"Location": "/moved"}), "HTTP 302"),
    ],
)
def test_a_dead_webhook_is_one_warning_without_its_url(serve, reply, why):
    url = serve(lambda hit: reply).url if reply else f"http://127.0.0.1:{free_port()}"
    site = serve(lambda hit: 404 if hit.path == "/page/0" else None)
    result = crawl(urls=site.urls(5), settings=to(url, LAST=0.1 if reply is HANG else 100))
    assert (result.exit_code, result.reason, len(result.urls)) == (0, "finished", 4)
    assert result.log.count(f"did not reach RESILIENCE_WEBHOOK_URL: {why}") == 1
    assert SECRET not in result.log
    assert "log_count/ERROR" not in result.stats


def test_a_thousand_hosts_dying_over_an_hour_are_a_dozen_short_messages():
    digest, messages, due = Digest(), [], None
    for n in range(1000):
        now = n * 3.6
        if due is not None and due <= now:
            messages.append(digest.take(due))
            due = None
        digest.add(f"https://host{n}.example", Incident.OPENED)
        due = due or digest.due_at(now)
    messages.append(digest.take(3600))
    assert sum(map(len, messages)) == 1000
    assert len(messages) <= 13
    assert max(len("".join(lines(events, str))) for events in messages) < 200
    digest.take(20_000)
    assert digest.due_at(20_000) == 20_005  # after a calm spell, news is prompt again


def test_undelivered_events_keep_their_order():
    digest = Digest()
    digest.add("a", Incident.OPENED)
    taken = digest.take(0)
    digest.add("a", Incident.RECOVERED)
    digest.put_back(taken)
    assert lines(digest.take(9), str) == ["Breaker opened, and recovered since: `a`"]


def test_a_servers_text_stays_inside_its_quotes():
    text = quoted("`\n<@U1> & @everyone <https://x|y>")
    assert text.replace("\u200b", "_") == "`' &lt;@_U1&gt; &amp; @_everyone &lt;https://x|y&gt;`"
