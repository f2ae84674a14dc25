"""In real time, because the webhook is a real socket that a thread writes to."""

import json

from tests.harness import Reply, crawl
from tests.history.conftest import html
from tests.history.spiders import Shop


def test_a_short_run_is_told_without_its_routes_and_a_known_loss_is_not(serve):
    links = "".join(f'<a class="link" href="/hush/{n}"></a>' for n in range(9))
    pages = {"/": html(links), "/hush/0": Reply(404)}
    tags = ["h1"]
    hook = serve()
    site = serve(lambda hit: pages.get(hit.path) or html(f"<{tags[-1]}>{hit.path}</{tags[-1]}>"))
    crawl(Shop, base=site.url)
    crawl(Shop, {"RESILIENCE_WEBHOOK_URL": hook.url}, base=site.url)
    assert not hook.hits
    tags.append("h3")
    crawl(Shop, {"RESILIENCE_WEBHOOK_URL": hook.url}, base=site.url)
    (told,) = (json.loads(hit.body)["text"] for hit in hook.hits)
    assert "Incomplete: short\nItems: 0, against the usual 8" in told
    assert "hush" not in told
