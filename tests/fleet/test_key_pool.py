"""Workers with one pool of keys, and one real Redis."""

from tests.crawl.accounts import KEYS, counting, key_of, pool, served
from tests.fleet.test_sharing import start_workers
from tests.harness import Reply
from worlds.limiters import Fixed


def test_workers_share_each_keys_budget_and_no_key_reaches_redis(serve, server):
    counted = counting(lambda key: Fixed(20, 5))

    def answer(hit):
        if key_of(hit) == KEYS[0]:
            return Reply(401, {"code": key_of(hit), "message": f"Bad key {key_of(hit)}"})
        return counted(hit)

    site = serve(answer)
    server.client.config_set("slowlog-log-slower-than", 0)
    server.client.config_set("slowlog-max-len", 100_000)
    settings = {**server.settings, **pool(KEYS[:4], host=site.url)}
    results = [run.wait() for run in start_workers(site, 2, 29, settings)]
    assert [len(result.urls) for result in results] == [29, 29]
    assert served(site).keys() == set(KEYS[1:4])
    assert len(site.answered(429)) <= 12  # keys whose counts run in step take a while to tell apart
    assert any(b'"key 2|"' in event for event in server.events())
    server.client.config_set("rdbcompression", "no")  # or DUMP would hide a key
    stored = [server.client.dump(name) or b"" for name in server.client.scan_iter()]
    commands = [entry["command"] for entry in server.client.slowlog_get(100_000)]
    assert server.events()
    assert "zk_" not in repr([stored, commands, server.events()])
