"""The reference pages stay in step with the code."""

import ast
import re
from pathlib import Path

import pytest
import scrapy
from scrapy.settings import Settings

from scrapy_resilience import settings, signals
from scrapy_resilience.policy import patience
from tests.harness import Pages, Reply, crawl

ROOT = Path(__file__).parent.parent
SOURCE = "\n".join(path.read_text() for path in (ROOT / "scrapy_resilience").rglob("*.py"))
PAGES = [*ROOT.glob("[RC]*.md"), *(ROOT / "docs").glob("*.md"), ROOT / "example_project/README.md"]


def documented_defaults():
    rows = re.findall(r"^\| `(RESILIENCE_\w+)` \| (.*?) \|", page("settings"), re.MULTILINE)
    return dict(rows)


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def examples(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def defined_by(code):
    names = {}
    exec(code, {"scrapy": scrapy}, names)
    return names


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
    assert set(re.findall(r"^\| `([a-z_]+)` \| `", section("monitoring", "Signals"), re.M)) == names


def test_the_stats_that_are_listed_are_counted():
    table = section("monitoring", "Stats")
    stats = re.findall(r"`([a-z_/]+)`", "".join(re.findall(r"^\| `.*? \|", table, re.MULTILINE)))
    assert stats
    assert [stat for stat in stats if not re.search(rf'["/]{stat}"', SOURCE)] == []


def test_the_table_of_patience_is_the_policys():
    def spoken(seconds):
        names = {0: "0", patience.BAN: "Ban", patience.OUTAGE: "Outage"}
        return names.get(seconds) or (f"{seconds / 60:g} min" if seconds > 90 else f"{seconds:g} s")

    rows = re.findall(r"^\| .*? \| (.*) \|$", section("how-it-works", "Patience"), re.MULTILINE)
    assert rows[1:] == [" | ".join(map(spoken, row)) for row in patience.TABLE.values()]


def test_every_option_of_a_command_is_documented():
    commands = "".join(path.read_text() for path in ROOT.glob("scrapy_resilience/commands/*.py"))
    options = set(re.findall(r'"(--[a-z-]+)"', commands)) - {"--output", "--overwrite-output"}
    manual = "".join(map(page, ("failures", "replay", "preflight")))
    assert options
    assert options - set(re.findall(r"--[a-z-]+", manual)) == set()


def test_each_promise_of_the_readme_names_tests_that_exist():
    table = (ROOT / "README.md").read_text().split("## What it never does")[1].partition("\n## ")[0]
    promises = re.findall(r"^\| .*", table, re.MULTILINE)[1:]
    assert promises
    for promise in promises:
        tests = re.findall(r"\[`(test_\w+)`\]\((.*?)\)", promise)
        assert tests, promise
        for name, file in tests:
            assert f"def {name}(" in (ROOT / file).read_text(), name


def test_the_examples_of_settings_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("keys.txt").write_text("k1")
    codes = [code for path in PAGES for code in examples(path.read_text())]
    found = [defined_by(code) for code in codes if code.startswith("RESILIENCE_")]
    assert found
    for values in found:
        settings.check(Settings(values))


def test_the_example_of_a_diagnosis_prints_what_it_says(capsys):
    code = examples(page("apis"))[0]
    defined_by(code)
    assert capsys.readouterr().out == code.rpartition("# ")[2]


@pytest.mark.virtual_time
def test_the_remedy_for_a_block_page_works(serve):
    block = Reply(body="<html>Take a break</html>", headers={"Content-Type": "text/html"})
    site = serve(lambda hit: block if hit.index >= 10 and hit.at < 60 else None)
    (code,) = examples(section("troubleshooting", "A site's own block page"))
    assert crawl(urls=site.urls(20), settings=defined_by(code)).urls == sorted(site.urls(20))
    assert {hit.path for hit in site.hits if hit.index < 10 or hit.at >= 60} == set(site.counts)


class Renewing(Pages):
    password = "sesame"
    resilience_authorize = defined_by(*examples(section("troubleshooting", "An expired login")))[
        "resilience_authorize"
    ]


@pytest.mark.virtual_time
def test_the_remedy_for_an_expired_login_works(serve):
    def answer(hit):
        if hit.path == "/token":
            return Reply(body={"access_token": "new"})
        return None if hit.index < 10 or hit.headers["Authorization"] == "Bearer new" else 401

    site = serve(answer)
    result = crawl(Renewing, urls=site.urls(20), token_url=f"{site.url}/token")
    assert result.urls == sorted(site.urls(20))
    assert site.counts["/token"] == 1


def test_the_pages_that_the_code_names_exist():
    names = set(re.findall(r"docs/[\w-]+\.md", SOURCE))
    assert names
    assert [name for name in names if not (ROOT / name).exists()] == []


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
