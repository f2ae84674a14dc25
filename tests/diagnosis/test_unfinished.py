import json

import pytest
from scrapy import Request

from tests.diagnosis.build import URL, read

JSON = {"Content-Type": "application/json"}
GET = Request(URL)
WHOLE = (
    json.dumps(
        {
            "items": [{"id": -1.5e-7, "ok": True, "tags": [None], "name": 'é 😀 "a" \\ {b'}, {}],
            "é": 1,
        },
        ensure_ascii=False,
    )
    .encode()
    .replace(b'"\xc3\xa9":', b'"\\u00e9":')
)


def test_json_cut_at_any_byte_is_fetched_again():
    for size in range(len(WHOLE)):
        found = read(200, JSON, WHOLE[:size], flags=["partial"], request=GET)
        assert (found.kind, found.code) == ("transient", "truncated_json"), WHOLE[:size]
        assert not found.repeatable


@pytest.mark.parametrize(
    "body",
    [
        WHOLE,
        WHOLE + b"\n",
        b'{"a": "["}\n{"a": 2}\n',
        b'{"size": "5" nail", "a": "["}',
        b'{"a": "[", "b": 1,}',
        b"[INFO] a log {",
        b"<html><p>{",
        b'callback({"a": 1',
    ],
)
def test_other_bodies_without_a_length_are_whole(body):
    assert read(200, JSON, body, flags=["partial"], request=GET).kind == "ok"


def test_only_a_body_of_no_stated_length_can_be_cut():
    cut = b'{"items": [1, 2'
    assert read(200, JSON, cut, protocol="HTTP/1.1").kind == "transient"
    assert read(200, {"Content-Length": len(cut)}, cut, protocol="HTTP/1.1").kind == "ok"
    assert read(206, JSON, cut, flags=["partial"]).kind == "ok"
    assert read(200, JSON, cut, flags=["dataloss"], protocol="HTTP/1.1").kind == "ok"
    assert read(200, JSON, flags=["partial"], request=GET.replace(method="HEAD")).kind == "ok"


@pytest.mark.parametrize("body", ["", "\n", "{}"])
def test_an_empty_202_to_a_get_is_fetched_again(body):
    found = read(202, {"Retry-After": 3}, body, request=GET)
    assert (found.kind, found.code, found.retry_after) == ("transient", "empty_202", 3)


def test_any_other_202_is_an_answer():
    assert read(202, body={"job": 7}, request=GET).kind == "ok"
    assert read(202, {"Location": "/jobs/7"}, request=GET).kind == "ok"
    assert read(202, request=GET.replace(method="POST")).kind == "ok"
    assert read(202).kind == "ok"
