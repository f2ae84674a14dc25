import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy.settings import Settings

from scrapy_resilience import Diagnosis, Kind
from scrapy_resilience.digests import digest
from scrapy_resilience.outbound import AllowList

NAMED = {"RESILIENCE_LIMITS": {"github-1": "1/s"}, "RESILIENCE_RULES": {"E42": "quota"}}
ALLOWED = AllowList(Settings(NAMED))
KEYED_HOST = "https://9c4e1f7ab2d84e60a35b.api.example"


@pytest.mark.parametrize(
    "name",
    [
        *("https://api.example", "http://[::1]:8080", "*.example.com", "github-1 with key 2"),
        *("https://api.example with key 3fa9c1", "https://api.example without a key or proxy"),
        "https://www.north-rhine-westphalia-stores.example",
    ],
)
def test_a_scope_that_is_told_as_it_is(name):
    assert ALLOWED.scope(name) == name


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{}", "github-2"),
        ("{}", "https://api.example/tulip"),
        ("{}", "https://ann:tulip@api.example"),
        ("{}", KEYED_HOST),
        ("https://api.example on {}", "/bot/tulip"),
        ("https://api.example with key 3fa9c1 via {}", "tulip.proxy.example:8080"),
        ("*.example.com with key {}", "tulip"),
    ],
)
def test_the_rest_of_a_scopes_name_is_hashed(template, text):
    assert ALLOWED.scope(template.format(text)) == template.format(digest(text))


@given(
    st.lists(st.sampled_from(["tulip", "https://a.b/", " on ", " via ", " with key ", " ", "#"]))
)
def test_no_name_brings_free_text_along(pieces):
    assert "tulip" not in ALLOWED.scope("".join(pieces))


@pytest.mark.parametrize(
    ("status", "code", "is_told"),
    [
        (429, "insufficient_quota", True),
        (400, "E42", True),
        (None, "ConnectionRefusedError", True),
        (400, "E43", False),
        (429, "tulip_rate_limit_exceeded", False),
        (None, "TulipError", False),
    ],
)
def test_only_known_codes_are_told(status, code, is_told):
    diagnosis = Diagnosis(kind=Kind.PERMANENT, status=status, code=code)
    assert ALLOWED.code(diagnosis) == (code if is_told else None)
