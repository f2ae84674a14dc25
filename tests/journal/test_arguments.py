"""Only a crawl that asks for the same data fills a gap."""

from datetime import date
from pathlib import Path

import pytest

from scrapy_resilience.journal.arguments import arguments_digest
from scrapy_resilience.masking.names import Names
from tests.harness import Pages, crawl

pytestmark = pytest.mark.virtual_time


class Unsteady(Pages):
    async def start(self):
        if Path("broken").exists():
            raise OSError("no list")
        yield {}


SHOPS = "0b9c6a52-7d1e-4f38-9a47-c2e5d81f3b60", "e47d1f09-3b6a-4c85-b2d0-7a9f5c1e8d34"


@pytest.mark.parametrize(
    ("first", "other", "same"),
    [
        ({"shop": SHOPS[0]}, {"shop": SHOPS[1]}, False),
        ({"days": [date(2026, 1, 1)]}, {"days": [date(2026, 1, 2)]}, False),
        (
            {"a": "1", "token": "x7Kq9ZpL2mVw8RtY4n"},
            {"token": "Qw3Er5Ty7Ui9Op1AsD", "a": "1"},
            True,
        ),
    ],
)
def test_arguments_are_the_same_whatever_their_order_and_keys(first, other, same):
    assert (arguments_digest(first, Names()) == arguments_digest(other, Names())) == same


def test_a_scripts_arguments_are_compared(project):
    first, other = ({"shop": shop} for shop in SHOPS)

    def run(number, arguments):
        varying = {"_job": number, "api_key": f"q7Zr2Xw9Lp4Vb8Nc{number}", "client": object()}
        crawl(Unsteady, {"RESILIENCE_JOURNAL": project.folder}, **varying, **arguments)
        Path("broken").unlink(missing_ok=True)
        return project.gaps("--run", "all")

    Path("broken").touch()
    assert [run(1, first), run(2, other), run(3, first)] == [["start"], ["start"], []]
