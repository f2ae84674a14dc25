"""The records themselves."""

import base64
import copy
import dataclasses
import json
import pickle
from pathlib import Path

import pytest
import scrapy

from scrapy_resilience.diagnosis import Diagnosis, Kind, RateLimit
from tests.diagnosis.build import counters, read
from tests.harness import Pages, Reply, crawl

#: As version 1 of a JOBDIR holds a diagnosis in the meta of a queued request.
PICKLED = """
gASViAAAAAAAAACMIXNjcmFweV9yZXNpbGllbmNlLmRpYWdub3Npcy5tb2RlbJSMCURpYWdub3Npc5STlCmBlF2UKGgAjARL
aW5klJOUjAVxdW90YZSFlFKUTa0BTk5OTmgAjAlSYXRlTGltaXSUk5QpgZRdlChLCUsASx5OjACUiYhlYilOTk6JiYmJiYmI
ZWIu
"""


def test_a_diagnosis_in_a_stored_job_opens_whole():
    stored = pickle.loads(base64.b64decode(PICKLED))
    assert stored == Diagnosis(
        kind=Kind.QUOTA, status=429, rate_limit=RateLimit(9, 0, 30), cancelled=True
    )
    assert stored.rate_limit
    assert json.loads(json.dumps(stored))["rate_limit"]["reset_in"] == 30


def test_a_success_is_like_a_record_built_by_name():
    found = read(200, {**counters(9, 8, 30), "X-Request-Id": "a"})
    window = RateLimit(9, 8, 30, name="x-ratelimit")
    built = Diagnosis(
        kind=Kind.OK, status=200, request_id="a", rate_limit=window, windows=(window,)
    )
    assert (found, hash(found), dataclasses.asdict(found)) == (
        built,
        hash(built),
        dataclasses.asdict(built),
    )
    assert [found != built, found != dataclasses.replace(found, status=201)] == [False, True]
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.rate_limit.remaining = 0


@pytest.mark.parametrize(
    "copied",
    [copy.copy, copy.deepcopy, dataclasses.replace, lambda d: pickle.loads(pickle.dumps(d))],
)
@pytest.mark.parametrize("status", [200, 429])
def test_a_copy_is_equal_and_is_json_too(copied, status):
    headers = {**counters(9, 8, 30), "Content-Type": "application/problem+json"}
    found = read(status, headers, '{"title": "Slow down"}')
    assert copied(found) == found
    written = json.loads(json.dumps(copied(found)))
    assert (written["kind"], written["windows"][0]["remaining"]) == (found.kind.value, 8)
    assert written.get("problem") == found.problem


def test_a_window_of_which_nothing_is_known_is_still_true():
    assert RateLimit()


class Kept(scrapy.Item):
    meta = scrapy.Field()


class WritesMeta(Pages):
    def parse(self, response):
        yield {"meta": json.loads(json.dumps(response.meta))}
        yield {"meta": response.meta}
        yield Kept(meta=response.meta)


@pytest.mark.slow
@pytest.mark.virtual_time
def test_a_spider_can_write_its_meta_as_json(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = serve(lambda hit: 500 if hit.index == 0 else Reply(headers=counters(900, 800, 30)))
    crawl(WritesMeta, {"FEEDS": {"items.json": {"format": "json"}}}, urls=site.urls(4))
    found = [
        item["meta"]["resilience_diagnosis"] for item in json.loads(Path("items.json").read_text())
    ]
    assert [(each["kind"], each["rate_limit"]["limit"]) for each in found] == [("ok", 900)] * 12
