"""Files of keys, proxies and targets, as they come out of spreadsheets and other programs."""

from pathlib import Path

import pytest
from scrapy.settings import Settings

from scrapy_resilience.preflight.config import PreflightConfig
from scrapy_resilience.proxies.config import PoolConfig
from scrapy_resilience.settings import KEYS, SettingError


def keys(values):
    pool = {"api.test": {"header": "X-Key", "values": values}}
    return list(KEYS.read(Settings({"RESILIENCE_KEYS": pool}))[0].values)


def proxies(value):
    config = PoolConfig.from_settings(Settings({"RESILIENCE_PROXIES": value}))
    return [f"{proxy.user}:{proxy.password}@{proxy.url[7:]}" for proxy in config.proxies]


def targets(value):
    return list(PreflightConfig.from_settings(Settings({"RESILIENCE_PREFLIGHT": value})).targets)


def saved(text):
    Path("list.csv").write_text(text, encoding="utf-8-sig")
    return "list.csv"


@pytest.mark.parametrize(
    ("read", "heading", "entries"),
    [
        (keys, "API key", ["zk_one", "Bearer zk_two=="]),
        (proxies, "Proxy", ["bob:pw@a.test:1", "bob-us,de:pw@b.test:2"]),
        (targets, "url", ["https://a.test/", "https://b.test/?ids=1,2"]),
    ],
)
@pytest.mark.parametrize(
    "layout",
    [
        '["{0}", "{1}"]',
        '[\n  "{0}",\n  "{1}"\n]\n',
        '{heading}\n"{0}"\n{1}\n',
        '# ours\n\nname,{heading},note\nmain,{0},paid\n,,\n# old,x\n,"{1}"\n',
        "sep=;\n{heading};note\n{0};paid\n{1};\n",
        "note\t{heading}\npaid\t{0}\n\t{1}\n",
    ],
)
def test_json_and_tables_give_the_same_as_plain_lines(read, heading, entries, layout):
    assert read(saved(layout.format(*entries, heading=heading))) == entries


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (keys, "zk_one, zk_two", "line 1: expected one key"),
        (keys, "main;zk_one", "line 1: expected one key"),
        (keys, "[\n'zk_one',\n]", "line 1: expected one key"),
        (keys, "main\tzk_one", "line 1: a key has a tab"),
        (keys, "API_KEY=zk_one", "line 1: expected a key without NAME="),
        (keys, "\nkey\n1.23457E+15", "line 3: a spreadsheet has rounded"),
        (keys, "Our keys\n\nkey\nzk_one", "lines above the heading in line 3"),
        (keys, '["zk_one",]', "not valid JSON"),
        (keys, 'key,note\n"zk_one\nzk_two', "not valid CSV"),
        (targets, "url,note\nhttps://a.test/?zk_=1,2,shop", "line 2 has more cells"),
        (proxies, "a.test:1:bob:zk_one,b.test:2:bob:zk_two", "line 1: expected one proxy"),
        (proxies, "bob:zk_one@a.test:1;bob:zk_two@b.test:2", "line 1: expected one proxy"),
    ],
)
def test_a_line_that_is_not_one_entry_is_refused_unquoted(read, text, message):
    with pytest.raises(SettingError, match=message) as error:
        read(saved(text))
    assert "zk_" not in str(error.value)


def test_a_header_of_several_parameters_is_one_key():
    assert keys(saved("Key id=1, secret=2\nkey=abc")) == ["Key id=1, secret=2", "key=abc"]


def test_the_name_of_a_missing_json_file_is_no_key():
    with pytest.raises(SettingError, match=r"cannot read keys\.json"):
        keys("keys.json")


@pytest.mark.parametrize("word", ["off", "No", "FALSE", 0])
def test_a_list_is_turned_off_as_a_switch_is(word):
    assert proxies(word) == targets(word) == []
