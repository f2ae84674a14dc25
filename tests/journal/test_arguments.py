"""Only a crawl that asks for the same data fills a gap."""

from datetime import date
from pathlib import Path

import pytest

from tests.harness import Pages, crawl

pytestmark = pytest.mark.virtual_time


class Unsteady(Pages):
    async def start(self):
        if Path("broken").exists():
            raise OSError("no list")
        yield {}


SHOPS = "0b9c6a52-7d1e-4f38-9a47-c2e5d81f3b60", "e47d1f09-3b6a-4c85-b2d0-7a9f5c1e8d34"


@pytest.mark.parametrize(
    ("first", "other"),
    [
        ({"shop": SHOPS[0]}, {"shop": SHOPS[1]}),
        ({"days": [date(2026, 1, 1)]}, {"days": [date(2026, 1, 2)]}),
    ],
)
def test_a_scripts_arguments_are_compared(project, first, other):
    def run(number, arguments):
        varying = {"_job": number, "api_key": f"q7Zr2Xw9Lp4Vb8Nc{number}", "client": object()}
        crawl(Unsteady, {"RESILIENCE_JOURNAL": project.folder}, **varying, **arguments)
        Path("broken").unlink(missing_ok=True)
        return project.gaps("--run", "all")

    Path("broken").touch()
    assert [run(1, first), run(2, other), run(3, first)] == [["start"], ["start"], []]
