"""The reference pages stay in step with the code."""

import ast
import re
from pathlib import Path

import pytest

from scrapy_resilience import settings, signals

ROOT = Path(__file__).parent.parent
SOURCE = "\n".join(path.read_text() for path in (ROOT / "scrapy_resilience").rglob("*.py"))
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def documented_defaults():
    rows = re.findall(r"^\| `(RESILIENCE_\w+)` \| (.*?) \|", page("settings"), re.MULTILINE)
    return dict(rows)


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def test_the_settings_page_lists_exactly_the_settings_that_are_read():
    assert set(documented_defaults()) == set(re.findall(r'"(RESILIENCE_[A-Z_]*[A-Z])"', SOURCE))


def test_the_settings_page_gives_the_defaults():
    defaults = {setting.name: setting.default for setting in settings.ALL}
    listed = documented_defaults()
    assert {name: ast.literal_eval(listed[name].strip("`")) for name in defaults} == defaults


def test_every_signal_is_documented():
    names = {name for name, value in vars(signals).items() if type(value) is object}
    assert set(re.findall(r"^\| `([a-z_]+)` \| `", page("signals"), re.MULTILINE)) == names


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_setting_names_lead_somewhere(path):
    text = path.read_text()
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (path.parent / link).exists()] == []
    assert set(re.findall(r"RESILIENCE_[A-Z_]*[A-Z]\b(?!_)", text)) <= set(documented_defaults())
