"""The reference pages stay in step with the code."""

import ast
import re
from pathlib import Path

import pytest

from scrapy_resilience import settings, signals

ROOT = Path(__file__).parent.parent
SOURCE = "\n".join(path.read_text() for path in (ROOT / "scrapy_resilience").rglob("*.py"))
PAGES = [*ROOT.glob("[RC]*.md"), *(ROOT / "docs").glob("*.md"), ROOT / "example_project/README.md"]


def documented_defaults():
    rows = re.findall(r"^\| `(RESILIENCE_\w+)` \| (.*?) \|", page("settings"), re.MULTILINE)
    return dict(rows)


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    titles = (re.sub(r"\]\(.*?\)|[^\w -]", "", heading) for heading in headings)
    return {title.lower().replace(" ", "-") for title in titles}


def test_troubleshooting_quotes_lines_that_are_logged():
    symptoms = "".join(re.findall(r"^\| (.*?) \|", page("troubleshooting"), re.MULTILINE))
    quotes = re.findall(r"`(.*?)`", symptoms)
    texts = re.sub(r'"\s+f?"', "", SOURCE)  # a long message is split over several literals
    assert quotes
    assert [quote for quote in quotes if quote not in texts] == []


def test_the_settings_page_lists_exactly_the_settings_that_are_read():
    assert set(documented_defaults()) == set(re.findall(r'"(RESILIENCE_[A-Z_]*[A-Z])"', SOURCE))


def test_the_settings_page_gives_the_defaults():
    defaults = {setting.name: setting.default for setting in settings.ALL}
    listed = documented_defaults()
    assert {name: ast.literal_eval(listed[name].strip("`")) for name in defaults} == defaults


def test_every_signal_is_documented():
    names = {name for name, value in vars(signals).items() if type(value) is object}
    assert set(re.findall(r"^\| `([a-z_]+)` \| `", page("signals"), re.MULTILINE)) == names


def test_the_stats_that_are_listed_are_counted():
    table = page("signals").partition("## Stats")[2].partition("## Signals")[0]
    stats = re.findall(r"`([a-z_/]+)`", "".join(re.findall(r"^\| `.*? \|", table, re.MULTILINE)))
    assert stats
    assert [stat for stat in stats if not re.search(rf'["/]{stat}"', SOURCE)] == []


def test_the_map_of_the_code_names_files_that_exist():
    text = page("contributing").partition("## The code")[2].partition("## Tests")[0]
    names = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    files = {path.as_posix() for path in (ROOT / "scrapy_resilience").rglob("*")}
    assert names
    assert [n for n in names if not any(f.endswith(f"/{n.rstrip('/')}") for f in files)] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_and_setting_names_lead_somewhere(path):
    text = path.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    assert set(re.findall(r"RESILIENCE_[A-Z_]*[A-Z]\b(?!_)", text)) <= set(documented_defaults())
