from pathlib import Path

import pytest

from scrapy_resilience.journal.samples import MAX_BYTES
from tests.harness import scrapy_command
from tests.history.conftest import html, products

pytestmark = pytest.mark.virtual_time
KEY, SESSION = "k3y0123456789abcdef", "Zq81mXo27PlwT4vB"


def test_each_cause_keeps_one_masked_page_that_only_a_file_gets(project, shop, night):
    night(api_key=KEY)
    hidden = f"<main>Redesigned</main><i>{KEY}</i><i>{SESSION}</i>{'<br>' * (MAX_BYTES // 4)}"
    shop.pages = dict.fromkeys(products(10), html(hidden, **{"Set-Cookie": f"sid={SESSION}"}))
    shop.pages["/review/1"] = html("<main></main><!-- Teapot -->", 418)
    night(api_key=KEY)
    assert project.sql("shop", "SELECT cause FROM samples ORDER BY 1") == [
        ("200 barren /product/*",),
        ("418 permanent",),
    ]
    assert project.failures("--sample", "page.html").exit_code == 0
    page = Path("page.html")
    assert page.read_text().startswith("<html><main>Redesigned</main><i>***</i><i>***</i>")
    assert (page.stat().st_size <= MAX_BYTES, page.stat().st_mode & 0o777) == (True, 0o600)
    project.failures("--sample", page, "--code", "418")
    assert "Teapot" in page.read_text()
    assert project.failures("--sample", page, "--code", "500").exit_code == 1
    assert project.failures("--sample", project.journal("shop")).exit_code == 2

    scrapy_command("failures", "-O", "lost.jsonl")
    shown = project.report() + project.failures("--json").out
    assert "Redesigned" not in shown + Path("lost.jsonl").read_text()


def test_the_page_on_which_a_callback_raised_is_kept(project, shop, night):
    shop.pages["/"] = html("No form")
    night(spider="member")
    project.failures("--sample", "page.html")
    assert Path("page.html").read_text() == "<html>No form</html>"
