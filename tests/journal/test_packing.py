"""A queue is stored by a quicker way than a single request, and must come out the same."""

import json
import random

import pytest
from scrapy import Request, Spider
from scrapy.http import JsonRequest
from scrapy.settings import Settings
from scrapy.utils.request import RequestFingerprinter

from scrapy_resilience.journal import packing
from scrapy_resilience.journal.encoder import EncodingContext
from scrapy_resilience.journal.identity import Identities
from scrapy_resilience.masking.names import Names
from tests.journal.planted import HEX, LOOKALIKES, PLANTED, RANDOM, SITE, form

PIN = "483920174"
URLS = [
    f"/{RANDOM}/{{n}}",
    *("/item/{n}", "/item/{n}/{word}", "/list?page={n}&q={word}", "/a?auth={n}", "/a?token={n}"),
    *("/a?client_id={n}", "/a?pin={n}&user=ann", "/login?u=ann&p={n}", "/{n}fa?code=482913"),
    *(f"/item/{{n}}?api_key={HEX}", "/reset/{word}", "/item/{n}?key={word}", "/x%{n}"),
]
MAKERS = [
    lambda url, value: Request(url),
    lambda url, value: Request(url, headers={"Authorization": f"Bearer {RANDOM}"}),
    lambda url, value: Request(url, headers={"Referer": f"{SITE}/{value}"}, cookies={"a": HEX}),
    lambda url, value: Request(url, meta={"depth": 1, "link_text": value}),
    lambda url, value: Request(url, meta={"resilience_scope": value}),
    lambda url, value: Request(url, meta={"api": {"token": value}}, cb_kwargs={"id": value}),
    lambda url, value: Request(url, cb_kwargs={"pair": ("pin", value), "when": {value}}),
    lambda url, value: Request(url, callback=lambda response: None),
    lambda url, value: JsonRequest(url, data={"query": value}),
    lambda url, value: form(url.removeprefix(SITE), u="ann", p=value),
]


def packer():
    context = EncodingContext(Settings({"SHOP_PASSWORD": PIN}), Spider("shop"), Names())
    identities = Identities(context.names, context.sources, RequestFingerprinter())
    return packing.Packer(context, identities, lambda request: request.method == "GET")


def assert_stored_alike(requests):
    quick, slow = packer(), packer()
    for request in requests:
        first, second = quick.pack_queued(request)[0], slow.pack(request)[0]
        assert first._replace(request=None) == second._replace(request=None)
        assert json.loads(first.request or "0") == json.loads(second.request or "0")


@pytest.mark.parametrize("url", URLS)
def test_requests_from_one_loop(url):
    chance = random.Random(url)
    numbers = ["1", "2", "2", "10", "11", "20", "1234567", "7654321", "123456789", "987654321", PIN]
    words = ["tea", "tea", "tea", "red-tea", HEX, RANDOM, PIN]
    values = [1, True, 1.0, 0, "", "tea", "tea", RANDOM, int(PIN), f"{SITE}/?api_key={HEX}"]
    assert_stored_alike(
        make(SITE + url.format(n=n, word=word), value)
        for make in MAKERS
        for word, value in [("tea", "tea"), (chance.choice(words), chance.choice(values))]
        for n in numbers
    )


def test_planted_credentials_after_their_harmless_twins():
    planted = [case[1] for case in PLANTED.values() if isinstance(case[1], Request)]
    requests = []
    for request in [*planted, *LOOKALIKES.values()]:
        requests += [request.replace(url=f"{SITE}/item/{n}") for n in (10, 11)] + [request]
        requests += [request.replace(body=request.body and b"a=1"), request]
        requests += [request.replace(meta=dict.fromkeys(request.meta, 1), cb_kwargs={}), request]
    assert_stored_alike(requests)


def test_a_shared_value_that_changes_between_two_requests():
    def requests():
        shared = {"n": 0}
        for shared["n"] in range(3):
            yield Request(SITE, cb_kwargs={"item": shared})

    assert_stored_alike(requests())


def test_a_loop_is_searched_in_full_only_once(monkeypatch):
    quick, packed = packer(), []
    monkeypatch.setattr(quick, "pack", lambda r, pack=quick.pack: packed.append(r) or pack(r))
    for n in range(10, 60):
        quick.pack_queued(Request(f"{SITE}/{n}", headers={"X-Api-Key": HEX}, meta={"depth": 1}))
    assert len(packed) == 1
